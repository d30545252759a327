// Package chans holds the ways of waiting on channels that many packages need.
package chans

import (
	"context"
	"time"
)

// Nudge wakes whoever waits on c, and never blocks. c needs a buffer of one, which keeps the
// wake-up if nobody is waiting yet.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Await reports whether c delivered before ctx ended.
func Await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// Sleep waits for d, and reports whether it did so before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool { return Await(ctx, time.After(d)) }
