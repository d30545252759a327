package agenttools_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
)

func Example() {
	ctx := context.Background()
	server := mcp.NewServer(&mcp.Implementation{Name: "weather"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "weather.today"}, func(_ context.Context, _ *mcp.CallToolRequest, in struct{ City string }) (*mcp.CallToolResult, any, error) {
		return nil, map[string]string{in.City: "rain"}, nil
	})
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	defer web.Close()

	weather := agenttools.New("weather", &agenttools.HTTP{URL: web.URL}, nil)
	defer weather.Close()

	tools, err := weather.Tools(ctx)
	if err != nil {
		log.Fatal(err)
	}
	result, err := tools.Call(ctx, "weather_today", json.RawMessage(`{"City": "Bergen"}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(agenttools.Text(result))
	// Output: {"Bergen":"rain"}
}

func ExampleApproval() {
	ctx := context.Background()
	drop := agenttools.Func(&mcp.Tool{Name: "drop"}, func(_ context.Context, in struct{ Table string }) (string, error) {
		return "dropped " + in.Table, nil
	})
	database := agenttools.New("database", agenttools.Funcs{drop}, &agenttools.Options{Approval: agenttools.Approval{
		Destructive: true,
		Ask: func(_ context.Context, tool *agenttools.Tool, arguments json.RawMessage) (bool, error) {
			fmt.Printf("Run %s with %s? No.\n", tool.Name, arguments)
			return false, nil
		},
	}})
	defer database.Close()

	tools, err := database.Tools(ctx)
	if err != nil {
		log.Fatal(err)
	}
	result, err := tools.Call(ctx, "drop", json.RawMessage(`{"Table": "users"}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(agenttools.Text(result))
	// Output:
	// Run drop with {"Table": "users"}? No.
	// Error: not approved: the user declined this call to drop, so it did not run; do not repeat it unless they ask
}

func ExampleParseConfig() {
	servers, err := agenttools.ParseConfig([]byte(`{
		"mcpServers": {
			"notes": {"command": "notes-server-that-is-not-installed"}, // comments are fine
		},
	}`), nil)
	if err != nil {
		log.Fatal(err)
	}
	registry := agenttools.NewRegistry(&agenttools.RegistryOptions{
		OnFailure: func(err *agenttools.ServerError) { fmt.Println("going on without", err.Server) },
	})
	defer registry.Close()
	for name, server := range servers {
		registry.Add(name, server, &agenttools.Options{Prefix: name + "_"})
	}
	if err := registry.Connect(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: going on without notes
}
