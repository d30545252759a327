// Package doctest checks the README and the docs: every link and anchor leads
// somewhere, and every Go snippet compiles.
//
//	go test -count=1 ./internal/doctest
//
// A snippet is a whole file, or any mix of declarations and statements. The second
// kind needs no imports, and may leave a variable unused. A name that a snippet
// does not declare is looked for in its page's other snippets, then in
// testdata/given.go, then among the packages. To declare a name for one page without
// showing it, put the declaration in a comment on that page:
//
//	<!-- go: func roleOf(*http.Request) string -->
package doctest
