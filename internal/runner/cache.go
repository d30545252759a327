package runner

import (
	"container/list"
	"sync"
)

// maxCachedBytes bounds a node's partCache.
const maxCachedBytes = 32 << 20

// overhead is about what the cache's maps and list cost for each thing in it.
const overhead = 256

// A partCache keeps what this node has written or read of tasks' journals and output, so that
// it need not load that each time that it resumes a task. Neither ever changes. The tasks
// that were used longest ago make room.
type partCache struct {
	mu    sync.Mutex
	tasks map[string]*list.Element
	order list.List // of *cachedTask, latest first
	bytes int
}

type cachedTask struct {
	id    string
	parts map[string][]byte
	heads heads // as the task's last run here left them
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

// putHeads keeps h, which nothing else may use, for takeHeads.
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

// add calls keep, unless the task would then have more than half of the room.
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
