package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Finish ends the run. If it still holds a task, and was not stopped, the change that
// outcome gives is written, however long that takes. outcome may be nil for a run that
// never held one.
//
// If that change only delays the task, next readies the run that follows, on this node.
// With nil, the task is queued for any node.
func (run *Run) Finish(outcome func(by taskstore.Holder) taskstore.Change, next Preparer) {
	err := run.end(next, func(w *Writer) taskstore.Change { return outcome(w.holder) })
	if err != nil {
		run.r.Logger.Error("mcptasks: a run's end could not be stored", "error", err)
	}
	if w := run.Writer(); w != nil {
		w.Close()
		lostWrites := errors.Is(context.Cause(run.ctx), errWritesLost)
		if lostWrites || w.Task().Finished() {
			run.r.parts.forget(w.id)
		}
		if lostWrites {
			defer chans.Nudge(run.r.reconcileNow) // which recovers the task, once it has no run
		}
	}
	run.stop(errNotHeld)
	run.mu.Lock()
	run.releaseSlotLocked()
	run.mu.Unlock()
	run.r.unregister(run)
}

// end writes the run's last change, unless it has been stopped or has no task.
// Only the first call counts, and every call returns once that write is over. So
// a run stays registered, and its task safe from reconcile, until then.
func (run *Run) end(next Preparer, last func(*Writer) taskstore.Change) error {
	run.Seal()
	run.ending.LockWithoutCancel()
	defer run.ending.Unlock()
	run.mu.Lock()
	first, w := !run.ended, run.writer
	run.ended = true
	run.mu.Unlock()
	switch fatal := run.FatalError(); {
	case !first || w == nil:
	case fatal != nil:
		run.endErr = run.writeLast(w, taskstore.Fail{By: w.holder, Reason: fatal.Error()}, nil)
	case run.ctx.Err() == nil:
		run.endErr = run.writeLast(w, last(w), next)
	}
	return run.endErr
}

func (run *Run) writeLast(w *Writer, c taskstore.Change, next Preparer) error {
	r := run.r
	run.flushReports(r.alive)
	switch c.(type) {
	case taskstore.Park, taskstore.Suspend, taskstore.Release:
		// Before the write, which the next run may follow at once.
		run.cacheJournal()
		r.parts.noteEnd(w.Task())
	}
	if delayOf(c) == 0 {
		next = nil
	}
	_, err := r.reserve(w.id, run.tool, next, func(node string) (*taskstore.Task, error) {
		if node != "" {
			c = reserving(c)
		}
		err := w.write(r.alive, c)
		return w.Task(), err
	})
	if errors.Is(err, errRejected) || taskstore.Refused(err) && !errors.Is(err, ErrStopped) {
		err = w.write(r.alive, taskstore.Fail{By: w.holder, Reason: err.Error()})
	}
	if errors.Is(err, errRejected) || err != nil && !errors.Is(err, ErrStopped) {
		return fmt.Errorf("ending task %s: %w", w.id, err) // reconcile, or else another node, recovers it
	}
	return nil
}

// delayOf returns how long c makes a task wait before it runs again by itself, or 0.
func delayOf(c taskstore.Change) time.Duration {
	switch c := c.(type) {
	case taskstore.Park:
		return c.Delay
	case taskstore.Release:
		return c.Delay
	}
	return 0
}

// reserving returns a change that has a delay, made to reserve the task for its node.
func reserving(c taskstore.Change) taskstore.Change {
	if park, ok := c.(taskstore.Park); ok {
		park.Reserve = true
		return park
	}
	release := c.(taskstore.Release)
	release.Reserve = true
	return release
}
