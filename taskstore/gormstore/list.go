package gormstore

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A filter builds a condition on the task t.
type filter struct {
	terms []string
	args  []any
	index string // the purpose of the index that serves it
}

func (f *filter) and(term string, args ...any) {
	f.terms, f.args = append(f.terms, term), append(f.args, args...)
}

// check is like and, but wraps the condition so that no index can serve it. The planner then
// stays with the index that gives the rows in order.
func (f *filter) check(term string, args ...any) {
	f.and("CASE WHEN "+term+" THEN 1 END IS NOT NULL", args...)
}

func (f *filter) checkScope(scope taskstore.Scope) {
	if owner, one := scope.Owner(); one {
		f.check("t.owner = ?", owner.String())
	}
	if service, one := scope.Service(); one {
		f.check("t.service = ?", service)
	}
}

func (f *filter) checkIDs(ids taskstore.IDRange) {
	if ids.After != "" {
		f.check("t.id > ?", ids.After)
	}
	if ids.Before != "" {
		f.check("t.id < ?", ids.Before)
	}
}

// from returns what follows FROM to select f's tasks.
func (s *Store) from(f *filter) string {
	return s.db.Tasks() + " t" + s.engine.byIndex(f.index) + " WHERE " + f.String()
}

func (f *filter) String() string { return strings.Join(f.terms, " AND ") }

func scopeFilter(scope taskstore.Scope, q taskstore.Query) (*filter, error) {
	f := &filter{terms: []string{"1 = 1"}}
	service, oneService := scope.Service()
	owner, oneOwner := scope.Owner()
	_, newest := q.(taskstore.Newest)
	_, active := q.(taskstore.Active)
	_, oldest := q.(taskstore.Oldest)
	unfinished := active || oldest
	if (newest || unfinished) && oneService && !oneOwner {
		f.check("t.service = ?", service) // by an index on the service, all its tasks would be sorted for one page
	} else if oneService {
		f.and("t.service = ?", service)
	}
	if oneOwner && unfinished {
		f.and("t.active_owner = ?", owner.String())
	} else if oneOwner {
		f.and("t.owner = ?", owner.String())
		f.index = "owner"
	}
	return f, taskstore.ValidateNames(service)
}

// List implements [taskstore.TaskStore].
func (s *Store) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	return inTurn(ctx, s.queries, scope, func(ctx context.Context) ([]*taskstore.Task, error) { return s.list(ctx, scope, q, limit) })
}

func (s *Store) list(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	_, oneService := scope.Service()
	owner, oneOwner := scope.Owner()
	if q, newest := q.(taskstore.Newest); newest && oneOwner && !oneService {
		return s.newestOfOwner(ctx, owner, q, limit)
	}
	if q, finished := q.(taskstore.Finished); finished {
		tasks, err := s.listFinished(ctx, scope, q, limit)
		return tasks, wrap(err)
	}
	f, err := scopeFilter(scope, q)
	if err != nil {
		return nil, err
	}
	order, err := s.narrow(f, q)
	if err != nil {
		return nil, err
	}
	if _, queue := q.(taskstore.Queued); queue {
		if err := s.queueDueTasks(ctx); err != nil {
			return nil, wrap(err)
		}
	}
	limitClause := " LIMIT ?"
	if f.index == "leased" || f.index == "active" || f.index == "due" || f.index == "event" {
		limitClause = s.engine.sparseLimit("?")
	}
	asked := time.Now()
	tasks, err := s.fillPage(ctx, q, s.from(f)+order+limitClause, f.args, max(limit, 0))
	if err != nil {
		return nil, wrap(err)
	}
	switch q.(type) {
	case taskstore.Queued, taskstore.Abandoned: // about to be claimed or recovered
		for _, t := range tasks {
			s.rememberRead(t, asked)
		}
	}
	return tasks, nil
}

