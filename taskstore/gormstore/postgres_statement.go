package gormstore

import (
	"cmp"
	"database/sql"
	"slices"
	"strconv"
	"strings"
)

// A shape says which clauses a batch's statement needs. Postgres sets up each for
// every execution, used or not.
type shape struct {
	inserts, updates bool
	laterParts       bool // of updated tasks
	lone             bool // each clause has one row, which needs no arrays
	counting         bool // the owners' counts were assumed, and are checked
	// yielding passes over a task whose ID or key is taken. Otherwise that fails the
	// statement, which is rare, and spares every insert a search.
	yielding bool
}

// The columns of each clause. Each travels as an array, but for the payloads, which
// go as one bytea that the rows point into.
var (
	changingColumns = []string{"status", "node", "active_owner", "queued_tool", "details", "#revision", "#run_at", "#updated_at", "#expires_at"}
	insertColumns   = slices.Concat([]string{"id", "service", "owner", "tool", "dedupe_key", "#created_at"}, changingColumns)
	updateColumns   = slices.Concat([]string{"id", "#base", "#base_at"}, changingColumns)
	partColumns     = []string{"task_id", "name"}
)

// statement writes a batch of any size, and selects the IDs that it wrote.
//
// A row that another write got to first, or that someone has locked, is passed
// over with its parts. So no update waits for another, or deadlocks with it.
func (s shape) statement(p *postgres) string {
	l := p.db.Layout
	names := func(columns []string) string { return strings.ReplaceAll(strings.Join(columns, ", "), "#", "") }
	const payload = `substring(?::bytea FROM w.at::int FOR w.length::int)`
	const outcome = `CASE WHEN w.length > 0 THEN ` + payload + ` END`
	intoParts := `INSERT INTO ` + l.Parts() + ` (task_id, name, data) SELECT task_id, name, ` + payload + ` FROM ` + s.rows(partColumns)
	of := func(clause string) string { return ` WHERE (task_id IN (SELECT id FROM ` + clause + `)) IS TRUE` }

	var clauses, written []string
	if s.inserts {
		insert := `INSERT INTO ` + l.Tasks() + ` (` + names(insertColumns) + `, outcome)
			SELECT ` + names(insertColumns) + `, ` + outcome + ` FROM ` + s.rows(insertColumns)
		if s.counting {
			insert += ` WHERE owner <> ALL(ARRAY(SELECT a.owner FROM (SELECT unnest(` + textsParam + `) AS service,
				unnest(?::text[]) AS owner, unnest(?::bigint[]) AS room) a WHERE (` + countUnfinished(p, l.Tasks(), "a.service", "a.owner") + `) > a.room))`
		}
		if s.yielding {
			insert += ` ON CONFLICT DO NOTHING`
		}
		clauses = append(clauses, `inserted AS (`+insert+` RETURNING id)`, `new_parts AS (`+intoParts+of("inserted")+`)`)
		written = append(written, `SELECT id FROM inserted`)
	}
	if s.updates {
		clauses, written = append(clauses, `updated AS (
			UPDATE `+l.Tasks()+` t SET `+assignments(`%[1]s = w.%[1]s`, strings.Split(names(changingColumns), ", "))+`, outcome = `+outcome+`
			FROM `+s.rows(updateColumns)+`,
				LATERAL (SELECT ctid FROM `+l.Tasks()+` WHERE id = w.id AND revision = w.base AND updated_at = w.base_at
					FOR NO KEY UPDATE SKIP LOCKED) free
			WHERE t.ctid = free.ctid RETURNING t.id)`), append(written, `SELECT id FROM updated`)
		if s.laterParts {
			clauses = append(clauses, `later_parts AS (`+intoParts+of("updated")+standardSQL{}.orUpdate("task_id, name", "data")+`)`)
		}
	}
	return `WITH ` + strings.Join(clauses, ", ") + ` SELECT id FROM (` + strings.Join(written, ` UNION ALL `) + `) written WHERE ` + durably + ` IS NOT NULL`
}

