package service

import (
	"context"
	"encoding/json"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Steps returns the results of t's finished steps, by name.
func (s *Service) Steps(ctx context.Context, t *taskstore.Task) (map[string]json.RawMessage, error) {
	type largeResult struct{ step, part string }
	var large []largeResult
	results := map[string]json.RawMessage{}
	err := runner.EachPart(ctx, s.partsOf(t), taskstore.EntryPart, 1, t.Entries, func(n int, head []byte) error {
		e, err := record.DecodeEntry(head)
		if err == nil && e.IsStep() && !e.Failed {
			if results[e.Step] = e.Value; e.InBody {
				large = append(large, largeResult{e.Step, taskstore.BodyPart(n)})
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	err = runner.EachPart(ctx, s.partsOf(t), func(i int) string { return large[i].part }, 0, len(large)-1, func(i int, body []byte) error {
		results[large[i].step] = body
		return nil
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}
