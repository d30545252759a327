// Package ops answers an operator's questions about a store: what is in it, what
// is stuck and why. The command and the admin page both show its answers.
//
// It reads through [taskstore.TaskStore] alone. The JSON names are the output of
// the command's --json.
package ops

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A Class is a status, or a wider or narrower set of tasks.
type Class string

// The classes that are not statuses.
const (
	Unfinished Class = "unfinished"
	Stuck      Class = "stuck"
	Finished   Class = "finished"
	ToolError  Class = "tool_error" // completed, with a result that reports an error
)

// Classes is every class.
var Classes = []Class{
	Unfinished, Stuck, Class(taskstore.Working), Class(taskstore.InputRequired),
	Finished, Class(taskstore.Completed), ToolError, Class(taskstore.Failed), Class(taskstore.Cancelled),
}

func (c Class) finished() bool { return slices.Index(Classes, c) >= slices.Index(Classes, Finished) }

func (c Class) has(t *Task) bool {
	switch c {
	case "", Unfinished, Finished: // told apart by which tasks are read
		return true
	case Stuck:
		return t.Stuck != ""
	case ToolError:
		return t.ToolError
	}
	return Class(t.Status) == c
}

// FilterText is a filter as a person types it. An empty field selects everything.
type FilterText struct {
	Service, Owner, Tool, Status, OlderThan, NewerThan string
}

// A Filter selects tasks. The zero Filter selects all.
type Filter struct {
	service, tool        string
	owner                taskstore.Owner
	class                Class
	olderThan, newerThan time.Duration
}

// Parse reads the filter, and says what is wrong with it.
func (text FilterText) Parse() (Filter, error) {
	f := Filter{service: strings.TrimSpace(text.Service), tool: strings.TrimSpace(text.Tool)}
	errs := [5]error{taskstore.ValidateNames(f.service, f.tool)}
	f.owner, errs[1] = parseOwner(strings.TrimSpace(text.Owner))
	f.class, errs[2] = ParseClass(text.Status)
	f.olderThan, errs[3] = parseAge(text.OlderThan)
	f.newerThan, errs[4] = parseAge(text.NewerThan)
	if f.newerThan > 0 && f.newerThan <= f.olderThan {
		return f, fmt.Errorf("no task is both older than %s and newer than %s", text.OlderThan, text.NewerThan)
	}
	return f, errors.Join(errs[:]...)
}

// parseOwner takes a user's ID, or an owner as it is listed.
func parseOwner(s string) (taskstore.Owner, error) {
	if s == "" {
		return taskstore.Owner{}, nil
	}
	if owner, err := taskstore.ParseOwner(s); err == nil {
		return owner, nil
	}
	return taskstore.User(s)
}

// ParseClass reads a status as it may have been typed. It returns "" for "".
func ParseClass(s string) (Class, error) {
	spelling := strings.NewReplacer("-", "_", " ", "_", "canceled", "cancelled")
	c := Class(spelling.Replace(strings.ToLower(strings.TrimSpace(s))))
	if c != "" && !slices.Contains(Classes, c) {
		return "", fmt.Errorf("the status is not one of %v", Classes)
	}
	return c, nil
}

// ParseID reads a task's ID as it may have been pasted.
func ParseID(s string) (string, error) {
	id := strings.ToLower(strings.Trim(s[strings.LastIndex(s, "#")+1:], "\"' \t\r\n")) // a handle ends in one
	if !taskstore.ValidID(id) {
		return "", fmt.Errorf("that is not a task's ID, which is %d letters and digits", len(taskstore.IDAt(time.Time{})))
	}
	return id, nil
}

func (f Filter) oneOwner() bool { return f.owner != taskstore.Owner{} }

func (f Filter) scope() taskstore.Scope {
	switch {
	case f.oneOwner() && f.service != "":
		return taskstore.OwnedBy(f.service, f.owner)
	case f.oneOwner():
		return taskstore.AnyService(f.owner)
	case f.service != "":
		return taskstore.AnyOwner(f.service)
	}
	return taskstore.Everything()
}

// A selection is a filter at one moment, which turns ages into a range of IDs.
type selection struct {
	Filter
	from, before string // before is "" if there is no such bound
	unreadable   bool   // it includes the tasks that cannot be decoded
}

func (f Filter) at(now time.Time) selection {
	s := selection{Filter: f}
	if f.olderThan > 0 {
		s.before = taskstore.IDAt(now.Add(-f.olderThan))
	}
	if f.newerThan > 0 {
		s.from = taskstore.IDAt(now.Add(-f.newerThan))
	}
	return s
}

// has leaves out the class, since counts are by class.
func (s selection) has(t *taskstore.Task) bool {
	return s.scope().Contains(t) && (s.tool == "" || t.Tool == s.tool) && t.ID >= s.from && (s.before == "" || t.ID < s.before)
}
