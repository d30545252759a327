package memstore

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/mcptasks/mcptasks/taskstore"
)

// An account is an owner within one service. Quotas and idempotency keys are per account.
type account struct {
	service string
	owner   taskstore.Owner
}

func accountOf(t *taskstore.Task) account { return account{t.Service, t.Owner} }

type accountKey struct {
	account
	key string
}

type tree = btree.BTreeG[*taskstore.Task]

// An index holds the latest revision of each task, in the orders that queries need.
type index struct {
	newest   *tree
	byOwner  *tree
	byExpiry *tree
	queued   *tree
	delayed  *tree // queued for later, by RunAt; see queueDue
	events   *tree // by EventAt
	finished *tree // by UpdatedAt

	active     map[string]*taskstore.Task
	leased     map[string]*taskstore.Task
	keys       map[accountKey]string // the ID of the task with each idempotency key
	unfinished map[account]int
	holders    map[string][]string // for each limit key, the IDs of the tasks that have a place
	places     map[string]string   // for each of those IDs, its limit key
}

func newIndex() index {
	ordered := func(compare func(a, b *taskstore.Task) int) *tree {
		less := func(a, b *taskstore.Task) bool {
			if c := compare(a, b); c != 0 {
				return c < 0
			}
			return a.ID < b.ID
		}
		return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
	}
	owners := func(a, b *taskstore.Task) int { return strings.Compare(a.Owner.String(), b.Owner.String()) }
	return index{
		newest:   ordered(func(_, _ *taskstore.Task) int { return 0 }),
		byOwner:  ordered(owners),
		byExpiry: ordered(func(a, b *taskstore.Task) int { return a.ExpiresAt.Compare(b.ExpiresAt) }),
		queued:   ordered(func(a, b *taskstore.Task) int { return cmp.Or(strings.Compare(a.Tool, b.Tool), owners(a, b)) }),
		delayed:  ordered(func(a, b *taskstore.Task) int { return a.RunAt.Compare(b.RunAt) }),
		events:   ordered(func(a, b *taskstore.Task) int { return a.EventAt.Compare(b.EventAt) }),
		finished: ordered(func(a, b *taskstore.Task) int { return a.UpdatedAt.Compare(b.UpdatedAt) }),

		holders:    map[string][]string{},
		places:     map[string]string{},
		active:     map[string]*taskstore.Task{},
		leased:     map[string]*taskstore.Task{},
		keys:       map[accountKey]string{},
		unfinished: map[account]int{},
	}
}

func (x *index) add(t *taskstore.Task) {
	x.newest.Set(t)
	x.byOwner.Set(t)
	x.byExpiry.Set(t)
	if t.Queued() && t.RunAt.After(t.UpdatedAt) {
		x.delayed.Set(t)
	} else if t.Queued() {
		x.queued.Set(t)
	}
	if !t.EventAt.IsZero() {
		x.events.Set(t)
	}
	if t.Node != "" {
		x.leased[t.ID] = t
	}
	if t.Key != "" {
		x.keys[accountKey{accountOf(t), t.Key}] = t.ID
	}
	if t.Finished() {
		x.finished.Set(t)
	} else {
		x.active[t.ID] = t
		x.unfinished[accountOf(t)]++
	}
}

func (x *index) replace(old, t *taskstore.Task) {
	x.removeState(old)
	x.add(t)
	if t.Finished() {
		x.giveUpPlace(t)
	}
}

func (x *index) remove(t *taskstore.Task) {
	x.removeState(t)
	x.giveUpPlace(t)
	x.newest.Delete(t)
	x.byOwner.Delete(t)
	delete(x.keys, accountKey{accountOf(t), t.Key})
}

// removeState removes the entries that can differ from one revision of a task to the next.
func (x *index) removeState(t *taskstore.Task) {
	x.byExpiry.Delete(t)
	if !t.EventAt.IsZero() {
		x.events.Delete(t)
	}
	if t.Queued() {
		x.queued.Delete(t)
		x.delayed.Delete(t)
	}
	delete(x.active, t.ID)
	delete(x.leased, t.ID)
	if acct := accountOf(t); t.Finished() {
		x.finished.Delete(t)
	} else if x.unfinished[acct]--; x.unfinished[acct] == 0 {
		delete(x.unfinished, acct)
	}
}

// queueDue moves the delayed tasks whose time has come to the queue. They are kept
// apart so that a look at the queue need not pass over them.
func (x *index) queueDue(now time.Time) {
	for t, ok := x.delayed.Min(); ok && !t.RunAt.After(now); t, ok = x.delayed.Min() {
		x.delayed.Delete(t)
		x.queued.Set(t)
	}
}

// afterAll sorts after every ID and owner.
const afterAll = "\xff"

