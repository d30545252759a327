package agenttools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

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
func (t *Tool) run(ctx context.Context, arguments json.RawMessage, opts *taskclient.CallOptions) (res *mcp.CallToolResult, err error) {
	c := t.collection
	err = c.useBare(ctx, func(ctx context.Context, conn *connection) (err error) {
		if conn.transport == nil { // Close ends a call on our own session by closing that
			var release context.CancelFunc
			ctx, release = c.whileOpen(ctx)
			defer release()
		}
		res, err = conn.call(ctx, t.params(arguments), opts)
		return err
	})
	task, isTask := errors.AsType[*taskclient.Error](err)
	if _, lost := errors.AsType[lostError](err); !lost || !isTask || c.taskOptions().RetryFor < 0 {
		return res, err
	}
	res, err = c.follow(ctx, task.Handle, opts)
	if errors.Is(err, context.Canceled) && !c.taskOptions().Call.KeepOnCancel {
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
	const firstPause, longestPause = 100 * time.Millisecond, 5 * time.Second
	var (
		outage time.Time
		pause  = firstPause
	)
	for {
		var connectedAt time.Time
		err = c.use(ctx, func(ctx context.Context, conn *connection) (err error) {
			if connectedAt = time.Now(); !conn.supportsTasks() {
				return &taskclient.Error{Handle: h, Err: errNoTasks}
			}
			res, err = conn.tasks.Wait(ctx, h, opts)
			return err
		})
		_, lost := errors.AsType[lostError](err)
		_, failed := errors.AsType[*ServerError](err)
		// A first connection that fails is more likely a wrong setting than an outage.
		if stillDown := failed && connectedAt.IsZero() && c.latestConnection() != nil; !lost && !stillDown {
			break
		}
		if outage.IsZero() || lost && time.Since(connectedAt) > longestPause {
			outage, pause = time.Now(), firstPause
		}
		if time.Since(outage) > cmp.Or(c.taskOptions().RetryFor, 5*time.Minute) {
			break
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
		case <-c.open.Done():
		}
		pause = min(2*pause, longestPause)
	}
	if _, named := errors.AsType[*taskclient.Error](err); err != nil && !named {
		err = &taskclient.Error{Handle: h, Err: err}
	}
	return res, err
}

func (c *Collection) cancel(ctx context.Context, h taskclient.Handle) error {
	return c.use(ctx, func(ctx context.Context, conn *connection) error {
		if !conn.supportsTasks() {
			return &taskclient.Error{Handle: h, Err: errNoTasks}
		}
		return conn.tasks.Cancel(ctx, h)
	})
}
