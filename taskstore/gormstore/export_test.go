package gormstore

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// HoldWrites keeps writes waiting until release, as a commit under way does.
// queued returns once n are waiting.
func (s *Store) HoldWrites() (queued func(n int), release func()) {
	s.writers.Add(-1 << 20) // so that no write takes the second batcher
	b := &s.writes
	until := func(done func() bool) {
		for ok := false; !ok; time.Sleep(100 * time.Microsecond) {
			b.mu.Lock()
			ok = done()
			b.mu.Unlock()
		}
	}
	until(func() bool {
		idle := !b.running
		b.running, b.arrived = true, make(chan struct{}, 1)
		return idle
	})
	return func(n int) { until(func() bool { return b.waiting.Len() >= n }) }, sync.OnceFunc(func() { go b.drain(b.arrived) })
}

// JoinPatiently has reads wait for an update however slow the machine is.
func (s *Store) JoinPatiently() { s.updating.maxWait = time.Hour }

// AfterCommit calls do after the next commit, whose error it gives.
func (s *Store) AfterCommit(do func() error) { s.engine = &hooked{s.engine, do} }

type hooked struct {
	engine
	after func() error
}

func (h *hooked) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (map[string]bool, error) {
	written, err := h.engine.commit(ctx, need, decide, committing)
	if after := h.after; after != nil && err == nil {
		h.after = nil
		err = after()
	}
	return written, err
}

// Changes is the notifier's read.
func (s *Store) Changes(ctx context.Context, known map[string]int64) (map[string]*taskstore.Task, error) {
	return s.changes(ctx, known)
}

// CountReads counts queries from now on, and the tasks that commits look up.
func (s *Store) CountReads() *Reads {
	r := &Reads{engine: s.engine}
	s.engine = r
	return r
}

type Reads struct {
	engine
	Queries, LookedUp atomic.Int32
}

func (r *Reads) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	r.Queries.Add(1)
	return r.engine.query(ctx, query, args, each)
}

func (r *Reads) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (map[string]bool, error) {
	r.LookedUp.Add(int32(len(need.ids)))
	return r.engine.commit(ctx, need, decide, committing)
}

// BeforeEachCommit calls do before each commit from now on.
func (s *Store) BeforeEachCommit(do func()) {
	s.engine = &intercepted{engine: s.engine, beforeCommit: do}
}

// HoldUnbatched keeps the queries that are not batched from ending until release. waiting
// returns once n have begun or wait for a turn, and says how many have begun.
func (s *Store) HoldUnbatched() (waiting func(n int) int, release func()) {
	var begun atomic.Int32
	released := make(chan struct{})
	s.engine = &intercepted{engine: s.engine, beforeUnbatched: func() { begun.Add(1); <-released }}
	return func(n int) int {
		for ; ; time.Sleep(time.Millisecond) {
			_, loads := s.loads.Load()
			_, queries := s.queries.Load()
			if begun := int(begun.Load()); begun+loads+queries >= n {
				return begun
			}
		}
	}, sync.OnceFunc(func() { close(released) })
}

type intercepted struct {
	engine
	beforeCommit, beforeUnbatched func()
}

func (e *intercepted) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	if e.beforeUnbatched != nil && ctx.Value(heldConnKey{}) == nil {
		e.beforeUnbatched()
	}
	return e.engine.query(ctx, query, args, each)
}

func (e *intercepted) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (map[string]bool, error) {
	if e.beforeCommit != nil {
		e.beforeCommit()
	}
	return e.engine.commit(ctx, need, decide, committing)
}
