package runner

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A stepRecord is a finished step as it is stored.
type stepRecord struct {
	Name   string          `json:"name"`
	Result json.RawMessage `json:"result"`

	// What happened inside it, which a run that skips it never repeats.
	Questions []int `json:"questions,omitempty"`
}

type steps struct {
	turn     turnstile
	seen     int                    // steps up to this number have been read or written
	finished map[string]*stepRecord // earlier runs' steps, until this run reaches them

	names sync.Map // those that this run has used
}

// An openStep is a step whose function is running.
type openStep struct {
	outer *openStep

	mu        sync.Mutex
	questions []int
}

type stepKey struct{}

func stepIn(ctx context.Context) *openStep {
	s, _ := ctx.Value(stepKey{}).(*openStep)
	return s
}

func (s *openStep) note(questions ...int) {
	for ; s != nil; s = s.outer {
		s.mu.Lock()
		s.questions = append(s.questions, questions...)
		s.mu.Unlock()
	}
}

// Key returns an idempotency key for one named action of a task. It does not
// give away the task's ID.
func Key(taskID, name string) string {
	sum := sha256.Sum256([]byte(taskID + "\x00" + name))
	return hex.EncodeToString(sum[:16])
}

// UseStepName refuses a name that the run has used before, for which it could not
// tell one stored result from the other.
func (run *Run) UseStepName(name string) error {
	if _, used := run.stepLog().names.LoadOrStore(name, true); used {
		return fmt.Errorf("step %q has already run in this call: give each step its own name", name)
	}
	return nil
}

// FreeStepName undoes UseStepName, for a step that failed.
func (run *Run) FreeStepName(name string) { run.stepLog().names.Delete(name) }

// SkipRecording notes that a step is running with no task to record it in. If the
// run gets one later, it is no longer safe to run again.
func (run *Run) SkipRecording() {
	run.mu.Lock()
	defer run.mu.Unlock()
	run.forgetful = true
}

// Step returns the stored result of the named step, or calls do and stores that,
// promoting the run if need be. The result is JSON.
func (run *Run) Step(ctx context.Context, name string, do func(ctx context.Context, key string) ([]byte, error)) ([]byte, error) {
	bound, cancel := run.bind(ctx)
	defer cancel()
	h, err := run.promote(bound)
	if err != nil {
		return nil, err
	}
	log := run.stepLog()
	if record, err := log.find(bound, h, name); err != nil {
		return nil, err
	} else if record != nil {
		stepIn(ctx).note(record.Questions...)
		return record.Result, run.skipQuestions(bound, h, record.Questions)
	}
	if err := h.confirm(bound); err != nil {
		return nil, err
	}
	if h.Task().Steps >= taskstore.MaxSteps {
		return nil, fmt.Errorf("%w: a task has at most %d steps", taskstore.ErrLimit, taskstore.MaxSteps)
	}

	step := &openStep{outer: stepIn(ctx)}
	result, err := do(context.WithValue(ctx, stepKey{}, step), Key(h.id, "step "+name))
	if err != nil {
		return nil, err
	}
	step.mu.Lock()
	record, err := json.Marshal(stepRecord{Name: name, Result: result, Questions: step.questions})
	step.mu.Unlock()
	if err != nil {
		return nil, err
	}
	// The run's context: the step has happened, whatever deadline it had.
	return result, log.record(run.ctx, h, record)
}

func (run *Run) skipQuestions(ctx context.Context, h *Hold, numbers []int) error {
	if len(numbers) == 0 {
		return nil
	}
	j := run.questions()
	return j.inTurn(ctx, h, func() error {
		for _, n := range numbers {
			delete(j.unused, n)
		}
		return nil
	})
}

func (run *Run) stepLog() *steps {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.steps == nil {
		run.steps = &steps{turn: newTurnstile(), finished: map[string]*stepRecord{}}
	}
	return run.steps
}

func (s *steps) find(ctx context.Context, h *Hold, name string) (*stepRecord, error) {
	if err := s.turn.enter(ctx); err != nil {
		return nil, err
	}
	defer s.turn.leave()
	err := h.eachPart(ctx, taskstore.StepPart, s.seen+1, h.Task().Steps, func(n int, data []byte) error {
		record := new(stepRecord)
		if err := json.Unmarshal(data, record); err != nil {
			return fmt.Errorf("reading step %d: %w", n, err)
		}
		s.finished[record.Name], s.seen = record, n
		return nil
	})
	record := s.finished[name]
	delete(s.finished, name)
	return record, err
}

func (s *steps) record(ctx context.Context, h *Hold, record []byte) error {
	if err := s.turn.enter(ctx); err != nil {
		return err
	}
	defer s.turn.leave()
	err := h.write(ctx, taskstore.Step{By: h.lease, Number: s.seen + 1, Record: record})
	if err == nil {
		s.seen++
	}
	return err
}
