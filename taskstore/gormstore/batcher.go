package gormstore

import (
	"context"
	"math"
	"runtime"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/fair"
	"github.com/mcptasks/mcptasks/internal/telemetry"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A batch is closed at either bound, so that it stays quick for everyone in it.
const (
	maxBatchOps   = 512
	maxBatchBytes = 4 << 20
)

// After a batch with an operation of more than maxSmallOp bytes, the smaller ones go first. So
// those never wait for two large ones in a row.
const maxSmallOp = 1 << 20

// A request is what every operation in a batch has: its caller's context, its size,
// and the way to answer that caller.
type request struct {
	ctx   context.Context
	owner taskstore.Owner // whose turn it takes, if anyone's
	bytes int
	done  chan struct{}
	err   error
}

func newRequest(ctx context.Context, bytes int) request {
	return request{ctx: ctx, bytes: bytes, done: make(chan struct{})}
}

func (r *request) base() *request { return r }

func (r *request) finish(err error) {
	r.err = err
	close(r.done)
}

// A batcher gathers the operations that arrive while it is busy, and runs them
// together. Owners take turns to fill a batch. Its goroutine ends soon after the last.
type batcher[Op interface{ base() *request }] struct {
	// run finishes each operation, or queues it again.
	run func(context.Context, []Op)

	mu       sync.Mutex
	waiting  fair.Queue[taskstore.Owner, Op]
	wasLarge bool // the last batch had a large operation
	running  bool
	arrived  chan struct{} // wakes the goroutine while it lingers
}

// measured records the size and time of each batch that run is given.
func measured[Op any](p metric.MeterProvider, kind string, run func(context.Context, []Op)) func(context.Context, []Op) {
	m := telemetry.NewMeter(p)
	size := m.Histogram("mcptasks.store.batch.size", "{operation}", "Operations that shared one commit or read.", 1, 2, 4, 8, 16, 32, 64, 128, 256)
	took := m.Histogram("mcptasks.store.batch.duration", "s", "Time of one commit or read.", 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
	label := []metric.RecordOption{metric.WithAttributes(attribute.String("kind", kind))}
	return func(ctx context.Context, batch []Op) {
		start := time.Now()
		run(ctx, batch)
		size.Record(ctx, float64(len(batch)), label...)
		took.Record(ctx, time.Since(start).Seconds(), label...)
	}
}

// do returns once op is finished, or its context ends. Its other results may be
// read only if the error is nil.
func (b *batcher[Op]) do(op Op) error {
	r := op.base()
	if err := r.ctx.Err(); err != nil {
		return err
	}
	b.queue(op)
	select {
	case <-r.done:
		return wrap(r.err)
	case <-r.ctx.Done():
		return wrap(r.ctx.Err())
	}
}

func (b *batcher[Op]) queue(op Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting.Push(op.base().owner, op)
	if !b.running {
		b.running, b.arrived = true, make(chan struct{}, 1)
		go b.drain(b.arrived)
	} else if b.waiting.Len() == 1 {
		chans.Nudge(b.arrived)
	}
}

// linger is how long an idle batcher keeps its goroutine and its connection for the
// next batch.
const linger = 50 * time.Millisecond

func (b *batcher[Op]) drain(arrived <-chan struct{}) {
	held := new(heldConn)
	defer held.release()
	ctx := context.WithValue(context.Background(), heldConnKey{}, held)
	idle := time.NewTimer(linger)
	for last, recentSize := false, 0; ; {
		if recentSize > 2 {
			b.gather()
		}
		if batch := b.take(last); len(batch) > 0 {
			b.run(ctx, batch)
			last, recentSize = false, max(len(batch), recentSize*3/4)
			continue
		} else if last {
			return
		}
		idle.Reset(linger)
		select {
		case <-arrived:
		case <-idle.C:
			last = true
		}
	}
}

// Callers that were answered together come back together. If the first of them
// started a batch alone, the rest would wait out a whole commit.
const (
	burstGap     = 30 * time.Microsecond
	longestBurst = 300 * time.Microsecond
)

// gather lets other goroutines run for as long as operations keep arriving.
func (b *batcher[Op]) gather() {
	start := time.Now()
	for seen, grew := 0, start; time.Since(grew) < burstGap && time.Since(start) < longestBurst; runtime.Gosched() {
		b.mu.Lock()
		waiting := b.waiting.Len()
		b.mu.Unlock()
		if waiting > seen {
			seen, grew = waiting, time.Now()
		}
	}
}

// take returns the next batch. If that is empty and last is set, the goroutine ends.
func (b *batcher[Op]) take(last bool) (batch []Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.wasLarge {
		batch = b.fill(maxSmallOp)
	}
	if len(batch) == 0 {
		batch = b.fill(math.MaxInt)
	}
	b.running = len(batch) > 0 || !last
	return batch
}

// fill takes a batch of operations, none of them larger than largest.
func (b *batcher[Op]) fill(largest int) (batch []Op) {
	bytes := 0
	b.wasLarge = false
	b.waiting.Serve(func(op Op) bool {
		r := op.base()
		if r.ctx.Err() != nil {
			return true // its caller has gone
		}
		if len(batch) == maxBatchOps || r.bytes > largest || len(batch) > 0 && bytes+r.bytes > maxBatchBytes {
			return false
		}
		batch, bytes, b.wasLarge = append(batch, op), bytes+r.bytes, b.wasLarge || r.bytes > maxSmallOp
		return true
	})
	return batch
}
