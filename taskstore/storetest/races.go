package storetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/anishathalye/porcupine"

	"github.com/mcptasks/mcptasks/taskstore"
)

// atOnce calls do in n goroutines that start together, and waits for them.
func atOnce(n int, do func(i int)) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			<-start
			do(i)
		})
	}
	close(start)
	wg.Wait()
}

func checkRacingClaims(s *suite) {
	for range 5 {
		t := s.create(queued)
		won := s.race(8, taskstore.ErrConflict, func(i int) (*task, error) {
			return s.either(i).Update(s.ctx, s.all, t.ID, taskstore.Claim{By: taskstore.Holder{Node: s.node(fmt.Sprint(i)), Attempt: 1}})
		})
		equal(s, "the claims that won", won, []*task{s.get(t)})
	}
}

// A call is one racer's operation. text is the payload, and differs for each.
type call struct {
	kind     callKind
	question int
	text     string
}

type callKind string

const (
	callGet      callKind = "get"
	callRead     callKind = "read answer"
	callAnswer   callKind = "answer"
	callCancel   callKind = "cancel"
	callComplete callKind = "complete"
)

const racedQuestions = 2

// A reply is what a call observed.
type reply struct {
	refused  bool
	status   taskstore.Status
	revision int64
	text     string
}

// A modelTask is a task as the linearizability checker models it. Its step method restates the
// rules, so that a mistake in taskstore.Apply is not repeated here.
type modelTask struct {
	status   taskstore.Status
	revision int64
	answers  [racedQuestions]string
	outcome  string
}

func (r modelTask) step(c call) (modelTask, reply) {
	switch {
	case c.kind == callGet:
		return r, reply{status: r.status, revision: r.revision, text: r.outcome}
	case c.kind == callRead:
		return r, reply{text: r.answers[c.question-1]}
	case r.status != taskstore.Working && r.status != taskstore.InputRequired:
		return r, reply{refused: true}
	case c.kind == callCancel:
		r.status = taskstore.Cancelled
	case c.kind == callComplete:
		r.status, r.outcome = taskstore.Completed, c.text
	case r.answers[c.question-1] != "":
		return r, reply{status: r.status, revision: r.revision}
	default:
		if r.answers[c.question-1] = c.text; r.answers[0] != "" && r.answers[1] != "" {
			r.status = taskstore.Working
		}
	}
	r.revision++
	return r, reply{status: r.status, revision: r.revision}
}

func (s *suite) send(store taskstore.TaskStore, t *task, c call) (reply, error) {
	var got *task
	var err error
	switch c.kind {
	case callRead:
		parts, err := store.Parts(s.ctx, t, taskstore.AnswerPart(c.question))
		return reply{text: string(parts[taskstore.AnswerPart(c.question)])}, err
	case callGet:
		got, err = store.Get(s.ctx, s.mine, t.ID)
	case callAnswer:
		got, err = store.Update(s.ctx, s.mine, t.ID, taskstore.Answer{Answers: map[int][]byte{c.question: []byte(c.text)}})
	case callCancel:
		got, err = store.Update(s.ctx, s.mine, t.ID, taskstore.Cancel{})
	case callComplete:
		got, err = store.Update(s.ctx, s.all, t.ID, taskstore.Complete{By: t.Holder(), Result: []byte(c.text)})
	}
	if errors.Is(err, taskstore.ErrFinished) {
		return reply{refused: true}, nil
	}
	if err != nil {
		return reply{}, err
	}
	return reply{status: got.Status, revision: got.Revision, text: string(got.Outcome)}, nil
}

func checkLinearizable(s *suite) {
	const rounds, racers = 25, 6
	random := rand.New(rand.NewPCG(1, 2))
	writes := []callKind{callAnswer, callAnswer, callAnswer, callAnswer, callCancel, callComplete}
	for range rounds {
		t := s.create()
		for n := range racedQuestions {
			t = s.update(t, taskstore.Ask{By: t.Holder(), Number: n + 1})
		}
		scripts := make([][]call, racers)
		for i := range scripts {
			question := 1 + random.IntN(racedQuestions)
			for j, kind := range []callKind{writes[random.IntN(len(writes))], callGet, writes[random.IntN(len(writes))], callRead, callGet} {
				scripts[i] = append(scripts[i], call{kind, question, fmt.Sprint(i, "/", j)})
			}
		}
		model := porcupine.Model{
			Init: func() any { return modelTask{status: t.Status, revision: t.Revision} },
			Step: func(state, input, output any) (bool, any) {
				next, want := state.(modelTask).step(input.(call))
				return output == want, next
			},
		}
		if history := s.runScripts(t, scripts); !porcupine.CheckOperations(model, history) {
			s.failf("no order of these calls explains their replies: %+v", history)
		}
	}
}

// runScripts runs the scripts at once, each in its order, and returns every call with its reply.
func (s *suite) runScripts(t *task, scripts [][]call) (history []porcupine.Operation) {
	var (
		clock    atomic.Int64
		mu       sync.Mutex
		failures error
	)
	atOnce(len(scripts), func(i int) {
		for _, c := range scripts[i] {
			began := clock.Add(1)
			got, err := s.send(s.either(i), t, c)
			op := porcupine.Operation{ClientId: i, Input: c, Call: began, Output: got, Return: clock.Add(1)}
			mu.Lock()
			history, failures = append(history, op), errors.Join(failures, err)
			mu.Unlock()
		}
	})
	s.expect("racing calls", failures, nil)
	return history
}
