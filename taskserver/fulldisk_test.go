package taskserver_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// incompressible returns 200 KiB of text.
func incompressible() string {
	data := make([]byte, 150<<10)
	rand.Read(data)
	return base64.StdEncoding.EncodeToString(data)
}

// fillWithTasks stores queued tasks of a tool that no node has, until the disk is full.
func fillWithTasks(t *testing.T, store taskstore.TaskStore, lifetime time.Duration) (stored int) {
	for ; stored < 1000; stored++ {
		_, err := store.Create(t.Context(), taskstore.NewTask{
			ID: taskstore.NewID(), Service: "test", Owner: taskstore.Local(), Tool: "absent", Call: []byte(incompressible()),
			Retention: lifetime, MaxAge: lifetime, MaxUnfinished: 1000,
		})
		if err != nil {
			t.Log(err)
			return stored
		}
	}
	t.Fatal("the disk never filled")
	return 0
}

// Tasks fill the disk, and another program takes what they leave. They are unfinished, so the
// sweep has to write each before it can delete it.
func TestANodeStartsOnAFullDiskAndGetsOverIt(t *testing.T) {
	testdb.Each(t, sqliteAndPostgres, func(t *testing.T, d testdb.Database) {
		for by, lifetime := range map[string]time.Duration{"sweep": time.Millisecond, "purge": time.Hour} {
			t.Run(by, func(t *testing.T) {
				disk := testenv.Disk(t, 64<<20)
				dsn, autovacuum := filepath.Join(disk.Dir, "tasks.db"), func() {}
				if d.Name == testdb.Postgres.Name {
					dsn = testenv.OwnServer(t, disk.Postgres).URL
					db := d.Open(t, dsn)
					autovacuum = func() { testdb.Exec(t, db, `VACUUM mcp_tasks, mcp_tasks_parts`) }
				}
				// As in any database that is in use, there are pages in the indexes and in VACUUM's maps.
				store := storeAt(t, d, dsn, gormstore.Options{})
				seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Progress("begun"), seed.Step(1, incompressible()), seed.Complete)})
				autovacuum()
				must.Succeed(t, disk.Fill(5<<20)) // too little for Postgres to need a new file for its log
				fillWithTasks(t, store, lifetime)
				must.Succeed(t, disk.Fill(0))

				w := newWatchedHost(t, d, dsn, taskserver.Options{})
				defer func() { t.Log(w.log) }()
				alice, large := w.tool("sound", nil, saysDone).serve(nil).as("alice"), object{"data": incompressible()}
				if by == "purge" {
					expectStoreFault(t, alice.Send(t, "tools/call", plus(callTo("sound"), "arguments", large)), "its disk is full")
					if w.tasks.Ready(t.Context()) == nil {
						t.Error("the node is ready on a full disk")
					}
					purgeAll(t, w.store, ops.FilterText{Owner: "local"})
				}
				w.awaitRows(1)
				autovacuum()
				var id string
				pollUntil(t, "a call to be taken", func() bool {
					id = alice.Send(t, "tools/call", plus(callTo("sound"), "arguments", large)).Get("result.taskId").Str
					return id != ""
				})
				wantText(t, alice, id, "done")
				w.awaitReady()
			})
		}
	})
}

// Postgres stops when its log has no room, and MariaDB when a large value has none.
func TestTasksOutlastAServerThatAFullDiskStops(t *testing.T) {
	testdb.Each(t, []testdb.Database{testdb.Postgres, testdb.MySQL}, func(t *testing.T, d testdb.Database) {
		disk := testenv.Disk(t, 192<<20)
		start := disk.Postgres
		if d.Name == testdb.MySQL.Name {
			start = disk.MariaDB
		}
		server := testenv.OwnServer(t, start)
		w := newWatchedHost(t, d, server.URL, taskserver.Options{})
		alice := w.tool("sound", nil, saysDone).serve(nil).as("alice")
		must.Succeed(t, disk.Fill(20<<20))
		stored := fillWithTasks(t, w.store, time.Hour)

		must.Succeed(t, disk.Free())
		must.Succeed(t, server.Restart(t.Context()))
		w.awaitReady()
		if kept := len(allStored(t, w.store)); kept < stored {
			t.Errorf("%d of %d acknowledged tasks are left", kept, stored)
		}
		wantText(t, alice, alice.Start(t, "sound", nil), "done")
	})
}

func TestANodeWithNoLeaseYetSweepsButRunsNothing(t *testing.T) {
	t.Parallel()
	store := tapStore(t, nil)
	store.injectAlways("Renew", func(context.Context, func() error) error { return errors.New("database or disk is full") })
	h, g := newHost(t, store, taskserver.Options{}), newGatedTool()
	alice := h.tool("gated", nil, g.run).serve(nil).as("alice")
	id := alice.Start(t, "gated", nil)
	store.awaitMore("Expired", 2)
	if err := h.tasks.Ready(t.Context()); g.runs.Load() > 0 || err == nil || !strings.Contains(err.Error(), "disk is full") {
		t.Errorf("with no lease, the tool ran %d times, and Ready said %v", g.runs.Load(), err)
	}
	store.inject(nil)
	g.finishesOnce(t, alice, id)

	store.unplug()
	must.FailWith(t, newHost(t, store, taskserver.Options{}).tasks.Start(t.Context()), errUnplugged.Error())
}
