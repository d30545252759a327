package server

import (
	"context"
	"encoding/json"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// Send is the SDK's own sending handler, which is inside all sending middleware.
var Send = sendingChain(mcp.NewServer(&mcp.Implementation{Name: "unused"}, nil))

// sendingChain is [Chain] for sending middleware.
func sendingChain(server *mcp.Server) (chain mcp.MethodHandler) {
	server.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		chain = next
		return next
	})
	return chain
}

// HasSendingMiddleware reports whether any has been added to the server.
func HasSendingMiddleware(server *mcp.Server) bool {
	return codeOf(sendingChain(server)) != codeOf(Send)
}

// ProgressAsSent returns what the sending middleware in next makes of a progress notification,
// or nil if it drops it. Nothing can be put inside middleware that a server already has, so the
// notification is really sent, on a copy of the session whose connection keeps what it is given.
func ProgressAsSent(ctx context.Context, server *mcp.Server, from *mcp.ServerSession, next mcp.MethodHandler, params *mcp.ProgressNotificationParams) (*mcp.ProgressNotificationParams, error) {
	if codeOf(next) == codeOf(Send) {
		return params, nil
	}
	conn := &keepingConn{id: from.ID(), closed: make(chan struct{})}
	state := &mcp.ServerSessionState{InitializeParams: from.InitializeParams(), InitializedParams: new(mcp.InitializedParams)}
	session, err := server.Connect(ctx, conn, &mcp.ServerSessionOptions{State: state})
	if err != nil {
		return nil, err
	}
	_, err = next(ctx, wire.NotifyProgress, &mcp.ServerRequest[mcp.Params]{Session: session, Params: params})
	_ = session.Close() // it only closes conn, and waits for writes
	return conn.kept, err
}

// A keepingConn is a transport, and its connection, that keeps the progress written to it.
type keepingConn struct {
	id      string
	kept    *mcp.ProgressNotificationParams
	closing sync.Once
	closed  chan struct{}
}

func (c *keepingConn) Connect(context.Context) (mcp.Connection, error) { return c, nil }
func (c *keepingConn) SessionID() string                               { return c.id }

func (c *keepingConn) Read(context.Context) (jsonrpc.Message, error) {
	<-c.closed
	return nil, io.EOF
}

func (c *keepingConn) Write(_ context.Context, m jsonrpc.Message) error {
	if req, ok := m.(*jsonrpc.Request); ok && req.Method == wire.NotifyProgress {
		return json.Unmarshal(req.Params, &c.kept)
	}
	return nil
}

func (c *keepingConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return nil
}
