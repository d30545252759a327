// Package ops answers an operator's questions about a store: what is failing, what is
// stuck, and why. The command and the admin page both show its answers.
//
// It reads through [taskstore.TaskStore] alone. The JSON names are the output of
// the command's --json.
package ops

import (
	"cmp"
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
	Queue      Class = "queued"
	Finished   Class = "finished"
	Succeeded        = Class(taskstore.EndedWell)
	ToolError        = Class(taskstore.EndedToolError) // completed, with a result that reports an error
	Errors     Class = "errors"                        // failed, or a tool error
)

// Classes is every class.
var Classes = []Class{
	Unfinished, Stuck, Queue, Class(taskstore.Working), Class(taskstore.InputRequired),
	Finished, Class(taskstore.Completed), Succeeded, Errors, ToolError, Class(taskstore.Failed), Class(taskstore.Cancelled),
}

// endings has the classes of finished tasks.
var endings = map[Class][]taskstore.Ending{
	Finished:                   {taskstore.EndedWell, taskstore.EndedToolError, taskstore.EndedFailed, taskstore.EndedCancelled},
	Class(taskstore.Completed): {taskstore.EndedWell, taskstore.EndedToolError},
	Succeeded:                  {taskstore.EndedWell},
	Errors:                     {taskstore.EndedToolError, taskstore.EndedFailed},
	ToolError:                  {taskstore.EndedToolError},
	Class(taskstore.Failed):    {taskstore.EndedFailed},
	Class(taskstore.Cancelled): {taskstore.EndedCancelled},
}

// Finished reports whether c's tasks have finished.
func (c Class) Finished() bool { return endings[c] != nil }

// hasUnfinished reports whether c has t, which is unfinished.
func (c Class) hasUnfinished(t *Task) bool {
	return c == "" || c == Unfinished || c == Class(t.Status) || c == Stuck && t.Stuck != "" || c == Queue && t.Place == Queued
}

// FilterText is a filter as a person types it. An empty field selects everything.
type FilterText struct {
	Service, Owner, Tool, Status string
	Error                        string // an [ErrorGroup]'s key

	// Each of these is an age or a time. Since and Until go by the finish, and leave unfinished
	// tasks alone, so that no choice of period hides a stuck one.
	OlderThan, NewerThan string
	Since, Until         string
}

// A Filter selects tasks. The zero Filter selects all.
type Filter struct {
	service, tool, errorKey            string
	owner                              taskstore.Owner
	class                              Class
	olderThan, newerThan, since, until when
}

// Parse reads the filter, and says what is wrong with it.
func (text FilterText) Parse() (Filter, error) {
	f := Filter{service: strings.TrimSpace(text.Service), tool: strings.TrimSpace(text.Tool)}
	errs := [8]error{taskstore.ValidateNames(f.service, f.tool)}
	f.owner, errs[1] = parseOwner(strings.TrimSpace(text.Owner))
	f.class, errs[2] = ParseClass(text.Status)
	f.errorKey, errs[3] = parseErrorKey(text.Error)
	f.olderThan, errs[4] = parseWhen(text.OlderThan)
	f.newerThan, errs[5] = parseWhen(text.NewerThan)
	f.since, errs[6] = parseWhen(text.Since)
	f.until, errs[7] = parseWhen(text.Until)
	now := time.Now()
	empty := func(from, to when) bool { return from != when{} && to != when{} && !from.at(now).Before(to.at(now)) }
	switch {
	case empty(f.newerThan, f.olderThan):
		return f, fmt.Errorf("no task is both older than %s and newer than %s", text.OlderThan, text.NewerThan)
	case empty(f.since, f.until):
		return f, fmt.Errorf("no task has finished both since %s and before %s", text.Since, text.Until)
	}
	return f, cmp.Or(errs[:]...)
}

// Class returns the class that f selects, or "".
func (f Filter) Class() Class { return f.class }

// ParseClass reads a class as a person types it. None is "".
func ParseClass(s string) (Class, error) {
	spelling := strings.NewReplacer("-", "_", " ", "_", "canceled", "cancelled")
	c := Class(spelling.Replace(strings.ToLower(strings.TrimSpace(s))))
	if c != "" && !slices.Contains(Classes, c) {
		return "", fmt.Errorf("the status is not one of %v", Classes)
	}
	return c, nil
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

// ids turns the bounds on creation into a range of IDs.
func (f Filter) ids(now time.Time) (ids taskstore.IDRange) {
	if f.olderThan != (when{}) {
		ids.Before = taskstore.IDAt(f.olderThan.at(now))
	}
	if f.newerThan != (when{}) {
		ids.After = taskstore.IDAt(f.newerThan.at(now))
	}
	return ids
}

// oldest and finished are f as the store's queries. They leave out its class and error, since
// the counts are by those.
func (f Filter) oldest(now time.Time) taskstore.Oldest {
	return taskstore.Oldest{Tool: f.tool, IDs: f.ids(now)}
}

func (f Filter) finished(now time.Time) taskstore.Finished {
	q := taskstore.Finished{Tool: f.tool, IDs: f.ids(now), Since: f.since.at(now), Until: f.until.at(now)}
	if created := f.newerThan.at(now); created.After(q.Since) {
		q.Since = created // no task finishes before it is created, and this bound is indexed
	}
	return q
}
