package runner

import (
	"context"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// A run holds a slot while it works. It gives the slot up while it waits for an answer
// or pauses, unless one of its steps is working meanwhile.

// TryStart reports whether a new call may run here and now. If so it has a slot, and
// Shutdown waits for it.
func (run *Run) TryStart() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.ended || run.r.AcceptOnly {
		return false
	}
	run.hasSlot = run.hasSlot || run.r.slots.tryTake(run.slotOf)
	return run.hasSlot && run.r.register(run, attempt{run.id, 1}, running) == nil
}

// TrySlot reports whether the run has a slot, or could take one without waiting.
func (run *Run) TrySlot() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	run.hasSlot = run.hasSlot || !run.ended && run.r.slots.tryTake(run.slotOf)
	return run.hasSlot
}

// AwaitSlot waits for the run's turn, if it needs a slot and has none.
func (run *Run) AwaitSlot(ctx context.Context) error {
	if !run.lacksSlot() {
		return nil
	}
	if err := run.seeking.Lock(ctx); err != nil {
		return err
	}
	defer run.seeking.Unlock()
	if !run.lacksSlot() {
		return nil
	}
	// Work that has begun goes ahead of its owner's work that has not.
	if err := run.r.slots.wait(ctx, run.slotOf, run.owner, run.Begun()); err != nil {
		return err
	}
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.hasSlot || !run.needsSlotLocked() {
		run.r.slots.release(run.slotOf.Name)
	} else {
		run.hasSlot = true
	}
	return nil
}

func (run *Run) lacksSlot() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	return !run.hasSlot && run.needsSlotLocked()
}

func (run *Run) needsSlotLocked() bool { return !run.ended && (run.waits == 0 || run.busySteps > 0) }

func (run *Run) releaseSlotLocked() {
	if run.hasSlot {
		run.hasSlot = false
		run.r.slots.release(run.slotOf.Name)
	}
}

// Wait calls wait with no slot, and then takes one again. ctx is the handler's.
func (run *Run) Wait(ctx context.Context, wait func() error) error {
	inside := stepIn(ctx)
	run.countWait(inside, +1)
	err := wait()
	run.countWait(inside, -1)
	// This waits under the run's context, since a handler whose question timed out still goes on.
	if slotErr := run.AwaitSlot(run.ctx); err == nil {
		err = slotErr
	}
	return err
}

func (run *Run) countWait(inside *openStep, delta int) {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.waits == 0 || run.waits+delta == 0 {
		run.r.idle.Add(int64(delta))
	}
	run.waits += delta
	run.countInsideLocked(inside, delta)
}

// countStep notes that a step begins (+1) or ends (-1).
func (run *Run) countStep(step *openStep, delta int) {
	run.mu.Lock()
	defer run.mu.Unlock()
	run.busySteps -= step.busy()
	step.running = delta > 0
	run.openSteps += delta
	run.busySteps += step.busy()
	run.countInsideLocked(step.outer, delta)
}

// countInsideLocked notes that a wait or step begins or ends inside step, which may be nil.
func (run *Run) countInsideLocked(step *openStep, delta int) {
	if run.activity++; step != nil {
		run.busySteps -= step.busy()
		step.inner += delta
		run.busySteps += step.busy()
	}
	if !run.needsSlotLocked() {
		run.releaseSlotLocked()
		if run.becameIdle != nil {
			close(run.becameIdle)
			run.becameIdle = nil
		}
	}
}

// awaitIdle reports whether the run was only waiting, with no step at work, before ctx ended.
func (run *Run) awaitIdle(ctx context.Context) bool {
	run.mu.Lock()
	if !run.needsSlotLocked() {
		run.mu.Unlock()
		return true
	}
	if run.becameIdle == nil {
		run.becameIdle = make(chan struct{})
	}
	becameIdle := run.becameIdle
	run.mu.Unlock()
	return chans.Await(ctx, becameIdle)
}

// whileOnlyWaiting is for a wait that survives a move to another node, until stop is called.
// Once nothing else of the run is at work, the run has passed any probation, and a shutdown
// moves it at once if that is safe: only the wait is lost.
func (run *Run) whileOnlyWaiting(w *Writer) (stop func()) {
	waiting, cancel := context.WithCancel(run.ctx)
	if run.endProbation != nil {
		go func() {
			if run.awaitIdle(waiting) {
				run.endProbation()
			}
		}()
	}
	unhook := context.AfterFunc(run.r.accepting, func() {
		if w.Task().Rerunnable && run.awaitIdle(waiting) && waiting.Err() == nil {
			_ = run.interrupt() // Finish reports it
		}
	})
	return func() { cancel(); unhook() }
}

func (s *openStep) busy() int {
	if s.running && s.inner == 0 {
		return 1
	}
	return 0
}
