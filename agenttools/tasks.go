package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/retry"
	"github.com/mcptasks/mcptasks/taskclient"
)

// cancelTimeout is how long a cancelled call may still take to cancel its task.
const cancelTimeout = 3 * time.Second

var errNoTasks = fmt.Errorf("%w: the server offers no tasks on this connection", taskclient.ErrNotFound)

func (c *Collection) taskOptions() *taskclient.Options {
	return cmp.Or(c.opts.Tasks, &taskclient.Options{})
}

// run sends the call once. If the connection is lost after it became a task, run
// follows the task on a new one.
func (c *Collection) run(ctx context.Context, params *mcp.CallToolParams, opts *taskclient.CallOptions) (res *mcp.CallToolResult, err error) {
	err = c.usePastClose(ctx, func(ctx context.Context, conn *connection) (err error) {
		if conn.transport == nil { // Close does not close a borrowed session, so it must end the context
			var release context.CancelFunc
			ctx, release = c.whileOpen(ctx)
			defer release()
		}
		res, err = conn.call(ctx, params, opts)
		return err
	})
	task, isTask := errors.AsType[*taskclient.Error](err)
	if _, lost := errors.AsType[lostError](err); !lost || !isTask || c.taskOptions().RetryFor < 0 {
		return res, err
	}
	if onRetry := c.taskOptions().OnRetry; onRetry != nil {
		onRetry(ctx, err, 0)
	}
	res, err = c.follow(ctx, task.Handle, opts)
	if errors.Is(err, context.Canceled) && !cmp.Or(opts, &c.taskOptions().Call).KeepOnCancel {
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer stop()
		if failure := c.cancel(ctx, task.Handle); failure != nil {
			err = fmt.Errorf("%w (the task may still be running, as cancelling it failed: %v)", err, failure) //nolint:errorlint // only err says why the call ended
		}
	}
	return res, err
}

// follow waits for a task, on as many connections as it takes. Every error
// carries the handle.
func (c *Collection) follow(ctx context.Context, h taskclient.Handle, opts *taskclient.CallOptions) (res *mcp.CallToolResult, err error) {
	policy := retry.Policy{For: c.taskOptions().RetryFor, OnRetry: c.taskOptions().OnRetry}
	ctx, release := c.whileOpen(ctx)
	defer release()
	err = policy.Do(ctx, func() error {
		var connectedAt time.Time
		err := c.usePastClose(ctx, func(ctx context.Context, conn *connection) (err error) {
			if connectedAt = time.Now(); !conn.supportsTasks() {
				return &taskclient.Error{Handle: h, Err: errNoTasks}
			}
			res, err = conn.tasks.Wait(ctx, h, opts)
			if task, ok := errors.AsType[*taskclient.Error](err); ok {
				h = task.Handle // whose cursor is after the output that has been read
			}
			return err
		})
		if _, lost := errors.AsType[lostError](err); lost {
			return retry.Interrupted(err, time.Since(connectedAt))
		}
		// A first connection that fails is more likely a wrong setting than an outage.
		if _, failed := errors.AsType[*ServerError](err); failed && connectedAt.IsZero() && c.latestConnection() != nil {
			return retry.Temporary(err)
		}
		return err
	})
	if _, named := errors.AsType[*taskclient.Error](err); err != nil && !named {
		err = &taskclient.Error{Handle: h, Err: err}
	}
	return res, err
}

func (c *Collection) cancel(ctx context.Context, h taskclient.Handle) error {
	return c.useForTask(ctx, h, func(ctx context.Context, tasks *taskclient.Session) error { return tasks.Cancel(ctx, h) })
}

// useForTask is use for a request about one task, which needs a server that offers tasks.
func (c *Collection) useForTask(ctx context.Context, h taskclient.Handle, do func(context.Context, *taskclient.Session) error) error {
	return c.use(ctx, func(ctx context.Context, conn *connection) error {
		if !conn.supportsTasks() {
			return &taskclient.Error{Handle: h, Err: errNoTasks}
		}
		return do(ctx, conn.tasks)
	})
}
