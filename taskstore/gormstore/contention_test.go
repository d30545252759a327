package gormstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

const writers, writesEach = 16, 8

// contend has each writer change the tasks in an order of its own. Every write
// differs, so the revisions count them.
func contend(ctx context.Context, store taskstore.TaskStore, name string, ids []string) error {
	return errors.Join(atOnce(writers, func(w int) error {
		for i := range writesEach {
			progress := taskstore.Progress{By: taskstore.Holder{Node: "node", Attempt: 1}, Message: fmt.Sprint(name, w, i)}
			_, updateErr := store.Update(ctx, all, ids[(w+i*(w|1))%len(ids)], progress)
			shared := newTask()
			shared.Key = fmt.Sprint(w, i)
			_, createErr := store.Create(ctx, shared)
			if err := errors.Join(updateErr, createErr); err != nil {
				return err
			}
		}
		_, err := store.List(ctx, all, taskstore.Abandoned{}, 1)
		return errors.Join(err, store.Renew(ctx, taskstore.Node{ID: name, Service: service}, time.Hour))
	})...)
}

// contendOn runs the contenders, and checks that no write was lost or repeated.
func contendOn(t *testing.T, store taskstore.TaskStore, contenders int, run func(i int, ids []string) error) {
	ids := make([]string, 8)
	for i := range ids {
		ids[i] = create(t, store).ID
	}
	must.Succeed(t, errors.Join(atOnce(contenders, func(i int) error { return run(i, ids) })...))
	changes := 0
	for _, id := range ids {
		changes += int(get(t, store, id).Revision) - 1
	}
	tasks, err := store.Unfinished(t.Context(), service, taskstore.Local())
	must.Succeed(t, err)
	if want := writers * writesEach; changes != contenders*want || tasks != len(ids)+want {
		t.Errorf("got %d changes and %d tasks, want %d and %d", changes, tasks, contenders*want, len(ids)+want)
	}
}

func TestTwoProcessesOnOneFile(t *testing.T) {
	if job := strings.Split(os.Getenv("CONTENDER"), "\n"); len(job) > 1 {
		store := open(t, testdb.Named(job[0]).Open(t, job[1]))
		must.Succeed(t, contend(t.Context(), store, fmt.Sprint(os.Getpid(), " "), job[2:]))
		return
	}
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		file := d.Create(t)
		contendOn(t, open(t, d.Open(t, file)), 2, func(_ int, ids []string) error {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestTwoProcessesOnOneFile$")
			child.Env = append(os.Environ(), "CONTENDER="+strings.Join(append([]string{d.Name, file}, ids...), "\n"))
			if output, err := child.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
	})
}

func TestOverlappingBatches(t *testing.T) {
	t.Parallel()
	contendOnThreeNodes := func(t *testing.T, d testdb.Database, dsn string) {
		nodes := []*gormstore.Store{open(t, d.Open(t, dsn)), open(t, d.Open(t, dsn)), open(t, d.Open(t, dsn))}
		contendOn(t, nodes[0], len(nodes), func(i int, ids []string) error {
			return contend(t.Context(), nodes[i], fmt.Sprint(i, " "), ids)
		})
	}
	for _, isolation := range []string{"read committed", "repeatable read", "serializable"} {
		t.Run("postgres, "+isolation, func(t *testing.T) {
			d := testdb.Postgres
			dsn := d.Create(t)
			db := d.Open(t, dsn)
			testdb.Exec(t, db, fmt.Sprintf(`ALTER DATABASE %s SET default_transaction_isolation = '%s'`, db.Migrator().CurrentDatabase(), isolation))
			contendOnThreeNodes(t, d, dsn)
		})
	}
	t.Run("mysql", func(t *testing.T) { contendOnThreeNodes(t, testdb.MySQL, testdb.MySQL.Create(t)) })
}

func TestLockedRowStallsNoOther(t *testing.T) {
	testdb.Each(t, []testdb.Database{testdb.Postgres, testdb.MySQL}, checkLockedRow)
}

func checkLockedRow(t *testing.T, d testdb.Database) {
	store, db := fresh(t, d)
	tasks := []*taskstore.Task{create(t, store), create(t, store)}
	tx := db.Begin()
	defer tx.Rollback()
	testdb.Exec(t, tx, `SELECT 1 FROM mcp_tasks WHERE id = '`+tasks[0].ID+`' FOR UPDATE`)
	if n, err := store.Delete(t.Context(), all, tasks[0].ID); n != 0 || err != nil {
		t.Errorf("deleting a locked row gave %d, %v", n, err)
	}
	must.Succeed(t, errors.Join(inOneBatch(store, 2, func(i int) error {
		_, err := store.Update(t.Context(), mine, tasks[i].ID, taskstore.Cancel{})
		if i == 1 {
			tx.Rollback() // only now can the first write go on
		}
		return err
	})...))
}

func TestWritesToOneTaskInOneBatch(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, _ := fresh(t, d)
		n, by := newTask(), taskstore.Holder{Node: "node", Attempt: 1}
		changes := []taskstore.Change{
			taskstore.Ask{By: by, Number: 1},
			taskstore.Answer{Answers: map[int][]byte{1: []byte("first")}},
			taskstore.Answer{Answers: map[int][]byte{1: []byte("second")}},
			taskstore.Complete{By: by, Result: []byte("result")},
			taskstore.Cancel{},
		}
		errs := inOneBatch(store, 1+len(changes), func(i int) (err error) {
			if i == 0 {
				_, err = store.Create(t.Context(), n)
			} else {
				_, err = store.Update(t.Context(), mine, n.ID, changes[i-1])
			}
			return err
		})
		must.Succeed(t, errors.Join(errs[:5]...))
		task := get(t, store, n.ID)
		parts, err := store.Parts(t.Context(), task, taskstore.CallPart, taskstore.AnswerPart(1))
		must.Succeed(t, err)
		got := fmt.Sprintf("%d %s %s %v", task.Revision, task.Outcome, parts, errs[5])
		if want := "4 result map[answer/1:first call:secret] " + taskstore.ErrFinished.Error(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestSignalsThroughRedis(t *testing.T) {
	t.Parallel()
	address := testenv.Redis(t)
	proxy := testenv.Proxy(t, address)
	writer, db := fresh(t, testdb.SQLite)
	task := create(t, writer)
	node := func(url string) *gormstore.Store {
		options, err := redis.ParseURL(url)
		must.Succeed(t, err)
		client := redis.NewClient(options)
		t.Cleanup(func() { _ = client.Close() })
		store, err := gormstore.New(db, &gormstore.Options{Bus: redisbus.New(client, nil), PollInterval: time.Hour})
		must.Succeed(t, err)
		return store
	}
	writer, watcher := node(address), node(proxy.Reroute(address))
	defer watcher.Notifier().Flush(t.Context())
	defer writer.Notifier().Flush(t.Context())
	seen := make(chan int64, 100)
	defer watcher.Notifier().Watch(task, func(task *taskstore.Task) { seen <- task.Revision })()
	for i, cut := range []bool{false, false, true, false} {
		if cut {
			proxy.Cut()
		}
		want := update(t, writer, task, taskstore.Ask{By: task.Holder(), Number: i + 1}).Revision
		if cut {
			writer.Notifier().Flush(t.Context())
			proxy.Restore()
		}
		for got := int64(0); got < want; {
			select {
			case got = <-seen:
			case <-time.After(time.Minute):
				t.Fatalf("no signal for change %d", i)
			}
		}
	}
}
