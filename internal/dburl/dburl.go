// Package dburl opens the database and the bus that a program's flags name. It
// links every driver, so only programs and tests import it.
//
// Its errors never hold a password.
package dburl

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/internal/dburl/mysqlurl"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/pgbus"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
)

// Open opens a postgres:// or mysql:// URL, or a SQLite file, which it creates if
// need be.
func Open(address string) (*gorm.DB, error) { return open(address, true) }

// OpenExisting is [Open], but reports [fs.ErrNotExist] for a SQLite file that is
// not there.
func OpenExisting(address string) (*gorm.DB, error) { return open(address, false) }

func open(address string, create bool) (*gorm.DB, error) {
	address, dialect, err := parse(address)
	if err != nil {
		return nil, err
	}
	var dialector gorm.Dialector
	switch dialect {
	case sqldb.Postgres:
		dialector = postgres.Open(address)
	case sqldb.MySQL:
		pool, err := mysqlurl.Open(address)
		if err != nil {
			return nil, err
		}
		dialector = mysql.New(mysql.Config{Conn: pool})
	case sqldb.SQLite:
		dialector = openSQLite(address)
		if _, err := os.Stat(sqliteFile(address)); !create && errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("SQLite database %q: %w", sqliteFile(address), fs.ErrNotExist)
		}
	}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, err
	}
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	const connections = 8
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	return db, nil
}

// OpenBus opens a redis:// URL, or "postgres" for LISTEN/NOTIFY on the database.
// It returns nil for "". An empty prefix is the bus's default.
func OpenBus(bus, prefix, database string, log *slog.Logger) (signalbus.Bus, error) {
	switch bus = strings.TrimSpace(bus); bus {
	case "":
		return nil, nil
	case "postgres":
		address, dialect, err := parse(database)
		if err != nil {
			return nil, err
		}
		if dialect != sqldb.Postgres {
			return nil, errors.New("the postgres bus needs a Postgres database")
		}
		return pgbus.New(address, &pgbus.Options{Prefix: prefix, Logger: log})
	}
	opts, err := redis.ParseURL(bus)
	if err != nil || strayAt.MatchString(bus) {
		// Not err, which may quote the password.
		return nil, errors.New(`the bus must be "postgres" or a valid redis:// URL`)
	}
	return redisbus.New(redis.NewClient(opts), &redisbus.Options{Prefix: prefix, Logger: log}), nil
}
