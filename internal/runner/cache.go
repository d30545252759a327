package runner

import (
	"container/list"
	"slices"
	"sync"

	"github.com/mcptasks/mcptasks/taskstore"
)

// maxCachedBytes bounds a node's partCache.
const maxCachedBytes = 32 << 20

// overhead is about how many bytes the cache's maps and list take for each thing in it.
const overhead = 256

// A partCache keeps what this node has written or read of tasks' journals, signals and output,
// so that it need not load that each time that it resumes a task. None of it changes, unless a
// failover loses it. When the cache is full, it drops the tasks that were used longest ago.
type partCache struct {
	mu    sync.Mutex
	tasks map[string]*list.Element
	order list.List // of *cachedTask, latest first
	bytes int
}

type cachedTask struct {
	id    string
	parts map[string][]byte
	heads heads   // as the task's last run here left them
	left  *runEnd // nil during a run, and after one that was stopped
	bytes int
}

func (c *partCache) get(taskID, name string) (data []byte, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.tasks[taskID]; place != nil {
		c.order.MoveToFront(place)
		data, ok = place.Value.(*cachedTask).parts[name]
	}
	return data, ok
}

func (c *partCache) put(taskID, name string, data []byte) {
	c.add(taskID, len(data), func(t *cachedTask) { t.parts[name] = data })
}

// putHeads keeps h until takeHeads gives it to another run. The caller must not use h again.
func (c *partCache) putHeads(taskID string, h heads) {
	c.takeHeads(taskID)
	c.add(taskID, h.bytes, func(t *cachedTask) { t.heads = h })
}

func (c *partCache) takeHeads(taskID string) (h heads) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.tasks[taskID]; place != nil {
		t := place.Value.(*cachedTask)
		if h, t.heads = t.heads, (heads{}); h.entries != nil {
			t.bytes, c.bytes = t.bytes-h.bytes-overhead, c.bytes-h.bytes-overhead
		}
	}
	return h
}

// noteEnd is given a task just before the write with which a run lets go of it.
func (c *partCache) noteEnd(t *taskstore.Task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.tasks[t.ID]; place != nil {
		latest := t.History[max(len(t.History)-1, 0):]
		place.Value.(*cachedTask).left = &runEnd{t.Attempt, t.Entries, slices.Clone(latest)}
	}
}

// noteClaim forgets a task that has just been claimed, unless its history shows that the store
// still has all that this node knew of it. After a failover to a replica that lags, other runs
// may have written other parts under the same names.
func (c *partCache) noteClaim(t *taskstore.Task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.tasks[t.ID]; place != nil {
		cached := place.Value.(*cachedTask)
		if cached.left == nil || !cached.left.isIn(t.History) {
			c.removeLocked(place)
		}
		cached.left = nil
	}
}

// A runEnd is how far a task had come when a run let go of it.
type runEnd struct {
	attempt, entries int
	// latest has the last moment of the task's history, if it had any. Its time tells the
	// attempt from one that was given the same number after a failover.
	latest []taskstore.Moment
}

func (e *runEnd) isIn(history []taskstore.Moment) bool {
	ended := func(m taskstore.Moment) bool {
		return m.Kind == taskstore.AttemptEnded && m.Number == e.attempt && m.Entries >= e.entries
	}
	return slices.ContainsFunc(history, ended) && (len(e.latest) == 0 || slices.Contains(history, e.latest[0]))
}

// add calls keep, which stores that many bytes, unless the task would then have more than half
// of the cache.
func (c *partCache) add(taskID string, size int, keep func(*cachedTask)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tasks == nil {
		c.tasks = map[string]*list.Element{}
	}
	if c.tasks[taskID] == nil {
		c.tasks[taskID] = c.order.PushFront(&cachedTask{id: taskID, parts: map[string][]byte{}, bytes: overhead})
		c.bytes += overhead
	}
	c.order.MoveToFront(c.tasks[taskID])
	if t := c.tasks[taskID].Value.(*cachedTask); t.bytes+size+overhead <= maxCachedBytes/2 {
		keep(t)
		t.bytes, c.bytes = t.bytes+size+overhead, c.bytes+size+overhead
	}
	for c.bytes > maxCachedBytes {
		c.removeLocked(c.order.Back())
	}
}

func (c *partCache) forget(taskID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.tasks[taskID]; place != nil {
		c.removeLocked(place)
	}
}

func (c *partCache) removeLocked(place *list.Element) {
	t := c.order.Remove(place).(*cachedTask)
	delete(c.tasks, t.id)
	c.bytes -= t.bytes
}
