package taskserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// CallerTasks are one caller's tasks, for the host's own code. They are the tasks that the
// same user has over MCP. For anyone else's task, the methods return [ErrNotFound].
//
// Only Submit needs a runtime that has been started.
type CallerTasks struct {
	rt     *Runtime
	caller Caller
	owner  taskstore.Owner
	tasks  service.Tasks
	err    error // if set, what every method returns
}

// As returns the tasks of a caller, whom the host has authenticated. The caller needs a
// UserID, unless Options.Anonymous is set.
func (rt *Runtime) As(caller Caller) *CallerTasks {
	owner, err := service.OwnerOf(execute.Caller(caller), rt.opts.Anonymous)
	return &CallerTasks{rt: rt, caller: caller, owner: owner, tasks: rt.service.Of(owner), err: wrap(errors.Join(rt.invalid, err))}
}

// AsLocal returns the tasks of the one local user, whom [Runtime.Run] and [Runtime.Connect] serve.
func (rt *Runtime) AsLocal() *CallerTasks {
	owner := taskstore.Local()
	return &CallerTasks{rt: rt, owner: owner, tasks: rt.service.Of(owner), err: wrap(rt.invalid)}
}

// SubmitOptions configures [CallerTasks.Submit].
type SubmitOptions struct {
	// At is when the task may start. Its maximum age counts from then. Default: now.
	At time.Time
	// Key is an idempotency key. Another call with the same key, tool and arguments returns
	// the same task, whether it comes through Submit or over MCP.
	Key string
	// Tx makes the task part of a transaction of the host's: a rollback leaves no task, and
	// a commit starts it. gormstore.Store.In makes one.
	Tx taskstore.Transaction
}

// Submit stores a call of a tool, and returns its task. It runs on this node if that has a
// slot for it, and is otherwise queued for any node.
// arguments are encoded as JSON. opts may be nil.
//
// The call first passes the server's receiving middleware, with ctx, and the tool's input
// schema. If either refuses it, or the caller has too many tasks, there is no task. The run
// has none of the values of ctx: Options.Restore gives it its credentials.
func (c *CallerTasks) Submit(ctx context.Context, tool string, arguments any, opts *SubmitOptions) (*Task, error) {
	if c.err != nil {
		return nil, c.err
	}
	if opts == nil {
		opts = new(SubmitOptions)
	}
	if arguments == nil {
		arguments = struct{}{}
	}
	encoded, err := json.Marshal(arguments)
	if err != nil {
		return nil, wrap(fmt.Errorf("the arguments cannot be encoded: %w", err))
	}
	t, err := c.rt.service.Submit(ctx, service.Submission{
		Caller: execute.Caller(c.caller), Owner: c.owner, Tool: tool, Arguments: encoded, At: opts.At, Key: opts.Key, Tx: opts.Tx,
	})
	if err != nil {
		return nil, wrap(err)
	}
	if opts.Tx != nil { // a read could wait for ever, since the transaction may hold the pool's only connection
		return briefTask(t), nil
	}
	task, err := detailedTask(ctx, c.tasks, t) // a repeated key may give a task that has finished
	return task, wrap(err)
}

func (c *CallerTasks) get(ctx context.Context, id string) (*taskstore.Task, error) {
	if c.err != nil {
		return nil, c.err
	}
	t, err := c.tasks.Get(ctx, id)
	return t, wrap(err)
}

// Get returns a task.
func (c *CallerTasks) Get(ctx context.Context, id string) (*Task, error) {
	t, err := c.get(ctx, id)
	if err != nil {
		return nil, err
	}
	task, err := detailedTask(ctx, c.tasks, t)
	return task, wrap(err)
}

// Arguments returns those of a task's call, or nil if it had none.
func (c *CallerTasks) Arguments(ctx context.Context, id string) (json.RawMessage, error) {
	t, err := c.get(ctx, id)
	if err != nil {
		return nil, err
	}
	arguments, err := c.tasks.Arguments(ctx, t)
	return arguments, wrap(err)
}

// Wait returns a task once it has finished or needs input.
func (c *CallerTasks) Wait(ctx context.Context, id string) (*Task, error) {
	if c.err != nil {
		return nil, c.err
	}
	t, err := c.tasks.Wait(ctx, id)
	if err != nil && err == ctx.Err() { //nolint:errorlint // a caller may compare it too
		return nil, err
	} else if err != nil {
		return nil, wrap(err)
	}
	task, err := detailedTask(ctx, c.tasks, t)
	return task, wrap(err)
}

// List returns up to 100 tasks, newest first, and the cursor of the next page, which is ""
// after the last. The first page's cursor is "" too.
func (c *CallerTasks) List(ctx context.Context, cursor string) (tasks []*Task, next string, _ error) {
	if c.err != nil {
		return nil, "", c.err
	}
	page, next, err := c.tasks.List(ctx, cursor)
	for _, t := range page {
		tasks = append(tasks, briefTask(t))
	}
	return tasks, next, wrap(err)
}

// Answer answers some of a task's Questions, by their keys. If one answer is of the wrong kind
// or breaks its schema, none is stored. The key of a question that is not open is ignored.
func (c *CallerTasks) Answer(ctx context.Context, id string, answers mcp.InputResponseMap) error {
	t, err := c.get(ctx, id)
	if err != nil {
		return err
	}
	encoded, err := wire.EncodeAnswers(answers)
	if err == nil {
		err = c.tasks.Answer(ctx, t, encoded, nil)
	}
	return wrap(err)
}

// Cancel cancels a task. It returns [ErrFinished] if the task has already ended.
func (c *CallerTasks) Cancel(ctx context.Context, id string) error {
	if c.err != nil {
		return c.err
	}
	_, err := c.tasks.Cancel(ctx, id)
	return wrap(err)
}

// Output returns the next lines that a task's tool has written with [AppendOutput], and the cursor
// that follows them. The first cursor is 0. With no lines, there are no more for now.
func (c *CallerTasks) Output(ctx context.Context, id string, cursor int) (lines []string, next int, _ error) {
	t, err := c.get(ctx, id)
	if err != nil {
		return nil, cursor, err
	}
	out, err := c.tasks.Output(ctx, t, cursor, service.OutputPage)
	if err != nil {
		return nil, cursor, wrap(err)
	}
	return out.Lines, out.Next, nil
}

// DeleteAll deletes all the caller's tasks, with all that they hold, and says how many. Tools
// that are running are stopped. No event is raised, and those not yet delivered are dropped.
func (c *CallerTasks) DeleteAll(ctx context.Context) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.tasks.DeleteAll(ctx)
	return n, wrap(err)
}
