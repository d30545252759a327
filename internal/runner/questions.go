package runner

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Questions matches the questions that work asks with those that the task has had since
// it was last parked, by content and in order, each once. So nobody is asked twice, and no
// answer serves a question that differs from its own. Those of earlier rounds are in the
// journal.
type Questions struct {
	matching chans.Mutex // held across reads and writes of the store
	seen     int         // questions up to this number have been looked at

	mu      sync.Mutex
	earlier map[string][]int // by digest: those that nothing has matched yet
	skipped map[int]bool     // they were asked in tries that have been replayed
}

// NewQuestions returns them for one execution of a piece of work.
func NewQuestions() *Questions {
	return &Questions{earlier: map[string][]int{}, skipped: map[int]bool{}}
}

// Ask returns the answer to question, asking it if need be. If ctx ends first,
// the question stays open, and the next Ask of the same takes it up.
func (q *Questions) Ask(ctx context.Context, w *Writer, question []byte) ([]byte, error) {
	n, _, err := q.open(ctx, w, question, false)
	if err != nil {
		return nil, err
	}
	var answer []byte
	if err = w.awaitClosed(ctx, n); err == nil {
		answer, err = w.answer(ctx, n)
	}
	if err != nil {
		q.putBack(record.Digest(question), n)
	}
	return answer, err
}

// open returns the number of an earlier question that matches, or of a new one.
func (q *Questions) open(ctx context.Context, w *Writer, question []byte, withdrawRest bool) (n int, askedBefore bool, _ error) {
	if err := q.matching.Lock(ctx); err != nil {
		return 0, false, err
	}
	defer q.matching.Unlock()
	for {
		n, err := q.match(ctx, w, record.Digest(question))
		if n > 0 || err != nil {
			return n, true, err
		}
		if withdrawRest {
			if err := q.withdrawUnused(ctx, w); err != nil {
				return 0, false, err
			}
		}
		n = q.seen + 1
		if err = w.write(ctx, taskstore.Ask{By: w.holder, Number: n, Question: question}); err == nil {
			q.seen = n
		}
		if !errors.Is(err, taskstore.ErrConflict) {
			return n, false, err
		}
		// The number is taken, perhaps by this very write if its reply was lost.
		if _, err := w.confirm(ctx); err != nil {
			return 0, false, err
		}
	}
}

// match returns the first earlier question with that digest that is open or answered, or 0.
func (q *Questions) match(ctx context.Context, w *Writer, digest string) (int, error) {
	t := w.Task()
	q.seen = max(q.seen, t.RoundStart)
	err := EachPart(ctx, w.Parts, taskstore.QuestionPart, q.seen+1, t.Asked, func(n int, question []byte) error {
		q.mu.Lock()
		defer q.mu.Unlock()
		digest := record.Digest(question)
		q.earlier[digest], q.seen = append(q.earlier[digest], n), n
		return nil
	})
	if err != nil {
		return 0, err
	}
	for n := q.take(digest); n > 0; n = q.take(digest) {
		if slices.Contains(w.Task().Open, n) {
			return n, nil
		}
		if _, err := w.answer(ctx, n); err == nil {
			return n, nil
		} else if !errors.Is(err, ErrWithdrawn) {
			q.putBack(digest, n)
			return 0, err
		}
	}
	return 0, nil
}

func (q *Questions) take(digest string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	numbers := q.earlier[digest]
	i := slices.IndexFunc(numbers, func(n int) bool { return !q.skipped[n] })
	if i < 0 {
		return 0
	}
	n := numbers[i]
	q.earlier[digest] = slices.Delete(numbers, i, i+1)
	return n
}

func (q *Questions) putBack(digest string, n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.earlier[digest] = slices.Insert(q.earlier[digest], 0, n)
}

func (q *Questions) skip(numbers []int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, n := range numbers {
		q.skipped[n] = true
	}
}

// withdrawUnused closes the questions that an earlier run left open, and nothing has matched.
func (q *Questions) withdrawUnused(ctx context.Context, w *Writer) error {
	if len(w.Task().Open) == 0 {
		return nil
	}
	var unused []int
	q.mu.Lock()
	for _, numbers := range q.earlier {
		unused = append(unused, numbers...)
	}
	q.mu.Unlock()
	return w.withdraw(ctx, unused)
}

// withdraw closes those of the questions that are open.
func (w *Writer) withdraw(ctx context.Context, numbers []int) error {
	open := slices.DeleteFunc(slices.Clone(w.Task().Open), func(n int) bool { return !slices.Contains(numbers, n) })
	if len(open) == 0 {
		return nil
	}
	return w.write(ctx, taskstore.Withdraw{By: w.holder, Questions: open})
}

func (w *Writer) awaitClosed(ctx context.Context, n int) error {
	return w.await(ctx, func(t *taskstore.Task) bool { return !slices.Contains(t.Open, n) })
}

// answer returns the answer to question n, which has closed.
func (w *Writer) answer(ctx context.Context, n int) ([]byte, error) {
	if answer, ok := w.Task().Answered[n]; ok {
		return answer, nil
	}
	name := taskstore.AnswerPart(n)
	parts, err := w.Parts(ctx, name)
	if answer, answered := parts[name]; answered || err != nil {
		return answer, err
	}
	if t := w.Task(); !w.holder.Holds(t) {
		return nil, WhyStopped(t)
	}
	return nil, ErrWithdrawn
}
