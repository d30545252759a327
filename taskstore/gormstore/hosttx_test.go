package gormstore_test

import (
	"errors"
	"fmt"
	"log"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// submitted describes a queued task, as a host would create in its own transaction.
func submitted(key string) taskstore.NewTask {
	n := newTask()
	n.Node, n.Key, n.Call = "", key, []byte("secret é\x00\xff")
	return n
}

// inTransaction creates tasks in one transaction, checks that it can read their calls, and commits it.
func inTransaction(t *testing.T, store *gormstore.Store, db *gorm.DB, tasks ...taskstore.NewTask) (created []*taskstore.Task, _ error) {
	err := db.Transaction(func(tx *gorm.DB) error {
		for _, n := range tasks {
			task, err := store.In(tx).Create(t.Context(), n)
			if err != nil {
				return err
			}
			parts, err := store.In(tx).Parts(t.Context(), task, taskstore.CallPart, "missing")
			if created = append(created, task); err != nil || len(parts) != 1 || string(parts[taskstore.CallPart]) != string(n.Call) {
				t.Errorf("its parts are %q, %v", parts, err)
			}
		}
		return nil
	})
	return created, err
}

func TestHostsTransaction(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		checkHostsTransaction(t, store, db)
	})
}

func TestHostsTransactionUnderTheHostsSettings(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		var logged strings.Builder
		db := poolOfOne(t, d.Open(t, d.Create(t), &gorm.Config{
			PrepareStmt: true, Logger: logger.New(log.New(&logged, "", 0), logger.Config{LogLevel: logger.Info}),
		}))
		if checkHostsTransaction(t, open(t, db), db); strings.Contains(logged.String(), "mcp_tasks") {
			t.Errorf("the host's logger got %.500s", &logged)
		}
	})
}

func checkHostsTransaction(t *testing.T, store *gormstore.Store, db *gorm.DB) {
	ctx := t.Context()
	commit := func(tasks ...taskstore.NewTask) []*taskstore.Task {
		t.Helper()
		created, err := inTransaction(t, store, db, tasks...)
		must.Succeed(t, err)
		return created
	}
	expectListed := func(q taskstore.Query, want ...*taskstore.Task) {
		t.Helper()
		got, err := store.List(ctx, all, q, 10)
		must.Succeed(t, err)
		if diff := cmp.Diff(want, got, cmpopts.EquateComparable(taskstore.Owner{}), cmpopts.IgnoreFields(taskstore.Task{}, "ReadAt")); diff != "" {
			t.Fatalf("%T (-want +got):\n%s", q, diff)
		}
	}

	tx := db.Begin()
	undone, err := store.In(tx).Create(ctx, submitted("key"))
	must.Succeed(t, errors.Join(err, tx.Rollback().Error))
	expectListed(taskstore.Newest{})
	if parts, err := store.Parts(ctx, undone, taskstore.CallPart); err != nil || len(parts) > 0 {
		t.Errorf("a rollback left the parts %q, %v", parts, err)
	}
	if _, err := store.In(tx).Create(ctx, submitted("")); err == nil {
		t.Error("a transaction that has ended took a task")
	}

	later := submitted("")
	later.RunAt = time.Now().Add(time.Hour)
	first := commit(submitted("key"), submitted("key"), later)
	expectListed(taskstore.Queued{}, first[0])
	expectListed(taskstore.Delayed{}, first[2])
	direct, err := store.Create(ctx, submitted("key"))
	must.Succeed(t, err)
	for where, repeat := range map[string]*taskstore.Task{"the same transaction": first[1], "another": commit(submitted("key"))[0], "none": direct} {
		if repeat.ID != first[0].ID {
			t.Errorf("a key repeated in %s made another task", where)
		}
	}

	third, fourth := submitted(""), submitted("")
	third.MaxUnfinished, fourth.MaxUnfinished = 3, 3
	if _, err := inTransaction(t, store, db, third, fourth); !errors.Is(err, taskstore.ErrLimit) {
		t.Errorf("past the quota: %v", err)
	}
	commit(third)
	if _, err := store.Create(ctx, fourth); !errors.Is(err, taskstore.ErrLimit) {
		t.Errorf("past the quota, after a transaction: %v", err)
	}

	brief := submitted("brief")
	brief.Retention = time.Millisecond
	old := update(t, store, commit(brief)[0], taskstore.Cancel{})
	eventually(t, func() error {
		if _, err := store.Get(ctx, mine, old.ID); !errors.Is(err, taskstore.ErrNotFound) {
			return fmt.Errorf("a get past the retention gave the error %v", err) //nolint:errorlint // it may be nil
		}
		return nil
	})
	if commit(submitted("brief"))[0].ID == old.ID {
		t.Error("a task past its retention kept its key")
	}

	for name, db := range map[string]*gorm.DB{"nil": nil, "no transaction": db} {
		if _, err := store.In(db).Create(ctx, submitted("")); !errors.Is(err, taskstore.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestHostsTransactionsRaceForAKey(t *testing.T) {
	testdb.Each(t, append([]testdb.Database{testdb.Glebarez}, testdb.Dialects...), func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		for range 5 {
			key, ids := taskstore.NewID(), make([]string, 6)
			must.Succeed(t, errors.Join(atOnce(len(ids), func(i int) error {
				if i == 0 {
					task, err := store.Create(t.Context(), submitted(key))
					if err == nil {
						ids[i] = task.ID
					}
					return err
				}
				created, err := inTransaction(t, store, db, submitted(key))
				if err == nil {
					ids[i] = created[0].ID
				}
				return err
			})...))
			for _, id := range ids {
				if id != ids[0] {
					t.Fatalf("one key gave the tasks %q", ids)
				}
			}
		}
	})
}

func TestAKeyInAnOpenTransactionHoldsUpOnlyItsOwnRepeat(t *testing.T) {
	testdb.Each(t, overNetwork, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		tx := db.Begin()
		first, err := store.In(tx).Create(t.Context(), submitted("key"))
		must.Succeed(t, err)

		// The transaction is committed only once the others in the repeat's batch are done.
		var others sync.WaitGroup
		others.Add(2)
		commit := make(chan error, 1)
		go func() { others.Wait(); commit <- tx.Commit().Error }()
		must.Succeed(t, errors.Join(inOneBatch(store, 3, func(i int) error {
			task, err := store.Create(t.Context(), submitted([]string{"key", "another", ""}[i]))
			if i > 0 {
				others.Done()
			} else if err == nil && task.ID != first.ID {
				t.Errorf("the repeat made task %s", task.ID)
			}
			return err
		})...))
		must.Succeed(t, <-commit)
	})
}
