package protocol

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A request is one JSON-RPC call on one of our connections.
type request struct {
	*Server
	*arrival
	conn       *connection
	session    *mcp.ServerSession
	generation generation
	meta       mcp.Meta
	next       mcp.MethodHandler // the host's middleware, then the SDK
	reply      *budget.Hold      // the room for its response

	// As they were before the host's receiving middleware, through which a run passes itself.
	values context.Context
	extra  *execute.SavedExtra

	rejoining bool // it is the retry of a call, from a client without tasks
	hidden    bool // it reaches the owner's hidden tasks, and no others
}

const (
	requestKey    execute.RequestKey = "request"
	connectionKey execute.RequestKey = "connection"
	listenKey     execute.RequestKey = "listen"
)

func requestIn(ctx context.Context) *request {
	q, _ := ctx.Value(requestKey).(*request)
	return q
}

// requestOn is requestIn, unless session merely inherited the context of a request
// on another, and may be serving someone else.
func requestOn(ctx context.Context, session *mcp.ServerSession) *request {
	if q := requestIn(ctx); q != nil && q.session == session {
		return q
	}
	return nil
}

// request returns nil if the HTTP request that brought req has already ended, and
// with it all that says who is calling.
func (c *connection) request(ctx context.Context, s *Server, method string, req mcp.Request, next mcp.MethodHandler) *request {
	q := &request{Server: s, arrival: &c.base, conn: c, session: req.GetSession().(*mcp.ServerSession), next: next, values: ctx}
	if !c.isOneRequest() {
		if arrived, ok := c.arrivals.LoadAndDelete(req.GetID()); ok {
			q.arrival = arrived.(*arrival)
		} else if c.stateful != nil {
			return nil
		}
	}
	if mcp.HasParams(req) {
		q.meta = req.GetParams().GetMeta()
	}
	switch version, _ := q.meta[mcp.MetaKeyProtocolVersion].(string); {
	case version < wire.ExtensionVersion:
		if q.earlierVersion() == wire.LegacyVersion {
			q.generation = legacyTasks
		}
	case declaresExtension(q.meta):
		q.generation = extensionTasks
	default:
		q.generation = withoutExtension
	}
	// A run may keep extra, so it is copied. A poll on 2026-07-28, the commonest request, never starts one.
	if extra := req.GetExtra(); extra != nil && (method != wire.MethodGet || !q.generation.modern()) {
		q.extra = execute.SaveExtra(extra)
	}
	return q
}

// earlierVersion is the version of a request that does not carry its own.
func (q *request) earlierVersion() string {
	if version := q.conn.negotiated.Load(); version != nil {
		return *version
	}
	if params := q.session.InitializeParams(); params != nil {
		return params.ProtocolVersion // from the header, on stateless HTTP
	}
	return ""
}

// declaresExtension reads the decoded JSON, since the SDK's accessor re-encodes it.
func declaresExtension(meta map[string]any) bool {
	capabilities, _ := meta[mcp.MetaKeyClientCapabilities].(map[string]any)
	extensions, _ := capabilities["extensions"].(map[string]any)
	_, declared := extensions[wire.Extension].(map[string]any)
	return declared
}

// unreachable reports that no question can reach the client.
func (q *request) unreachable() bool { return !q.generation.modern() && !q.conn.reaches(q.session) }

func (q *request) client() client {
	c := client{generation: q.generation, askedTask: q.Task != nil, reachable: !q.generation.modern() && !q.unreachable()}
	if q.hasFallback() {
		c.fallback = q.FallbackAfter
	}
	return c
}

// lent returns what the request lends to a run.
func (q *request) lent() *execute.Request {
	return &execute.Request{Values: q.values, Extra: q.extra, Server: q.Tools, SessionID: q.session.ID(), Caller: q.caller}
}

// tasks returns the caller's tasks.
func (q *request) tasks() service.Tasks {
	if q.hidden {
		return q.Service.Of(q.owner).Hidden()
	}
	return q.Service.Of(q.owner)
}

// get returns one of the caller's tasks, without its outcome if that is large.
func (q *request) get(ctx context.Context, id string) (*taskstore.Task, error) {
	if q.unowned != nil {
		return nil, q.unowned
	}
	return q.tasks().Get(ctx, id)
}

// cancel cancels one of the caller's tasks.
func (q *request) cancel(ctx context.Context, id string) (*taskstore.Task, error) {
	if q.unowned != nil {
		return nil, q.unowned
	}
	return q.tasks().Cancel(ctx, id)
}

// waiting returns a context for a wait on the client's behalf. It also ends when
// the client hangs up or, with execute.ErrClosing as its cause, when until does.
func (q *request) waiting(ctx, until context.Context) (context.Context, context.CancelCauseFunc) {
	q.body.Release() // a wait for a tool holds no room
	ctx, cancel := context.WithCancelCause(ctx)
	unhookGone := context.AfterFunc(q.gone, func() { cancel(context.Canceled) })
	unhookUntil := context.AfterFunc(until, func() { cancel(execute.ErrClosing) })
	return ctx, func(cause error) { unhookGone(); unhookUntil(); cancel(cause) }
}
