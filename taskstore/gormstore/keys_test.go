package gormstore_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/storetest"
)

var oldKey, newKey = bytes.Repeat([]byte{1}, taskstore.KeySize), bytes.Repeat([]byte{2}, taskstore.KeySize)

func wantPart(t *testing.T, store taskstore.TaskStore, task *taskstore.Task, name, want string) {
	t.Helper()
	parts, err := store.Parts(t.Context(), task, name)
	must.Succeed(t, err)
	if got := string(parts[name]); got != want {
		t.Errorf("part %s is %.80q, want %.80q", name, got, want)
	}
}

// The two stores seal with different keys, as two nodes do halfway through a rotation.
func TestContractWithKeys(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		dsn := d.Create(t)
		storetest.Run(t, open(t, d.Open(t, dsn), newKey, oldKey), &storetest.Options{Peer: open(t, d.Open(t, dsn), oldKey, newKey)})
	})
}

func TestAKeyOfTheWrongLengthIsRefused(t *testing.T) {
	_, db := fresh(t, testdb.SQLite)
	_, err := gormstore.New(db, &gormstore.Options{Keys: [][]byte{newKey, []byte("hunter2")}})
	must.FailWith(t, err, "key 2 has 7 bytes")
}

func TestATaskOutlivesTheStartOfEncryptionAndARotation(t *testing.T) {
	plain, db := fresh(t, testdb.SQLite)
	before, during, after := open(t, db, oldKey), open(t, db, newKey, oldKey), open(t, db, newKey)
	finished := create(t, plain)
	update(t, plain, finished, taskstore.Complete{By: finished.Holder(), Result: []byte("plain result")})
	task := create(t, plain)

	// Its node has no keys, and must be able to read what is sent to it.
	task = update(t, before, task, taskstore.Signal{Name: "a", Value: []byte("first")})
	wantPart(t, plain, task, taskstore.SignalPart("a"), "first")
	update(t, plain, task, taskstore.Release{By: task.Holder()})

	update(t, before, task, taskstore.Signal{Name: "b", Value: []byte("second")})
	task = update(t, during, task, taskstore.Signal{Name: "c", Value: []byte("third")})
	for name, want := range map[string]string{taskstore.CallPart: "secret", taskstore.SignalPart("b"): "second", taskstore.SignalPart("c"): "third"} {
		wantPart(t, during, task, name, want)
	}
	if get(t, during, task.ID).Locked || !get(t, before, task.ID).Locked || !get(t, after, task.ID).Locked {
		t.Error("the task should need both keys")
	}
	wantPart(t, after, create(t, during), taskstore.CallPart, "secret")
	if got := get(t, after, finished.ID); got.Locked || string(got.Outcome) != "plain result" {
		t.Errorf("the plain task is %+v", got)
	}
}

func TestWithoutItsKeyATaskCanOnlyBeListedAndEnded(t *testing.T) {
	for name, keys := range map[string][][]byte{"no key": nil, "another key": {oldKey}} {
		t.Run(name, func(t *testing.T) {
			_, db := fresh(t, testdb.SQLite)
			right, wrong := open(t, db, newKey), open(t, db, keys...)
			task, finished := create(t, right), create(t, right)
			update(t, right, task, taskstore.Progress{By: task.Holder(), Message: "private"})
			update(t, right, finished, taskstore.Complete{By: finished.Holder(), Result: bytes.Repeat([]byte("x"), 1<<20)})

			if got := get(t, wrong, task.ID); !got.Locked || got.Message != "(encrypted)" {
				t.Errorf("the task is %+v", got)
			}
			if got := get(t, wrong, finished.ID); !got.Locked || got.Outcome != nil {
				t.Errorf("a locked task has an outcome of %d bytes", len(got.Outcome))
			}
			_, partsErr := wrong.Parts(t.Context(), task, taskstore.CallPart)
			_, failErr := wrong.Update(t.Context(), mine, task.ID, taskstore.Fail{By: task.Holder(), Reason: "no"})
			for _, err := range []error{partsErr, failErr} {
				if !errors.Is(err, taskstore.ErrNoKey) || taskstore.Refused(err) {
					t.Errorf("got %v, want ErrNoKey", err)
				}
			}

			update(t, wrong, task, taskstore.Release{By: task.Holder()})
			if got := get(t, right, task.ID); got.Locked || got.Message != "private" {
				t.Errorf("after a write with no key, the task is %+v", got)
			}
			update(t, wrong, task, taskstore.Cancel{})
			if got := get(t, right, task.ID); got.Status != taskstore.Cancelled || got.Message == "private" || got.Message == "(encrypted)" {
				t.Errorf("after a cancel with no key, the task is %+v", got)
			}
		})
	}
}

func TestASealedValueOpensOnlyWhereItWasWritten(t *testing.T) {
	_, db := fresh(t, testdb.SQLite)
	store := open(t, db, newKey)
	from, to := create(t, store), create(t, store)
	update(t, store, from, taskstore.Signal{Name: "a", Value: []byte("1")})
	update(t, store, to, taskstore.Complete{By: to.Holder(), Result: []byte("2")})
	sealedCall := `(SELECT data FROM mcp_tasks_parts WHERE task_id = '` + from.ID + `' AND name = '` + taskstore.CallPart + `')`
	testdb.Exec(t, db, `UPDATE mcp_tasks_parts SET data = `+sealedCall, `UPDATE mcp_tasks SET outcome = `+sealedCall+` WHERE id = '`+to.ID+`'`)

	wantPart(t, store, from, taskstore.CallPart, "secret")
	_, err := store.Parts(t.Context(), from, taskstore.SignalPart("a"))
	wantFailure(t, err, "moved from elsewhere")
	_, err = store.Parts(t.Context(), to, taskstore.CallPart)
	wantFailure(t, err, "moved from elsewhere")
	_, err = store.Get(t.Context(), mine, to.ID)
	wantFailure(t, err, "moved from elsewhere")
}
