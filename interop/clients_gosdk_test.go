package interop

import (
	"context"
	"errors"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
)

// The Go SDK's own client knows nothing of tasks. It gets results inline, and
// cancels by ending the call.
func TestGoSDKWithoutTasks(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2026-07-28", "2025-11-25", "2025-06-18"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			url := serve(t)
			ctx := clientrig.Context(t)
			var alice person
			progress := make(chan string, 1)
			client := mcp.NewClient(&mcp.Implementation{Name: "interop", Version: "0"}, &mcp.ClientOptions{
				ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
					return &mcp.ElicitResult{Action: "accept", Content: alice.answer(req.Params.Message)}, nil
				},
				ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) { progress <- req.Params.Message },
			})
			session, err := client.Connect(ctx, &mcp.StreamableClientTransport{
				Endpoint:   url,
				HTTPClient: oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "alice"})),
			}, &mcp.ClientSessionOptions{ProtocolVersion: version})
			if err != nil {
				t.Fatal(err)
			}
			defer session.Close()
			if got := session.InitializeResult().ProtocolVersion; got != version {
				t.Fatalf("the session is on protocol %s", got)
			}

			var got transcript
			for _, tool := range askingTools {
				result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool})
				if err != nil {
					t.Fatal(err)
				}
				for _, content := range result.Content {
					got.Results = append(got.Results, content.(*mcp.TextContent).Text)
				}
			}
			got.Questions = alice.asked()
			failed, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "big", Arguments: failingArguments})
			if err != nil {
				t.Fatal(err)
			} else if failed.IsError {
				got.ToolError = failed.Content[0].(*mcp.TextContent).Text
			}

			log := markLog(t)
			call, cancel := context.WithCancel(ctx)
			go func() {
				select {
				case got.Progress = <-progress:
				case <-ctx.Done():
				}
				cancel()
			}()
			_, err = session.CallTool(call, &mcp.CallToolParams{Name: "mark", Arguments: markArguments(log), Meta: mcp.Meta{"progressToken": "mark"}})
			if !errors.Is(err, context.Canceled) {
				t.Errorf("the cancelled call returned %v", err)
			}
			got.Log = awaitLine(ctx, log, "stopped")

			want := wantTranscript("alice")
			want.StatusAfterCancel = "" // there is no task to ask about
			got.check(t, want)
		})
	}
}
