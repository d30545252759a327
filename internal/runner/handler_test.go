package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A request says whose request a run has.
type request string

const (
	withRequest request = "with its request"
	withAnswer  request = "with the answer's request"
	withNothing request = "with no request"
)

// A handler is one run of a tool, which does as the script says. It returns when it is
// told to, or once its context has ended and all that it began has returned.
type handler struct {
	n    *node
	task string
	run  *runner.Run
	ctx  context.Context
	pass *runner.Pass

	busy    sync.WaitGroup
	held    sync.Map // step name to heldStep
	returns chan func(taskstore.Holder) taskstore.Change
}

type heldStep struct {
	ctx     context.Context
	release chan struct{}
}

func (n *node) handle(task string, run *runner.Run, with request) {
	if !run.Begin() {
		run.Finish(nil, nil)
		return
	}
	ctx, cancel := context.WithCancel(run.Context())
	defer cancel()
	defer context.AfterFunc(n.s.t.Context(), cancel)()
	h := &handler{n: n, task: task, run: run, ctx: ctx, returns: make(chan func(taskstore.Holder) taskstore.Change, 1)}
	h.newPass()
	n.s.mu.Lock()
	n.s.handlers[task] = append(n.s.handlers[task], h)
	n.s.mu.Unlock()
	n.note(task, "starts %s", with)

	next, last := n.preparer(with), complete
	if with == withNothing {
		next = nil
	}
	select {
	case last = <-h.returns:
	case <-ctx.Done():
		h.busy.Wait()
		n.note(task, "stops: %v", context.Cause(ctx))
	}
	run.Finish(last, next)
}

func complete(by taskstore.Holder) taskstore.Change { return taskstore.Complete{By: by} }

func (h *handler) newPass() {
	h.pass = h.run.NewPass(runner.PassOptions{
		InMemory: true, MaxFailure: 1 << 20, Explain: func(_ context.Context, err error) error { return err },
	})
}

func (s *scenario) handler(a arguments) *handler {
	on := a.text("on", "")
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range slices.Backward(s.handlers[a.words[0]]) {
		if (on == "" || on == h.n.name) && h.ctx.Err() == nil {
			return h
		}
	}
	s.t.Fatalf("%s has no handler running", a.words[0])
	return nil
}

func (s *scenario) heldStep(h *handler, name string) heldStep {
	step, ok := h.held.Load(name)
	if !ok {
		s.t.Fatalf("step %s of %s is not held", name, h.task)
	}
	return step.(heldStep)
}

func (s *scenario) contextFor(h *handler, a arguments) context.Context {
	if outer := a.text("inside", ""); outer != "" {
		return s.heldStep(h, outer).ctx
	}
	return h.ctx
}

func (s *scenario) step(a arguments) {
	h, name := s.handler(a), a.words[1]
	ctx, fails, size, held := s.contextFor(h, a), a.flag("fails"), a.number("size", "0"), a.flag("held")
	h.busy.Go(func() {
		how := "does not run, and"
		value, err := h.pass.Step(ctx, name, func(ctx context.Context, _ string) ([]byte, error) {
			if how = "runs, and"; held {
				step := heldStep{ctx, make(chan struct{})}
				h.held.Store(name, step)
				h.n.note(h.task, "step %s begins", name)
				if how = "ends, and"; !chans.Await(ctx, step.release) {
					return nil, ctx.Err()
				}
			}
			if fails {
				return nil, errors.New("broke on " + h.n.name)
			}
			return fmt.Appendf(nil, `"made on %s%s"`, h.n.name, strings.Repeat(".", size)), nil
		})
		h.n.note(h.task, "step %s %s %s", name, how, outcomeOf(value, err))
	})
}

func (s *scenario) release(a arguments) { close(s.heldStep(s.handler(a), a.words[1]).release) }

func (s *scenario) ask(a arguments) {
	h := s.handler(a)
	ctx, cancel := context.WithTimeout(s.contextFor(h, a), a.duration("timeout", "1h"))
	h.busy.Go(func() {
		defer cancel()
		answer, err := h.pass.Ask(ctx, []byte(a.words[1]), nil)
		h.n.note(h.task, "question %s %s", a.words[1], outcomeOf(answer, err))
	})
}

func (s *scenario) await(a arguments) {
	h := s.handler(a)
	h.busy.Go(func() {
		h.n.note(h.task, "signal %s %s", a.words[1], outcomeOf(h.pass.Await(h.ctx, a.words[1], time.Minute)))
	})
}

// do notes only an error.
func (h *handler) do(what string, action func() error) {
	h.busy.Go(func() {
		if err := action(); err != nil {
			h.n.note(h.task, "%s fails: %v", what, err)
		}
	})
}

func (s *scenario) promote(a arguments) {
	h := s.handler(a)
	h.do("the promotion", h.run.Promote)
}

func (s *scenario) handOff(a arguments) {
	h := s.handler(a)
	h.do("the hand-off", func() error {
		return h.pass.HandOff(h.ctx, func(string, string) error {
			h.n.note(h.task, "enqueues")
			return nil
		})
	})
}

// endRound does what comes between two rounds, and then calls next.
func (h *handler) endRound(next func()) {
	h.do("the end of the round", func() error {
		defer next()
		h.pass.Returned()
		return h.pass.EndRound()
	})
}

func (s *scenario) again(a arguments) {
	h := s.handler(a)
	h.endRound(h.newPass)
}

func (h *handler) parkWith(park taskstore.Park) {
	h.endRound(func() {
		h.returns <- func(by taskstore.Holder) taskstore.Change {
			park.By = by
			return park
		}
	})
}

func (s *scenario) park(a arguments) {
	s.handler(a).parkWith(taskstore.Park{Questions: [][]byte{[]byte("parked")}})
}

func (s *scenario) pause(a arguments) {
	s.handler(a).parkWith(taskstore.Park{Delay: a.duration("for", "")})
}

func (s *scenario) finish(a arguments) {
	h := s.handler(a)
	h.busy.Go(func() {
		h.pass.Returned()
		h.returns <- complete
	})
}
