package fair

import (
	"context"
	"sync"
)

// A Pool is a weighted semaphore that keys share. No key may hold more than its share, except
// that a key that holds nothing may take one amount of any size. Keys that wait take turns.
type Pool[K comparable] struct {
	limit, share int

	mu      sync.Mutex
	used    int
	usedBy  map[K]int
	waiting Queue[K, *waiter[K]]
	full    bool // a waiter is within its share, but the pool has too few units left for it
}

type waiter[K comparable] struct {
	key     K
	n       int
	granted chan struct{}
}

// NewPool returns a pool of limit units, of which each key may hold share. An amount greater
// than limit counts as limit, so that it can still be had.
func NewPool[K comparable](limit, share int) *Pool[K] {
	return &Pool[K]{limit: limit, share: share, usedBy: map[K]int{}}
}

// TryAcquire takes n units if that needs no wait and overtakes nobody.
func (p *Pool[K]) TryAcquire(key K, n int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tryLocked(key, min(n, p.limit))
}

func (p *Pool[K]) tryLocked(key K, n int) bool {
	if p.full || p.waiting.LenOf(key) > 0 || !p.withinShare(key, n) || p.used+n > p.limit {
		return false
	}
	p.add(key, n)
	return true
}

// Acquire takes n units, or returns the error of ctx.
func (p *Pool[K]) Acquire(ctx context.Context, key K, n int) error {
	n = min(n, p.limit)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tryLocked(key, n) {
		return nil
	}
	w := &waiter[K]{key: key, n: n, granted: make(chan struct{})}
	place := p.waiting.Push(key, w)
	p.grant()

	p.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
	}
	p.mu.Lock()

	select {
	case <-w.granted: // perhaps just as ctx ended
		return nil
	default:
		p.waiting.Remove(key, place, false)
		p.grant()
		return ctx.Err()
	}
}

// Charge takes n units even if there is no room, for something that is in use already.
func (p *Pool[K]) Charge(key K, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.add(key, min(n, p.limit))
}

// Release gives back an amount that was taken.
func (p *Pool[K]) Release(key K, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.add(key, -min(n, p.limit))
	p.grant()
}

// Wanted reports who is waiting for the units that key holds: key itself, or other keys.
func (p *Pool[K]) Wanted(key K) (byItself, byOthers bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.waiting.LenOf(key)
	return own > 0, p.full && p.waiting.Len() > own
}

// Waiting returns how many of key's calls of Acquire are waiting.
func (p *Pool[K]) Waiting(key K) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiting.LenOf(key)
}

// Load returns the units in use, and how many calls of Acquire are waiting.
func (p *Pool[K]) Load() (used, waiting int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used, p.waiting.Len()
}

func (p *Pool[K]) withinShare(key K, n int) bool {
	return p.usedBy[key] == 0 || p.usedBy[key]+n <= p.share
}

func (p *Pool[K]) add(key K, n int) {
	p.used += n
	if p.usedBy[key] += n; p.usedBy[key] == 0 {
		delete(p.usedBy, key)
	}
}

// grant gives units to the waiters in turn. It stops at the first for which too few are left,
// since otherwise a stream of small amounts could keep a large one waiting for ever.
func (p *Pool[K]) grant() {
	p.full = false
	p.waiting.Serve(func(w *waiter[K]) bool {
		if p.full || !p.withinShare(w.key, w.n) {
			return false
		}
		if p.full = p.used+w.n > p.limit; p.full {
			return false
		}
		p.add(w.key, w.n)
		close(w.granted)
		return true
	})
}
