package gormstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A writeOp is one Create or Update on its way through group commit.
type writeOp struct {
	request
	id     string
	create *taskstore.NewTask // nil for an update
	scope  taskstore.Scope    // of an update
	change taskstore.Change   // of an update

	result  *taskstore.Task
	refusal error
	row     *pendingRow // whose commit the result or refusal depends on

	// For the reads that join it.
	committing atomic.Bool     // some try may have been committed
	committed  *taskstore.Task // see [Store.asRead]

	cached      bool // this try used a cached header, and did not read the row
	conflicts   int
	unconfirmed *unconfirmedWrite
}

// An unconfirmedWrite is an earlier try whose commit failed, and may yet have happened.
type unconfirmedWrite struct {
	cause  error
	stored *taskstore.Task // what the row is if it did happen, with the batch's later writes to it
	result *taskstore.Task
}

// Create implements [taskstore.TaskStore].
func (s *Store) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	// Before it is queued, since a value that the database refuses fails a whole batch.
	if err := n.Validate(); err != nil {
		return nil, err
	}
	for {
		op := &writeOp{request: newRequest(ctx, n.Size()), id: n.ID, create: &n}
		op.owner = n.Owner
		t, err := s.write(op)
		if err != nil || t.ID == n.ID || taskstore.Everything().Finds(t) {
			return t, err
		}
		// The key's task is past its retention, and not yet swept.
		deleted, err := s.Delete(ctx, taskstore.Everything(), t.ID)
		if err != nil {
			return nil, err
		}
		if deleted == 0 {
			time.Sleep(10 * time.Millisecond) // someone else has the row
		}
	}
}

// Update implements [taskstore.TaskStore].
func (s *Store) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	if !taskstore.ValidID(id) {
		return nil, taskstore.ErrNotFound
	}
	op := &writeOp{request: newRequest(ctx, taskstore.Size(c)), id: id, scope: scope, change: c}
	op.owner, _ = scope.Owner()
	s.updating.add(op)
	defer s.updating.remove(op)
	return s.write(op)
}

// manyWriters is how many concurrent writers make a second connection worth having.
const manyWriters = 4

// batcherFor gives updates their own batcher under load, so that the database and this
// process work in parallel. Creates all use one batcher, which makes the quota exact.
func (s *Store) batcherFor(op *writeOp) *batcher[*writeOp] {
	if op.create == nil && s.db.Dialect == sqldb.Postgres && s.writers.Load() >= manyWriters {
		return &s.updates
	}
	return &s.writes
}

func (s *Store) write(op *writeOp) (*taskstore.Task, error) {
	s.writers.Add(1)
	defer s.writers.Add(-1)
	if err := s.batcherFor(op).do(op); err != nil {
		return nil, err
	}
	return op.result, nil
}

// commitBatch tries a failed batch once more, which covers a dead connection and
// a lost reply. If it fails again though the database is there, some write is at
// fault, and halving the batch keeps it from failing the others.
func (s *Store) commitBatch(ctx context.Context, ops []*writeOp) {
	err := s.tryCommit(ctx, ops)
	if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errKeyLocked) {
		err = s.tryCommit(ctx, ops)
	}
	switch {
	case err == nil:
	case errors.Is(err, errKeyLocked):
		s.setKeyedApart(ops)
	case len(ops) > 1 && s.worthSplitting(err):
		s.commitBatch(ctx, ops[:len(ops)/2])
		s.commitBatch(ctx, ops[len(ops)/2:])
	default:
		for _, op := range ops {
			op.finish(err)
		}
	}
}

func (s *Store) worthSplitting(err error) bool {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	return !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errReadOnly) && s.db.Pool.PingContext(ctx) == nil
}

// tryCommit finishes or requeues every operation, unless it returns an error.
func (s *Store) tryCommit(ctx context.Context, ops []*writeOp) error {
	// One write can exceed a batch's bytes: allow it a second per MiB.
	ctx, cancel := context.WithTimeout(ctx, queryTimeout+time.Duration(ops[0].bytes>>20)*time.Second)
	defer cancel()
	var rows []*pendingRow
	need, cached := s.lookupsFor(ops)
	asked := time.Now()
	written, err := s.engine.commit(ctx, need, func(snap *snapshot) []*pendingRow {
		if snap.now.IsZero() {
			snap.now, _ = s.clock.now()
		} else {
			s.clock.observe(snap.now, asked)
		}
		snap.cached = cached
		rows = decide(ops, snap, s.keys)
		return rows
	}, func() {
		for _, op := range ops {
			op.committing.Store(true)
		}
	})
	if errors.Is(err, errKeyLocked) {
		return err
	} else if err != nil {
		if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err) // lib/pq words a timeout its own way
		}
		for _, op := range ops {
			if rows != nil && op.row != nil && op.refusal == nil {
				op.unconfirmed = &unconfirmedWrite{cause: err, stored: op.row.Task, result: op.result}
			}
		}
		return err
	}

	for _, r := range rows {
		if written[r.Task.ID] {
			s.cache.put(r.Task)
			r.committed = s.asRead(r)
			s.notifier.Committed(cmp.Or(r.committed, r.Task))
		}
	}
	for _, op := range ops {
		switch {
		case op.row != nil && !written[op.row.Task.ID], op.cached && op.row == nil:
			// Its row had changed, or no write has confirmed the cached header that it was decided on.
			s.retryLater(op)
		case op.unconfirmed != nil && op.row == nil && op.refusal == nil:
			s.notifier.Committed(op.result) // the earlier try may have committed, and told nobody
			op.finish(nil)
		default:
			if op.row != nil {
				op.committed = op.row.committed
			}
			op.finish(op.refusal)
		}
	}
	return nil
}

