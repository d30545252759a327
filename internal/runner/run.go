package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// createTimeout is how long a caller waits to hear that its task is stored.
const createTimeout = 20 * time.Second

// A Run is one execution of a tool. It may begin with no task, and be promoted
// to one later or never. Every run ends with [Run.Finish].
type Run struct {
	r       *Runner
	tool    Tool
	ctx     context.Context
	stop    context.CancelCauseFunc
	attempt attempt // guarded by r.mu
	stored  chan struct{}

	// storing is held across the write that gives the run its task.
	storing  sync.Mutex
	describe func() (taskstore.NewTask, error) // nil once no task may be made
	id       string

	mu        sync.Mutex
	task      *taskstore.Task // as stored or found
	hold      *Hold           // nil unless this run is the task's
	settled   bool            // its last write has been decided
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
	run := &Run{r: r, tool: tool, describe: describe, stored: make(chan struct{})}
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

// TakeSlot reports whether a new call may run here and now.
func (run *Run) TakeSlot() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	run.hasSlot = run.hasSlot || run.r.currentPhase() == running && run.r.slots.takeForCall(run.tool)
	return run.hasSlot
}

// AwaitSlot waits for the run's turn, for work that cannot wait in the store.
func (run *Run) AwaitSlot(ctx context.Context) error {
	if err := run.r.slots.wait(ctx, run.tool); err != nil {
		return err
	}
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.hasSlot || run.waiting > 0 || run.settled {
		run.r.slots.release(run.tool)
	} else {
		run.hasSlot = true
	}
	return nil
}

// Idle frees the run's slot while wait runs.
func (run *Run) Idle(wait func() error) error {
	run.mu.Lock()
	run.waiting++
	run.releaseSlotLocked()
	run.mu.Unlock()
	err := wait()

	run.mu.Lock()
	run.waiting--
	last := run.waiting == 0
	run.mu.Unlock()
	if last {
		// The run's context, since a handler whose question timed out still goes on.
		if slotErr := run.AwaitSlot(run.ctx); err == nil {
			err = slotErr
		}
	}
	return err
}

func (run *Run) releaseSlotLocked() {
	if run.hasSlot {
		run.hasSlot = false
		run.r.slots.release(run.tool)
	}
}

// Create stores the task before any of its work: leased here if there is a slot,
// and otherwise queued.
func (run *Run) Create() error { return run.create(false) }

// Promote stores the task of a run that is under way, unless it has one. It tries
// once.
func (run *Run) Promote() error { return run.create(true) }

// promote is for work that cannot go on without its task.
func (run *Run) promote(ctx context.Context) (*Hold, error) {
	var fatal error
	_, err := Persist(ctx, func() (struct{}, error) {
		err := run.Promote()
		if unstorable := new(Unstorable); errors.As(err, unstorable) {
			fatal, err = err, nil
		}
		return struct{}{}, err
	})
	if err = errors.Join(err, fatal); err != nil {
		return nil, err
	}
	if h := run.Hold(); h != nil {
		return h, nil
	}
	return nil, errLetGo
}

// Unstorable wraps an error that kept a task from ever reaching the store.
type Unstorable struct{ Err error }

func (u Unstorable) Error() string { return u.Err.Error() }
func (u Unstorable) Unwrap() error { return u.Err }

func (run *Run) create(underWay bool) error {
	run.storing.Lock()
	defer run.storing.Unlock()
	if run.Task() != nil {
		return nil
	}
	n, err := run.newTask(underWay)
	if err != nil {
		return Unstorable{err}
	}
	ctx := context.Background()
	if n.Node != "" {
		ctx = run.r.alive // Shutdown waits for this write
	}
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	t, err := run.r.Store.Create(ctx, n)
	if err == nil && t.ID != n.ID && !run.r.scope.Finds(t) {
		// The key belongs to a task that is past its retention, but not yet swept.
		if _, err = run.r.Store.Delete(ctx, run.r.scope, t.ID); err == nil {
			t, err = run.r.Store.Create(ctx, n)
		}
	}
	if err != nil {
		return err
	}
	run.describe = nil
	run.attach(t, t.ID == n.ID && n.Node != "", taskstore.Lease{Node: n.Node, Attempt: 1})
	return nil
}

func (run *Run) newTask(underWay bool) (taskstore.NewTask, error) {
	if run.describe == nil {
		return taskstore.NewTask{}, errors.New("the call has ended")
	}
	n, err := run.describe()
	if err != nil {
		return n, err
	}
	if run.id == "" {
		run.id = taskstore.NewID()
	}
	n.ID, n.Service, n.Tool, n.Promoted = run.id, run.r.Service, run.tool.Name, underWay
	run.mu.Lock()
	n.Rerunnable = run.tool.Rerunnable && !run.forgetful
	run.mu.Unlock()

	switch {
	case underWay:
		n.Node = run.r.id
		return n, run.r.enrol(run, attempt{n.ID, 1}, draining)
	case run.r.currentPhase() == unstarted:
		return n, ErrNotStarted
	case run.TakeSlot() && run.r.enrol(run, attempt{n.ID, 1}, running) == nil:
		n.Node = run.r.id
	}
	return n, nil
}

