package protocol

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/budget"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Connect serves the one local user on a stdio, IO or in-memory transport.
func (e *Endpoint) Connect(ctx context.Context, server *mcp.Server, t mcp.Transport) (*mcp.ServerSession, error) {
	ctx, t, err := e.local(ctx, context.Background(), server, t)
	if err != nil {
		return nil, err
	}
	return server.Connect(ctx, t, nil)
}

// Run is Connect, and returns once the connection or ctx has ended.
func (e *Endpoint) Run(ctx context.Context, server *mcp.Server, t mcp.Transport) error {
	// The end of ctx must free blocked requests, since the SDK waits for them.
	ctx, t, err := e.local(ctx, ctx, server, t)
	if err != nil {
		return err
	}
	return server.Run(ctx, t)
}

func (e *Endpoint) local(ctx, gone context.Context, server *mcp.Server, t mcp.Transport) (context.Context, mcp.Transport, error) {
	s := e.Attach(server)
	conn := &connection{local: true, base: arrival{identity: identity{owner: taskstore.Local()}, gone: gone, closing: e.Service.Node().Accepting()}}
	_, conn.base.kept = t.(*mcp.LoggingTransport)
	t, err := shim.Local{
		MaxMessage: max(mcp.DefaultMaxLineLength, e.maxMessageBytes()),
		Saw: func(req *jsonrpc.Request) {
			s.use()
			conn.arrivals.Delete(req.ID)
			if dropped := shim.DroppedFrom(req); dropped.Task != nil || dropped.TaskIDs != nil || len(req.Params) > budget.Small {
				arrived := conn.base
				arrived.Dropped, arrived.size = dropped, len(req.Params)
				e.awaitLocalRoom(&arrived)
				conn.arrivals.Store(req.ID, &arrived)
			}
		},
		Version: func() string {
			if version := conn.negotiated.Load(); version != nil {
				return *version
			}
			return wire.ExtensionVersion // the one that needs no initialize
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
	shim.Dropped
	gone    context.Context // ends once no response could reach the client
	closing context.Context // ends when the node starts to shut down

	kept   bool         // the SDK stores, batches or logs its response, so that can have no placeholder
	size   int          // in bytes; it may be 0 for a small request
	body   *budget.Hold // the room that it has, if it is large
	reader *budget.Peer // whoever reads its reply, if they can be cut off
}

// A connection is one SDK session that came through our handler or transport. It
// is in the session's context, which on stateful HTTP is that of its first request.
type connection struct {
	base       arrival  // for a request that is not in arrivals, except on stateful HTTP
	arrivals   sync.Map // jsonrpc.ID to *arrival
	negotiated atomic.Pointer[string]

	local    bool
	stateful *httpSession // nil unless it is stateful HTTP

	opening sync.Once
	opened  context.Context // ends with a session that began with initialize

	relays relays

	// For a legacy client's tasks, made when first needed.
	feeding sync.Once
	feed    *service.Feed
	ttls    *ttlRenewer
	standIn atomic.Pointer[mcp.ServerSession]

	// The task and elicitation IDs that it has been told of. A client ignores a repeat, so old ones can go.
	toldComplete recentSet[[2]string]
}

func (c *connection) into(ctx context.Context) context.Context {
	if requestIn(ctx) != nil { // a handler is making a connection of its own
		ctx = context.WithValue(ctx, requestKey, nil)
	}
	return context.WithValue(ctx, connectionKey, c)
}

// isOneRequest reports whether the connection is a request on stateless HTTP.
func (c *connection) isOneRequest() bool { return !c.local && c.stateful == nil }

// reaches reports whether the server can send the client of an earlier protocol
// its own requests.
func (c *connection) reaches(session *mcp.ServerSession) bool {
	return c.local || c.stateful != nil && session.ID() != ""
}

// mayBatch reports whether the session has agreed on a version that may have batches.
func (c *connection) mayBatch() bool {
	version := c.negotiated.Load()
	return version != nil && *version < wire.LegacyVersion
}

// hasStream reports whether a client that it reaches can be sent a request that belongs to
// none of the client's own.
func (c *connection) hasStream() bool { return c.local || c.stateful.streams.Load() > 0 }

// alive ends once the connection, which must reach its client, is to be closed.
func (c *connection) alive() context.Context {
	if c.local {
		return c.base.gone
	}
	return c.stateful.ended
}

// open notes a session that will outlast its initialize request.
func (c *connection) open(values context.Context, s *Server, session *mcp.ServerSession) {
	if !c.reaches(session) {
		return
	}
	c.opening.Do(func() {
		var closed context.CancelFunc
		c.opened, closed = context.WithCancel(c.base.closing)
		if c.stateful != nil {
			c.stateful.open(values, s, session)
		}
		go func() {
			_ = session.Wait()
			if closed(); c.stateful != nil {
				c.stateful.end()
			}
		}()
	})
}
