package gormstore

import (
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A row is a task's header, and the columns that exist only to be indexed. Each of
// those is NULL where it is empty or zero here.
type row struct {
	taskstore.Header
	dedupeKey, activeOwner, queuedTool, ending string
	dueAt, finishedAt, eventAt                 int64
}

// A row's columns, with their kinds on Postgres: those that are set for good, and
// those that a write can change.
var (
	fixedColumns    = []string{"id text", "service text", "owner text", "tool text", "dedupe_key text", "created_at bigint"}
	changingColumns = []string{
		"status text", "node text", "active_owner text", "queued_tool text", "ending text", "details text",
		"revision bigint", "run_at bigint", "updated_at bigint", "expires_at bigint", "due_at bigint", "finished_at bigint", "event_at bigint",
	}
	rowColumns = slices.Concat(fixedColumns, changingColumns)
)

// formatColumns joins what pattern makes of each column's {name} and {kind}.
func formatColumns(pattern string, columns ...string) string {
	list := make([]string, len(columns))
	for i, column := range columns {
		name, kind, _ := strings.Cut(column, " ")
		list[i] = strings.ReplaceAll(strings.ReplaceAll(pattern, "{name}", name), "{kind}", kind)
	}
	return strings.Join(list, ", ")
}

// appendValues appends the values of rowColumns.
func (r *row) appendValues(args []any) []any {
	return r.appendChanging(append(args, r.ID, r.Service, r.Owner, r.Tool, orNull(r.dedupeKey), r.CreatedAt))
}

// appendChanging appends the values of changingColumns.
func (r *row) appendChanging(args []any) []any {
	return append(args,
		r.Status, orNull(r.Node), orNull(r.activeOwner), orNull(r.queuedTool), orNull(r.ending), r.Details,
		r.Revision, r.RunAt, r.UpdatedAt, r.ExpiresAt, timeOrNull(r.dueAt), timeOrNull(r.finishedAt), timeOrNull(r.eventAt),
	)
}

// orNull returns nil for an empty value. Drivers differ on a nil slice.
func orNull[T string | []byte](value T) any {
	if len(value) == 0 {
		return nil
	}
	return value
}

func timeOrNull(milliseconds int64) any {
	if milliseconds == 0 {
		return nil
	}
	return milliseconds
}

func toRow(t *taskstore.Task) row {
	r := row{Header: taskstore.EncodeHeader(t), dedupeKey: dedupeKey(t.Service, t.Owner, t.Key)}
	if t.Finished() {
		r.finishedAt, r.ending = r.UpdatedAt, string(t.Ending())
	} else {
		r.activeOwner = r.Owner
	}
	if !t.EventAt.IsZero() {
		r.eventAt = t.EventAt.UnixMilli()
	}
	// Code of version 1 would leave due_at as it is, so its tasks never get one.
	if t.Queued() && r.RunAt > r.UpdatedAt && t.ReadableFrom > 0 {
		r.dueAt = r.RunAt
	} else if t.Queued() {
		r.queuedTool = t.Tool
	}
	return r
}

// dedupeKey makes an idempotency key unique across owners and services.
func dedupeKey(service string, o taskstore.Owner, key string) string {
	if key == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(service + "\x00" + o.String() + "\x00" + key))
	return hex.EncodeToString(sum[:20])
}

// headerColumns are what a headerScanner reads, before the clock's.
const headerColumns = `t.id, t.service, t.owner, t.tool, t.status, t.revision, coalesce(t.node, ''),
	t.run_at, t.created_at, t.updated_at, t.expires_at, t.details`

// A headerScanner reads rows of headerColumns, the clock, and any extra columns.
type headerScanner struct {
	header
	targets []any
}

// A header is a row as it was read.
type header struct {
	taskstore.Header
	clock    clock
	mistyped bool // a column held a value of another type, as SQLite allows, and is zero here
}

func newHeaderScanner(extra ...any) *headerScanner {
	h := new(headerScanner)
	h.targets = append([]any{
		&h.ID, &h.Service, &h.Owner, &h.Tool, &h.Status, &h.Revision, &h.Node,
		&h.RunAt, &h.CreatedAt, &h.UpdatedAt, &h.ExpiresAt, &h.Details, &h.clock.now, &h.clock.sizeClass,
	}, extra...)
	return h
}

// scan reads a row. If a column has the wrong type, it reads the others one at a time.
func (h *headerScanner) scan(rows *sql.Rows) error {
	if h.mistyped = rows.Scan(h.targets...) != nil; !h.mistyped {
		return nil
	}
	ignored := slices.Repeat([]any{new(any)}, len(h.targets))
	if err := rows.Scan(ignored...); err != nil {
		return err
	}
	for i, target := range h.targets {
		one := slices.Clone(ignored)
		if one[i] = target; rows.Scan(one...) != nil {
			reflect.ValueOf(target).Elem().SetZero()
		}
	}
	return rows.Err() // the query may have ended meanwhile
}

func (h *header) task(keys *taskstore.Keyring) (*taskstore.Task, error) {
	t, err := taskstore.DecodeHeader(h.Header, time.UnixMilli(h.clock.now))
	if err != nil {
		return nil, err
	}
	if h.mistyped || !soundColumns(t) {
		return nil, errDamagedColumn(h.ID)
	}
	keys.Open(t)
	return t, nil
}

func soundColumns(t *taskstore.Task) bool {
	switch t.Status {
	case taskstore.Working, taskstore.InputRequired, taskstore.Completed, taskstore.Failed, taskstore.Cancelled:
		return t.Revision > 0 && taskstore.ValidID(t.ID) && taskstore.ValidateNames(t.Service, t.Tool, t.Node) == nil
	}
	return false
}

func errDamagedColumn(id string) error {
	return fmt.Errorf("task %.40s is damaged: a column has a value that no store writes", id)
}
