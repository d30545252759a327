package runner

import (
	"context"
	"sync"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A Run is one execution of a tool. It may begin with no task, and be promoted
// to one later or never. Every run ends with [Run.Finish].
type Run struct {
	r       *Runner
	tool    Tool
	id      string // of the task that it would create
	ctx     context.Context
	stop    context.CancelCauseFunc
	attempt attempt // guarded by r.mu
	stored  chan struct{}
	seeking turnstile // passed to wait for a slot: a run needs only one

	// storing is held across the write that creates the run's task.
	storing  sync.Mutex
	describe func() (taskstore.NewTask, error) // nil once no task may be made

	// ending makes the run's last write. Whoever comes second waits for it.
	ending sync.Once
	endErr error

	mu        sync.Mutex
	task      *taskstore.Task // as stored or found
	hold      *Hold           // nil unless this run is the task's
	begun     bool            // the tool has been called
	ended     bool            // its last write has been decided
	hasSlot   bool
	waiting   int  // questions that are waiting for an answer
	forgetful bool // a step has run unrecorded
	progress  progress
	journal   *Journal
	steps     *steps
}

// NewRun begins a run whose context has the values of ctx. describe gives the task
// to store, if one comes to be needed; the run fills in what concerns the node.
func (r *Runner) NewRun(ctx context.Context, tool Tool, describe func() (taskstore.NewTask, error)) *Run {
	run := &Run{r: r, tool: tool, id: taskstore.NewID(), describe: describe, stored: make(chan struct{}), seeking: newTurnstile()}
	run.ctx, run.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	return run
}

// Context ends when the work should.
func (run *Run) Context() context.Context { return run.ctx }

// Stored is closed once the run has a task.
func (run *Run) Stored() <-chan struct{} { return run.stored }

// Task returns the run's task as it was first seen, or nil.
func (run *Run) Task() *taskstore.Task {
	run.mu.Lock()
	defer run.mu.Unlock()
	return run.task
}

// Hold returns nil unless the run is doing a task's work. It is not if it has no
// task, or its task is queued or was made by an earlier call.
func (run *Run) Hold() *Hold {
	run.mu.Lock()
	defer run.mu.Unlock()
	return run.hold
}

// Begin reports whether the tool may be called. Until it has said so, a shutdown
// passes on even a task that is not safe to run twice.
func (run *Run) Begin() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.ended || run.ctx.Err() != nil {
		return false
	}
	run.begun = true
	return true
}

// Begun reports whether Begin has let the tool be called.
func (run *Run) Begun() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	return run.begun
}

// Reserve reports whether a new call may run here and now. If so it has a slot,
// and Shutdown waits for it.
func (run *Run) Reserve() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.ended {
		return false
	}
	run.hasSlot = run.hasSlot || run.r.slots.takeForCall(run.tool)
	return run.hasSlot && run.r.enrol(run, attempt{run.id, 1}, running) == nil
}

// AwaitSlot waits for the run's turn, for work that cannot wait in the store.
func (run *Run) AwaitSlot(ctx context.Context) error {
	if err := run.seeking.enter(ctx); err != nil {
		return err
	}
	defer run.seeking.leave()
	run.mu.Lock()
	needed := run.needsSlotLocked()
	run.mu.Unlock()
	if !needed {
		return nil
	}
	if err := run.r.slots.wait(ctx, run.tool); err != nil {
		return err
	}
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.needsSlotLocked() {
		run.hasSlot = true
	} else {
		run.r.slots.release(run.tool)
	}
	return nil
}

func (run *Run) needsSlotLocked() bool { return !run.hasSlot && run.waiting == 0 && !run.ended }

// Idle frees the run's slot while wait runs.
func (run *Run) Idle(wait func() error) error {
	run.mu.Lock()
	if run.waiting++; run.waiting == 1 {
		run.r.idle.Add(1)
	}
	run.releaseSlotLocked()
	run.mu.Unlock()
	err := wait()

	run.mu.Lock()
	if run.waiting--; run.waiting == 0 {
		run.r.idle.Add(-1)
	}
	run.mu.Unlock()
	// The run's context, since a handler whose question timed out still goes on.
	if slotErr := run.AwaitSlot(run.ctx); err == nil {
		err = slotErr
	}
	return err
}

func (run *Run) releaseSlotLocked() {
	if run.hasSlot {
		run.hasSlot = false
		run.r.slots.release(run.tool)
	}
}
