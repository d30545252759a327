package gormstore_test

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// addUpTo stores up to n tasks whose calls have that size, and says why it stopped sooner.
func addUpTo(t *testing.T, store *gormstore.Store, n, size int) (added int, _ error) {
	call := make([]byte, size)
	rand.Read(call)
	for ; added < n; added++ {
		task := newTask()
		task.Call = call
		if _, err := store.Create(t.Context(), task); err != nil {
			return added, err
		}
	}
	return added, nil
}

// endAndDeleteAll does what a sweep does to tasks that pass their maximum age.
func endAndDeleteAll(t *testing.T, store *gormstore.Store) {
	t.Helper()
	tasks, err := store.List(t.Context(), all, taskstore.Newest{}, 1<<20)
	must.Succeed(t, err)
	for _, task := range tasks {
		update(t, store, task, taskstore.Fail{By: task.Holder(), Reason: "The task passed its maximum age."})
	}
	if n, err := store.Delete(t.Context(), all, idsIn(tasks)...); n != len(tasks) {
		t.Fatalf("deleted %d of %d tasks: %v", n, len(tasks), err)
	}
}

func TestSQLiteGetsOverAFullDisk(t *testing.T) {
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		for _, size := range []int{100 << 10, 3 << 20} {
			// The disk is filled by tasks, or by another program that then takes all that it can.
			for _, rival := range []bool{false, true} {
				t.Run(fmt.Sprintf("%d bytes, rival %v", size, rival), func(t *testing.T) {
					disk := testenv.Disk(t, 16<<20)
					file := filepath.Join(disk.Dir, "tasks.db")
					store := open(t, d.Open(t, file))
					rivalFills := func() {
						if rival {
							must.Succeed(t, disk.Fill(0))
						}
					}
					for round := range 2 {
						_, err := addUpTo(t, store, max(1, (6<<20)/size/(1+round)), size)
						must.Succeed(t, err)
						for _, size := range []int{size, 16 << 10} {
							rivalFills()
							_, err := addUpTo(t, store, 1<<20, size)
							wantFailure(t, err, "disk is full")
						}
						rivalFills()
						store = open(t, d.Open(t, file)) // as a new process would
						must.Succeed(t, store.Renew(t.Context(), taskstore.Node{ID: taskstore.NewID(), Service: service}, time.Hour))
						rivalFills()
						endAndDeleteAll(t, store)
					}
				})
			}
		}
	})
}

// Ending a task enlarges its row, and may use the reserve. Ending many must leave room to delete them.
func TestEndingManyTasksOnAFullDiskLeavesRoomToDeleteThem(t *testing.T) {
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		disk := testenv.Disk(t, 16<<20)
		store := open(t, d.Open(t, filepath.Join(disk.Dir, "tasks.db")))
		_, err := addUpTo(t, store, 600, 10)
		must.Succeed(t, err)
		must.Succeed(t, disk.Fill(0))
		_, err = addUpTo(t, store, 1<<20, 100<<10) // which takes the room that the log had
		wantFailure(t, err, "disk is full")

		tasks, err := store.List(t.Context(), all, taskstore.Newest{}, 1<<20)
		must.Succeed(t, err)
		slices.Reverse(tasks) // the small ones first
		ended := 0
		for ; err == nil && ended < len(tasks); ended++ {
			_, err = store.Update(t.Context(), mine, tasks[ended].ID, taskstore.Cancel{Reason: strings.Repeat("x", taskstore.MaxMessage)})
		}
		wantFailure(t, err, "disk is full")
		must.Succeed(t, disk.Fill(0))
		for _, task := range tasks[:ended-1] {
			_, err := store.Delete(t.Context(), all, task.ID)
			must.Succeed(t, err)
		}
		update(t, store, tasks[ended-1], taskstore.Cancel{})
	})
}
