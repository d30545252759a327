package memstore

import (
	"context"
	"slices"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Acquire implements [taskstore.Limiter].
func (s *Store) Acquire(_ context.Context, t *taskstore.Task) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	holders := s.index.holders[t.LimitKey]
	if _, placed := s.index.places[t.ID]; !placed && s.index.active[t.ID] != nil && len(holders) < t.Limit {
		holders = append(holders, t.ID)
		s.index.holders[t.LimitKey], s.index.places[t.ID] = holders, t.LimitKey
	}
	return slices.Clone(holders), nil
}

func (x *index) giveUpPlace(t *taskstore.Task) {
	key, placed := x.places[t.ID]
	if !placed {
		return
	}
	delete(x.places, t.ID)
	if holders := slices.DeleteFunc(x.holders[key], func(id string) bool { return id == t.ID }); len(holders) > 0 {
		x.holders[key] = holders
	} else {
		delete(x.holders, key)
	}
}

// Encrypts implements [taskstore.Encrypter]. It is true because the store writes nothing to
// disk, and so may hold callers' secrets.
func (*Store) Encrypts() bool { return true }
