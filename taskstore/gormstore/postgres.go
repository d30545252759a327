package gormstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// postgres commits a batch in one compare-and-swap, after one read if it must, and
// opens no transaction. A node that freezes therefore holds no lock, and a pooler
// in transaction mode is fine.
type postgres struct {
	standardSQL
	db         *sqldb.DB
	primary    *primary
	clock      string
	sizeClass  atomic.Int64
	measureIn  atomic.Int64 // queries until the tables are measured again
	plans      sync.Map     // planKey to SQL
	statements sync.Map     // shape to SQL
}

func newPostgres(db *sqldb.DB) *postgres {
	p := &postgres{db: db}
	p.primary = newPrimary(db.Pool, func(ctx context.Context, conn *sql.Conn) (readOnly bool, _ error) {
		// It is on for a standby too.
		err := conn.QueryRowContext(ctx, `SELECT current_setting('transaction_read_only')::boolean`).Scan(&readOnly)
		return readOnly, err
	})
	// A table's size class is how many times it has quadrupled between 32 KiB and 32 MiB.
	size := func(table string) string {
		return `width_bucket(ln((pg_relation_size('` + table + `') + 1)::float8), 10.4, 17.4, 5)`
	}
	p.clock = p.now() + `, (SELECT ` + size(db.Tasks()) + ` * 10 + ` + size(db.Parts()) + `)`
	return p
}

func (p *postgres) now() string {
	return `(SELECT floor(date_part('epoch', statement_timestamp()) * 1000)::bigint)`
}

// Measuring the tables costs as much as reading a task. So it is done at each renewal,
// and otherwise by the first read of a task after this many queries.
const queriesPerMeasure = 64

func (p *postgres) clockColumns() string {
	if p.measureIn.Load() > 0 {
		return p.now() + `, -1`
	}
	return p.clock
}

func (p *postgres) observe(c clock) {
	if c.sizeClass >= 0 {
		p.sizeClass.Store(c.sizeClass)
		p.measureIn.Store(queriesPerMeasure)
	}
}

type planKey struct {
	query     string
	sizeClass int64
}

// plan returns the text to send for a query. The driver keeps a prepared plan per
// text, and one made for a tiny table scans all of it, however large it gets. So
// the text changes as the tables grow.
func (p *postgres) plan(query string) string {
	p.measureIn.Add(-1)
	key := planKey{query, p.sizeClass.Load()}
	text, ok := p.plans.Load(key)
	if !ok {
		text = p.db.Bind(query) + " /* size " + strconv.FormatInt(key.sizeClass, 10) + " */"
		p.plans.Store(key, text)
	}
	return text.(string)
}

func (p *postgres) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	for started, stale := false, 0; ; {
		err := p.queryOnce(ctx, query, args, func(rows *sql.Rows) error {
			started = true
			return each(rows)
		})
		if errors.Is(err, driver.ErrBadConn) && !started && stale < 2 { // as the pool itself would
			stale++
		} else if started || !lostRace(err) {
			return err
		}
	}
}

// queryOnce does not go through the pool, which silently repeats a statement when
// lib/pq loses its reply. A repeated write would take our own commit for someone else's.
func (p *postgres) queryOnce(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	return p.primary.keep(ctx, func(conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, p.plan(query), args...)
		return sqldb.EachRow(rows, err, each)
	})
}

// lostRace reports whether Postgres undid a statement in favour of another. That
// is routine where the host's default isolation is above read committed.
func lostRace(err error) bool {
	state := sqlState(err)
	return state == serializationFailure || state == deadlock
}

const serializationFailure, deadlock, uniqueViolation, readOnlyTransaction, lockTimeout = "40001", "40P01", "23505", "25006", "55P03"

// unlessTaken follows an INSERT's WHERE, and skips a row whose ID or key is taken. A key that an
// open transaction has taken makes the statement wait, so it also limits that wait.
const unlessTaken = ` AND (SELECT set_config('lock_timeout', '100ms', true)) IS NOT NULL ON CONFLICT DO NOTHING`

