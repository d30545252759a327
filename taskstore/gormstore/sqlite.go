package gormstore

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/telemetry"
)

// sqlite commits a batch in one transaction that holds the write lock throughout.
type sqlite struct {
	standardSQL
	db       *sqldb.DB
	reserve  *sqldb.Reserve
	logger   *slog.Logger
	throttle telemetry.Throttle

	// writing is held by this store's one writer. Queueing here is fair and quick,
	// where SQLite's own busy handler sleeps.
	writing chans.Mutex

	prepared sync.Map // SQL to *sql.Stmt

	// Prepared ahead, since a transaction may hold the pool's only connection.
	lock, headers, count, insert, update, putPart, deleteTasks, deleteParts *sql.Stmt
}

func newSQLite(ctx context.Context, db *sqldb.DB, logger *slog.Logger) (*sqlite, error) {
	reserve, err := db.NewReserve(ctx)
	if err != nil {
		return nil, err
	}
	s := &sqlite{db: db, reserve: reserve, logger: logger}
	tasks, parts := db.Tasks(), db.Parts()
	selectHeaders := `SELECT ` + headerColumns + `, ` + s.clockColumns() + ` FROM `
	byID, _ := s.tasksByID(nil)
	for stmt, query := range map[**sql.Stmt]string{
		// A write that matches nothing takes the lock as BEGIN IMMEDIATE does,
		// which database/sql cannot ask for.
		&s.lock: `DELETE FROM ` + db.Versions() + ` WHERE 0`,
		&s.headers: selectHeaders + byID + ` UNION ALL ` + selectHeaders +
			`json_each(?) j CROSS JOIN ` + tasks + ` t INDEXED BY ` + db.Index("dedupe") + ` ON t.dedupe_key = j.value`,
		&s.count: `SELECT a.key, (` + countUnfinished(s, tasks, "a.value ->> 0", "a.value ->> 1") + `) FROM json_each(?) a`,
		&s.insert: `INSERT INTO ` + tasks + ` (` + formatColumns(`{name}`, rowColumns...) + `, outcome)
			VALUES (` + formatColumns(`?`, rowColumns...) + `, ?) ON CONFLICT DO NOTHING`,
		&s.update: `UPDATE ` + tasks + ` SET ` + formatColumns(`{name} = ?`, changingColumns...) + `, outcome = coalesce(?, outcome)
			WHERE id = ? AND revision = ? AND updated_at = ?`,
		&s.putPart:     `INSERT INTO ` + parts + ` (task_id, name, data) VALUES (?, ?, coalesce(?, x''))` + s.orUpdate("task_id, name", "data"),
		&s.deleteTasks: `DELETE FROM ` + tasks + s.byPrimaryKey("") + ` WHERE id IN ` + jsonValues + ` RETURNING id, active_owner IS NOT NULL`,
		&s.deleteParts: `DELETE FROM ` + parts + s.byPrimaryKey(sqldb.PartsSuffix) + ` WHERE task_id IN ` + jsonValues,
	} {
		err := db.WhileBusy(ctx, func() (err error) {
			*stmt, err = db.Pool.PrepareContext(ctx, query)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sqlite) now() string {
	return `(SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))`
}

func (s *sqlite) clockColumns() string { return s.now() + `, 0` }

func (*sqlite) sparseLimit(n string) string { return ` LIMIT ` + n }

func (s *sqlite) observe(clock) {}

// jsonValues is a list passed as one JSON parameter, so one statement fits any length.
const jsonValues = `(SELECT value FROM json_each(?))`

func jsonArray[T string | [2]string](values []T) string {
	if len(values) == 0 {
		return "[]"
	}
	encoded, _ := json.Marshal(values) // strings always encode
	return string(encoded)
}

// tasksByID and partsByKey use joins, since for IN SQLite first builds a temporary table.

func (s *sqlite) tasksByID(ids []string) (string, []any) {
	return `json_each(?) j CROSS JOIN ` + s.db.Tasks() + ` t` + s.byPrimaryKey("") + ` ON t.id = j.value`, []any{jsonArray(ids)}
}

func (s *sqlite) partsByKey(keys []partKey) (string, []any) {
	pairs := make([][2]string, len(keys))
	for i, key := range keys {
		pairs[i] = [2]string{key.taskID, key.name}
	}
	return `json_each(?) j CROSS JOIN ` + s.db.Parts() + ` p` + s.byPrimaryKey(sqldb.PartsSuffix) +
		` ON p.task_id = j.value ->> 0 AND p.name = j.value ->> 1`, []any{jsonArray(pairs)}
}

// byPrimaryKey names the index. If the host ran ANALYZE or PRAGMA optimize while a
// table was tiny, SQLite would otherwise scan it, however large it gets.
func (s *sqlite) byPrimaryKey(suffix string) string {
	return ` INDEXED BY ` + s.db.Quote("sqlite_autoindex_"+s.db.Table+suffix+"_1")
}

func (s *sqlite) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	// A lock is met before the first row, so a repeat never yields a row twice.
	return s.db.WhileBusy(ctx, func() error {
		stmt, err := s.prepare(ctx, query)
		if err != nil {
			return err
		}
		rows, err := stmt.QueryContext(ctx, args...)
		return sqldb.EachRow(rows, err, each)
	})
}

func (s *sqlite) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt, ok := s.prepared.Load(query); ok {
		return stmt.(*sql.Stmt), nil
	}
	stmt, err := s.db.Pool.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	first, lost := s.prepared.LoadOrStore(query, stmt)
	if lost {
		_ = stmt.Close()
	}
	return first.(*sql.Stmt), nil
}

func (s *sqlite) exec(ctx context.Context, statement string, args []any) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.Exec(statement, args...)
		return err
	})
}

