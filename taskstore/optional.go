package taskstore

import "context"

// A Limiter is a store that can limit, across all nodes, how many tasks with one
// [Task.LimitKey] are under way.
type Limiter interface {
	// Acquire gives t a place under its key, unless t.Limit unfinished tasks have one. A task
	// keeps its place until it finishes. It returns the IDs of the tasks that have one, which
	// include t's if it has. It goes by t's LimitKey and Limit as given, even if the stored task
	// has none.
	Acquire(ctx context.Context, t *Task) (holders []string, err error)
}

// A NodeHistorian is a store that can tell operators when a node died.
type NodeHistorian interface {
	// EndedNodes returns the nodes of the services in s whose leases have ended, and that it
	// still remembers; see [NodeRetention].
	EndedNodes(ctx context.Context, s Scope) ([]Node, error)
}

// An Encrypter is a store that may keep what users wrote unreadable at rest.
type Encrypter interface {
	// Encrypts reports whether it does, and so may be given a caller's secret.
	Encrypts() bool
}

// A Transaction creates tasks as part of a transaction of the host's. They exist once that
// commits, and never if it is rolled back. Its methods are those of [TaskStore], except that
// Create is never repeated with one ID: after a fault, the host rolls back.
type Transaction interface {
	Create(ctx context.Context, n NewTask) (*Task, error)
	Parts(ctx context.Context, t *Task, names ...string) (map[string][]byte, error)
}
