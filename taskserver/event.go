package taskserver

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An Event says that a task needs input, or has ended. See Options.OnEvent.
type Event struct {
	// ID is the same each time that this event is delivered, and for no other.
	ID string
	// Status is what the task came to: input_required, completed, failed or cancelled.
	Status taskstore.Status
	// Task is the task as it is at delivery, when it may have moved on from Status.
	Task *Task
	// Caller and Arguments are those of the call that started it.
	Caller    Caller
	Arguments json.RawMessage

	service *service.Service
	stored  *taskstore.Task
}

// Steps returns the results of the task's finished steps as JSON, by name.
func (e *Event) Steps(ctx context.Context) (map[string]json.RawMessage, error) {
	steps, err := e.service.Steps(ctx, e.stored)
	return steps, wrap(err)
}

func (rt *Runtime) deliver(ctx context.Context, e *service.Event) error {
	t := e.Task
	task, err := detailedTask(ctx, rt.service.Of(t.Owner), t)
	if err != nil {
		return err
	}
	return rt.opts.OnEvent(ctx, &Event{
		ID: t.ID + "-" + strconv.Itoa(e.Number), Status: t.EventStatus(e.Number), Task: task,
		Caller: Caller(e.Caller), Arguments: e.Arguments, service: rt.service, stored: t,
	})
}
