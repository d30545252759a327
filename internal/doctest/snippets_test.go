package doctest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

var (
	goBlock   = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	goComment = regexp.MustCompile(`(?s)<!-- go:\s(.*?)-->`)
	wholeFile = regexp.MustCompile(`(?m)^package (\w+)`)
	// Declarations are found by gofmt's layout, since a snippet that also has statements does not parse.
	declaration   = regexp.MustCompile(`(?m)^((?:func|type|var|const) (?:.*\{\n(?:\t.*\n|\n)*\})?.*)`)
	funcOrType    = regexp.MustCompile(`(?m)^((?:func|type) (?:.*\{\n(?:\t.*\n|\n)*\})?.*)`)
	declaredName  = regexp.MustCompile(`^\w+ (?:\((?:\w+ )?\*?)?(\w+)`) // for a method, its receiver's type
	handlerReturn = regexp.MustCompile(`return (nil, nil, |.*, nil, nil)`)
	undefined     = regexp.MustCompile(`^undefined: (\w+)$`)
	unused        = regexp.MustCompile(`^declared and not used`)
)

// located makes errors in a part of a page name the page's own lines.
func located(path string, m match) string {
	return fmt.Sprintf("\n//line %s:%d\n%s\n", path, m.line, m.text)
}

// declarations returns the source of each name that is declared in a part of a page.
func declarations(path string, part match) map[string]string {
	found := map[string]string{}
	for _, d := range find(declaration, part.text) {
		if name := declaredName.FindStringSubmatch(d.text); name != nil {
			found[name[1]] += located(path, match{d.text, part.line + d.line - 1})
		}
	}
	return found
}

// visible returns the declarations that a snippet may use without making them.
// Of several with one name, it is the page's latest before the snippet.
func visible(t *testing.T, p page, snippet match) map[string]string {
	given, err := os.ReadFile("testdata/given.go")
	must.Succeed(t, err)
	names := declarations("testdata/given.go", match{string(given), 1})
	blocks := find(goBlock, p.text)
	for _, part := range slices.Concat(blocks, blocks[:slices.Index(blocks, snippet)], find(goComment, p.text)) {
		maps.Copy(names, declarations(p.path, part))
	}
	return names
}

// wrap puts a snippet's statements in a function, after its declarations.
func wrap(path string, snippet match) string {
	var source strings.Builder
	for _, d := range find(funcOrType, snippet.text) {
		source.WriteString(located(path, match{d.text, snippet.line + d.line - 1}))
	}
	statements, results := blank(funcOrType, snippet.text), "error"
	if handlerReturn.MatchString(statements) {
		results = "(*mcp.CallToolResult, any, error)"
	}
	return fmt.Sprintf("%s\nfunc _() %s {%spanic(0) }\n", &source, results, located(path, match{statements, snippet.line}))
}

// check type-checks a snippet, and adds a declaration or an import for each name that
// it lacks, until there is none to add. A whole file gets no imports.
func check(t *testing.T, p page, snippet match) error {
	m, names := moduleFor(t, snippet.text), visible(t, p, snippet)
	var files []string
	name, imports, added := "snippet", "", ""
	whole := wholeFile.FindStringSubmatch(snippet.text)
	if whole != nil {
		name, files = whole[1], []string{located(p.path, snippet)}
	} else {
		added = wrap(p.path, snippet)
	}
	for done := map[string]bool{}; ; {
		problems, err := typeCheck(m, append(files, "package "+name+"\n"+imports+added))
		if err != nil {
			return err
		}
		var errs []error
		before := len(done)
		for _, problem := range problems {
			if whole != nil || !unused.MatchString(problem.Msg) {
				errs = append(errs, problem)
			}
			if lacks := undefined.FindStringSubmatch(problem.Msg); lacks != nil && !done[lacks[1]] {
				done[lacks[1]] = true
				if source, ok := names[lacks[1]]; ok {
					added += source
				} else if path, ok := m.paths[lacks[1]]; ok {
					imports += fmt.Sprintf("import %q\n", path)
				}
			}
		}
		if len(done) == before {
			return errors.Join(errs...)
		}
	}
}

func typeCheck(m *module, sources []string) (problems []types.Error, _ error) {
	positions := token.NewFileSet()
	var files []*ast.File
	for _, source := range sources {
		file, err := parser.ParseFile(positions, "", source, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	config := types.Config{Importer: m.importer, Error: func(err error) {
		if problem, ok := errors.AsType[types.Error](err); ok {
			problems = append(problems, problem)
		}
	}}
	_, _ = config.Check("snippet", positions, files, nil) // its error is the first of the problems
	return problems, nil
}

func TestSnippetsCompile(t *testing.T) {
	for _, p := range readPages(t) {
		for _, snippet := range find(goBlock, p.text) {
			t.Run(fmt.Sprint(p.path, ":", snippet.line), func(t *testing.T) {
				if err := check(t, p, snippet); err != nil {
					t.Errorf("%v\nThis package's documentation says how to declare a name for a page.", err)
				}
			})
		}
	}
}

func TestWrongSnippetsAreFound(t *testing.T) {
	for code, want := range map[string]string{
		`err := taskserver.Nap(ctx)`:                  "a.md:2: undefined: taskserver.Nap",
		"\n" + `err := taskserver.Sleep(ctx, 1, 1)`:   "a.md:3: cannot use 1",
		`x := nobodyDeclaredThis`:                     "undefined: nobodyDeclaredThis",
		`if err != nil { ... }`:                       "expected statement",
		"func f() int {\n\treturn \"\"\n}\nf()":       "a.md:3: cannot use",
		"package main\nfunc main() { fmt.Println() }": "undefined: fmt",
		"package main\nfunc main() { x := 1 }":        "declared and not used",
	} {
		p := page{"a.md", "```go\n" + code + "\n```\n"}
		if err := check(t, p, find(goBlock, p.text)[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want an error with %q", code, err, want)
		}
	}
}
