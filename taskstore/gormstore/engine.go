package gormstore

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An engine is what differs between databases. It holds no rule about tasks.
type engine interface {
	// commit looks up what a batch needs, calls decide, and durably writes each
	// of its rows that is still at its base revision. It returns their IDs.
	commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow) (written map[string]bool, err error)

	// delete removes tasks with their parts.
	delete(ctx context.Context, ids []string) ([]deletedRow, error)

	// query runs SQL with ? placeholders, and calls each for every row.
	query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error

	// exec runs a statement with ? placeholders.
	exec(ctx context.Context, statement string, args []any) error

	// in returns the condition that column is among values, and its arguments.
	in(column string, values []string) (string, []any)

	// among returns the condition that a part p is among keys, and its arguments.
	among(keys []partKey) (string, []any)

	// byPrimaryKey follows the name or alias of our table with that suffix, in a
	// query that looks rows up by key.
	byPrimaryKey(suffix string) string

	// byIndex follows the tasks table in a query meant for the index with that
	// purpose, or for the primary key if it is "".
	byIndex(purpose string) string

	// orUpdate follows an INSERT, and sets columns in a row whose key is taken.
	orUpdate(key string, columns ...string) string

	// now is SQL for the database's time in Unix milliseconds.
	now() string

	// clockColumns is SQL for the two fields of a clock.
	clockColumns() string

	// observe is given the clocks that queries have read.
	observe(clock)
}

func newEngine(ctx context.Context, db *sqldb.DB, logger *slog.Logger) (engine, error) {
	switch db.Dialect {
	case sqldb.Postgres:
		return newPostgres(db), nil
	case sqldb.MySQL:
		return newMySQL(ctx, db, logger)
	default:
		return newSQLite(ctx, db)
	}
}

// standardSQL is what SQLite and Postgres say alike.
type standardSQL struct{}

func (standardSQL) byIndex(string) string { return "" }

func (standardSQL) orUpdate(key string, columns ...string) string {
	return ` ON CONFLICT (` + key + `) DO UPDATE SET ` + assignments(`%[1]s = excluded.%[1]s`, columns)
}

func assignments(format string, columns []string) string {
	list := make([]string, len(columns))
	for i, column := range columns {
		list[i] = fmt.Sprintf(format, column)
	}
	return strings.Join(list, ", ")
}

// A clock is read along with every header.
type clock struct {
	now    int64 // Unix milliseconds
	growth int64 // changes when the tables have grown a lot; see postgres.plan
}

type account struct {
	service string
	owner   string
}

type partKey struct{ taskID, name string }

type deletedRow struct {
	id         string
	unfinished bool
}

func idsOf(deleted []deletedRow) []string {
	ids := make([]string, len(deleted))
	for i, d := range deleted {
		ids[i] = d.id
	}
	return ids
}

// lookups are what a batch must know before it can be decided.
type lookups struct {
	ids        []string
	dedupeKeys []string
	accounts   []account // whose unfinished tasks to count
}

// A snapshot answers lookups.
type snapshot struct {
	now        time.Time
	tasks      []*taskstore.Task
	unfinished map[account]int
}

// readSnapshot runs a query for headers, with the clock. An owner's count comes as
// a header with no ID, in its revision.
func readSnapshot(ctx context.Context, e engine, query string, args []any) (*snapshot, error) {
	snap := &snapshot{unfinished: map[account]int{}}
	h := newHeaderScanner()
	err := e.query(ctx, query, args, func(rows *sql.Rows) error {
		if err := rows.Scan(h.targets...); err != nil {
			return err
		}
		e.observe(h.clock)
		if h.id == "" {
			snap.unfinished[account{h.service, h.owner}] = int(h.revision)
			return nil
		}
		t, err := h.task()
		snap.tasks = append(snap.tasks, t)
		return err
	})
	snap.now = time.UnixMilli(h.clock.now) // unused if there were no rows
	return snap, err
}

// A pendingRow is all that one batch does to one task.
type pendingRow struct {
	base int64 // the stored revision; 0 if there is no row yet
	taskstore.Write
}

func eachRow(rows *sql.Rows, err error, each func(*sql.Rows) error) error {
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

// collectTasks returns a row callback that appends to tasks.
func (h *headerScanner) collectTasks(tasks *[]*taskstore.Task) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		if err := rows.Scan(h.targets...); err != nil {
			return err
		}
		t, err := h.task()
		*tasks = append(*tasks, t)
		return err
	}
}

func collectDeleted(deleted *[]deletedRow) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var d deletedRow
		err := rows.Scan(&d.id, &d.unfinished)
		*deleted = append(*deleted, d)
		return err
	}
}
