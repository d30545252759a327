package taskserver

import (
	"context"
	"time"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/taskstore"
)

// ErrSuspended is returned by a long wait in a tool that is marked Rerunnable, and is then
// the cause of its context too. The handler should return: it is run again from the start
// when the wait is over, and whatever it returns now is discarded. It is also [ErrStopped].
var ErrSuspended = runner.ErrSuspended

// ErrSignalTimeout is in the error of an [Await] whose signal did not come in time.
var ErrSignalTimeout = execute.ErrSignalTimeout

// Sleep waits until d has passed, by the database's clock, since the task first reached this wait.
// The deadline survives a crash. name must be unique among the call's waits, and the wait must
// end before the task's maximum age.
//
// A waiting tool does not count towards the limits on running tools. In a tool that is marked
// Rerunnable, a wait of over 5 s also gives up its goroutine and its node, by returning
// [ErrSuspended]. Deferred calls run then, though the task is not over, so put any clean-up in
// a step. A tool is never suspended inside a step, while another step or a question is under
// way, or while its handler is using the session of a client without tasks.
//
// In a handler that was not reached through a [Runtime], Sleep just sleeps.
func Sleep(ctx context.Context, name string, d time.Duration) error {
	return execute.Sleep(ctx, name, d)
}

// Await returns the value of the named signal, which [Runtime.Signal] sends before or during
// the wait. After timeout it returns [ErrSignalTimeout]. It waits as [Sleep] does.
func Await[T any](ctx context.Context, name string, timeout time.Duration) (T, error) {
	return execute.Await[T](ctx, name, timeout)
}

// EnsureTask is [TaskID] for a handler that passes its ID to whoever will signal it. A call
// that has no task yet, such as one from a client without tasks, is given one.
func EnsureTask(ctx context.Context) (taskID string, _ error) { return execute.EnsureTask(ctx) }

// These errors say why [Runtime.Signal], or a method of [CallerTasks], was refused.
var (
	// ErrNotFound reports a task that is unknown, past its retention, or someone else's.
	ErrNotFound = taskstore.ErrNotFound
	// ErrFinished reports a task that has ended.
	ErrFinished = taskstore.ErrFinished
	// ErrDuplicateSignal reports a second signal of one name.
	ErrDuplicateSignal = taskstore.ErrDuplicateSignal
	// ErrSignalLate reports a signal after the timeout of its Await.
	ErrSignalLate = taskstore.ErrSignalLate
)

// Signal gives a task a named value, as JSON of at most Options.MaxInputBytes, for [Await]. It
// returns once that is durable. Any process that has the store may call it, on a runtime that
// it need not start.
//
// It reaches any owner's task, so check first that whoever asks may send it.
func (rt *Runtime) Signal(ctx context.Context, taskID, name string, value any) error {
	if rt.invalid != nil {
		return wrap(rt.invalid)
	}
	return wrap(rt.service.Signal(ctx, taskID, name, value))
}
