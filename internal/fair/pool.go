package fair

import (
	"context"
	"sync"
)

// A Pool is a semaphore of weighted units that keys share. No key has more than its share,
// except that a key with nothing may take any one amount. Keys that wait take turns.
type Pool[K comparable] struct {
	limit, share int

	mu      sync.Mutex
	used    int
	usedBy  map[K]int
	waiting Queue[K, *waiter[K]]
	waiters map[K]int
	full    bool // a waiter that is within its share lacks room
}

type waiter[K comparable] struct {
	key     K
	n       int
	granted chan struct{}
	over    bool // it was granted, or has left
}

// NewPool returns a pool of limit units. A greater amount counts as limit.
func NewPool[K comparable](limit, share int) *Pool[K] {
	return &Pool[K]{limit: limit, share: share, usedBy: map[K]int{}, waiters: map[K]int{}}
}

// TryAcquire takes n units if that needs no wait and overtakes nobody.
func (p *Pool[K]) TryAcquire(key K, n int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tryLocked(key, min(n, p.limit))
}

func (p *Pool[K]) tryLocked(key K, n int) bool {
	if p.full || p.waiters[key] > 0 || !p.withinShare(key, n) || p.used+n > p.limit {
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
	p.waiting.Push(key, w)
	p.waiters[key]++
	p.grant()

	p.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
	}
	p.mu.Lock()

	if w.over {
		return nil
	}
	p.stopWaiting(w)
	p.grant()
	return ctx.Err()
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

// Wanted reports who waits for the units that key has: key itself, or other keys.
func (p *Pool[K]) Wanted(key K) (byItself, byOthers bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	byItself = p.waiters[key] > 0
	return byItself, p.full && (!byItself || len(p.waiters) > 1)
}

// Waiting returns how many of key's calls of Acquire are waiting.
func (p *Pool[K]) Waiting(key K) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiters[key]
}

// Load returns the units in use, and how many calls of Acquire are waiting.
func (p *Pool[K]) Load() (used, waiting int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.waiters {
		waiting += n
	}
	return p.used, waiting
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

func (p *Pool[K]) stopWaiting(w *waiter[K]) {
	w.over = true
	if p.waiters[w.key]--; p.waiters[w.key] == 0 {
		delete(p.waiters, w.key)
	}
}

// grant stops at the first waiter that lacks room, or small amounts could starve a large one.
func (p *Pool[K]) grant() {
	p.full = false
	p.waiting.Serve(func(w *waiter[K]) bool {
		if w.over {
			return true
		}
		if p.full || !p.withinShare(w.key, w.n) {
			return false
		}
		if p.full = p.used+w.n > p.limit; p.full {
			return false
		}
		p.add(w.key, w.n)
		p.stopWaiting(w)
		close(w.granted)
		return true
	})
}
