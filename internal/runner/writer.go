package runner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Writer writes one task for its holder, and stops the work once that has lost it.
type Writer struct {
	store   taskstore.TaskStore
	id      string
	holder  taskstore.Holder
	stop    context.CancelCauseFunc
	unwatch func()
	node    *Runner // nil for outside work

	mu      sync.Mutex
	task    *taskstore.Task // the latest known
	readAt  int64           // the store's latest known time, in Unix nanoseconds
	heardAt time.Time       // when that was heard
	changed chan struct{}   // closed at the next revision; nil if nobody waits
}

// NewWriter watches t until Close, and calls stop once the holder does not hold it.
func NewWriter(store taskstore.TaskStore, t *taskstore.Task, holder taskstore.Holder, stop context.CancelCauseFunc) *Writer {
	return newWriter(store, t, holder, stop, store.Notifier().Watch)
}

type watchFunc func(*taskstore.Task, func(*taskstore.Task)) (stop func())

func newWriter(store taskstore.TaskStore, t *taskstore.Task, holder taskstore.Holder, stop context.CancelCauseFunc, watch watchFunc) *Writer {
	w := &Writer{store: store, id: t.ID, holder: holder, stop: stop, task: t}
	w.unwatch = watch(t, w.observe)
	w.observe(t)
	return w
}

// Close ends the watch.
func (w *Writer) Close() { w.unwatch() }

// Task returns the latest known revision.
func (w *Writer) Task() *taskstore.Task {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.task
}

func (w *Writer) observe(t *taskstore.Task) {
	if t == nil {
		w.stop(errDeleted)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if readAt := t.ReadAt.UnixNano(); readAt > w.readAt {
		w.readAt, w.heardAt = readAt, time.Now()
	}
	if t != w.task && !t.Supersedes(w.task) {
		return // late news, perhaps from before this attempt began
	}
	if !w.holder.Holds(t) {
		w.stop(WhyStopped(t))
	} else if lacksWrites(t, w.task) {
		w.stop(errWritesLost)
	}
	if w.task = t; w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// lacksWrites reports whether t, after a failover, lacks something that the work relies on.
// Lost progress does not matter.
func lacksWrites(t, known *taskstore.Task) bool {
	reopened := func(n int) bool { return n <= known.Asked && !slices.Contains(known.Open, n) }
	return t.Entries < known.Entries || t.Output < known.Output || len(t.Signals) < len(known.Signals) ||
		t.Asked < known.Asked || known.HandedOff && !t.HandedOff || slices.ContainsFunc(t.Open, reopened)
}

// await waits until the task is as wanted.
func (w *Writer) await(ctx context.Context, wanted func(*taskstore.Task) bool) error {
	for {
		w.mu.Lock()
		if w.changed == nil {
			w.changed = make(chan struct{})
		}
		t, changed := w.task, w.changed
		w.mu.Unlock()
		if wanted(t) {
			return nil
		}
		if !chans.Await(ctx, changed) {
			return ctx.Err()
		}
	}
}

// scope names the owner, so that the store can share out its writes among owners.
func (w *Writer) scope() taskstore.Scope {
	t := w.Task()
	return taskstore.OwnedBy(t.Service, t.Owner)
}

// write applies c, waiting out any outage.
func (w *Writer) write(ctx context.Context, c taskstore.Change) error {
	return w.stopIfRejected(w.tryWrite(ctx, c))
}

// tryWrite is write for a change that the run can do without.
func (w *Writer) tryWrite(ctx context.Context, c taskstore.Change) error {
	t, err := persist(ctx, w.node, func(ctx context.Context) (*taskstore.Task, error) { return w.store.Update(ctx, w.scope(), w.id, c) })
	if _, records := c.(taskstore.Record); records && errors.Is(err, taskstore.ErrConflict) {
		w.stop(errWritesLost) // the journal is shorter than this run has made it
		return errWritesLost
	}
	if err = AsStopped(err); err == nil {
		w.observe(t)
	} else if errors.Is(err, ErrStopped) {
		// The refusal does not say what became of the task, and the work's cause should.
		if w.holder.Holds(w.Task()) {
			if t, readErr := w.store.Get(ctx, w.scope(), w.id); readErr == nil {
				w.observe(t)
			}
		}
		w.stop(err)
	}
	return err
}

// confirm reads the task afresh, and fails unless the holder holds it.
func (w *Writer) confirm(ctx context.Context) (*taskstore.Task, error) {
	t, err := persist(ctx, w.node, func(ctx context.Context) (*taskstore.Task, error) { return w.store.Get(ctx, w.scope(), w.id) })
	if errors.Is(err, taskstore.ErrNotFound) {
		w.observe(nil)
		return nil, errDeleted
	} else if err != nil {
		return nil, w.stopIfRejected(err)
	}
	if w.observe(t); !w.holder.Holds(t) {
		return nil, WhyStopped(t)
	}
	return t, nil
}

// now is the store's time as last heard, carried forward. So it is never ahead.
func (w *Writer) now() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Unix(0, w.readAt).Add(time.Since(w.heardAt))
}

// Parts loads parts of the task, waiting out any outage.
func (w *Writer) Parts(ctx context.Context, names ...string) (map[string][]byte, error) {
	parts, err := persist(ctx, w.node, func(ctx context.Context) (map[string][]byte, error) { return w.store.Parts(ctx, w.Task(), names...) })
	return parts, w.stopIfRejected(err)
}

func (w *Writer) stopIfRejected(err error) error {
	if errors.Is(err, errRejected) {
		w.stop(errRejected)
	}
	return err
}
