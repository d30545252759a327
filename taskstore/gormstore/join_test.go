package gormstore_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// A spiedContext tells when a call first waits on it.
type spiedContext struct {
	context.Context
	waits func()
}

func (c spiedContext) Done() <-chan struct{} {
	c.waits()
	return c.Context.Done()
}

// beginGet returns once a Get is waiting, with a function that gives its result.
func beginGet(t *testing.T, store *gormstore.Store, scope taskstore.Scope, id string) (result func() (*taskstore.Task, error)) {
	waiting := make(chan struct{})
	result = sync.OnceValues(func() (*taskstore.Task, error) {
		return store.Get(spiedContext{t.Context(), sync.OnceFunc(func() { close(waiting) })}, scope, id)
	})
	go result() //nolint:errcheck // the caller gets it
	<-waiting
	return result
}

// beginUpdate returns once c waits for its batch, with a function that lets it commit.
func beginUpdate(t *testing.T, store *gormstore.Store, id string, c taskstore.Change) (commit func() error) {
	queued, release := store.HoldWrites()
	done := make(chan error)
	go func() {
		_, err := store.Update(t.Context(), mine, id, c)
		done <- err
	}()
	queued(1)
	return func() error { release(); return <-done }
}

func TestGetJoinsUpdate(t *testing.T) {
	holder := taskstore.Holder{Node: "node", Attempt: 1}
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		_, db := fresh(t, d)
		for _, keys := range [][][]byte{nil, {newKey}} {
			store := open(t, db, keys...)
			store.JoinPatiently()
			spy := store.Spy()
			for name, c := range map[string]struct {
				change  taskstore.Change
				refusal error
				reads   int32
			}{
				"progress":     {change: taskstore.Progress{By: holder, Message: "half"}},
				"result":       {change: taskstore.Complete{By: holder, Result: []byte("result")}},
				"large result": {change: taskstore.Complete{By: holder, Result: make([]byte, 100_000)}, reads: 2},
				"refused":      {change: taskstore.Complete{Result: []byte("result")}, refusal: taskstore.ErrLeaseLost, reads: 1},
			} {
				id := create(t, store).ID
				commit := beginUpdate(t, store, id, c.change)
				before, result := spy.Queries.Load(), beginGet(t, store, mine, id)
				if err := commit(); !errors.Is(err, c.refusal) {
					t.Fatalf("%s: the update gave %v, want %v", name, err, c.refusal)
				}
				joined, err := result()
				must.Succeed(t, err)
				if got := spy.Queries.Load() - before; got != c.reads {
					t.Errorf("%s: %d reads, want %d", name, got, c.reads)
				}
				if diff := cmp.Diff(get(t, store, id), joined, cmpopts.IgnoreFields(taskstore.Task{}, "ReadAt"), cmpopts.EquateComparable(taskstore.Owner{})); diff != "" {
					t.Errorf("%s (-read +joined):\n%s", name, diff)
				}
			}
		}
	})
}

// Another process may change a task between a commit and its reply.
func TestGetAfterCommitIsNotStale(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		store.JoinPatiently()
		other, task := open(t, db), create(t, store)
		var result func() (*taskstore.Task, error)
		store.Spy().AfterNextCommit = func() error {
			_, err := other.Delete(t.Context(), mine, task.ID)
			result = beginGet(t, store, mine, task.ID)
			return err
		}
		update(t, store, task, taskstore.Complete{By: task.Holder(), Result: []byte("result")})
		if got, err := result(); !errors.Is(err, taskstore.ErrNotFound) {
			t.Fatalf("a get that began after the delete gave %+v, %v", got, err)
		}
	})
}

func TestHeldUpdateHoldsUpNoGet(t *testing.T) {
	store, _ := fresh(t, testdb.SQLite)
	task := create(t, store)
	commit := beginUpdate(t, store, task.ID, taskstore.Cancel{})
	if got := get(t, store, task.ID); got.Status != taskstore.Working {
		t.Errorf("the task is %s before the commit", got.Status)
	}

	store.JoinPatiently()
	stranger := taskstore.OwnedBy(service, taskstore.Anonymous())
	if _, err := store.Get(t.Context(), stranger, task.ID); !errors.Is(err, taskstore.ErrNotFound) {
		t.Errorf("a stranger got %v", err)
	}
	must.Succeed(t, commit())
}

// A stranger's refused update shares its batch, and so the task's row, with the owner's.
func TestJoiningOwnUpdateGivesAStrangerNothing(t *testing.T) {
	store, _ := fresh(t, testdb.SQLite)
	store.JoinPatiently()
	task, stranger := create(t, store), taskstore.OwnedBy(service, taskstore.Anonymous())
	queued, release := store.HoldWrites()
	var writers sync.WaitGroup
	var ownerErr, strangerErr error
	writers.Go(func() {
		_, ownerErr = store.Update(t.Context(), mine, task.ID, taskstore.Complete{By: task.Holder(), Result: []byte("result")})
	})
	queued(1)
	writers.Go(func() { _, strangerErr = store.Update(t.Context(), stranger, task.ID, taskstore.Cancel{}) })
	queued(2)
	result := beginGet(t, store, stranger, task.ID)
	release()
	writers.Wait()

	must.Succeed(t, ownerErr)
	if got, err := result(); !errors.Is(err, taskstore.ErrNotFound) || !errors.Is(strangerErr, taskstore.ErrNotFound) {
		t.Errorf("the stranger's update gave %v, and its get %+v, %v", strangerErr, got, err)
	}
}
