package gormstore

import (
	"context"
	"runtime"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/mcptasks/mcptasks/internal/telemetry"
)

// A batch is closed at either bound, so that it stays quick for everyone in it.
const (
	maxBatchOps   = 512
	maxBatchBytes = 4 << 20
)

// A ticket is one caller's place in a batch.
type ticket struct {
	ctx   context.Context
	bytes int
	done  chan struct{}
	err   error
}

func newTicket(ctx context.Context, bytes int) ticket {
	return ticket{ctx: ctx, bytes: bytes, done: make(chan struct{})}
}

func (t *ticket) place() *ticket { return t }

func (t *ticket) finish(err error) {
	t.err = err
	close(t.done)
}

// A batcher gathers the operations that arrive while it is busy, and runs them
// together. Its goroutine lives only while there are some.
type batcher[Op interface{ place() *ticket }] struct {
	// run finishes each operation, or queues it again.
	run func([]Op)

	mu      sync.Mutex
	waiting []Op
	running bool
}

// measured records the size and time of each batch that run is given.
func measured[Op any](p metric.MeterProvider, kind string, run func([]Op)) func([]Op) {
	m := telemetry.NewMeter(p)
	size := m.Histogram("mcptasks.store.batch.size", "{operation}", "Operations that shared one commit or read.", 1, 2, 4, 8, 16, 32, 64, 128, 256)
	took := m.Histogram("mcptasks.store.batch.duration", "s", "Time of one commit or read.", 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
	label := []metric.RecordOption{metric.WithAttributes(attribute.String("kind", kind))}
	return func(batch []Op) {
		start := time.Now()
		run(batch)
		size.Record(context.Background(), float64(len(batch)), label...)
		took.Record(context.Background(), time.Since(start).Seconds(), label...)
	}
}

// do returns once op is finished, or its context ends. Its other results may be
// read only if the error is nil.
func (b *batcher[Op]) do(op Op) error {
	t := op.place()
	if err := t.ctx.Err(); err != nil {
		return err
	}
	b.queue(op)
	select {
	case <-t.done:
		return wrap(t.err)
	case <-t.ctx.Done():
		return wrap(t.ctx.Err())
	}
}

func (b *batcher[Op]) queue(op Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, op)
	if !b.running {
		b.running = true
		go b.drain()
	}
}

func (b *batcher[Op]) drain() {
	for batch := b.take(); len(batch) > 0; batch = b.take() {
		b.run(batch)
		runtime.Gosched() // lets the callers just answered join the next batch
	}
}

func (b *batcher[Op]) take() (batch []Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken, bytes := 0, 0
	for _, op := range b.waiting {
		t := op.place()
		if len(batch) == maxBatchOps || len(batch) > 0 && bytes+t.bytes > maxBatchBytes {
			break
		}
		if taken++; t.ctx.Err() == nil {
			batch, bytes = append(batch, op), bytes+t.bytes
		}
	}
	clear(b.waiting[:taken])
	b.waiting = b.waiting[taken:]
	b.running = len(batch) > 0
	return batch
}
