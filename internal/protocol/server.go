package protocol

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// An Endpoint serves one service's tasks over MCP, through any number of servers. Its
// options mean what those of taskserver.Options do.
type Endpoint struct {
	Service       *service.Service
	Identify      func(*http.Request) execute.Caller
	Anonymous     bool
	FallbackAfter time.Duration
	OnUnknownTool func(ctx context.Context, tool string)
}

// forClient returns what a client may be told of an error of the library's own.
func (e *Endpoint) forClient(err error) error { return e.Service.Executor().ForClient(err) }

// maxMessageBytes leaves room for the envelope round the largest input.
func (e *Endpoint) maxMessageBytes() int { return e.Service.Executor().Limits.Input + 1<<20 }

// A Server is an endpoint's part of one of the host's servers. That server keeps it
// alive, through its middleware.
type Server struct {
	*Endpoint
	Tools *execute.Server

	setUp, addFallback sync.Once
	hostSendsInside    bool // the host has sending middleware inside ours
}

// servers is weak both ways, so that a server built for one request is freed with it.
var servers sync.Map // weak.Pointer[mcp.Server] to weak.Pointer[Server]

// Attach returns e's part of server, and adds the task methods to it the first time.
func (e *Endpoint) Attach(server *mcp.Server) *Server {
	key := weak.Make(server)
	found, known := servers.Load(key)
	if !known {
		fresh := &Server{Endpoint: e}
		defer runtime.KeepAlive(fresh) // until the server holds it
		if found, known = servers.LoadOrStore(key, weak.Make(fresh)); !known {
			runtime.AddCleanup(server, func(key weak.Pointer[mcp.Server]) { servers.Delete(key) }, key)
		}
	}
	s := found.(weak.Pointer[Server]).Value()
	if s.Endpoint != e {
		panic("taskserver: this mcp.Server already belongs to another Runtime")
	}
	s.setUp.Do(func() {
		s.hostSendsInside = shim.HasSendingMiddleware(server)
		s.Tools = e.Service.Executor().NewServer(server)
		server.AddSendingMiddleware(s.interceptSending)
		_ = addTaskMethods(server) // CheckSDK reports it
	})
	return s
}

// CheckSDK fails if the SDK that the host has built with has tasks of its own, so that
// ours cannot be added.
func CheckSDK() error {
	if err := addTaskMethods(mcp.NewServer(&mcp.Implementation{Name: "check"}, nil)); err != nil {
		return fmt.Errorf("this version of mcptasks cannot add its task methods to this version of the MCP Go SDK; upgrade mcptasks, or use an earlier SDK: %w", err)
	}
	return nil
}

// use puts our middleware outside the host's.
func (s *Server) use() { shim.Outermost(s.Tools.MCP, s.intercept) }

func (s *Server) intercept(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	conn, ours := ctx.Value(connectionKey).(*connection)
	if !ours || requestIn(ctx) != nil || !req.GetID().IsValid() {
		return next(ctx, method, req)
	}
	q := conn.request(ctx, s, method, req, next)
	if q == nil {
		return nil, context.Canceled
	}
	res, err := q.withinBudget(ctx, method, func() (mcp.Result, error) {
		return q.serve(context.WithValue(ctx, requestKey, q), method, req)
	})
	if call, ok := req.(*mcp.CallToolRequest); ok && err == nil && conn.local && s.Tools.Tool(call.Params.Name) != nil {
		res = q.encodeAhead(res)
	}
	if err == nil && !q.kept && !conn.mayBatch() {
		res = shim.SetAsideResult(ctx, res)
	}
	return res, err
}

func (q *request) serve(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
	switch req := req.(type) {
	case *mcp.CallToolRequest:
		tool := q.Tools.Tool(req.Params.Name)
		if !q.isSureToStore(tool) && shim.SharesSession(ctx, q.session) {
			return nil, shim.ErrNeedsSession
		}
		if tool == nil && q.OnUnknownTool != nil {
			q.OnUnknownTool(ctx, req.Params.Name)
			tool = q.Tools.Tool(req.Params.Name)
		}
		if id, hidden, ok := taskNamedBy(req.Params.RequestState); ok && (tool != nil || q.callsWaitTool(req)) {
			return q.rejoin(ctx, id, hidden, req)
		}
		if tool != nil {
			return q.callTool(ctx, tool, req)
		}
		if q.generation == legacyTasks && q.Task != nil {
			return nil, wire.Errorf(jsonrpc.CodeMethodNotFound, "tool %.200q cannot be called as a task", req.Params.Name)
		}
	case *mcp.SubscriptionsListenRequest:
		return q.listen(ctx, req)
	case *mcp.ServerRequest[*mcp.InitializeParams]:
		q.conn.open(q.values, q.Server, q.session)
	}

	if method != wire.MethodUpdate { // whose answers are yet to be stored
		q.body.Release()
	}
	res, err := q.next(ctx, method, req)
	if err != nil {
		return res, err
	}
	return q.advertise(res), nil
}

func (s *Server) interceptSending(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if l, ok := ctx.Value(listenKey).(*listener); ok && l.Server == s && method == wire.NotifyListening {
			return nil, l.acknowledge(ctx, req)
		}
		if q := requestIn(ctx); q != nil && !q.kept && !s.hostSendsInside {
			return shim.SendSettingAside(ctx, method, req, next)
		}
		return next(ctx, method, req)
	}
}
