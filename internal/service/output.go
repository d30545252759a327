package service

import (
	"context"
	"errors"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Output returns t's output from a cursor on: whole chunks, until it has about that many bytes.
func (o Tasks) Output(ctx context.Context, t *taskstore.Task, cursor, bytes int) (wire.Output, error) {
	out := wire.Output{Next: cursor, End: t.Output}
	switch {
	case !o.scope.Contains(t):
		return out, taskstore.ErrNotFound
	case cursor < 0 || cursor > t.Output:
		return out, wire.InvalidParams("the output cursor is not one that this task gave")
	}
	err := runner.EachPart(ctx, o.s.partsOf(t), taskstore.OutputPart, cursor+1, t.Output, func(n int, stored []byte) error {
		chunk, err := record.DecodeOutput(stored)
		if err != nil {
			return err
		}
		for _, lines := range chunk {
			out.Lines = append(out.Lines, lines.Text...)
		}
		if out.Next, bytes = n, bytes-len(stored); bytes <= 0 {
			return errPageFull
		}
		return nil
	})
	if errors.Is(err, errPageFull) {
		return out, nil
	}
	return out, err
}

var errPageFull = errors.New("the page is full")

// OutputPage is the size of the pages in which programs read output.
const OutputPage = 256 << 10
