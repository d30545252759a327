package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskserver"
)

type (
	request = mcp.CallToolRequest
	result  = mcp.CallToolResult
)

func text(format string, args ...any) (*result, any, error) {
	return &result{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}, nil, nil
}

// form asks for one field, and allows others.
func form(message, field, kind string) *mcp.ElicitParams {
	return &mcp.ElicitParams{Message: message, RequestedSchema: &jsonschema.Schema{
		Type: "object", Properties: map[string]*jsonschema.Schema{field: {Type: kind}}, Required: []string{field},
	}}
}

// field returns one field of an accepted answer, or nil.
func field(answer mcp.InputResponse, name string) any {
	if elicited, ok := answer.(*mcp.ElicitResult); ok && elicited.Action == "accept" {
		return elicited.Content[name]
	}
	return nil
}

func sleep(ctx context.Context, seconds float64) error {
	if !chans.Sleep(ctx, duration(seconds)) {
		return ctx.Err()
	}
	return nil
}

// addConformanceTools adds the tools that the official conformance suite calls.
func addConformanceTools(tasks *taskserver.Runtime, server *mcp.Server) {
	type greeting struct {
		Name string `json:"name"`
	}
	mcp.AddTool(server, &mcp.Tool{Name: "greet", Description: "Greets at once."},
		func(_ context.Context, _ *request, in greeting) (*result, any, error) {
			return text("Hello, %s!", in.Name)
		})

	type computation struct {
		Seconds float64 `json:"seconds"`
		Label   string  `json:"label,omitempty"`
	}
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "slow_compute", Description: "Sleeps."},
		func(ctx context.Context, _ *request, in computation) (*result, any, error) {
			if err := sleep(ctx, in.Seconds); err != nil {
				return nil, nil, err
			}
			return text("Computed %s in %v s.", in.Label, in.Seconds)
		}, nil)

	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "failing_job", Description: "Returns a tool error."},
		func(context.Context, *request, any) (*result, any, error) {
			return nil, nil, errors.New("the job failed")
		},
		&taskserver.ToolOptions{Required: true})

	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "protocol_error_job", Description: "Panics."},
		func(context.Context, *request, any) (*result, any, error) { panic("on purpose") }, nil)

	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "confirm_delete", Description: "Asks, and deletes nothing."}, confirmDelete, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "multi_input", Description: "Asks two questions at once."}, multiInput, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "test_tool_with_task", Description: "Asks, then becomes a task."}, greetAfterAsking,
		&taskserver.ToolOptions{Required: true, When: func(_ context.Context, req *request) bool { return req.Params.InputResponses["name"] != nil }})
}

type deletion struct {
	Filename string `json:"filename"`
}

func confirmDelete(ctx context.Context, req *request, in deletion) (*result, any, error) {
	answer, err := req.Session.Elicit(ctx, form("Delete "+in.Filename+"?", "confirm", "boolean"))
	switch {
	case err != nil:
		return nil, nil, err
	case field(answer, "confirm") == true:
		return text("Deleted %s.", in.Filename)
	}
	return text("Kept %s.", in.Filename)
}

func multiInput(_ context.Context, req *request, _ any) (*result, any, error) {
	answers := req.Params.InputResponses
	if answers["name"] == nil || answers["confirm"] == nil {
		return &result{InputRequests: mcp.InputRequestMap{
			"name": form("What is your name?", "name", "string"), "confirm": form("Go ahead?", "confirm", "boolean"),
		}}, nil, nil
	}
	return text("name=%v confirm=%v", field(answers["name"], "name"), field(answers["confirm"], "confirm"))
}

func greetAfterAsking(_ context.Context, req *request, _ any) (*result, any, error) {
	answer := req.Params.InputResponses["name"]
	if answer == nil {
		return &result{InputRequests: mcp.InputRequestMap{"name": form("What is your name?", "name", "string")}}, nil, nil
	}
	return text("Hello, %v!", field(answer, "name"))
}
