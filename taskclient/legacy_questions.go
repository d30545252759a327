package taskclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// resendWait is how long a server gets to send a question again to a new waiter,
// before the copy that an earlier waiter left unanswered is asked.
const resendWait = time.Second

// A legacyAsker is the asker for 2025-11-25, where a server sends a task's questions
// while a tasks/result request is open. The legacyAsker opens one at the first
// question, and keeps it to the end: closing it could cut off the next.
type legacyAsker struct {
	f       *follower
	waiting context.Context // ends when the follower stops

	mu           sync.Mutex
	requesting   bool // a tasks/result request is open
	endedAt      time.Time
	refusedSince time.Time // when requests began to end at once, with no question
	lastErr      error
}

func (a *legacyAsker) expectsChange(*Task) bool { return true }

func (a *legacyAsker) see(ctx context.Context, t *Task) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t.Status == InputRequired {
		a.f.s.pending.wake(t.Handle.TaskID)
	}
	if t.Status != InputRequired || a.requesting || a.f.receivedAt.Before(a.endedAt) {
		return nil
	}
	if !a.refusedSince.IsZero() && a.endedAt.Sub(a.refusedSince) > a.f.s.opts.RequestTimeout {
		return errors.Join(fmt.Errorf("%w: the server wants input and does not send its question", ErrUnanswered), a.lastErr)
	}
	a.requesting = true
	go func() {
		began := time.Now()
		_, err := a.f.s.send(ctx, wire.MethodResult, shim.TaskParams{TaskID: a.f.handle.TaskID})
		a.f.s.pending.each(a.f.handle.TaskID, func(q *pendingQuestion) { q.mayBeResent.Store(true) })
		a.ended(began, err)
	}()
	return nil
}

func (a *legacyAsker) ended(began time.Time, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requesting, a.endedAt, a.lastErr = false, time.Now(), err
	switch {
	case a.endedAt.Sub(began) > time.Second:
		a.refusedSince = time.Time{}
	case a.refusedSince.IsZero():
		a.refusedSince = began
	default:
		return // wait for the next poll, or polls and requests would alternate in a tight loop
	}
	a.f.inbox.putPoll()
}

// waiter returns the follower that is answering a task's questions, and a context
// that ends when it stops. Both are nil if there is none.
func (s *Session) waiter(taskID string) (f *follower, waiting context.Context) {
	s.subs.each(taskID, func(other *follower) {
		if a, ok := other.asker.(*legacyAsker); ok && f == nil && a.waiting.Err() == nil {
			f, waiting = other, a.waiting
		}
	})
	return f, waiting
}

// answerLegacy runs the handler of a question from a 2025-11-25 server.
//
// A task's question never gets an error for a reply, since a server would fail the
// task or go on with a default answer. If its handler fails or its caller stops
// waiting, the request stays open, and the next caller to wait for the task is asked.
func (s *Session) answerLegacy(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	// A later HTTP session cannot carry the answer.
	httpSession := s.conn.SessionOf(req.GetID())
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	defer context.AfterFunc(httpSession, cancel)()

	ask := func(ctx context.Context) (mcp.Result, error) { return next(ctx, method, req) }
	var (
		res    mcp.Result
		err    error
		taskID string
	)
	if mcp.HasParams(req) {
		taskID = wire.RelatedTaskID(req.GetParams().GetMeta())
	}
	if taskID == "" {
		res, err = ask(ctx)
	} else {
		res, err = s.askUntilAnswered(ctx, taskID, questionText(method, req.GetParams()), ask)
	}
	if ctx.Err() != nil || s.open.Err() != nil || httpSession.Err() != nil {
		return nil, shim.ErrNoReply
	}
	return res, err
}

// questionText is the same for two copies of one question.
func questionText(method string, params mcp.Params) string {
	data, _ := json.Marshal(params) // they were decoded from JSON
	return method + string(data)
}

