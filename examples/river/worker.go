package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/riverqueue/river"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An exportWorker has the store, and no server or runtime.
type exportWorker struct {
	river.WorkerDefaults[exportJob]
	store taskstore.TaskStore
	// patience is how long a question may hold one of River's workers.
	patience time.Duration
}

var errNoAnswerYet = errors.New("no answer yet")

func (w *exportWorker) Work(ctx context.Context, job *river.Job[exportJob]) error {
	task := taskserver.Outside(w.store, service, job.Args.TaskID)
	result, err := w.export(ctx, task, job.Args)
	if err == nil {
		err = task.Complete(ctx, result)
	}
	switch {
	case errors.Is(err, taskserver.ErrStopped):
		return river.JobCancel(err)
	case errors.Is(err, errNoAnswerYet):
		return river.JobSnooze(w.patience) // the question stays open, and the next try waits for the same one
	case err != nil && job.Attempt >= job.MaxAttempts:
		// River will not try again, so fail the task, which would otherwise wait until its maximum
		// age. That needs a new context, since the job's may have ended.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		return errors.Join(err, task.Fail(ctx, errors.New("the export failed")))
	}
	return err
}

func (w *exportWorker) export(ctx context.Context, task *taskserver.OutsideTask, job exportJob) (*mcp.CallToolResult, error) {
	ctx, stop, err := task.Watch(ctx) // ctx now also ends if the task is cancelled
	if err != nil {
		return nil, err
	}
	defer stop()

	asking, cancel := context.WithTimeoutCause(ctx, w.patience, errNoAnswerYet)
	defer cancel()
	answer, err := task.Elicit(asking, &mcp.ElicitParams{Message: "Which format?", RequestedSchema: &jsonschema.Schema{
		Type: "object", Required: []string{"format"},
		Properties: map[string]*jsonschema.Schema{"format": {Type: "string", Enum: []any{"csv", "pdf"}}},
	}})
	if err != nil {
		return nil, err
	}
	if answer.Action != "accept" {
		return text("nothing exported"), nil
	}

	for page := 1; page <= job.Pages; page++ {
		if err := task.Progress(ctx, fmt.Sprintf("writing page %d", page), float64(page), float64(job.Pages)); err != nil {
			return nil, err
		}
		select {
		case <-time.After(200 * time.Millisecond): // stands for the work
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return text(fmt.Sprintf("exported %d pages as %s", job.Pages, answer.Content["format"])), nil
}

func text(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}
