package gormstore

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/taskstore"
)

// maxBatchedPayload is the largest payload that a grouped read loads. A larger one is
// loaded by its own caller, after the owner check, and holds up nobody.
const maxBatchedPayload = 32 << 10

// A readOp asks for a task with its outcome or, if it has names, for parts.
type readOp struct {
	request
	id    string
	names []string

	sameTask *readOp            // the next operation in its batch that asks for the same task
	header   header             // decoded by the caller, which leaves the batcher free
	payloads map[string]payload // by part name
	outcome  payload
	answered bool // it was finished as soon as its row came
}

// A payload is a stored value's length, and the value unless it is large.
type payload struct {
	length int
	data   []byte
}

func (p payload) leftOut() bool { return p.length > maxBatchedPayload }

func payloadColumns(column string) string {
	return `coalesce(length(` + column + `), 0), CASE WHEN length(` + column + `) <= ` + strconv.Itoa(maxBatchedPayload) + ` THEN ` + column + ` END`
}

// Get implements [taskstore.TaskStore].
func (s *Store) Get(ctx context.Context, scope taskstore.Scope, id string) (*taskstore.Task, error) {
	t, outcomeBytes, err := s.Peek(ctx, scope, id)
	if err != nil || outcomeBytes <= maxBatchedPayload {
		return t, err
	}
	t.Outcome, err = inTurn(ctx, s.loads, t.Owner, func(ctx context.Context) ([]byte, error) {
		stored, err := s.load(ctx, `SELECT outcome FROM `+s.db.Tasks()+` WHERE id = ?`, id)
		if err != nil {
			return nil, err
		}
		outcome, err := s.keys.OpenOutcome(t, stored)
		return outcome, wrap(err)
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// Peek is [Store.Get], but leaves out a large outcome, and gives the outcome's length. With it
// a node loads such an outcome only when it is about to send it, and has room to.
func (s *Store) Peek(ctx context.Context, scope taskstore.Scope, id string) (t *taskstore.Task, outcomeBytes int, err error) {
	if !taskstore.ValidID(id) {
		return nil, 0, taskstore.ErrNotFound
	}
	if t := s.updating.join(ctx, scope, id); t != nil && scope.Finds(t) {
		return t, len(t.Outcome), nil
	}
	op := &readOp{request: newRequest(ctx, 0), id: id}
	asked := time.Now()
	s.readers.Add(1)
	defer s.readers.Add(-1)
	if err := s.readerFor(id).do(op); err != nil {
		return nil, 0, err
	}
	if op.header.ID == "" {
		return nil, 0, taskstore.ErrNotFound
	}
	t, err = op.header.task(s.keys)
	switch {
	case err != nil:
		return nil, 0, wrap(err)
	case !scope.Finds(t):
		return nil, 0, taskstore.ErrNotFound
	case !t.Finished():
		s.rememberRead(t, asked) // for the answer or cancel that may follow
		return t, 0, nil
	case op.outcome.leftOut() && !t.Locked:
		return t, op.outcome.length, nil
	}
	if t.Outcome, err = s.keys.OpenOutcome(t, op.outcome.data); err != nil {
		return nil, 0, wrap(err)
	}
	return t, len(t.Outcome), nil
}

// manyReaders is how many concurrent reads make a second batcher worth having.
const manyReaders = 24

// readerFor gives half of the tasks to a second batcher under load, if the database is SQLite.
// That runs in this process, so one batcher would read with only one core.
func (s *Store) readerFor(id string) *batcher[*readOp] {
	const randomDigit = 20 // an ID begins with its time
	if s.db.Dialect == sqldb.SQLite && s.readers.Load() >= manyReaders && id[randomDigit]%2 == 0 {
		return &s.moreReads
	}
	return &s.reads
}

// Parts implements [taskstore.TaskStore].
func (s *Store) Parts(ctx context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	if err := taskstore.ValidateNames(names...); err != nil {
		return nil, err
	}
	parts := make(map[string][]byte, len(names))
	if !taskstore.ValidID(t.ID) {
		return parts, nil // sent to the database, it could fail a whole batch
	}
	var large []string
	for names := range slices.Chunk(names, maxBatchBytes/maxBatchedPayload) {
		op := &readOp{request: newRequest(ctx, len(names)*maxBatchedPayload), id: t.ID, names: names}
		if err := s.reads.do(op); err != nil {
			return nil, err
		}
		for name, p := range op.payloads {
			if p.leftOut() {
				large = append(large, name)
			} else {
				parts[name] = p.data
			}
		}
	}
	if len(large) == 0 {
		return s.openParts(t, parts)
	}
	// All in one turn. With a turn for each part, many callers could be waiting with most of
	// their parts in memory.
	return inTurn(ctx, s.loads, t.Owner, func(ctx context.Context) (map[string][]byte, error) {
		for _, name := range large {
			data, err := s.load(ctx, `SELECT data FROM `+s.db.Parts()+` WHERE task_id = ? AND name = ?`, t.ID, name)
			if err == nil {
				parts[name] = data
			} else if !errors.Is(err, taskstore.ErrNotFound) {
				return nil, err
			}
		}
		return s.openParts(t, parts)
	})
}

// openParts decrypts those of t's stored parts that are encrypted.
func (s *Store) openParts(t *taskstore.Task, parts map[string][]byte) (_ map[string][]byte, err error) {
	for name, stored := range parts {
		if parts[name], err = s.keys.OpenPart(t.ID, name, stored); err != nil {
			return nil, wrap(err)
		}
	}
	return parts, nil
}

// load runs the query for a payload that a grouped read has left out.
func (s *Store) load(ctx context.Context, query string, args ...any) (data []byte, err error) {
	err = s.engine.query(ctx, query, args, func(rows *sql.Rows) error { return rows.Scan(&data) })
	if err == nil && data == nil {
		err = taskstore.ErrNotFound // deleted meanwhile
	}
	return data, wrap(err)
}

func (s *Store) readBatch(ctx context.Context, ops []*readOp) {
	var forTasks, forParts []*readOp
	for _, op := range ops {
		if op.names == nil {
			forTasks = append(forTasks, op)
		} else {
			forParts = append(forParts, op)
		}
	}
	serve(ctx, forTasks, s.readTasks)
	serve(ctx, forParts, s.readParts)
}

// serve finishes the operations that read has not answered itself. If read fails, it tries those once more.
func serve(ctx context.Context, ops []*readOp, read func(context.Context, []*readOp) error) {
	if len(ops) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	answered := func(op *readOp) bool { return op.answered }
	err := read(ctx, ops)
	if ops = slices.DeleteFunc(ops, answered); err != nil && ctx.Err() == nil && len(ops) > 0 {
		err = read(ctx, ops) // the pool has dropped a dead connection by now
		ops = slices.DeleteFunc(ops, answered)
	}
	for _, op := range ops {
		op.finish(err)
	}
}

func (s *Store) readTasks(ctx context.Context, ops []*readOp) error {
	byID, ids := make(map[string]*readOp, len(ops)), make([]string, 0, len(ops))
	for _, op := range ops {
		if op.sameTask = byID[op.id]; op.sameTask == nil {
			ids = append(ids, op.id)
		}
		byID[op.id] = op
	}
	var outcome payload
	h := newHeaderScanner(&outcome.length, &outcome.data)
	return s.scanByID(ctx, h, ", "+payloadColumns("t.outcome"), ids, func() error {
		for op := byID[h.ID]; op != nil; op = op.sameTask {
			op.header, op.outcome, op.answered = h.header, outcome, true
			op.finish(nil) // at once, so that its caller decodes it while the other rows are read
		}
		return nil
	})
}

func (s *Store) readParts(ctx context.Context, ops []*readOp) error {
	byKey := map[partKey][]*readOp{}
	for _, op := range ops {
		op.payloads = make(map[string]payload, len(op.names))
		for _, name := range op.names {
			key := partKey{op.id, name}
			byKey[key] = append(byKey[key], op)
		}
	}
	from, args := s.engine.partsByKey(slices.Collect(maps.Keys(byKey)))
	query := `SELECT p.task_id, p.name, ` + payloadColumns("p.data") + ` FROM ` + from
	return s.engine.query(ctx, query, args, func(rows *sql.Rows) error {
		var key partKey
		var p payload
		err := rows.Scan(&key.taskID, &key.name, &p.length, &p.data)
		for _, op := range byKey[key] {
			op.payloads[key.name] = p
		}
		return err
	})
}

func (s *Store) scanByID(ctx context.Context, h *headerScanner, extraColumns string, ids []string, each func() error) error {
	from, args := s.engine.tasksByID(ids)
	return s.scanHeaders(ctx, h, extraColumns, from, args, each)
}

// scanHeaders scans each task t that from selects into h, and calls each.
func (s *Store) scanHeaders(ctx context.Context, h *headerScanner, extraColumns, from string, args []any, each func() error) error {
	query := `SELECT ` + headerColumns + `, ` + s.engine.clockColumns() + extraColumns + ` FROM ` + from
	h.clock.sizeClass = -1 // unless a row says otherwise
	defer func() { s.engine.observe(h.clock) }()
	return s.engine.query(ctx, query, args, func(rows *sql.Rows) error {
		if err := h.scan(rows); err != nil {
			return err
		}
		return each()
	})
}