// rows is the table w of a clause's rows. A # marks a column of integers.
func (s shape) rows(columns []string) string {
	selected := make([]string, 0, len(columns)+2)
	for i, column := range slices.Concat(columns, []string{"#at", "#length"}) {
		kind := "text"
		name, integer := strings.CutPrefix(column, "#")
		if integer {
			kind = "bigint"
		}
		value := `unnest(?::` + kind + `[])`
		if s.lone {
			value = `?::` + kind
		} else if i == 0 {
			value = `unnest(` + textsParam + `)` // one hidden length hides the table's
		}
		selected = append(selected, value+` AS `+name)
	}
	return `(SELECT ` + strings.Join(selected, ", ") + `) w`
}

// writeArguments returns a batch's shape, and the arguments of its statement.
func writeArguments(need lookups, decided *snapshot, rows []*pendingRow) (shape, []any) {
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

	lone := len(rows) == 1 && len(rows[0].Parts) <= 1
	inserts, newParts, updates, laterParts := table{lone: lone}, table{lone: lone}, table{lone: lone}, table{lone: lone}
	for _, r := range all {
		tasks, parts := &updates, &laterParts
		if r.base == 0 {
			tasks, parts = &inserts, &newParts
			tasks.texts(r.id, r.service, r.owner, r.tool, r.dedupeKey).integers(r.createdAt)
		} else {
			tasks.texts(r.id).integers(r.base, r.baseAt)
		}
		tasks.texts(r.status, r.node, r.activeOwner, r.queuedTool, r.details).integers(r.revision, r.runAt, r.updatedAt, r.expiresAt).end(r.Outcome)
		for name, data := range r.Parts {
			parts.texts(r.id, name).end(data)
		}
	}
	s := shape{
		inserts: inserts.payloads != nil, lone: lone, yielding: need.mayCollide, counting: need.mayAssume && inserts.payloads != nil,
		updates: updates.payloads != nil, laterParts: laterParts.payloads != nil,
	}
	var counts []any
	if s.counting {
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
	lone     bool
	cells    []any // if lone
	columns  []array
	next     int
	payloads [][]byte
	bytes    int
}

func (t *table) cell() *array {
	if t.next == len(t.columns) {
		t.columns = append(t.columns, make(array, 0, 256))
	}
	t.next++
	return &t.columns[t.next-1]
}

func (t *table) texts(values ...string) *table {
	for _, v := range values {
		if t.lone {
			t.cells = append(t.cells, sql.NullString{String: v, Valid: v != ""})
		} else {
			t.cell().text(v)
		}
	}
	return t
}

func (t *table) integers(values ...int64) *table {
	for _, v := range values {
		if t.lone {
			t.cells = append(t.cells, v)
		} else {
			t.cell().integer(v)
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
	if blob == nil {
		blob = []byte{} // not NULL
	}
	args := append([]any{blob}, t.cells...)
	for _, column := range t.columns {
		args = append(args, column.literal())
	}
	return args
}

// An array builds a Postgres array in its text form, which every driver can send.
type array []byte

// text appends s, or NULL if it is empty.
func (a *array) text(s string) {
	if s == "" {
		*a = append(*a, ",NULL"...)
		return
	}
	b := append(*a, ',', '"')
	for i := strings.IndexAny(s, `"\`); i >= 0; i = strings.IndexAny(s, `"\`) {
		b, s = append(append(b, s[:i]...), '\\', s[i]), s[i+1:]
	}
	*a = append(append(b, s...), '"')
}

func (a *array) integer(n int64) { *a = strconv.AppendInt(append(*a, ','), n, 10) }

func (a array) literal() string { return "{" + string(a[min(1, len(a)):]) + "}" }

func textArray(values []string) string {
	var a array
	for _, v := range values {
		a.text(v)
	}
	return a.literal()
}
