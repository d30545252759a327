package gormstore

import (
	"context"
	"database/sql"
	"slices"
)

// A singleShape says which clauses the statement for one task, with at most one part,
// needs. That is a quiet node's usual write, and without a batch's arrays and joins
// Postgres has far less to set up.
type singleShape struct {
	insert, part          bool
	checkQuota, skipTaken bool // as in a batchShape
}

// statement affects one row if it wrote the task, on the same terms as a batch's.
func (s singleShape) statement(p *postgres) string {
	l := p.db.Layout
	var write string
	if s.insert {
		write = `INSERT INTO ` + l.Tasks() + ` (` + formatColumns(`{name}`, rowColumns...) + `, outcome)
			SELECT ` + formatColumns(`?::{kind}`, rowColumns...) + `, ?::bytea WHERE ` + synchronousCommit + ` IS NOT NULL`
		if s.checkQuota {
			write += ` AND (` + countUnfinished(p, l.Tasks(), "?", "?") + `) <= ?::bigint`
		}
		if s.skipTaken {
			write += unlessTaken
		}
	} else {
		write = `UPDATE ` + l.Tasks() + ` SET ` + formatColumns(`{name} = ?::{kind}`, changingColumns...) + `, outcome = coalesce(?::bytea, outcome)
			WHERE ctid = (` + p.lockUnchanged("?", "?", "?") + `) AND ` + synchronousCommit + ` IS NOT NULL`
	}
	if !s.part {
		return write
	}
	write = `WITH written AS (` + write + ` RETURNING id) INSERT INTO ` + l.Parts() + ` (task_id, name, data) SELECT id, ?::text, ?::bytea FROM written`
	if !s.insert {
		write += p.orUpdate("task_id, name", "data")
	}
	return write
}

func (p *postgres) writeSingle(ctx context.Context, need lookups, decided *snapshot, pending *pendingRow) (written bool, err error) {
	r := toRow(pending.Task)
	s := singleShape{insert: pending.base == 0, part: len(pending.Parts) > 0}
	args := make([]any, 0, len(rowColumns)+8)
	if s.insert {
		s.checkQuota, s.skipTaken = need.mayAssumeCounts, need.mayCollide
		args = append(r.appendValues(args), orNull(pending.Outcome))
	} else {
		args = append(r.appendChanging(args), orNull(pending.Outcome), r.ID, pending.base, pending.baseAt)
	}
	if s.checkQuota {
		acct := account{r.Service, r.Owner}
		args = append(args, r.Service, r.Service, r.Owner, need.limits[slices.Index(need.accounts, acct)]-decided.unfinished[acct])
	}
	for name, data := range pending.Parts {
		args = append(args, name, notNull(data))
	}
	// On a connection, for the reason that queryOnce gives.
	err = p.primary.keep(ctx, func(conn *sql.Conn) error {
		result, err := conn.ExecContext(ctx, p.plan(p.statementFor(s)), args...)
		if err != nil {
			return err
		}
		affected, err := result.RowsAffected()
		written = affected > 0
		return err
	})
	return written, err
}
