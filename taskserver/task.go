package taskserver

import (
	"context"
	"encoding/json"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Task is a snapshot of a task, with what its owner may see.
type Task struct {
	ID     string
	Tool   string
	Status taskstore.Status

	Message  string
	Progress float64
	Total    float64 // zero if unknown

	CreatedAt time.Time
	UpdatedAt time.Time // for a finished task, when it finished

	// At most one of these is set, by the status. [CallerTasks.List] leaves them out, and so
	// does a Submit in a transaction.
	Questions mcp.InputRequestMap // if it is input_required
	Result    *mcp.CallToolResult // if it is completed; structured content is a json.RawMessage
	Err       error               // if it has failed or was cancelled; a *jsonrpc.Error
}

// Finished reports whether the task has ended.
func (t *Task) Finished() bool { return (&taskstore.Task{Status: t.Status}).Finished() }

func briefTask(t *taskstore.Task) *Task {
	return &Task{
		ID: t.ID, Tool: t.Tool, Status: t.Status, Message: t.StatusMessage(), Progress: t.Progress, Total: t.Total,
		CreatedAt: t.CreatedAt, UpdatedAt: t.UpdatedAt,
	}
}

func detailedTask(ctx context.Context, tasks service.Tasks, t *taskstore.Task) (*Task, error) {
	t, err := tasks.WithOutcome(ctx, t)
	if err != nil {
		return nil, err
	}
	task := briefTask(t)
	switch t.Status {
	case taskstore.Completed:
		task.Result, err = record.DecodeResult(t.Outcome)
	case taskstore.Failed, taskstore.Cancelled:
		task.Err = record.ErrorOf(t)
	case taskstore.InputRequired:
		task.Questions, err = decodeQuestions(ctx, tasks, t)
	}
	if err != nil {
		return nil, err
	}
	return task, nil
}

func decodeQuestions(ctx context.Context, tasks service.Tasks, t *taskstore.Task) (mcp.InputRequestMap, error) {
	stored, err := tasks.Questions(ctx, t, t.Open)
	if err != nil {
		return nil, err
	}
	// The SDK decodes them, so that a form's schema is a map, as it is for a client.
	encoded, err := json.Marshal(stored)
	if err != nil {
		return nil, err
	}
	var questions mcp.InputRequestMap
	err = json.Unmarshal(encoded, &questions)
	return questions, err
}
