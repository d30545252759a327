package runner

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// How long Shutdown may take past its deadline: to write, and then for the
// handlers that it stopped to return.
const (
	handOverTimeout = 5 * time.Second
	unwindTimeout   = time.Second
)

// Shutdown takes no more work, queues its reserved tasks for other nodes, and lets runs
// finish until ctx ends. Then it queues the re-runnable ones too, and fails the rest.
// Of several calls, the earliest deadline counts.
func (r *Runner) Shutdown(ctx context.Context) error {
	defer context.AfterFunc(ctx, r.endGrace)()
	r.transition.LockWithoutCancel()
	defer r.transition.Unlock()
	defer r.stopAll()
	if r.currentPhase() != running {
		r.setPhase(stopped)
		return nil
	}
	r.setPhase(draining)
	r.stopAccepting()
	r.clearQueue()
	r.awaitRuns(r.grace)
	r.setPhase(stopped)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverTimeout)
	defer cancel()
	context.AfterFunc(ctx, r.stopAll)
	err := errors.Join(each(r.currentRuns(), (*Run).interrupt)...)
	unwinding, cancel := context.WithTimeout(ctx, unwindTimeout)
	defer cancel()
	r.awaitRuns(unwinding)

	r.claiming.Wait()
	r.stopAll()
	r.loops.Wait()
	// A claim or create cut off just now may have left a task here that never ran.
	r.reconcile(ctx)
	if r.leasing.Lock(ctx) == nil {
		defer r.leasing.Unlock()
	}
	// Ending the lease lets other nodes see at once to whatever is left.
	err = errors.Join(err, r.Store.Renew(ctx, taskstore.Node{ID: r.id, Service: r.Service}, 0))
	r.Store.Notifier().Flush(ctx)
	return err
}

func (r *Runner) currentRuns() []*Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.runs))
}

func (r *Runner) awaitRuns(ctx context.Context) {
	for {
		r.mu.Lock()
		left := len(r.runs)
		r.mu.Unlock()
		if left == 0 || !chans.Await(ctx, r.runEnded) {
			return
		}
	}
}

// interrupt stops the run for a shutdown, and hands its task over or fails it. A
// run with no task goes on, as any plain call would.
func (run *Run) interrupt() error {
	if !run.Seal() {
		return nil
	}
	return run.end(nil, func(w *Writer) taskstore.Change {
		run.stop(ErrShutdown)
		if !run.Begun() || w.Task().Rerunnable {
			return taskstore.Release{By: w.holder}
		}
		return taskstore.Fail{By: w.holder, Reason: "The server shut down while the tool was running. It may have run in part, and is not safe to run again."}
	})
}
