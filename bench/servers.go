package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

	peermcp "github.com/mark3labs/mcp-go/mcp"
	peerserver "github.com/mark3labs/mcp-go/server"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// Each has the tools "work", which returns at once, and "hold", which runs until
// it is cancelled. Unless a spec says otherwise, all answer in plain JSON, which is mcp-go's way.
var servers = map[string]func(childSpec) (http.Handler, error){
	"ours": ourServer, "mcp-go": peerServer, "sleeper": sleepServer,
	"awaiter": awaitServer, "dbos": dbosServer, "bare waiter": bareWaiter, "upstream": upstreamServer,
}

// requireToken is the same for all: the token is the user.
var requireToken = auth.RequireBearerToken(func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	return &auth.TokenInfo{UserID: token}, nil
}, &auth.RequireBearerTokenOptions{AllowMissingExpiration: true})

var (
	implementation = &mcp.Implementation{Name: "bench", Version: "1"}
	anyObject      = map[string]any{"type": "object"}
)

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// ourNode has started, and has the tools of every suite that dials it.
func ourNode(spec childSpec) (*taskserver.Runtime, *mcp.Server, error) {
	var store taskstore.TaskStore = memstore.New()
	if spec.Database.DSN != "" {
		var err error
		if store, _, err = spec.openStore(); err != nil {
			return nil, nil, err
		}
	}
	tasks, server := taskserver.New(service, store, spec.serverOptions()), mcp.NewServer(implementation, nil)
	tools := map[string]mcp.ToolHandler{
		"work": func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return textResult(resultText), nil
		},
		"hold": func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
		// "ask" returns when its answer came, in Unix nanoseconds.
		"ask": func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			answer, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Go on?", RequestedSchema: anyObject})
			woken := time.Now()
			if err == nil && answer.Content["go"] != true {
				err = errWrongResult
			}
			return textResult(strconv.FormatInt(woken.UnixNano(), 10)), err
		},
	}
	for name, handler := range tools {
		taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: name, InputSchema: anyObject}, handler, nil)
	}
	addWideTools(tasks, server)
	addHeavyTools(tasks, server)
	return tasks, server, tasks.Start(context.Background())
}

func ourServer(spec childSpec) (http.Handler, error) {
	tasks, server, err := ourNode(spec)
	if err != nil {
		return nil, err
	}
	if spec.Stdio {
		return nil, tasks.Run(context.Background(), server, &mcp.StdioTransport{})
	}
	return tasks.Handler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{JSONResponse: !spec.Defaults}), nil
}

func peerServer(childSpec) (http.Handler, error) {
	server := peerserver.NewMCPServer("bench", "1", peerserver.WithTaskCapabilities(true, true, true))
	asTask := peermcp.WithTaskSupport(peermcp.TaskSupportRequired)
	server.AddTaskTool(peermcp.NewTool("work", asTask), func(context.Context, peermcp.CallToolRequest) (*peermcp.CreateTaskResult, error) {
		return &peermcp.CreateTaskResult{Content: []peermcp.Content{peermcp.NewTextContent(resultText)}}, nil
	})
	server.AddTaskTool(peermcp.NewTool("hold", asTask), func(ctx context.Context, _ peermcp.CallToolRequest) (*peermcp.CreateTaskResult, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	return peerserver.NewStreamableHTTPServer(server), nil
}
