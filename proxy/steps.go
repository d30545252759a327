package proxy

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/mcptasks/mcptasks/taskserver"
)

// A stepSeries is the steps of one kind that a call has taken, numbered through all its runs.
type stepSeries[T comparable] struct {
	name string
	last atomic.Int64
}

// next runs do as the next step, which makes the call a task. It first passes over the steps of
// earlier runs, and returns the last of their results that is not zero.
func (s *stepSeries[T]) next(ctx context.Context, do func(context.Context) T) (earlier T, _ error) {
	for {
		ran := false
		result, err := taskserver.Step(ctx, fmt.Sprint(s.name, " ", s.last.Add(1)), func(ctx context.Context, _ string) (T, error) {
			ran = true
			return do(ctx), nil
		})
		if ran || err != nil {
			return earlier, err
		}
		if result != *new(T) {
			earlier = result
		}
	}
}
