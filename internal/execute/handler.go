package execute

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A handler is the host's, for one request.
type handler[Out any] struct {
	call func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, Out, error)

	// Only for a typed handler, whose input and output the SDK converts.
	resetInput   func() error // undoes whatever an earlier round did to the input
	decodeOutput func(json.RawMessage) (Out, error)
}

// returned is what a handler returned.
type returned[Out any] struct {
	res *mcp.CallToolResult
	out Out
	err error
}

// ErrNoTasksHere refuses what needs a task, on a connection that bypasses the library.
var ErrNoTasksHere = wire.MissingExtension("this tool runs only as a task, and this connection has none: " +
	"the server must serve it through its taskserver.Runtime's Handler or Run")

// invoke stands between the SDK and the host's handler. It is reached after the
// host's middleware and the SDK's validation, so this is where a task is created.
func invoke[Out any](ctx context.Context, t *Tool, req *mcp.CallToolRequest, h handler[Out]) (res *mcp.CallToolResult, out Out, err error) {
	defer t.server.x.contain(t.Name, &err)
	c, _ := ctx.Value(callKey).(*call)
	if c == nil || c.tool.Name != t.Name {
		if t.Required {
			return nil, out, ErrNoTasksHere
		}
		return h.call(outsideAnyRun(ctx), req)
	}
	if kept, ok := c.lateResult().(returned[Out]); ok {
		return kept.res, kept.out, kept.err
	}

	inv := c.enter(ctx)
	kept := returned[Out]{err: errInternal} // unless the handler returns
	defer func() {
		if c.leave(inv, kept) {
			res, err = nil, errInternal // the middleware has given up; it is called again, and then gets what is in kept
		}
	}()
	var r returned[Out]
	switch runs, err := c.admit(ctx, req); {
	case err != nil:
		r.err = err
	case !runs:
		r.res = continuesElsewhere()
	case c.finishesReport():
		r = readReport(c, h)
	default:
		r = runRounds(ctx, c, c.handlerRequest(req), h)
	}
	if kept = r; r.res != nil {
		kept.res = new(*r.res) // the SDK goes on to change the one that it gets
		kept.res.Content = slices.Clip(r.res.Content)
	}
	return r.res, r.out, r.err
}

// continuesElsewhere is what the host's middleware sees of a call whose task goes on
// without it: a result that asks to be continued, and is neither success nor error.
func continuesElsewhere() *mcp.CallToolResult {
	return &mcp.CallToolResult{RequestState: "continues as a task"}
}

// runRounds calls the handler, and calls it again for as long as it asks for a round
// that needs no task.
func runRounds[Out any](ctx context.Context, c *call, req *mcp.CallToolRequest, h handler[Out]) (r returned[Out]) {
	until, release := c.handlerLifetime(ctx)
	defer release()
	for {
		pass := c.run.NewPass(runner.PassOptions{InMemory: c.is(IfNeeded), MaxAge: c.tool.MaxAge, MaxFailure: c.x.Limits.Result, Explain: c.x.forHandler})
		c.pass.Store(pass)
		r.res, r.out, r.err = h.call(c.handlerContext(until, ctx, pass), c.inReachedRound(req))
		pass.Returned()
		if fatal := c.run.FatalError(); fatal != nil {
			return returned[Out]{err: wire.InternalError("%v", fatal)}
		}
		if c.goesOnElsewhere() {
			return returned[Out]{res: continuesElsewhere()}
		}
		if r.err != nil || r.res == nil || !AsksForInput(r.res) {
			return r
		}

		err := c.x.forHandler(c.run.Context(), pass.EndRound())
		if err == nil && !c.continuesInMemory(r.res) {
			return r
		}
		if err == nil {
			err = c.reachNextRound(withValues(until, ctx), r.res)
		}
		if err == nil && h.resetInput != nil {
			err = h.resetInput()
		}
		if err != nil {
			return returned[Out]{err: asProtocolError(err)}
		}
	}
}

// goesOnElsewhere reports whether the handler has handed its task off, or been suspended.
func (c *call) goesOnElsewhere() bool {
	return c.handedOff.Load() || errors.Is(context.Cause(c.run.Context()), runner.ErrSuspended)
}

func (c *call) finishesReport() bool {
	t := c.run.Task()
	return t != nil && t.Reported
}

// readReport returns what outside work has reported, as if the handler had returned it.
func readReport[Out any](c *call, h handler[Out]) (r returned[Out]) {
	parts, err := c.run.Writer().Parts(c.run.Context(), taskstore.ReportPart)
	if err != nil {
		return returned[Out]{err: c.x.forHandler(c.run.Context(), err)}
	}
	r.res, r.err = record.DecodeReport(parts[taskstore.ReportPart])
	if r.err == nil && !r.res.IsError && h.decodeOutput != nil {
		structured, _ := r.res.StructuredContent.(json.RawMessage)
		r.out, r.err = h.decodeOutput(structured)
	}
	if r.err != nil {
		return returned[Out]{err: asProtocolError(r.err)}
	}
	return r
}
