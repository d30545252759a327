package gormstore

import (
	"context"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// updatesInFlight lets a read join an update of its task. A client's first poll usually
// arrives while the result is being committed, and would otherwise have to be repeated.
type updatesInFlight struct {
	maxWait time.Duration

	mu   sync.Mutex
	byID map[string]*writeOp // the latest of each task
}

// maxJoinWait keeps a write that is held up, as by a locked row, from holding up reads.
const maxJoinWait = 50 * time.Millisecond

func (u *updatesInFlight) add(op *writeOp) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.byID[op.id] = op
}

func (u *updatesInFlight) remove(op *writeOp) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byID[op.id] == op {
		delete(u.byID, op.id)
	}
}

// join waits for the task's update, if it has one. It returns the task as a read would have
// found it at the instant of that commit, or nil if the caller must read it.
//
// The update answers the read only if its commit had not begun when the read did. Otherwise it
// may be committed already, and another process may have changed or deleted the task since.
//
// The caller must check that the task is in its scope: a stranger's refused update can share a
// batch, and so a row, with the owner's.
func (u *updatesInFlight) join(ctx context.Context, scope taskstore.Scope, id string) *taskstore.Task {
	u.mu.Lock()
	op := u.byID[id]
	u.mu.Unlock()
	if op == nil {
		return nil
	}
	if owner, confined := scope.Owner(); confined && owner != op.owner {
		return nil // a wait would tell a stranger that the task exists
	}
	tooLate := op.committing.Load()
	timeout := time.NewTimer(u.maxWait)
	defer timeout.Stop()
	select {
	case <-op.done:
		if !tooLate {
			return op.committed
		}
	case <-timeout.C:
	case <-ctx.Done():
	}
	return nil
}

// asRead returns the task that r has written, as [Store.Get] would return it. It returns nil
// for a finished task whose outcome is large, or is not part of this write.
func (s *Store) asRead(r *pendingRow) *taskstore.Task {
	if !r.Task.Finished() {
		return r.Task
	}
	if r.Outcome == nil || len(r.Outcome) > maxBatchedPayload {
		return nil
	}
	outcome, err := s.keys.OpenOutcome(r.Task, r.Outcome)
	if err != nil {
		return nil // the read reports it
	}
	t := *r.Task
	t.Outcome = outcome
	return &t
}
