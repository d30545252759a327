package runner_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

type panickingStore struct{ taskstore.TaskStore }

func (panickingStore) Create(context.Context, taskstore.NewTask) (*taskstore.Task, error) {
	panic("a bug in the store")
}

// Package execute contains such a panic, so the node lives on.
func TestASubmitThatPanicsGivesBackItsSlot(t *testing.T) {
	r := runner.New(runner.Config{
		Service: service, Store: panickingStore{memstore.New()}, Tools: new(countedTools), Lease: lease, MaxRunning: 1, Logger: slog.New(slog.DiscardHandler),
	})
	must.Succeed(t, r.Start(t.Context()))
	tool := runner.Tool{Name: "safe"}
	run := r.NewRun(tool, taskstore.Anonymous(), func() (taskstore.NewTask, error) { return taskstore.NewTask{}, nil })
	defer func() {
		panicked := recover()
		if running, _ := r.Load(); panicked == nil || running != 0 {
			t.Fatalf("Submit panicked with %v, and left %d slots in use", panicked, running)
		}
		must.Succeed(t, r.Shutdown(t.Context()))
	}()
	must.Succeed(t, run.Submit(t.Context(), nil, func(context.Context, *taskstore.Task, []byte) *runner.Work { return &runner.Work{Tool: tool} }))
}
