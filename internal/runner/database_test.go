package runner_test

import (
	"context"
	"maps"
	"slices"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A database is a scenario's store. If it has a replica, that gets each write of a task too,
// until it lags.
type database struct {
	*memstore.Store
	replica *memstore.Store
	copying bool
}

func (d *database) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	t, err := d.Store.Create(ctx, n)
	if err == nil && d.copying {
		_, err = d.replica.Create(ctx, n)
	}
	return t, err
}

func (d *database) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	t, err := d.Store.Update(ctx, scope, id, c)
	if err == nil && d.copying {
		_, err = d.replica.Update(ctx, scope, id, c)
	}
	return t, err
}

func (s *scenario) replicate(arguments) { s.store.replica, s.store.copying = memstore.New(), true }
func (s *scenario) lag(arguments)       { s.store.copying = false }

func (s *scenario) failover(arguments) {
	s.store.Store = s.store.replica
	for _, name := range slices.Sorted(maps.Keys(s.nodes)) {
		must.Succeed(s.t, s.node(name).Ready(s.t.Context())) // which renews its lease there
	}
}
