package gormstore_test

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestPollIsOneQueryHoweverManyTasksWait(t *testing.T) {
	testdb.Each(t, append([]testdb.Database{testdb.SQLite}, overNetwork...), func(t *testing.T, d testdb.Database) {
		store, _ := fresh(t, d)
		spy := store.Spy()
		sizes := []int{10, 100}
		if d.Name == testdb.Postgres.Name {
			sizes = []int{10, 10_000}
		}
		for _, size := range sizes {
			tasks := make([]*taskstore.Task, size)
			must.Succeed(t, errors.Join(atOnce(size, func(i int) (err error) {
				tasks[i], err = store.Create(t.Context(), newTask())
				return err
			})...))
			known := map[string]int64{}
			for _, task := range tasks {
				known[task.ID] = task.Revision
			}
			spy.Queries.Store(0)
			changed, err := store.Changes(t.Context(), known)
			if must.Succeed(t, err); len(changed) != 0 || spy.Queries.Load() != 1 {
				t.Errorf("%d idle tasks: %d changed, in %d queries", size, len(changed), spy.Queries.Load())
			}

			cancelled, deleted, aheadOfStore := tasks[0], tasks[1], tasks[2]
			update(t, store, cancelled, taskstore.Cancel{})
			_, err = store.Delete(t.Context(), all, deleted.ID)
			must.Succeed(t, err)
			known[aheadOfStore.ID]++
			changed, err = store.Changes(t.Context(), known)
			must.Succeed(t, err)
			got := map[string]taskstore.Status{}
			for id, task := range changed {
				if got[id] = "deleted"; task != nil {
					got[id] = task.Status
				}
			}
			if diff := cmp.Diff(map[string]taskstore.Status{cancelled.ID: taskstore.Cancelled, deleted.ID: "deleted", aheadOfStore.ID: taskstore.Working}, got); diff != "" {
				t.Errorf("%d tasks (-want +got):\n%s", size, diff)
			}
		}
	})
}
