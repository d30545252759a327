package taskserver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/taskstore"
)

// maxSeenTools bounds the names kept for a host that makes tools per request.
const maxSeenTools = 1024

// A catalog finds the server for a task that starts from the store.
//
// With no Options.ServerFor it uses standing servers: those given tools before
// Start. A later one may have been built for one request, round one user's
// credentials, and must never run another user's task.
type catalog struct {
	rt *Runtime

	mu       sync.Mutex
	closed   bool
	standing map[string]*attachment // by tool
	seen     map[string]bool
}

var errNotStanding = rpcError(jsonrpc.CodeInternalError, "this server could not resume a task: "+
	"it must add its tools before calling Start or, if it is built per request, set taskserver's Options.ServerFor")

func (c *catalog) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
}

func (c *catalog) add(a *attachment, tool string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.rt.opts.ServerFor != nil:
		a.resumable.Store(true)
		if len(c.seen) < maxSeenTools {
			c.seen[tool] = true
		}
	case !c.closed || a.resumable.Load():
		if other := c.standing[tool]; other != nil && other != a {
			panic(fmt.Sprintf("taskserver: tool %q is on two servers, so a stored task could resume on the wrong one: "+
				"set Options.ServerFor, or give each server its own Runtime and service name", tool))
		}
		a.resumable.Store(true)
		c.standing[tool], c.seen[tool] = a, true
	}
}

// Names implements [runner.Tools].
func (c *catalog) Names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.seen))
}

// MayHave implements [runner.Tools].
func (c *catalog) MayHave(tool string) bool {
	return c.rt.opts.ServerFor != nil || c.standingFor(tool) != nil
}

func (c *catalog) standingFor(tool string) *attachment {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.standing[tool]
}

// Prepare implements [runner.Tools].
func (c *catalog) Prepare(ctx context.Context, t *taskstore.Task, stored []byte) *runner.Work {
	saved, err := decodeCall(stored)
	var a *attachment
	if err == nil {
		a, err = c.attachmentFor(ctx, saved.caller(t), t.Tool)
	}
	if err != nil {
		c.rt.opts.Logger.Error("mcptasks: this node cannot start a stored task", "task", t.ID, "tool", t.Tool, "error", err)
		return nil
	}
	tool := a.tool(t.Tool)
	if tool == nil {
		return nil
	}
	return &runner.Work{Tool: tool.Tool, Execute: func(run *runner.Run) { a.resume(run, tool, saved) }}
}

// attachmentFor returns nil if there is no server.
func (c *catalog) attachmentFor(ctx context.Context, caller Caller, tool string) (a *attachment, err error) {
	if c.rt.opts.ServerFor == nil {
		return c.standingFor(tool), nil
	}
	defer c.rt.contain(tool, &err)
	server, err := c.rt.opts.ServerFor(ctx, caller, tool)
	if err != nil || server == nil {
		return nil, err
	}
	return c.rt.attach(server), nil
}
