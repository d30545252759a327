package taskserver

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A generation is the kind of tasks that a request's protocol and client have.
type generation int

const (
	beforeTasks      generation = iota // a protocol before 2025-11-25
	legacyTasks                        // 2025-11-25
	withoutExtension                   // 2026-07-28, from a client that does not declare tasks
	extensionTasks                     // 2026-07-28, from one that does
)

func (g generation) modern() bool { return g >= withoutExtension }

// A request is one JSON-RPC call on one of our connections.
type request struct {
	*attachment
	*arrival
	conn       *connection
	session    *mcp.ServerSession
	generation generation
	meta       mcp.Meta
	next       mcp.MethodHandler // the host's middleware, then the SDK

	// rejoining marks a request that we make for a client without tasks, which may
	// reach hidden ones.
	rejoining bool
}

type requestKey struct{}

func (q *request) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, requestKey{}, q)
}

func requestIn(ctx context.Context) *request {
	q, _ := ctx.Value(requestKey{}).(*request)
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
func (c *connection) request(a *attachment, req mcp.Request, next mcp.MethodHandler) *request {
	q := &request{attachment: a, arrival: &c.base, conn: c, session: req.GetSession().(*mcp.ServerSession), next: next}
	if arrived, ok := c.arrivals.LoadAndDelete(req.GetID()); ok {
		q.arrival = arrived.(*arrival)
	} else if c.stateful != nil {
		return nil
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

// mute reports that no question can reach the client.
func (q *request) mute() bool { return !q.generation.modern() && !q.conn.reaches(q.session) }

func (q *request) scope() taskstore.Scope { return taskstore.OwnedBy(q.rt.service, q.owner) }

// get returns one of the caller's tasks.
func (q *request) get(ctx context.Context, id string) (*taskstore.Task, error) {
	if q.unowned != nil {
		return nil, q.unowned
	}
	t, err := q.rt.store.Get(ctx, q.scope(), id)
	if err == nil && t.Hidden != q.rejoining {
		return nil, taskstore.ErrNotFound
	}
	return t, err
}

// waiting returns a context for a wait on the client's behalf. It also ends when
// the client hangs up or, with errClosing as its cause, when until does.
func (q *request) waiting(ctx, until context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhookGone := context.AfterFunc(q.gone, func() { cancel(context.Canceled) })
	unhookUntil := context.AfterFunc(until, func() { cancel(errClosing) })
	return ctx, func(cause error) { unhookGone(); unhookUntil(); cancel(cause) }
}
