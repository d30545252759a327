package gormstore_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/storetest"
)

// A failover that loses a commit lets another write take its revision.
func TestARevisionGivenOutTwiceIsNotMistakenForTheFirst(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		task := create(t, store)
		testdb.Exec(t, db, `UPDATE mcp_tasks SET status = 'cancelled', node = NULL, active_owner = NULL, updated_at = updated_at + 1`)
		if _, err := store.Update(t.Context(), mine, task.ID, taskstore.Cancel{}); !errors.Is(err, taskstore.ErrFinished) {
			t.Errorf("got %v, want %v", err, taskstore.ErrFinished)
		}
	})
}

func TestARepeatedKeyTakesNoRoomFromItsBatch(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, _ := fresh(t, d)
		tasks := []taskstore.NewTask{newTask(), newTask(), newTask()}
		for i, key := range []string{"same", "same", ""} {
			tasks[i].Key, tasks[i].MaxUnfinished = key, 2
		}
		_, err := store.Create(t.Context(), tasks[0])
		must.Succeed(t, err)
		got := make([]*taskstore.Task, 2)
		must.Succeed(t, errors.Join(inOneBatch(store, 2, func(i int) (err error) {
			got[i], err = store.Create(t.Context(), tasks[1+i])
			return err
		})...))
		if got[0].ID != tasks[0].ID || got[1].ID != tasks[2].ID {
			t.Errorf("got %s and %s, want %s and %s", got[0].ID, got[1].ID, tasks[0].ID, tasks[2].ID)
		}
	})
}

func TestAWriteNeedsNoReadOfWhatWasJustRead(t *testing.T) {
	t.Parallel()
	db := testdb.Postgres.Open(t, testdb.Postgres.Create(t))
	store, other := open(t, db), open(t, db)
	spy := store.Spy()
	for name, read := range map[string]func(id string) error{
		"a get": func(id string) error { _, err := store.Get(t.Context(), mine, id); return err },
		"a signal": func(id string) error {
			_, err := store.Changes(t.Context(), map[string]int64{id: 1})
			return err
		},
		"the queue": func(string) error { _, err := store.List(t.Context(), all, taskstore.Queued{}, 10); return err },
	} {
		// A stall outdates the clock that came with the read, and so rightly costs another.
		eventually(t, func() error {
			task := create(t, other)
			update(t, other, task, taskstore.Release{By: task.Holder()})
			must.Succeed(t, read(task.ID))
			spy.LookedUp.Store(0)
			if update(t, store, task, taskstore.Cancel{}); spy.LookedUp.Load() > 0 {
				return fmt.Errorf("after %s, every write read its task again", name)
			}
			return nil
		})
	}
}

func TestContractWhenEveryOtherWriteHasALateEstimateOfTheTime(t *testing.T) {
	t.Parallel()
	d := testdb.Postgres
	dsn := d.Create(t)
	store := open(t, d.Open(t, dsn))
	var commits atomic.Int64
	store.Spy().BeforeCommit = func() {
		store.SetEstimate(time.Now().Add(time.Duration(commits.Add(1)%2) * -50 * time.Millisecond))
	}
	storetest.Run(t, store, &storetest.Options{Peer: open(t, d.Open(t, dsn))})
}
