package server

import (
	"context"
	"io"
	"reflect"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// An Interceptor is receiving middleware that must be outside all of the host's.
type Interceptor func(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error)

type layer struct {
	intercept Interceptor
	next      mcp.MethodHandler
}

func (l *layer) handle(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
	if err := restoreArguments(req); err != nil {
		return nil, err
	}
	if t := trialIn(ctx); t != nil {
		return t.observe(req, func() (mcp.Result, error) { return l.intercept(ctx, method, req, l.next) })
	}
	return l.intercept(ctx, method, req, l.next)
}

// handleAlone is handle, in a layer with none of the host's middleware inside it. It is a
// method of its own only so that isAlone can tell the two apart.
func (l *layer) handleAlone(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
	return l.handle(ctx, method, req)
}

// codeOf identifies a handler. Functions cannot be compared, but all values of one method or
// literal have the same code address.
func codeOf(h mcp.MethodHandler) uintptr { return reflect.ValueOf(h).Pointer() }

var (
	layerCode, aloneCode = codeOf(new(layer).handle), codeOf(new(layer).handleAlone)
	sdkCode              = codeOf(Chain(mcp.NewServer(new(mcp.Implementation), nil)))
)

// isAlone reports whether a server's chain has our interceptor, and no middleware of the host's.
func isAlone(chain mcp.MethodHandler) bool { return codeOf(chain) == aloneCode }

// HasHostMiddleware reports whether a server's chain has anything but our interceptor and the SDK.
func HasHostMiddleware(chain mcp.MethodHandler) bool {
	return !isAlone(chain) && codeOf(chain) != sdkCode
}

// Outermost makes intercept the server's outermost receiving middleware. It adds
// nothing if it is there already; if the host has added middleware since, intercept
// is in the chain twice.
func Outermost(server *mcp.Server, intercept Interceptor) {
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		switch codeOf(next) {
		case layerCode, aloneCode:
			return next
		case sdkCode:
			return (&layer{intercept, next}).handleAlone
		}
		return (&layer{intercept, next}).handle
	})
}

// Chain returns the server's receiving middleware and, inside it, the SDK's own handlers.
func Chain(server *mcp.Server) (chain mcp.MethodHandler) {
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		chain = next
		return next
	})
	return chain
}

// Detach returns a session with no client behind it, for a call that outlives its
// request. Whatever is sent on it passes the server's sending middleware, which
// must take it, and then fails.
//
// The SDK goes by version: on 2026-07-28 it lets a result ask for input and
// refuses blocking questions, and on earlier ones the reverse.
func Detach(server *mcp.Server, id, version string, client *mcp.InitializeParams) *mcp.ServerSession {
	state := &mcp.ServerSessionState{
		InitializeParams: client, InitializedParams: new(mcp.InitializedParams),
		NegotiatedProtocolVersion: version, LogLevel: "info",
	}
	session, _ := server.Connect(context.Background(), closedConn(id), &mcp.ServerSessionOptions{State: state}) // a closedConn always connects
	// At once, because closing a session scans all the open ones.
	_ = session.Close()
	return session
}

// A closedConn is a transport, and its connection, whose peer has left. Its value is
// the session's ID.
type closedConn string

func (c closedConn) Connect(context.Context) (mcp.Connection, error) { return c, nil }
func (closedConn) Read(context.Context) (jsonrpc.Message, error)     { return nil, io.EOF }
func (closedConn) Write(context.Context, jsonrpc.Message) error      { return mcp.ErrConnectionClosed }
func (closedConn) Close() error                                      { return nil }
func (c closedConn) SessionID() string                               { return string(c) }

// WithTokenInfo returns a context in which [auth.TokenInfoFromContext] finds a copy of info.
func WithTokenInfo(ctx context.Context, info *auth.TokenInfo) context.Context {
	return context.WithValue(ctx, tokenInfoKey, new(*info))
}

// tokenInfoKey is private to the SDK, and is learned from what it asks a context for.
var tokenInfoKey = func() (key any) {
	auth.TokenInfoFromContext(notingKey(&key))
	return key
}()

// notingKey returns a context that sets *key to the first key that is looked up in it.
func notingKey(key *any) context.Context { return keyNoter{context.Background(), key} }

type keyNoter struct {
	context.Context
	key *any
}

func (n keyNoter) Value(key any) any {
	if *n.key == nil {
		*n.key = key
	}
	return nil
}
