package gormstore

import (
	"context"
	"database/sql"
	"regexp"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// mysql serves MySQL and MariaDB. It reads a batch with no lock, and then writes
// it in one short transaction that passes over rows that are changed or locked.
type mysql struct {
	db      *sqldb.DB
	primary *primary

	begin, restore string // see sessionSettings
	maxValue       int    // the server's max_allowed_packet
}

// now does not depend on the session's time zone.
func (m *mysql) now() string {
	return `(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)`
}

func (m *mysql) clockColumns() string { return m.now() + `, 0` }

func (*mysql) sparseLimit(n string) string { return ` LIMIT ` + n }

func (m *mysql) observe(clock) {}

func (m *mysql) tasksByID(ids []string) (string, []any) {
	return m.db.Tasks() + ` t` + byPrimaryKey + ` WHERE t.id IN (?)`, []any{ids}
}

func (m *mysql) partsByKey(keys []partKey) (string, []any) {
	var args []any
	for _, key := range keys {
		args = append(args, key.taskID, key.name)
	}
	return m.db.Parts() + ` p` + byPrimaryKey + ` WHERE ` + anyOf(`p.task_id = ? AND p.name = ?`, len(keys)), args
}

// anyOf repeats a condition. Not every server uses an index for a list of pairs.
func anyOf(condition string, n int) string {
	return `(` + strings.Repeat(condition+` OR `, n) + `1 = 0)`
}

const byPrimaryKey = ` FORCE INDEX (PRIMARY)`

// byIndex names the index, since a LIMIT tempts the planner to walk the primary key.
func (m *mysql) byIndex(purpose string) string {
	if purpose == "" {
		return byPrimaryKey
	}
	return ` FORCE INDEX (` + m.db.Index(purpose) + `)`
}

func (*mysql) orderWithin(_, rest string) string { return ` ORDER BY ` + rest }

func (m *mysql) orUpdate(_ string, columns ...string) string {
	return ` ON DUPLICATE KEY UPDATE ` + formatColumns(`{name} = VALUES({name})`, columns...)
}

func (m *mysql) query(ctx context.Context, query string, args []any, each func(*sql.Rows) error) error {
	return m.primary.borrow(ctx, func(conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, inline(query, args...))
		return sqldb.EachRow(rows, err, each)
	})
}

func (m *mysql) exec(ctx context.Context, statement string, args []any) error {
	for {
		err := m.primary.borrow(ctx, func(conn *sql.Conn) error {
			_, err := conn.ExecContext(ctx, inline(statement, args...))
			return err
		})
		if !lostMySQLRace(err) {
			return err
		}
	}
}

// By text, since the driver's error type cannot be imported here.
var (
	mysqlRace         = regexp.MustCompile(`^Error (1205|1213)\b`) // a lock wait that timed out, and a deadlock
	mysqlDuplicateKey = regexp.MustCompile(`^Error 1062\b`)
)

func lostMySQLRace(err error) bool { return err != nil && mysqlRace.MatchString(err.Error()) }

func (m *mysql) commit(ctx context.Context, need lookups, decide func(*snapshot) []*pendingRow, committing func()) (map[string]bool, error) {
	snap, err := m.lookUp(ctx, need)
	if err != nil {
		return nil, err
	}
	rows := decide(snap)
	if len(rows) == 0 {
		return nil, nil
	}
	written := make(map[string]bool, len(rows))
	err = m.transact(ctx, func(tx *mysqlTx) error {
		free, err := m.lockUnchanged(tx, rows)
		if err != nil {
			return err
		}
		for _, r := range free {
			written[r.Task.ID] = true
		}
		err = m.write(tx, free)
		committing()
		return err
	})
	if lostMySQLRace(err) && hasNewKey(rows) {
		return nil, errKeyLocked
	}
	if lostMySQLRace(err) || err != nil && mysqlDuplicateKey.MatchString(err.Error()) && hasNewTask(rows) {
		return nil, nil
	}
	return written, err
}

// lookUp reads headers and counts in one statement, and so from one snapshot.
func (m *mysql) lookUp(ctx context.Context, need lookups) (*snapshot, error) {
	snap := &snapshot{unfinished: map[account]int{}}
	if len(need.ids)+len(need.accounts) == 0 {
		return snap, nil
	}
	selectHeaders := `SELECT ` + headerColumns + `, ` + m.clockColumns() + ` FROM ` + m.db.Tasks() + ` t`
	selectCount := func(columns string) string {
		return ` UNION ALL SELECT '', ` + columns + `, '', 0, 0, 0, 0, '', ` + m.clockColumns()
	}
	query, args := selectHeaders+byPrimaryKey+` WHERE t.id IN (?)`, []any{append(need.ids, "")} // never an empty list
	if len(need.dedupeKeys) > 0 {
		query, args = query+` UNION ALL `+selectHeaders+m.byIndex("dedupe")+` WHERE t.dedupe_key IN (?)`, append(args, need.dedupeKeys)
	}
	if len(need.accounts) > 0 {
		query += selectCount(`'', '', '', '', 0`) + // for the clock, if no owner has a task
			selectCount(`u.service, u.active_owner, '', '', count(*)`) + ` FROM ` + m.db.Tasks() + ` u` + m.byIndex("active") +
			` WHERE ` + anyOf(`u.active_owner = ? AND u.service = ?`, len(need.accounts)) + ` GROUP BY u.active_owner, u.service`
		for _, a := range need.accounts {
			args = append(args, a.owner, a.service)
		}
	}
	h := newHeaderScanner()
	collect := h.collectTasks(&snap.tasks)
	return snap, m.query(ctx, query, args, func(rows *sql.Rows) error {
		err := collect(rows)
		if snap.now = time.UnixMilli(h.clock.now); h.ID == "" { // a count, in place of the revision
			snap.unfinished[account{h.Service, h.Owner}] = int(h.Revision)
		}
		return err
	})
}

