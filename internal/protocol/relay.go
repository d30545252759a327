package protocol

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	// pollingGrace is how long a client that has been shown input_required has to call
	// tasks/result, before a poll of its has the question sent on the session's stream.
	pollingGrace = time.Second
	// maxPolledTries stops a client that refuses a question from being asked at every poll.
	maxPolledTries = 3
	// forgetPollsAfter is how long a task's polls are remembered after the last. A client that
	// turns to tasks/result never polls again, so no poll shows that its questions have closed.
	forgetPollsAfter = time.Hour
)

var errNoStream = errors.New("the session has no stream open")

// A relay is one question on its way to a client before 2026-07-28, as a request of the
// server's own, and the answer on its way to the store. It may outlast the request that
// started it.
type relay struct {
	request  context.Context                 // the one whose stream it was sent on; nil for the session's
	lent     atomic.Pointer[execute.Request] // what a parked task resumes with
	withdraw context.CancelFunc
	done     chan struct{}
	err      error // set before done; nil if the question has closed
}

// relays are those of one connection, which has at most one for each question, so that
// nobody is asked the same thing twice at once.
type relays struct {
	mu     sync.Mutex
	open   map[questionID]*relay
	polled map[string]*polledTask // by ID, while polls show it with questions
	swept  time.Time              // when polled was last cleared of old entries
}

type questionID struct {
	task string
	n    int
}

// A polledTask is a task that a poll has shown to be waiting for answers.
type polledTask struct {
	asked int       // its count of questions then
	since time.Time // the first poll that showed that count
	last  time.Time // the latest poll
	tries map[int]int
}

// notePoll records a poll of t, and returns nil if t has no open questions. The caller holds the lock.
func (rs *relays) notePoll(t *taskstore.Task) *polledTask {
	if len(t.Open) == 0 {
		delete(rs.polled, t.ID)
		return nil
	}
	now, p := time.Now(), rs.polled[t.ID]
	if p == nil || p.asked != t.Asked {
		if rs.polled == nil {
			rs.polled = map[string]*polledTask{}
		}
		p = &polledTask{asked: t.Asked, since: now, tries: map[int]int{}}
		rs.polled[t.ID] = p
	}
	p.last = now
	if now.Sub(rs.swept) >= forgetPollsAfter {
		maps.DeleteFunc(rs.polled, func(_ string, old *polledTask) bool { return now.Sub(old.last) >= forgetPollsAfter })
		rs.swept = now
	}
	return p
}

// A streamContext has the SDK write to a request's stream while that is open, and to the
// session's stream otherwise. The SDK tells which from the context's values.
type streamContext struct {
	context.Context                 // has no values
	request         context.Context // nil if there is none
}

func isOpen(request context.Context) bool { return request != nil && request.Err() == nil }

func (c streamContext) Value(key any) any {
	if isOpen(c.request) {
		return context.WithoutCancel(c.request).Value(key)
	}
	return c.Context.Value(key)
}

// askPollingClient relays the questions of t to a client that goes on polling, where the
// protocol would have it call tasks/result. VS Code and FastMCP 3 call that only once the
// task has ended.
func (q *request) askPollingClient(ctx context.Context, t *taskstore.Task) {
	if q.unreachable() {
		return
	}
	rs := &q.conn.relays
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if p := rs.notePoll(t); p != nil && time.Since(p.since) >= pollingGrace && q.conn.hasStream() {
		f := follower{request: q, until: q.closing, related: true}
		for _, n := range t.Open {
			if f.joinRelay(t, n) == nil && p.tries[n] < maxPolledTries {
				p.tries[n]++
				f.startRelay(ctx, nil, t, n)
			}
		}
	}
}

// ask has question n put to the client, on the stream of request unless it has been put
// already. It returns once the question has closed, its own relay has failed, or ctx has ended.
func (f follower) ask(ctx, request context.Context, t *taskstore.Task, n int) error {
	for ctx.Err() == nil {
		f.conn.relays.mu.Lock()
		r := f.joinRelay(t, n)
		own := r == nil
		if own {
			r = f.startRelay(request, request, t, n)
		}
		f.conn.relays.mu.Unlock()

		select {
		case <-r.done:
			if errors.Is(r.err, context.Canceled) && own {
				<-ctx.Done() // what ended the relay ends the follower too, with its own cause
			} else if own || r.err == nil {
				return r.err
			}
		case <-ctx.Done():
			// A client that gets its handle has had the question, and may yet answer it.
			// One that has hung up may never have seen it.
			if own && !errors.Is(context.Cause(ctx), errStillRunning) {
				r.withdraw()
				<-r.done
			}
		}
	}
	return nil
}

