package gormstore_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// proxied returns a store behind a proxy, which never polls, and a direct one.
func proxied(t *testing.T, d testdb.Database) (store, direct *gormstore.Store, proxy *localserver.Proxy) {
	dsn := d.Create(t)
	direct, proxy = open(t, d.Open(t, dsn)), testenv.Proxy(t, dsn)
	store, err := gormstore.New(d.Open(t, proxy.Reroute(dsn)), &gormstore.Options{PollInterval: time.Hour})
	must.Succeed(t, err)
	return store, direct, proxy
}

// isCommit matches MySQL's COMMIT, and on Postgres a batch's write, the only
// request with a header's details.
func isCommit(request []byte) bool {
	return bytes.Contains(request, []byte("retentionMs")) || bytes.Contains(request, []byte("COMMIT "))
}

func TestLostReply(t *testing.T) {
	testdb.Each(t, overNetwork, func(t *testing.T, d testdb.Database) {
		store, direct, proxy := proxied(t, d)
		lease := taskstore.Holder{Node: "node", Attempt: 1}
		answer := taskstore.Answer{Answers: map[int][]byte{1: []byte("yes")}}
		loseOne := func(what string, write func()) {
			before := proxy.LostReplies()
			proxy.LoseReplies(1, isCommit)
			write()
			if lost := proxy.LostReplies() - before; lost != 1 {
				t.Fatalf("%s: lost %d replies", what, lost)
			}
		}
		for name, changes := range map[string][]taskstore.Change{
			"answer":               {answer},
			"cancel":               {taskstore.Cancel{}},
			"complete":             {taskstore.Complete{By: lease, Result: []byte("result")}},
			"ask":                  {taskstore.Ask{By: lease, Number: 2}},
			"park":                 {taskstore.Park{By: lease}},
			"answer then complete": {answer, taskstore.Complete{By: lease}},
			"progress twice":       {taskstore.Progress{By: lease, Progress: 1}, taskstore.Progress{By: lease, Progress: 2}},
		} {
			var task *taskstore.Task
			loseOne("create", func() { task = create(t, store) })
			task = update(t, store, task, taskstore.Ask{By: lease, Number: 1})
			told := make(chan struct{}, 10)
			stop := store.Notifier().Watch(task, func(*taskstore.Task) { told <- struct{}{} })
			loseOne(name, func() {
				if err := errors.Join(inOneBatch(store, len(changes), func(i int) error {
					_, err := store.Update(t.Context(), mine, task.ID, changes[i])
					return err
				})...); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			})
			stop()
			if got, want := get(t, direct, task.ID).Revision, int64(2+len(changes)); got != want || len(told) == 0 {
				t.Errorf("%s: revision %d, want %d; the watcher was told %d times", name, got, want, len(told))
			}
		}
		if tasks, err := direct.List(t.Context(), all, taskstore.Newest{}, 100); err != nil || len(tasks) != 7 {
			t.Errorf("seven creates made %d tasks (%v)", len(tasks), err)
		}
	})
}

// A refusal promises that nothing was written, which the store cannot know here.
func TestLostReplyThenAnotherWrite(t *testing.T) {
	t.Parallel()
	d := testdb.Postgres
	store, db := fresh(t, d)
	task := create(t, store)
	other := open(t, db)
	store.Spy().AfterNextCommit = func() error {
		_, err := other.Update(t.Context(), mine, task.ID, taskstore.Cancel{})
		return cmp.Or(err, errors.New("connection lost"))
	}
	_, err := store.Update(t.Context(), mine, task.ID, taskstore.Ask{By: task.Holder(), Number: 1})
	wantFailure(t, err, "connection lost")
}

func TestUnreachableDatabase(t *testing.T) {
	testdb.Each(t, overNetwork, func(t *testing.T, d testdb.Database) {
		store, direct, proxy := proxied(t, d)
		task := create(t, store)

		proxy.Blackhole()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := store.Create(ctx, newTask())
		wantFailure(t, err, "deadline exceeded")
		proxy.Restore()
		get(t, store, create(t, store).ID)

		proxy.Stop()
		for _, call := range []func() (*taskstore.Task, error){
			func() (*taskstore.Task, error) { return store.Update(t.Context(), mine, task.ID, taskstore.Cancel{}) },
			func() (*taskstore.Task, error) { return store.Get(t.Context(), mine, task.ID) },
		} {
			// The first failures may come from connections that were open, and have another cause.
			eventually(t, func() error {
				_, err := call()
				if wantFailure(t, err, ""); strings.Contains(err.Error(), "connection refused") {
					return nil
				}
				return err
			})
		}
		if get(t, direct, task.ID).Finished() {
			t.Error("the failed write was stored")
		}
	})
}