// List implements [taskstore.TaskStore].
func (s *Store) List(_ context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	if _, queue := q.(taskstore.Queued); queue {
		s.mu.Lock()
		s.index.queueDue(now())
		s.mu.Unlock()
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	now := now()
	var selected iter.Seq[*taskstore.Task]
	switch q := q.(type) {
	case taskstore.Newest:
		selected = s.index.selectNewest(scope, q, now)
	case taskstore.Active:
		selected = maps.Values(s.index.active)
	case taskstore.Oldest:
		selected = s.index.selectOldest(q)
	case taskstore.Finished:
		selected = s.index.selectFinished(q, now)
	case taskstore.Queued:
		selected = s.index.selectQueued(q, now)
	case taskstore.Delayed:
		selected = func(yield func(*taskstore.Task) bool) {
			s.index.delayed.Ascend(&taskstore.Task{RunAt: now, ID: afterAll}, yield)
		}
	case taskstore.EventsDue:
		selected = func(yield func(*taskstore.Task) bool) {
			s.index.events.Scan(func(t *taskstore.Task) bool { return !t.EventAt.After(now) && yield(t) })
		}
	case taskstore.Leased:
		selected = s.index.selectLeased(func(node string) bool { return node == q.Node })
	case taskstore.Abandoned:
		selected = s.index.selectLeased(func(node string) bool { return !s.nodes[node].ExpiresAt.After(q.AsOf) })
	case taskstore.Expired:
		selected = func(yield func(*taskstore.Task) bool) {
			s.index.byExpiry.Scan(func(t *taskstore.Task) bool { return !t.ExpiresAt.After(now) && yield(t) })
		}
	default:
		return nil, fmt.Errorf("%w: unknown query %T", taskstore.ErrInvalid, q)
	}

	var tasks []*taskstore.Task
	for t := range selected {
		if len(tasks) >= limit {
			break
		}
		if scope.Contains(t) {
			tasks = append(tasks, readAt(t, now))
		}
	}
	return tasks, nil
}

func (x *index) selectNewest(scope taskstore.Scope, q taskstore.Newest, now time.Time) iter.Seq[*taskstore.Task] {
	owner, confined := scope.Owner()
	order := x.newest
	if confined {
		order = x.byOwner
	}
	return func(yield func(*taskstore.Task) bool) {
		order.Descend(&taskstore.Task{Owner: owner, ID: cmp.Or(q.Before, afterAll)}, func(t *taskstore.Task) bool {
			if confined && t.Owner != owner {
				return false
			}
			return t.ID == q.Before || q.SkipHidden && t.Hidden || !q.PastRetention && !scope.Finds(readAt(t, now)) || yield(t)
		})
	}
}

func (x *index) selectOldest(q taskstore.Oldest) iter.Seq[*taskstore.Task] {
	tasks := slices.DeleteFunc(slices.Collect(maps.Values(x.active)), func(t *taskstore.Task) bool { return !q.Selects(t) })
	slices.SortFunc(tasks, func(a, b *taskstore.Task) int { return strings.Compare(a.ID, b.ID) })
	return slices.Values(tasks)
}

func (x *index) selectFinished(q taskstore.Finished, now time.Time) iter.Seq[*taskstore.Task] {
	return func(yield func(*taskstore.Task) bool) {
		if q.ByID {
			x.newest.Descend(&taskstore.Task{ID: cmp.Or(q.IDs.Before, afterAll)}, func(t *taskstore.Task) bool { return !q.Selects(readAt(t, now)) || yield(t) })
			return
		}
		visit := func(t *taskstore.Task) bool {
			return t.UpdatedAt.UnixMilli() >= q.Since.UnixMilli() && (!q.Selects(readAt(t, now)) || yield(t))
		}
		if q.Below.ID == "" {
			x.finished.Reverse(visit)
		} else {
			x.finished.Descend(&taskstore.Task{UpdatedAt: time.UnixMilli(q.Below.At), ID: q.Below.ID}, visit)
		}
	}
}

func (x *index) selectQueued(q taskstore.Queued, now time.Time) iter.Seq[*taskstore.Task] {
	from := &taskstore.Task{Tool: q.AfterTool + "\x00"}
	if q.Tool != "" {
		from = &taskstore.Task{Tool: q.Tool, Owner: q.AfterOwner, ID: afterAll}
	}
	return func(yield func(*taskstore.Task) bool) {
		x.queued.Ascend(from, func(t *taskstore.Task) bool {
			return (q.Tool == "" || t.Tool == q.Tool) && (t.RunAt.After(now) || yield(t))
		})
	}
}

func (x *index) selectLeased(heldBy func(node string) bool) iter.Seq[*taskstore.Task] {
	return func(yield func(*taskstore.Task) bool) {
		for _, t := range x.leased {
			if heldBy(t.Node) && !yield(t) {
				return
			}
		}
	}
}
