// Package memstore keeps tasks in memory: for tests, and for servers whose tasks
// need not outlive the process.
package memstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A Store is a [taskstore.TaskStore] in memory.
type Store struct {
	notifier *taskstore.Notifier

	mu      sync.RWMutex
	records map[string]*record
	index   index
	nodes   map[string]taskstore.Node
}

var _ taskstore.TaskStore = (*Store)(nil)

type record struct {
	task    *taskstore.Task
	parts   map[string][]byte
	outcome []byte
}

// New returns an empty store.
func New() *Store {
	s := &Store{records: map[string]*record{}, index: newIndex(), nodes: map[string]taskstore.Node{}}
	s.notifier = taskstore.NewNotifier(s.changes, nil)
	return s
}

// now is in whole milliseconds, as every store's times are.
func now() time.Time { return time.UnixMilli(time.Now().UnixMilli()) }

func readAt(t *taskstore.Task, now time.Time) *taskstore.Task {
	read := *t
	read.ReadAt = now
	return &read
}

// Create implements [taskstore.TaskStore].
func (s *Store) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	if err := n.Validate(); err != nil {
		return nil, err
	}
	return s.write(ctx, func(now time.Time) (taskstore.Write, error) {
		acct := account{n.Service, n.Owner}
		r := cmp.Or(s.records[n.ID], s.records[s.index.keys[accountKey{acct, n.Key}]])
		if r != nil && r.task.ID != n.ID && !taskstore.Everything().Finds(readAt(r.task, now)) {
			s.remove(r.task) // past its retention, and not yet swept
			r = nil
		}
		if r == nil {
			return taskstore.Admit(n, s.index.unfinished[acct], now)
		}
		if accountOf(r.task) != acct {
			return taskstore.Write{}, fmt.Errorf("%w: the ID is taken", taskstore.ErrInvalid)
		}
		return taskstore.Write{Task: readAt(r.task, now)}, nil
	})
}

// Update implements [taskstore.TaskStore].
func (s *Store) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	return s.write(ctx, func(now time.Time) (taskstore.Write, error) {
		var t *taskstore.Task
		if r := s.records[id]; r != nil {
			t = r.task
		}
		return taskstore.Apply(scope, t, c, now)
	})
}

func (s *Store) write(ctx context.Context, decide func(now time.Time) (taskstore.Write, error)) (*taskstore.Task, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	w, err := decide(now())
	written := err == nil && s.put(w)
	s.mu.Unlock()
	if written {
		s.notifier.Committed(w.Task)
	}
	return w.Task, err
}

// put stores w, unless it has no new revision.
func (s *Store) put(w taskstore.Write) (written bool) {
	r := s.records[w.Task.ID]
	switch {
	case r == nil:
		s.records[w.Task.ID] = &record{task: w.Task, parts: w.Parts}
		s.index.add(w.Task)
	case r.task.Revision == w.Task.Revision:
		return false
	default:
		s.index.replace(r.task, w.Task)
		if r.task = w.Task; w.Outcome != nil {
			r.outcome = w.Outcome
		}
		maps.Copy(r.parts, w.Parts)
	}
	return true
}

func (s *Store) remove(t *taskstore.Task) {
	delete(s.records, t.ID)
	s.index.remove(t)
}

// Get implements [taskstore.TaskStore].
func (s *Store) Get(_ context.Context, scope taskstore.Scope, id string) (*taskstore.Task, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.records[id]; r != nil {
		if t := readAt(r.task, now()); scope.Finds(t) {
			t.Outcome = r.outcome
			return t, nil
		}
	}
	return nil, taskstore.ErrNotFound
}

// Parts implements [taskstore.TaskStore].
func (s *Store) Parts(_ context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	parts := make(map[string][]byte, len(names))
	if r := s.records[t.ID]; r != nil {
		for _, name := range names {
			if data, ok := r.parts[name]; ok {
				parts[name] = data
			}
		}
	}
	return parts, nil
}

// Unfinished implements [taskstore.TaskStore].
func (s *Store) Unfinished(_ context.Context, service string, o taskstore.Owner) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.index.unfinished[account{service, o}], nil
}

// Delete implements [taskstore.TaskStore].
func (s *Store) Delete(_ context.Context, scope taskstore.Scope, ids ...string) (int, error) {
	var deleted []*taskstore.Task
	s.mu.Lock()
	for _, id := range ids {
		if r := s.records[id]; r != nil && scope.Contains(r.task) {
			s.remove(r.task)
			deleted = append(deleted, r.task)
		}
	}
	s.mu.Unlock()
	for _, t := range deleted {
		if !t.Finished() {
			s.notifier.Deleted(t.ID)
		}
	}
	return len(deleted), nil
}

// Renew implements [taskstore.TaskStore].
func (s *Store) Renew(_ context.Context, n taskstore.Node, lease time.Duration) error {
	if err := taskstore.ValidateNames(n.ID, n.Service); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n.Tools, n.RenewedAt = slices.Clone(n.Tools), now()
	n.ExpiresAt = n.RenewedAt.Add(lease.Truncate(time.Millisecond))
	s.nodes[n.ID] = n
	maps.DeleteFunc(s.nodes, func(_ string, other taskstore.Node) bool {
		return other.ExpiresAt.Before(n.RenewedAt.Add(-taskstore.NodeRetention))
	})
	return nil
}

// Nodes implements [taskstore.TaskStore].
func (s *Store) Nodes(_ context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	return s.selectNodes(scope, true), nil
}

// EndedNodes implements [taskstore.NodeHistorian].
func (s *Store) EndedNodes(_ context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	return s.selectNodes(scope, false), nil
}

func (s *Store) selectNodes(scope taskstore.Scope, live bool) (nodes []taskstore.Node) {
	service, confined := scope.Service()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, n := range s.nodes {
		if n.ExpiresAt.After(now()) == live && (!confined || n.Service == service) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Notifier implements [taskstore.TaskStore].
func (s *Store) Notifier() *taskstore.Notifier { return s.notifier }

// changes is the store's [taskstore.ChangeReader].
func (s *Store) changes(_ context.Context, known map[string]int64) (map[string]*taskstore.Task, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	changed := map[string]*taskstore.Task{}
	for id, revision := range known {
		if r := s.records[id]; r == nil {
			changed[id] = nil
		} else if r.task.Revision != revision {
			changed[id] = readAt(r.task, now())
		}
	}
	return changed, nil
}
