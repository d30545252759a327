package runner

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/mcptasks/mcptasks/taskstore"
)

// ErrWithdrawn reports a question that was closed with no answer.
var ErrWithdrawn = errors.New("the question was withdrawn")

// A Journal matches the questions that work asks with those that were asked
// before it, by content and in order, each once. So nobody is asked twice, and no
// answer serves a question that differs from its own.
//
// It reaches back to the last time that the task was parked: a tool resumed from
// its state is not repeating itself.
type Journal struct {
	turn    turnstile
	seen    int // questions up to this number have been looked at
	earlier map[[sha256.Size]byte][]int
	unused  map[int]bool // the numbers in earlier that no question has matched
}

// NewJournal returns a journal for one execution of a piece of work.
func NewJournal() *Journal {
	return &Journal{turn: newTurnstile(), earlier: map[[sha256.Size]byte][]int{}, unused: map[int]bool{}}
}

// Ask returns the answer to question, asking it if need be. If ctx ends first,
// the question stays open, and the next Ask of the same takes it up.
func (j *Journal) Ask(ctx context.Context, h *Hold, question []byte) ([]byte, error) {
	n, _, err := j.open(ctx, h, question, false)
	if err != nil {
		return nil, err
	}
	answer, err := h.answer(ctx, n)
	if err != nil {
		j.turn <- struct{}{}
		defer j.turn.leave()
		digest := sha256.Sum256(question)
		j.earlier[digest], j.unused[n] = slices.Insert(j.earlier[digest], 0, n), true
	}
	return answer, err
}

// open returns the number of an earlier question that matches, or of a new one.
func (j *Journal) open(ctx context.Context, h *Hold, question []byte, withdrawRest bool) (n int, replayed bool, _ error) {
	if err := j.turn.enter(ctx); err != nil {
		return 0, false, err
	}
	defer j.turn.leave()
	for {
		n, err := j.match(ctx, h, sha256.Sum256(question))
		if n > 0 || err != nil {
			return n, true, err
		}
		if withdrawRest {
			if err := j.withdrawUnused(ctx, h); err != nil {
				return 0, false, err
			}
		}
		n = j.seen + 1
		if err = h.write(ctx, taskstore.Ask{By: h.lease, Number: n, Question: question}); err == nil {
			j.seen = n
		}
		if !errors.Is(err, taskstore.ErrConflict) {
			return n, false, err
		}
		// The number is taken, perhaps by this very write if its reply was lost.
		if err := h.confirm(ctx); err != nil {
			return 0, false, err
		}
	}
}

func (j *Journal) catchUp(ctx context.Context, h *Hold) error {
	t := h.Task()
	j.seen = max(j.seen, t.RoundStart)
	return h.eachPart(ctx, taskstore.QuestionPart, j.seen+1, t.Asked, func(n int, question []byte) error {
		digest := sha256.Sum256(question)
		j.earlier[digest], j.unused[n], j.seen = append(j.earlier[digest], n), true, n
		return nil
	})
}

func (j *Journal) match(ctx context.Context, h *Hold, digest [sha256.Size]byte) (int, error) {
	if err := j.catchUp(ctx, h); err != nil {
		return 0, err
	}
	for len(j.earlier[digest]) > 0 {
		n := j.earlier[digest][0]
		usable := j.unused[n]
		if usable && !slices.Contains(h.Task().Open, n) {
			_, err := h.answer(ctx, n)
			if usable = err == nil; err != nil && !errors.Is(err, ErrWithdrawn) {
				return 0, err
			}
		}
		j.earlier[digest] = j.earlier[digest][1:]
		if delete(j.unused, n); usable {
			return n, nil
		}
	}
	return 0, nil
}

// withdrawUnused closes the questions left open by an earlier run.
func (j *Journal) withdrawUnused(ctx context.Context, h *Hold) error {
	stale := slices.DeleteFunc(slices.Clone(h.Task().Open), func(n int) bool { return !j.unused[n] })
	if len(stale) == 0 {
		return nil
	}
	return h.write(ctx, taskstore.Withdraw{By: h.lease, Questions: stale})
}

// inTurn runs do with the journal up to date and to itself.
func (j *Journal) inTurn(ctx context.Context, h *Hold, do func() error) error {
	if err := j.turn.enter(ctx); err != nil {
		return err
	}
	defer j.turn.leave()
	if err := j.catchUp(ctx, h); err != nil {
		return err
	}
	return do()
}

// answer waits for question n to close, and returns its answer.
func (h *Hold) answer(ctx context.Context, n int) ([]byte, error) {
	if err := h.await(ctx, func(t *taskstore.Task) bool { return !slices.Contains(t.Open, n) }); err != nil {
		return nil, err
	}
	if answer, ok := h.Task().Answered[n]; ok {
		return answer, nil
	}
	name := taskstore.AnswerPart(n)
	parts, err := h.Parts(ctx, name)
	if answer, answered := parts[name]; answered || err != nil {
		return answer, err
	}
	if !h.lease.Holds(h.Task()) {
		return nil, errLetGo
	}
	return nil, ErrWithdrawn
}

// Ask puts a question to the task's owner, promoting the run if need be, and
// waits for the answer without holding a slot.
func (run *Run) Ask(ctx context.Context, question []byte) (answer []byte, _ error) {
	within := stepIn(ctx)
	ctx, cancel := run.bind(ctx)
	defer cancel()
	h, err := run.promote(ctx)
	if err != nil {
		return nil, err
	}
	run.flushProgress(ctx)
	j := run.questions()
	n, replayed, err := j.open(ctx, h, question, true)
	if err != nil {
		return nil, err
	}
	within.note(n)
	if !slices.Contains(h.Task().Open, n) {
		return h.answer(ctx, n)
	}

	err = run.Idle(func() (err error) {
		// Waiting is the best moment to move: only the wait is lost.
		defer context.AfterFunc(run.r.accepting, run.handOverIfSafe)()
		if answer, err = h.answer(ctx, n); err != nil && run.ctx.Err() == nil {
			go h.write(run.ctx, taskstore.Withdraw{By: h.lease, Questions: []int{n}}) //nolint:errcheck // it ends with the run
		}
		return err
	})
	if err == nil && replayed {
		err = j.inTurn(ctx, h, func() error { return j.withdrawUnused(ctx, h) })
	}
	return answer, err
}

func (run *Run) handOverIfSafe() {
	if run.Hold().Task().Rerunnable {
		_ = run.interrupt() // failing that, the lease runs out
	}
}

func (run *Run) questions() *Journal {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.journal == nil {
		run.journal = NewJournal()
	}
	return run.journal
}

// bind returns a context that also ends with the run, whichever a handler passed.
func (run *Run) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(run.ctx, cancel)
	return ctx, func() { unhook(); cancel() }
}
