package taskserver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// AddTool is [mcp.AddTool] for a tool whose calls become tasks. opts may be nil.
// Like the SDK's, it panics on a tool that is wrongly defined.
func AddTool[In, Out any](rt *Runtime, server *mcp.Server, t *mcp.Tool, h mcp.ToolHandlerFor[In, Out], opts *ToolOptions) {
	tool, listed := rt.newTool(server, t, opts)
	mcp.AddTool(server, listed, func(ctx context.Context, req *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
		return invoke(ctx, tool, req, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, Out, error) {
			return h(ctx, req, in)
		})
	})
	tool.publish()
}

// AddRawTool is [mcp.Server.AddTool] for a tool whose calls become tasks. opts may
// be nil.
func AddRawTool(rt *Runtime, server *mcp.Server, t *mcp.Tool, h mcp.ToolHandler, opts *ToolOptions) {
	tool, listed := rt.newTool(server, t, opts)
	server.AddTool(listed, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		res, _, err := invoke(ctx, tool, req, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, struct{}, error) {
			res, err := h(ctx, req)
			return res, struct{}{}, err
		})
		return res, err
	})
	tool.publish()
}

// A tool is one registration.
type tool struct {
	runner.Tool
	on   *attachment
	opts ToolOptions
}

func (rt *Runtime) newTool(server *mcp.Server, t *mcp.Tool, opts *ToolOptions) (_ *tool, listed *mcp.Tool) {
	var o ToolOptions
	if opts != nil {
		o = *opts
	}
	if t.Name == "" || taskstore.ValidateNames(t.Name) != nil {
		panic(fmt.Sprintf("taskserver: tool name %q must be 1 to %d bytes of printable UTF-8", t.Name, taskstore.MaxName))
	}
	if min(o.After, o.Retention, o.MaxAge) < 0 || o.Concurrency < 0 {
		panic(fmt.Sprintf("taskserver: tool %q: no value in ToolOptions may be negative", t.Name))
	}
	o.Retention, o.MaxAge = cmp.Or(o.Retention, rt.opts.Retention), cmp.Or(o.MaxAge, rt.opts.MaxAge)
	if min(o.Retention, o.MaxAge) < time.Millisecond && rt.invalid == nil { // a number without its unit
		panic(fmt.Sprintf("taskserver: tool %q: ToolOptions.Retention and MaxAge must be at least 1 ms", t.Name))
	}

	listed = new(*t)
	if o.When == nil && o.After == 0 {
		listed.Meta = withMeta(t.Meta, wire.MetaDeduplicated, true)
	}
	readOnly := t.Annotations != nil && t.Annotations.ReadOnlyHint
	added := &tool{
		Tool: runner.Tool{Name: t.Name, Rerunnable: o.Rerunnable || readOnly, Concurrency: o.Concurrency},
		on:   rt.attach(server), opts: o,
	}
	return added, listed
}

// publish comes after the SDK has the tool, so that no task is claimed before then.
func (t *tool) publish() {
	t.on.tools.Store(t.Name, t)
	t.on.rt.catalog.add(t.on, t.Name)
	t.on.addFallbackTools()
}

// withMeta returns a copy of meta with one more key.
func withMeta(meta mcp.Meta, key string, value any) mcp.Meta {
	extended := make(mcp.Meta, len(meta)+1)
	maps.Copy(extended, meta)
	extended[key] = value
	return extended
}

type handler[Out any] func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, Out, error)

// invoke stands between the SDK and the host's handler. It is reached after the
// host's middleware and the SDK's validation, so this is where a task is created.
func invoke[Out any](ctx context.Context, t *tool, req *mcp.CallToolRequest, h handler[Out]) (res *mcp.CallToolResult, out Out, err error) {
	defer t.on.rt.contain(t.Name, &err)
	c, _ := ctx.Value(callKey{}).(*call)
	if c == nil || c.tool.Name != t.Name {
		if t.opts.Required {
			return nil, out, errNoTasksHere
		}
		return h(ctx, req)
	}
	if kept, ok := c.replaying().(returned[Out]); ok {
		return kept.res, kept.out, kept.err
	}

	visit := c.enter(ctx)
	kept := returned[Out]{err: errInternal} // unless the handler returns
	defer func() {
		if c.leave(visit, kept) {
			res, err = nil, errInternal // nobody is listening; the replay delivers it
		}
	}()
	switch runs, err := c.admit(ctx, req); {
	case err != nil:
		kept.err = err
		return nil, out, err
	case !runs:
		kept = returned[Out]{res: notYet()}
		return notYet(), out, nil
	}

	res, out, err = h(c.handlerContext(ctx), c.handlerRequest(req))
	if c.handedOff.Load() {
		res, err = notYet(), nil
	}
	if kept = (returned[Out]{nil, out, err}); res != nil {
		kept.res = new(*res) // the SDK goes on to change res
		kept.res.Content = slices.Clip(res.Content)
	}
	return res, out, err
}

// returned is what a handler returned.
type returned[Out any] struct {
	res *mcp.CallToolResult
	out Out
	err error
}

// notYet is what the host's middleware sees of a call whose task goes on
// elsewhere: a result that asks to be continued, and is neither success nor error.
func notYet() *mcp.CallToolResult { return &mcp.CallToolResult{RequestState: "continues as a task"} }

var errNoTasksHere = missingCapability("this tool runs only as a task, and this connection has none: "+
	"the server must serve it through its taskserver.Runtime's Handler or Run", `{"extensions":{"`+wire.Extension+`":{}}}`)
