package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A tappedStore is one node's way to a real store. It counts calls by name, which
// for an Update or List is that of its change or query, and can make them fail.
type tappedStore struct {
	taskstore.TaskStore
	t *testing.T

	mu    sync.Mutex
	calls map[string]int
	fault storeFault
}

// A storeFault wraps a call of the store. It makes the real call, if at all, by calling do.
type storeFault func(ctx context.Context, name string, do func() error) error

var errUnplugged = errors.New("connection refused")

// tapStore taps store, or a new memstore if that is nil.
func tapStore(t *testing.T, store taskstore.TaskStore) *tappedStore {
	if store == nil {
		store = memstore.New()
	}
	return &tappedStore{TaskStore: store, t: t, calls: map[string]int{}}
}

func (s *tappedStore) inject(fault storeFault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// injectAlways puts fault round every call with that name. The test fails if none comes, since
// it would then show nothing.
func (s *tappedStore) injectAlways(name string, fault func(ctx context.Context, do func() error) error) {
	var met atomic.Bool
	s.t.Cleanup(func() {
		if !met.Load() {
			s.t.Errorf("no call of %s met its fault", name)
		}
	})
	s.inject(func(ctx context.Context, called string, do func() error) error {
		if called != name {
			return do()
		}
		met.Store(true)
		return fault(ctx, do)
	})
}

// injectOnce puts fault round the next call with that name.
func (s *tappedStore) injectOnce(name string, fault func(ctx context.Context, do func() error) error) {
	var used atomic.Bool
	s.injectAlways(name, func(ctx context.Context, do func() error) error {
		if used.Swap(true) {
			return do()
		}
		return fault(ctx, do)
	})
}

func loseReply(_ context.Context, do func() error) error { return errors.Join(do(), errUnplugged) }
func loseRequest(context.Context, func() error) error    { return errUnplugged }

// unplug fails every call. To other nodes, this one has died.
func (s *tappedStore) unplug() {
	s.inject(func(context.Context, string, func() error) error { return errUnplugged })
}

func (s *tappedStore) count(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[name]
}

// awaitMore waits until n more calls with that name have begun.
func (s *tappedStore) awaitMore(name string, n int) {
	s.t.Helper()
	n += s.count(name)
	pollUntil(s.t, "calls of "+name, func() bool { return s.count(name) >= n })
}

func tapped[T any](ctx context.Context, s *tappedStore, name string, do func() (T, error)) (result T, err error) {
	name = strings.TrimPrefix(name, "taskstore.")
	s.mu.Lock()
	s.calls[name]++
	fault := s.fault
	s.mu.Unlock()
	if fault == nil {
		return do()
	}
	if err = fault(ctx, name, func() error { result, err = do(); return err }); err != nil {
		return *new(T), err
	}
	return result, nil
}

func (s *tappedStore) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	return tapped(ctx, s, "Create", func() (*taskstore.Task, error) { return s.TaskStore.Create(ctx, n) })
}

func (s *tappedStore) Get(ctx context.Context, scope taskstore.Scope, id string) (*taskstore.Task, error) {
	return tapped(ctx, s, "Get", func() (*taskstore.Task, error) { return s.TaskStore.Get(ctx, scope, id) })
}

func (s *tappedStore) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	return tapped(ctx, s, fmt.Sprintf("%T", c), func() (*taskstore.Task, error) { return s.TaskStore.Update(ctx, scope, id, c) })
}

func (s *tappedStore) Parts(ctx context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	return tapped(ctx, s, "Parts", func() (map[string][]byte, error) { return s.TaskStore.Parts(ctx, t, names...) })
}

func (s *tappedStore) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	return tapped(ctx, s, fmt.Sprintf("%T", q), func() ([]*taskstore.Task, error) { return s.TaskStore.List(ctx, scope, q, limit) })
}

func (s *tappedStore) Unfinished(ctx context.Context, service string, o taskstore.Owner) (int, error) {
	return tapped(ctx, s, "Unfinished", func() (int, error) { return s.TaskStore.Unfinished(ctx, service, o) })
}

func (s *tappedStore) Renew(ctx context.Context, n taskstore.Node, lease time.Duration) error {
	_, err := tapped(ctx, s, "Renew", func() (struct{}, error) { return struct{}{}, s.TaskStore.Renew(ctx, n, lease) })
	return err
}
