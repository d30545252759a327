package runner

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/record"
)

// A Pass is one call of a handler, from its top. Whatever the journal holds is replayed
// to it, by name or content and by try, and whatever else it learns is added.
//
// A success is added at once. A failure or timeout is held back until a step, wait or
// hand-off starts after it, since only then can acting on it have had an effect. If
// nothing does, the next pass tries again.
type Pass struct {
	run  *Run
	opts PassOptions

	replayedFailure atomic.Pointer[entry] // the step's failure that was replayed last
	committing      chans.Mutex           // held while failures are written, so that nothing starts before then

	mu        sync.Mutex
	tries     map[string]int  // so far, by key
	namesUsed map[string]bool // by key: waits, and the steps that are under way or have succeeded
	failures  []record.Entry  // held back
	answers   []record.Entry  // of the task's questions, which only a later round needs in the journal
	unsureOf  *entry          // the first replayed failure that could not say what it matched
	questions *Questions
	lines     map[uint64]int // of output, so far
}

// PassOptions configures a [Pass].
type PassOptions struct {
	// InMemory lets a run with no task take steps without being promoted.
	InMemory bool
	// MaxAge bounds the waits of a run that has no task.
	MaxAge time.Duration
	// MaxFailure is the most bytes that are kept of a failure.
	MaxFailure int
	// Explain turns an error of the runner or the store into one fit for the handler.
	Explain func(context.Context, error) error
}

// NewPass begins a pass.
func (run *Run) NewPass(opts PassOptions) *Pass { return &Pass{run: run, opts: opts} }

// try replays the next try of a step or question, or else makes it by calling do, which
// records its own success. Either may change e.
func (p *Pass) try(ctx context.Context, e *record.Entry, do func(*journal) ([]byte, error)) ([]byte, error) {
	j, err := p.run.openJournal()
	if err == nil {
		err = context.Cause(p.run.ctx)
	}
	if err != nil {
		return nil, p.opts.Explain(ctx, err)
	}
	key := e.Key()
	e.Try = p.nextTry(ctx, key)
	if recorded := j.find(try{key, e.Try}); recorded != nil {
		return p.replay(ctx, j, recorded)
	}

	var value []byte
	if err = ctx.Err(); err == nil {
		value, err = do(j)
	}
	if err != nil && p.run.ctx.Err() == nil { // a failure that came of stopping the run must not be replayed
		e.Failed, e.Value, e.At = true, record.EncodeFailure(err, p.opts.MaxFailure), p.run.now().UnixMilli()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failures = append(p.failures, *e)
	}
	return value, err
}

// Tries returns how often the pass has tried the named step.
func (p *Pass) Tries(step string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tries[(&record.Entry{Step: step}).Key()]
}

func (p *Pass) nextTry(ctx context.Context, key string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.useUpLocked(ctx, nil, map[string]int{key: 1})
	return p.tries[key]
}

// useUp notes questions and tries as used, by the pass and by each step that ctx is inside.
func (p *Pass) useUp(ctx context.Context, questions []int, tries map[string]int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.useUpLocked(ctx, questions, tries)
}

func (p *Pass) useUpLocked(ctx context.Context, questions []int, tries map[string]int) {
	p.tries = addCounts(p.tries, tries)
	for step := stepIn(ctx); step != nil; step = step.outer {
		step.questions, step.tries = append(step.questions, questions...), addCounts(step.tries, tries)
	}
}

func addCounts(sum, more map[string]int) map[string]int {
	if sum == nil && len(more) > 0 {
		sum = make(map[string]int, len(more))
	}
	for key, n := range more {
		sum[key] += n
	}
	return sum
}

func (p *Pass) replay(ctx context.Context, j *journal, e *entry) ([]byte, error) {
	p.useUp(ctx, e.Questions, e.Inner)
	for key := range e.Inner { // the names inside it are used, as they were when it ran
		if !e.Failed && (j.find(try{key: key}) != nil || record.IsWaitKey(key)) {
			p.setNameUsed(key, true)
		}
	}
	if e.Failed && e.IsStep() {
		p.replayedFailure.Store(e)
	}
	if len(e.Questions) > 0 {
		p.storedQuestions().skip(e.Questions)
	}
	value, err := j.value(e)
	if err != nil || !e.Failed {
		return value, p.opts.Explain(ctx, err)
	}
	failure, err := record.DecodeFailure(value)
	if err != nil {
		return nil, p.run.fail("The stored error of %s is damaged, so the task cannot go on.", describe(e))
	}
	return nil, failure.Replay(record.ReplayHooks{
		Lost: func(goType string) {
			_ = p.run.fail("The task cannot go on as it did before: %s had failed with a %s, which errors.As cannot rebuild. "+
				"Have the step return an error whose fields are exported and can be stored as JSON.", describe(e), goType)
		},
		Unsure: func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.unsureOf == nil {
				p.unsureOf = e
			}
		},
	})
}

