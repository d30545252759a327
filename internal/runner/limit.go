package runner

import (
	"context"
	"slices"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/fair"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A limitQueue holds the tasks that wait here for a place under one cluster-wide limit. Once
// a task has its place it waits for a slot, and it keeps the place until it finishes.
// Runner.mu guards it.
type limitQueue struct {
	waiting fair.Queue[taskstore.Owner, *waitingTask]
	unwatch func()
	asking  bool // a goroutine is asking the store
	again   bool // a place may have come free since it last asked
}

// needsPlace is true until a task's first run.
func (w *waitingTask) needsPlace() bool {
	return w.task.LimitKey != "" && w.task.Attempt == 0 && !w.hasPlace
}

func (r *Runner) seekPlaceLocked(w *waitingTask) {
	key := w.task.LimitKey
	q := r.queue.limits[key]
	if q == nil {
		q = new(limitQueue)
		r.queue.limits[key] = q
		q.unwatch = r.Store.Notifier().WatchLimit(key, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.askForPlacesLocked(q)
		})
		defer r.askForPlacesLocked(q)
	}
	w.inLimitQueue = q.waiting.Push(w.owner, w)
	r.queue.awaitingPlace++
	r.shareLocked(w)
}

func (r *Runner) leaveLimitQueueLocked(w *waitingTask, served bool) {
	if w.inLimitQueue == nil {
		return
	}
	q := r.queue.limits[w.task.LimitKey]
	q.waiting.Remove(w.owner, w.inLimitQueue, served)
	w.inLimitQueue = nil
	r.queue.awaitingPlace--
	if q.waiting.Len() == 0 {
		q.unwatch()
		delete(r.queue.limits, w.task.LimitKey)
	}
}

func (r *Runner) askForPlacesLocked(q *limitQueue) {
	if q.again = true; !q.asking && r.phase == running {
		q.asking = true
		r.claiming.Go(func() { r.askForPlaces(q) })
	}
}

// askForPlaces asks for the task whose turn it is, until there is no place left.
func (r *Runner) askForPlaces(q *limitQueue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for q.again && q.waiting.Len() > 0 {
		q.again = false
		next := q.waiting.Next()
		r.mu.Unlock()
		ctx, cancel := r.withQueryTimeout(r.accepting)
		holders, err := r.Limiter.Acquire(ctx, next.task)
		cancel()
		r.mu.Lock()

		// Tasks other than next may have a place already, from a node that then died or had no slot.
		for _, id := range holders {
			if w := r.queue.tasks[id]; w != nil && w.inLimitQueue != nil {
				r.leaveLimitQueueLocked(w, true)
				w.hasPlace, q.again = true, true
				r.seekSlotLocked(w, 0)
			}
		}
		if err == nil && len(holders) < next.task.Limit && next.inLimitQueue != nil { // it has finished, or is gone
			r.removeLocked(next)
			q.again = true
		}
	}
	q.asking = false
}

// AwaitPlace is for a run whose task was stored with no limit, though its tool has one: the
// host's middleware asked a question before the handler was reached, or the limit is newer
// than the task. The run waits with no slot until the task has a place, or it is stopped.
func (run *Run) AwaitPlace(key string, limit int) {
	r, w := run.r, run.Writer()
	t := *w.Task()
	t.LimitKey, t.Limit = key, limit
	freed := make(chan struct{}, 1)
	defer r.Store.Notifier().WatchLimit(key, func() { chans.Nudge(freed) })()
	_ = run.Wait(run.ctx, func() error { // any error has stopped the run
		defer context.AfterFunc(r.accepting, func() { _ = run.interrupt() })() // Finish reports it
		for {
			holders, err := persist(run.ctx, r, func(ctx context.Context) ([]string, error) { return r.Limiter.Acquire(ctx, &t) })
			// If a place is free and the task was not given it, it has one under the key that an earlier run gave.
			if err != nil || slices.Contains(holders, t.ID) || len(holders) < limit || !chans.Await(run.ctx, freed) {
				return w.stopIfRejected(err)
			}
		}
	})
}

// shareLocked lets other nodes take a reserved task that has to wait, if its run is portable.
func (r *Runner) shareLocked(w *waitingTask) {
	if r.Portable && w.task.Reserved() {
		// If this fails, the task just waits here.
		r.claiming.Go(func() { _ = r.update(r.accepting, w.task.ID, taskstore.Unreserve{From: w.task.Holder()}) })
	}
}
