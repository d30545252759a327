package protocol

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// pollInterval grows with age, so that a result is seen at most a quarter late. It stays
// well within the retention, or the TTL would run out between two polls.
func pollInterval(t *taskstore.Task) time.Duration {
	return max(min(t.ReadAt.Sub(t.CreatedAt)/4, t.Retention/3, 5*time.Second), 50*time.Millisecond)
}

func (s *Server) coreView(t *taskstore.Task) wire.TaskCore {
	core := wire.TaskCore{
		ID: t.ID, Status: string(t.Status), Message: t.StatusMessage(),
		CreatedAt: wire.At(t.CreatedAt), UpdatedAt: wire.At(t.UpdatedAt),
	}
	if t.Queued() && s.Tools.Tool(t.Tool) == nil && !s.Service.Node().AnyNodeHas(t.Tool) {
		core.Message = fmt.Sprintf("Waiting: no live node has the tool %q.", t.Tool)
	}
	if t.Progress != 0 || t.Total != 0 {
		core.Meta = mcp.Meta{wire.MetaProgress: wire.Progress{Progress: t.Progress, Total: t.Total}}
	}
	if t.Output > 0 {
		core.Meta = wire.WithMeta(core.Meta, wire.MetaOutput, wire.Output{End: t.Output})
	}
	return core
}

func (s *Server) view(t *taskstore.Task) *wire.Task {
	return &wire.Task{TaskCore: s.coreView(t), TTLMs: t.TTL().Milliseconds(), PollIntervalMs: pollInterval(t).Milliseconds()}
}

// minLegacyPollInterval is for clients such as VS Code, which keep the interval that a task
// had at its creation. A client that wants its result sooner has tasks/result.
const minLegacyPollInterval = 500 * time.Millisecond

// legacyView shows t, which is one of tasks.
func (s *Server) legacyView(ctx context.Context, tasks service.Tasks, t *taskstore.Task) *wire.LegacyTask {
	view := &wire.LegacyTask{TaskCore: s.coreView(t), TTL: t.TTL().Milliseconds(), PollInterval: max(pollInterval(t), minLegacyPollInterval).Milliseconds()}
	if t.ToolError {
		view.Status, view.Message = string(taskstore.Failed), "The tool reported an error; tasks/result has it."
		// Some clients never ask for the result of a failed task. If it cannot be read now,
		// the status is still worth sending, and tasks/result says what is wrong.
		room := &budget.Hold{Stage: s.budget().Replies, Owner: t.Owner}
		defer room.Release()
		if t, err := tasks.WithOutcomeIn(ctx, room, t); err == nil {
			view.Message = cmp.Or(taskstore.CutMessage(record.ErrorText(t.Outcome)), view.Message)
		}
	}
	return view
}

// detailedView adds what goes with t's status. t must have its outcome.
func (q *request) detailedView(ctx context.Context, t *taskstore.Task, room *budget.Hold) (view *wire.Task, err error) {
	switch view = q.view(t); t.Status {
	case taskstore.InputRequired:
		view.InputRequests, err = q.tasks().OpenQuestions(ctx, t, room)
	case taskstore.Completed:
		view.Result = t.Outcome
	case taskstore.Failed:
		view.Error, err = json.Marshal(record.ErrorOf(t))
	}
	return view, err
}