// lock locks those of the tasks that nobody else has, and reads columns of each.
func (m *mysql) lock(tx *mysqlTx, columns string, ids []string, each func(*sql.Rows) error) error {
	if len(ids) == 0 {
		return nil
	}
	rows, err := tx.conn.QueryContext(tx.ctx,
		inline(`SELECT `+columns+` FROM `+m.db.Tasks()+byPrimaryKey+` WHERE id IN (?) FOR UPDATE SKIP LOCKED`, ids))
	return sqldb.EachRow(rows, err, each)
}

// lockUnchanged returns the rows that are new, or locked at their base revision.
func (m *mysql) lockUnchanged(tx *mysqlTx, rows []*pendingRow) (free []*pendingRow, err error) {
	var ids []string
	for _, r := range rows {
		if r.base > 0 {
			ids = append(ids, r.Task.ID)
		}
	}
	stored := make(map[string][2]int64, len(ids))
	err = m.lock(tx, `id, revision, updated_at`, ids, func(rows *sql.Rows) error {
		var id string
		var revision, at int64
		err := rows.Scan(&id, &revision, &at)
		stored[id] = [2]int64{revision, at}
		return err
	})
	for _, r := range rows {
		if stored[r.Task.ID] == [2]int64{r.base, r.baseAt} {
			free = append(free, r)
		}
	}
	return free, err
}

// write sends new rows, changed rows and parts, as a statement each.
func (m *mysql) write(tx *mysqlTx, rows []*pendingRow) error {
	intoTasks := `INSERT INTO ` + m.db.Tasks() + ` (` + formatColumns(`{name}`, rowColumns...) + `, outcome)`
	inserts := bulkInsert{tx: tx, into: intoTasks}
	updates := bulkInsert{tx: tx, into: intoTasks, onDuplicate: m.orUpdate("id", changingColumns...) + `, outcome = coalesce(VALUES(outcome), outcome)`}
	parts := bulkInsert{tx: tx, into: `INSERT INTO ` + m.db.Parts() + ` (task_id, name, data)`, onDuplicate: m.orUpdate("task_id, name", "data")}
	for _, pending := range rows {
		r, statement := toRow(pending.Task), &updates
		if pending.base == 0 {
			statement = &inserts
		}
		var outcome any
		if pending.Outcome != nil {
			outcome = tx.payload(pending.Outcome)
		}
		statement.add(append(r.appendValues(nil), outcome)...)
		for name, data := range pending.Parts {
			parts.add(r.ID, name, tx.payload(data))
		}
	}
	inserts.flush()
	updates.flush()
	parts.flush()
	return tx.err
}

func (m *mysql) delete(ctx context.Context, ids []string) (deleted []deletedRow, err error) {
	for {
		err = m.transact(ctx, func(tx *mysqlTx) error {
			deleted = nil
			if err := m.lock(tx, `id, active_owner IS NOT NULL`, ids, collectDeleted(&deleted)); err != nil || len(deleted) == 0 {
				return err
			}
			gone := idsOf(deleted)
			tx.exec(inline(`DELETE t FROM `+m.db.Tasks()+` t`+byPrimaryKey+` WHERE t.id IN (?)`, gone))
			tx.exec(inline(`DELETE p FROM `+m.db.Parts()+` p`+byPrimaryKey+` WHERE p.task_id IN (?)`, gone))
			return tx.err
		})
		if !lostMySQLRace(err) {
			return deleted, err
		}
	}
}

func (m *mysql) queueDue(ctx context.Context, ids []string) error {
	err := m.transact(ctx, func(tx *mysqlTx) error {
		var locked []string
		if err := m.lock(tx, `id`, ids, collectIDs(&locked)); err != nil || len(locked) == 0 {
			return err
		}
		tx.exec(inline(`UPDATE `+m.db.Tasks()+byPrimaryKey+moveToQueue+` WHERE id IN (?) AND due_at <= `+m.now(), locked))
		return tx.err
	})
	if lostMySQLRace(err) {
		return nil // as with a locked row, the next look at the queue moves them
	}
	return err
}
