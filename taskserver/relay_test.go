package taskserver_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/taskserver"
)

func TestALegacyClientHearsThatAnElicitationIsComplete(t *testing.T) {
	t.Parallel()
	for name, waits := range map[string]bool{"while the tool runs": true, "as the tool returns": false} {
		for _, l := range []link{overSSE, overMemory} {
			t.Run(fmt.Sprint(name, " over ", l), func(t *testing.T) {
				gate := newGatedTool()
				p := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					err := req.Session.NotifyElicitationComplete(ctx, &mcp.ElicitationCompleteParams{ElicitationID: "sign-in"})
					if err != nil || !waits {
						return text("done"), err
					}
					return gate.run(ctx, req)
				}).serve(nil).dial(l).legacy()
				id := p.start("work")
				result := p.begin("tasks/result", byID(id))
				expect(t, p.next("notifications/elicitation/complete").Get("params"), object{"elicitationId": "sign-in", relatedTaskPath: id})
				close(gate.proceed)
				expectText(t, result.wait().Result, "done")
			})
		}
	}
}

// The first tasks/result of a session lets later ones be dispatched without the SDK.
func TestEveryLegacyResultOfASessionCanWaitAndCarryNotifications(t *testing.T) {
	t.Parallel()
	proceed := make(chan struct{})
	p := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		err := req.Session.NotifyElicitationComplete(ctx, &mcp.ElicitationCompleteParams{ElicitationID: "sign-in"})
		<-proceed
		return text("done"), err
	}).serve(nil).dial(overSSE)
	p.initialize(legacyVersion) // and opens no stream of its own
	for range 3 {
		id := p.start("work")
		result := p.begin("tasks/result", byID(id))
		expect(t, p.next("notifications/elicitation/complete").Get("params"), object{relatedTaskPath: id})
		proceed <- struct{}{}
		expectText(t, result.wait().Result, "done")
	}
}

func TestSamplingWithToolsNeedsAClientThatDeclaresThem(t *testing.T) {
	question := &mcp.CreateMessageWithToolsParams{
		MaxTokens: 9, Tools: []*mcp.Tool{{Name: "look", InputSchema: object{"type": "object"}}},
		Messages: []*mcp.SamplingMessageV2{{Role: "user", Content: []mcp.Content{&mcp.TextContent{Text: "Hi"}}}},
	}
	t.Parallel()
	for name, ask := range map[string]toolFunc{
		"blocking": func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_, err := req.Session.CreateMessageWithTools(ctx, question)
			return text("it was asked"), err
		},
		"parked": func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if len(req.Params.InputResponses) > 0 {
				return text("it was asked"), nil
			}
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"mine": question}}, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
				outcome := call(newHost(t, nil, taskserver.Options{}).tool("work", nil, ask), nil)
				if message := outcome.Get("error.message").Str; !strings.Contains(message, "sampling") || !strings.Contains(message, "tools") {
					t.Errorf("want an error that names the capability, got %s", outcome.Raw)
				}
			})
		})
	}
}
