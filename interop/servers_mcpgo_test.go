package interop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskclient"
)

// newMCPGoServer has task tools that return, fail, ask, report progress, and wait to be stopped.
func newMCPGoServer(started, stopped chan<- struct{}) *server.MCPServer {
	s := server.NewMCPServer("mcp-go", "1", server.WithTaskCapabilities(true, true, true), server.WithElicitation())
	add := func(name string, support mcpgo.TaskSupport, run func(context.Context) (*mcpgo.CallToolResult, error)) {
		s.AddTool(mcpgo.NewTool(name, mcpgo.WithTaskSupport(support)), func(ctx context.Context, _ mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
			return run(ctx)
		})
	}
	done := func(context.Context) (*mcpgo.CallToolResult, error) { return mcpgo.NewToolResultText("done"), nil }
	add("required", mcpgo.TaskSupportRequired, done)
	add("optional", mcpgo.TaskSupportOptional, done)
	add("fail", mcpgo.TaskSupportRequired, func(context.Context) (*mcpgo.CallToolResult, error) {
		return mcpgo.NewToolResultError("no such branch"), nil
	})
	add("ask", mcpgo.TaskSupportRequired, func(ctx context.Context) (*mcpgo.CallToolResult, error) {
		schema := json.RawMessage(`{"type":"object","properties":{"answer":{"type":"string"}}}`)
		answer, err := s.RequestElicitation(ctx, mcpgo.ElicitationRequest{Params: mcpgo.ElicitationParams{Message: "Go?", RequestedSchema: schema}})
		if err != nil {
			return nil, err
		}
		return mcpgo.NewToolResultText(fmt.Sprint(answer.Content)), nil
	})
	add("held", mcpgo.TaskSupportRequired, func(ctx context.Context) (*mcpgo.CallToolResult, error) {
		started <- struct{}{}
		<-ctx.Done()
		stopped <- struct{}{}
		return nil, ctx.Err()
	})
	s.AddTool(mcpgo.NewTool("busy", mcpgo.WithTaskSupport(mcpgo.TaskSupportRequired)), func(ctx context.Context, req mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
		// It repeats itself, since a report is lost if the client's stream is not yet open.
		for n := 1.0; chans.Sleep(ctx, 20*time.Millisecond); n++ {
			if err := s.SendProgressNotificationToClient(ctx, mcpgo.NewProgressNotification(req.Params.Meta.ProgressToken, n, nil, new("halfway"))); err != nil {
				return nil, err
			}
		}
		return nil, ctx.Err()
	})
	return s
}

func TestServerOnMCPGo(t *testing.T) {
	t.Parallel()
	for name, serve := range map[string]func(*testing.T, *server.MCPServer) mcp.Transport{
		"http": func(t *testing.T, s *server.MCPServer) mcp.Transport {
			return &mcp.StreamableClientTransport{Endpoint: clientrig.Serve(t, server.NewStreamableHTTPServer(s))}
		},
		"sse, by the client's fallback": func(t *testing.T, s *server.MCPServer) mcp.Transport {
			return &mcp.StreamableClientTransport{Endpoint: clientrig.Serve(t, server.NewSSEServer(s)) + "/sse"}
		},
		"stdio": func(t *testing.T, s *server.MCPServer) mcp.Transport {
			clientIn, serverOut := io.Pipe()
			serverIn, clientOut := io.Pipe()
			go server.NewStdioServer(s).Listen(t.Context(), serverIn, serverOut) //nolint:errcheck // it ends with the test
			return &mcp.IOTransport{Reader: clientIn, Writer: clientOut}
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, started, stopped := clientrig.Context(t), make(chan struct{}, 1), make(chan struct{}, 1)
			client := mcp.NewClient(&mcp.Implementation{Name: "interop", Version: "0"}, &mcp.ClientOptions{ElicitationHandler: clientrig.Accept})
			session, err := taskclient.Connect(ctx, client, serve(t, newMCPGoServer(started, stopped)), nil)
			must.Succeed(t, err)
			defer session.Close()

			results := map[string]string{"required": "done", "optional": "done", "fail": "no such branch", "ask": "map[answer:yes]"}
			if strings.HasPrefix(name, "sse") {
				delete(results, "ask") // mcp-go cannot ask over SSE
			}
			for tool, want := range results {
				var handle taskclient.Handle
				res, err := session.Call(ctx, &mcp.CallToolParams{Name: tool}, &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) { handle = task.Handle }})
				if clientrig.Text(res) != want || res.IsError != (tool == "fail") || handle.TaskID == "" {
					t.Errorf("%s gave %q, %v and the handle %+v; want %q from a task", tool, clientrig.Text(res), err, handle, want)
				}
			}

			held, err := session.Start(ctx, &mcp.CallToolParams{Name: "held"})
			must.Succeed(t, err)
			clientrig.Receive(t, started)
			listed := 0
			for _, err := range session.List(ctx) {
				must.Succeed(t, err)
				listed++
			}
			must.Succeed(t, session.Cancel(ctx, held.Handle))
			clientrig.Receive(t, stopped)
			if _, err := session.Wait(ctx, held.Handle, nil); !errors.Is(err, taskclient.ErrCancelled) || listed != len(results)+1 {
				t.Errorf("got %v and %d tasks, want ErrCancelled and %d", err, listed, len(results)+1)
			}
			cancelOnProgress(ctx, t, session)
		})
	}
}
