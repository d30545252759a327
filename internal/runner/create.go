package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// createTimeout is how long a caller waits to hear that its task is stored.
const createTimeout = 20 * time.Second

var errSealed = fmt.Errorf("the call has ended: %w", context.Canceled)

// Create stores the task before any of its work. If there is a slot, this run goes on
// with it. Otherwise this run is stopped, and later readies another when there is one.
func (run *Run) Create(later Preparer) (err error) {
	// The write has a goroutine of its own. It needs a large stack, which this one would
	// keep for as long as its tool runs.
	panicked := make(chan any)
	go func() {
		defer func() { panicked <- recover() }()
		err = run.create(false, later)
	}()
	if p := <-panicked; p != nil {
		panic(p) // here, where it is contained
	}
	return err
}

// Promote stores the task of a run that is under way, with its journal, unless it has
// one. It does not wait out an outage. For a sealed run its error is a [context.Canceled].
func (run *Run) Promote() error { return run.create(true, nil) }

// needTask is Promote for work that cannot go on without its task.
func (run *Run) needTask(ctx context.Context) (*Writer, error) {
	if w := run.Writer(); w != nil {
		return w, nil
	}
	ctx, cancel := run.bind(ctx)
	defer cancel()
	w, err := RetryStore(ctx, func() (*Writer, error) {
		err := run.Promote()
		return run.Writer(), err
	})
	if w == nil && err == nil {
		err = errNotHeld
	}
	return w, err
}

func (run *Run) create(underWay bool, later Preparer) error {
	run.storing.LockWithoutCancel()
	defer run.storing.Unlock()
	if run.Task() != nil {
		return nil
	}
	n, err := run.newTask(underWay, true)
	if err != nil {
		return permanent{err}
	}
	if n.Node != "" {
		if _, err = run.insertHeld(n); err != nil {
			run.r.keepRequest(n.ID, run.tool, later, err)
		}
		return err
	}
	t, err := run.r.reserve(n.ID, run.tool, later, func(node string) (*taskstore.Task, error) {
		if node != "" && !run.r.Portable {
			n.Node, n.Reserved = node, true
		}
		return run.insert(context.Background(), n)
	})
	if err == nil {
		run.attach(t, nil)
	}
	return err
}

// insertHeld creates a task that this run holds from the start. The run must be registered.
func (run *Run) insertHeld(n taskstore.NewTask) (*taskstore.Task, error) {
	t, err := run.insert(run.r.alive, n) // Shutdown waits for this write
	if run.r.noteReply(attempt{n.ID, 1}, err); err != nil {
		return nil, err
	}
	var w *Writer
	if t.ID == n.ID { // otherwise t is an earlier task with the same idempotency key
		w = newWriter(run.r.Store, t, taskstore.Holder{Node: n.Node, Attempt: 1}, run.stop, run.r.Store.Notifier().WatchNew)
	}
	run.attach(t, w)
	return t, nil
}

func (run *Run) newTask(underWay, mayStart bool) (taskstore.NewTask, error) {
	if run.describe == nil {
		return taskstore.NewTask{}, errSealed
	}
	n, err := run.describe()
	if err != nil {
		return n, err
	}
	n.ID, n.Service, n.Owner, n.Tool = run.id, run.r.Service, run.owner, run.tool.Name
	n.Rerunnable, n.Promoted, n.Journal = run.tool.Rerunnable, underWay, run.unstored
	switch {
	case underWay:
		n.Node = run.r.id
		return n, run.r.register(run, attempt{n.ID, 1}, draining)
	case run.r.currentPhase() == unstarted:
		return n, ErrNotStarted
	case mayStart && n.LimitKey == "" && run.TryStart():
		n.Node = run.r.id
	}
	return n, nil
}

func (run *Run) insert(parent context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	ctx, cancel := context.WithTimeout(parent, createTimeout)
	defer cancel()
	t, err := retryBriefly(ctx, func() (*taskstore.Task, error) {
		t, err := run.r.Store.Create(ctx, n)
		if err != nil || t.ID != n.ID || t.Entries >= len(n.Journal) {
			return t, err
		}
		// An earlier create was committed after all, when the journal was shorter.
		rest := taskstore.Record{By: taskstore.Holder{Node: n.Node, Attempt: 1}, First: t.Entries + 1, Entries: n.Journal[t.Entries:]}
		return run.r.Store.Update(ctx, run.r.scope, n.ID, rest)
	})
	if err != nil && parent.Err() != nil {
		return nil, permanent{ErrShutdown}
	}
	return t, err
}

// claim gives the run a task that is queued, or reserved for this node.
func (run *Run) claim(waiting *taskstore.Task) error {
	run.storing.LockWithoutCancel()
	defer run.storing.Unlock()
	holder := taskstore.Holder{Node: run.r.id, Attempt: waiting.Attempt + 1}
	if err := run.r.register(run, attempt{run.id, holder.Attempt}, running); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(run.r.alive, createTimeout)
	defer cancel()
	t, err := run.r.Store.Update(ctx, run.r.scope, run.id, taskstore.Claim{By: holder, Rerunnable: run.tool.Rerunnable})
	if run.r.noteReply(attempt{run.id, holder.Attempt}, err); err == nil {
		run.r.parts.noteClaim(t)
		run.attach(t, NewWriter(run.r.Store, t, holder, run.stop))
	}
	return err
}

// attach gives the run its task. With no writer, the work is another run's to do.
func (run *Run) attach(t *taskstore.Task, w *Writer) {
	run.describe, run.unstored = nil, nil
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.task, run.writer = t, w; w == nil {
		run.stop(errNotHeld)
	} else {
		w.node = run.r
	}
	run.scheduleReportsLocked()
	close(run.stored)
}

// Seal reports whether the run has a task, and sees to it that a run with none never gets one.
func (run *Run) Seal() (stored bool) {
	run.storing.LockWithoutCancel()
	defer run.storing.Unlock()
	run.describe = nil
	return run.Task() != nil
}

// StopUnlessStored stops a run whose caller has gone, unless it has a task.
func (run *Run) StopUnlessStored(cause error) (stored bool) {
	if stored = run.Seal(); !stored {
		run.stop(cause)
	}
	return stored
}

// Repeats reports whether the run's task was made by an earlier call with the same
// idempotency key. It may be asked once the run has a task.
func (run *Run) Repeats() bool { return run.Task().ID != run.id }
