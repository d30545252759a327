package gormstore_test

import (
	"errors"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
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
		check(t, err)
		got := make([]*taskstore.Task, 2)
		check(t, errors.Join(inOneBatch(store, 2, func(i int) (err error) {
			got[i], err = store.Create(t.Context(), tasks[1+i])
			return err
		})...))
		if got[0].ID != tasks[0].ID || got[1].ID != tasks[2].ID {
			t.Errorf("got %s and %s, want %s and %s", got[0].ID, got[1].ID, tasks[0].ID, tasks[2].ID)
		}
	})
}
