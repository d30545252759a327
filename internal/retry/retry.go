// Package retry is how clients get through an outage. It decides whether to try
// again, how long to pause and when to give up, whether what was lost is one
// request, an event stream or a whole connection. Callers only say which of their
// errors are [Temporary].
package retry

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/chans"
)

var pauses = backoff.Policy{First: 100 * time.Millisecond, Max: 5 * time.Second}

// A Policy says how long to keep trying.
type Policy struct {
	// For is how long failures may go on. Zero means 5 minutes, and a negative
	// value turns retries off.
	For time.Duration
	// OnRetry, if set, is called before each pause.
	OnRetry func(ctx context.Context, err error, pause time.Duration)
}

type temporary struct {
	error
	worked time.Duration // see Interrupted
}

func (e temporary) Unwrap() error { return e.error }

// Temporary marks err as worth another try. The mark counts only on the outermost error,
// and is removed when the policy gives up, so nested loops do not multiply their tries.
func Temporary(err error) error { return temporary{error: err} }

// Interrupted is [Temporary] for a connection that worked for a time before it was
// lost. If it worked for longer than the longest pause, the earlier outage is taken to
// have ended, and [Policy.For] counts from now.
func Interrupted(err error, worked time.Duration) error { return temporary{err, worked} }

// An Outage is a series of failures. The zero value is no outage.
type Outage struct {
	since    time.Time
	failures int
}

// Pause adds err to the outage. It returns how long to wait before the next try,
// or the error to give up with.
func (p Policy) Pause(ctx context.Context, o *Outage, err error) (time.Duration, error) {
	failure, ok := err.(temporary) //nolint:errorlint // see Temporary
	if !ok {
		return 0, err
	}
	limit := cmp.Or(p.For, 5*time.Minute)
	if limit < 0 {
		return 0, failure.error
	}
	if o.failures == 0 || failure.worked > pauses.Max {
		*o = Outage{since: time.Now()}
	}
	if o.failures++; time.Since(o.since) > limit {
		return 0, fmt.Errorf("gave up after %d tries in %v: %w", o.failures, limit, failure.error)
	}
	pause := pauses.Jittered(o.failures - 1)
	if p.OnRetry != nil {
		p.OnRetry(ctx, failure.error, pause)
	}
	return pause, nil
}

// Do calls try until it succeeds, its error is not temporary, the policy gives up
// or ctx ends.
func (p Policy) Do(ctx context.Context, try func() error) error {
	var outage Outage
	for {
		failure := try()
		if failure == nil {
			return nil
		}
		pause, err := p.Pause(ctx, &outage, failure)
		if err != nil {
			return err
		}
		if !chans.Sleep(ctx, pause) {
			return fmt.Errorf("%w while retrying after: %v", Ended(ctx), failure) //nolint:errorlint // the context is the cause
		}
	}
}
