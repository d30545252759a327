package gormstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"
	"gorm.io/plugin/dbresolver"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/storetest"
)

func TestContract(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d testdb.Database) {
		dsn := d.Create(t)
		storetest.Run(t, open(t, d.Open(t, dsn)), &storetest.Options{Peer: open(t, d.Open(t, dsn))})
	})
}

func TestContractUnderTheHostsSettings(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		var logged strings.Builder
		db := poolOfOne(t, d.Open(t, d.Create(t), &gorm.Config{
			NamingStrategy: schema.NamingStrategy{TablePrefix: "app_", SingularTable: true, NoLowerCase: true},
			PrepareStmt:    true,
			Logger:         logger.New(log.New(&logged, "", 0), logger.Config{LogLevel: logger.Info}),
		}))
		noTenant := func(db *gorm.DB) { _ = db.AddError(errors.New("no tenant")) }
		on := db.Callback()
		must.Succeed(t, errors.Join(
			on.Query().Before("*").Register("tenant", noTenant), on.Row().Before("*").Register("tenant", noTenant),
			on.Raw().Before("*").Register("tenant", noTenant), on.Create().Before("*").Register("tenant", noTenant),
			on.Update().Before("*").Register("tenant", noTenant), on.Delete().Before("*").Register("tenant", noTenant),
		))
		storetest.Run(t, open(t, db.Where("tenant = 1")), nil)
		if logged.Len() > 0 {
			t.Errorf("the host's logger got %.500s", &logged)
		}
	})
}

func TestLargestResult(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, _ := fresh(t, d)
		task, result := create(t, store), bytes.Repeat([]byte("\x00\xffab"), 4<<20)
		update(t, store, task, taskstore.Complete{By: task.Holder(), Result: result})
		if got := get(t, store, task.ID).Outcome; !bytes.Equal(got, result) {
			t.Errorf("%d bytes came back as %d others", len(result), len(got))
		}
	})
}

func TestIdleStoreHoldsNothing(t *testing.T) {
	n := len(testdb.Dialects)
	stores, dbs := make([]*gormstore.Store, n), make([]*gorm.DB, n)
	for i, d := range testdb.Dialects {
		stores[i], dbs[i] = fresh(t, d)
	}
	before := goleak.IgnoreCurrent()
	must.Succeed(t, errors.Join(atOnce(n, func(i int) error {
		defer stores[i].Notifier().Flush(t.Context())
		return storetest.Check(t.Context(), stores[i], nil)
	})...))
	idleConnection := goleak.IgnoreTopFunction("github.com/go-sql-driver/mysql.(*mysqlConn).startWatcher.func1")
	eventually(t, func() error { return goleak.Find(before, idleConnection) })
	for _, db := range dbs {
		if pool, _ := db.DB(); pool.Stats().InUse > 0 {
			t.Errorf("%s: %d connections are in use", db.Name(), pool.Stats().InUse)
		}
	}
}

func TestUsesTheDatabaseThatGORMWritesTo(t *testing.T) {
	t.Parallel()
	d := testdb.SQLite
	for name, c := range map[string]struct {
		source bool
		tables []any
		pin    func(*gorm.DB) *gorm.DB
		want   string
	}{
		"replicas":               {want: "base"},
		"pinned to the replica":  {pin: func(db *gorm.DB) *gorm.DB { return db.Clauses(dbresolver.Read) }, want: "base"},
		"sources":                {source: true, want: "source"},
		"sources for our model":  {source: true, tables: []any{&gormstore.TaskModel{}}, want: "source"},
		"sources for some other": {source: true, tables: []any{"orders"}, want: "base"},
		"named sources": {
			source: true, tables: []any{"jobs"}, want: "source",
			pin: func(db *gorm.DB) *gorm.DB { return db.Clauses(dbresolver.Use("jobs")) },
		},
	} {
		for _, prepare := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/", prepare), func(t *testing.T) {
				files := map[string]string{"base": d.Create(t), "source": d.Create(t), "replica": d.Create(t)}
				config := dbresolver.Config{Replicas: []gorm.Dialector{d.Dialector(files["replica"])}}
				if c.source {
					config.Sources = []gorm.Dialector{d.Dialector(files["source"])}
				}
				db := d.Open(t, files["base"], &gorm.Config{PrepareStmt: prepare})
				must.Succeed(t, db.Use(dbresolver.Register(config, c.tables...)))
				if c.pin != nil {
					db = c.pin(db)
				}
				store := open(t, db)
				get(t, store, create(t, store).ID)
				for role, file := range files {
					if has := d.Open(t, file).Migrator().HasTable("mcp_tasks"); has != (role == c.want) {
						t.Errorf("the %s has our table: %v; want it on the %s", role, has, c.want)
					}
				}
			})
		}
	}
}

