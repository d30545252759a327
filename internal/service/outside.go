package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An Outside is a task that was handed off, as outside work sees it. It needs only the
// store. taskserver.OutsideTask documents its methods.
type Outside struct {
	store     taskstore.TaskStore
	scope     taskstore.Scope
	id        string
	questions *runner.Questions
}

// NewOutside returns the service's task with that ID.
func NewOutside(store taskstore.TaskStore, service, taskID string) *Outside {
	return &Outside{store: observeBriefly(store, service), scope: taskstore.AnyOwner(service), id: taskID, questions: runner.NewQuestions()}
}

// Progress reports how far the work has come.
func (o *Outside) Progress(ctx context.Context, message string, progress, total float64) error {
	return o.write(ctx, taskstore.Progress{By: taskstore.Outside(), Message: message, Progress: progress, Total: total})
}

// Complete reports a result, for a node to finish the task with.
func (o *Outside) Complete(ctx context.Context, result *mcp.CallToolResult) error {
	if result == nil {
		result = new(mcp.CallToolResult)
	}
	if execute.AsksForInput(result) {
		return errors.New("taskserver: outside work asks its questions with Elicit")
	}
	encoded, err := record.EncodeResult(result)
	if err != nil {
		return o.Fail(ctx, err)
	}
	// The node applies the host's limit. This only spares the store what is far past it.
	if len(encoded) > record.DefaultMaxResult {
		_, call, err := o.load(ctx)
		if err != nil {
			return err
		}
		if len(encoded) > call.Limits.Result {
			return o.Fail(ctx, execute.TooLarge("result", call.Limits.Result))
		}
	}
	if err = o.write(ctx, taskstore.Report{Report: record.ReportResult(encoded)}); errors.Is(err, taskstore.ErrLimit) {
		return o.Fail(ctx, err)
	}
	return err
}

// Fail reports a protocol error, for a node to finish the task with.
func (o *Outside) Fail(ctx context.Context, cause error) error {
	if cause == nil {
		cause = wire.InternalError("internal error")
	}
	return o.write(ctx, taskstore.Report{Report: record.ReportError(cause)})
}

// lastWriteGrace is how long a write may go on once its task is seen to have ended.
const lastWriteGrace = 5 * time.Second

func (o *Outside) write(ctx context.Context, c taskstore.Change) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A context from Watch is ended by the very write that reports the outcome.
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), runner.ErrStopped) {
			time.AfterFunc(lastWriteGrace, cancel)
		} else {
			cancel()
		}
	})()
	t, err := o.store.Update(writing, o.scope, o.id, c)
	if err != nil && writing.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil && t.Reported {
		o.store.Notifier().Flush(writing) // the process may be about to exit
	}
	return runner.AsStopped(err)
}

// Elicit asks the task's owner and waits for the answer.
func (o *Outside) Elicit(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	t, call, err := o.load(ctx)
	if err != nil {
		return nil, err
	}
	question, err := execute.EncodeQuestion(params, call.DescribeClient(nil).Capabilities, call.Unreachable, call.Limits.Input)
	if err != nil {
		return nil, err
	}
	ctx, w, stop := o.watch(ctx, t)
	defer stop()
	// The space, which JSON ignores, keeps this from matching a question of the handler's.
	stored, err := o.questions.Ask(ctx, w, append(question, ' '))
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	answer, err := wire.DecodeAnswer(stored)
	if elicited, ok := answer.(*mcp.ElicitResult); ok {
		return elicited, nil
	}
	return nil, fmt.Errorf("taskserver: reading the stored answer: %w", err)
}

// Watch returns a context that also ends when the work should.
func (o *Outside) Watch(ctx context.Context) (context.Context, context.CancelFunc, error) {
	t, err := o.get(ctx)
	if err != nil {
		return ctx, func() {}, err
	}
	ctx, _, stop := o.watch(ctx, t)
	return ctx, stop, nil
}

func (o *Outside) watch(ctx context.Context, t *taskstore.Task) (context.Context, *runner.Writer, context.CancelFunc) {
	ctx, stop := context.WithCancelCause(ctx)
	w := runner.NewWriter(o.store, t, taskstore.Outside(), stop)
	context.AfterFunc(ctx, w.Close)
	return ctx, w, func() { stop(context.Canceled) }
}

func (o *Outside) get(ctx context.Context) (*taskstore.Task, error) {
	t, err := o.store.Get(ctx, o.scope, o.id)
	if err == nil && !taskstore.Outside().Holds(t) {
		err = runner.WhyStopped(t)
	}
	return t, runner.AsStopped(err)
}

func (o *Outside) load(ctx context.Context) (*taskstore.Task, *record.Call, error) {
	t, err := o.get(ctx)
	if err != nil {
		return nil, nil, err
	}
	parts, err := o.store.Parts(ctx, t, taskstore.CallPart)
	if err != nil {
		return nil, nil, err
	}
	call, err := record.DecodeCall(parts[taskstore.CallPart])
	return t, call, err
}
