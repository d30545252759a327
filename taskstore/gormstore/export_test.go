package gormstore

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// HoldWrites keeps writes waiting until release, as a commit under way does.
// queued returns once n are waiting.
func (s *Store) HoldWrites() (queued func(n int), release func()) {
	s.writers.Add(-1 << 20) // so that no write takes the second batcher
	return hold(&s.writes)
}

// HoldReads is HoldWrites for the reads of the first batcher.
func (s *Store) HoldReads() (queued func(n int), release func()) { return hold(&s.reads) }

// hold waits for b's goroutine to end, and then marks b as running, so that it starts no other.
func hold[Op interface{ base() *request }](b *batcher[Op]) (queued func(n int), release func()) {
	until := func(done func() bool) {
		for ok := false; !ok; time.Sleep(100 * time.Microsecond) {
			b.mu.Lock()
			ok = done()
			b.mu.Unlock()
		}
	}
	until(func() bool {
		if b.running {
			return false
		}
		b.running, b.arrived = true, make(chan struct{}, 1)
		return true
	})
	return func(n int) { until(func() bool { return b.waiting.Len() >= n }) }, sync.OnceFunc(func() { go b.drain(b.arrived) })
}

// JoinPatiently has reads wait for an update however slow the machine is.
func (s *Store) JoinPatiently() { s.updating.maxWait = time.Hour }

// Changes is the notifier's read.
func (s *Store) Changes(ctx context.Context, known map[string]int64) (map[string]*taskstore.Task, error) {
	return s.changes(ctx, known)
}

// ReadAsUnderLoad has the store read as it does for many callers.
func (s *Store) ReadAsUnderLoad() { s.readers.Add(manyReaders) }

// SetEstimate sets the store's estimate of the database's time.
func (s *Store) SetEstimate(now time.Time) { s.clock.observe(now, time.Now()) }

// A Spy stands between a store and its engine. Set its functions only between calls of the store.
type Spy struct {
	engine
	store *Store

	Queries  atomic.Int32
	LookedUp atomic.Int32 // tasks, by commits

	BeforeCommit    func()
	AfterNextCommit func() error // its error is given as the commit's
	beforeUnbatched func()
	rowsUntilLoss   atomic.Int32
}

// Spy must be called before the store's first read, which uses the engine even after it has answered.
func (s *Store) Spy() *Spy {
	spy := &Spy{engine: s.engine, store: s}
	s.engine = spy
	return spy
}

// LoseConnectionAtRow fails a query once, in place of the nth row from now.
func (s *Spy) LoseConnectionAtRow(n int32) { s.rowsUntilLoss.Store(n) }

// HoldUnbatched keeps the queries that are not batched from ending until release. waiting
// returns once n have begun or wait for a turn, and says how many have begun.
func (s *Spy) HoldUnbatched() (waiting func(n int) int, release func()) {
	var begun atomic.Int32
	released := make(chan struct{})
	s.beforeUnbatched = func() { begun.Add(1); <-released }
	return func(n int) int {
		for ; ; time.Sleep(time.Millisecond) {
			_, loads := s.store.loads.Load()
			_, queries := s.store.queries.Load()
			if begun := int(begun.Load()); begun+loads+queries >= n {
				return begun
			}
		}
	}, sync.OnceFunc(func() { close(released) })
}

func (s *Spy) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	s.Queries.Add(1)
	if s.beforeUnbatched != nil && ctx.Value(heldConnKey{}) == nil {
		s.beforeUnbatched()
	}
	return s.engine.query(ctx, query, args, func(rows *sql.Rows) error {
		if s.rowsUntilLoss.Add(-1) == 0 {
			return errors.New("connection lost")
		}
		return each(rows)
	})
}

func (s *Spy) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (map[string]bool, error) {
	s.LookedUp.Add(int32(len(need.ids)))
	if s.BeforeCommit != nil {
		s.BeforeCommit()
	}
	written, err := s.engine.commit(ctx, need, decide, committing)
	if after := s.AfterNextCommit; after != nil && err == nil {
		s.AfterNextCommit = nil
		err = after()
	}
	return written, err
}
