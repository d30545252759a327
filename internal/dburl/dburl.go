// Package dburl opens the database and the bus that a program's flags name. It
// links every driver, so only programs and tests import it.
package dburl

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/redis/go-redis/v9"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/pgbus"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
)

func isPostgres(url string) bool {
	return strings.HasPrefix(url, "postgres://") || strings.HasPrefix(url, "postgresql://")
}

// Open opens a postgres:// URL or a SQLite file.
func Open(url string) (*gorm.DB, error) {
	dialector := sqlite.Open(url)
	if isPostgres(url) {
		dialector = postgres.Open(url)
	} else if scheme, _, found := strings.Cut(url, "://"); found && scheme != "file" {
		return nil, fmt.Errorf("%s:// is not supported: give a SQLite file or a postgres:// URL", scheme)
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
// It returns nil for "".
func OpenBus(bus, databaseURL string, log *slog.Logger) (signalbus.Bus, error) {
	switch {
	case bus == "":
		return nil, nil
	case bus == "postgres" && !isPostgres(databaseURL):
		return nil, errors.New("the postgres bus needs a Postgres database")
	case bus == "postgres":
		return pgbus.New(databaseURL, &pgbus.Options{Logger: log})
	}
	opts, err := redis.ParseURL(bus)
	if err != nil {
		// Not err, which may quote the password.
		return nil, errors.New(`the bus must be "postgres" or a valid redis:// URL`)
	}
	return redisbus.New(redis.NewClient(opts), &redisbus.Options{Logger: log}), nil
}
