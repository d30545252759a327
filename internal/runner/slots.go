package runner

import (
	"container/list"
	"context"
	"sync"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// slots limits how many tools run at once: on the node, and of each tool.
type slots struct {
	wakeClaimer func()

	mu      sync.Mutex
	free    int
	limited map[string]*toolSlots
	waiters list.List // of *slotWaiter, first come first

	// While tasks wait in the store, a freed slot is theirs and not a new call's.
	nodeBacklog bool
	toolBacklog map[string]bool
}

type toolSlots struct{ limit, used int }

type slotWaiter struct {
	tool    Tool
	granted chan struct{}
}

func newSlots(limit int, wakeClaimer func()) *slots {
	return &slots{free: limit, wakeClaimer: wakeClaimer, limited: map[string]*toolSlots{}, toolBacklog: map[string]bool{}}
}

// available says how many more runs the node allows, and how many of the tool.
func (s *slots) available(tool string) (onNode, ofTool int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.free, s.availableLocked(tool)
}

func (s *slots) availableLocked(tool string) int {
	if t := s.limited[tool]; t != nil {
		return max(min(s.free, t.limit-t.used), 0)
	}
	return s.free
}

func (s *slots) takeLocked(tool Tool) bool {
	if tool.Concurrency == 0 {
		if s.free == 0 {
			return false
		}
		s.free--
		return true
	}
	t := s.limited[tool.Name]
	if t == nil {
		t = new(toolSlots)
		s.limited[tool.Name] = t
	}
	if t.limit = tool.Concurrency; s.availableLocked(tool.Name) == 0 {
		return false
	}
	s.free--
	t.used++
	return true
}

// takeForCall takes a slot for a new call, unless older tasks wait for one.
func (s *slots) takeForCall(tool Tool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.nodeBacklog && !s.toolBacklog[tool.Name] && s.takeLocked(tool)
}

// takeForClaim takes a slot for a queued task.
func (s *slots) takeForClaim(tool Tool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeLocked(tool)
}

// wait takes a slot for work that cannot wait in the store, ahead of what does.
func (s *slots) wait(ctx context.Context, tool Tool) error {
	s.mu.Lock()
	if s.takeLocked(tool) {
		s.mu.Unlock()
		return nil
	}
	w := &slotWaiter{tool, make(chan struct{})}
	place := s.waiters.PushBack(w)
	s.mu.Unlock()
	if chans.Await(ctx, w.granted) {
		return nil
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-w.granted:
		return nil
	default:
		s.waiters.Remove(place)
		return ctx.Err()
	}
}

func (s *slots) release(tool Tool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free++
	if tool.Concurrency > 0 {
		s.limited[tool.Name].used--
	}
	for place := s.waiters.Front(); place != nil && s.free > 0; {
		w, next := place.Value.(*slotWaiter), place.Next()
		if s.takeLocked(w.tool) {
			s.waiters.Remove(place)
			close(w.granted)
			if w.tool.Name == tool.Name {
				break // it took exactly what was freed
			}
		}
		place = next
	}
	s.wakeIfUseful()
}

// setBacklog records where the claimer left tasks waiting.
func (s *slots) setBacklog(node bool, tools map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodeBacklog, s.toolBacklog = node, tools
	s.wakeIfUseful()
}

func (s *slots) wakeIfUseful() {
	useful := s.nodeBacklog && s.free > 0
	for tool := range s.toolBacklog {
		useful = useful || s.availableLocked(tool) > 0
	}
	if useful {
		s.wakeClaimer()
	}
}
