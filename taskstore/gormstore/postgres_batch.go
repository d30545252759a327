package gormstore

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// A batchShape says which clauses a batch's statement needs. Postgres sets up each for
// every execution, used or not.
type batchShape struct {
	inserts, updates bool
	laterParts       bool // of updated tasks
	checkQuota       bool // the owners' counts were assumed, and are checked
	// skipTaken passes over a task whose ID or key is taken. Otherwise that fails the
	// statement, which is rare, and spares every insert a search.
	skipTaken bool
}

// Each column of a clause travels as an array, but for the payloads, which go as one
// bytea that the rows point into.
var (
	updateColumns  = slices.Concat([]string{"id text", "base bigint", "base_at bigint"}, changingColumns)
	partColumns    = []string{"task_id text", "name text"}
	pointerColumns = []string{"at bigint", "length bigint"}
)

// statement writes a batch of any size, and selects the IDs that it wrote.
//
// A row that another write got to first, or that someone has locked, is passed
// over with its parts. So no update waits for another, or deadlocks with it.
func (s batchShape) statement(p *postgres) string {
	l := p.db.Layout
	names := formatColumns(`{name}`, rowColumns...)
	const payload = `substring(?::bytea FROM w.at::int FOR w.length::int)`
	const outcome = `CASE WHEN w.length > 0 THEN ` + payload + ` END`
	intoParts := `INSERT INTO ` + l.Parts() + ` (task_id, name, data) SELECT task_id, name, ` + payload + ` FROM ` + unnested(partColumns)
	of := func(clause string) string { return ` WHERE (task_id IN (SELECT id FROM ` + clause + `)) IS TRUE` }

	var clauses, written []string
	if s.inserts {
		insert := `INSERT INTO ` + l.Tasks() + ` (` + names + `, outcome)
			SELECT ` + names + `, ` + outcome + ` FROM ` + unnested(rowColumns) + ` WHERE true`
		if s.checkQuota {
			insert += ` AND owner <> ALL(ARRAY(SELECT a.owner FROM (SELECT unnest(` + textsParam + `) AS service,
				unnest(?::text[]) AS owner, unnest(?::bigint[]) AS room) a WHERE (` + countUnfinished(p, l.Tasks(), "a.service", "a.owner") + `) > a.room))`
		}
		if s.skipTaken {
			insert += unlessTaken
		}
		clauses = append(clauses, `inserted AS (`+insert+` RETURNING id)`, `new_parts AS (`+intoParts+of("inserted")+`)`)
		written = append(written, `SELECT id FROM inserted`)
	}
	if s.updates {
		clauses, written = append(clauses, `updated AS (
			UPDATE `+l.Tasks()+` t SET `+formatColumns(`{name} = w.{name}`, changingColumns...)+`, outcome = coalesce(`+outcome+`, t.outcome)
			FROM `+unnested(updateColumns)+`, LATERAL (`+p.lockUnchanged("w.id", "w.base", "w.base_at")+`) free
			WHERE t.ctid = free.ctid RETURNING t.id)`), append(written, `SELECT id FROM updated`)
		if s.laterParts {
			clauses = append(clauses, `later_parts AS (`+intoParts+of("updated")+p.orUpdate("task_id, name", "data")+`)`)
		}
	}
	return `WITH ` + strings.Join(clauses, ", ") + ` SELECT id FROM (` + strings.Join(written, ` UNION ALL `) + `) written WHERE ` + synchronousCommit + ` IS NOT NULL`
}

// lockUnchanged locks a task's row and selects its ctid, unless the task has changed or
// someone else has locked it.
func (p *postgres) lockUnchanged(id, revision, updatedAt string) string {
	return `SELECT ctid FROM ` + p.db.Tasks() + ` WHERE id = ` + id + ` AND revision = ` + revision + ` AND updated_at = ` + updatedAt +
		` FOR NO KEY UPDATE SKIP LOCKED`
}

// unnested is the table w of a clause's rows. The first array goes through textsParam,
// which is enough to hide the number of rows from the planner.
func unnested(columns []string) string {
	return `(SELECT ` + formatColumns(`unnest(`+textsParam+`) AS {name}`, columns[0]) + `, ` +
		formatColumns(`unnest(?::{kind}[]) AS {name}`, slices.Concat(columns[1:], pointerColumns)...) + `) w`
}

