package migrations

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/fnv"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// locked runs do on a connection that holds a lock, so that one process migrates at a time.
func locked(ctx context.Context, db *sqldb.DB, do func(*sql.Conn) error) error {
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	switch db.Dialect {
	case sqldb.MySQL:
		return underSessionLock(ctx, conn, db.Table, do)
	case sqldb.Postgres:
		// Read committed, to see what the lock's last holder did. The lock's key leaves out
		// the schema, since one process may name it while another finds it on its search path.
		return inTransaction(ctx, conn, "BEGIN ISOLATION LEVEL READ COMMITTED; "+advisoryLock(db.Table), do)
	default:
		return inTransaction(ctx, conn, "BEGIN IMMEDIATE", do)
	}
}

func inTransaction(ctx context.Context, conn *sql.Conn, begin string, do func(*sql.Conn) error) (err error) {
	defer func() {
		if err != nil {
			_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK") // fails if it never began
		}
	}()
	if _, err := conn.ExecContext(ctx, begin); err != nil {
		return err
	}
	if err := do(conn); err != nil {
		return err
	}
	_, err = conn.ExecContext(ctx, "COMMIT")
	return err
}

// underSessionLock is for MySQL, where changes to tables cannot be in a transaction. If the
// process is killed, MySQL frees the lock only once its last statement has ended, so the next
// holder never runs beside that statement.
func underSessionLock(ctx context.Context, conn *sql.Conn, table string, do func(*sql.Conn) error) error {
	var database sql.NullString
	if err := conn.QueryRowContext(ctx, "SELECT DATABASE()").Scan(&database); err != nil {
		return err
	}
	if !database.Valid {
		return errors.New("no database is selected: name one in the DSN")
	}
	name := fmt.Sprintf("'mcptasks %d'", lockKey(database.String+"."+table))
	defer func() {
		if _, err := conn.ExecContext(ctx, "DO RELEASE_LOCK("+name+")"); err != nil {
			sqldb.Discard(conn)
		}
	}()
	for held := false; !held; {
		if err := conn.QueryRowContext(ctx, "SELECT GET_LOCK("+name+", 5)").Scan(&held); err != nil {
			return fmt.Errorf("waiting for another process to migrate: %w", err)
		}
	}
	return do(conn)
}

func advisoryLock(name string) string {
	return fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", lockKey(name))
}

func lockKey(name string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte("mcptasks " + name))
	return h.Sum64() >> 1
}
