package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/bisect"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	deleteBatch  = 200
	deleteRounds = 20
)

// A Purge is tasks that were counted and may now be deleted. It deletes no others,
// whatever is created or finishes meanwhile.
type Purge struct {
	Tasks      int `json:"tasks"`
	Unfinished int `json:"unfinished"`

	store   taskstore.TaskStore
	filter  Filter
	created taskstore.IDRange
	ids     []string // descending
}

// PlanPurge finds every task that f selects, however many, and those past their
// retention or unreadable too. With an age to be older than, that is the tasks that
// finished so long ago, and never an unfinished one. A damaged task counts as finished.
func PlanPurge(ctx context.Context, store taskstore.TaskStore, f Filter) (*Purge, error) {
	p := &Purge{store: store, filter: f, created: f.ids(time.Now())}
	err := p.scan(ctx, p.created.Before, func(t *taskstore.Task) bool {
		oldEnough := f.olderThan == when{} || t.Finished() && !t.UpdatedAt.After(f.olderThan.at(t.ReadAt))
		if oldEnough && f.scope().Contains(t) && (f.tool == "" || t.Tool == f.tool) {
			p.ids = append(p.ids, t.ID)
			if p.Tasks++; !t.Finished() {
				p.Unfinished++
			}
		}
		return true
	})
	return p, err
}

// scan visits the tasks with IDs below before, newest first, until visit returns false. The
// store is asked only for what an index gives it in order.
func (p *Purge) scan(ctx context.Context, before string, visit func(*taskstore.Task) bool) error {
	scope := taskstore.Everything()
	if p.filter.oneOwner() {
		scope = p.filter.scope()
	}
	for size := 128; ; size = min(4*size, scanBatch) {
		tasks, err := p.store.List(ctx, scope, taskstore.Newest{Before: before, PastRetention: true, Unreadable: true}, size)
		if err != nil || slices.ContainsFunc(tasks, func(t *taskstore.Task) bool { return t.ID < p.created.After || !visit(t) }) || len(tasks) < size {
			return err
		}
		before = tasks[size-1].ID
	}
}

// Run deletes the tasks with their parts, and says how many, also with an error.
func (p *Purge) Run(ctx context.Context) (deleted int, err error) {
	for ids := range slices.Chunk(p.ids, deleteBatch) {
		start := time.Now()
		n, err := p.deleteAll(ctx, ids)
		if deleted += n; err != nil {
			return deleted, err
		}
		// SQLite has one writer at a time: leave the others half of it.
		if !chans.Sleep(ctx, time.Since(start)) {
			return deleted, ctx.Err()
		}
	}
	return deleted, nil
}

// deleteAll goes back for the tasks that the store passes over while they are
// being written.
func (p *Purge) deleteAll(ctx context.Context, ids []string) (deleted int, err error) {
	for round := range deleteRounds {
		n := 0
		// Smaller deletes get under a statement timeout.
		err := bisect.Do(ids, func(ids []string) error {
			some, err := p.store.Delete(ctx, p.filter.scope(), ids...)
			n += some
			return err
		})
		if deleted += n; err != nil || n == len(ids) {
			return deleted, err
		}
		if ids, err = p.remaining(ctx, ids); err != nil || len(ids) == 0 {
			return deleted, err
		}
		if !chans.Sleep(ctx, time.Duration(round)*20*time.Millisecond) {
			return deleted, ctx.Err()
		}
	}
	return deleted, fmt.Errorf("task %s is locked by another transaction: purge again", ids[0])
}

// remaining lists, since Get does not find a task that is past its retention.
func (p *Purge) remaining(ctx context.Context, ids []string) (left []string, err error) {
	err = p.scan(ctx, ids[0]+"0", func(t *taskstore.Task) bool {
		if slices.Contains(ids, t.ID) {
			left = append(left, t.ID)
		}
		return t.ID > ids[len(ids)-1]
	})
	return left, err
}
