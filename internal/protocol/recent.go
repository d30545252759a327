package protocol

import "sync"

// maxRecent is how many keys a recentSet is sure to keep.
const maxRecent = 1024

// A recentSet is a set that forgets the keys which have gone longest without being added.
type recentSet[K comparable] struct {
	mu           sync.Mutex
	newer, older map[K]bool
}

// add reports whether key is new to it.
func (s *recentSet[K]) add(key K) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newer[key] {
		return false
	}
	known := s.older[key]
	if s.newer == nil || len(s.newer) >= maxRecent {
		s.newer, s.older = map[K]bool{}, s.newer
	}
	s.newer[key] = true
	return !known
}

func (s *recentSet[K]) remove(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.newer, key)
	delete(s.older, key)
}
