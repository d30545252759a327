package taskclient

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/retry"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// MetaKeyIdempotency is the key in a call's _meta for its idempotency key: an
// unguessable string of 22 to 256 bytes. For a tool that the server
// deduplicates, calls with the same key share one task. The session makes a
// key for each such call. Set your own to repeat a call safely after a crash.
const MetaKeyIdempotency = wire.MetaIdempotencyKey

// cancelDelay is how long a call whose context has ended may still take to learn its
// task's ID, and again to cancel the task.
const cancelDelay = 3 * time.Second

// CallOptions configures one call.
type CallOptions struct {
	// OnProgress is called with a task's first state, which has its handle, and
	// with each change up to the last. It also gets the progress of a call that
	// runs without a task. For one call it runs once at a time, and never after
	// the call returns. It should return quickly, and must not modify the Task.
	OnProgress func(*Task)
	// OnOutput is called with the lines that the task's tool writes: each once, in
	// order, and all before the call returns the task's outcome. A Wait on next, or on
	// the handle in an error, goes on after them. It runs on the caller's goroutine.
	// Without it, no output is fetched.
	OnOutput func(next Handle, lines []string)
	// KeepOnCancel leaves the task running when the call's context is cancelled.
	// A deadline always leaves it running, and so does [Session.Wait].
	KeepOnCancel bool
}

func (s *Session) callOptions(opts *CallOptions) *CallOptions {
	if opts == nil {
		return &s.opts.Call
	}
	return opts
}

// A callRequest carries the options of Call or Start through the SDK's CallTool.
type callRequest struct {
	opts      *CallOptions
	startOnly bool
	started   *Task
}

type callRequestKey struct{ s *Session }

// Call is CallTool with options of its own. It waits for the tool's result,
// whether or not the server makes the call a task, and puts the task's
// questions to the client's handlers.
//
// Cancelling ctx cancels the task. Once there is a task, any error is an
// [*Error] with its handle.
func (s *Session) Call(ctx context.Context, params *mcp.CallToolParams, opts *CallOptions) (*mcp.CallToolResult, error) {
	return s.CallTool(context.WithValue(ctx, callRequestKey{s}, &callRequest{opts: opts}), params)
}

// Start calls a tool and returns as soon as the server has made a task of it.
//
// The server may run the call without a task. Start then returns when it has
// finished, with a Task that is done, holds the result and has no handle.
func (s *Session) Start(ctx context.Context, params *mcp.CallToolParams) (*Task, error) {
	in := &callRequest{startOnly: true}
	res, err := s.CallTool(context.WithValue(ctx, callRequestKey{s}, in), params)
	switch {
	case err != nil:
		return nil, err
	case in.started != nil:
		return in.started, nil
	}
	return &Task{Status: Completed, Result: res}, nil
}

// callTool handles every tools/call on the session.
func (s *Session) callTool(ctx context.Context, original *mcp.CallToolParams, next mcp.MethodHandler) (res *mcp.CallToolResult, err error) {
	in, _ := ctx.Value(callRequestKey{s}).(*callRequest)
	if in == nil {
		in = &callRequest{}
	} else {
		ctx = context.WithValue(ctx, callRequestKey{s}, (*callRequest)(nil)) // handlers may call tools too
	}
	opts := s.callOptions(in.opts)
	ctx, observer := s.observe(ctx, wire.MethodCallTool, original.Name, opts)
	defer func() { observer.end(ctx, res, err) }()
	ctx, release := s.whileOpen(ctx)
	defer release()

	tool, err := s.tool(ctx, original.Name)
	if err != nil {
		return nil, err
	}
	params := s.prepare(ctx, original, tool)
	f := s.newFollower(Handle{})
	switch {
	case tool.legacyTask:
		defer s.routeProgress(params, f.inbox.putProgress)()
	case observer.wanted():
		defer s.routeProgress(params, observer.progress)()
	}

	res, created, err := s.sendCall(ctx, params, tool, observer, next)
	if err != nil || created == nil {
		return res, err
	}
	h := Handle{TaskID: created.ID, Tool: params.Name, KeptUntil: created.ExpiresAt()}
	f.handle = h
	observer.becameTask(h)
	switch {
	case in.startOnly && ctx.Err() != nil:
		err = &Error{Handle: h, Err: retry.Ended(ctx)}
	case in.startOnly && Status(created.Status) == Working && s.SupportsTasks():
		in.started = summarize(h, created)
	case in.startOnly:
		in.started, err = s.Get(ctx, h) // the reply that creates a task has no questions or outcome
	default:
		res, err = f.wait(ctx, created, s.forwardProgress(ctx, original, observer.change), opts.OnOutput)
	}
	if errors.Is(err, context.Canceled) && errors.Is(retry.Ended(ctx), context.Canceled) && !opts.KeepOnCancel {
		err = s.cancelAbandoned(ctx, h, err)
	}
	return res, err
}

