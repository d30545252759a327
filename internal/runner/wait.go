package runner

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A turnstile is a mutex that a context can give up on.
type turnstile chan struct{}

func newTurnstile() turnstile { return make(turnstile, 1) }

func (t turnstile) enter(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turnstile) leave() { <-t }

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

// A permanent error is one that trying again would not change.
type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Persist repeats a store call until the store decides or ctx ends: an outage is
// waited out.
func Persist[T any](ctx context.Context, try func() (T, error)) (T, error) {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		result, err := try()
		if _, final := errors.AsType[permanent](err); err == nil || final || taskstore.Refused(err) || !chans.Await(ctx, time.After(pause/2+rand.N(pause/2))) {
			return result, err
		}
	}
}
