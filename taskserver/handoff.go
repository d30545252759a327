package taskserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// HandOff gives the handler's task to outside work: a queue, a workflow engine, a
// webhook. enqueue passes taskID to that work, which ends the task through [Outside].
//
// The hand-off is committed before enqueue is called, so the work may start at
// once. If the process dies before enqueue returns, a re-runnable tool runs again
// and passes the same key, for the queue to deduplicate by; any other tool fails.
//
// Once HandOff has returned nil this node holds nothing, ctx ends, and whatever
// the handler returns is discarded. If enqueue fails, the task is still the
// handler's, and HandOff returns that error.
func HandOff(ctx context.Context, enqueue func(ctx context.Context, taskID, key string) error) error {
	c, _ := ctx.Value(handlerKey{}).(*call)
	if c == nil {
		return errors.New("taskserver: HandOff needs the context of a tool that was added with AddTool and is served through its Runtime")
	}
	var failure error
	err := c.run.HandOff(ctx, func(taskID string) error {
		failure = enqueue(ctx, taskID, runner.Key(taskID, "hand-off"))
		return failure
	})
	if failure != nil {
		return failure
	}
	c.handedOff.Store(err == nil)
	return c.rt.forHandler(ctx, err)
}

// An OutsideTask is a task that was handed off, as outside work sees it. Any
// process that has the store can use one; it needs no [Runtime].
//
// Each method returns [ErrStopped] if the task has been cancelled, has finished,
// is unknown, or was never handed off. Any other error is worth retrying. What it
// writes does not pass through the server's middleware.
type OutsideTask struct {
	store   taskstore.TaskStore
	scope   taskstore.Scope
	id      string
	journal *runner.Journal
	limits  Options
}

// Outside returns the service's task with the ID that [HandOff] gave.
func Outside(store taskstore.TaskStore, service, taskID string) *OutsideTask {
	limits, _ := (*Options)(nil).withDefaults() // which are valid
	return &OutsideTask{store: observe(store, &limits), scope: taskstore.AnyOwner(service), id: taskID, journal: runner.NewJournal(), limits: limits}
}

// Progress reports how far the work has come. Each call is one write. total is
// zero if unknown.
func (o *OutsideTask) Progress(ctx context.Context, message string, progress, total float64) error {
	return o.write(ctx, taskstore.Progress{By: taskstore.Outside(), Message: message, Progress: progress, Total: total})
}

// Complete ends the task with a result of at most 16 MiB. A result that cannot be
// stored fails the task instead, with the reason.
func (o *OutsideTask) Complete(ctx context.Context, result *mcp.CallToolResult) error {
	if result == nil {
		result = new(mcp.CallToolResult)
	}
	if asksForInput(result) {
		return errors.New("taskserver: outside work asks its questions with Elicit")
	}
	change, err := completeWith(taskstore.Outside(), result, o.limits.MaxResultBytes)
	if err != nil {
		return o.Fail(ctx, err)
	}
	return o.write(ctx, change)
}

// Fail ends the task with a protocol error, which its owner sees. For an error
// that a model should act on, Complete it with IsError set.
func (o *OutsideTask) Fail(ctx context.Context, cause error) error {
	if cause == nil {
		cause = errInternal
	}
	return o.write(ctx, failWith(taskstore.Outside(), cause, o.limits.MaxResultBytes))
}

// lastWriteGrace is how long a write may go on once its task is seen to have ended.
const lastWriteGrace = 5 * time.Second

func (o *OutsideTask) write(ctx context.Context, c taskstore.Change) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A context from Watch is ended by the very write that finishes the task.
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), ErrStopped) {
			time.AfterFunc(lastWriteGrace, cancel)
		} else {
			cancel()
		}
	})()
	t, err := o.store.Update(writing, o.scope, o.id, c)
	if err != nil && writing.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil && t.Finished() {
		o.store.Notifier().Flush(writing) // the process may be about to exit
	}
	return runner.AsStopped(err)
}

// Elicit asks the task's owner and waits for the answer. If ctx ends first the
// question stays open, and asking the same again, from any process, takes it up or
// returns its answer. So work that is retried asks nobody twice, and work that
// cannot wait can come back later.
func (o *OutsideTask) Elicit(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	question, err := encodeQuestion(params, o.limits.MaxInputBytes)
	if err != nil {
		return nil, err
	}
	ctx, hold, release, err := o.hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := checkAskable(ctx, hold, params); err != nil {
		return nil, err
	}
	// The space, which JSON ignores, keeps this from matching a question of the handler's.
	stored, err := o.journal.Ask(ctx, hold, append(question, ' '))
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	answer, err := wire.DecodeAnswer(stored)
	if elicited, ok := answer.(*mcp.ElicitResult); ok {
		return elicited, nil
	}
	return nil, fmt.Errorf("taskserver: reading the stored answer: %w", err)
}

// checkAskable refuses a question that the client who started the task cannot answer.
func checkAskable(ctx context.Context, hold *runner.Hold, question mcp.InputRequest) error {
	parts, err := hold.Parts(ctx, taskstore.CallPart)
	if err != nil {
		return err
	}
	saved, err := decodeCall(parts[taskstore.CallPart])
	if err != nil {
		return err
	}
	if saved.Mute {
		return errMute
	}
	client := saved.describeClient(&mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{Meta: saved.Meta}})
	return checkDeclared(client.Capabilities, question)
}

// Watch returns a context that also ends, with [ErrStopped] as its cause, when the
// task is cancelled or finishes. Call the function to stop watching.
func (o *OutsideTask) Watch(ctx context.Context) (context.Context, context.CancelFunc, error) {
	ctx, _, release, err := o.hold(ctx)
	return ctx, release, err
}

func (o *OutsideTask) hold(ctx context.Context) (context.Context, *runner.Hold, context.CancelFunc, error) {
	t, err := o.store.Get(ctx, o.scope, o.id)
	if err == nil && !taskstore.Outside().Holds(t) {
		err = taskstore.ErrLeaseLost
	}
	if err != nil {
		return ctx, nil, func() {}, runner.AsStopped(err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	hold := runner.NewHold(o.store, t, taskstore.Outside(), stop)
	context.AfterFunc(ctx, hold.Close)
	return ctx, hold, func() { stop(context.Canceled) }, nil
}
