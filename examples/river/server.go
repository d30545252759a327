package main

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/mcptasks/mcptasks/taskserver"
)

const service = "exporter"

// exportJob is what the server gives to River, and the worker gets.
type exportJob struct {
	Key    string `json:"key" river:"unique"`
	TaskID string `json:"taskId"`
	Pages  int    `json:"pages"`
}

func (exportJob) Kind() string { return "export" }

// InsertOpts makes River take each key once.
func (exportJob) InsertOpts() river.InsertOpts {
	return river.InsertOpts{MaxAttempts: 5, UniqueOpts: river.UniqueOpts{ByArgs: true}}
}

// insertFunc is the Insert method of a [river.Client].
type insertFunc func(context.Context, river.JobArgs, *river.InsertOpts) (*rivertype.JobInsertResult, error)

type exportInput struct {
	Pages int `json:"pages"`
}

// newServer returns a server whose export tool only enqueues.
func newServer(tasks *taskserver.Runtime, insert insertFunc) *mcp.Server {
	export := func(ctx context.Context, _ *mcp.CallToolRequest, in exportInput) (*mcp.CallToolResult, any, error) {
		return nil, nil, taskserver.HandOff(ctx, func(ctx context.Context, taskID, key string) error {
			_, err := insert(ctx, exportJob{Key: key, TaskID: taskID, Pages: in.Pages}, nil)
			return err
		})
	}
	server := mcp.NewServer(&mcp.Implementation{Name: service, Version: "1"}, nil)
	// Safe to run again, since a re-run passes the same key.
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "export", Description: "Exports a report."}, export, &taskserver.ToolOptions{Rerunnable: true})
	return server
}
