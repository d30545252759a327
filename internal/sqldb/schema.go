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

// HasTable reports whether our table with that suffix exists.
func (l Layout) HasTable(ctx context.Context, q Querier, suffix string) (bool, error) {
	query, args := `SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE`, []any{l.Table + suffix}
	switch l.Dialect {
	case MySQL:
		query = `SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?`
	case Postgres:
		// Not to_regclass, whose cache can miss what was committed while this
		// transaction waited for its lock.
		query = `SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE c.relname = $1 AND (n.nspname = $2 OR $2 = '' AND pg_table_is_visible(c.oid))`
		args = append(args, l.Schema)
	}
	var n int
	err := q.QueryRowContext(ctx, query, args...).Scan(&n)
	return n > 0, err
}

// Version returns the database's schema version, 0 if it has no schema, and the
// oldest version whose code may use it.
func (l Layout) Version(ctx context.Context, q Querier) (version, readableFrom int, err error) {
	if has, err := l.HasTable(ctx, q, VersionsSuffix); err != nil || !has {
		return 0, 0, err
	}
	// GORM's AutoMigrate makes the table and leaves it empty.
	err = q.QueryRowContext(ctx,
		`SELECT coalesce(max(version), 1), coalesce(max(readable_from), 1) FROM `+l.Versions()).Scan(&version, &readableFrom)
	return version, readableFrom, err
}

// CheckReadable refuses a schema that has declared this code too old.
func (l Layout) CheckReadable(version, readableFrom int) error {
	if readableFrom > SchemaVersion {
		return fmt.Errorf("the schema of %s is at version %d, which needs a newer mcptasks than this one (schema version %d): upgrade it",
			l.Tasks(), version, SchemaVersion)
	}
	return nil
}
