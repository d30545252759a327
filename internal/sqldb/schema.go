package sqldb

import (
	"context"
	"database/sql"
	"fmt"
)

// A Querier is a pool, connection or transaction.
type Querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// postgresTable is the part of a query after FROM. It finds, as c, the table named $1 in the
// schema $2 or, if $2 is empty, on the search path. It avoids to_regclass, whose cache can
// miss what was committed while this transaction waited for its lock.
const postgresTable = `pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relname = $1 AND (n.nspname = $2 OR $2 = '' AND pg_table_is_visible(c.oid))`

// hasTable reports whether our table with that suffix exists.
func (l Layout) hasTable(ctx context.Context, q Querier, suffix string) (bool, error) {
	query, args := `SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE`, []any{l.Table + suffix}
	switch l.Dialect {
	case MySQL:
		query = `SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?`
	case Postgres:
		query = `SELECT count(*) FROM ` + postgresTable
		args = append(args, l.Schema)
	}
	var n int
	err := q.QueryRowContext(ctx, query, args...).Scan(&n)
	return n > 0, err
}

// A Version says how far a database has been migrated.
type Version struct {
	Number       int // 0 if there is no schema
	ReadableFrom int // the oldest version whose code may use the tables
	Recorded     int // the newest in the table of versions, which may be behind Number
}

// Version reads the database's version.
//
// The table of versions may be behind: GORM's AutoMigrate records nothing in it, and on MySQL
// a migration can be killed after it has changed the tables and before it has recorded that.
// So Version also looks at the tables themselves.
func (l Layout) Version(ctx context.Context, q Querier) (v Version, _ error) {
	if has, err := l.hasTable(ctx, q, VersionsSuffix); err != nil || !has {
		return v, err
	}
	err := q.QueryRowContext(ctx,
		`SELECT coalesce(max(version), 0), coalesce(max(readable_from), 1) FROM `+l.Versions()).Scan(&v.Recorded, &v.ReadableFrom)
	if v.Number = max(v.Recorded, 1); err != nil || v.Number >= 2 {
		return v, err
	}
	// AutoMigrate makes indexes last, so they show that it has finished. They are found by
	// their columns, since a host's naming strategy may have chosen their names.
	indexed, err := l.allIndexed(ctx, q, map[string]int{"due_at": 1, "finished_at": 2, "event_at": 1, "limit_slot": 1})
	if indexed {
		v.Number, v.ReadableFrom = 2, 2
	}
	return v, err
}

// allIndexed reports whether each of those columns of the tasks table is in at least that many indexes.
func (l Layout) allIndexed(ctx context.Context, q Querier, columns map[string]int) (bool, error) {
	indexed, args := `SELECT c.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c`, []any{l.Table}
	switch l.Dialect {
	case MySQL:
		indexed = `SELECT column_name AS name FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = ?`
	case Postgres:
		indexed = `SELECT a.attname AS name FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey)
			WHERE i.indrelid IN (SELECT c.oid FROM ` + postgresTable + `)`
		args = append(args, l.Schema)
	}
	for column, want := range columns {
		var n int
		if err := q.QueryRowContext(ctx, `SELECT count(*) FROM (`+indexed+`) x WHERE name = '`+column+`'`, args...).Scan(&n); err != nil || n < want {
			return false, err
		}
	}
	return true, nil
}

// CheckReadable refuses a schema that has declared this code too old.
func (l Layout) CheckReadable(v Version) error {
	if v.ReadableFrom > SchemaVersion {
		return fmt.Errorf("the schema of %s is at version %d, which needs a newer mcptasks than this one (schema version %d): upgrade it",
			l.Tasks(), v.Number, SchemaVersion)
	}
	return nil
}
