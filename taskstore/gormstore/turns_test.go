package gormstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestManyCallersNeedFewConnectionsOfAnUncappedPool(t *testing.T) {
	testdb.Each(t, []testdb.Database{testdb.SQLite, testdb.Postgres}, func(t *testing.T, d testdb.Database) {
		store, _ := fresh(t, d)
		spy, large := store.Spy(), bytes.Repeat([]byte("x"), 100<<10)
		tasks := make([]*taskstore.Task, 8)
		for i := range tasks {
			n := newTask()
			n.Call = large
			n.Owner, _ = taskstore.User(fmt.Sprint("user", i))
			task, err := store.Create(t.Context(), n)
			must.Succeed(t, err)
			tasks[i], err = store.Update(t.Context(), all, task.ID, taskstore.Complete{By: task.Holder(), Result: large})
			must.Succeed(t, err)
		}
		if task, size, err := store.Peek(t.Context(), all, tasks[0].ID); err != nil || task.Outcome != nil || size != len(large) {
			t.Fatalf("Peek gave a size of %d, and error %v", size, err)
		}

		const callers = 160
		waiting, release := spy.HoldUnbatched()
		defer release()
		var running int
		errs := atOnce(callers+1, func(i int) (err error) {
			task, ctx := tasks[i/4%len(tasks)], t.Context()
			scope := taskstore.OwnedBy(service, task.Owner)
			switch {
			case i == callers:
				running = waiting(callers)
				release()
			case i%4 == 0:
				_, err = store.Get(ctx, scope, task.ID)
			case i%4 == 1:
				_, err = store.Parts(ctx, task, taskstore.CallPart)
			case i%4 == 2:
				_, err = store.List(ctx, scope, taskstore.Newest{}, 10)
			default:
				_, err = store.Unfinished(ctx, service, task.Owner)
			}
			return err
		})
		if must.Succeed(t, errors.Join(errs...)); running != 8 {
			t.Errorf("%d queries ran at once, want 4 loads and 4 others", running)
		}
	})
}

func TestOneOwnersWritesDoNotHoldUpAnothers(t *testing.T) {
	for name, heavy := range map[string]struct{ writes, bytes, commitsBefore int }{
		"large": {6, 5 << 20, 1},
		"many":  {2000, 10, 0},
	} {
		t.Run(name, func(t *testing.T) {
			store, _ := fresh(t, testdb.SQLite)
			light := newTask()
			light.Owner = taskstore.Anonymous()
			var commitsBefore atomic.Int32 // that began before light was stored, its own included
			store.Spy().BeforeCommit = func() {
				if _, err := store.Get(context.Background(), all, light.ID); errors.Is(err, taskstore.ErrNotFound) {
					commitsBefore.Add(1)
				}
			}
			queued, release := store.HoldWrites()
			call := make([]byte, heavy.bytes)
			must.Succeed(t, errors.Join(atOnce(heavy.writes+2, func(i int) (err error) {
				switch n := newTask(); i {
				case 0:
					queued(heavy.writes + 1)
					release()
				case 1:
					queued(heavy.writes)
					_, err = store.Create(t.Context(), light)
				default:
					n.Call = call
					_, err = store.Create(t.Context(), n)
				}
				return err
			})...))
			if got := int(commitsBefore.Load()) - 1; got != heavy.commitsBefore {
				t.Errorf("the other owner waited for %d commits before its own, want %d", got, heavy.commitsBefore)
			}
		})
	}
}
