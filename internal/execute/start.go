package execute

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Call is a call of a task tool, with someone waiting for its reply.
type Call struct {
	Request
	Tool   *Tool
	Params *mcp.CallToolParamsRaw
	ID     jsonrpc.ID // of its JSON-RPC request, if it has one
	Client Client
	Body   *budget.Hold // the room that its request has, if it is large

	Storage   Storage
	Owner     taskstore.Owner
	Unowned   error  // if set, why the caller can have no task
	Key       string // its idempotency key, if any
	Retention time.Duration
}

// A Client says how a run reaches whoever waits for its reply.
type Client struct {
	// Session gets the run's notifications until the call has a task. It may be nil.
	Session *mcp.ServerSession
	// Direct gives Session to the handler, so that questions need no task.
	Direct bool
	// MiddlewareSession is the one that the host's middleware sees. By default the run
	// makes its own, which outlasts the request.
	MiddlewareSession *mcp.ServerSession

	// Extra is for the first trip through the host's middleware, which may change it.
	Extra *mcp.RequestExtra

	// TakesRounds says that the reply may be a multi round-trip result.
	TakesRounds bool
	// Unreachable says that no question can be sent to it.
	Unreachable bool
	// Described is what it said of itself, unless the call's _meta has that.
	Described *mcp.InitializeParams
	// Decoded, if set, is what the SDK has made of that _meta, which then need not be decoded again.
	Decoded *mcp.InitializeParams
	// Gone ends once no reply could reach it.
	Gone context.Context
}

// Started is what came of a call: a task, or else its result.
type Started struct {
	Task     *taskstore.Task
	Repeated bool // an earlier call with the same idempotency key made Task
	Result   mcp.Result
}

// A liveCall is the part of a call that concerns whoever is waiting for its reply.
type liveCall struct {
	session       atomic.Pointer[mcp.ServerSession] // the client's, only while it waits: a task must not keep it alive
	direct        bool
	takesRounds   bool
	wantsProgress bool
	reply         chan reply
	body          *budget.Hold

	owner     taskstore.Owner
	unowned   error
	key       string
	retention time.Duration

	storage  Storage
	applying sync.Once
	refusal  error
	hidden   atomic.Bool
	limitKey string          // set before mode
	waiting  context.Context // the caller's, only for Queued
	mode     atomic.Int32    // a Mode, from when the handler is first reached
}

var errCallerLeft = fmt.Errorf("%w: %w", runner.ErrCancelled, context.Canceled)

// Start runs a call, and returns once it has a task or a result. ctx bounds the wait, and
// a call with no task.
func (x *Executor) Start(ctx context.Context, in *Call) (Started, error) {
	l := &liveCall{
		direct: in.Client.Direct, takesRounds: in.Client.TakesRounds, wantsProgress: in.Params.GetProgressToken() != nil, reply: make(chan reply, 1),
		owner: in.Owner, unowned: in.Unowned, key: in.Key, retention: in.Retention, storage: in.Storage, body: in.Body,
	}
	recorded := x.recordOf(in) // kept only until it is stored
	c := &call{
		x: x, tool: in.Tool, caller: in.Caller, request: new(in.Request), live: l,
		client: recorded.DescribeClient(in.Client.Decoded), unreachable: in.Client.Unreachable,
	}
	tool := in.Tool.Tool
	tool.Suspends = tool.Suspends && !l.direct // its rounds are kept only in memory
	c.run = x.Runner.NewRun(tool, in.Owner, func() (taskstore.NewTask, error) { return c.describeTask(*recorded) })
	if in.Storage.Mode == Queued {
		l.waiting = ctx
	}
	l.session.Store(in.Client.Session)
	if !l.direct { // a direct client waits for the call's task too, and is still asked on this session
		defer l.session.Store(nil)
	}

	req := &mcp.CallToolRequest{Session: in.Client.MiddlewareSession, Params: in.Params, Extra: in.Client.Extra, ID: in.ID}
	chain := shim.Chain(in.Tool.server.MCP)
	if req.Session == nil {
		req.Session = c.middlewareSession(chain)
	}
	if in.Storage.Mode == AtOnce || in.Storage.Mode == AfterDelay {
		c.handlerSession() // made here, so that the run's goroutine does not grow its stack for it
	}
	runCtx := c.startSpan(c.withValues(in.Values), recorded.Trace)
	go c.guard(func() (mcp.Result, error) { return c.throughMiddleware(runCtx, chain, req) }, func(r reply) {
		if r = c.promoteForReply(r); !c.run.Seal() {
			l.reply <- r
		}
		c.finish(r)
	})

	select {
	case r := <-l.reply:
		return Started{Result: r.res}, r.err
	case <-c.run.Stored():
	case <-ctx.Done():
	case <-in.Client.Gone.Done():
	}
	if !c.run.StopUnlessStored(errCallerLeft) {
		return Started{}, context.Canceled
	}
	return Started{Task: c.run.Task(), Repeated: c.run.Repeats()}, nil
}

// recordOf copies a call before the host's middleware can add to it: a later run passes
// through that middleware again.
func (x *Executor) recordOf(in *Call) *record.Call {
	p := in.Params
	r := &record.Call{
		Arguments: p.Arguments, Meta: maps.Clone(p.Meta), InputResponses: maps.Clone(p.InputResponses), RequestState: p.RequestState,
		Value: []byte(in.Caller.Value), Secret: []byte(in.Caller.Secret), Scopes: in.Caller.Scopes,
		Submitted: in.Storage.Mode == Queued, Trace: callerTrace(in.Values, p.Meta),
		Client: in.Client.Described, Unreachable: in.Client.Unreachable, Limits: x.Limits,
	}
	if in.Extra != nil && in.Extra.token != nil {
		token := in.Extra.token
		r.HasToken, r.TokenUser, r.TokenScopes = true, []byte(token.UserID), token.Scopes
	}
	return r
}
