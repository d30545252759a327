package service

import (
	"bytes"
	"context"
	"iter"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Follow yields the revisions of the tasks, from the given ones on, until all have
// finished, or ctx ends. See [Feed].
func (s *Service) Follow(ctx context.Context, tasks ...*taskstore.Task) iter.Seq[*taskstore.Task] {
	return func(yield func(*taskstore.Task) bool) {
		f := s.NewFeed()
		defer f.Close()
		more := true
		for _, t := range tasks {
			f.Add(t, func(t *taskstore.Task) { more = yield(t) })
		}
		for alive := true; alive && more && f.following(); {
			alive = f.Deliver(ctx)
		}
	}
}

// Wait returns a task once it has finished or needs input.
func (o Tasks) Wait(ctx context.Context, id string) (*taskstore.Task, error) {
	if t := o.s.Node().AwaitResult(ctx, o.scope, id); t != nil && t.Hidden == o.hidden {
		return t, nil
	}
	t, err := o.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	for t := range o.s.Follow(ctx, t) {
		if t.Status != taskstore.Working {
			return t, CheckFound(t)
		}
	}
	return nil, ctx.Err()
}

// A Feed delivers the revisions of many tasks, each task's in order. A slow consumer
// skips revisions, but never a task's last, and costs one header per task.
type Feed struct {
	store taskstore.TaskStore
	ready chan struct{}

	mu       sync.Mutex
	followed map[*followed]func() // to what ends its watch; nil once closed
	queue    []*followed
}

type followed struct {
	deliver func(*taskstore.Task)
	latest  *taskstore.Task
	queued  bool
	over    bool
}

// NewFeed returns an empty feed, which must be closed.
func (s *Service) NewFeed() *Feed {
	return &Feed{store: s.store, ready: make(chan struct{}, 1), followed: map[*followed]func(){}}
}

// Add follows a task from t on, until it finishes. One that vanishes is given as failed.
func (f *Feed) Add(t *taskstore.Task, deliver func(*taskstore.Task)) {
	e, unwatch := &followed{deliver: deliver, latest: t, over: t.Finished(), queued: true}, func() {}
	if !t.Finished() {
		unwatch = f.store.Notifier().Watch(t, func(next *taskstore.Task) { f.offer(e, next) })
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.followed == nil {
		unwatch()
		return
	}
	f.followed[e], f.queue = unwatch, append(f.queue, e)
	chans.Nudge(f.ready)
}

// Deliver waits for one change and passes it on, or returns false once ctx has
// ended. One goroutine at a time may call it.
func (f *Feed) Deliver(ctx context.Context) bool {
	for ctx.Err() == nil {
		if e, t := f.take(); e != nil {
			e.deliver(t)
			return true
		}
		chans.Await(ctx, f.ready)
	}
	return false
}

// Close ends every watch.
func (f *Feed) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, unwatch := range f.followed {
		unwatch()
	}
	f.followed, f.queue = nil, nil
}

func (f *Feed) following() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.followed) > 0
}

func (f *Feed) offer(e *followed, t *taskstore.Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if e.over || t != nil && !t.Supersedes(e.latest) {
		return
	}
	if t == nil {
		t = vanished(e.latest)
	}
	// Outcomes must not pile up in memory while the consumer is behind. It loads them when it needs them.
	if len(f.queue) > 1 && t.Outcome != nil && CheckFound(t) == nil {
		t = new(*t)
		t.Outcome = nil
	}
	e.latest, e.over = t, t.Finished()
	if !e.queued && f.followed != nil {
		e.queued, f.queue = true, append(f.queue, e)
		chans.Nudge(f.ready)
	}
}

// vanished returns the last that is said of a task that was deleted, or lost in a failover.
func vanished(t *taskstore.Task) *taskstore.Task {
	gone := *t
	gone.Status, gone.Open, gone.Node, gone.RunAt = taskstore.Failed, nil, "", time.Time{}
	gone.Outcome, gone.Message = vanishedOutcome, vanishedMessage
	return &gone
}

var vanishedOutcome, vanishedMessage = record.EncodeError(wire.InvalidParams(wire.TaskNotFound))

// CheckFound returns [taskstore.ErrNotFound] for a task that a feed gave as failed because it
// had vanished. It is for whoever can answer with an error, as a poll would.
func CheckFound(t *taskstore.Task) error {
	if bytes.Equal(t.Outcome, vanishedOutcome) {
		return taskstore.ErrNotFound
	}
	return nil
}

func (f *Feed) take() (*followed, *taskstore.Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 {
		return nil, nil
	}
	e := f.queue[0]
	f.queue, e.queued = f.queue[1:], false
	if e.over {
		f.followed[e]()
		delete(f.followed, e)
	}
	return e, e.latest
}
