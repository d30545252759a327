package taskserver_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
)

// A call of a task tool may share a session with other calls, since the handler is given another.
// These tests put a plain tool in its place while such a call is under way.

func TestAPlainToolThatReplacesATaskToolDuringACallHasItsOwnSession(t *testing.T) {
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, saysDone)
	var calls atomic.Int32
	const last = 3
	h.serve(&mcp.StreamableHTTPOptions{OnRequestSummary: func(context.Context, mcp.StreamableHTTPRequestSummary) {
		if calls.Add(1) == last {
			h.server.AddTool(&mcp.Tool{Name: "work", InputSchema: object{"type": "object"}}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return text("plain"), req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: "p", Progress: 1})
			})
		}
	}})
	alice := h.as("alice")
	for range last - 1 {
		alice.Start(t, "work", nil)
	}
	resp, err := alice.Open(t.Context(), "tools/call", testrig.Object{"name": "work"}) //nolint:bodyclose // the stream does
	must.Succeed(t, err)
	stream := testrig.NewStream(resp)
	defer stream.Close()
	if first, err := stream.Next(); err != nil || first.Get("params.progressToken").Str != "p" {
		t.Errorf("the call began with %s, %v; want its progress", first.Raw, err)
	}
}

func TestAPlainToolThatReplacesATaskToolDuringRestoreHasItsOwnSession(t *testing.T) {
	var h *host
	h = newHost(t, nil, taskserver.Options{Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
		h.server.AddTool(&mcp.Tool{Name: "work", InputSchema: object{"type": "object"}}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if declared := req.Session.InitializeParams().Capabilities; declared == nil || declared.Elicitation == nil {
				return text("a session that does not describe the client"), nil
			}
			return text("the client's session"), nil
		})
		return ctx, nil
	}})
	h.tool("work", nil, saysDone).serve(nil)
	wantText(t, h.as("alice"), queueTask(t, h.store, "alice", "work", ""), "the client's session")
}
