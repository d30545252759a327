package main

import (
	"context"
	"fmt"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A demo is a task server in this process, with one tool that only pretends.
type demo struct{ tasks *taskserver.Runtime }

func newDemo() demo { return demo{taskserver.New("demo", memstore.New(), nil)} }

func (d demo) start(ctx context.Context) (map[string]agenttools.Server, error) {
	server := mcp.NewServer(&mcp.Implementation{Name: "demo"}, &mcp.ServerOptions{Instructions: "Deploy one service at a time."})
	taskserver.AddTool(d.tasks, server, &mcp.Tool{Name: "deploy", Description: "Builds a service and rolls it out."}, deploy, nil)
	connect := agenttools.TransportFunc(func(ctx context.Context) (mcp.Transport, error) {
		near, far := mcp.NewInMemoryTransports()
		_, err := d.tasks.Connect(context.WithoutCancel(ctx), server, far)
		return near, err
	})
	return map[string]agenttools.Server{"demo": connect}, d.tasks.Start(ctx)
}

func (d demo) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = d.tasks.Shutdown(ctx) // the store goes with the process
}

type deployment struct {
	Service string `json:"service" jsonschema:"the name of the service"`
}

func deploy(ctx context.Context, req *mcp.CallToolRequest, in deployment) (*mcp.CallToolResult, any, error) {
	steps := []string{"building", "testing", "ready to roll out"}
	for i, step := range steps {
		note := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Message: step, Progress: float64(i + 1), Total: float64(len(steps))}
		if err := req.Session.NotifyProgress(ctx, note); err != nil {
			return nil, nil, err
		}
		select {
		case <-time.After(400 * time.Millisecond):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	answer, err := req.Session.Elicit(ctx, &mcp.ElicitParams{
		Message: "Where should " + in.Service + " run?",
		RequestedSchema: &jsonschema.Schema{Type: "object", Required: []string{"region"}, Properties: map[string]*jsonschema.Schema{
			"region": {Type: "string", Enum: []any{"eu", "us"}},
		}},
	})
	if err != nil {
		return nil, nil, err
	}
	if answer.Action != "accept" {
		return nil, nil, fmt.Errorf("the user chose no region, so %s was not deployed", in.Service)
	}
	text := fmt.Sprintf("%s is live in %s", in.Service, answer.Content["region"])
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
}
