package gormstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A task's place under a limit is its limit_key and limit_slot, which a unique index gives
// to one task at most. No other write touches those columns: a finished task's place is
// simply taken from it by the next that needs one.

// places is the state of the places under one limit key.
type places struct {
	holders     []string // the IDs of the unfinished tasks that have one
	taken       []int    // the numbers of their places
	anyFinished bool     // a finished task still has one
}

// finishedFlag is SQL for 1 or 0. CASE keeps the planner from the indexes of finished and of
// unfinished tasks, either of which can be huge.
const finishedFlag = `CASE WHEN active_owner IS NULL THEN 1 ELSE 0 END`

// Acquire implements [taskstore.Limiter].
func (s *Store) Acquire(ctx context.Context, t *taskstore.Task) ([]string, error) {
	if !taskstore.ValidID(t.ID) || t.LimitKey == "" {
		return nil, taskstore.ErrInvalid
	}
	var failure error
	for tried := -1; ; {
		p, err := s.readPlaces(ctx, t.LimitKey)
		if err != nil || slices.Contains(p.holders, t.ID) || len(p.holders) >= t.Limit {
			return p.holders, err
		}
		free := 0
		for slices.Contains(p.taken, free) {
			free++
		}
		if free == tried && !p.anyFinished {
			return p.holders, failure // nobody else got there first, so t has finished or the write failed
		}
		if p.anyFinished {
			if err := s.exec(ctx, `UPDATE `+s.db.Tasks()+` SET limit_key = NULL, limit_slot = NULL WHERE limit_key = ? AND `+finishedFlag+` = 1`, t.LimitKey); err != nil {
				return nil, err
			}
		}
		// This fails if another node takes the same place. Reading again tells, whatever the driver.
		tried, failure = free, s.exec(ctx, `UPDATE `+s.db.Tasks()+` SET limit_key = ?, limit_slot = ? WHERE id = ? AND limit_key IS NULL AND `+finishedFlag+` = 0`,
			t.LimitKey, free, t.ID)
	}
}

func (s *Store) readPlaces(ctx context.Context, key string) (p places, _ error) {
	query := `SELECT t.id, t.limit_slot, ` + finishedFlag + ` FROM ` + s.db.Tasks() + ` t` + s.engine.byIndex("limit") +
		` WHERE t.limit_key = ? ORDER BY t.limit_slot`
	err := s.engine.query(ctx, query, []any{key}, func(rows *sql.Rows) error {
		var id string
		var slot, finished int
		if err := rows.Scan(&id, &slot, &finished); err != nil {
			return err
		}
		if finished == 1 {
			p.anyFinished = true
		} else {
			p.holders, p.taken = append(p.holders, id), append(p.taken, slot)
		}
		return nil
	})
	return p, wrap(err)
}
