package runner

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A permanent error is one that trying again would not change.
type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

var storeBackoff = backoff.Policy{First: 20 * time.Millisecond, Max: time.Second}

// RetryStore repeats a store call until the store decides or ctx ends, so that an outage is
// waited out. It returns the last error.
func RetryStore[T any](ctx context.Context, try func() (T, error)) (T, error) {
	return retryWithin(ctx, math.MaxInt64, try)
}

// retryWithin is RetryStore, but begins no try later than limit after the first.
func retryWithin[T any](ctx context.Context, limit time.Duration, try func() (T, error)) (T, error) {
	for failures, began := 0, time.Now(); ; failures++ {
		result, err := try()
		if _, final := errors.AsType[permanent](err); err == nil || final || taskstore.Refused(err) {
			return result, err
		}
		if pause := storeBackoff.Jittered(failures); time.Since(began)+pause > limit || !chans.Sleep(ctx, pause) {
			return result, err
		}
	}
}

// minCallTimeout is the least that one try of a run's call of the store may take.
const minCallTimeout = 30 * time.Second

// persist is RetryStore for a run on node r, which is nil for outside work. It waits out an
// outage however long. But a call that keeps failing while the node's lease is renewed is
// itself at fault, and after about a lease it ends in errRejected. A missing key is the node's
// fault and not the task's, so that is waited out too.
func persist[T any](ctx context.Context, r *Runner, try func(context.Context) (T, error)) (T, error) {
	if r == nil {
		return RetryStore(ctx, func() (T, error) { return try(ctx) })
	}
	var failingSince time.Time
	return RetryStore(ctx, func() (T, error) {
		// A call that only waits, as for a row that someone has locked, times out to be logged.
		trying, cancel := context.WithTimeout(ctx, max(2*r.Lease, minCallTimeout))
		defer cancel()
		result, err := try(trying)
		if err != nil && !taskstore.Refused(err) && trying.Err() == nil && !errors.Is(err, taskstore.ErrNoKey) {
			if failingSince = cmp.Or(failingSince, time.Now()); r.renewedSince(failingSince) >= r.Lease*3/4 {
				err = permanent{errRejected}
			}
		}
		return result, err
	})
}

// retryBriefly is for a write that a client is waiting on. One that failed may have been
// committed, and only repeating it tells.
func retryBriefly[T any](ctx context.Context, try func() (T, error)) (T, error) {
	return retryWithin(ctx, 250*time.Millisecond, try)
}

// each calls do for all items at once, so that their writes share commits.
func each[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { results[i] = do(item) })
	}
	wg.Wait()
	return results
}
