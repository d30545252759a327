package gormstore

import (
	"context"
	"database/sql"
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

	// now is SQL for the database's time in Unix milliseconds.
	now() string

	// clockColumns is SQL for the two fields of a clock.
	clockColumns() string

	// observe is given the clocks that queries have read.
	observe(clock)
}

func newEngine(ctx context.Context, db *sqldb.DB) (engine, error) {
	if db.Dialect == sqldb.Postgres {
		return newPostgres(db), nil
	}
	return newSQLite(ctx, db)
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
