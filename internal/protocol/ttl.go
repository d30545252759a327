package protocol

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	// minRenewal keeps a retention of a few milliseconds from flooding a listener.
	minRenewal = 50 * time.Millisecond
	// maxLookups is how long one pass of renewals may wait for the store.
	maxLookups = 5 * time.Second
)

// A ttlRenewer keeps the TTLs that one listener has heard from running out. An unfinished
// task's TTL reaches only a retention past the moment that it was sent, and a client may
// give the task up after that. So a quiet task is sent again after a third of that time,
// which allows for one lost notification.
type ttlRenewer struct {
	mu    sync.Mutex           // held while sending, so that a renewal never overtakes a change
	ctx   context.Context      // nil once it has stopped
	sent  map[string]*sentTask // the unfinished tasks, by ID
	timer *time.Timer          // nil unless a renewal is due
	due   time.Time
}

// A sentTask is an unfinished task that the listener has heard of.
type sentTask struct {
	task     *taskstore.Task // its latest revision
	received time.Time       // when that came
	at       time.Time       // when the listener last heard its TTL
	owner    taskGetter
	send     func(*taskstore.Task)
}

// A taskGetter reads one owner's tasks.
type taskGetter interface {
	Get(ctx context.Context, id string) (*taskstore.Task, error)
}

func (s *sentTask) interval() time.Duration { return max(s.task.Retention/3, minRenewal) }

func newTTLRenewer(ctx context.Context) *ttlRenewer {
	return &ttlRenewer{ctx: ctx, sent: map[string]*sentTask{}}
}

// tell calls send with t, and again whenever t's TTL needs renewing.
func (r *ttlRenewer) tell(owner taskGetter, t *taskstore.Task, send func(*taskstore.Task)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sent, t.ID)
	r.keep(owner, t, send)
	send(t)
}

// note is tell for a revision that is not worth a notification before the next renewal.
func (r *ttlRenewer) note(owner taskGetter, t *taskstore.Task, send func(*taskstore.Task)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keep(owner, t, send)
}

func (r *ttlRenewer) keep(owner taskGetter, t *taskstore.Task, send func(*taskstore.Task)) {
	if t.Finished() {
		return
	}
	now := time.Now()
	if s := r.sent[t.ID]; s != nil {
		s.task, s.received = t, now
		return
	}
	s := &sentTask{task: t, received: now, at: now, owner: owner, send: send}
	r.sent[t.ID] = s
	r.schedule(s)
}

// stop returns once nothing more will be sent. The renewer must not be used again.
func (r *ttlRenewer) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if clear(r.sent); r.timer != nil {
		r.timer.Stop()
	}
	// Go may keep a stopped timer, and so r, until it would have fired, which is hours away by
	// default. The context would keep the listener's request, session and server for that long.
	r.ctx = nil
}

func (r *ttlRenewer) schedule(s *sentTask) {
	due := s.at.Add(s.interval())
	if r.timer == nil {
		r.timer, r.due = time.AfterFunc(time.Until(due), r.renew), due
	} else if due.Before(r.due) && r.timer.Stop() {
		r.timer.Reset(time.Until(due))
		r.due = due
	}
}

// renew also takes the tasks that are nearly due, so that many tasks need few passes.
func (r *ttlRenewer) renew() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = nil
	shortest := 3 * maxLookups
	for _, s := range r.sent {
		shortest = min(shortest, s.interval())
	}
	deadline := time.Now().Add(shortest / 3)
	for id, s := range r.sent {
		if time.Since(s.at) >= s.interval()/4*3 {
			if r.ctx.Err() != nil || r.deleted(s, deadline) {
				delete(r.sent, id)
				continue
			}
			aged := *s.task
			aged.ReadAt, s.at = aged.ReadAt.Add(time.Since(s.received)), time.Now()
			s.send(&aged)
		}
		r.schedule(s)
	}
}

// deleted asks the store, since a feed says nothing of a deletion. A store that is slow
// or down must not hold up the renewal, so its task is taken to exist.
func (r *ttlRenewer) deleted(s *sentTask, deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(r.ctx, deadline)
	defer cancel()
	_, err := s.owner.Get(ctx, s.task.ID)
	return errors.Is(err, taskstore.ErrNotFound)
}
