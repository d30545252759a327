package main

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/url"
	"path/filepath"
	"time"

	"github.com/mattn/go-sqlite3"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/migrations"
)

type databaseKind string

const (
	onPostgres databaseKind = "postgres"
	onMariaDB  databaseKind = "mariadb"
	onSQLite   databaseKind = "sqlite"
)

// openAs connects under a process's name, which the audit triggers record.
func (k databaseKind) openAs(process, address string) (*gorm.DB, error) {
	if k == onSQLite {
		return gorm.Open(&sqlite.Dialector{Conn: sql.OpenDB(namedSQLite{process, address})}, &gorm.Config{Logger: logger.Discard})
	}
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	if k == onMariaDB {
		u.User = url.User(process) // the server has no accounts, and takes any name
	} else {
		u.RawQuery += "&application_name=" + process
	}
	return dburl.Open(u.String())
}

// namedSQLite gives each connection the functions that the audit triggers call, since
// SQLite knows no user and tells the time only in milliseconds.
type namedSQLite struct{ process, file string }

func (n namedSQLite) Connect(context.Context) (driver.Conn, error) { return n.Driver().Open(n.file) }

func (n namedSQLite) Driver() driver.Driver {
	return &sqlite3.SQLiteDriver{ConnectHook: func(conn *sqlite3.SQLiteConn) error {
		return errors.Join(
			conn.RegisterFunc("writer", func() string { return n.process }, false),
			conn.RegisterFunc("microseconds", func() int64 { return time.Now().UnixMicro() }, false))
	}}
}

// A database is the cluster's, with the ways to break it.
type database struct {
	kind databaseKind
	own  *sql.DB // the checker's connections, which lose no replies

	// SQLite has only the file.
	file    string
	server  *localserver.Server
	replica *localserver.Replica // made ready for the next failover
	// The proxies through which the stores, the bus and the checker connect. A failover points
	// them at the new primary.
	storeLink, busLink, ownLink *localserver.Proxy
}

func (c *cluster) startDatabase(ctx context.Context) (err error) {
	d := &database{kind: c.databaseKind}
	c.db = d
	switch d.kind {
	case onPostgres:
		d.server, err = localserver.Postgres(ctx)
	case onMariaDB:
		d.server, err = localserver.MariaDB(ctx)
	case onSQLite:
		d.file = filepath.Join(c.dir, "tasks.db")
	}
	if err != nil {
		return err
	}
	if d.server != nil {
		c.atStop(d.server.Stop)
		for _, link := range []**localserver.Proxy{&d.storeLink, &d.busLink, &d.ownLink} {
			if *link, err = localserver.NewProxy(d.server.Addr); err != nil {
				return err
			}
			c.atStop((*link).Stop)
		}
	}

	db, err := d.kind.openAs("checker", d.addressBy(d.ownLink))
	if err != nil {
		return err
	}
	if d.own, err = db.DB(); err != nil {
		return err
	}
	c.atStop(func() { d.own.Close() })
	if err := migrations.Up(ctx, db, nil); err != nil {
		return err
	}
	return d.startAudit(ctx)
}

func (d *database) addressBy(link *localserver.Proxy) string {
	if d.server == nil {
		return d.file
	}
	return link.Reroute(d.server.URL)
}

// prepareFailover gives Postgres a synchronous replica.
func (c *cluster) prepareFailover(ctx context.Context) (err error) {
	d := c.db
	if d.replica, err = localserver.PostgresReplica(ctx, d.server); err != nil {
		return err
	}
	c.atStop(d.replica.Stop)
	if err := d.replica.MakeSynchronous(ctx); err != nil {
		return err
	}
	return d.replica.CatchUp(ctx)
}

// failOver ends the primary for good. Connections go to the replica at once, and find it
// read-only until it is promoted.
func (d *database) failOver(ctx context.Context, outage time.Duration) error {
	d.server.Crash()
	for _, link := range []*localserver.Proxy{d.storeLink, d.busLink, d.ownLink} {
		link.PointAt(d.replica.Addr)
	}
	if err := errors.Join(sleep(ctx, outage), d.replica.Promote(ctx)); err != nil {
		return err
	}
	d.server.Stop()
	d.server, d.replica = d.replica.Server, nil
	return nil
}

// lock holds SQLite's write lock, as a long transaction of the host's would.
func (d *database) lock(ctx context.Context, outage time.Duration) error {
	conn, err := d.own.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	exec := func(statement string) error { _, err := conn.ExecContext(ctx, statement); return err }
	if err := keepTrying(ctx, func() error { return exec(`BEGIN IMMEDIATE`) }); err != nil {
		return err
	}
	return errors.Join(sleep(ctx, outage), exec(`ROLLBACK`))
}

// commitsTasks reports whether the server replies to request after it has committed tasks. On
// Postgres it looks for a field of the details column, since a prepared statement's text
// is not sent again.
func (d *database) commitsTasks(request []byte) bool {
	if d.kind == onMariaDB {
		return bytes.Contains(request, []byte("COMMIT AND NO CHAIN"))
	}
	return bytes.Contains(request, []byte("retentionMs"))
}

func (d *database) lostReplies() int {
	if d.storeLink == nil {
		return 0
	}
	return d.storeLink.LostReplies()
}

// hasNoRows reports whether a query with that text after FROM finds nothing. It is false while
// the database cannot be reached.
func (d *database) hasNoRows(ctx context.Context, from string) (none bool) {
	return d.own.QueryRowContext(ctx, `SELECT NOT EXISTS (SELECT 1 FROM `+from+`)`).Scan(&none) == nil && none
}

func (d *database) eachRow(ctx context.Context, query string, each func(*sql.Rows) error) error {
	rows, err := d.own.QueryContext(ctx, query)
	return sqldb.EachRow(rows, err, each)
}
