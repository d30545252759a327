package main

import (
	"context"
	"fmt"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

// The handlers are ordinary SDK handlers. Only their registration differs.
func addTools(tasks *taskserver.Runtime, server *mcp.Server) {
	taskserver.AddTool(tasks, server, &mcp.Tool{
		Name: "export_report", Description: "Exports a year's sample sales figures as CSV.",
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}, // so it runs again after a crash
	}, exportReport, nil)

	// Not declared safe to run again: a crash in mid-rollout fails the task.
	taskserver.AddTool(tasks, server, &mcp.Tool{
		Name: "deploy", Description: "Simulates deploying a service, once the user has approved.",
	}, deploy, nil)
}

type report struct {
	Year int `json:"year" jsonschema:"the calendar year to export"`
}

func exportReport(ctx context.Context, req *mcp.CallToolRequest, in report) (*mcp.CallToolResult, any, error) {
	csv := "month,orders\n"
	for month := time.January; month <= time.December; month++ {
		// Progress becomes the task's status message. A report that is lost is no reason to stop.
		if token := req.Params.GetProgressToken(); token != nil {
			_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
				ProgressToken: token, Message: "Exporting " + month.String(), Progress: float64(month - 1), Total: 12,
			})
		}
		if err := work(ctx, 400*time.Millisecond); err != nil {
			return nil, nil, err
		}
		csv += fmt.Sprintf("%d-%02d,%d\n", in.Year, month, 1000+25*month)
	}
	return text(csv), nil, nil
}

type deployment struct {
	Service string `json:"service" jsonschema:"the service to deploy"`
	Version string `json:"version" jsonschema:"the version to roll out"`
}

// deploy returns its question, and is called again with the answer. In between the
// task is only data: it can wait for days, and through restarts.
func deploy(ctx context.Context, req *mcp.CallToolRequest, in deployment) (*mcp.CallToolResult, any, error) {
	release := in.Service + " " + in.Version
	answer, answered := req.Params.InputResponses["approval"].(*mcp.ElicitResult)
	if !answered {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"approval": &mcp.ElicitParams{
			Message: "Deploy " + release + " to production?",
			RequestedSchema: &jsonschema.Schema{
				Type: "object", Properties: map[string]*jsonschema.Schema{"approve": {Type: "boolean"}}, Required: []string{"approve"},
			},
		}}}, nil, nil
	}
	if answer.Action != "accept" || answer.Content["approve"] != true {
		return text("Did not deploy " + release + ": not approved."), nil, nil
	}
	if err := work(ctx, time.Second); err != nil {
		return nil, nil, err
	}
	return text("Deployed " + release + "."), nil, nil
}

// work stands for your slow query or rollout. It stops when the task is cancelled.
func work(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func text(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}
