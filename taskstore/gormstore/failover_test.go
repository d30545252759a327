package gormstore_test

import (
	"database/sql"
	"errors"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// fillPool leaves n idle connections in db's pool, on each of which it has run the statement.
func fillPool(t *testing.T, db *gorm.DB, n int, statement string) {
	t.Helper()
	pool, err := db.DB()
	must.Succeed(t, err)
	pool.SetMaxIdleConns(4 * n)
	eventually(t, func() error {
		if pool.Stats().InUse > 0 {
			return errors.New("the store still has a connection")
		}
		return nil
	})
	conns := make([]*sql.Conn, n)
	for i := range conns {
		conns[i], err = pool.Conn(t.Context())
		must.Succeed(t, err)
		_, err = conns[i].ExecContext(t.Context(), statement)
		must.Succeed(t, err)
	}
	for _, conn := range conns {
		must.Succeed(t, conn.Close())
	}
}

// Each kind of write meets Postgres's error 25006, or MySQL's 1792, on a connection that has
// just been found sound. It may fail that once.
func TestAWriteDropsEveryReadOnlyConnection(t *testing.T) {
	testdb.Each(t, overNetwork, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		readOnly := `SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY`
		if d.Dialect == sqldb.MySQL {
			readOnly = `SET SESSION TRANSACTION READ ONLY`
		}
		for name, write := range map[string]func(id string) error{
			"create": func(string) error { _, err := store.Create(t.Context(), newTask()); return err },
			"update": func(id string) error { _, err := store.Update(t.Context(), mine, id, taskstore.Cancel{}); return err },
			"delete": func(id string) error { _, err := store.Delete(t.Context(), mine, id); return err },
			"renew": func(string) error {
				return store.Renew(t.Context(), taskstore.Node{ID: "node", Service: service}, time.Hour)
			},
		} {
			id := create(t, store).ID
			fillPool(t, db, 6, readOnly)
			if err := write(id); err != nil {
				wantFailure(t, err, "the database is read-only")
				if err := write(id); err != nil {
					t.Errorf("the second %s: %v", name, err)
				}
			}
		}
	})
}

// The pool is full of connections to a server that has been demoted, and that never hears
// of the task. Nothing is written through it, so no error gives that server away.
func TestReadsLeaveADemotedServer(t *testing.T) {
	t.Parallel()
	readsTheTask := func(t *testing.T, store *gormstore.Store, id string) {
		eventually(t, func() error { _, err := store.Get(t.Context(), mine, id); return err })
		must.Succeed(t, errors.Join(atOnce(16, func(int) error {
			tasks, err := store.List(t.Context(), mine, taskstore.Newest{}, 1)
			if err == nil && (len(tasks) == 0 || tasks[0].ID != id) {
				err = errors.New("a list came from the demoted server")
			}
			return err
		})...))
	}
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		d, primary := testdb.Postgres, testenv.OwnPostgres(t)
		direct, standby, proxy := open(t, d.Open(t, primary.URL)), testenv.PostgresReplica(t, primary), testenv.Proxy(t, primary.Addr)
		first := create(t, direct)
		must.Succeed(t, standby.HoldBack(t.Context()))
		db := d.Open(t, proxy.Reroute(primary.URL))
		store := open(t, db)
		get(t, store, first.ID)
		proxy.PointAt(standby.Addr)
		fillPool(t, db, 6, `SELECT 1`)
		proxy.PointAt(primary.Addr)
		readsTheTask(t, store, create(t, direct).ID)

		// A store that has never had a primary is an operator's, and may read a replica.
		operator, err := gormstore.New(d.Open(t, standby.URL), nil)
		must.Succeed(t, err)
		get(t, operator, first.ID)
		_, err = operator.Update(t.Context(), mine, first.ID, taskstore.Cancel{})
		wantFailure(t, err, "the database is read-only")
	})
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		d, old, promoted := testdb.MySQL, testenv.OwnMariaDB(t), testenv.OwnMariaDB(t)
		proxy := testenv.Proxy(t, old.Addr)
		db := d.Open(t, proxy.Reroute(old.URL))
		store := open(t, db)
		first := create(t, store)
		fillPool(t, db, 6, `SET GLOBAL read_only = 1`)
		eventually(t, func() error {
			if _, err := store.Get(t.Context(), mine, first.ID); err != nil {
				wantFailure(t, err, "the database is read-only")
				return nil
			}
			return errors.New("reads stay on the demoted server")
		})
		fillPool(t, db, 6, `SELECT 1`)
		proxy.PointAt(promoted.Addr)
		readsTheTask(t, store, create(t, open(t, d.Open(t, promoted.URL))).ID)
	})
}

// Otherwise the write would be taken to have lost a race, and be tried again without end.
func TestAHostsUniqueIndexFailsTheUpdateThatBreaksIt(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		task := create(t, store)
		note := `INSERT INTO seen VALUES (1)`
		testdb.Exec(t, db, `CREATE TABLE seen (n int PRIMARY KEY)`, note)
		testdb.OnUpdate(t, db, "new.revision > 1", note)
		_, err := store.Update(t.Context(), mine, task.ID, taskstore.Cancel{})
		wantFailure(t, err, map[sqldb.Dialect]string{sqldb.SQLite: "UNIQUE", sqldb.Postgres: "23505", sqldb.MySQL: "1062"}[d.Dialect])
	})
}
