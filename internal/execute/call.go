package execute

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/telemetry"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A call is one trip of a tools/call through the host's middleware to its handler
// and back, in a goroutine of its own so that it can outlast its request.
type call struct {
	x       *Executor
	tool    *Tool
	run     *runner.Run
	caller  Caller
	request *Request  // nil if the run has none
	live    *liveCall // nil if it started from the store

	client      *mcp.InitializeParams
	unreachable bool // no question can reach the client

	pauses  int                            // of the parked round that it resumes from
	reached atomic.Pointer[record.Reached] // the round that it has gone on to in memory, if any

	pass atomic.Pointer[runner.Pass] // the latest

	began     time.Time
	span      trace.Span
	handedOff atomic.Bool

	detaching sync.Once
	session   *mcp.ServerSession // the handler's

	mu       sync.Mutex
	sessions []*mcp.ServerSession // all whose messages come to this call
	finished bool
	latest   *invocation
	gaveUp   bool // the middleware has returned without waiting for latest
	late     any  // a returned[Out], for the next invocation to give back
}

// An invocation is one arrival at the handler. Middleware that retries makes several.
type invocation struct {
	ctx      context.Context // as the middleware made it
	left     chan struct{}
	returned any // a returned[Out]
}

// A reply is what a call comes to.
type reply struct {
	res mcp.Result
	err error
}

var errExited = errors.New("runtime.Goexit")

// guard gives finish what do comes to, even if the host's code in it panics or
// ends the goroutine.
func (c *call) guard(do func() (mcp.Result, error), finish func(reply)) {
	if c.tool.typed || c.tool.After > 0 {
		growStack()
	}
	r := reply{err: errExited}
	returned := c.watchForOverrun()
	defer func() {
		returned()
		if r.err == errExited { //nolint:errorlint // never wrapped
			c.x.Logger.Error("mcptasks: a tool call ended its goroutine with runtime.Goexit", "tool", c.tool.Name)
			r.err = errInternal
		}
		finish(r)
	}()
	defer c.x.contain(c.tool.Name, &r.err)
	r.res, r.err = do()
}

// growStack makes room for the SDK's validation of typed arguments, whose frames are large,
// or for the store's count of tasks before a call that may become one.
// Growing a stack takes time for each frame on it, so it is cheaper to grow it once while it is
// shallow than three times when it is deep.
//
//go:noinline
func growStack() {
	var frame [16 << 10]byte
	runtime.KeepAlive(&frame)
}

// overrunGrace is how long a handler may go on once its context has ended, before that is
// reported. A short lease, as in a test, shortens it.
const overrunGrace = 10 * time.Second

// watchForOverrun reports a handler that ignores the end of its context. It keeps its slot,
// since it still does work, and so holds up other tasks.
func (c *call) watchForOverrun() (returned func()) {
	x, run, tool := c.x, c.run, c.tool.Name // the timer must not refer to c, which would keep its arguments in memory
	var done atomic.Bool
	run.AfterStop(func() {
		time.AfterFunc(min(overrunGrace, x.Lease), func() {
			if done.Load() || !run.Begun() {
				return
			}
			x.overruns.Add(context.Background(), 1, telemetry.ToolLabels(x.Service, tool))
			if x.throttle.Allow(tool) {
				x.Logger.Warn("mcptasks: a handler has not returned though its context has ended, and keeps other tasks from running",
					"tool", tool, "cause", context.Cause(run.Context()))
			}
		})
	})
	return func() { done.Store(true); run.AfterStop(func() {}) }
}

func copyRequest(req *mcp.CallToolRequest) *mcp.CallToolRequest {
	copied := *req
	copied.Params = new(*req.Params)
	return &copied
}

// throughMiddleware returns the result that the host's middleware lets out.
//
// A task is not subject to that middleware's deadline. If the middleware gave up
// on the handler, the handler's result goes through it again once there is one.
func (c *call) throughMiddleware(ctx context.Context, chain mcp.MethodHandler, req *mcp.CallToolRequest) (mcp.Result, error) {
	ctx = context.WithValue(ctx, callKey, c)
	again := req
	if shim.HasHostMiddleware(chain) {
		again = copyRequest(req) // it may change the first in place
	}
	res, err := chain(ctx, wire.MethodCallTool, req)

	inv := c.cutShort(res, err)
	if inv == nil {
		return res, err
	}
	c.promoteIfDelayed()
	if c.run.StopUnlessStored(context.Cause(inv.ctx)); c.run.Writer() == nil {
		return res, err
	}
	<-inv.left
	c.mu.Lock()
	c.late = inv.returned
	c.mu.Unlock()
	return chain(ctx, wire.MethodCallTool, again)
}

// cutShort returns the invocation that the middleware did not wait for, or whose
// outcome it seems to have replaced because its own deadline had passed.
func (c *call) cutShort(res mcp.Result, err error) *invocation {
	c.mu.Lock()
	defer c.mu.Unlock()
	inv := c.latest
	if inv == nil {
		return nil
	}
	select {
	case <-inv.left:
		result, _ := res.(*mcp.CallToolResult)
		if failed := err != nil || result == nil || result.IsError; failed && errors.Is(inv.ctx.Err(), context.DeadlineExceeded) {
			return inv
		}
		return nil
	default:
		c.gaveUp = true
		return inv
	}
}

func (c *call) lateResult() any {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.late
}

func (c *call) enter(ctx context.Context) *invocation {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest = &invocation{ctx: ctx, left: make(chan struct{})}
	return c.latest
}

// leave reports whether the middleware has given up on inv.
func (c *call) leave(inv *invocation, returned any) (gaveUp bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	inv.returned = returned
	close(inv.left)
	return c.gaveUp
}

// admit reports whether the handler runs here and now.
func (c *call) admit(ctx context.Context, req *mcp.CallToolRequest) (bool, error) {
	if c.live != nil {
		defer c.live.body.Release() // the arguments are now stored, or the handler's
		if err := c.applyStorageOnce(ctx, req); err != nil {
			return false, err
		}
	}
	c.enforceLimit(ctx, req)
	runs := c.run.Begin()
	if !runs && c.run.Task() == nil {
		return false, cmp.Or(context.Cause(c.run.Context()), context.Canceled)
	}
	return runs, nil
}

func (c *call) end(r reply, last func(by taskstore.Holder) taskstore.Change, next runner.Preparer) {
	c.endSpan(r, c.run.Context().Err() != nil) // first, since Shutdown waits only for Finish
	c.run.Finish(last, next)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = true
	for _, session := range c.sessions {
		c.x.sessions.assign(session, nil)
	}
}
