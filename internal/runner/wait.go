package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// SuspendAfter is the longest wait for which a tool that may be suspended keeps its goroutine.
const SuspendAfter = 5 * time.Second

// rounding is added to each wait. The store's time and the deadline are both rounded down to
// a millisecond, and no wait may end early.
const rounding = 2 * time.Millisecond

// Sleep waits until d has passed since the task first came to the named wait.
func (p *Pass) Sleep(ctx context.Context, name string, d time.Duration) error {
	_, err := p.wait(ctx, taskstore.Wait{Name: name}, d)
	return err
}

// Await returns the value of the named signal, or nil if d passes first.
func (p *Pass) Await(ctx context.Context, name string, d time.Duration) ([]byte, error) {
	return p.wait(ctx, taskstore.Wait{Name: name, Signal: true}, d)
}

func (p *Pass) wait(ctx context.Context, wait taskstore.Wait, d time.Duration) ([]byte, error) {
	e := record.Entry{Wait: wait.Name}
	if !p.setNameUsed(e.Key(), true) { // it would get the first one's deadline
		return nil, p.repeatedName(fmt.Errorf("this call has already had a wait named %q: give each wait its own name", wait.Name))
	}
	value, err := p.try(ctx, &e, func(j *journal) (value []byte, err error) {
		if wait.Until, err = p.deadline(ctx, j, wait, d); err == nil {
			value, err = p.run.awaitEnd(ctx, wait)
		}
		if errors.Is(err, errTooLong) {
			return nil, err
		}
		return value, p.opts.Explain(ctx, err)
	})
	if err != nil && errors.Is(context.Cause(p.run.ctx), ErrSuspended) {
		return nil, ErrSuspended
	}
	return value, err
}

var errTooLong = errors.New("would end after the task's maximum age")

// deadline returns when the wait ends. The first pass to come to the wait records that.
func (p *Pass) deadline(ctx context.Context, j *journal, wait taskstore.Wait, d time.Duration) (until int64, _ error) {
	run, e := p.run, record.Entry{Deadline: wait.Name, Signal: wait.Signal}
	if wait.Signal || !p.opts.InMemory { // only a task can be signalled
		if _, err := run.needTask(ctx); err != nil {
			return 0, err
		}
	}
	if _, err := p.commitFailures(j); err != nil {
		return 0, err
	}
	if recorded := j.find(try{key: e.Key()}); recorded != nil {
		return recorded.Until, nil
	}
	now := time.Now()
	expires := now.Add(p.opts.MaxAge)
	if w := run.Writer(); w != nil {
		t, err := w.confirm(run.ctx) // for the store's time
		if err != nil {
			return 0, err
		}
		now, expires = t.ReadAt, t.ExpiresAt
	}
	if left := expires.Sub(now); d >= left {
		return 0, fmt.Errorf("the wait %q of %v %w, which is %v away", wait.Name, d, errTooLong, left.Round(time.Second))
	}
	e.At, e.Until = now.UnixMilli(), now.Add(max(d, 0)+rounding).UnixMilli()
	wait.Until = e.Until
	return e.Until, j.addBeginning(&wait, e)
}

// now is the store's time, or a moment before it. With no task it is this machine's.
func (run *Run) now() time.Time {
	if w := run.Writer(); w != nil {
		return w.now()
	}
	return time.Now()
}

// awaitEnd returns the signal's value, or nil at the deadline.
func (run *Run) awaitEnd(ctx context.Context, wait taskstore.Wait) ([]byte, error) {
	w := run.Writer()
	settled := func(t *taskstore.Task) bool {
		came, timedOut := t.Signalled(wait.Name)
		return wait.Signal && (came || timedOut)
	}
	if left := time.UnixMilli(wait.Until).Sub(run.now()); left > 0 && (w == nil || !settled(w.Task())) {
		err := run.Wait(ctx, func() error {
			ctx, cancel := run.bind(ctx)
			defer cancel()
			waiting, cancel := context.WithTimeout(ctx, left)
			defer cancel()
			if w == nil {
				<-waiting.Done()
				return ctx.Err()
			}
			run.flushReports(run.ctx)
			defer run.whileOnlyWaiting(w)()
			// A replay would have neither the step that it is inside, nor the handler's own deadline.
			if own, has := ctx.Deadline(); left > SuspendAfter+rounding && run.tool.Suspends && stepIn(ctx) == nil && (!has || time.Until(own) > left) {
				defer run.offerToSuspend(waiting, wait)()
			}
			if w.await(waiting, settled) == nil {
				return nil
			}
			return ctx.Err()
		})
		if err != nil {
			return nil, err
		}
	}
	if !wait.Signal {
		return nil, nil
	}

	if !settled(w.Task()) {
		if err := w.write(run.ctx, taskstore.TimeOut{By: w.holder, Name: wait.Name}); err != nil {
			return nil, err
		}
	}
	if came, _ := w.Task().Signalled(wait.Name); !came {
		return nil, nil
	}
	part := taskstore.SignalPart(wait.Name)
	parts, err := run.readCached(run.ctx, part)
	if err == nil && parts[part] == nil {
		err = errDeleted
	}
	return parts[part], err
}

// A run is suspended only once nothing of it has begun or ended for a moment. Another of its
// goroutines may be just about to take a step, and would otherwise never get to.
var suspendBackoff = backoff.Policy{First: 100 * time.Millisecond, Max: time.Second}

// offerToSuspend suspends the run if, before ctx ends, it is doing nothing but such waits.
func (run *Run) offerToSuspend(ctx context.Context, wait taskstore.Wait) (withdraw func()) {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.longWaits == nil {
		run.longWaits = map[*taskstore.Wait]bool{}
	}
	run.longWaits[&wait] = true
	go func(seen int) {
		for n, done := 0, false; !done && chans.Sleep(ctx, suspendBackoff.Exact(n)); n++ {
			seen, done = run.suspendIfIdle(seen)
		}
	}(run.activity)
	return func() {
		run.mu.Lock()
		defer run.mu.Unlock()
		delete(run.longWaits, &wait)
	}
}

// suspendIfIdle suspends a run that has only long waits, if its count of activity is still the
// one last seen. It returns the present count.
func (run *Run) suspendIfIdle(seen int) (activity int, ended bool) {
	run.ending.LockWithoutCancel()
	defer run.ending.Unlock()
	run.mu.Lock()
	activity, ended = run.activity, run.ended || run.ctx.Err() != nil
	if ended || activity != seen || run.openSteps > 0 || run.waits == 0 || run.waits != len(run.longWaits) {
		run.mu.Unlock()
		return activity, ended
	}
	w := run.writer
	suspend := taskstore.Suspend{By: w.holder}
	for wait := range run.longWaits {
		if until := time.UnixMilli(wait.Until); suspend.Until.IsZero() || until.Before(suspend.Until) {
			suspend.Until = until
		}
		if wait.Signal {
			suspend.Signals = append(suspend.Signals, wait.Name)
		}
	}
	run.ended = true
	run.stop(ErrSuspended) // under the lock, so that no step begins
	run.mu.Unlock()

	run.endErr = run.writeLast(w, suspend, nil)
	return activity, true
}
