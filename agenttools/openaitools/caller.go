package openaitools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/content"
)

// A Caller runs the calls of one model turn. The zero value runs them one after another.
type Caller struct {
	// Parallel is how many calls may run at once. Default 1. With more, the handlers
	// for approval, questions and progress are called concurrently.
	Parallel int
}

// A call is a function call in either API.
type call struct{ id, name, arguments string }

// run returns a reply for each call. One call's error does not stop the others.
func (c Caller) run(ctx context.Context, tools agenttools.Tools, turn []call) ([][]content.Part, error) {
	replies, errs := make([][]content.Part, len(turn)), make([]error, len(turn))
	var group errgroup.Group
	group.SetLimit(max(c.Parallel, 1))
	for i, call := range turn {
		if c.Parallel <= 1 { // on this goroutine, so that the program can recover from its handler's panic
			replies[i], errs[i] = call.run(ctx, tools)
			continue
		}
		group.Go(func() error {
			replies[i], errs[i] = call.run(ctx, tools)
			return nil
		})
	}
	_ = group.Wait() // errs has them all
	return replies, errors.Join(errs...)
}

func (c call) run(ctx context.Context, tools agenttools.Tools) ([]content.Part, error) {
	res, err := tools.Call(ctx, c.name, json.RawMessage(c.arguments))
	if err != nil {
		return []content.Part{{Text: "Error: " + content.Unavailable}}, fmt.Errorf("calling %s: %w", c.name, err)
	}
	return content.Marked(res), nil
}
