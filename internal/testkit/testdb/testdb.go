// Package testdb lists the databases, with their drivers, that the SQL packages
// are tested on. A package that uses it needs testenv.Main.
package testdb

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	glebarez "github.com/glebarez/sqlite"
	_ "github.com/lib/pq" // registers the "postgres" driver
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/internal/dburl/mysqlurl"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// A Database is one way to reach one kind of database.
type Database struct {
	Name    string
	Dialect sqldb.Dialect
	// Create returns the DSN of a new, empty database.
	Create    func(testing.TB) string
	Dialector func(dsn string) gorm.Dialector
}

// The databases. SQLite and Postgres are opened as most hosts open them.
var (
	SQLite    = Database{"sqlite", sqldb.SQLite, file, sqlite.Open}
	Glebarez  = Database{"glebarez", sqldb.SQLite, file, glebarez.Open}
	Postgres  = Database{"postgres", sqldb.Postgres, testenv.Postgres, postgres.Open}
	Simple    = Database{"simple-protocol", sqldb.Postgres, testenv.Postgres, simpleProtocol}
	PgBouncer = Database{"pgbouncer", sqldb.Postgres, pooled, simpleProtocol}
	LibPQ     = Database{"libpq", sqldb.Postgres, testenv.Postgres, libPQ}
	MySQL     = Database{"mysql", sqldb.MySQL, testenv.MySQL, mysqlByURL}

	// All is every database, and Dialects is one for each dialect.
	All      = []Database{SQLite, Glebarez, Postgres, Simple, PgBouncer, LibPQ, MySQL}
	Dialects = slices.CompactFunc(slices.Clone(All), func(a, b Database) bool { return a.Dialect == b.Dialect })
)

func file(t testing.TB) string { return filepath.Join(t.TempDir(), "tasks.db") }

func pooled(t testing.TB) string { return testenv.PgBouncer(t, testenv.Postgres(t)).URL }

func simpleProtocol(dsn string) gorm.Dialector {
	return postgres.New(postgres.Config{DSN: dsn, PreferSimpleProtocol: true})
}

func libPQ(dsn string) gorm.Dialector {
	return postgres.New(postgres.Config{DSN: dsn, DriverName: "postgres"})
}

func mysqlByURL(url string) gorm.Dialector {
	pool, err := mysqlurl.Open(url)
	if err != nil {
		panic(err) // the URL is a test's own
	}
	return mysql.New(mysql.Config{Conn: pool})
}

// Named returns the database with that name.
func Named(name string) Database {
	return All[slices.IndexFunc(All, func(d Database) bool { return d.Name == name })]
}

// Each runs test on each of the databases, in parallel.
func Each(t *testing.T, databases []Database, test func(*testing.T, Database)) {
	t.Parallel()
	for _, d := range databases {
		t.Run(d.Name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

// Open connects to dsn until the test ends.
func (d Database) Open(t testing.TB, dsn string, options ...gorm.Option) *gorm.DB {
	t.Helper()
	if len(options) == 0 {
		options = []gorm.Option{&gorm.Config{Logger: logger.Discard}}
	}
	db, err := gorm.Open(d.Dialector(dsn), options...)
	must.Succeed(t, err)
	pool, err := db.DB()
	must.Succeed(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return db
}

// Exec runs statements that must succeed.
func Exec(t testing.TB, db *gorm.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if err := db.Exec(statement).Error; err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

// RunScript runs a script's statements one at a time, as a host's migration tool would.
func RunScript(t testing.TB, db *gorm.DB, script string) {
	t.Helper()
	Exec(t, db, strings.Split(strings.TrimSpace(script), ";\n")...)
}

// AutoMigrate migrates models as docs/storage.md shows. An empty table is the default.
func AutoMigrate(t testing.TB, db *gorm.DB, table string, models []any) {
	t.Helper()
	if table == "" {
		must.Succeed(t, db.AutoMigrate(models...))
		return
	}
	for i, suffix := range []string{"", sqldb.PartsSuffix, sqldb.NodesSuffix, sqldb.VersionsSuffix} {
		must.Succeed(t, db.Table(table+suffix).AutoMigrate(models[i]))
	}
}

// Column returns the one column of a query's rows.
func Column[T any](t testing.TB, db *gorm.DB, query string, args ...any) (values []T) {
	t.Helper()
	if err := db.Raw(query, args...).Scan(&values).Error; err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return values
}

// OnUpdate adds a trigger that runs a statement whenever an update of a task meets a
// condition on its old and new rows.
func OnUpdate(t testing.TB, db *gorm.DB, condition, statement string) {
	t.Helper()
	const trigger = `CREATE TRIGGER on_update BEFORE UPDATE ON mcp_tasks FOR EACH ROW `
	Exec(t, db, map[sqldb.Dialect][]string{
		sqldb.SQLite: {trigger + `WHEN ` + condition + ` BEGIN ` + statement + `; END`},
		sqldb.MySQL:  {trigger + `IF ` + condition + ` THEN ` + statement + `; END IF`},
		sqldb.Postgres: {
			`CREATE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ` + statement + `; RETURN new; END $$`,
			trigger + `WHEN (` + condition + `) EXECUTE FUNCTION on_update()`,
		},
	}[sqldb.Dialect(db.Name())]...)
}

// RejectUpdates adds a trigger that fails every update of a task that meets the condition, with
// the message "rejected by a trigger".
func RejectUpdates(t testing.TB, db *gorm.DB, condition string) {
	t.Helper()
	const message = `'rejected by a trigger'`
	OnUpdate(t, db, condition, map[sqldb.Dialect]string{
		sqldb.SQLite:   `SELECT RAISE(ABORT, ` + message + `)`,
		sqldb.MySQL:    `SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = ` + message,
		sqldb.Postgres: `RAISE EXCEPTION ` + message,
	}[sqldb.Dialect(db.Name())])
}