// prepare returns the params to send. The caller's are left as they were.
func (s *Session) prepare(ctx context.Context, original *mcp.CallToolParams, tool toolInfo) *mcp.CallToolParams {
	params := *original
	params.Meta = s.instruments.withTraceContext(ctx, maps.Clone(original.Meta))
	if _, ok := params.Meta[MetaKeyIdempotency]; tool.deduplicated && !ok {
		params.Meta[MetaKeyIdempotency] = rand.Text()
	}
	return &params
}

// sendCall sends the call, and returns its result or the task that it became.
func (s *Session) sendCall(ctx context.Context, params *mcp.CallToolParams, tool toolInfo, observer *callObserver, next mcp.MethodHandler) (res *mcp.CallToolResult, created *wire.ReceivedTask, err error) {
	try := func(ctx context.Context) error {
		ex := shim.Exchange{MayBeTask: true, AsTask: tool.legacyTask, KeepID: observer.span.IsRecording()}
		ctx, done := s.conn.Track(ctx, &ex)
		defer done()
		result, err := next(ctx, wire.MethodCallTool, &mcp.ClientRequest[*mcp.CallToolParams]{Session: s.ClientSession, Params: params})
		observer.sent(ex.RequestID())
		switch task := ex.Task(); {
		case err != nil && ctx.Err() == nil && tool.deduplicated && ex.Lost(err):
			return retry.Temporary(err)
		case err != nil:
			return err
		case task != nil:
			created, err = decodeCreated(task)
		}
		s.keepSchemas(result, &ex)
		res = result.(*mcp.CallToolResult)
		return err
	}

	if tool.legacyTask || tool.deduplicated {
		// The reply comes quickly and has the task's ID. Wait for it even if ctx
		// ends, or nobody could cancel or resume the task.
		err = s.withRetries(ctx, s.starts, func() error {
			ctx, release := s.withCancelDelay(ctx)
			defer release()
			return try(ctx)
		})
	} else {
		err = try(ctx)
	}
	switch {
	case err == nil:
		return res, created, nil
	case errors.Is(err, context.Canceled) && ctx.Err() != nil && !errors.Is(err, retry.Ended(ctx)):
		err = retry.Ended(ctx)
	case hasCode(err, jsonrpc.CodeMethodNotFound):
		s.tools.forget() // on 2025-11-25, the tool's task support has changed
	}
	return nil, nil, err
}

// withCancelDelay returns a context that ends cancelDelay after ctx, or when the session is closed.
func (s *Session) withCancelDelay(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := s.whileOpen(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		chans.Sleep(later, cancelDelay)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}

// cancelAbandoned cancels the task of a cancelled call, and adds any failure to cause.
// It waits for the server, because the program may be about to exit.
func (s *Session) cancelAbandoned(ctx context.Context, h Handle, cause error) error {
	ctx, release := s.withCancelDelay(ctx)
	defer release()
	if err := s.cancel(ctx, h); err != nil {
		return fmt.Errorf("%w (the task may still be running, as cancelling it failed: %v)", cause, err) //nolint:errorlint // only cause says why the call ended
	}
	return cause
}
