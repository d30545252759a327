// Package sqldb is what migrations and gormstore share: the pool beneath the
// host's *gorm.DB, its dialect, and the names of our tables.
//
// Both send their SQL straight to that pool. The host's callbacks, naming
// strategy, statement cache, logger and replica routing therefore never touch it.
package sqldb

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"gorm.io/gorm"
)

// SchemaVersion is the newest schema that this code knows.
const SchemaVersion = 2

// DefaultTable is the name of the tasks table, and starts the names of the others.
const DefaultTable = "mcp_tasks"

// A Dialect is a GORM dialector's name.
type Dialect string

// The supported dialects.
const (
	MySQL    Dialect = "mysql" // and MariaDB
	Postgres Dialect = "postgres"
	SQLite   Dialect = "sqlite"
)

// A Layout says where the tables are.
type Layout struct {
	Dialect Dialect
	Schema  string // unquoted; may be empty
	Table   string // unquoted
}

// A table's name is kept short because its indexes' names contain it, and Postgres cuts any
// name at 63 bytes.
var (
	tableName  = regexp.MustCompile(`^[\w-]{1,48}$`)
	schemaName = regexp.MustCompile(`^[\w-]{0,63}$`)
)

// NewLayout checks the names. An empty table means [DefaultTable].
func NewLayout(dialect, schema, table string) (Layout, error) {
	l := Layout{Dialect(dialect), schema, cmp.Or(table, DefaultTable)}
	switch {
	case l.Dialect != Postgres && l.Dialect != SQLite && l.Dialect != MySQL:
		return l, fmt.Errorf("the %q dialect is not supported: use postgres, mysql or sqlite", dialect)
	case strings.Contains(l.Table, "."):
		return l, fmt.Errorf("table name %q has a dot: give the schema on its own", l.Table)
	case !tableName.MatchString(l.Table):
		return l, fmt.Errorf("table name %q must be at most 48 letters, digits, '_' and '-'", l.Table)
	case !schemaName.MatchString(schema):
		return l, fmt.Errorf("schema name %q must be at most 63 letters, digits, '_' and '-'", schema)
	case schema != "" && l.Dialect == MySQL:
		return l, fmt.Errorf("schema %q is set, but on mysql the DSN names the database", schema)
	case schema != "" && l.Dialect != Postgres:
		return l, fmt.Errorf("schema %q is set, but %s has no schemas", schema, dialect)
	}
	return l, nil
}

// Suffixes of the tables beside the tasks table.
const (
	PartsSuffix    = "_parts"
	NodesSuffix    = "_nodes"
	VersionsSuffix = "_versions"
)

// Tasks returns the tasks table, ready for SQL.
func (l Layout) Tasks() string { return l.qualified("") }

// Parts returns the parts table, ready for SQL.
func (l Layout) Parts() string { return l.qualified(PartsSuffix) }

// Nodes returns the nodes table, ready for SQL.
func (l Layout) Nodes() string { return l.qualified(NodesSuffix) }

// Versions returns the table of applied migrations, ready for SQL.
func (l Layout) Versions() string { return l.qualified(VersionsSuffix) }

// Index returns the name of an index on the tasks table, ready for SQL.
func (l Layout) Index(purpose string) string { return l.Quote("idx_" + l.Table + "_" + purpose) }

// Quote quotes a name that [NewLayout] has checked.
func (l Layout) Quote(name string) string {
	if l.Dialect == MySQL {
		return "`" + name + "`"
	}
	return `"` + name + `"`
}

// Draft returns the temporary names under which MySQL's script makes the tables, before it
// renames them. [NewLayout] refuses such names, so they cannot clash with another layout's.
func (l Layout) Draft() Layout {
	l.Table += "$new"
	return l
}

func (l Layout) qualified(suffix string) string {
	if l.Schema == "" {
		return l.Quote(l.Table + suffix)
	}
	return l.Quote(l.Schema) + "." + l.Quote(l.Table+suffix)
}

// Bind rewrites a query's ? placeholders for the dialect.
func (l Layout) Bind(query string) string {
	if l.Dialect != Postgres {
		return query
	}
	var b strings.Builder
	for i, piece := range strings.Split(query, "?") {
		if i > 0 {
			b.WriteString("$" + strconv.Itoa(i))
		}
		b.WriteString(piece)
	}
	return b.String()
}

// A DB is the host's primary pool, and where our tables are in it.
type DB struct {
	Layout
	Pool *sql.DB
}

// From finds the pool that db would write the table to. It sends no query.
func From(db *gorm.DB, schema, table string) (*DB, error) {
	if db == nil || db.Config == nil || db.Dialector == nil || db.Statement == nil {
		return nil, errors.New("the *gorm.DB is nil: check the error from gorm.Open")
	}
	// Our SQL goes straight to the pool, so a rollback would not undo it, nor DryRun stop it.
	if _, inTransaction := db.Statement.ConnPool.(gorm.TxCommitter); inTransaction {
		return nil, errors.New("the *gorm.DB is a transaction, which mcptasks cannot join: pass the one that gorm.Open returned")
	}
	if db.DryRun {
		return nil, errors.New("the *gorm.DB is a DryRun session, but mcptasks would really write: pass one without DryRun, or get the SQL from migrations.Scripts")
	}
	layout, err := NewLayout(db.Name(), schema, table)
	if err != nil {
		return nil, err
	}
	// With dbresolver, the pool that GORM writes to may not be the one it opened.
	// Its callback is found by name, so that hosts without it need not link it.
	db = db.Session(&gorm.Session{}).Table(layout.Table)
	if useSource := db.Callback().Create().Get("gorm:db_resolver"); useSource != nil {
		useSource(db)
	}
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("the *gorm.DB has no connection pool: %w", err)
	}
	return &DB{layout, pool}, nil
}

// EachRow takes the results of a query, calls each for every row until one fails, and closes the rows.
func EachRow(rows *sql.Rows, err error, each func(*sql.Rows) error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Discard keeps a connection whose state is unknown from going back to its pool.
func Discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}