func sqlState(err error) string {
	if coded := interface{ SQLState() string }(nil); err != nil && errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// synchronousCommit is SQL that makes its transaction's commit synchronous, even if the host
// has turned that off. It is never NULL.
const synchronousCommit = `(SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE '' END)`

// exec reads the clock too. So a node whose queries all come back empty still
// learns, as it renews its lease, that the tables have grown.
func (p *postgres) exec(ctx context.Context, statement string, args []any) error {
	for {
		var c clock
		err := p.query(ctx, `WITH done AS (`+statement+`) SELECT `+p.clock+`, `+synchronousCommit, args, func(rows *sql.Rows) error {
			return rows.Scan(&c.now, &c.sizeClass, new(string))
		})
		if err == nil {
			p.observe(c)
		}
		if !lostRace(err) {
			return err
		}
	}
}

// Array parameters go through a subquery, which hides their length from the
// planner. It would otherwise plan afresh for every small batch.
const textsParam = `(SELECT ?::text[])`

func (p *postgres) in(column string, values []string) (string, []any) {
	return column + ` = ANY(` + textsParam + `::text[])`, []any{textArray(values)}
}

func (p *postgres) tasksByID(ids []string) (string, []any) {
	where, args := p.in("t.id", ids)
	return p.db.Tasks() + ` t WHERE ` + where, args
}

func (p *postgres) partsByKey(keys []partKey) (string, []any) {
	var ids, names array
	for _, key := range keys {
		ids.text(key.taskID)
		names.text(key.name)
	}
	return p.db.Parts() + ` p WHERE (p.task_id, p.name) IN (SELECT * FROM unnest(` + textsParam + `, ` + textsParam + `))`, []any{ids.literal(), names.literal()}
}

// sparseLimit hides the number from the planner, which then prefers a plan that gives
// its first rows quickly. With an ORDER BY that the index serves, that is a plain index
// scan, which marks dead entries so that later scans skip them. A bitmap scan would
// read them all, each time, until the next vacuum.
func (*postgres) sparseLimit(n string) string { return ` LIMIT (SELECT ` + n + `::bigint)` }

func (p *postgres) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (map[string]bool, error) {
	snap := &snapshot{unfinished: make(map[account]int, len(need.accounts))}
	if !need.mayAssumeCounts {
		err := p.lookUp(ctx, need, snap)
		for ; lostRace(err); err = p.lookUp(ctx, need, snap) {
			snap.tasks = nil
		}
		if err != nil {
			return nil, err
		}
	}
	rows := decide(snap)
	if len(rows) == 0 {
		return nil, nil
	}
	committing()
	written, err := p.write(ctx, need, snap, rows)
	if sqlState(err) == lockTimeout && hasNewKey(rows) {
		return nil, errKeyLocked
	}
	if lostRace(err) || !need.mayCollide && sqlState(err) == uniqueViolation && hasNewTask(rows) {
		return nil, nil
	}
	return written, err
}

func (p *postgres) write(ctx context.Context, need lookups, decided *snapshot, rows []*pendingRow) (map[string]bool, error) {
	if len(rows) == 1 && len(rows[0].Parts) <= 1 {
		written, err := p.writeSingle(ctx, need, decided, rows[0])
		return map[string]bool{rows[0].Task.ID: written}, err
	}
	shape, args := writeArguments(need, decided, rows)
	written := make(map[string]bool, len(rows))
	return written, p.queryOnce(ctx, p.statementFor(shape), args, func(ids *sql.Rows) error {
		var id string
		err := ids.Scan(&id)
		written[id] = true
		return err
	})
}

func (p *postgres) statementFor(s interface{ statement(*postgres) string }) string {
	text, known := p.statements.Load(s)
	if !known {
		text = s.statement(p)
		p.statements.Store(s, text)
	}
	return text.(string)
}

// lookUp reads headers and counts in one statement.
func (p *postgres) lookUp(ctx context.Context, need lookups, snap *snapshot) error {
	var services, owners array
	for _, a := range need.accounts {
		services.text(a.service)
		owners.text(a.owner)
	}
	args := []any{services.literal(), owners.literal()}
	// The counts and the clock come in a row with no ID.
	selects := []string{`SELECT '', '', '', '', '', 0, '', 0, 0, 0, 0, '', ` + p.clockColumns() + `, array_to_string(ARRAY(SELECT (` +
		countUnfinished(p, p.db.Tasks(), "a.service", "a.owner") + `) FROM (SELECT unnest(` + textsParam + `) AS service, unnest(?::text[]) AS owner) a), ' ')`}
	for _, by := range []struct {
		column string
		values []string
	}{{"t.id", need.ids}, {"t.dedupe_key", need.dedupeKeys}} {
		if len(by.values) > 0 {
			where, values := p.in(by.column, by.values)
			selects = append(selects, `SELECT `+headerColumns+`, `+p.now()+`, 0, '' FROM `+p.db.Tasks()+` t WHERE `+by.column+` IS NOT NULL AND `+where)
			args = append(args, values...)
		}
	}

	var counts string
	h := newHeaderScanner(&counts)
	collect := h.collectTasks(&snap.tasks)
	return p.query(ctx, strings.Join(selects, ` UNION ALL `), args, func(rows *sql.Rows) error {
		if err := collect(rows); err != nil || h.ID != "" {
			return err
		}
		p.observe(h.clock)
		snap.now = time.UnixMilli(h.clock.now)
		for i, count := range strings.Fields(counts) {
			snap.unfinished[need.accounts[i]], _ = strconv.Atoi(count) // digits, by the query
		}
		return nil
	})
}

func (p *postgres) delete(ctx context.Context, ids []string) (deleted []deletedRow, err error) {
	err = p.primary.borrow(ctx, func(conn *sql.Conn) error {
		deleted, err = p.deleteOn(ctx, conn, ids)
		return err
	})
	return deleted, err
}

// deleteOn uses two statements, since the second has a newer snapshot. So it also sees
// the parts of a write that committed just before the row was locked.
func (p *postgres) deleteOn(ctx context.Context, conn *sql.Conn, ids []string) ([]deletedRow, error) {
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return nil, err
	}
	defer tx.Rollback() //nolint:errcheck // fails only after the commit
	var deleted []deletedRow
	where, args := p.in("t.id", ids)
	rows, err := tx.QueryContext(ctx, p.plan(`DELETE FROM `+p.db.Tasks()+` WHERE id = ANY(ARRAY( `+
		`SELECT t.id FROM `+p.db.Tasks()+` t WHERE `+where+` FOR UPDATE SKIP LOCKED)) RETURNING id, active_owner IS NOT NULL`), args...)
	if err := sqldb.EachRow(rows, err, collectDeleted(&deleted)); err != nil {
		return nil, err
	}
	where, args = p.in("task_id", idsOf(deleted))
	if _, err := tx.ExecContext(ctx, p.plan(`DELETE FROM `+p.db.Parts()+` WHERE `+where+` AND `+synchronousCommit+` IS NOT NULL`), args...); err != nil {
		return nil, err
	}
	return deleted, tx.Commit()
}

func (p *postgres) queueDue(ctx context.Context, ids []string) error {
	where, args := p.in("t.id", ids)
	// IS TRUE keeps the planner to the primary key, however many tasks are due.
	return p.exec(ctx, `UPDATE `+p.db.Tasks()+moveToQueue+` WHERE id = ANY(ARRAY(SELECT t.id FROM `+p.db.Tasks()+` t
		WHERE `+where+` AND (t.due_at <= `+p.now()+`) IS TRUE FOR NO KEY UPDATE SKIP LOCKED))`, args)
}