// joinRelay returns the question's relay, or nil. If that has no request of its own, it takes
// this one's values, whose token is the newest. The caller holds the lock of the relays.
func (f follower) joinRelay(t *taskstore.Task, n int) *relay {
	r := f.conn.relays.open[questionID{t.ID, n}]
	if r != nil && !isOpen(r.request) {
		r.lent.Store(f.lent())
	}
	return r
}

// startRelay sends the question on the stream of request or, if that is nil, the session's.
// The caller holds the lock of the relays.
func (f follower) startRelay(values, request context.Context, t *taskstore.Task, n int) *relay {
	ctx, withdraw := context.WithCancel(context.WithoutCancel(values))
	// The SDK closes a session by waiting for its calls, so they must end with it.
	unhookSession, unhookUntil := context.AfterFunc(f.conn.alive(), withdraw), context.AfterFunc(f.until, withdraw)
	r := &relay{request: request, withdraw: withdraw, done: make(chan struct{})}
	r.lent.Store(f.lent())
	rs, id := &f.conn.relays, questionID{t.ID, n}
	if rs.open == nil {
		rs.open = map[questionID]*relay{}
	}
	rs.open[id] = r
	go func() {
		r.err = f.relay(ctx, r, t, n)
		if r.err != nil && ctx.Err() == nil && !isOpen(r.request) { // so no response will tell of it
			f.logUnanswered(t, r.err)
		}
		unhookSession()
		unhookUntil()
		withdraw()
		rs.mu.Lock()
		delete(rs.open, id)
		rs.mu.Unlock()
		close(r.done)
	}()
	return r
}

// relay puts question n to the client and stores its answer, or withdraws it if it closes first.
func (f follower) relay(ctx context.Context, r *relay, t *taskstore.Task, n int) error {
	tasks := f.Service.Of(f.owner)
	if t.Hidden {
		tasks = tasks.Hidden()
	}
	// t may have been read just before an earlier relay stored its answer.
	t, err := tasks.Get(ctx, t.ID)
	if err != nil || !slices.Contains(t.Open, n) {
		return err
	}
	key := wire.QuestionKey(n)
	stored, err := tasks.Questions(ctx, t, []int{n})
	if err != nil {
		return err
	}
	question, err := wire.DecodeQuestion(stored[key])
	if err != nil {
		return err
	}
	if params := question.(mcp.Params); f.related {
		params.SetMeta(wire.WithMeta(params.GetMeta(), wire.MetaRelatedTask, wire.Related(t.ID)))
	}

	open, closed := context.WithCancel(context.Background())
	defer closed()
	go func() {
		defer closed()
		for t := range f.Service.Follow(ctx, t) {
			if !slices.Contains(t.Open, n) {
				return
			}
		}
	}()
	answer, err := f.put(streamContext{open, r.request}, question)
	switch {
	case err == nil:
		// The person has answered: that is kept even if the client now hangs up.
		return tasks.Answer(context.WithoutCancel(ctx), t, map[string]json.RawMessage{key: answer}, r.lent.Load())
	case open.Err() != nil:
		return ctx.Err()
	}
	return wire.InvalidParams("the task's question got no valid answer, and stays open: %.600s", err.Error())
}

func (f follower) put(stream streamContext, question mcp.InputRequest) (answer []byte, err error) {
	// This may not be the client that the question was checked against.
	if err := wire.CheckDeclared(f.describeClient().Capabilities, question); err != nil {
		return nil, err
	}
	if !isOpen(stream.request) && !f.conn.hasStream() {
		return nil, errNoStream // an event store would take it, and nobody might ever read it
	}
	return shim.Ask(stream, f.session, question)
}

// logUnanswered leaves out what was wrong with an answer, since that may quote it.
// forClient logs any fault of the server's own.
func (f follower) logUnanswered(t *taskstore.Task, err error) {
	if !errors.Is(err, taskstore.ErrNotFound) {
		_ = f.forClient(err)
		f.Service.Executor().Logger.Warn("mcptasks: a client gave no valid answer to a question, which stays open", "task", t.ID, "tool", t.Tool)
	}
}
