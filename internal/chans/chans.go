// Package chans holds two channel idioms.
package chans

import "context"

// Nudge wakes whoever waits on c, which has room for one, without waiting itself.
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
