package sameoutcome

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskserver"
)

// This file has the operations that wait or write output: each as a program has it, then
// for the reference, and then for the real handler.

// A wait is a sleep, or a wait for a signal.
type wait struct {
	name string
	kind waitKind
	long bool // enough for a suspension
}

type waitKind string

const (
	sleeping  waitKind = "sleep"
	signalled waitKind = "await a signal that comes"
	timingOut waitKind = "await a signal that never comes"
)

func (w wait) String() string { return fmt.Sprintf("%s %s long=%t", w.kind, w.name, w.long) }

func (w wait) run(ctx context.Context, f *frame) error {
	var during point
	if f.scope == "" { // inside a step, a move here would be the same as one midway through the step
		during = pausePoint(w.name)
	}
	w.name = f.prefix + w.name
	value, err := f.wait(ctx, w, during)
	if err == nil && w.kind != sleeping {
		f.learn(w.name, value)
	}
	return err
}

func (r *reference) wait(ctx context.Context, w wait, during point) (string, error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if r.commitFailures(); during != (point{}) {
		r.note(during)
	}
	if w.kind == signalled {
		return "signal for " + w.name, nil
	}
	return "timeout", nil
}

func (l *liveLibrary) wait(ctx context.Context, w wait, during point) (value string, err error) {
	c := l.node.cluster
	d := c.pace.waitOf(w.long)
	if err := errors.Join(ctx.Err(), l.node.crashError()); err != nil {
		return "", err
	}
	if w.kind == signalled {
		if err := l.arrangeSignal(ctx, w.name, d); err != nil {
			return "", err
		}
	}
	if during != (point{}) && c.claimMove(during) {
		time.AfterFunc(d/8, func() { c.move(l.node) }) // a long one has been suspended by then
	}

	began, _ := c.waitsBegan.LoadOrStore(w.name, time.Now())
	switch w.kind {
	case sleeping:
		err = taskserver.Sleep(ctx, w.name, d)
	case signalled:
		value, err = taskserver.Await[string](ctx, w.name, c.pace.patience)
	case timingOut:
		if value, err = taskserver.Await[string](ctx, w.name, d); errors.Is(err, taskserver.ErrSignalTimeout) {
			value, err = "timeout", nil
		}
	}
	if err == nil && w.kind != signalled && time.Since(began.(time.Time)) < d {
		c.world.complain("%s ended early", w.name)
	}
	return value, err
}

// arrangeSignal has another process send the signal, once, after a delay.
func (l *liveLibrary) arrangeSignal(ctx context.Context, name string, delay time.Duration) error {
	c := l.node.cluster
	id, err := taskserver.EnsureTask(ctx)
	if err != nil {
		return err
	}
	if _, arranged := c.signals.LoadOrStore(name, true); !arranged {
		time.AfterFunc(delay, func() {
			if err := c.outsider.Signal(context.WithoutCancel(ctx), id, name, "signal for "+name); err != nil {
				c.world.complain("the signal %s was refused: %v", name, err)
			}
		})
	}
	return nil
}

// A retried step is one that the library tries again. Its first executions fail as listed.
type retried struct {
	name  string
	fails []failure
	tries int
	long  bool // of the waits between them
}

func (s retried) String() string {
	return fmt.Sprintf("retried step %s fails=%v tries=%d long=%t", s.name, s.fails, s.tries, s.long)
}

func (s retried) run(ctx context.Context, f *frame) error {
	id := f.scope + s.name
	s.name = f.prefix + s.name
	value, err := f.retry(ctx, id, s, func(ctx context.Context, key string) (string, error) {
		execution := f.world.perform(s.name, key)
		f.reach(ctx, point{inHandler, fmt.Sprintf("midway through %s, execution %d", s.name, execution)})
		switch {
		case ctx.Err() != nil:
			return "", ctx.Err()
		case execution <= len(s.fails):
			return "", s.fails[execution-1].of(s.name, execution)
		}
		return fmt.Sprintf("done(execution %d)", execution), nil
	})
	if err != nil {
		value = describe(err)
	}
	f.learn(s.name, value)
	return nil
}

func (r *reference) retry(ctx context.Context, id string, s retried, fn func(context.Context, string) (string, error)) (string, error) {
	for try := 1; ; try++ {
		value, err := r.step(ctx, fmt.Sprint(id, ".", try), s.name, fn)
		if err == nil || try == s.tries || ctx.Err() != nil || errors.Is(err, errFinal) {
			return value, err
		}
	}
}

func (l *liveLibrary) retry(ctx context.Context, _ string, s retried, fn func(context.Context, string) (string, error)) (string, error) {
	if err := l.node.crashError(); err != nil {
		return "", err
	}
	d := l.node.cluster.pace.waitOf(s.long)
	return taskserver.Step(ctx, s.name, fn, taskserver.Retry{Tries: s.tries, Wait: d, MaxWait: d})
}

// An output writes one line, a number of times.
type output struct {
	line  string
	times int
}

func (o output) String() string { return fmt.Sprintf("output %s times=%d", o.line, o.times) }

func (o output) run(ctx context.Context, f *frame) error {
	for i := range o.times {
		f.write(ctx, fmt.Sprint(f.scope, o.line, ".", i), o.line)
	}
	return nil
}

func (r *reference) write(ctx context.Context, id, line string) {
	if ctx.Err() == nil && !r.written[id] {
		r.written[id], r.output = true, append(r.output, line)
	}
}

// write ignores errors, as most handlers would. A line that is missing shows in the outcome.
func (*liveLibrary) write(ctx context.Context, _, line string) {
	_ = taskserver.AppendOutput(ctx, line)
}

// letOutputSettle gives the latest lines of output time to be stored before a crash, which would
// lose them. The next run might not write them again, since it may take another branch after a
// failure that the crash made it forget.
func (c *cluster) letOutputSettle() {
	if c.path.crash {
		chans.Sleep(c.ctx, 150*time.Millisecond)
	}
}

// readOutput returns the output of the call's task, if it has one that its owner can see.
func (c *cluster) readOutput() (all []string, hasTask bool) {
	mine := c.outsider.As(taskserver.Caller{UserID: "alice"})
	tasks, _, err := mine.List(c.ctx, "")
	if err == nil && len(tasks) > 0 {
		all, _, err = mine.Output(c.ctx, tasks[0].ID, 0)
	}
	if err != nil || len(tasks) == 0 && c.path.client.tasks && !c.path.client.after {
		c.world.complain("the output cannot be read: %v", err)
	}
	return all, len(tasks) > 0
}
