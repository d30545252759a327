// Package migrations creates and upgrades the tables that gormstore uses.
//
// Call [Up] at start-up. It is safe when many processes do so at once, and
// changes nothing when the schema is current. A host with its own migration tool
// takes the SQL from [Scripts]. One that uses GORM's AutoMigrate gives it
// gormstore.Models.
package migrations

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// Options says where the tables go. Give gormstore the same values.
type Options struct {
	// Table names the tasks table, and starts the names of the three beside it.
	// Default "mcp_tasks".
	Table string
	// Schema is a Postgres schema, created if it is missing. By default the
	// connection's search path decides.
	Schema string
}

func (o *Options) orDefault() Options {
	if o == nil {
		return Options{}
	}
	return *o
}

// Up brings the schema to the latest version. It leaves a newer one alone, and
// fails only if that schema has declared this code too old.
func Up(ctx context.Context, db *gorm.DB, opts *Options) error {
	return migrate(ctx, db, opts, func(version int) (int, error) { return max(version, sqldb.SchemaVersion), nil })
}

// Down undoes the newest applied version, if there is one. Undoing version 2
// deletes the tasks that version 1 cannot read: all that were created or run since the
// upgrade. Undoing version 1 drops the tables, with every task in them.
func Down(ctx context.Context, db *gorm.DB, opts *Options) error {
	return migrate(ctx, db, opts, func(version int) (int, error) {
		if version > sqldb.SchemaVersion {
			return 0, fmt.Errorf("version %d can be undone only by the newer mcptasks that applied it", version)
		}
		return max(version-1, 0), nil
	})
}

// A State says how far a database has been migrated.
type State struct {
	Version int // the newest applied; 0 if there is no schema
	Latest  int // the newest that this package has
}

// Status reads the state, and changes nothing.
func Status(ctx context.Context, gormDB *gorm.DB, opts *Options) (State, error) {
	o := opts.orDefault()
	state := State{Latest: sqldb.SchemaVersion}
	db, err := sqldb.From(gormDB, o.Schema, o.Table)
	if err == nil {
		err = db.WhileBusy(ctx, func() error {
			v, err := db.Version(ctx, db.Pool)
			state.Version = v.Number
			return err
		})
	}
	return state, wrap(err)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("migrations: %w", err)
}

// migrate moves the schema to the version that target gives for the current
// one. All of it happens on the connection that holds the lock, so it works
// with a pool of one connection.
func migrate(ctx context.Context, gormDB *gorm.DB, opts *Options, target func(version int) (int, error)) error {
	o := opts.orDefault()
	db, err := sqldb.From(gormDB, o.Schema, o.Table)
	if err != nil {
		return wrap(err)
	}
	if err := db.PrepareFile(ctx); err != nil {
		return wrap(err)
	}
	return wrap(db.WhileBusy(ctx, func() error {
		return locked(ctx, db, func(conn *sql.Conn) error {
			v, err := db.Version(ctx, conn)
			if err != nil {
				return err
			}
			if err := db.CheckReadable(v); err != nil {
				return err
			}
			wanted, err := target(v.Number)
			if err != nil {
				return err
			}
			if v.Number == wanted && v.Recorded < v.Number {
				// The tables are right, but their version is not recorded. Older code looks only
				// at the record, and must learn from it that it is too old.
				_, err := conn.ExecContext(ctx, db.Bind(`INSERT INTO `+db.Versions()+` (version, readable_from) VALUES (?, ?)`), v.Number, v.ReadableFrom)
				return err
			}
			return apply(ctx, db.Layout, conn, v.Number, wanted)
		})
	}))
}

func apply(ctx context.Context, l sqldb.Layout, conn *sql.Conn, version, wanted int) error {
	if version == 0 && wanted > 0 && l.Schema != "" {
		// Other tables' migrations may want the same schema.
		if _, err := conn.ExecContext(ctx, advisoryLock("schema "+l.Schema)+"; "+createSchema(l)); err != nil {
			return err
		}
	}
	for ; version < wanted; version++ {
		if err := run(ctx, l, conn, render(l, version+1, "up")); err != nil {
			return fmt.Errorf("applying version %d: %w", version+1, err)
		}
	}
	for ; version > wanted; version-- {
		if err := run(ctx, l, conn, render(l, version, "down")); err != nil {
			return fmt.Errorf("undoing version %d: %w", version, err)
		}
	}
	return nil
}

func run(ctx context.Context, l sqldb.Layout, conn *sql.Conn, script string) error {
	statements := []string{script}
	if l.Dialect == sqldb.MySQL { // its driver takes one statement at a time
		statements = strings.Split(strings.TrimSpace(script), ";\n")
	}
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
