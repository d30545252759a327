package runner

import (
	"context"
	"iter"
	"sync"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Follow yields each of the tasks as given, and then its later revisions in
// order, until all have finished or been deleted, or ctx ends. A slow consumer
// skips revisions, but never a task's last: it costs one header per task.
func Follow(ctx context.Context, store taskstore.TaskStore, tasks ...*taskstore.Task) iter.Seq[*taskstore.Task] {
	return func(yield func(*taskstore.Task) bool) {
		f := &feed{ready: make(chan struct{}, 1)}
		for _, t := range tasks {
			e := &followed{}
			f.offer(e, t)
			if e.stop = func() {}; !t.Finished() {
				e.stop = store.Notifier().Watch(t, func(next *taskstore.Task) { f.offer(e, next) })
				defer e.stop()
				store.Notifier().Refresh(t.ID)
			}
		}
		for left := len(tasks); left > 0 && ctx.Err() == nil; {
			e, t := f.take()
			if e == nil {
				await(ctx, f.ready)
				continue
			}
			if t == nil || t.Finished() {
				e.stop()
				left--
			}
			if t != nil && !yield(t) {
				return
			}
		}
	}
}

type feed struct {
	ready chan struct{}

	mu    sync.Mutex
	queue []*followed
}

type followed struct {
	stop   func()
	latest *taskstore.Task // nil once deleted
	queued bool
	over   bool
}

func (f *feed) offer(e *followed, t *taskstore.Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if e.over || t != nil && e.latest != nil && t.Revision <= e.latest.Revision {
		return
	}
	e.latest, e.over = t, t == nil || t.Finished()
	if !e.queued {
		e.queued, f.queue = true, append(f.queue, e)
		nudge(f.ready)
	}
}

func (f *feed) take() (*followed, *taskstore.Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 {
		return nil, nil
	}
	e := f.queue[0]
	f.queue, e.queued = f.queue[1:], false
	return e, e.latest
}
