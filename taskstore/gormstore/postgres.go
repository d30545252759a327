package gormstore

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// postgres commits a batch in two statements, a read and a compare-and-swap, and
// opens no transaction. A node that freezes therefore holds no lock, and a pooler
// in transaction mode is fine.
type postgres struct {
	standardSQL
	db     *sqldb.DB
	clock  string
	growth atomic.Int64
	plans  sync.Map // planKey to SQL
}

func newPostgres(db *sqldb.DB) *postgres {
	p := &postgres{db: db}
	// How often each table has quadrupled between 32 KiB and 32 MiB.
	size := func(table string) string {
		return `width_bucket(ln((pg_relation_size('` + table + `') + 1)::float8), 10.4, 17.4, 5)`
	}
	p.clock = p.now() + `, (SELECT ` + size(db.Tasks()) + ` * 10 + ` + size(db.Parts()) + `)`
	return p
}

func (p *postgres) now() string {
	return `(SELECT floor(date_part('epoch', statement_timestamp()) * 1000)::bigint)`
}

func (p *postgres) clockColumns() string { return p.clock }

func (p *postgres) observe(c clock) { p.growth.Store(c.growth) }

type planKey struct {
	query  string
	growth int64
}

// plan returns the text to send for a query. The driver keeps a prepared plan per
// text, and one made for a tiny table scans all of it, however large it gets. So
// the text changes as the tables grow.
func (p *postgres) plan(query string) string {
	key := planKey{query, p.growth.Load()}
	text, ok := p.plans.Load(key)
	if !ok {
		text = p.db.Bind(query) + " /* size " + strconv.FormatInt(key.growth, 10) + " */"
		p.plans.Store(key, text)
	}
	return text.(string)
}

func (p *postgres) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	for started := false; ; {
		rows, err := p.db.Pool.QueryContext(ctx, p.plan(query), args...)
		err = eachRow(rows, err, func(rows *sql.Rows) error {
			started = true
			return each(rows)
		})
		if started || !lostRace(err) {
			return err
		}
	}
}

// lostRace reports whether Postgres undid a statement in favour of another. That
// is routine where the host's default isolation is above read committed.
func lostRace(err error) bool {
	const serializationFailure, deadlock = "40001", "40P01"
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && slices.Contains([]string{serializationFailure, deadlock}, coded.SQLState())
}

// durably is SQL that makes its transaction's commit synchronous, even if the host
// has turned that off. It is never NULL.
const durably = `(SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE '' END)`

// exec reads the clock too. So a node whose queries all come back empty still
// learns, as it renews its lease, that the tables have grown.
func (p *postgres) exec(ctx context.Context, statement string, args []any) error {
	for {
		var c clock
		err := p.query(ctx, `WITH done AS (`+statement+`) SELECT `+p.clock+`, `+durably, args, func(rows *sql.Rows) error {
			return rows.Scan(&c.now, &c.growth, new(string))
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
const (
	textsParam    = `(SELECT ?::text[])`
	integersParam = `(SELECT ?::bigint[])`
)

func (p *postgres) in(column string, values []string) (string, []any) {
	return column + ` = ANY(` + textsParam + `::text[])`, []any{textArray(values)}
}

func (p *postgres) among(keys []partKey) (string, []any) {
	var ids, names array
	for _, key := range keys {
		ids.text(key.taskID)
		names.text(key.name)
	}
	return `(p.task_id, p.name) IN (SELECT * FROM unnest(` + textsParam + `, ` + textsParam + `))`, []any{ids.literal(), names.literal()}
}

func (p *postgres) byPrimaryKey(string) string { return "" }

func (p *postgres) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow) (map[string]bool, error) {
	snap, err := p.lookUp(ctx, need)
	for lostRace(err) {
		snap, err = p.lookUp(ctx, need)
	}
	if err != nil {
		return nil, err
	}
	rows := decide(snap)
	if len(rows) == 0 {
		return nil, nil
	}
	written, err := p.write(ctx, rows)
	if lostRace(err) {
		return nil, nil
	}
	return written, err
}

func (p *postgres) write(ctx context.Context, rows []*pendingRow) (map[string]bool, error) {
	statement, args := writeStatement(p.db.Layout, rows)
	// Not through the pool, which silently repeats a statement when lib/pq loses
	// its reply. The repeat would take our own commit for someone else's.
	conn, err := p.db.Pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	written := make(map[string]bool, len(rows))
	ids, err := conn.QueryContext(ctx, p.plan(statement), args...)
	return written, eachRow(ids, err, func(ids *sql.Rows) error {
		var id string
		err := ids.Scan(&id)
		written[id] = true
		return err
	})
}

// lookUp reads headers and counts in one statement.
func (p *postgres) lookUp(ctx context.Context, need lookups) (*snapshot, error) {
	selectHeaders := `SELECT ` + headerColumns + ` FROM ` + p.db.Tasks() + ` t WHERE `
	where, args := p.in("t.id", need.ids)
	query := selectHeaders + where
	if len(need.dedupeKeys) > 0 {
		where, keys := p.in("t.dedupe_key", need.dedupeKeys)
		query, args = query+` UNION ALL `+selectHeaders+`t.dedupe_key IS NOT NULL AND `+where, append(args, keys...)
	}
	if len(need.accounts) > 0 {
		var services, owners array
		for _, a := range need.accounts {
			services.text(a.service)
			owners.text(a.owner)
		}
		query += ` UNION ALL SELECT '', a.service, a.owner, '', '', (` + countUnfinished(p.db.Tasks(), "a.service", "a.owner") + `),
			'', 0, 0, 0, 0, '' FROM unnest(` + textsParam + `, ` + textsParam + `) a(service, owner)`
		args = append(args, services.literal(), owners.literal())
	}
	return readSnapshot(ctx, p, `SELECT h.*, `+p.clock+` FROM (`+query+`) h`, args)
}

// delete takes two statements' snapshots in one transaction, so that it also
// sees the parts of a write that committed just before the row was locked.
func (p *postgres) delete(ctx context.Context, ids []string) ([]deletedRow, error) {
	tx, err := p.db.Pool.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return nil, err
	}
	defer tx.Rollback() //nolint:errcheck // fails only after the commit
	var deleted []deletedRow
	where, args := p.in("t.id", ids)
	rows, err := tx.QueryContext(ctx, p.plan(`DELETE FROM `+p.db.Tasks()+` WHERE id = ANY(ARRAY( `+
		`SELECT t.id FROM `+p.db.Tasks()+` t WHERE `+where+` FOR UPDATE SKIP LOCKED)) RETURNING id, active_owner IS NOT NULL`), args...)
	if err := eachRow(rows, err, collectDeleted(&deleted)); err != nil {
		return nil, err
	}
	where, args = p.in("task_id", idsOf(deleted))
	if _, err := tx.ExecContext(ctx, p.plan(`DELETE FROM `+p.db.Parts()+` WHERE `+where+` AND `+durably+` IS NOT NULL`), args...); err != nil {
		return nil, err
	}
	return deleted, tx.Commit()
}
