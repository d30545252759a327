package doctest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

const root = "../.."

// A page is a Markdown file. Its path starts at the repository's root.
type page struct {
	path, text string
}

func readPages(t *testing.T) []page {
	var pages []page
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		files, err := filepath.Glob(filepath.Join(root, pattern))
		must.Succeed(t, err)
		if len(files) == 0 {
			t.Fatalf("no page matches %s", pattern)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			must.Succeed(t, err)
			path := strings.TrimPrefix(filepath.ToSlash(file), root+"/")
			pages = append(pages, page{path, strings.ReplaceAll(string(text), "\r\n", "\n")})
		}
	}
	return pages
}

// A match is a part of a page, and the line on which it starts.
type match struct {
	text string
	line int
}

// find returns the first group of each of the pattern's matches.
func find(pattern *regexp.Regexp, text string) []match {
	var found []match
	for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
		found = append(found, match{text[at[2]:at[3]], 1 + strings.Count(text[:at[2]], "\n")})
	}
	return found
}

// blank removes the pattern's matches, and keeps the numbers of the other lines.
func blank(pattern *regexp.Regexp, text string) string {
	return pattern.ReplaceAllStringFunc(text, func(s string) string { return strings.Repeat("\n", strings.Count(s, "\n")) })
}
