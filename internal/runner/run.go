package runner

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Run is one tool call under way on this node. It may begin with no task, and be
// promoted to one later or never. Every run ends with [Run.Finish].
type Run struct {
	r            *Runner
	tool         Tool
	slotOf       Tool // whose concurrency it counts towards
	owner        taskstore.Owner
	id           string // of its task, or of the one that it would create
	ctx          context.Context
	cancel       context.CancelCauseFunc
	afterStop    atomic.Pointer[func()]
	attempt      attempt // guarded by r.mu
	stored       chan struct{}
	endProbation context.CancelFunc // nil unless its task is on probation
	seeking      chans.Mutex        // held while waiting for a slot, since a run needs only one

	// storing is held across the write that creates the run's task.
	storing  chans.Mutex
	describe func() (taskstore.NewTask, error) // nil once no task may be made
	unstored []taskstore.Entry                 // the journal, until there is a task

	// ending is held across the run's last write. Whoever comes second waits for it.
	ending chans.Mutex
	endErr error

	mu         sync.Mutex
	task       *taskstore.Task // as stored or found
	writer     *Writer         // nil unless this run is the task's
	begun      bool            // the tool has been called
	ended      bool            // its last write has been decided
	hasSlot    bool
	waits      int           // questions, pauses and waits under way
	busySteps  int           // steps under way that are not in a wait or another step
	becameIdle chan struct{} // closed when it next needs no slot; nil if nobody waits for that
	openSteps  int
	activity   int                      // counts each beginning and end of a step or wait
	longWaits  map[*taskstore.Wait]bool // those under way for which the run may be suspended
	reports    reports
	output     output
	journal    *journal
}

// NewRun begins a run. describe gives the task to store, if one comes to be needed; the
// run fills in what concerns the node.
func (r *Runner) NewRun(tool Tool, owner taskstore.Owner, describe func() (taskstore.NewTask, error)) *Run {
	return r.newRun(taskstore.NewID(), tool, owner, describe)
}

func (r *Runner) newRun(taskID string, tool Tool, owner taskstore.Owner, describe func() (taskstore.NewTask, error)) *Run {
	run := &Run{r: r, tool: tool, slotOf: tool, owner: owner, id: taskID, describe: describe, stored: make(chan struct{})}
	run.ctx, run.cancel = context.WithCancelCause(context.Background())
	return run
}

// Context ends when the work should. It has no values.
func (run *Run) Context() context.Context { return run.ctx }

func (run *Run) stop(cause error) {
	run.cancel(cause)
	if f := run.afterStop.Swap(nil); f != nil {
		(*f)()
	}
}

// AfterStop has f, which must not block, called if the run's context ends from now on. A later
// call replaces it. It takes a tenth of the memory of [context.AfterFunc].
func (run *Run) AfterStop(f func()) { run.afterStop.Store(&f) }

// Stored is closed once the run has a task.
func (run *Run) Stored() <-chan struct{} { return run.stored }

// Task returns the run's task as it was first seen, or nil.
func (run *Run) Task() *taskstore.Task {
	run.mu.Lock()
	defer run.mu.Unlock()
	return run.task
}

// Writer returns nil unless the run is doing a task's work. It is not if it has no
// task, or its task waits for a slot or was made by an earlier call.
func (run *Run) Writer() *Writer {
	run.mu.Lock()
	defer run.mu.Unlock()
	return run.writer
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

// FatalError returns the error that has stopped the run and fails its task, or nil.
func (run *Run) FatalError() *FatalError {
	err, _ := errors.AsType[*FatalError](context.Cause(run.ctx))
	return err
}

// bind returns a context that also ends with the run, whichever a handler passed.
func (run *Run) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(run.ctx, cancel)
	return ctx, func() { unhook(); cancel() }
}
