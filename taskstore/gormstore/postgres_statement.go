package gormstore

import (
	"strconv"
	"strings"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// writeStatement returns one statement that writes a batch, whatever its size,
// and selects the IDs that it wrote. Each column travels as an array, and all
// payloads as one bytea that the rows point into.
//
// A row that another write got to first, or that someone has locked, is passed
// over with its parts. So no batch waits for another, or deadlocks with it.
func writeStatement(l sqldb.Layout, rows []*pendingRow) (string, []any) {
	var (
		blob                                                     []byte
		id, service, owner, tool, key, status, node              array
		activeOwner, queuedTool, details                         array
		base, revision, runAt, createdAt, updatedAt, expiresAt   array
		outcomeAt, outcomeLen, partID, partName, partAt, partLen array
		inserts, updates                                         bool
	)
	addPayload := func(at, length *array, data []byte) {
		at.integer(int64(len(blob) + 1))
		length.integer(int64(len(data)))
		blob = append(blob, data...)
	}
	blob = make([]byte, 0, payloadBytes(rows))
	for _, pending := range rows {
		r := toRow(pending.Task)
		inserts, updates = inserts || pending.base == 0, updates || pending.base > 0
		id.text(r.id)
		service.text(r.service)
		owner.text(r.owner)
		tool.text(r.tool)
		key.text(r.dedupeKey)
		status.text(r.status)
		node.text(r.node)
		activeOwner.text(r.activeOwner)
		queuedTool.text(r.queuedTool)
		details.text(r.details)
		base.integer(pending.base)
		revision.integer(r.revision)
		runAt.integer(r.runAt)
		createdAt.integer(r.createdAt)
		updatedAt.integer(r.updatedAt)
		expiresAt.integer(r.expiresAt)
		addPayload(&outcomeAt, &outcomeLen, pending.Outcome)
		for name, data := range pending.Parts {
			partID.text(r.id)
			partName.text(name)
			addPayload(&partAt, &partLen, data)
		}
	}

	args := []any{blob}
	unnest := func(texts, integers []*array) string {
		var params []string
		for _, a := range texts {
			params, args = append(params, textsParam), append(args, a.literal())
		}
		for _, a := range integers {
			params, args = append(params, integersParam), append(args, a.literal())
		}
		return `unnest(` + strings.Join(params, ", ") + `)`
	}
	const outcome = `CASE WHEN w.len > 0 THEN substring((SELECT data FROM blob) FROM w.at::int FOR w.len::int) END`

	statement := `WITH blob AS (SELECT ?::bytea AS data), w AS (SELECT * FROM ` + unnest(
		[]*array{&id, &service, &owner, &tool, &key, &status, &node, &activeOwner, &queuedTool, &details},
		[]*array{&base, &revision, &runAt, &createdAt, &updatedAt, &expiresAt, &outcomeAt, &outcomeLen},
	) + ` w(id, service, owner, tool, dedupe_key, status, node, active_owner, queued_tool, details,
		base, revision, run_at, created_at, updated_at, expires_at, at, len))`
	var written []string
	if inserts {
		written = append(written, `SELECT id FROM inserted`)
		statement += `, inserted AS (
			INSERT INTO ` + l.Tasks() + ` (id, service, owner, tool, dedupe_key, status, node, active_owner, queued_tool, details,
				revision, run_at, created_at, updated_at, expires_at, outcome)
			SELECT id, service, owner, tool, dedupe_key, status, node, active_owner, queued_tool, details,
				revision, run_at, created_at, updated_at, expires_at, ` + outcome + `
			FROM w WHERE base = 0 ORDER BY dedupe_key, id ON CONFLICT DO NOTHING RETURNING id)`
	}
	if updates {
		written = append(written, `SELECT id FROM updated`)
		statement += `, updated AS (
			UPDATE ` + l.Tasks() + ` t SET status = w.status, node = w.node, active_owner = w.active_owner,
				queued_tool = w.queued_tool, details = w.details, revision = w.revision, run_at = w.run_at,
				updated_at = w.updated_at, expires_at = w.expires_at, outcome = ` + outcome + `
			FROM w, LATERAL (SELECT ctid FROM ` + l.Tasks() + ` WHERE id = w.id AND revision = w.base FOR NO KEY UPDATE SKIP LOCKED) free
			WHERE w.base > 0 AND t.ctid = free.ctid RETURNING t.id)`
	}
	statement += `, written AS (` + strings.Join(written, ` UNION ALL `) + `)`
	if len(partID) > 0 {
		statement += `, parts AS (
			INSERT INTO ` + l.Parts() + ` (task_id, name, data)
			SELECT p.task_id, p.name, substring((SELECT data FROM blob) FROM p.at::int FOR p.len::int)
			FROM ` + unnest([]*array{&partID, &partName}, []*array{&partAt, &partLen}) + ` p(task_id, name, at, len)
			WHERE (p.task_id IN (SELECT id FROM written)) IS TRUE
			ON CONFLICT (task_id, name) DO UPDATE SET data = excluded.data)`
	}
	return statement + ` SELECT id FROM written WHERE ` + durably + ` IS NOT NULL`, args
}

func payloadBytes(rows []*pendingRow) (n int) {
	for _, r := range rows {
		n += len(r.Outcome)
		for _, data := range r.Parts {
			n += len(data)
		}
	}
	return n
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
	for _, c := range []byte(s) {
		if c == '"' || c == '\\' {
			b = append(b, '\\')
		}
		b = append(b, c)
	}
	*a = append(b, '"')
}

func (a *array) integer(n int64) { *a = strconv.AppendInt(append(*a, ','), n, 10) }

func (a *array) literal() string { return "{" + string((*a)[min(1, len(*a)):]) + "}" }

func textArray(values []string) string {
	var a array
	for _, v := range values {
		a.text(v)
	}
	return a.literal()
}
