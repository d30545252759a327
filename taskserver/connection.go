package taskserver

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/sdkshim"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Connect is [mcp.Server.Connect] with tasks, for a stdio, IO or in-memory
// transport. Its peer is the one local user, whom no HTTP caller can be.
func (rt *Runtime) Connect(ctx context.Context, server *mcp.Server, t mcp.Transport) (*mcp.ServerSession, error) {
	ctx, t, err := rt.local(ctx, context.Background(), server, t)
	if err != nil {
		return nil, err
	}
	return server.Connect(ctx, t, nil)
}

// Run is [mcp.Server.Run] with tasks; see [Runtime.Connect]. Tasks go on after it
// returns, until [Runtime.Shutdown].
func (rt *Runtime) Run(ctx context.Context, server *mcp.Server, t mcp.Transport) error {
	// The end of ctx must free blocked requests, since the SDK waits for them.
	ctx, t, err := rt.local(ctx, ctx, server, t)
	if err != nil {
		return err
	}
	return server.Run(ctx, t)
}

func (rt *Runtime) local(ctx, gone context.Context, server *mcp.Server, t mcp.Transport) (context.Context, mcp.Transport, error) {
	a := rt.attach(server)
	conn := &connection{local: true, base: arrival{identity: identity{owner: taskstore.Local()}, gone: gone, closing: rt.runner.Accepting()}}
	t, err := sdkshim.Local{
		MaxMessage: max(mcp.DefaultMaxLineLength, rt.opts.maxMessageBytes()),
		Saw: func(req *jsonrpc.Request) {
			a.use()
			conn.arrivals.Delete(req.ID)
			if dropped := sdkshim.DroppedFrom(req); dropped.Task != nil || dropped.TaskIDs != nil {
				arrived := conn.base
				arrived.Dropped = dropped
				conn.arrivals.Store(req.ID, &arrived)
			}
		},
		AllowsBatches: func() bool {
			const firstWithout = "2025-06-18"
			version := conn.negotiated.Load()
			return version != nil && *version < firstWithout
		},
	}.Wrap(t)
	if err != nil {
		return nil, nil, fmt.Errorf("taskserver: %w", err)
	}
	return conn.into(ctx), t, nil
}

// An arrival is what is known of a request before the SDK reads it.
type arrival struct {
	identity
	sdkshim.Dropped
	gone    context.Context // ends when the client hangs up
	closing context.Context // ends when the node starts to shut down
}

// A connection is one SDK session that came through our handler or transport. It
// is in the session's context, which on stateful HTTP is that of its first request.
type connection struct {
	base       arrival  // for a request that is not in arrivals
	arrivals   sync.Map // jsonrpc.ID to *arrival
	negotiated atomic.Pointer[string]

	local     bool
	stateful  *handlerSessions // nil unless it is stateful HTTP
	resumable bool             // a client that hangs up may come back for its response

	opening sync.Once
	on      *attachment
	opened  context.Context // ends with a session that began with initialize
}

type connectionKey struct{}

func (c *connection) into(ctx context.Context) context.Context {
	if requestIn(ctx) != nil { // a handler is making a connection of its own
		ctx = context.WithValue(ctx, requestKey{}, nil)
	}
	return context.WithValue(ctx, connectionKey{}, c)
}

// reaches reports whether the server can send the client of an earlier protocol
// its own requests.
func (c *connection) reaches(session *mcp.ServerSession) bool {
	return c.local || c.stateful != nil && session.ID() != ""
}

// open notes a session that will outlast its initialize request.
func (c *connection) open(a *attachment, session *mcp.ServerSession) {
	if !c.reaches(session) {
		return
	}
	c.opening.Do(func() {
		var closed context.CancelFunc
		c.on = a
		c.opened, closed = context.WithCancel(c.base.closing)
		forget := c.stateful.add(session.ID(), c)
		go func() {
			_ = session.Wait()
			forget()
			closed()
		}()
	})
}
