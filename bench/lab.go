package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
)

// A lab is the servers and files of one suite.
type lab struct {
	dir       string
	postgres  *localserver.Server
	databases int
	cleanups  []func()
}

func inLab(do func(*lab) error) error {
	dir, err := os.MkdirTemp("", "mcptasks-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	l := &lab{dir: dir}
	return l.scoped(func() error { return do(l) })
}

func (l *lab) later(cleanup func()) { l.cleanups = append(l.cleanups, cleanup) }

// scoped cleans up after do, so that what it started cannot disturb what follows.
func (l *lab) scoped(do func() error) error {
	before := len(l.cleanups)
	defer func() {
		for _, cleanup := range slices.Backward(l.cleanups[before:]) {
			cleanup()
		}
		l.cleanups = l.cleanups[:before]
	}()
	return do()
}

type dialect string

const (
	onSQLite   dialect = "SQLite"
	onPostgres dialect = "Postgres"
)

var dialects = []dialect{onPostgres, onSQLite}

// onEachDialect gathers the rows that compare gives for each.
func (l *lab) onEachDialect(compare func(*lab, dialect) ([]row, error)) (rows []row, _ error) {
	for _, d := range dialects {
		if err := l.scoped(func() error {
			more, err := compare(l, d)
			rows = append(rows, more...)
			return err
		}); err != nil {
			return rows, err
		}
	}
	return rows, nil
}

// A database is a new, empty one.
type database struct {
	Dialect dialect
	DSN     string
}

func (l *lab) newDatabase(d dialect) (database, error) {
	l.databases++
	name := fmt.Sprint("bench", l.databases)
	if d == onSQLite {
		return database{d, filepath.Join(l.dir, name+".db")}, nil
	}
	if l.postgres == nil {
		server, err := localserver.Postgres(context.Background(), "max_connections=300", "shared_buffers=1GB", "min_wal_size=1GB", "max_wal_size=4GB")
		if err != nil {
			return database{}, err
		}
		l.postgres = server
		l.later(func() { server.Stop(); l.postgres = nil })
		if err := ageLog(server.URL); err != nil {
			return database{}, err
		}
	}
	admin, err := sql.Open("pgx", l.postgres.URL)
	if err != nil {
		return database{}, err
	}
	defer admin.Close()
	if _, err := admin.Exec("CREATE DATABASE " + name); err != nil {
		return database{}, err
	}
	u, err := url.Parse(l.postgres.URL)
	if err != nil {
		return database{}, err
	}
	u.Path = name
	return database{d, u.String()}, nil
}

// ageLog gives a new server write-ahead log files to recycle, as one in use has. Otherwise it
// creates each as it goes, which stalls every commit, and so penalises the fastest writer most.
func ageLog(url string) error {
	admin, err := sql.Open("pgx", url)
	if err != nil {
		return err
	}
	defer admin.Close()
	for range 64 {
		if _, err := admin.Exec(`SELECT pg_logical_emit_message(false, 'bench', ''), pg_switch_wal()`); err != nil {
			return err
		}
	}
	_, err = admin.Exec(`CHECKPOINT`)
	return err
}

// open opens a database as people write it, with GORM's default pool.
func (d database) open(config gorm.Config) (*gorm.DB, *sql.DB, error) {
	dialector := sqlite.Open(d.DSN)
	if d.Dialect == onPostgres {
		dialector = postgres.Open(d.DSN)
	}
	config.Logger = logger.Discard
	db, err := gorm.Open(dialector, &config)
	if err != nil {
		return nil, nil, err
	}
	pool, err := db.DB()
	return db, pool, err
}

// forPeer gives a peer our durability, and settings with which it does not fail.
func (d database) forPeer() database {
	if d.Dialect == onSQLite {
		d.DSN += "?_journal_mode=WAL&_synchronous=FULL&_txlock=immediate&_busy_timeout=60000"
	}
	return d
}