// writeArguments returns a batch's shape, and the arguments of its statement.
func writeArguments(need lookups, decided *snapshot, rows []*pendingRow) (batchShape, []any) {
	type flattened struct {
		row
		*pendingRow
	}
	all := make([]flattened, len(rows))
	for i, pending := range rows {
		all[i] = flattened{toRow(pending.Task), pending}
	}
	// Inserts wait for each other's keys, so all nodes take them in one order.
	slices.SortStableFunc(all, func(a, b flattened) int { return cmp.Compare(a.dedupeKey, b.dedupeKey) })

	empty := table{expectedRows: len(rows)}
	inserts, newParts, updates, laterParts := empty, empty, empty, empty
	for _, r := range all {
		tasks, parts := &updates, &laterParts
		if r.base == 0 {
			tasks, parts = &inserts, &newParts
			tasks.texts(r.ID, r.Service, r.Owner, r.Tool, r.dedupeKey).integers(r.CreatedAt)
		} else {
			tasks.texts(r.ID).integers(r.base, r.baseAt)
		}
		tasks.texts(r.Status, r.Node, r.activeOwner, r.queuedTool, r.ending, r.Details).integers(r.Revision, r.RunAt, r.UpdatedAt, r.ExpiresAt).
			timesOrNull(r.dueAt, r.finishedAt, r.eventAt).end(r.Outcome)
		for name, data := range r.Parts {
			parts.texts(r.ID, name).end(data)
		}
	}
	s := batchShape{
		inserts: inserts.payloads != nil, skipTaken: need.mayCollide, checkQuota: need.mayAssumeCounts && inserts.payloads != nil,
		updates: updates.payloads != nil, laterParts: laterParts.payloads != nil,
	}
	var counts []any
	if s.checkQuota {
		var services, owners, room array
		for i, a := range need.accounts {
			services.text(a.service)
			owners.text(a.owner)
			room.integer(int64(need.limits[i] - decided.unfinished[a]))
		}
		counts = []any{services.literal(), owners.literal(), room.literal()}
	}
	return s, slices.Concat(inserts.arguments(), counts, newParts.arguments(), updates.arguments(), laterParts.arguments())
}

// A table gathers a clause's rows, one cell after another.
type table struct {
	columns  []array
	next     int
	payloads [][]byte
	bytes    int

	expectedRows int
}

const nullBytes, integerBytes = len(",NULL"), len(",1700000000000")

// cell returns the next column, for a value of about that many bytes.
func (t *table) cell(bytes int) *array {
	if t.next == len(t.columns) {
		t.columns = append(t.columns, make(array, 0, min(bytes*t.expectedRows, 64<<10)))
	}
	t.next++
	return &t.columns[t.next-1]
}

func (t *table) texts(values ...string) *table {
	for _, v := range values {
		t.cell(len(v)*5/4 + nullBytes).text(v) // with room for escapes
	}
	return t
}

func (t *table) integers(values ...int64) *table {
	for _, v := range values {
		t.cell(integerBytes).integer(v)
	}
	return t
}

func (t *table) timesOrNull(values ...int64) *table {
	for _, v := range values {
		if v == 0 {
			t.cell(nullBytes).null()
		} else {
			t.cell(integerBytes).integer(v)
		}
	}
	return t
}

// end finishes a row with its payload.
func (t *table) end(payload []byte) {
	t.integers(int64(t.bytes+1), int64(len(payload)))
	t.payloads, t.bytes, t.next = append(t.payloads, payload), t.bytes+len(payload), 0
}

func (t *table) arguments() []any {
	if t.payloads == nil {
		return nil
	}
	blob := t.payloads[0] // a large payload comes alone, and is not copied
	if len(t.payloads) > 1 {
		blob = slices.Concat(t.payloads...)
	}
	args := []any{notNull(blob)}
	for _, column := range t.columns {
		args = append(args, column.literal())
	}
	return args
}

func notNull(data []byte) []byte {
	if data == nil {
		return []byte{}
	}
	return data
}

// An array builds a Postgres array in its text form, which every driver can send.
type array []byte

// text appends s, or NULL if it is empty.
func (a *array) text(s string) {
	if s == "" {
		a.null()
		return
	}
	b := append(*a, ',', '"')
	for i := strings.IndexAny(s, `"\`); i >= 0; i = strings.IndexAny(s, `"\`) {
		b, s = append(append(b, s[:i]...), '\\', s[i]), s[i+1:]
	}
	*a = append(append(b, s...), '"')
}

func (a *array) null() { *a = append(*a, ",NULL"...) }

func (a *array) integer(n int64) { *a = strconv.AppendInt(append(*a, ','), n, 10) }

func (a array) literal() string { return "{" + string(a[min(1, len(a)):]) + "}" }

func textArray(values []string) string {
	var a array
	for _, v := range values {
		a.text(v)
	}
	return a.literal()
}
