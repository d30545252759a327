package gormstore

import (
	"context"
	"errors"
	"slices"

	"github.com/mcptasks/mcptasks/taskstore"
)

// errKeyLocked says that a batch was undone, since it waited too long to insert an idempotency
// key. An open transaction may have that key: the host's, or a frozen node's.
var errKeyLocked = errors.New("an idempotency key is locked by another transaction")

func hasNewKey(rows []*pendingRow) bool {
	return slices.ContainsFunc(rows, func(r *pendingRow) bool { return r.base == 0 && r.Task.Key != "" })
}

// setKeyedApart takes the creates that have a key out of a batch that met errKeyLocked, so that
// only the one whose key is locked waits.
func (s *Store) setKeyedApart(ops []*writeOp) {
	for _, op := range ops {
		if op.create != nil && op.create.Key != "" {
			go s.commitApart(op)
		} else {
			s.writes.queue(op)
		}
	}
}

func (s *Store) commitApart(op *writeOp) {
	scope := taskstore.OwnedBy(op.create.Service, op.create.Owner)
	for {
		_, err := inTurn(op.ctx, s.queries, scope, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, s.tryCommit(ctx, []*writeOp{op})
		})
		if !errors.Is(err, errKeyLocked) {
			if err != nil {
				s.writes.queue(op) // commitBatch retries or reports any other failure
			}
			return
		}
	}
}