// transact runs do with the write lock, and commits durably. ctx bounds only the
// waits: interrupting SQLite costs a goroutine per statement, and its work is brief.
func (s *sqlite) transact(ctx context.Context, do func(*sql.Tx) error) error {
	if err := s.writing.Lock(ctx); err != nil {
		return fmt.Errorf("waiting for SQLite's write lock: %w", err)
	}
	defer s.writing.Unlock()
	return s.reserve.WhileFull(ctx, func() error { return s.transactLocked(ctx, do) })
}

func (s *sqlite) transactLocked(ctx context.Context, do func(*sql.Tx) error) error {
	return s.db.WhileBusy(ctx, func() error {
		conn, err := s.db.Pool.Conn(ctx)
		if err != nil {
			return fmt.Errorf("waiting for a connection: %w", err)
		}
		defer conn.Close()
		restore, err := syncFully(conn)
		if err != nil {
			return err
		}
		defer restore()

		tx, err := conn.BeginTx(context.Background(), nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // fails only after the commit
		if _, err := tx.Stmt(s.lock).Exec(); err != nil {
			return err
		}
		if err := do(tx); err != nil {
			return err
		}
		if err = tx.Commit(); err != nil {
			// glebarez leaves the transaction open, with the write lock, in the host's pool.
			_, _ = conn.ExecContext(context.Background(), `ROLLBACK`)
		}
		return err
	})
}

// syncFully makes conn's commits survive a power cut, which mattn's default does
// not. The settings belong to the connection, and so go back to the host's.
func syncFully(conn *sql.Conn) (restore func(), err error) {
	const full, on = 2, 1
	restoreLevel, err := raisePragma(conn, "synchronous", full)
	// Only on macOS does plain fsync stop at the drive's cache. Elsewhere, setting
	// this would do nothing but expire the connection's prepared statements.
	if err != nil || runtime.GOOS != "darwin" {
		return restoreLevel, err
	}
	restoreFlush, err := raisePragma(conn, "fullfsync", on)
	return func() { restoreFlush(); restoreLevel() }, err
}

func raisePragma(conn *sql.Conn, name string, least int) (restore func(), err error) {
	ctx := context.Background()
	set := func(value int) error {
		_, err := conn.ExecContext(ctx, `PRAGMA `+name+` = `+strconv.Itoa(value))
		return err
	}
	var was int
	if err := conn.QueryRowContext(ctx, `PRAGMA `+name).Scan(&was); err != nil || was >= least {
		return func() {}, err
	}
	return func() { _ = set(was) }, set(least) // failing to restore leaves it safer
}

func (s *sqlite) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (map[string]bool, error) {
	var written map[string]bool
	err := s.transact(ctx, func(tx *sql.Tx) error {
		snap, err := s.lookUp(tx, need)
		if err != nil {
			return err
		}
		rows := decide(snap)
		written = make(map[string]bool, len(rows))
		insert, update, putPart := tx.Stmt(s.insert), tx.Stmt(s.update), tx.Stmt(s.putPart)
		args := make([]any, 0, len(rowColumns)+1) // reused for each row
		for _, pending := range rows {
			r := toRow(pending.Task)
			var result sql.Result
			if pending.base == 0 {
				result, err = insert.Exec(append(r.appendValues(args), pending.Outcome)...)
			} else {
				result, err = update.Exec(append(r.appendChanging(args), pending.Outcome, r.ID, pending.base, pending.baseAt)...)
			}
			if err != nil {
				return err
			}
			if changed, err := result.RowsAffected(); err != nil {
				return err
			} else if changed == 0 {
				continue
			}
			for name, data := range pending.Parts {
				if _, err := putPart.Exec(r.ID, name, data); err != nil {
					return err
				}
			}
			written[r.ID] = true
		}
		err = s.topUpReserve(tx, rows)
		committing()
		return err
	})
	return written, err
}

// topUpReserve fails if the disk has no room for the reserve to cover the transaction. One that
// only changes headers may use most of the reserve, since a task has to end before it can be deleted.
func (s *sqlite) topUpReserve(tx *sql.Tx, rows []*pendingRow) error {
	const perRow = 1 << 10 // a usual header, with its index entries
	bytes, hasPayload := 0, false
	for _, r := range rows {
		hasPayload = hasPayload || len(r.Parts)+len(r.Outcome) > 0
		bytes += perRow + len(r.Outcome)
		for _, data := range r.Parts {
			bytes += len(data)
		}
	}
	err := s.reserve.Cover(tx, bytes, !hasPayload)
	if err == nil || sqldb.DiskFull(err) {
		return err
	}
	if s.throttle.Allow("reserve") {
		s.logger.Warn("gormstore: cannot set disk space aside, so tasks may be impossible to delete once the disk is full", "error", err)
	}
	return nil
}

func (s *sqlite) lookUp(tx *sql.Tx, need lookups) (*snapshot, error) {
	// SQLite's clock is this machine's.
	snap := &snapshot{now: time.UnixMilli(time.Now().UnixMilli()), unfinished: make(map[account]int, len(need.accounts))}
	if len(need.ids)+len(need.dedupeKeys) > 0 {
		rows, err := tx.Stmt(s.headers).Query(jsonArray(need.ids), jsonArray(need.dedupeKeys))
		if err := sqldb.EachRow(rows, err, newHeaderScanner().collectTasks(&snap.tasks)); err != nil {
			return nil, err
		}
	}
	if len(need.accounts) == 0 {
		return snap, nil
	}
	accounts := make([][2]string, len(need.accounts))
	for i, a := range need.accounts {
		accounts[i] = [2]string{a.service, a.owner}
	}
	rows, err := tx.Stmt(s.count).Query(jsonArray(accounts))
	return snap, sqldb.EachRow(rows, err, func(rows *sql.Rows) error {
		var i, unfinished int
		err := rows.Scan(&i, &unfinished)
		snap.unfinished[need.accounts[i]] = unfinished
		return err
	})
}

func (s *sqlite) delete(ctx context.Context, ids []string) (deleted []deletedRow, err error) {
	err = s.transact(ctx, func(tx *sql.Tx) error {
		deleted = nil
		list := jsonArray(ids)
		if _, err := tx.Stmt(s.deleteParts).Exec(list); err != nil {
			return err
		}
		rows, err := tx.Stmt(s.deleteTasks).Query(list)
		return sqldb.EachRow(rows, err, collectDeleted(&deleted))
	})
	return deleted, err
}

func (s *sqlite) queueDue(ctx context.Context, ids []string) error {
	return s.exec(ctx, `UPDATE `+s.db.Tasks()+s.byPrimaryKey("")+moveToQueue+` WHERE id IN `+jsonValues+` AND due_at <= `+s.now(), []any{jsonArray(ids)})
}
