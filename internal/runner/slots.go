package runner

import (
	"container/list"
	"context"
	"sync"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/fair"
	"github.com/mcptasks/mcptasks/taskstore"
)

// slots limits how many tools run at once: on the node, and of each tool. All that
// waits for a slot waits here, whether it is a call, a run or a stored task. Turns go
// round the tools and, within a tool, round the owners.
type slots struct {
	mu      sync.Mutex
	total   int
	free    int
	tools   map[string]*toolSlots
	waiting list.List // of the *toolSlots that have waiters, in turn
}

type toolSlots struct {
	name        string
	limit, used int  // a limit of 0 is none
	limitKnown  bool // until it is, one runs at a time

	place   *list.Element // in slots.waiting
	waiters fair.Queue[taskstore.Owner, *slotWaiter]
}

// A slotWaiter is a place in the queue for a slot.
type slotWaiter struct {
	tool  string
	owner taskstore.Owner
	grant func() // called under the lock, so it must not block

	place *list.Element // nil unless it is waiting
}

// maxIdleTools bounds the limits that are remembered, for a host that makes tools per request.
const maxIdleTools = 1024

func newSlots(total int) *slots {
	return &slots{total: total, free: total, tools: map[string]*toolSlots{}}
}

func (s *slots) inUse() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total - s.free
}

// available says how many more runs of the tool could start now, as far as its limit
// is known.
func (s *slots) available(tool string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tools[tool]; t != nil && t.limit > 0 {
		return max(min(s.free, t.limit-t.used), 0)
	}
	return s.free
}

func (s *slots) toolLocked(name string) *toolSlots {
	t := s.tools[name]
	if t == nil {
		t = &toolSlots{name: name}
		s.tools[name] = t
	}
	return t
}

func (s *slots) setLimitLocked(tool Tool) *toolSlots {
	t := s.toolLocked(tool.Name)
	if !t.limitKnown || t.limit != tool.Concurrency {
		t.limit, t.limitKnown = tool.Concurrency, true
		s.grantLocked()
	}
	return t
}

func (s *slots) takeLocked(t *toolSlots) bool {
	if s.free == 0 || t.limit > 0 && t.used >= t.limit || !t.limitKnown && t.used > 0 {
		return false
	}
	s.free--
	t.used++
	return true
}

// setLimit notes the tool's concurrency.
func (s *slots) setLimit(tool Tool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLimitLocked(tool)
}

// tryTake takes a slot if one is free. It never jumps the queue, since waiters get each slot as it is freed.
func (s *slots) tryTake(tool Tool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeLocked(s.setLimitLocked(tool))
}

// confirm is for a slot that was granted before the tool's concurrency was certain. If
// that turns out to be exceeded, it releases the slot and returns false.
func (s *slots) confirm(tool Tool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.setLimitLocked(tool)
	exceeded := t.limit > 0 && t.used > t.limit
	if exceeded {
		s.releaseLocked(t)
	}
	return !exceeded
}

// enqueue grants w a slot, and reports whether that was at once. If not, w waits behind
// its owner's others or, with first set, ahead of them.
func (s *slots) enqueue(w *slotWaiter, first bool) (granted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.toolLocked(w.tool)
	if s.takeLocked(t) {
		w.grant()
		return true
	}
	if t.place == nil {
		t.place = s.waiting.PushBack(t)
	}
	if first {
		w.place = t.waiters.PushFront(w.owner, w)
	} else {
		w.place = t.waiters.Push(w.owner, w)
	}
	return false
}

// dequeue reports whether w was still waiting.
func (s *slots) dequeue(w *slotWaiter) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := w.place != nil
	if waiting {
		s.dequeueLocked(w, false)
	}
	return waiting
}

func (s *slots) dequeueLocked(w *slotWaiter, served bool) {
	t := s.tools[w.tool]
	t.waiters.Remove(w.owner, w.place, served)
	if w.place = nil; t.waiters.Len() == 0 {
		s.waiting.Remove(t.place)
		t.place = nil
	}
}

// wait takes a slot for a goroutine, or returns the error of ctx.
func (s *slots) wait(ctx context.Context, tool Tool, owner taskstore.Owner, first bool) error {
	if s.tryTake(tool) {
		return nil
	}
	granted := make(chan struct{})
	w := &slotWaiter{tool: tool.Name, owner: owner, grant: func() { close(granted) }}
	if s.enqueue(w, first); !chans.Await(ctx, granted) && s.dequeue(w) {
		return ctx.Err()
	}
	return nil
}

func (s *slots) release(tool string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseLocked(s.tools[tool])
}

func (s *slots) releaseLocked(t *toolSlots) {
	s.free++
	t.used--
	s.grantLocked()
	if t.used == 0 && t.place == nil && len(s.tools) > maxIdleTools {
		delete(s.tools, t.name)
	}
}

// grantLocked gives the free slots to waiters. Whoever is served goes to the back.
func (s *slots) grantLocked() {
	for place := s.waiting.Front(); place != nil && s.free > 0; {
		t := place.Value.(*toolSlots)
		if !s.takeLocked(t) {
			place = place.Next()
			continue
		}
		w := t.waiters.Next()
		s.waiting.MoveToBack(place)
		s.dequeueLocked(w, true)
		w.grant()
		place = s.waiting.Front()
	}
}
