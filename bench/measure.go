package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// A series is one figure, measured once a round.
type series struct {
	name, unit string
	values     []float64
}

func (s *series) add(v float64) { s.values = append(s.values, v) }

func (s *series) median() float64 { return median(s.values) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// spread is half the range, as a share of the median.
func (s *series) spread() float64 {
	return (slices.Max(s.values) - slices.Min(s.values)) / 2 / s.median()
}

// A contender is one side of a comparison.
type contender struct {
	series
	round func() (float64, error)
}

func contend(name, unit string, round func() (float64, error)) *contender {
	return &contender{series{name: name, unit: unit}, round}
}

// interleave runs a warm-up round and then the measured ones, in each of which the
// contenders take turns, starting with a different one each time.
func interleave(contenders ...*contender) error { return interleaveFrom(0, contenders) }

// interleaveCold has no warm-up, for contenders that start a new process each round.
func interleaveCold(contenders ...*contender) error { return interleaveFrom(1, contenders) }

func interleaveFrom(first int, contenders []*contender) error {
	for round := first; round <= *rounds; round++ {
		for i := range contenders {
			c := contenders[(i+round)%len(contenders)]
			runtime.GC()
			value, err := c.round()
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			if round > 0 {
				c.add(value)
			}
		}
	}
	return nil
}

// An operation is one unit of work by the numbered caller. It checks its result.
type operation func(ctx context.Context, caller int) error

// drive has callers repeat op for a round, and returns how many they finished in
// how long.
func drive(callers int, op operation) (done int, took time.Duration, _ error) {
	counts := make([]int, callers)
	start := time.Now()
	var group errgroup.Group
	for caller := range callers {
		group.Go(func() error {
			for time.Since(start) < *roundTime {
				if err := op(context.Background(), caller); err != nil {
					return err
				}
				counts[caller]++
			}
			return nil
		})
	}
	err := group.Wait()
	for _, n := range counts {
		done += n
	}
	return done, time.Since(start), err
}

// rate is a contender that counts operations a second.
func rate(name string, callers int, op operation) *contender {
	return contend(name, "/s", func() (float64, error) {
		done, took, err := drive(callers, op)
		return float64(done) / took.Seconds(), err
	})
}

// repeat runs op n times, that many at once, passing it 0 to n-1.
func repeat(n, atOnce int, op operation) error {
	group, ctx := errgroup.WithContext(context.Background())
	for first := range atOnce {
		group.Go(func() error {
			for i := first; i < n && ctx.Err() == nil; i += atOnce {
				if err := op(context.Background(), i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
