package execute

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/runner"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// A Server is one of the host's servers, with its task tools.
type Server struct {
	MCP       *mcp.Server
	x         *Executor
	tools     sync.Map    // name to *Tool
	resumable atomic.Bool // a stored task can find it, or one like it

	// sharedSession serves every request whose session no code of the host's will see.
	sharedSession func() *mcp.ServerSession
}

// NewServer takes over what runs send on server's sessions. Call it once for each.
func (x *Executor) NewServer(server *mcp.Server) *Server {
	s := &Server{MCP: server, x: x}
	s.sharedSession = sync.OnceValue(func() *mcp.ServerSession {
		return shim.Detach(server, "", wire.ExtensionVersion, new(mcp.InitializeParams))
	})
	server.AddSendingMiddleware(x.interceptSending)
	return s
}

// Tool returns nil unless s, which may be nil, has a task tool of that name now. The host
// may have removed it, or given its name to a plain tool.
func (s *Server) Tool(name string) *Tool {
	if s == nil {
		return nil
	}
	if found, ok := s.tools.Load(name); ok && found.(*Tool).registration.Current() {
		return found.(*Tool)
	}
	return nil
}

// A Tool is one registration of a task tool. Its options are those of
// taskserver.ToolOptions, with their defaults filled in.
type Tool struct {
	runner.Tool
	When      func(context.Context, *mcp.CallToolRequest) bool
	After     time.Duration
	Required  bool
	Retention time.Duration
	MaxAge    time.Duration
	Limit     int
	LimitKey  func(context.Context, *mcp.CallToolRequest) string

	server       *Server
	typed        bool
	registration shim.Registration
}

// Registration returns t's, or nil if t is nil.
func (t *Tool) Registration() *shim.Registration {
	if t == nil {
		return nil
	}
	return &t.registration
}

// AddTool adds t to s as a typed tool, which clients see as listed.
func AddTool[In, Out any](s *Server, t *Tool, listed *mcp.Tool, h mcp.ToolHandlerFor[In, Out]) {
	t.server, t.typed = s, true
	mcp.AddTool(s.MCP, listed, func(ctx context.Context, req *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
		return invoke(ctx, t, req, handler[Out]{
			call: func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, Out, error) {
				return h(ctx, req, in)
			},
			resetInput: func() (err error) {
				in, err = shim.DecodeArguments[In](listed, req.Params.Arguments)
				return err
			},
			decodeOutput: func(structured json.RawMessage) (Out, error) { return shim.DecodeOutput[Out](listed, structured) },
		})
	})
	t.publish(listed)
}

// AddRawTool is [AddTool] for an untyped handler.
func AddRawTool(s *Server, t *Tool, listed *mcp.Tool, h mcp.ToolHandler) {
	t.server = s
	raw := handler[struct{}]{call: func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, struct{}, error) {
		res, err := h(ctx, req)
		return res, struct{}{}, err
	}}
	s.MCP.AddTool(listed, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		res, _, err := invoke(ctx, t, req, raw)
		return res, err
	})
	t.publish(listed)
}

// publish comes after the SDK has the tool, so that no task is claimed before then.
func (t *Tool) publish(listed *mcp.Tool) {
	t.registration = shim.Registered(t.server.MCP, listed)
	t.server.tools.Store(t.Name, t)
	t.server.x.catalog.add(t.server, t.Name)
}
