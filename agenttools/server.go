package agenttools

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools/internal/child"
	"github.com/mcptasks/mcptasks/taskclient"
)

// A Server says where a collection's tools are. It is an [*HTTP], a [*Command],
// a [TransportFunc], a [Session] or [Funcs].
type Server interface {
	open(ctx context.Context, user string) (*link, error)
	// advise adds what to check, given the last HTTP status if there was one.
	advise(e *ServerError, status int)
}

// A link is one way to a server's tools: a transport that the collection
// connects and owns, a borrowed session, or functions.
type link struct {
	transport mcp.Transport
	process   *child.Process

	session *mcp.ClientSession
	tasks   *taskclient.Session // nil for a borrowed session that follows no tasks

	funcs Funcs
}

func (l *link) supportsTasks() bool { return l.tasks != nil && l.tasks.SupportsTasks() }

func (l *link) call(ctx context.Context, params *mcp.CallToolParams, opts *taskclient.CallOptions) (*mcp.CallToolResult, error) {
	switch {
	case l.tasks != nil && opts != nil:
		return l.tasks.Call(ctx, params, opts)
	case l.session != nil:
		return l.session.CallTool(ctx, params)
	}
	return l.funcs.call(ctx, params)
}

// A TransportFunc makes a new transport for each connection. ctx ends once the
// connection is made.
type TransportFunc func(ctx context.Context) (mcp.Transport, error)

func (f TransportFunc) open(ctx context.Context, _ string) (*link, error) {
	transport, err := f(ctx)
	if err == nil && transport == nil {
		err = errors.New("the TransportFunc returned no transport")
	}
	return &link{transport: transport}, err
}

func (TransportFunc) advise(e *ServerError, _ int) {
	e.advice = "check that the server is running, and that the TransportFunc returns a new transport each time"
}

// Session is a server on a session that the caller keeps. The collection never
// closes or replaces it, and the options for clients and connections do not apply.
func Session[S *taskclient.Session | *mcp.ClientSession](session S) Server {
	if tasks, ok := any(session).(*taskclient.Session); ok {
		return &borrowed{session: tasks.ClientSession, tasks: tasks}
	}
	return &borrowed{session: any(session).(*mcp.ClientSession)}
}

type borrowed link

func (b *borrowed) open(context.Context, string) (*link, error) { return (*link)(b), nil }

func (*borrowed) advise(e *ServerError, _ int) { e.advice = "check that the session is still open" }