func TestPostgresCommitsSynchronously(t *testing.T) {
	testdb.Each(t, postgresDrivers, func(t *testing.T, d testdb.Database) {
		db := poolOfOne(t, d.Open(t, d.Create(t)))
		store := open(t, db)
		testdb.Exec(t, db, `SET synchronous_commit = off`, `CREATE TABLE seen (setting text)`,
			`CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
				$$ BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$`)
		for _, table := range []string{"mcp_tasks", "mcp_tasks_nodes"} {
			testdb.Exec(t, db, `CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON `+table+`
				INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`)
		}
		writeEveryWay(t, store)
		got := append(testdb.Column[string](t, db, `SELECT setting FROM seen`), testdb.Column[string](t, db, `SHOW synchronous_commit`)...)
		if diff := cmp.Diff([]string{"on", "on", "on", "on", "off"}, got); diff != "" {
			t.Errorf("at each commit, then for the host (-want +got):\n%s", diff)
		}
	})
}

func writeEveryWay(t *testing.T, store taskstore.TaskStore) {
	task := update(t, store, create(t, store), taskstore.Cancel{})
	_, err := store.Delete(t.Context(), all, task.ID)
	must.Succeed(t, err)
	must.Succeed(t, store.Renew(t.Context(), taskstore.Node{ID: "node", Service: service}, time.Hour))
}

func TestSQLiteCommitsSynchronously(t *testing.T) {
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		db := poolOfOne(t, d.Open(t, d.Create(t)))
		store := open(t, db)
		testdb.Exec(t, db, `PRAGMA synchronous = OFF`, `CREATE TABLE seen (level integer)`)
		for i, event := range []string{"INSERT ON mcp_tasks", "UPDATE ON mcp_tasks", "DELETE ON mcp_tasks", "INSERT ON mcp_tasks_nodes"} {
			testdb.Exec(t, db, fmt.Sprintf(`CREATE TEMP TRIGGER note%d AFTER %s BEGIN INSERT INTO seen SELECT * FROM pragma_synchronous; END`, i, event))
		}
		writeEveryWay(t, store)
		got := testdb.Column[int](t, db, `SELECT level FROM seen UNION ALL SELECT * FROM pragma_synchronous UNION ALL SELECT * FROM pragma_fullfsync`)
		if diff := cmp.Diff([]int{2, 2, 2, 2, 0, 0}, got); diff != "" {
			t.Errorf("at each commit, then the host's two settings (-want +got):\n%s", diff)
		}
	})
}

func TestRefusesSQLiteInMemory(t *testing.T) {
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		for _, dsn := range []string{":memory:", "", "file::memory:?cache=shared", "file:x?mode=memory", "file:/x?vfs=memdb"} {
			db := d.Open(t, dsn)
			wantFailure(t, migrations.Up(t.Context(), db, nil), "memstore")
			_, err := gormstore.New(db, nil)
			wantFailure(t, err, "memstore")
		}
	})
}

func TestChecksTheSchema(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		_, err := gormstore.New(db, nil)
		wantFailure(t, err, "migrations.Up")

		open(t, db)
		_, err = gormstore.New(db, &gormstore.Options{Table: "other"})
		wantFailure(t, err, "is missing")

		testdb.Exec(t, db, `ALTER TABLE mcp_tasks ADD COLUMN later text`, `INSERT INTO mcp_tasks_versions VALUES (3, 2)`)
		store := open(t, db)
		writeEveryWay(t, store)

		testdb.Exec(t, db, `ALTER TABLE mcp_tasks_parts RENAME COLUMN data TO body`)
		_, err = gormstore.New(db, nil)
		wantFailure(t, err, "do not match")
		_, err = store.Create(t.Context(), newTask())
		wantFailure(t, err, "data")

		testdb.Exec(t, db, `INSERT INTO mcp_tasks_versions VALUES (4, 3)`)
		_, err = gormstore.New(db, nil)
		wantFailure(t, err, "needs a newer mcptasks")
	})
	_, err := gormstore.New(nil, nil)
	wantFailure(t, err, "gorm.Open")
}
