package gormstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/taskstore"
)

// In returns a way to create tasks in tx, a transaction of the host's on the store's
// database, for taskserver.SubmitOptions. Nodes find such a task at their first poll after
// the commit. It is as durable as the host's settings make that commit.
//
// On SQLite, a transaction that has only read so far cannot wait for another writer. So submit
// or write before the first read, or open the database with _txlock=immediate.
func (s *Store) In(tx *gorm.DB) taskstore.Transaction { return hostTx{s, tx} }

type hostTx struct {
	s  *Store
	tx *gorm.DB
}

func (h hostTx) check() error {
	if h.tx != nil && h.tx.Statement != nil && !h.tx.DryRun {
		if _, inTransaction := h.tx.Statement.ConnPool.(gorm.TxCommitter); inTransaction {
			return nil
		}
	}
	return fmt.Errorf("%w: Store.In needs the *gorm.DB of a transaction that is not a DryRun", taskstore.ErrInvalid)
}

func (h hostTx) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	if err := errors.Join(h.check(), n.Validate()); err != nil {
		return nil, err
	}
	t, err := h.create(ctx, n)
	return t, wrap(err)
}

func (h hostTx) create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	db, key := h.s.db, dedupeKey(n.Service, n.Owner, n.Key)
	if db.Dialect == sqldb.SQLite {
		// This takes the write lock before any read. SQLite waits for the lock only then: a
		// transaction that has read fails at once if another has it.
		if err := h.exec(ctx, `UPDATE `+db.Tasks()+` SET revision = revision WHERE id = ''`); err != nil {
			return nil, err
		}
	}
	if t, err := h.withKey(ctx, key, ""); err != nil || taskstore.Everything().Finds(t) {
		return t, err
	} else if t != nil { // past its retention, and not yet swept
		if err := h.exec(ctx, `UPDATE `+db.Tasks()+` SET dedupe_key = NULL WHERE id = ?`, t.ID); err != nil {
			return nil, err
		}
	}
	var now int64
	var unfinished int
	err := h.query(ctx, `SELECT `+h.s.engine.now()+`, (`+countUnfinished(h.s.engine, db.Tasks(), "?", "?")+`)`, []any{n.Service, n.Service, n.Owner.String()},
		func(rows *sql.Rows) error { return rows.Scan(&now, &unfinished) })
	if err != nil {
		return nil, err
	}
	w, err := h.s.keys.Admit(n, unfinished, time.UnixMilli(now))
	if err != nil {
		return nil, err
	}

	// A key that is taken meanwhile must not be an error, which on Postgres ends the transaction.
	onConflict := ` ON CONFLICT DO NOTHING`
	if db.Dialect == sqldb.MySQL {
		onConflict = ` ON DUPLICATE KEY UPDATE id = id`
	}
	r := toRow(w.Task)
	err = h.exec(ctx, `INSERT INTO `+db.Tasks()+` (`+formatColumns(`{name}`, rowColumns...)+`) VALUES (`+formatColumns(`?`, rowColumns...)+`)`+onConflict, r.appendValues(nil)...)
	if err != nil {
		return nil, err
	}
	t, err := h.withKey(ctx, key, "")
	if err == nil && t == nil { // only then, since on MySQL this also locks the keys beside it
		t, err = h.withKey(ctx, key, h.latest())
	}
	if err != nil || t != nil && t.ID != n.ID {
		return t, err
	}
	for name, data := range w.Parts {
		if err := h.exec(ctx, `INSERT INTO `+db.Parts()+` (task_id, name, data) VALUES (?, ?, ?)`, n.ID, name, notNull(data)); err != nil {
			return nil, err
		}
	}
	return w.Task, nil
}

// latest follows a SELECT that must see commits made since the transaction began, which by
// default MySQL's do not.
func (h hostTx) latest() string {
	if h.s.db.Dialect == sqldb.MySQL {
		return ` LOCK IN SHARE MODE`
	}
	return ""
}

// withKey returns the task that has an idempotency key, or nil.
func (h hostTx) withKey(ctx context.Context, key, suffix string) (t *taskstore.Task, _ error) {
	if key == "" {
		return nil, nil
	}
	header := newHeaderScanner()
	query := `SELECT ` + headerColumns + `, ` + h.s.engine.now() + `, -1 FROM ` + h.s.db.Tasks() + ` t WHERE t.dedupe_key = ?` + suffix
	err := h.query(ctx, query, []any{key}, func(rows *sql.Rows) (err error) {
		if err = rows.Scan(header.targets...); err == nil {
			t, err = header.task(h.s.keys)
		}
		return err
	})
	return t, err
}

func (h hostTx) Parts(ctx context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	if err := h.check(); err != nil {
		return nil, err
	}
	parts := map[string][]byte{}
	for _, name := range names {
		err := h.query(ctx, `SELECT data FROM `+h.s.db.Parts()+` WHERE task_id = ? AND name = ?`+h.latest(), []any{t.ID, name}, func(rows *sql.Rows) error {
			var data []byte
			err := rows.Scan(&data)
			parts[name] = data
			return err
		})
		if err != nil {
			return nil, wrap(err)
		}
	}
	return h.s.openParts(t, parts)
}

// exec and query bypass GORM, whose logger would otherwise see the task's arguments.

func (h hostTx) exec(ctx context.Context, statement string, args ...any) error {
	_, err := h.tx.Statement.ConnPool.ExecContext(ctx, h.text(statement), h.exact(args)...)
	return err
}

func (h hostTx) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	rows, err := h.tx.Statement.ConnPool.QueryContext(ctx, h.text(query), h.exact(args)...)
	return sqldb.EachRow(rows, err, each)
}

// text returns a statement as it is sent. On Postgres the host's connection keeps prepared plans
// too, so the statement goes through [postgres.plan].
func (h hostTx) text(statement string) string {
	if p, ok := h.s.engine.(*postgres); ok {
		return p.plan(statement)
	}
	return h.s.db.Bind(statement)
}

// exact sends text to MySQL as bytes, which the connection's character set cannot change.
func (h hostTx) exact(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok && h.s.db.Dialect == sqldb.MySQL {
			args[i] = []byte(text)
		}
	}
	return args
}
