package taskserver_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

func TestACallerWithNoUserIDGetsNoTaskAndIsToldTheFix(t *testing.T) {
	overEach(t, httpLinks, func(t *testing.T, s *stage, _ *peer) {
		local := s.dial(overStdio).withTasks().start("held")
		for token, fix := range map[string]string{"~nobody": "Options.Anonymous", strings.Repeat("u", 513): "512 bytes"} {
			p := s.peerAs(token).withTasks()
			expectError(t, p.send("tools/call", callTo("echo")), jsonrpc.CodeInvalidRequest, fix)
			expectError(t, p.send("tasks/get", byID(local)), jsonrpc.CodeInvalidRequest, fix)
			expectError(t, p.send("subscriptions/listen", toTasks([]string{local})), jsonrpc.CodeInvalidRequest, fix)
			expectError(t, s.peerAs(token).legacy().send("tools/call", taskCall("echo")), jsonrpc.CodeInvalidRequest, fix)
			expect(t, p.result("tools/call", callTo("plain")), object{"content.0.text": "plain"})
			expect(t, p.withoutTasks().result("tools/call", callTo("echo")), object{"content.0.text": "echo"})
			expectError(t, p.send("tools/call", callTo("blocking")), jsonrpc.CodeInvalidRequest, fix)
		}
		s.expectStored(1)
	})
}

func TestAnonymousLocalAndNamedOwnersAreApart(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{Anonymous: true}).serve(nil)
	owners := []*peer{s.peerAs("~one"), s.dial(overStdio), s.peerAs("anonymous"), s.peerAs("local")}
	for _, owner := range owners {
		id := owner.withTasks().start("held")
		for _, p := range owners {
			if found := p.withTasks().send("tasks/get", byID(id)).Code() == 0; found != (p == owner) {
				t.Errorf("%q finds the task of %q: %v", p.web.Token, owner.web.Token, found)
			}
		}
	}
	s.as("~two").Get(t, s.as("~one").Start(t, "held", nil))
}

func TestConnectionsThatBypassTheRuntimeHaveNoTasks(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{Anonymous: true, FallbackAfter: patient.FallbackAfter})
	bypass := func(ctx context.Context) *peer {
		serverEnd, clientEnd := mcp.NewInMemoryTransports()
		if _, err := s.server.Connect(ctx, serverEnd, nil); err != nil {
			t.Error(err)
		}
		p := memoryPeer(t, clientEnd)
		t.Cleanup(p.leave)
		return p
	}
	// A connection that a plain tool makes has its caller's context, and may outlast the call.
	nested := make(chan *peer, 1)
	s.server.AddTool(&mcp.Tool{Name: "connect", InputSchema: object{"type": "object"}}, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		nested <- bypass(ctx)
		return text("connected"), nil
	})
	ours := s.serve(nil).peerAs("~nobody").withTasks()
	id := ours.start("held")
	ours.result("tools/call", callTo("connect"))
	sdkOnly := newHost(t, nil, taskserver.Options{}).serveHandler(mcp.NewStreamableHTTPHandler(
		func(*http.Request) *mcp.Server { return s.server }, &mcp.StreamableHTTPOptions{Stateless: true}))

	for _, p := range []*peer{bypass(t.Context()), <-nested, sdkOnly.peerAs("")} {
		expect(t, p.withTasks().result("server/discover", nil), object{"capabilities.extensions": nil})
		expect(t, p.result("tools/call", callTo("echo")), object{"resultType": "complete", "content.0.text": "echo"})
		expectError(t, p.send("tools/call", callTo("required")), mcp.CodeMissingRequiredClientCapabilities, "Handler or Run")
		expectError(t, p.send("tools/call", byHandle("cancel_task", id)), mcp.CodeMissingRequiredClientCapabilities)
		expectError(t, p.send("tasks/get", byID(id)), jsonrpc.CodeMethodNotFound)
	}
	expect(t, sdkOnly.peerAs("").initialize(legacyVersion), object{"capabilities.tasks": nil})
	s.expectStored(1)
}

func TestATransportThatMayServeManyUsersIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{})
	if _, err := h.tasks.Connect(t.Context(), h.server, &mcp.SSEServerTransport{}); err == nil || !strings.Contains(err.Error(), "Handler") {
		t.Errorf("got %v", err)
	}
}
