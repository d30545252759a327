package gormstore

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// guesses lets a write skip its read. A task is usually still as this process last
// saw it, and if it is not, the write's compare-and-swap fails and it is redone on
// what is stored. A refusal that rests on a guess is checked likewise.
type guesses struct {
	tasks [4096]atomic.Pointer[taskstore.Task] // by hash; a newcomer takes the place

	mu     sync.Mutex
	stored time.Time // the database's time, a moment before:
	local  time.Time
}

var guessSeed = maphash.MakeSeed()

func (g *guesses) place(id string) *atomic.Pointer[taskstore.Task] {
	return &g.tasks[maphash.String(guessSeed, id)%uint64(len(g.tasks))]
}

// remember notes a header that is, or just was, stored.
func (g *guesses) remember(t *taskstore.Task) {
	if place := g.place(t.ID); !t.Finished() {
		place.Store(t)
	} else if old := place.Load(); old != nil && old.ID == t.ID {
		place.CompareAndSwap(old, nil)
	}
}

// read notes a header that a query sent at asked has returned, and its clock.
func (g *guesses) read(t *taskstore.Task, asked time.Time) {
	g.remember(t)
	g.sawClock(t.ReadAt, asked)
}

func (g *guesses) task(id string) *taskstore.Task {
	if t := g.place(id).Load(); t != nil && t.ID == id {
		return t
	}
	return nil
}

// The database's time is carried forward for a short while, from a prompt answer.
// So the estimate is a little behind it, whatever this machine's clock says.
const (
	promptAnswer = 50 * time.Millisecond
	clockCarry   = 250 * time.Millisecond
)

// sawClock notes the database's time, from a query that was sent at asked.
func (g *guesses) sawClock(stored, asked time.Time) {
	now := time.Now()
	if now.Sub(asked) > promptAnswer {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stored, g.local = stored, now
}

// now estimates the database's time, and says whether the estimate is fresh.
func (g *guesses) now() (_ time.Time, fresh bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	since := time.Since(g.local)
	slept := time.Now().Round(0).Sub(g.local).Abs() > clockCarry // the monotonic clock stops meanwhile
	return g.stored.Add(since).Truncate(time.Millisecond), since < clockCarry && !slept
}