// fillPage returns the first size tasks that from selects. from ends with a placeholder for the
// LIMIT, which fillPage supplies, and raises to get past rows that cannot be read.
func (s *Store) fillPage(ctx context.Context, q taskstore.Query, from string, args []any, size int) ([]*taskstore.Task, error) {
	_, queue := q.(taskstore.Queued)
	_, byFinish := q.(taskstore.Finished)
	for limit := size; ; {
		var tasks []*taskstore.Task
		var unreadable []error
		var queuedTool, ending sql.NullString
		h, read := newHeaderScanner(&queuedTool, &ending), 0
		err := s.scanHeaders(ctx, h, ", t.queued_tool, t.ending", from, append(args, limit), func() error {
			if read++; len(tasks) == size {
				return nil
			}
			t, err := h.task(s.keys)
			if err == nil && queue && (!t.Queued() || t.Finished() || t.Tool != queuedTool.String) {
				err = errDamagedColumn(t.ID) // no node could claim it, and it would hide the tasks behind it
			}
			if err != nil {
				t, unreadable = h.standIn(q, err), append(unreadable, err)
			}
			if t != nil {
				t.Unindexed = byFinish && !ending.Valid
				tasks = append(tasks, t)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if len(tasks) == size || read < limit {
			for _, err := range unreadable {
				s.skips.unreadable(ctx, err)
			}
			return tasks, nil
		}
		limit = size + 4*len(unreadable)
	}
}

// newestOfOwner merges a page from each of the owner's services. The index orders
// tasks within a service, so one query would sort all that the owner has.
func (s *Store) newestOfOwner(ctx context.Context, o taskstore.Owner, q taskstore.Newest, limit int) ([]*taskstore.Task, error) {
	nextService := `SELECT t.service FROM ` + s.db.Tasks() + ` t` + s.engine.byIndex("owner") +
		` WHERE t.owner = ? AND t.service > ? ORDER BY t.owner, t.service, t.id LIMIT 1`
	var tasks []*taskstore.Task
	for service := ""; ; {
		last := service
		err := s.engine.query(ctx, nextService, []any{o.String(), last}, func(rows *sql.Rows) error { return rows.Scan(&service) })
		if err != nil {
			return nil, wrap(err)
		}
		if service == last {
			return tasks, nil
		}
		page, err := s.list(ctx, taskstore.OwnedBy(service, o), q, limit)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, page...)
		slices.SortFunc(tasks, func(a, b *taskstore.Task) int { return strings.Compare(b.ID, a.ID) })
		tasks = tasks[:min(len(tasks), max(limit, 0))]
	}
}

// narrow adds q's conditions to f, and returns its ORDER BY clause.
func (s *Store) narrow(f *filter, q taskstore.Query) (order string, err error) {
	now := s.engine.now()
	switch q := q.(type) {
	case taskstore.Newest:
		if !q.PastRetention {
			f.and("(t.active_owner IS NOT NULL OR t.expires_at > " + now + ")")
		}
		if q.Before != "" {
			f.and("t.id < ?", q.Before)
		}
		if q.SkipHidden {
			// Quotes inside JSON strings are escaped, so no stored text can look like this.
			f.and(`t.details NOT LIKE '%"hidden":true%'`)
		}
		return " ORDER BY t.id DESC", taskstore.ValidateNames(q.Before)
	case taskstore.Active:
		f.index = "active"
		f.and("t.active_owner > ''")
		return " ORDER BY t.active_owner", nil
	case taskstore.Oldest:
		f.index = "active"
		f.and("t.active_owner > ''")
		f.checkIDs(q.IDs)
		if q.Tool != "" {
			f.check("t.tool = ?", q.Tool)
		}
		if q.Status != "" {
			f.check("t.status = ?", string(q.Status))
		}
		// substr hides the ID. Otherwise the planner would walk the primary key, through every finished task.
		return " ORDER BY substr(t.id, 1)", taskstore.ValidateNames(q.Tool, string(q.Status), q.IDs.After, q.IDs.Before)
	case taskstore.Queued:
		f.index = "queued"
		f.and("t.run_at <= " + now)
		if q.Tool != "" {
			f.and("t.queued_tool = ? AND t.owner > ?", q.Tool, q.AfterOwner.String())
		} else {
			f.and("t.queued_tool > ?", q.AfterTool)
		}
		return " ORDER BY t.queued_tool, t.owner, t.id", taskstore.ValidateNames(q.Tool, q.AfterTool)
	case taskstore.Delayed:
		f.index = "due"
		f.and("t.due_at > " + now)
		return " ORDER BY t.due_at", nil
	case taskstore.EventsDue:
		f.index = "event"
		f.and("t.event_at <= " + now)
		return " ORDER BY t.event_at", nil
	case taskstore.Leased:
		f.index = "leased"
		f.and("t.node BETWEEN ? AND ?", q.Node, q.Node) // as in countUnfinished
		return " ORDER BY t.node", taskstore.ValidateNames(q.Node)
	case taskstore.Abandoned:
		f.index = "leased"
		f.and("t.node > '' AND t.node NOT IN (SELECT n.id FROM "+s.db.Nodes()+" n WHERE n.expires_at > ?)", q.AsOf.UnixMilli())
		return " ORDER BY t.node", nil
	case taskstore.Expired:
		f.index = "expiry"
		f.and("t.expires_at <= " + now)
		return " ORDER BY t.expires_at", nil
	}
	return "", fmt.Errorf("%w: unknown query %T", taskstore.ErrInvalid, q)
}

// countUnfinished compares the service with BETWEEN and not with =, since the planner
// would then drop the ORDER BY that [postgres.sparseLimit] needs.
func countUnfinished(e engine, tasksTable, service, owner string) string {
	return `SELECT count(*) FROM (SELECT 1 FROM ` + tasksTable + ` u WHERE u.service BETWEEN ` + service + ` AND ` + service +
		` AND u.active_owner = ` + owner + ` ORDER BY u.service` + e.sparseLimit(strconv.Itoa(math.MaxInt32)) + `) unfinished`
}

// Unfinished implements [taskstore.TaskStore].
func (s *Store) Unfinished(ctx context.Context, service string, o taskstore.Owner) (int, error) {
	if err := taskstore.ValidateNames(service); err != nil {
		return 0, err
	}
	return inTurn(ctx, s.queries, taskstore.OwnedBy(service, o), func(ctx context.Context) (n int, err error) {
		err = s.engine.query(ctx, countUnfinished(s.engine, s.db.Tasks(), "?", "?"), []any{service, service, o.String()},
			func(rows *sql.Rows) error { return rows.Scan(&n) })
		return n, wrap(err)
	})
}

// Delete implements [taskstore.TaskStore].
func (s *Store) Delete(ctx context.Context, scope taskstore.Scope, ids ...string) (int, error) {
	return inTurn(ctx, s.queries, scope, func(ctx context.Context) (int, error) { return s.delete(ctx, scope, ids) })
}

func (s *Store) delete(ctx context.Context, scope taskstore.Scope, ids []string) (int, error) {
	// The scope is checked here and not in SQL, where it would tempt the planner
	// away from the primary key. A task's service and owner never change.
	//
	// A damaged row's ID need not be a valid one.
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return taskstore.ValidateNames(id) != nil })
	total := 0
	for ids := range slices.Chunk(ids, maxBatchOps) {
		var inScope []string
		h := newHeaderScanner()
		err := s.scanByID(ctx, h, "", ids, func() error {
			owner, _ := taskstore.ParseOwner(h.Owner) // a damaged row can be deleted too
			if scope.Contains(&taskstore.Task{Service: h.Service, Owner: owner}) {
				inScope = append(inScope, h.ID)
			}
			return nil
		})
		var deleted []deletedRow
		if err == nil && len(inScope) > 0 {
			deleted, err = s.engine.delete(ctx, inScope)
		}
		if err != nil {
			return total, wrap(err)
		}
		total += len(deleted)
		for _, d := range deleted {
			if d.unfinished {
				s.notifier.Deleted(d.id)
			}
		}
	}
	return total, nil
}
