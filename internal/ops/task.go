package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Place is where an unfinished task is.
type Place string

// The places.
const (
	Running   Place = "running"
	Queued    Place = "queued"
	Waiting   Place = "waiting" // for an answer, a signal or a time
	HandedOff Place = "handed_off"
)

// A Task is a task's header, explained.
type Task struct {
	ID        string           `json:"id"`
	Service   string           `json:"service"`
	Owner     string           `json:"owner"`     // as it is stored
	OwnerName string           `json:"ownerName"` // as people write it
	Tool      string           `json:"tool"`
	Status    taskstore.Status `json:"status"`
	ToolError bool             `json:"toolError,omitempty"`
	Message   string           `json:"message,omitempty"`
	Progress  float64          `json:"progress,omitempty"`
	Total     float64          `json:"total,omitempty"`

	CreatedAt time.Time `json:"createdAt"`
	UpdatedAt time.Time `json:"updatedAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	Age       Millis    `json:"ageMs"`
	Idle      Millis    `json:"idleMs"` // since it last changed
	Took      Millis    `json:"tookMs,omitempty"`

	FinishedAt time.Time `json:"finishedAt,omitzero"`
	position   taskstore.Position

	Attempts int `json:"attempts"`
	Crashes  int `json:"crashes"`

	// Only an unfinished task has these.
	Place Place  `json:"place,omitempty"`
	Node  string `json:"node,omitempty"`
	Where string `json:"where,omitempty"`
	// Stuck is why no live node will move it on. Tasks with one cause share its text.
	Stuck string `json:"stuck,omitempty"`
}

// Finished reports whether t has ended.
func (t *Task) Finished() bool { return !t.FinishedAt.IsZero() }

// Class is t's status, or [Stuck], [ToolError] or [Succeeded] where that says more.
func (t *Task) Class() Class {
	switch {
	case t.Stuck != "":
		return Stuck
	case t.ToolError:
		return ToolError
	case t.Status == taskstore.Completed:
		return Succeeded
	}
	return Class(t.Status)
}

// Remark is t's progress and status message.
func (t *Task) Remark() string {
	if t.Finished() {
		return t.Message
	}
	return Remark(t.Progress, t.Total, t.Message)
}

// summarize is all that there is to say of a finished task.
func summarize(t *taskstore.Task) *Task {
	view := &Task{
		ID: t.ID, Service: t.Service, Owner: t.Owner.String(), OwnerName: ownerName(t.Owner), Tool: t.Tool, Status: t.Status, ToolError: t.ToolError,
		Message: message(t), Progress: t.Progress, Total: t.Total,
		CreatedAt: t.CreatedAt.UTC(), UpdatedAt: t.UpdatedAt.UTC(), ExpiresAt: t.ExpiresAt.UTC(),
		Age: millis(t.ReadAt.Sub(t.CreatedAt)), Idle: millis(t.ReadAt.Sub(t.UpdatedAt)),
		Attempts: t.Attempt, Crashes: t.Crashes, Node: t.Node,
	}
	if t.Finished() {
		view.FinishedAt, view.Took, view.position = view.UpdatedAt, millis(t.UpdatedAt.Sub(t.CreatedAt)), t.Position()
	}
	return view
}

func (c *cluster) explain(t *taskstore.Task) *Task {
	view := summarize(t)
	if !t.Finished() {
		view.Place, view.Where = c.locate(t)
		view.Stuck = c.obstacle(t)
	}
	return view
}

func (c *cluster) locate(t *taskstore.Task) (Place, string) {
	node := func() string {
		if c.isLive(t.Node) {
			return "live node " + t.Node
		}
		return "dead node " + t.Node
	}
	able := func() string {
		if n := c.withTool[serviceTool{t.Service, t.Tool}]; n > 0 {
			return "the tool is on " + Count(n, "live node")
		} else if n := c.withTool[serviceTool{t.Service, runner.AnyTool}]; n > 0 {
			return Count(n, "live node") + " may have the tool"
		}
		return "no live node has the tool"
	}
	answers := func() string { return "waiting for " + Count(len(t.Open), "answer") }
	switch {
	case len(t.Waits) > 0 && (t.Suspended && t.RunAt.After(t.ReadAt) || t.Node != "" && len(t.Open) == 0):
		first := slices.MinFunc(t.Waits, func(a, b taskstore.Wait) int { return cmp.Compare(a.Until, b.Until) })
		return Waiting, describeWait(first, t.ReadAt)
	case t.LimitKey != "" && t.Attempt == 0 && !t.RunAt.After(t.ReadAt):
		return Queued, "queued for " + Duration(t.ReadAt.Sub(t.RunAt)) + ", under a limit of " + Number(t.Limit) + " at once; " + able()
	case t.Reserved() && t.RunAt.After(t.ReadAt):
		return Queued, "queued to resume in " + Duration(t.RunAt.Sub(t.ReadAt)) + " on " + node()
	case t.Reserved():
		return Queued, "queued for " + Duration(t.ReadAt.Sub(t.RunAt)) + " on " + node() + ", which has its request"
	case t.Reported && t.Queued():
		return Queued, "its outside work has ended, and a node must finish it; " + able()
	case t.Node != "" && len(t.Open) > 0:
		return Waiting, answers() + " on " + node()
	case t.Node != "" && c.isLive(t.Node):
		return Running, "running on " + node()
	case t.Node != "":
		return Running, "held by " + node()
	case t.Queued() && t.RunAt.After(t.ReadAt):
		return Queued, "queued to resume in " + Duration(t.RunAt.Sub(t.ReadAt)) + "; " + able()
	case t.Queued():
		return Queued, "queued for " + Duration(t.ReadAt.Sub(t.RunAt)) + "; " + able()
	case len(t.Open) > 0:
		return Waiting, answers() + "; " + able()
	}
	return HandedOff, "handed off to outside work"
}

func describeWait(wait taskstore.Wait, now time.Time) string {
	left := Duration(max(time.UnixMilli(wait.Until).Sub(now), 0))
	if wait.Signal {
		return fmt.Sprintf("waiting up to %s for the signal %q", left, wait.Name)
	} else if step, retry := retryOf(wait.Name); retry {
		return fmt.Sprintf("waiting %s to retry step %q", left, step)
	}
	return fmt.Sprintf("sleeping for %s in %q", left, wait.Name)
}

// Cancel cancels any owner's task. One that has finished already is returned with
// [taskstore.ErrFinished].
func Cancel(ctx context.Context, store taskstore.TaskStore, id string) (*Task, error) {
	t, err := service.CancelAsOperator(ctx, store, id)
	if errors.Is(err, taskstore.ErrFinished) {
		if t, err = store.Get(ctx, taskstore.Everything(), id); err == nil {
			return summarize(t), taskstore.ErrFinished
		}
	}
	if err != nil {
		return nil, err
	}
	return summarize(t), nil
}
