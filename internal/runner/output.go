package runner

import (
	"context"
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// output is a run's view of its task's output.
type output struct {
	loading chans.Mutex
	loaded  bool // the lines of earlier runs are counted; guarded by loading

	// Guarded by Run.mu.
	written map[uint64]int // how often each line is in the output, by lineKey
	bytes   int
	unsaved []record.Lines
}

// lineCost is what each line counts towards the limit, besides its text.
const lineCost = 32

// chunkBytes is the size past which lines go in another chunk, so that readers get pages.
const chunkBytes = 8 << 10

var lineSeed = maphash.MakeSeed()

func lineKey(in, text string) uint64 { return maphash.Comparable(lineSeed, [2]string{in, text}) }

// Output adds a line to the task's output, unless an earlier pass has. It does not wait for
// the store. Lines are matched by content and occurrence, and not by position: a handler
// that resumes from its state does not start again at its first line.
func (p *Pass) Output(ctx context.Context, text string, limit int) error {
	run, o := p.run, &p.run.output
	if err := run.loadOutput(); err != nil {
		return p.opts.Explain(ctx, err)
	}
	in := ""
	if step := stepIn(ctx); step != nil {
		in = step.try
	}
	text = strings.ToValidUTF8(text, "\uFFFD") // as it will be read back
	key := lineKey(in, text)

	p.mu.Lock()
	defer p.mu.Unlock()
	run.mu.Lock()
	defer run.mu.Unlock()
	if p.lines == nil {
		p.lines = map[uint64]int{}
	}
	switch {
	case run.ended || run.ctx.Err() != nil:
		return errNotHeld
	case p.lines[key] < o.written[key]:
	case o.bytes+len(text)+lineCost > limit:
		return fmt.Errorf("the task's output is at its limit of %d bytes", limit)
	default:
		if last := len(o.unsaved) - 1; last >= 0 && o.unsaved[last].In == in {
			o.unsaved[last].Text = append(o.unsaved[last].Text, text)
		} else {
			o.unsaved = append(o.unsaved, record.Lines{In: in, Text: []string{text}})
		}
		o.countLocked(key, text)
		run.noteReportLocked()
	}
	p.lines[key]++
	return nil
}

func (o *output) countLocked(key uint64, text string) {
	if o.written == nil {
		o.written = map[uint64]int{}
	}
	o.written[key]++
	o.bytes += len(text) + lineCost
}

func (run *Run) loadOutput() error {
	o := &run.output
	o.loading.LockWithoutCancel()
	defer o.loading.Unlock()
	if t := run.Task(); t != nil && !o.loaded {
		err := EachPart(run.ctx, run.readCached, taskstore.OutputPart, 1, t.Output, func(_ int, stored []byte) error {
			chunk, err := record.DecodeOutput(stored)
			if err != nil {
				return run.fail("The task's stored output is damaged, so it cannot go on.")
			}
			run.mu.Lock()
			defer run.mu.Unlock()
			for _, lines := range chunk {
				for _, text := range lines.Text {
					o.countLocked(lineKey(lines.In, text), text)
				}
			}
			return nil
		})
		if err != nil {
			return err // which has stopped the run
		}
	}
	o.loaded = true
	return nil
}

// saveOutput writes lines. If it fails the run has been stopped, and the next writes them.
func (run *Run) saveOutput(ctx context.Context, w *Writer, unsaved []record.Lines) {
	for len(unsaved) > 0 {
		var chunk []record.Lines
		for bytes := 0; len(unsaved) > 0 && bytes < chunkBytes; {
			first, n := &unsaved[0], 0
			for ; n < len(first.Text) && bytes < chunkBytes; n++ {
				bytes += len(first.Text[n]) + 1
			}
			chunk = append(chunk, record.Lines{In: first.In, Text: first.Text[:n]})
			if first.Text = first.Text[n:]; len(first.Text) == 0 {
				unsaved = unsaved[1:]
			}
		}
		err := w.write(ctx, taskstore.AppendOutput{By: w.holder, Number: w.Task().Output + 1, Chunk: record.EncodeOutput(chunk)})
		if err != nil {
			_ = run.fail("The task's output could not be stored.") // unless something else has stopped it first
			return
		}
	}
}
