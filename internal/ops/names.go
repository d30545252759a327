package ops

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/mcptasks/mcptasks/taskstore"
)

// ParseID finds a task's ID in what was pasted, such as a handle, a link or part of a log line.
func ParseID(s string) (string, error) {
	ids := idsIn(s[strings.LastIndex(s, "#")+1:]) // first, since a handle's URL may look like an ID too
	if len(ids) == 0 {
		ids = idsIn(s)
	}
	switch len(ids) {
	case 0:
		return "", fmt.Errorf("that is not a task's ID, which is %d letters and digits", len(taskstore.IDAt(time.Time{})))
	case 1:
		return ids[0], nil
	}
	return "", errors.New("that is more than one ID")
}

func idsIn(s string) []string {
	words := strings.FieldsFunc(strings.ToLower(s), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.Compact(slices.DeleteFunc(words, func(word string) bool { return !taskstore.ValidID(word) }))
}

// parseOwner takes a user's ID, or an owner as it is stored.
func parseOwner(s string) (taskstore.Owner, error) {
	if s == "" {
		return taskstore.Owner{}, nil
	}
	if owner, err := taskstore.ParseOwner(s); err == nil {
		return owner, nil
	}
	return taskstore.User(s)
}

// ownerName is the inverse of parseOwner. It is the user's ID, unless that would be taken for
// another owner or would not survive being shown and copied.
func ownerName(o taskstore.Owner) string {
	id := o.UserID()
	same, _ := parseOwner(id) // any that fails is not o
	if same == o && utf8.ValidString(id) && id == strings.Join(strings.Fields(id), " ") && !strings.ContainsFunc(id, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return id
	}
	return o.String()
}

// A Suggestion is a name that exists, in place of one in a filter that found nothing.
type Suggestion struct {
	Filter string `json:"filter"` // service, tool or owner
	Name   string `json:"name"`
}

// suggestionSample is how many unfinished tasks, and how many finished, are searched for names.
const suggestionSample = 500

// suggest looks for names like f's among those of the nodes and of some tasks.
func suggest(ctx context.Context, store taskstore.TaskStore, f Filter) (suggestions []Suggestion, _ error) {
	if f.service == "" && f.tool == "" && !f.oneOwner() {
		return nil, nil
	}
	nodes, err := readCluster(ctx, store)
	if err != nil {
		return nil, err
	}
	var services, tools, owners []string
	for _, n := range nodes.live {
		services, tools = append(services, n.Service), append(tools, n.Tools...)
	}
	for _, q := range []taskstore.Query{taskstore.Active{}, taskstore.Finished{}} {
		tasks, err := store.List(ctx, taskstore.Everything(), q, suggestionSample)
		if err != nil {
			return nil, err
		}
		for _, t := range tasks {
			services, tools, owners = append(services, t.Service), append(tools, t.Tool), append(owners, ownerName(t.Owner))
		}
	}
	add := func(filter, typed string, known []string) {
		slices.Sort(known)
		if typed == "" || slices.Contains(known, typed) {
			return
		}
		like := slices.DeleteFunc(slices.Compact(known), func(name string) bool { return !resembles(typed, name) })
		for _, name := range like[:min(len(like), 3)] {
			suggestions = append(suggestions, Suggestion{filter, name})
		}
	}
	add("service", f.service, services)
	add("tool", f.tool, tools)
	add("owner", ownerName(f.owner), owners)
	return suggestions, nil
}

// resembles reports whether typed is part of name, or name with a slip or two. It may have been
// copied where it was shortened or percent-encoded.
func resembles(typed, name string) bool {
	if decoded, err := url.PathUnescape(typed); err == nil {
		typed = decoded
	}
	typed, name = strings.ToLower(strings.TrimSuffix(typed, "…")), strings.ToLower(name)
	return strings.Contains(name, typed) || withinEdits([]rune(typed), []rune(name), min(utf8.RuneCountInString(typed)/3, 2))
}

func withinEdits(a, b []rune, edits int) bool {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) == 0 || len(b) == 0 {
		return len(a)+len(b) <= edits
	}
	return edits > 0 && (withinEdits(a[1:], b[1:], edits-1) || withinEdits(a[1:], b, edits-1) || withinEdits(a, b[1:], edits-1))
}
