package gormstore

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An engine is what differs between databases. It holds no rule about tasks.
type engine interface {
	// commit looks up what a batch needs, calls decide, and durably writes each
	// of its rows that is still at its base revision. It returns their IDs. It calls
	// committing as late as it can, but before anyone else could see those writes.
	commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (written map[string]bool, err error)

	// delete removes tasks with their parts.
	delete(ctx context.Context, ids []string) ([]deletedRow, error)

	// queueDue applies moveToQueue to those of the tasks that are due and not locked.
	queueDue(ctx context.Context, ids []string) error

	// query runs SQL with ? placeholders, and calls each for every row.
	query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error

	// exec runs a statement with ? placeholders.
	exec(ctx context.Context, statement string, args []any) error

	// tasksByID returns what follows FROM to select those tasks as t, and its arguments.
	tasksByID(ids []string) (string, []any)

	// partsByKey returns what follows FROM to select those parts as p, and its arguments.
	partsByKey(keys []partKey) (string, []any)

	// byIndex follows the tasks table in a query meant for the index with that
	// purpose, or for the primary key if it is "".
	byIndex(purpose string) string

	// sparseLimit is the LIMIT clause, for that expression, of a query on an index
	// whose entries mostly belong to tasks that have since finished.
	sparseLimit(n string) string

	// orderWithin is the ORDER BY clause with which an index gives rows by rest, when the
	// condition fixes its leading columns. Some planners need those named, and some left out.
	orderWithin(leading, rest string) string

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
		return newSQLite(ctx, db, logger)
	}
}

// standardSQL is what SQLite and Postgres say alike.
type standardSQL struct{}

func (standardSQL) byIndex(string) string { return "" }

func (standardSQL) orderWithin(leading, rest string) string {
	return ` ORDER BY ` + leading + `, ` + rest
}

func (standardSQL) orUpdate(key string, columns ...string) string {
	return ` ON CONFLICT (` + key + `) DO UPDATE SET ` + formatColumns(`{name} = excluded.{name}`, columns...)
}

// A clock is what the database reports along with each header: its time, and roughly
// how large the tables are.
type clock struct {
	now       int64 // Unix milliseconds
	sizeClass int64 // -1 if not measured; changes when the tables have grown a lot; see postgres.plan
}

// An account is what a quota applies to: one owner in one service.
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
	limits     []int     // for each account, the lowest MaxUnfinished among its new tasks
	// mayAssumeCounts lets an engine skip its read: it takes the counts to be zero, and leaves
	// the time unset. Its write must then check that an account's new tasks fit the limit.
	mayAssumeCounts bool
	mayCollide      bool // a new task has a key or is a retry, so it may well be stored already
}

// A snapshot answers lookups.
type snapshot struct {
	now        time.Time // zero if nothing was read
	tasks      []*taskstore.Task
	cached     []*taskstore.Task // from the cache, and not read for this batch
	unfinished map[account]int
}

// A pendingRow is all that one batch does to one task.
type pendingRow struct {
	base int64 // the stored revision; 0 if there is no row yet
	// baseAt is when that revision was written. It is compared too, since after a failover
	// that loses commits, their revision numbers are used again.
	baseAt int64
	taskstore.Write
	committed *taskstore.Task // see [Store.asRead]
}

// hasNewTask reports whether rows insert a task. Only then can a duplicate-key error mean that
// another node stored the task first, so that trying again helps. Otherwise it comes from
// something like a host's own trigger or index, and would come on every try.
func hasNewTask(rows []*pendingRow) bool {
	return slices.ContainsFunc(rows, func(r *pendingRow) bool { return r.base == 0 })
}

// collectTasks returns a row callback that appends to tasks. It leaves encrypted ones locked.
func (h *headerScanner) collectTasks(tasks *[]*taskstore.Task) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		if err := h.scan(rows); err != nil || h.ID == "" {
			return err
		}
		t, err := h.task(nil)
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
