package taskserver_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
)

// A client's first call of a tool goes through the SDK's handler, and later ones take shorter
// ways. These tests check that neither the client nor the tool can tell.

func TestRepeatedCallsShareNothingOfTheirRequests(t *testing.T) {
	describe := func(req *mcp.CallToolRequest) string {
		client := req.Session.InitializeParams()
		declared := req.Params.Meta[mcp.MetaKeyClientCapabilities].(map[string]any)
		return fmt.Sprintf("%s %v %d %d %v", client.ClientInfo.Name, client.Capabilities.Elicitation != nil, len(client.Capabilities.Extensions), len(declared), len(req.Params.Meta) > 2)
	}
	tool := func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		said, client := describe(req), req.Session.InitializeParams()
		client.ClientInfo.Name, client.Capabilities.Elicitation = "changed", nil
		clear(client.Capabilities.Extensions)
		clear(req.Params.Meta[mcp.MetaKeyClientCapabilities].(map[string]any))
		clear(req.Params.Meta)
		return text(said), nil
	}
	const want = "agent true 1 4 true"
	check := func(req *mcp.CallToolRequest) {
		if got := describe(req); got != want {
			t.Errorf("an option's function saw %q, want %q", got, want)
		}
	}
	h := newHost(t, nil, taskserver.Options{}).tool("plain", nil, tool).
		tool("when", &taskserver.ToolOptions{When: func(_ context.Context, req *mcp.CallToolRequest) bool { check(req); return true }}, tool).
		tool("limited", &taskserver.ToolOptions{ClusterLimit: 1, ClusterLimitKey: func(_ context.Context, req *mcp.CallToolRequest) string { check(req); return "" }}, tool).serve(nil)
	alice := h.as("alice")
	for _, name := range []string{"plain", "when", "limited"} {
		for range 3 {
			created := alice.Result(t, "tools/call", testrig.Object{"name": name, "_meta": testrig.Object{mcp.MetaKeyClientInfo: testrig.Object{"name": "agent", "version": "1"}}})
			wantText(t, alice, created.Get("taskId").Str, want)
		}
	}
}

func TestACallWithNoTaskStreamsItsProgressAfterOneThatHadATask(t *testing.T) {
	isLong := func(_ context.Context, req *mcp.CallToolRequest) bool { return req.Params.Meta["long"] != nil }
	tool := func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if isLong(ctx, req) {
			return askBlocking(ctx, req)
		}
		return text("done"), req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: 1})
	}
	h := newHost(t, nil, taskserver.Options{}).tool("after", &taskserver.ToolOptions{After: time.Hour}, tool).
		tool("when", &taskserver.ToolOptions{When: isLong}, tool).serve(nil)
	alice := h.as("alice")
	for _, name := range []string{"after", "when"} {
		alice.Cancel(t, alice.Result(t, "tools/call", testrig.Object{"name": name, "_meta": testrig.Object{"long": true}}).Get("taskId").Str)
		resp, err := alice.Open(t.Context(), "tools/call", testrig.Object{"name": name, "_meta": testrig.Object{"progressToken": "p"}}) //nolint:bodyclose // the stream does
		must.Succeed(t, err)
		stream := testrig.NewStream(resp)
		if first, err := stream.Next(); err != nil || first.Get("params.progressToken").Str != "p" {
			t.Errorf("the call of %s began with %s, %v; want its progress", name, first.Raw, err)
		}
		stream.Close()
	}
}
