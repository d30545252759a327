package doctest

import (
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]*)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the names that GitHub gives to a page's headings.
func anchors(p page) map[string]bool {
	names := map[string]bool{}
	for _, h := range find(heading, blank(codeBlock, p.text)) {
		base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h.text), ""), " ", "-")
		name := base
		for n := 1; names[name]; n++ {
			name = fmt.Sprint(base, "-", n)
		}
		names[name] = true
	}
	return names
}

// brokenLinks leaves out links to other sites, so that the test needs no network.
func brokenLinks(pages []page) (broken []string) {
	headings := map[string]map[string]bool{}
	for _, p := range pages {
		headings[p.path] = anchors(p)
	}
	leadsSomewhere := func(from, to string) bool {
		u, err := url.Parse(to)
		if err != nil || u.IsAbs() {
			return err == nil
		}
		target := from
		if u.Path != "" {
			target = path.Join(path.Dir(from), u.Path)
		}
		if u.Fragment != "" {
			return headings[target][u.Fragment]
		}
		_, err = os.Stat(path.Join(root, target))
		return err == nil
	}
	for _, p := range pages {
		for _, l := range find(link, blank(codeSpan, blank(codeBlock, p.text))) {
			if !leadsSomewhere(p.path, l.text) {
				broken = append(broken, fmt.Sprintf("%s:%d: %s", p.path, l.line, l.text))
			}
		}
	}
	return broken
}

func TestLinks(t *testing.T) {
	for _, l := range brokenLinks(readPages(t)) {
		t.Errorf("%s leads nowhere", l)
	}
}

func TestReadmeLinksToEveryPage(t *testing.T) {
	pages := readPages(t)
	readme := pages[slices.IndexFunc(pages, func(p page) bool { return p.path == "README.md" })]
	for _, p := range pages {
		if strings.HasPrefix(p.path, "docs/") && !strings.Contains(readme.text, "]("+p.path+")") {
			t.Errorf("the README's index lacks %s", p.path)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks([]page{
		{"docs/a.md", "# A task's `life`\n## Again\n## Again\n```sh\n# Comment\nf[T](x)\n```\n`f[T](x)`"},
		{"b.md", "[`good`](docs/a.md#a-tasks-life) [good](docs/a.md#again-1) [good](LICENSE)\n" +
			"[no\nheading](docs/a.md#comment) [no file](docs/none.md) [not here](#again)"},
	})
	want := []string{"b.md:3: docs/a.md#comment", "b.md:3: docs/none.md", "b.md:3: #again"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("broken links (-want +got):\n%s", diff)
	}
}
