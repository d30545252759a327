package gormstore_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const service = "service"

var (
	mine = taskstore.OwnedBy(service, taskstore.Local())
	all  = taskstore.AnyOwner(service)

	sqliteDrivers   = []testdb.Database{testdb.SQLite, testdb.Glebarez}
	postgresDrivers = []testdb.Database{testdb.Postgres, testdb.Simple, testdb.LibPQ}
	overNetwork     = append([]testdb.Database{testdb.MySQL}, postgresDrivers...)
)

// wantFailure requires an error that names a cause and is not a refusal.
func wantFailure(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || taskstore.Refused(err) || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got error %v, want a failure that says %q", err, cause)
	}
}

// open migrates db and returns a store on it, which encrypts if there are keys.
func open(t testing.TB, db *gorm.DB, keys ...[]byte) *gormstore.Store {
	t.Helper()
	must.Succeed(t, migrations.Up(t.Context(), db, nil))
	store, err := gormstore.New(db, &gormstore.Options{PollInterval: 10 * time.Millisecond, Keys: keys})
	must.Succeed(t, err)
	return store
}

func fresh(t testing.TB, d testdb.Database) (*gormstore.Store, *gorm.DB) {
	t.Helper()
	db := d.Open(t, d.Create(t))
	return open(t, db), db
}

func poolOfOne(t *testing.T, db *gorm.DB) *gorm.DB {
	pool, err := db.DB()
	must.Succeed(t, err)
	pool.SetMaxOpenConns(1)
	return db
}

func newTask() taskstore.NewTask {
	return taskstore.NewTask{
		ID: taskstore.NewID(), Service: service, Owner: taskstore.Local(), Tool: "tool", Call: []byte("secret"), Node: "node",
		Retention: time.Hour, MaxAge: time.Hour, MaxUnfinished: 1 << 20,
	}
}

func create(t *testing.T, store taskstore.TaskStore) *taskstore.Task {
	t.Helper()
	task, err := store.Create(t.Context(), newTask())
	must.Succeed(t, err)
	return task
}

func update(t *testing.T, store taskstore.TaskStore, task *taskstore.Task, c taskstore.Change) *taskstore.Task {
	t.Helper()
	task, err := store.Update(t.Context(), mine, task.ID, c)
	must.Succeed(t, err)
	return task
}

func get(t *testing.T, store taskstore.TaskStore, id string) *taskstore.Task {
	t.Helper()
	task, err := store.Get(t.Context(), mine, id)
	must.Succeed(t, err)
	return task
}

// eventually waits for something that has no event to wait on.
func eventually(t *testing.T, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// atOnce calls do in n goroutines, and returns their errors in order.
func atOnce(n int, do func(i int) error) []error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = do(i) })
	}
	wg.Wait()
	return errs
}

// inOneBatch makes n writes that share a batch, in order.
func inOneBatch(store *gormstore.Store, n int, write func(i int) error) []error {
	queued, release := store.HoldWrites()
	defer release()
	return atOnce(n+1, func(i int) error {
		queued(i)
		if i == n {
			release()
			return nil
		}
		return write(i)
	})[:n]
}