var conflictBackoff = backoff.Policy{First: 400 * time.Microsecond, Max: 100 * time.Millisecond}

// retryLater requeues a write whose row was changed or locked by someone else.
func (s *Store) retryLater(op *writeOp) {
	if op.conflicts++; op.conflicts == 1 {
		s.writes.queue(op)
		return
	}
	time.AfterFunc(conflictBackoff.Exact(op.conflicts-2), func() { s.writes.queue(op) })
}

// lookupsFor says what to read. A batch of first tries assumes that each new task's ID
// and key are free, and that each other task is as cached. It assumes this for all of
// its writes or for none, since one write's outcome can depend on another's.
func (s *Store) lookupsFor(ops []*writeOp) (need lookups, cached []*taskstore.Task) {
	_, clockKnown := s.clock.now()
	useCache := true
	for _, op := range ops {
		last := s.cache.get(op.id)
		useCache = useCache && op.conflicts == 0 && op.unconfirmed == nil && (op.create != nil || last != nil && clockKnown)
		cached = append(cached, last)
	}
	accounts := map[account]int{}
	for i, op := range ops {
		n := op.create
		if op.cached = useCache; !useCache {
			need.ids = append(need.ids, op.id)
		}
		if !useCache || n != nil {
			cached[i] = nil
		}
		if n == nil {
			continue
		}
		need.mayCollide = need.mayCollide || n.Key != "" || !useCache
		if n.Key != "" && !useCache {
			need.dedupeKeys = append(need.dedupeKeys, dedupeKey(n.Service, n.Owner, n.Key))
		}
		a := account{n.Service, n.Owner.String()}
		if i, seen := accounts[a]; seen {
			need.limits[i] = min(need.limits[i], n.MaxUnfinished)
		} else {
			accounts[a] = len(need.accounts)
			need.accounts, need.limits = append(need.accounts, a), append(need.limits, n.MaxUnfinished)
		}
	}
	need.mayAssumeCounts = clockKnown && useCache
	return need, slices.DeleteFunc(cached, func(t *taskstore.Task) bool { return t == nil })
}

type accountKey struct {
	account
	key string
}

// A draft is the state of a batch's tasks as its operations apply in turn.
type draft struct {
	*snapshot
	keys  *taskstore.Keyring
	byID  map[string]*pendingRow
	byKey map[accountKey]*pendingRow
}

// decide sets each operation's outcome, and returns the rows to write.
func decide(ops []*writeOp, snap *snapshot, keys *taskstore.Keyring) []*pendingRow {
	for _, t := range snap.tasks {
		keys.Open(t)
	}
	d := draft{snap, keys, make(map[string]*pendingRow, len(ops)), map[accountKey]*pendingRow{}}
	for _, t := range slices.Concat(snap.cached, snap.tasks) {
		d.add(&pendingRow{base: t.Revision, baseAt: t.UpdatedAt.UnixMilli(), Write: taskstore.Write{Task: t}})
	}
	for _, op := range ops {
		op.result, op.row, op.refusal = nil, nil, nil
		var r *pendingRow
		switch {
		case op.unconfirmed != nil && snap.has(op.unconfirmed.stored):
			op.result = op.unconfirmed.result
		case op.create != nil:
			r, op.refusal = d.create(op.create)
		default:
			r, op.refusal = d.update(op)
		}
		if r != nil {
			op.result = r.Task
			if r.changed() {
				op.row = r
			}
		}
	}
	rows := slices.DeleteFunc(slices.Collect(maps.Values(d.byID)), func(r *pendingRow) bool { return !r.changed() })
	slices.SortFunc(rows, func(a, b *pendingRow) int { return strings.Compare(a.Task.ID, b.Task.ID) })
	return rows
}

// has reports whether the stored row is exactly t.
func (s *snapshot) has(t *taskstore.Task) bool {
	return slices.ContainsFunc(s.tasks, func(stored *taskstore.Task) bool { return stored.ID == t.ID && toRow(stored) == toRow(t) })
}

func (r *pendingRow) changed() bool { return r.Task.Revision != r.base }

func (d *draft) add(r *pendingRow) {
	t := r.Task
	d.byID[t.ID] = r
	if t.Key != "" {
		d.byKey[accountKey{account{t.Service, t.Owner.String()}, t.Key}] = r
	}
}

func (d *draft) create(n *taskstore.NewTask) (*pendingRow, error) {
	acct := account{n.Service, n.Owner.String()}
	if r := d.byID[n.ID]; r != nil {
		if !taskstore.OwnedBy(n.Service, n.Owner).Contains(r.Task) {
			return nil, fmt.Errorf("%w: the ID is taken", taskstore.ErrInvalid)
		}
		return r, nil
	}
	if r := d.byKey[accountKey{acct, n.Key}]; r != nil {
		return r, nil
	}
	w, err := d.keys.Admit(*n, d.unfinished[acct], d.now)
	if err != nil {
		return nil, err
	}
	d.unfinished[acct]++
	r := &pendingRow{Write: w}
	d.add(r)
	return r, nil
}

func (d *draft) update(op *writeOp) (*pendingRow, error) {
	r := d.byID[op.id]
	if r == nil {
		return nil, taskstore.ErrNotFound
	}
	w, err := d.keys.Apply(op.scope, r.Task, op.change, d.now)
	if err != nil {
		if op.unconfirmed != nil && r.base > op.unconfirmed.stored.Revision {
			// This write's own earlier try may be what causes the refusal, so its outcome is still unknown.
			return r, op.unconfirmed.cause
		}
		return r, err
	}
	if r.Task = w.Task; w.Outcome != nil {
		r.Outcome = w.Outcome
	}
	if r.Parts == nil {
		r.Parts = w.Parts
	} else {
		maps.Copy(r.Parts, w.Parts)
	}
	return r, nil
}
