package runner

import (
	"context"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Submit stores a task that any node may run, in tx if that is set. This run is stopped, and
// if the task comes to run on this node, later readies another.
func (run *Run) Submit(ctx context.Context, tx taskstore.Transaction, later Preparer) error {
	run.storing.LockWithoutCancel()
	defer run.storing.Unlock()
	n, err := run.newTask(false, false)
	if err != nil {
		return err
	}
	var t *taskstore.Task
	switch {
	case tx != nil:
		t, err = tx.Create(ctx, n)
	case !n.RunAt.IsZero():
		t, err = run.insert(context.Background(), n) // the claimer finds it when it is due, so it takes no memory until then
	default:
		t, err = run.startOrQueue(n, later)
	}
	if err == nil {
		run.attach(t, nil)
	}
	return err
}

// startOrQueue creates the task as claimed by this node if it can run here at once, which
// saves the read and the write of a claim.
func (run *Run) startOrQueue(n taskstore.NewTask, later Preparer) (*taskstore.Task, error) {
	next, work := run.successor(n, later)
	if next == nil {
		return run.r.reserve(n.ID, run.tool, later, func(string) (*taskstore.Task, error) { return run.insert(context.Background(), n) })
	}
	n.Node, n.Rerunnable = run.r.id, work.Tool.Rerunnable
	defer func() { // even if the store panics, or else the slot is lost and Shutdown never returns
		next.storing.Unlock()
		if next.Writer() == nil {
			next.Finish(nil, nil)
		} else {
			go work.Execute(next)
		}
	}()
	return next.insertHeld(n)
}

// successor returns the run that is to do the new task's work, with a slot, or nil if that cannot
// start now. The caller must unlock its storing, which makes Shutdown wait until the task is created.
func (run *Run) successor(n taskstore.NewTask, later Preparer) (*Run, *Work) {
	r := run.r
	if n.LimitKey != "" || r.AcceptOnly || r.slots.available(n.Tool) == 0 {
		return nil, nil
	}
	ctx, cancel := r.withPrepareTimeout()
	defer cancel()
	work := later(ctx, &taskstore.Task{ID: n.ID, Service: n.Service, Owner: n.Owner, Tool: n.Tool}, n.Call)
	if work == nil {
		return nil, nil
	}
	next := r.newRun(n.ID, work.Tool, n.Owner, nil)
	next.storing.LockWithoutCancel()
	if !next.TryStart() {
		next.storing.Unlock()
		next.Finish(nil, nil)
		return nil, nil
	}
	return next, work
}

// resultPatience is how long AwaitResult may put off a read of the store, and so the news of a
// change that another node has made.
const resultPatience = 50 * time.Millisecond

// AwaitResult returns the task if its first run is under way here, and completes it within
// resultPatience. So waiting for a quick task takes no read of the store. Otherwise it returns nil.
func (r *Runner) AwaitResult(ctx context.Context, scope taskstore.Scope, id string) *taskstore.Task {
	r.mu.Lock()
	run := r.runs[attempt{id, 1}]
	r.mu.Unlock()
	if run == nil {
		return nil
	}
	run.mu.Lock()
	w, ended := run.writer, run.ended
	run.mu.Unlock()
	// A result that is being written may be committed already, and since have been deleted.
	if w == nil || ended || !scope.Contains(w.Task()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, resultPatience)
	defer cancel()
	if w.await(ctx, func(t *taskstore.Task) bool { return t.Status != taskstore.Working }) != nil {
		return nil
	}
	if t := w.Task(); t.Status == taskstore.Completed {
		return t
	}
	return nil
}
