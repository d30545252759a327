package runner

import (
	"context"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// progressInterval is the least time between a run's progress writes. Reports in
// between replace each other.
const progressInterval = 100 * time.Millisecond

type progress struct {
	unwritten *taskstore.Progress
	scheduled bool
	writing   turnstile // keeps writes in order; nil before the first report
}

// Progress records how far the run has come. It never waits for the store.
func (run *Run) Progress(message string, done, total float64) {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.progress.writing == nil {
		run.progress.writing = newTurnstile()
	}
	run.progress.unwritten = &taskstore.Progress{Message: message, Progress: done, Total: total}
	run.scheduleProgressLocked()
}

func (run *Run) scheduleProgressLocked() {
	p := &run.progress
	if p.unwritten == nil || p.scheduled || run.hold == nil || run.ended {
		return
	}
	p.scheduled = true
	go func() {
		run.flushProgress(run.ctx)
		if chans.Await(run.ctx, time.After(progressInterval)) {
			run.mu.Lock()
			defer run.mu.Unlock()
			p.scheduled = false
			run.scheduleProgressLocked()
		}
	}()
}

// flushProgress writes the latest report, if it is not written yet.
func (run *Run) flushProgress(ctx context.Context) {
	run.mu.Lock()
	h, writing := run.hold, run.progress.writing
	run.mu.Unlock()
	if h == nil || writing == nil || writing.enter(ctx) != nil {
		return
	}
	defer writing.leave()
	run.mu.Lock()
	report := run.progress.unwritten
	run.progress.unwritten = nil
	run.mu.Unlock()
	if report != nil {
		report.By = h.lease
		_ = h.write(ctx, *report) // a refusal has stopped the run
	}
}