func (s *Session) askUntilAnswered(ctx context.Context, taskID, text string, ask func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
	q := s.pending.join(taskID, text)
	defer s.pending.leave(q)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(q.open, cancel)()

	// The first time, the handler runs even if nobody is waiting for the task.
	f, waiting := s.waiter(taskID)
	for {
		if q.asking.Lock(ctx) == nil {
			if ctx.Err() == nil && q.open.Err() == nil {
				s.askOnce(ctx, q, f, waiting, ask)
			}
			q.asking.Unlock()
		}
		for f = nil; f == nil; f, waiting = s.waiter(taskID) {
			if !chans.Await(ctx, q.wake) || !chans.Sleep(ctx, resendWait) {
				if answer := q.answer.Load(); answer != nil {
					return *answer, nil
				}
				return nil, shim.ErrNoReply
			}
		}
	}
}

// askOnce runs the handler for as long as f is waiting. f may be nil.
func (s *Session) askOnce(ctx context.Context, q *pendingQuestion, f *follower, waiting context.Context, ask func(context.Context) (mcp.Result, error)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if f == nil {
		waiting = ctx
	}
	if waiting.Err() != nil {
		return
	}
	defer context.AfterFunc(waiting, cancel)()
	q.mayBeResent.Store(false)
	res, err := ask(ctx)
	interrupted := ctx.Err() != nil || waiting.Err() != nil
	if err == nil && !interrupted {
		q.answer.Store(&res)
		q.close()
		return
	}
	q.mayBeResent.Store(true)
	if f != nil && !interrupted {
		f.inbox.putError(unanswered(err))
	}
}

// A pendingQuestion is a task's question that has had no reply. Some servers send it
// again for each tasks/result request and some never do, so it may stand for several
// requests. They all get its one answer.
type pendingQuestion struct {
	taskID, text string
	requests     int // guarded by pendingQuestions.mu

	asking      chans.Mutex
	mayBeResent atomic.Bool   // otherwise a request with the same text is a second question
	wake        chan struct{} // a caller is waiting for the task
	answer      atomic.Pointer[mcp.Result]
	open        context.Context // ends at the answer, or when the task ends
	close       context.CancelFunc
}

type pendingQuestions struct {
	mu     sync.Mutex
	byTask map[string][]*pendingQuestion
}

// join returns the question that a request repeats, or else a new one.
func (p *pendingQuestions) join(taskID, text string) *pendingQuestion {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.byTask[taskID] {
		if q.text == text && q.open.Err() == nil && q.mayBeResent.CompareAndSwap(true, false) {
			q.requests++
			return q
		}
	}
	q := &pendingQuestion{taskID: taskID, text: text, requests: 1, wake: make(chan struct{}, 1)}
	q.open, q.close = context.WithCancel(context.Background())
	if p.byTask == nil {
		p.byTask = make(map[string][]*pendingQuestion)
	}
	p.byTask[taskID] = append(p.byTask[taskID], q)
	return q
}

func (p *pendingQuestions) leave(q *pendingQuestion) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q.requests--; q.requests > 0 {
		return
	}
	q.close()
	p.byTask[q.taskID] = slices.DeleteFunc(p.byTask[q.taskID], func(other *pendingQuestion) bool { return other == q })
	if len(p.byTask[q.taskID]) == 0 {
		delete(p.byTask, q.taskID)
	}
}

func (p *pendingQuestions) each(taskID string, do func(*pendingQuestion)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.byTask[taskID] {
		do(q)
	}
}

// wake has the unanswered questions of a task asked again.
func (p *pendingQuestions) wake(taskID string) {
	p.each(taskID, func(q *pendingQuestion) { chans.Nudge(q.wake) })
}

// drop forgets the questions of a task that has ended.
func (p *pendingQuestions) drop(taskID string) {
	p.each(taskID, func(q *pendingQuestion) { q.close() })
}
