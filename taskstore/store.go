// Package taskstore defines a task, the rules by which it changes, and the
// [TaskStore] interface that keeps tasks. It knows neither MCP nor SQL.
//
// A host only picks a store (gormstore or memstore) and hands it to taskserver.
// The rest of this package is for operators' tools and for authors of stores,
// who call [Admit] and [Apply] for every rule, keep what [EncodeHeader] gives, and
// test with storetest.
package taskstore

import (
	"context"
	"errors"
	"time"
)

// A TaskStore keeps tasks. It is safe for concurrent use, each call takes
// effect at one instant, and a write is durable before it returns. All times
// come from the store's own clock, in whole milliseconds. The time of a write
// may be up to 50 ms behind that clock, since a store may estimate it.
//
// Callers must not modify a returned task or bytes that were passed either way.
type TaskStore interface {
	// Create stores the task that [Admit] makes of n. If n's ID, or its owner's
	// idempotency key, is stored already, it returns that task and writes
	// nothing, so a call whose outcome is unknown can be repeated. A task past
	// its retention has given up its key.
	Create(ctx context.Context, n NewTask) (*Task, error)

	// Get returns a task with its outcome, or [ErrNotFound] unless
	// [Scope.Finds] it.
	Get(ctx context.Context, s Scope, id string) (*Task, error)

	// Update stores what [Apply] makes of a task and c, and returns it.
	Update(ctx context.Context, s Scope, id string, c Change) (*Task, error)

	// Parts returns those of t's named parts that exist.
	Parts(ctx context.Context, t *Task, names ...string) (map[string][]byte, error)

	// List returns at most limit of the tasks in s that q selects.
	List(ctx context.Context, s Scope, q Query, limit int) ([]*Task, error)

	// Unfinished counts an owner's unfinished tasks in a service.
	Unfinished(ctx context.Context, service string, o Owner) (int, error)

	// Delete removes those of the tasks that are in s, with their parts, and
	// says how many. It may pass over a task that is being written.
	Delete(ctx context.Context, s Scope, ids ...string) (int, error)

	// Renew records that a node lives for another lease; zero ends its lease.
	// It forgets nodes whose leases ended over [NodeRetention] ago.
	Renew(ctx context.Context, n Node, lease time.Duration) error

	// Nodes returns the live nodes of the services in s.
	Nodes(ctx context.Context, s Scope) ([]Node, error)

	// Notifier returns the notifier that the store tells of each commit.
	Notifier() *Notifier
}

// NodeRetention is how long a store remembers a node after its lease ends, so
// that [Abandoned] is exact for any time within it.
const NodeRetention = time.Hour

// A Node is a process that runs a service's tasks. One lease covers all the
// tasks that it runs.
type Node struct {
	ID      string // new for each process
	Service string
	Tools   []string

	// The store sets these.
	RenewedAt time.Time
	ExpiresAt time.Time
}

var (
	// ErrNotFound reports a task that is unknown, past its retention, or
	// someone else's. The three look alike on purpose.
	ErrNotFound = errors.New("task not found")

	// ErrFinished reports a change to a finished task.
	ErrFinished = errors.New("task has already finished")

	// ErrLeaseLost reports a write from a run that no longer holds the task.
	ErrLeaseLost = errors.New("task is not held by this run")

	// ErrConflict reports a change made for a state that the task is not in.
	ErrConflict = errors.New("task has changed meanwhile")

	// ErrLimit reports a limit on tasks, questions or steps.
	ErrLimit = errors.New("limit reached")

	// ErrInvalid reports a value that no store accepts.
	ErrInvalid = errors.New("invalid task data")
)

// Refused reports whether err is one of this package's errors. The store has
// then decided, and written nothing; after any other error the outcome is
// unknown and the call is worth repeating.
func Refused(err error) bool {
	for _, refusal := range [...]error{ErrNotFound, ErrFinished, ErrLeaseLost, ErrConflict, ErrLimit, ErrInvalid} {
		if errors.Is(err, refusal) {
			return true
		}
	}
	return false
}
