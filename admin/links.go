package admin

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/mcptasks/mcptasks/internal/ops"
)

// A view is the query of the overview, from which its links are made.
type view struct{ query url.Values }

// Param returns one of the view's parameters.
func (v view) Param(name string) string { return v.query.Get(name) }

// Again is a value for the parameter "again" that this view does not have. To a browser, a form
// or link that leads to the present URL with a fragment is only a scroll, and sends no request.
func (v view) Again() string {
	if v.query.Get("again") == "1" {
		return "2"
	}
	return "1"
}

// With links to the first page of this view, with parameters changed: names and values in turn.
func (v view) With(changes ...string) string {
	query := maps.Clone(v.query)
	for pair := range slices.Chunk(append([]string{"cursor", "", "back", "", "again", ""}, changes...), 2) {
		query.Set(pair[0], pair[1])
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	if len(query) > 0 && query.Encode() == v.query.Encode() {
		query.Set("again", v.Again())
	}
	return "?" + query.Encode()
}

// Filtered reports whether this is anything but the default view.
func (v view) Filtered() bool { return v.With() != "?" }

// maxBack is how many earlier pages' cursors a link carries. From the last, Previous leads to the first page.
const maxBack = 20

func (v view) back() []string { return strings.Fields(v.query.Get("back")) }

// Next links to the page that starts at a cursor.
func (v view) Next(cursor ops.Cursor) string {
	back := append(v.back(), strings.Fields(v.query.Get("cursor"))...)
	return v.With("cursor", cursor.String(), "back", strings.Join(back[max(len(back)-maxBack, 0):], " "))
}

// Previous links to the page before.
func (v view) Previous() string {
	back := v.back()
	if len(back) == 0 {
		return v.With()
	}
	return v.With("cursor", back[len(back)-1], "back", strings.Join(back[:len(back)-1], " "))
}
