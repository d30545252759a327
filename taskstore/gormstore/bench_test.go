package gormstore_test

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testenv"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// BenchmarkLifecycle is for profiling the store alone; bench/ compares it with others.
func BenchmarkLifecycle(b *testing.B) {
	for _, database := range []string{"sqlite", "postgres"} {
		for _, callers := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/%d", database, callers), func(b *testing.B) {
				store := benchStore(b, database)
				var started atomic.Int64
				var wg sync.WaitGroup
				b.ReportAllocs()
				b.ResetTimer()
				for i := range callers {
					wg.Go(func() {
						owner, _ := taskstore.User(fmt.Sprint("user", i))
						for started.Add(1) <= int64(b.N) {
							if err := benchLifecycle(store, owner); err != nil {
								b.Error(err)
								return
							}
						}
					})
				}
				wg.Wait()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "lifecycles/s")
			})
		}
	}
}

func benchStore(b *testing.B, database string) *gormstore.Store {
	dialector := sqlite.Open(filepath.Join(b.TempDir(), "tasks.db"))
	if database == "postgres" {
		dialector = postgres.Open(testenv.Postgres(b))
	}
	db, err := gorm.Open(dialector)
	if err != nil {
		b.Fatal(err)
	}
	pool, _ := db.DB()
	b.Cleanup(func() { _ = pool.Close() })
	if err := migrations.Up(b.Context(), db, nil); err != nil {
		b.Fatal(err)
	}
	store, err := gormstore.New(db, nil)
	if err != nil {
		b.Fatal(err)
	}
	return store
}

var benchCall, benchResult = bytes.Repeat([]byte("a"), 256), bytes.Repeat([]byte("r"), 1024)

func benchLifecycle(store taskstore.TaskStore, owner taskstore.Owner) error {
	ctx := context.Background()
	t, err := store.Create(ctx, taskstore.NewTask{
		ID: taskstore.NewID(), Service: "bench", Owner: owner, Tool: "echo", Call: benchCall, Node: "node",
		Retention: 24 * time.Hour, MaxAge: 7 * 24 * time.Hour, MaxUnfinished: 1000,
	})
	if err != nil {
		return err
	}
	if _, err := store.Update(ctx, taskstore.AnyOwner("bench"), t.ID, taskstore.Complete{By: t.Lease(), Result: benchResult}); err != nil {
		return err
	}
	if t, err = store.Get(ctx, taskstore.OwnedBy("bench", owner), t.ID); err == nil && !bytes.Equal(t.Outcome, benchResult) {
		err = fmt.Errorf("task %s has the wrong result", t.ID)
	}
	return err
}