func describe(e *entry) string {
	if !e.IsStep() {
		return "a question, wait or hand-off"
	}
	return fmt.Sprintf("step %q", e.Step)
}

// fail stops the run and fails its task, and returns the error.
func (run *Run) fail(format string, args ...any) error {
	err := &FatalError{stopReason(fmt.Sprintf(format, args...))}
	run.stop(err)
	return err
}

// missedSteps returns the recorded steps, after the entry with that number, that the pass
// has not come to.
func (p *Pass) missedSteps(j *journal, after int) (names []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range j.after(after) {
		if e.IsStep() && p.tries[e.key] == 0 {
			names = append(names, e.Step)
		}
	}
	return slices.Compact(names)
}

// checkBranch stops a pass that may have been told wrongly what a replayed failure
// matches, if it has since left the path of the pass that had the failure itself.
func (p *Pass) checkBranch(j *journal) error {
	p.mu.Lock()
	e := p.unsureOf
	p.mu.Unlock()
	if e == nil {
		return nil
	}
	if missed := p.missedSteps(j, e.number); len(missed) > 0 {
		return p.run.fail("The task cannot go on as it did before, when step %q followed: %s had failed with an error whose "+
			"Is or As method cannot be replayed. Have the step return an error that wraps what it is to match.", missed[0], describe(e))
	}
	return nil
}

// commitFailures records the failures that were held back, before anything that may have an
// effect. It reports whether it has written to the store, which shows that the run still holds
// its task.
func (p *Pass) commitFailures(j *journal) (wrote bool, _ error) {
	if err := p.checkBranch(j); err != nil {
		return false, err
	}
	p.committing.LockWithoutCancel()
	defer p.committing.Unlock()
	p.mu.Lock()
	failures := slices.Clone(p.failures)
	p.mu.Unlock()
	if len(failures) == 0 {
		return false, nil
	}
	// A replay does not ask a question that timed out, and so would never close it.
	var timedOut []int
	for _, e := range failures {
		if e.Question != "" {
			timedOut = append(timedOut, e.Questions...)
		}
	}
	w := p.run.Writer()
	if w != nil {
		if err := w.withdraw(p.run.ctx, timedOut); err != nil {
			return false, err
		}
	}
	if err := j.add(failures...); err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures = p.failures[len(failures):]
	return w != nil, nil
}

// EndRound records what the handler's next round must be replayed. It comes before a
// pause, or before questions are returned.
func (p *Pass) EndRound() error {
	p.mu.Lock()
	answers, learned := p.answers, len(p.answers)+len(p.failures) > 0
	p.answers = nil
	p.mu.Unlock()
	if !learned {
		p.warnIfStuck()
		return nil
	}
	j, err := p.run.openJournal()
	if err == nil {
		_, err = p.commitFailures(j)
	}
	if err == nil && len(answers) > 0 {
		err = j.add(answers...)
	}
	return err
}

// warnIfStuck logs a handler that keeps asking for another round, perhaps to try again a step
// whose failure is replayed each time.
func (p *Pass) warnIfStuck() {
	run, e := p.run, p.replayedFailure.Load()
	if e != nil && e.number == run.journal.length() && run.r.throttle.Allow("stuck "+run.tool.Name) {
		run.r.Logger.Warn("mcptasks: a step's failure was replayed, and the handler then asked for another round; to try the step again, put the round in its name or give it a Retry",
			"task", run.id, "tool", run.tool.Name, "step", e.Step)
	}
}

// Returned notes that the handler has returned, and logs the recorded steps that it did
// not come to.
func (p *Pass) Returned() {
	run := p.run
	if t := run.Task(); run.ctx.Err() != nil || !run.HasJournal() && (t == nil || t.Entries == 0) {
		return
	}
	j, err := run.openJournal()
	if err != nil || p.checkBranch(j) != nil {
		return // either has stopped the run
	}
	if missed := p.missedSteps(j, 0); len(missed) > 0 && run.r.throttle.Allow("passed over "+run.tool.Name) {
		run.r.Logger.Warn("mcptasks: a replay passed over recorded steps; unless the handler skips them on purpose, it has changed or taken another branch",
			"task", run.id, "tool", run.tool.Name, "step", missed[0], "steps", len(missed))
	}
}