func (run *Run) claim(queued *taskstore.Task) error {
	run.storing.Lock()
	defer run.storing.Unlock()
	if !run.r.slots.takeForClaim(run.tool) {
		return taskstore.ErrLimit
	}
	run.hasSlot = true
	lease := taskstore.Lease{Node: run.r.id, Attempt: queued.Attempt + 1}
	if err := run.r.enrol(run, attempt{queued.ID, lease.Attempt}, running); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(run.r.alive, createTimeout)
	defer cancel()
	t, err := run.r.Store.Update(ctx, run.r.scope, queued.ID, taskstore.Claim{Lease: lease, Rerunnable: run.tool.Rerunnable})
	if err == nil {
		run.attach(t, true, lease)
		run.r.Store.Notifier().Refresh(t.ID) // its owner knows it, and may have just cancelled
	}
	return err
}

func (run *Run) attach(t *taskstore.Task, ours bool, lease taskstore.Lease) {
	run.mu.Lock()
	defer run.mu.Unlock()
	run.task = t
	if ours {
		run.hold = NewHold(run.r.Store, t, lease, run.stop)
		run.scheduleProgressLocked()
	} else {
		run.stop(errLetGo)
	}
	close(run.stored)
}

// Seal rules out a promotion, and reports whether the run has a task.
func (run *Run) Seal() (stored bool) {
	run.storing.Lock()
	defer run.storing.Unlock()
	run.describe = nil
	return run.Task() != nil
}

// Sealed reports whether it is too late for the run to get a task.
func (run *Run) Sealed() bool {
	run.storing.Lock()
	defer run.storing.Unlock()
	return run.describe == nil
}

// Repeats reports whether the run's task was made by an earlier call with the same
// idempotency key. It may be asked once the run has a task.
func (run *Run) Repeats() bool { return run.Task().ID != run.id }

// Abandon stops a run whose caller has gone, unless it has a task.
func (run *Run) Abandon(cause error) (stored bool) {
	if stored = run.Seal(); !stored {
		run.stop(cause)
	}
	return stored
}

// Finish ends the run. If it still holds a task, and was not stopped, the change
// that outcome gives is written, however long that takes. outcome may be nil for
// a run that never held one.
func (run *Run) Finish(outcome func(by taskstore.Lease) taskstore.Change) {
	run.Seal()
	h := run.Hold()
	if run.settle() && h != nil {
		run.flushProgress(run.r.alive)
		run.conclude(h, outcome(h.lease))
	}
	run.Seal() // again, to outlast an interrupt that began meanwhile
	if h != nil {
		h.Close()
	}
	run.stop(errLetGo)
	run.mu.Lock()
	run.releaseSlotLocked()
	run.mu.Unlock()
	run.r.dismiss(run)
}

func (run *Run) conclude(h *Hold, c taskstore.Change) {
	err := h.write(run.r.alive, c)
	if taskstore.Refused(err) && !errors.Is(err, ErrStopped) {
		err = h.write(run.r.alive, taskstore.Fail{By: h.lease, Reason: err.Error()})
	}
	if err != nil && !errors.Is(err, ErrStopped) {
		run.r.Logger.Error("mcptasks: a task's outcome could not be stored before shutdown", "task", h.id, "error", err)
		run.r.spoil(run)
	}
	if park, ok := c.(taskstore.Park); ok && len(park.Questions) == 0 {
		time.AfterFunc(park.Delay+time.Millisecond, run.r.wakeClaimer) // sooner than the poll
	}
}

// settle reports whether the caller is the one to make the run's last write.
func (run *Run) settle() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	first := !run.settled && run.ctx.Err() == nil
	run.settled = true
	return first
}

// interrupt stops the run for a shutdown, and hands its task over or fails it.
func (run *Run) interrupt(ctx context.Context) error {
	run.Seal()
	h := run.Hold()
	if h == nil {
		return nil
	}
	// Held until the write is done, so that the run cannot end before it.
	run.storing.Lock()
	defer run.storing.Unlock()
	if !run.settle() {
		return nil
	}
	run.r.spoil(run)
	run.stop(ErrShutdown)
	var c taskstore.Change = taskstore.Release{By: h.lease}
	if !h.Task().Rerunnable {
		c = taskstore.Fail{By: h.lease, Reason: "The server shut down while the tool was running. It may have run in part, and is not safe to run again."}
	}
	if err := h.write(ctx, c); err != nil && !errors.Is(err, ErrStopped) {
		return fmt.Errorf("handing over task %s: %w", h.id, err)
	}
	return nil
}

// HandOff commits that outside work may write the task, calls enqueue, and if
// that succeeds lets go of the task, which ends the run's context.
func (run *Run) HandOff(ctx context.Context, enqueue func(taskID string) error) error {
	h, err := run.promote(ctx)
	if err != nil {
		return err
	}
	run.flushProgress(ctx)
	if err := h.write(ctx, taskstore.HandOff{By: h.lease}); err != nil {
		return err
	}
	if err := enqueue(h.id); err != nil {
		return err
	}
	if run.settle() {
		run.conclude(h, taskstore.Detach{By: h.lease})
	}
	return nil
}
