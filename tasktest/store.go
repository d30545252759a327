package tasktest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// housekeeping is how often a node polls and sweeps. At the usual second, each day of
// a test would cost it most of a real second.
const housekeeping = time.Minute

// A store is a memstore that reports each write to the Server, and whose notifier seldom polls.
type store struct {
	*memstore.Store
	notifier *taskstore.Notifier
	written  func(t *taskstore.Task, call []byte) // call is nil unless t is new
}

func newStore(written func(*taskstore.Task, []byte)) *store {
	s := &store{Store: memstore.New(), written: written}
	s.notifier = taskstore.NewNotifier(s.changes, &taskstore.NotifierOptions{PollInterval: housekeeping})
	return s
}

func (s *store) Notifier() *taskstore.Notifier { return s.notifier }

func (s *store) changes(ctx context.Context, revisions map[string]int64) (map[string]*taskstore.Task, error) {
	changed := map[string]*taskstore.Task{}
	for id, revision := range revisions {
		t, err := s.Get(ctx, taskstore.Everything(), id)
		if err != nil && !errors.Is(err, taskstore.ErrNotFound) {
			return nil, err
		}
		if t == nil || t.Revision != revision {
			changed[id] = t
		}
	}
	return changed, nil
}

func (s *store) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	t, err := s.Store.Create(ctx, n)
	if err == nil {
		s.written(t, n.Call)
		s.notifier.Committed(t)
	}
	return t, err
}

func (s *store) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	t, err := s.Store.Update(ctx, scope, id, c)
	if err == nil {
		s.written(t, nil)
		s.notifier.Committed(t)
	}
	return t, err
}

func (s *store) Delete(ctx context.Context, scope taskstore.Scope, ids ...string) (int, error) {
	n, err := s.Store.Delete(ctx, scope, ids...)
	for _, id := range ids {
		if _, err := s.Get(ctx, taskstore.Everything(), id); errors.Is(err, taskstore.ErrNotFound) {
			s.notifier.Deleted(id)
		}
	}
	return n, err
}

// A nodeStore is the store as one node has it. It refuses the node's writes after a crash, and
// each update is a point at which a path may take the node away.
type nodeStore struct {
	*store
	node *node
}

// errCrashed is a refusal, so that the dead node's runs stop and do not try again.
var errCrashed = fmt.Errorf("the node has crashed: %w", taskstore.ErrLeaseLost)

func (s nodeStore) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	if s.node.dead.Load() {
		return nil, errCrashed
	}
	return s.store.Create(ctx, n)
}

func (s nodeStore) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	before, after := pointsAround(c)
	s.node.reach(before)
	if s.node.dead.Load() {
		return nil, errCrashed
	}
	t, err := s.store.Update(ctx, scope, id, c)
	if err == nil {
		s.node.reach(after)
	}
	if s.node.dead.Load() {
		return nil, errCrashed
	}
	return t, err
}

func (s nodeStore) Renew(ctx context.Context, n taskstore.Node, lease time.Duration) error {
	if s.node.dead.Load() {
		return errCrashed
	}
	return s.store.Renew(ctx, n, lease)
}

// List slows the node's sweeps, each of which asks for the expired tasks, to one per housekeeping.
func (s nodeStore) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	if _, sweep := q.(taskstore.Expired); sweep {
		chans.Sleep(s.node.stopping, housekeeping)
	}
	return s.store.List(ctx, scope, q, limit)
}
