package gormstore

import (
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A headerCache lets a write skip its read. A task is usually still as this process
// last saw it. If it is not, the write's compare-and-swap fails, and the write is redone
// on what is stored. A write that a cached header would refuse is redone likewise.
type headerCache struct {
	mu   sync.Mutex
	byID map[string]*taskstore.Task
}

const maxCachedHeaders = 4096

// put caches a header that is, or just was, stored.
func (c *headerCache) put(t *taskstore.Task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.Finished() {
		delete(c.byID, t.ID)
		return
	}
	if c.byID[t.ID] == nil && len(c.byID) == maxCachedHeaders {
		for id := range c.byID { // at random
			delete(c.byID, id)
			break
		}
	}
	c.byID[t.ID] = t
}

func (c *headerCache) get(id string) *taskstore.Task {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byID[id]
}

// rememberRead keeps the header and the time that a query sent at asked has returned.
func (s *Store) rememberRead(t *taskstore.Task, asked time.Time) {
	s.cache.put(t)
	s.clock.observe(t.ReadAt, asked)
}

// A clockEstimate gives the database's time to a write that skips its read. It adds
// the time that has passed here to a recent reading, and so is a little behind the
// database, whatever this machine's clock says.
type clockEstimate struct {
	mu       sync.Mutex
	database time.Time // the reading
	local    time.Time // when it arrived
}

const (
	maxReadingDelay = 50 * time.Millisecond  // a reading from a slower query is ignored
	maxReadingAge   = 250 * time.Millisecond // an older reading is not fresh
)

// observe notes the database's time, from a query that was sent at asked.
func (c *clockEstimate) observe(database, asked time.Time) {
	now := time.Now()
	if now.Sub(asked) > maxReadingDelay {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.database, c.local = database, now
}

// now estimates the database's time, and says whether the estimate is fresh.
func (c *clockEstimate) now() (_ time.Time, fresh bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := time.Since(c.local)
	// The monotonic clock stops while the machine sleeps, so check the wall clock too.
	slept := time.Now().Round(0).Sub(c.local).Abs() > maxReadingAge
	return c.database.Add(since).Truncate(time.Millisecond), since < maxReadingAge && !slept
}
