package gormstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/mcptasks/mcptasks/taskstore"
)

// The index "finished" orders the tasks of each ending by their finish, and the index "tool"
// those of each tool and ending. A page is merged from one range for each ending.

var allEndings = []taskstore.Ending{taskstore.EndedWell, taskstore.EndedToolError, taskstore.EndedFailed, taskstore.EndedCancelled}

func (s *Store) listFinished(ctx context.Context, scope taskstore.Scope, q taskstore.Finished, limit int) ([]*taskstore.Task, error) {
	service, _ := scope.Service()
	if err := taskstore.ValidateNames(service, q.Tool, q.IDs.After, q.IDs.Before, q.Below.ID); err != nil || limit <= 0 {
		return nil, err
	}
	if tasks, all, err := s.smallScope(ctx, scope, q); all || err != nil {
		return firstOf(q, slices.DeleteFunc(tasks, func(t *taskstore.Task) bool { return !q.Selects(t) }), limit), err
	}
	endings := slices.DeleteFunc(slices.Clone(allEndings), func(e taskstore.Ending) bool { return len(q.Endings) > 0 && !slices.Contains(q.Endings, e) })
	if len(endings) == 0 {
		return nil, nil
	}

	var tasks []*taskstore.Task
	read := func(f *filter, order string) error {
		f.checkScope(scope)
		f.checkIDs(q.IDs)
		f.check("t.expires_at > " + s.engine.now())
		page, err := s.fillPage(ctx, q, s.from(f)+order+s.engine.sparseLimit("?"), f.args, limit)
		tasks = firstOf(q, append(tasks, page...), limit)
		return err
	}
	order := " ORDER BY t.finished_at DESC, t.id DESC"
	if q.ByID {
		// If q selects many tasks, a short walk down the primary key fills the page. If that walk
		// does not, they are rare, and it is quicker to take the rest from the indexes and sort them.
		f, lowest, err := s.nearestByID(ctx, q.IDs)
		if err != nil {
			return nil, err
		}
		f.checkFinished(endings, q)
		if err := read(f, " ORDER BY t.id DESC"); err != nil || len(tasks) == limit || lowest == "" {
			return tasks, err
		}
		q.IDs.Before, order = lowest, " ORDER BY substr(t.id, 1) DESC" // substr keeps the planner off the primary key
	}
	if !pastIndexed(q) {
		for _, ending := range endings {
			within := q
			if len(tasks) == limit && !q.ByID { // nothing earlier could get on the page
				within.Since = tasks[limit-1].UpdatedAt
			}
			if err := read(endedAs(ending, within), order); err != nil {
				return nil, err
			}
		}
	}
	if len(tasks) < limit || q.ByID {
		if err := read(unindexed(endings, q), s.engine.orderWithin("t.ending DESC, t.finished_at DESC", "t.id DESC")); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}

// pastIndexed reports whether q's previous page ended among the unindexed tasks, which come last.
func pastIndexed(q taskstore.Finished) bool { return q.Below.ID != "" && q.Below.At == 0 }

// firstOf sorts tasks in q's order, and returns at most limit of them.
func firstOf(q taskstore.Finished, tasks []*taskstore.Task, limit int) []*taskstore.Task {
	slices.SortFunc(tasks, q.Compare)
	return tasks[:min(len(tasks), limit)]
}

// rowsTriedByID is enough to fill a page of 50 if one task in 200 is selected.
const rowsTriedByID = 10_000

// nearestByID selects the rowsTriedByID rows with the highest IDs in a range, and returns the
// lowest of those IDs, or "" if the range has fewer.
func (s *Store) nearestByID(ctx context.Context, ids taskstore.IDRange) (_ *filter, lowest string, err error) {
	from := func(id string) *filter {
		f := new(filter)
		if f.and("t.id >= ?", id); ids.Before != "" {
			f.and("t.id < ?", ids.Before)
		}
		return f
	}
	all := from(ids.After)
	query := `SELECT t.id FROM ` + s.from(all) + ` ORDER BY t.id DESC LIMIT 1 OFFSET ?`
	err = s.engine.query(ctx, query, append(all.args, rowsTriedByID-1), func(rows *sql.Rows) error { return rows.Scan(&lowest) })
	return from(max(lowest, ids.After)), lowest, err
}

// endedAs selects q's tasks that have one ending, which are one range of an index.
func endedAs(ending taskstore.Ending, q taskstore.Finished) *filter {
	f := &filter{index: "finished"}
	f.and("t.ending = ?", string(ending))
	if q.Tool != "" { // each index is partial, and serves only the query that states its condition
		f.index = "tool"
		f.and("t.ending <> '' AND t.tool = ?", q.Tool)
	} else {
		f.and("t.active_owner IS NULL")
	}
	if !q.Since.IsZero() {
		f.and("t.finished_at >= ?", q.Since.UnixMilli())
	}
	// Below and Until are both upper bounds. A planner would use just one in the index, so it is
	// given only the lower.
	if q.Below.ID != "" && (q.Until.IsZero() || q.Below.At < q.Until.UnixMilli()) {
		f.and("t.finished_at <= ?", q.Below.At)
		f.check("t.finished_at < ? OR t.id < ?", q.Below.At, q.Below.ID)
	} else if !q.Until.IsZero() {
		f.and("t.finished_at < ?", q.Until.UnixMilli())
	}
	return f
}

// unindexed selects the tasks that version 1 finished. The index has them by ID alone.
func unindexed(endings []taskstore.Ending, q taskstore.Finished) *filter {
	f := &filter{index: "finished"}
	f.and("t.ending IS NULL AND t.finished_at IS NULL AND t.active_owner IS NULL")
	if pastIndexed(q) {
		f.and("t.id < ?", q.Below.ID)
	}
	f.checkFinished(endings, q)
	return f
}

// checkFinished adds all of q's conditions except those on IDs. It uses only the columns that
// every schema version writes.
func (f *filter) checkFinished(endings []taskstore.Ending, q taskstore.Finished) {
	f.check("t.active_owner IS NULL")
	if q.Tool != "" {
		f.check("t.tool = ?", q.Tool)
	}
	if !q.Since.IsZero() {
		f.check("t.updated_at >= ?", q.Since.UnixMilli())
	}
	if !q.Until.IsZero() {
		f.check("t.updated_at < ?", q.Until.UnixMilli())
	}
	for _, ending := range allEndings {
		if !slices.Contains(endings, ending) {
			f.check("NOT (" + endingConditions[ending] + ")")
		}
	}
}

// endingConditions tells how a finished task ended without the column "ending". Quotes inside
// JSON strings are escaped, so no stored text can look like the toolError flag.
var endingConditions = map[taskstore.Ending]string{
	taskstore.EndedWell:      `t.status = 'completed' AND t.details NOT LIKE '%"toolError":true%'`,
	taskstore.EndedToolError: `t.details LIKE '%"toolError":true%'`,
	taskstore.EndedFailed:    `t.status = 'failed'`,
	taskstore.EndedCancelled: `t.status = 'cancelled'`,
}

// A scope with fewer than smallScopeTasks tasks is read whole, and sorted in this process.
const smallScopeTasks = 500

// smallScope returns all the tasks of an owner or service that has few, and says whether it did.
// Looking for those in the order of finish would pass over everyone else's, and another index
// would slow each write.
func (s *Store) smallScope(ctx context.Context, scope taskstore.Scope, q taskstore.Finished) (_ []*taskstore.Task, all bool, _ error) {
	service, oneService := scope.Service()
	owner, oneOwner := scope.Owner()
	f, order := new(filter), ""
	switch {
	case oneOwner && oneService:
		f.index, order = "owner", s.engine.orderWithin("t.owner, t.service", "t.id")
		f.and("t.owner = ? AND t.service = ?", owner.String(), service)
	case oneOwner:
		f.index, order = "owner", s.engine.orderWithin("t.owner", "t.service, t.id")
		f.and("t.owner = ?", owner.String())
	case oneService:
		f.index, order = "expiry", s.engine.orderWithin("t.service", "t.expires_at")
		f.and("t.service = ?", service)
	default:
		return nil, false, nil
	}
	from, count := s.from(f)+order+s.engine.sparseLimit("?"), 0
	err := s.engine.query(ctx, `SELECT count(*) FROM (SELECT 1 FROM `+from+`) few`, append(f.args, smallScopeTasks), func(rows *sql.Rows) error { return rows.Scan(&count) })
	if err != nil || count == smallScopeTasks {
		return nil, false, err
	}
	tasks, err := s.fillPage(ctx, q, from, f.args, smallScopeTasks)
	return tasks, len(tasks) < smallScopeTasks, err
}
