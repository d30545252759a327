package taskserver

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/taskstore"
)

// HandOff gives the handler's task to outside work: a queue, a workflow engine, a
// webhook. enqueue passes taskID to that work, which ends the task through [Outside].
//
// The hand-off is committed before enqueue is called, so the work may start at
// once. If the process dies before enqueue returns, a re-runnable tool runs again
// and passes the same key, for the queue to deduplicate by; any other tool fails.
//
// Once HandOff has returned nil, the task has left this node: ctx ends, and whatever
// the handler returns is discarded. If enqueue fails, the task is still the
// handler's, and HandOff returns that error.
func HandOff(ctx context.Context, enqueue func(ctx context.Context, taskID, key string) error) error {
	return execute.HandOff(ctx, enqueue)
}

// An OutsideTask is a task that was handed off, as outside work sees it. Any
// process that has the store can use one; it needs no [Runtime].
//
// Each method returns [ErrStopped] if the task has been cancelled, completed or failed,
// is unknown, or was never handed off. Any other error is worth retrying.
type OutsideTask struct{ task *service.Outside }

// Outside returns the named service's task with the ID that [HandOff] gave.
func Outside(store taskstore.TaskStore, serviceName, taskID string) *OutsideTask {
	return &OutsideTask{service.NewOutside(store, serviceName, taskID)}
}

// Progress reports how far the work has come. Each call is one write. total is
// zero if unknown.
func (o *OutsideTask) Progress(ctx context.Context, message string, progress, total float64) error {
	return o.task.Progress(ctx, message, progress, total)
}

// Complete gives the task its result. It returns once that is stored, after which neither a
// cancel nor the maximum age can end the task. A node of the service then finishes it as
// if the handler had returned the result: through the host's middleware, the tool's output
// schema and Options.MaxResultBytes. A result that fails those fails the task.
func (o *OutsideTask) Complete(ctx context.Context, result *mcp.CallToolResult) error {
	return o.task.Complete(ctx, result)
}

// Fail is Complete with a protocol error, which the task's owner sees. For an error
// that a model should act on, Complete it with IsError set.
func (o *OutsideTask) Fail(ctx context.Context, cause error) error { return o.task.Fail(ctx, cause) }

// Elicit asks the task's owner and waits for the answer. If ctx ends first the
// question stays open. Asking the same again, from any process, waits for that same
// question, or returns its answer if it has one. So work that is retried asks nobody twice, and work that
// cannot wait can come back later.
func (o *OutsideTask) Elicit(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	return o.task.Elicit(ctx, params)
}

// Watch returns a context that also ends, with [ErrStopped] in its cause, when the
// task is cancelled, completed or failed. Call the function to stop watching.
func (o *OutsideTask) Watch(ctx context.Context) (context.Context, context.CancelFunc, error) {
	return o.task.Watch(ctx)
}
