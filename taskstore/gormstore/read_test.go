package gormstore_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// completeWithOwnIDs stores n tasks, each with its ID as its result.
func completeWithOwnIDs(t *testing.T, store *gormstore.Store, n int) (ids []string) {
	for range n {
		task := create(t, store)
		ids = append(ids, update(t, store, task, taskstore.Complete{By: task.Holder(), Result: []byte(task.ID)}).ID)
	}
	return ids
}

func getsOwnID(t *testing.T, store *gormstore.Store, id string) error {
	task, err := store.Get(t.Context(), mine, id)
	if err == nil && (task.ID != id || string(task.Outcome) != id) {
		err = fmt.Errorf("a get of %s gave task %s, with the result %q", id, task.ID, task.Outcome)
	}
	return err
}

func TestAReadThatFailsHalfwayAnswersEachCallerOnce(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, _ := fresh(t, d)
		spy, ids := store.Spy(), completeWithOwnIDs(t, store, 4)
		queued, release := store.HoldReads()
		spy.LoseConnectionAtRow(3)
		callers := 2 * len(ids)
		go func() { queued(callers); release() }()
		must.Succeed(t, errors.Join(atOnce(callers, func(i int) error { return getsOwnID(t, store, ids[i/2]) })...))
		if got := spy.Queries.Load(); got != 2 {
			t.Errorf("%d queries, want one that fails and one for the rest", got)
		}
	})
}

func TestSQLiteUnderLoadGivesEachReaderItsTask(t *testing.T) {
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		store := open(t, db)
		store.ReadAsUnderLoad()
		ids := completeWithOwnIDs(t, store, 20)
		getAll := func() {
			must.Succeed(t, errors.Join(atOnce(10*len(ids), func(i int) error { return getsOwnID(t, store, ids[i%len(ids)]) })...))
		}
		getAll()
		poolOfOne(t, db) // which the two batchers must share
		getAll()
	})
}
