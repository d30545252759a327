package taskserver

import (
	"cmp"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// AddTool is [mcp.AddTool] for a tool whose calls become tasks. opts may be nil.
// Like the SDK's, it panics on a tool that is wrongly defined.
func AddTool[In, Out any](rt *Runtime, server *mcp.Server, t *mcp.Tool, h mcp.ToolHandlerFor[In, Out], opts *ToolOptions) {
	tool, listed := rt.newTool(t, opts)
	on := rt.endpoint.Attach(server)
	execute.AddTool(on.Tools, tool, listed, h)
	on.AddFallbackTools()
}

// AddRawTool is [mcp.Server.AddTool] for a tool whose calls become tasks. opts may
// be nil.
func AddRawTool(rt *Runtime, server *mcp.Server, t *mcp.Tool, h mcp.ToolHandler, opts *ToolOptions) {
	tool, listed := rt.newTool(t, opts)
	on := rt.endpoint.Attach(server)
	execute.AddRawTool(on.Tools, tool, listed, h)
	on.AddFallbackTools()
}

// newTool checks a tool's options, and returns it as it is run and as it is listed.
func (rt *Runtime) newTool(t *mcp.Tool, opts *ToolOptions) (_ *execute.Tool, listed *mcp.Tool) {
	var o ToolOptions
	if opts != nil {
		o = *opts
	}
	if t.Name == "" || taskstore.ValidateNames(t.Name) != nil {
		panic(fmt.Sprintf("taskserver: tool name %q must be 1 to %d bytes of printable UTF-8", t.Name, taskstore.MaxName))
	}
	if min(o.After, o.Retention, o.MaxAge) < 0 || min(o.Concurrency, o.ClusterLimit) < 0 {
		panic(fmt.Sprintf("taskserver: tool %q: no value in ToolOptions may be negative", t.Name))
	}
	if o.ClusterLimitKey != nil && o.ClusterLimit == 0 {
		panic(fmt.Sprintf("taskserver: tool %q: ToolOptions.ClusterLimitKey needs a ClusterLimit", t.Name))
	}
	if o.ClusterLimit > 0 && rt.service.Executor().Limiter == nil && rt.invalid == nil {
		panic(fmt.Sprintf("taskserver: tool %q: ToolOptions.ClusterLimit needs a store that is a taskstore.Limiter", t.Name))
	}
	o.Retention, o.MaxAge = cmp.Or(o.Retention, rt.opts.Retention), cmp.Or(o.MaxAge, rt.opts.MaxAge)
	if min(o.Retention, o.MaxAge) < time.Millisecond && rt.invalid == nil { // most likely a number written without its unit
		panic(fmt.Sprintf("taskserver: tool %q: ToolOptions.Retention and MaxAge must be at least 1 ms", t.Name))
	}

	listed = new(*t)
	if o.When == nil && o.After == 0 {
		listed.Meta = wire.WithMeta(t.Meta, wire.MetaDeduplicated, true)
	}
	readOnly := t.Annotations != nil && t.Annotations.ReadOnlyHint
	return &execute.Tool{
		Tool: runner.Tool{Name: t.Name, Rerunnable: o.Rerunnable || readOnly, Suspends: o.Rerunnable, Concurrency: o.Concurrency},
		When: o.When, After: o.After, Required: o.Required, Retention: o.Retention, MaxAge: o.MaxAge,
		Limit: o.ClusterLimit, LimitKey: o.ClusterLimitKey,
	}, listed
}
