package taskserver

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// pollInterval grows with age, so that a result is seen at most a quarter late.
func pollInterval(t *taskstore.Task) time.Duration {
	return min(max(t.ReadAt.Sub(t.CreatedAt)/4, 50*time.Millisecond), 5*time.Second)
}

func (a *attachment) coreView(t *taskstore.Task) wire.TaskCore {
	core := wire.TaskCore{
		ID: t.ID, Status: string(t.Status), Message: t.Message,
		CreatedAt: wire.At(t.CreatedAt), UpdatedAt: wire.At(t.UpdatedAt),
	}
	if t.Queued() && a.tool(t.Tool) == nil && !a.rt.runner.AnyNodeHas(t.Tool) {
		core.Message = fmt.Sprintf("Waiting: no live node has the tool %q.", t.Tool)
	}
	if t.Progress != 0 || t.Total != 0 {
		core.Meta = mcp.Meta{wire.MetaProgress: wire.Progress{Progress: t.Progress, Total: t.Total}}
	}
	return core
}

func (a *attachment) view(t *taskstore.Task) *wire.Task {
	return &wire.Task{TaskCore: a.coreView(t), TTLMs: t.TTL().Milliseconds(), PollIntervalMs: pollInterval(t).Milliseconds()}
}

func (a *attachment) legacyView(t *taskstore.Task) *wire.LegacyTask {
	view := &wire.LegacyTask{TaskCore: a.coreView(t), TTL: t.TTL().Milliseconds(), PollInterval: pollInterval(t).Milliseconds()}
	if t.ToolError {
		view.Status, view.Message = string(taskstore.Failed), "The tool reported an error; tasks/result has it."
	}
	return view
}

// detailedView adds what goes with t's status. t must have its outcome.
func (q *request) detailedView(ctx context.Context, t *taskstore.Task) (view *wire.Task, err error) {
	switch view = q.view(t); t.Status {
	case taskstore.InputRequired:
		view.InputRequests, err = q.questions(ctx, t, t.Open)
	case taskstore.Completed:
		view.Result = t.Outcome
	case taskstore.Failed:
		view.Error, err = json.Marshal(failure(t))
	}
	return view, err
}

// withOutcome returns t, read again if it has an outcome that it lacks.
func (q *request) withOutcome(ctx context.Context, t *taskstore.Task) (*taskstore.Task, error) {
	if t.Outcome != nil || t.Status != taskstore.Completed && t.Status != taskstore.Failed {
		return t, nil
	}
	return q.rt.store.Get(ctx, q.scope(), t.ID)
}

// failure is the error that a failed or cancelled task stands for.
func failure(t *taskstore.Task) *jsonrpc.Error {
	stored := new(jsonrpc.Error)
	if json.Unmarshal(t.Outcome, stored) == nil {
		return stored
	}
	if t.Status == taskstore.Cancelled {
		return rpcError(jsonrpc.CodeInternalError, "The task was cancelled.")
	}
	return rpcError(jsonrpc.CodeInternalError, "%s", t.Message)
}

// questions returns t's questions with the given numbers, by key.
func (q *request) questions(ctx context.Context, t *taskstore.Task, numbers []int) (map[string]json.RawMessage, error) {
	names := make([]string, len(numbers))
	for i, n := range numbers {
		names[i] = taskstore.QuestionPart(n)
	}
	parts, err := q.rt.store.Parts(ctx, t, names...)
	if err != nil {
		return nil, err
	}
	if len(parts) < len(names) {
		return nil, taskstore.ErrNotFound // deleted meanwhile
	}
	byKey := make(map[string]json.RawMessage, len(numbers))
	for i, n := range numbers {
		byKey[wire.QuestionKey(n)] = parts[names[i]]
	}
	return byKey, nil
}
