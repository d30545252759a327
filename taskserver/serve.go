package taskserver

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Handler is [mcp.NewStreamableHTTPHandler] with tasks. Put authentication round it.
//
// Requests on protocol 2026-07-28 are always served statelessly, as that protocol
// requires. opts.Stateless decides only whether earlier clients get sessions, which
// they need in order to be asked questions. opts may be nil. Two of its defaults
// differ from the SDK's: a session closes after 30 minutes with no request or stream
// open, and the body limit fits Options.MaxInputBytes.
func (rt *Runtime) Handler(getServer func(*http.Request) *mcp.Server, opts *mcp.StreamableHTTPOptions) http.Handler {
	return rt.endpoint.Handler(getServer, opts)
}

// Connect is [mcp.Server.Connect] with tasks, for a stdio, IO or in-memory
// transport. Its client counts as one user, the local user, whose tasks no HTTP caller can see.
func (rt *Runtime) Connect(ctx context.Context, server *mcp.Server, t mcp.Transport) (*mcp.ServerSession, error) {
	return rt.endpoint.Connect(ctx, server, t)
}

// Run is [mcp.Server.Run] with tasks; see [Runtime.Connect]. Tasks go on after it
// returns, until [Runtime.Shutdown].
func (rt *Runtime) Run(ctx context.Context, server *mcp.Server, t mcp.Transport) error {
	return rt.endpoint.Run(ctx, server, t)
}
