package interop

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

// Elicit makes a person mcp-go's elicitation handler.
func (p *person) Elicit(_ context.Context, req mcp.ElicitationRequest) (*mcp.ElicitationResult, error) {
	return &mcp.ElicitationResult{ElicitationResponse: mcp.ElicitationResponse{
		Action: mcp.ElicitationResponseActionAccept, Content: p.answer(req.Params.Message),
	}}, nil
}

func TestMCPGo(t *testing.T) {
	t.Parallel()
	link, err := transport.NewStreamableHTTP(serve(t), transport.WithHTTPHeaders(map[string]string{"Authorization": "Bearer alice"}))
	if err != nil {
		t.Fatal(err)
	}
	ctx := clientrig.Context(t)
	var alice person
	c := client.NewClient(link, client.WithProtocolVersion("2025-11-25"), client.WithElicitationHandler(&alice))
	if err := c.Start(ctx); err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	hello, err := c.Initialize(ctx, mcp.InitializeRequest{Params: mcp.InitializeParams{
		ProtocolVersion: "2025-11-25", ClientInfo: mcp.Implementation{Name: "interop", Version: "0"},
	}})
	if err != nil {
		t.Fatal(err)
	}
	if hello.Capabilities.Tasks == nil {
		t.Fatal("the client sees no tasks capability")
	}

	// mcp-go's CallTool cannot return a task, so its users start one on the transport.
	start := func(tool string, arguments testrig.Object) string {
		response, err := link.SendRequest(ctx, transport.JSONRPCRequest{
			JSONRPC: mcp.JSONRPC_VERSION, ID: mcp.NewRequestId(tool), Method: string(mcp.MethodToolsCall),
			Params: mcp.CallToolParams{Name: tool, Arguments: arguments, Task: &mcp.TaskParams{}},
		})
		if err != nil {
			t.Fatal(err)
		}
		var created mcp.CreateTaskResult
		if err := json.Unmarshal(response.Result, &created); err != nil || created.Task.TaskId == "" {
			t.Fatalf("%s made no task: result %s, error %+v", tool, response.Result, response.Error)
		}
		return created.Task.TaskId
	}

	call := func(tool string, arguments testrig.Object) *mcp.TaskResultResult {
		result, err := c.TaskResult(ctx, mcp.TaskResultRequest{Params: mcp.TaskResultParams{TaskId: start(tool, arguments)}})
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
	get := func(id string) *mcp.GetTaskResult {
		task, err := c.GetTask(ctx, mcp.GetTaskRequest{Params: mcp.GetTaskParams{TaskId: id}})
		if err != nil {
			t.Fatal(err)
		}
		return task
	}

	var got transcript
	for _, tool := range askingTools {
		for _, content := range call(tool, testrig.Object{}).Content {
			got.Results = append(got.Results, mcp.GetTextFromContent(content))
		}
	}
	got.Questions = alice.asked()
	if failed := call("big", failingArguments); failed.IsError {
		got.ToolError = mcp.GetTextFromContent(failed.Content[0])
	}

	log := markLog(t)
	id := start("mark", markArguments(log))
	for tick := time.Tick(10 * time.Millisecond); got.Progress == ""; <-tick {
		got.Progress = get(id).StatusMessage
	}
	if _, err := c.CancelTask(ctx, mcp.CancelTaskRequest{Params: mcp.CancelTaskParams{TaskId: id}}); err != nil {
		t.Fatal(err)
	}
	got.StatusAfterCancel, got.Log = string(get(id).Status), awaitLine(ctx, log, "stopped")
	got.check(t, wantTranscript("alice"))
}
