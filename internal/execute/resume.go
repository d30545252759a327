package execute

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Request is what a request lends to a run: all that is never stored. A run has one
// if it is the call's first, follows a wait for a slot or a pause on the same node, or
// follows the last answer to a parked task.
type Request struct {
	Values    context.Context // only for its values
	Extra     *SavedExtra     // as it was before the host's receiving middleware
	Server    *Server
	SessionID string
	Caller    Caller
}

// A resumption is what this node knows of a task's next run, beyond what is stored.
type resumption struct {
	x       *Executor
	request *Request
	restore restoreFailures
}

// later readies the task's next run, with this one's request. It is nil if there is none.
func (c *call) later() runner.Preparer {
	if c.request == nil {
		return nil
	}
	return resumption{x: c.x, request: c.request}.prepare
}

// Answer stores answers to t's questions. If they are the last that a parked task needs,
// its next run has from, which may be nil, as its request.
func (x *Executor) Answer(ctx context.Context, t *taskstore.Task, answers map[int][]byte, from *Request) error {
	if from != nil && t.Parked {
		if tool := from.Server.Tool(t.Tool); tool != nil {
			return x.Runner.Answer(ctx, t, answers, tool.Tool, resumption{x: x, request: from}.prepare)
		}
	}
	return x.Runner.Answer(ctx, t, answers, runner.Tool{}, nil)
}

// prepare is a [runner.Preparer].
func (r resumption) prepare(ctx context.Context, t *taskstore.Task, encoded []byte) *runner.Work {
	stored, err := record.DecodeCall(encoded)
	var tool *Tool
	var caller Caller
	if err == nil {
		caller = CallerOf(t, stored)
		if r.request != nil && !r.request.Caller.equal(caller) {
			r.request = nil // its caller may have more rights than the one who started the task
		}
		if r.request != nil {
			caller, tool = r.request.Caller, r.request.Server.Tool(t.Tool)
		} else {
			tool, err = r.x.catalog.toolFor(ctx, caller, t.Tool)
		}
	}
	if err != nil && r.x.throttle.Allow("prepare "+t.Tool) {
		r.x.Logger.Error("mcptasks: this node cannot start a stored task", "task", t.ID, "tool", t.Tool, "error", err)
	}
	if err != nil || tool == nil {
		return nil
	}
	return &runner.Work{Tool: tool.Tool, Execute: func(run *runner.Run) {
		r.execute(&call{x: r.x, tool: tool, run: run, caller: caller, request: r.request}, stored)
	}}
}

// execute runs a task from the store, through Restore and all of the host's middleware.
func (r resumption) execute(c *call, stored *record.Call) {
	c.client, c.unreachable = stored.DescribeClient(nil), stored.Unreachable
	// The values given to Start are for Restore, or stand in for a request. A run that only
	// had to wait must not see more than one that did not.
	ctx := c.run.Context()
	if c.request == nil || r.x.Restore != nil {
		ctx = c.withValues(r.x.catalog.values())
	}
	if c.request != nil {
		ctx = withValues(ctx, c.request.Values)
	}
	ctx = c.startSpan(ctx, stored.Trace)

	var restoreErr error
	c.guard(func() (mcp.Result, error) {
		req, err := c.rebuildRequest(stored)
		if err != nil {
			return nil, c.x.forHandler(c.run.Context(), err)
		}
		restored, err := c.restore(ctx, stored, req)
		if restoreErr = err; err != nil {
			return nil, errNotRestored
		}
		chain := shim.Chain(c.tool.server.MCP)
		req.Session = c.middlewareSession(chain)
		return c.throughMiddleware(restored, chain, req)
	}, func(out reply) {
		if restoreErr != nil {
			r.afterRestoreError(c, restoreErr)
		} else {
			c.finish(out)
		}
	})
}

func (c *call) rebuildRequest(stored *record.Call) (*mcp.CallToolRequest, error) {
	req := &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{
		Meta: stored.Meta, Name: c.tool.Name, Arguments: stored.Arguments,
		InputResponses: stored.InputResponses, RequestState: stored.RequestState,
	}}
	if c.run.Task().Rounds == 0 {
		c.reached.Store(stored.Reached)
	} else if err := c.loadParkedRound(req.Params); err != nil {
		return nil, err
	}
	return req, nil
}
