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
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/internal/dburl/mysqlurl"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/pgbus"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
)

const choices = "give a SQLite file, or a postgres:// or mysql:// URL"

var (
	schemeOf = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*)://`)

	// notAFile matches a mistyped URL, or a DSN in a driver's own form.
	notAFile = regexp.MustCompile(`(?i)://|^(postgres|postgresql|mysql|mariadb)(:|//)|^[^/\\]*:[^/\\].*@|@(tcp|unix)\(|(^|[\s;])(host|user|dbname|password)\s*=`)

	userPassword  = regexp.MustCompile(`(?s)^([^:]*://[^:]*):.*@`)
	queryPassword = regexp.MustCompile(`(?is)(pass(word)?=).*`) // to the end, since it may hold a bare &
	strayAt       = regexp.MustCompile(`(?s)://[^/?#]*[/?#].*@|@.*@`)
)

// Redact returns address with any password in it replaced, fit to print.
func Redact(address string) string {
	if strayAt.MatchString(address) {
		return schemeOf.FindString(address) + "xxxxx" // there is no telling where the password is
	}
	return queryPassword.ReplaceAllString(userPassword.ReplaceAllString(address, "$1:xxxxx@"), "${1}xxxxx")
}

// Dialect says which kind of database address names, without opening it.
func Dialect(address string) (sqldb.Dialect, error) {
	_, dialect, err := parse(address)
	return dialect, err
}

// parse returns address as its driver wants it.
func parse(address string) (string, sqldb.Dialect, error) {
	address = strings.TrimSpace(address)
	var scheme string
	if m := schemeOf.FindStringSubmatch(address); m != nil {
		scheme = strings.ToLower(m[1])
		address = scheme + address[len(scheme):]
	}
	switch {
	case address == "":
		return "", "", errors.New("no database is named: " + choices)
	case scheme == "file", scheme == "" && !notAFile.MatchString(address):
		return address, sqldb.SQLite, nil
	case scheme == "":
		return "", "", errors.New("the database is named in a form that is not supported: " + choices)
	case strayAt.MatchString(address):
		// A driver would take a piece of the password for a name, and quote it.
		return "", "", errors.New("the database URL is ambiguous: in its values, write @ as %40, / as %2F, ? as %3F and # as %23")
	case scheme == "postgres", scheme == "postgresql":
		return address, sqldb.Postgres, checkPostgres(address)
	case scheme == "mysql", scheme == "mariadb":
		return address, sqldb.MySQL, nil
	}
	return "", "", fmt.Errorf("%s:// is not supported: %s", scheme, choices)
}

// checkPostgres stands before pgx, whose errors may quote a malformed URL.
func checkPostgres(address string) error {
	if _, err := pgx.ParseConfig(address); err == nil {
		return nil
	}
	if _, err := pgx.ParseConfig(Redact(address)); err != nil {
		return err
	}
	return errors.New("the database URL is malformed at or after its password: percent-encode any punctuation there, such as % as %25")
}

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
		dialector = sqlite.Open(address)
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

// sqliteFile returns the path in a file name or a file: URI, either with options.
func sqliteFile(address string) string {
	path, _, _ := strings.Cut(address, "?")
	uri, err := url.Parse(path)
	if err != nil || uri.Scheme != "file" {
		return path
	}
	relative, _ := url.PathUnescape(uri.Opaque)
	return relative + uri.Path // one of them is empty
}

// OpenBus opens a redis:// URL, or "postgres" for LISTEN/NOTIFY on the database.
// It returns nil for "".
func OpenBus(bus, database string, log *slog.Logger) (signalbus.Bus, error) {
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
		return pgbus.New(address, &pgbus.Options{Logger: log})
	}
	opts, err := redis.ParseURL(bus)
	if err != nil || strayAt.MatchString(bus) {
		// Not err, which may quote the password.
		return nil, errors.New(`the bus must be "postgres" or a valid redis:// URL`)
	}
	return redisbus.New(redis.NewClient(opts), &redisbus.Options{Logger: log}), nil
}
