package service

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Tasks are one owner's tasks. Through it, those of other owners are not found.
type Tasks struct {
	s      *Service
	scope  taskstore.Scope
	hidden bool
}

var errNoIdentity = wire.Errorf(jsonrpc.CodeInvalidRequest, "tasks need to know who is calling, and this request has no user ID: "+
	"the server must set UserID in its auth.TokenInfo, or set taskserver's Options.Identify or Options.Anonymous")

// OwnerOf returns whose tasks a caller reaches, or why it can have none. anonymous allows
// callers with no user ID.
func OwnerOf(caller execute.Caller, anonymous bool) (taskstore.Owner, error) {
	switch {
	case len(caller.UserID) > taskstore.MaxUserID:
		return taskstore.Owner{}, wire.Errorf(jsonrpc.CodeInvalidRequest, "tasks need a user ID of at most %d bytes", taskstore.MaxUserID)
	case caller.UserID != "":
		return taskstore.User(caller.UserID)
	case anonymous:
		return taskstore.Anonymous(), nil
	}
	return taskstore.Owner{}, errNoIdentity
}

// Of returns the tasks that an owner knows of.
func (s *Service) Of(owner taskstore.Owner) Tasks {
	return Tasks{s: s, scope: taskstore.OwnedBy(s.name, owner)}
}

// Hidden returns instead those that serve the owner's calls from clients without tasks.
func (o Tasks) Hidden() Tasks {
	o.hidden = true
	return o
}

const listPage = 100

// List returns a page of tasks, newest first, and the cursor of the next if there is one.
func (o Tasks) List(ctx context.Context, cursor string) (tasks []*taskstore.Task, next string, _ error) {
	before, err := base64.RawURLEncoding.DecodeString(cursor)
	if cursor != "" && (err != nil || !taskstore.ValidID(string(before))) {
		return nil, "", wire.InvalidParams("the cursor is not one that a list of tasks gave")
	}
	tasks, err = o.s.store.List(ctx, o.scope, taskstore.Newest{Before: string(before), SkipHidden: true}, listPage+1)
	if len(tasks) > listPage {
		tasks = tasks[:listPage]
		next = base64.RawURLEncoding.EncodeToString([]byte(tasks[listPage-1].ID))
	}
	return tasks, next, err
}

// DeleteAll deletes the owner's tasks, hidden ones too, and says how many.
func (o Tasks) DeleteAll(ctx context.Context) (deleted int, _ error) {
	for {
		page, err := o.s.store.List(ctx, o.scope, taskstore.Newest{PastRetention: true, Unreadable: true}, 64)
		if err != nil || len(page) == 0 {
			o.s.flushIfUnstarted(ctx)
			return deleted, err
		}
		ids := make([]string, len(page))
		for i, t := range page {
			ids[i] = t.ID
		}
		n, err := o.s.store.Delete(ctx, o.scope, ids...)
		if deleted += n; err != nil {
			return deleted, err
		}
		if n == 0 && !chans.Sleep(ctx, 10*time.Millisecond) { // they are being written
			return deleted, ctx.Err()
		}
	}
}

// partsOf reads parts that t is known to have. If one is missing, t has been deleted since it
// was read, and the error is [taskstore.ErrNotFound].
func (s *Service) partsOf(t *taskstore.Task) runner.PartReader {
	return func(ctx context.Context, names ...string) (map[string][]byte, error) {
		parts, err := s.store.Parts(ctx, t, names...)
		if err == nil && len(parts) < len(names) {
			return nil, taskstore.ErrNotFound
		}
		return parts, err
	}
}

// Arguments returns those of t's call, or nil if it has none.
func (o Tasks) Arguments(ctx context.Context, t *taskstore.Task) (json.RawMessage, error) {
	parts, err := o.s.store.Parts(ctx, t, taskstore.CallPart)
	return record.Arguments(parts[taskstore.CallPart]), err
}

// Questions returns t's questions with the given numbers, by their keys on the wire.
func (o Tasks) Questions(ctx context.Context, t *taskstore.Task, numbers []int) (map[string]json.RawMessage, error) {
	names := make([]string, len(numbers))
	for i, n := range numbers {
		names[i] = taskstore.QuestionPart(n)
	}
	parts, err := o.s.partsOf(t)(ctx, names...)
	if err != nil {
		return nil, err
	}
	byKey := make(map[string]json.RawMessage, len(numbers))
	for i, n := range numbers {
		byKey[wire.QuestionKey(n)] = parts[names[i]]
	}
	return byKey, nil
}

// Answer stores the answers to t's open questions: all of them or, if one is wrong, none.
// Other keys are ignored unread. from, if set, is the request that brought them, which a
// parked task then resumes with.
func (o Tasks) Answer(ctx context.Context, t *taskstore.Task, byKey map[string]json.RawMessage, from *execute.Request) error {
	if !o.scope.Contains(t) {
		return taskstore.ErrNotFound
	}
	answered := slices.DeleteFunc(slices.Clone(t.Open), func(n int) bool { _, ok := byKey[wire.QuestionKey(n)]; return !ok })
	if len(answered) == 0 {
		return nil
	}
	questions, err := o.Questions(ctx, t, answered)
	if err != nil {
		return err
	}
	answers := make(map[int][]byte, len(answered))
	for _, n := range answered {
		key := wire.QuestionKey(n)
		answers[n] = byKey[key]
		if limit := o.s.x.Limits.Input; len(answers[n]) > limit {
			return wire.InvalidParams("the answer to %q is larger than the limit of %d bytes", key, limit)
		}
		if err := wire.CheckAnswer(questions[key], answers[n]); err != nil {
			return wire.InvalidParams("the answer to %q is refused, and the question stays open: %.600s", key, err.Error())
		}
	}
	defer o.s.flushIfUnstarted(ctx)
	if err = o.s.x.Answer(ctx, t, answers, from); errors.Is(err, taskstore.ErrFinished) {
		return nil // like an answer to a question that has closed
	}
	return err
}

// Cancel cancels a task, or returns [taskstore.ErrFinished].
func (o Tasks) Cancel(ctx context.Context, id string) (*taskstore.Task, error) {
	if _, err := o.Get(ctx, id); err != nil {
		return nil, err
	}
	defer o.s.flushIfUnstarted(ctx)
	return o.s.store.Update(ctx, o.scope, id, taskstore.Cancel{Reason: "Cancelled by its owner."})
}

// Abandon cancels a task whose caller has gone, and could not come back for it.
func (o Tasks) Abandon(ctx context.Context, t *taskstore.Task) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if _, err := o.s.store.Update(ctx, o.scope, t.ID, taskstore.Cancel{Reason: "Its caller went away."}); err != nil && !taskstore.Refused(err) {
		o.s.x.Logger.Warn("mcptasks: a task whose caller went away could not be cancelled, and goes on", "task", t.ID, "tool", t.Tool, "error", err)
	}
}
