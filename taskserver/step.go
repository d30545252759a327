package taskserver

import (
	"context"
	"time"

	"github.com/mcptasks/mcptasks/internal/execute"
)

// TaskID returns the ID of the task whose handler or middleware has ctx, or "" if
// the call has none yet.
func TaskID(ctx context.Context) string { return execute.TaskID(ctx) }

// Step runs fn once for each call of the tool, even if the client has no tasks. It records
// fn's result as JSON. When the handler runs again, after a crash or in a later round, Step
// returns that result and does not call fn.
//
// A step that is cut off midway, or before its result is stored, runs again. So fn is
// given a key that is the same each time, for the idempotency key of whatever it calls.
//
// An error is returned as it is, with the zero T, and the handler may try the step again.
// Once the handler has gone on to another step, a question, a wait, another round or a
// hand-off, the error is recorded too, so that a replay takes the same branch. The replayed
// error has the same text, and works with [errors.Is] and [errors.As], but not with == or a
// type switch. If errors.As
// asks for a type that cannot be rebuilt from its exported fields, the task fails.
//
// name must be unique within the call. To have Step try again by itself, pass one [Retry].
// In a handler that was not reached through a
// [Runtime], Step just calls fn, with a new key.
func Step[T any](ctx context.Context, name string, fn func(ctx context.Context, key string) (T, error), retry ...Retry) (T, error) {
	var policy Retry
	if len(retry) > 0 {
		policy = retry[len(retry)-1]
	}
	return execute.Step(ctx, name, fn, execute.Retry(policy))
}

// Retry has a [Step] try again after an error, unless that is [Final]. Each try gets the same
// key. Between tries it waits as [Sleep] does, and the tries and their times survive a crash.
type Retry struct {
	// Tries is how many there are in all. Default 1.
	Tries int
	// Wait comes before the second try, and doubles for each after that. Default 1 s.
	Wait time.Duration
	// MaxWait is where it stops doubling. Default 1 min, or Wait if that is longer.
	MaxWait time.Duration
}

// Final marks a step's error as one that another try would not change. The step returns at
// once, with an error that has the text of err and wraps it. Final(nil) is nil.
func Final(err error) error { return execute.Final(err) }
