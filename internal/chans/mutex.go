package chans

import (
	"context"
	"sync"
)

// A Mutex is a lock whose waiters give up when their contexts end. The zero Mutex
// is unlocked.
type Mutex struct {
	once sync.Once
	held chan struct{}
}

// Lock takes the lock, or returns the error of ctx.
func (m *Mutex) Lock(ctx context.Context) error {
	m.once.Do(func() { m.held = make(chan struct{}, 1) })
	select {
	case m.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// LockWithoutCancel takes the lock however long that takes. Unlike a wait for a sync.Mutex,
// this lets the fake clock of testing/synctest advance while the holder sleeps.
func (m *Mutex) LockWithoutCancel() { _ = m.Lock(context.Background()) }

// Unlock releases the lock.
func (m *Mutex) Unlock() { <-m.held }
