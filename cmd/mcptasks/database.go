package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/redislog"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

const (
	envDB        = "MCPTASKS_DB"
	envTable     = "MCPTASKS_TABLE"
	envSchema    = "MCPTASKS_SCHEMA"
	envBus       = "MCPTASKS_BUS"
	envBusPrefix = "MCPTASKS_BUS_PREFIX"
	envKeys      = "MCPTASKS_KEYS"

	flushTimeout = 5 * time.Second
)

// A setting is a flag that falls back on a variable. The variable is not the flag's
// default, which help would print.
type setting struct{ flag, env string }

func (s *setting) define(cmd *cobra.Command, name, env, usage string) {
	s.env = env
	cmd.PersistentFlags().StringVar(&s.flag, name, "", usage+" (or $"+env+")")
}

func (s *setting) value() string { return strings.TrimSpace(cmp.Or(s.flag, os.Getenv(s.env))) }

// A database is the flags that say where tasks are kept.
type database struct{ address, table, schema, bus, busPrefix, keys setting }

func databaseFlags(cmd *cobra.Command) *database {
	d := new(database)
	d.address.define(cmd, "db", envDB, "a SQLite file, or a postgres:// or mysql:// `URL`")
	d.table.define(cmd, "table", envTable, "the tasks table's `name`, if not mcp_tasks")
	d.schema.define(cmd, "schema", envSchema, "the tables' schema, by `name`")
	d.bus.define(cmd, "bus", envBus, "tell nodes of changes at once: a redis:// `URL`, or postgres")
	d.busPrefix.define(cmd, "bus-prefix", envBusPrefix, "the `prefix` that the servers gave their bus, if any")
	d.keys.define(cmd, "keys", envKeys, "the store's encryption keys in `HEX`, separated by commas")
	_ = cmd.MarkPersistentFlagFilename("db") // it exists
	return d
}

// with calls use with the database, which open may or may not create.
func (d *database) with(open func(address string) (*gorm.DB, error), use func(*gorm.DB) error) error {
	if d.address.value() == "" {
		return usagef("name the database with --db or %s%s", envDB, proxyFileHint())
	}
	if _, err := dburl.Dialect(d.address.value()); err != nil {
		return exitError{exitUsage, err}
	}
	db, err := open(d.address.value())
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: check the path, or create it with 'mcptasks migrate up'", err)
	} else if err != nil {
		return fmt.Errorf("opening the database: %w", err)
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	defer pool.Close()
	return use(db)
}

// withStore calls use with the store, and then sends the signals for its changes.
func (d *database) withStore(ctx context.Context, use func(taskstore.TaskStore) error) error {
	return d.with(dburl.OpenExisting, func(db *gorm.DB) error { return d.useStore(ctx, db, use) })
}

func (d *database) useStore(ctx context.Context, db *gorm.DB, use func(taskstore.TaskStore) error) error {
	// First, since opening a store would change the journal mode of a stranger's SQLite file.
	if state, err := migrations.Status(ctx, db, d.migrationOptions()); err != nil {
		return err
	} else if state.Version == 0 {
		return errors.New("this database has no tables of tasks: check --db, --table and --schema, or run 'mcptasks migrate up'")
	}
	store, err := d.openStore(db)
	if err != nil {
		return err
	}
	err = use(store)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	store.Notifier().Flush(ctx)
	return err
}

// openStore opens the store, with its keys and its bus, on a database that has been migrated.
func (d *database) openStore(db *gorm.DB) (*gormstore.Store, error) {
	keys, err := dburl.ParseKeys(d.keys.value())
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	redislog.Disable() // the store reports a dead bus once, and Redis would at every try
	bus, err := dburl.OpenBus(d.bus.value(), d.busPrefix.value(), d.address.value(), slog.Default())
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	return gormstore.New(db, &gormstore.Options{Table: d.table.value(), Schema: d.schema.value(), Bus: bus, Keys: keys})
}