func TestFullDisk(t *testing.T) {
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		db := poolOfOne(t, d.Open(t, d.Create(t)))
		store := open(t, db)
		task := create(t, store)
		complete := taskstore.Complete{By: task.Holder(), Result: make([]byte, 1<<20)}
		testdb.Exec(t, db, `PRAGMA max_page_count = 50`)
		_, err := store.Update(t.Context(), mine, task.ID, complete)
		wantFailure(t, err, "disk is full")
		if get(t, store, task.ID).Finished() {
			t.Error("the failed write was stored")
		}
		testdb.Exec(t, db, `PRAGMA max_page_count = 10000`)
		update(t, store, task, complete)
	})
}

// The bad write breaks a deferred constraint, so it fails as late as can be: at the commit.
func TestOneBadWriteFailsNoOther(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d testdb.Database) {
		db := poolOfOne(t, d.Open(t, d.Create(t)))
		store := open(t, db)
		nameType := "text"
		if d.Dialect == sqldb.MySQL {
			nameType = "varbinary(255)"
		}
		testdb.Exec(t, db, `CREATE TABLE tools (name `+nameType+` PRIMARY KEY)`, `INSERT INTO tools VALUES ('tool')`)
		testdb.Exec(t, db, map[sqldb.Dialect][]string{
			sqldb.Postgres: {`ALTER TABLE mcp_tasks ADD FOREIGN KEY (tool) REFERENCES tools INITIALLY DEFERRED`},
			sqldb.MySQL:    {`ALTER TABLE mcp_tasks ADD FOREIGN KEY (tool) REFERENCES tools (name)`}, // it cannot defer
			sqldb.SQLite: {
				`PRAGMA foreign_keys = ON`, `CREATE TABLE used (tool text REFERENCES tools DEFERRABLE INITIALLY DEFERRED)`,
				`CREATE TRIGGER note AFTER INSERT ON mcp_tasks BEGIN INSERT INTO used VALUES (new.tool); END`,
			},
		}[d.Dialect]...)
		const writes, bad = 9, 4
		for i, err := range inOneBatch(store, writes, func(i int) error {
			n := newTask()
			if i == bad {
				n.Tool = "unknown"
			}
			_, err := store.Create(t.Context(), n)
			return err
		}) {
			text := strings.ToLower(fmt.Sprint(err))
			if (i == bad) != (err != nil) || i == bad && !strings.Contains(text, "foreign key") ||
				strings.Contains(text, "secret") || strings.Contains(text, hex.EncodeToString([]byte("secret"))) {
				t.Errorf("write %d: %v", i, err)
			}
		}
		if n, err := store.Unfinished(t.Context(), service, taskstore.Local()); n != writes-1 {
			t.Errorf("stored %d tasks, want %d (%v)", n, writes-1, err)
		}
	})
}

func TestDamagedRowFailsNoOther(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		tasks := []*taskstore.Task{create(t, store), create(t, store)}
		testdb.Exec(t, db, `UPDATE mcp_tasks SET details = 'secret', revision = 2 WHERE id = '`+tasks[0].ID+`'`)
		errs := inOneBatch(store, 2, func(i int) error {
			_, err := store.Update(t.Context(), mine, tasks[i].ID, taskstore.Cancel{})
			return err
		})
		wantFailure(t, errs[0], tasks[0].ID+" is damaged")
		if strings.Contains(errs[0].Error(), "secret") {
			t.Errorf("the error quotes the row: %v", errs[0])
		}
		must.Succeed(t, errs[1])
		if n, err := store.Delete(t.Context(), all, tasks[0].ID); n != 1 {
			t.Errorf("deleted %d damaged rows: %v", n, err)
		}
	})
}
