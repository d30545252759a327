package taskclient

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// pushedPoll is the poll interval of a task whose changes are pushed. It finds
// a stream that has died in silence.
const pushedPoll = 30 * time.Second

// A follower tracks one task for one caller, on the caller's goroutine.
type follower struct {
	s          *Session
	handle     Handle
	inbox      inbox
	asker      asker // nil for a watch
	standingBy bool  // another follower has the questions

	state     *wire.ReceivedTask // the latest from the server
	task      *Task              // the latest view of it
	due       time.Time          // the next poll
	heardAt   time.Time          // when state came
	updatedAt time.Time
	keptUntil time.Time
	outage    outage
}

// An asker gets a task's questions answered.
type asker interface {
	// see is given each state of the task, at least once. It does not block.
	see(ctx context.Context, t *Task) error
	// expectsChange reports whether the task should be polled even if it is pushed.
	expectsChange(t *Task) bool
}

func (s *Session) newFollower(h Handle) *follower {
	return &follower{s: s, handle: h, keptUntil: h.KeptUntil, inbox: inbox{ready: make(chan struct{}, 1)}}
}

// wait follows the task to its outcome, and answers its questions.
func (f *follower) wait(ctx context.Context, seed *wire.ReceivedTask, onChange func(*Task)) (*mcp.CallToolResult, error) {
	if f.s.generation == legacyTasks {
		f.asker = &relay{f: f}
	} else {
		f.asker = &questions{f: f}
	}
	err := f.s.about(ctx, f.handle, func(ctx context.Context) error {
		return f.follow(ctx, seed, func(t *Task) bool {
			onChange(t)
			return true
		})
	})
	if err != nil {
		return nil, err
	}
	return f.task.Result, f.task.Err()
}

// follow yields each change until the task is done or yield returns false.
// The seed, if there is one, is the state in which the task was created.
func (f *follower) follow(ctx context.Context, seed *wire.ReceivedTask, yield func(*Task) bool) error {
	f.s.hub.join(f)
	defer f.s.hub.leave(f)
	if seed != nil && Status(seed.Status) == Working { // any other seed lacks its questions or outcome
		if err := f.absorb(ctx, seed); err != nil || !yield(f.task) {
			return err
		}
	}
	for f.task == nil || !f.task.Done() {
		before := f.task
		if err := f.advance(ctx); err != nil {
			return err
		}
		if differ(before, f.task) && !yield(f.task) {
			return nil
		}
	}
	return nil
}

// advance waits for one piece of news, or polls when that is due.
func (f *follower) advance(ctx context.Context) error {
	if err := f.seeToQuestions(ctx); err != nil {
		return err
	}
	var (
		slot  slots // a push can still overtake a poll that waits for a slot
		timer <-chan time.Time
	)
	if wait := time.Until(f.due); wait > 0 {
		timer = time.After(wait)
	} else {
		slot = f.s.requests
	}
	for {
		select {
		case <-ctx.Done():
			return whyEnded(ctx)
		case <-timer:
			slot = f.s.requests
		case <-f.inbox.ready:
			return f.read(ctx, f.inbox.take())
		case slot <- struct{}{}:
			state, err := f.s.poll(ctx, f.handle.TaskID, f.keptUntil)
			slot.release()
			if err == nil {
				f.outage = outage{}
				return f.absorb(ctx, state)
			}
			pause, err := f.outage.pause(err, f.s.opts.RetryFor)
			if err != nil {
				return err
			}
			f.due, slot, timer = time.Now().Add(pause), nil, time.After(pause)
		}
	}
}

// seeToQuestions shows the task to the asker, if it is this follower's turn.
func (f *follower) seeToQuestions(ctx context.Context) error {
	switch {
	case f.asker == nil:
	case !f.s.hub.asks(f):
		f.standingBy = true
	case f.standingBy:
		// The follower before may have answered what this one last saw.
		f.standingBy, f.heardAt, f.due = false, time.Time{}, time.Time{}
	case !f.heardAt.IsZero():
		return f.asker.see(ctx, f.task)
	}
	return nil
}

func (f *follower) read(ctx context.Context, got news) error {
	if ctx.Err() != nil {
		return whyEnded(ctx) // before got.err: a handler fails when its caller leaves
	}
	if got.note != nil && f.task != nil {
		f.absorbNote(got.note)
	}
	if got.state != nil {
		if f.s.generation == extensionTasks && lacksDetail(got.state) {
			got.poll = true
		} else if err := f.absorb(ctx, got.state); err != nil {
			return err
		}
	}
	if got.poll {
		f.due = time.Time{}
	}
	if f.task != nil && f.task.Done() {
		return nil
	}
	return got.err
}

// lacksDetail reports whether a notification left out what tasks/get would give.
func lacksDetail(state *wire.ReceivedTask) bool {
	status := Status(state.Status)
	return status == Completed && state.Result == nil || status == InputRequired && state.InputRequests == nil
}

// absorb takes in a state from the server, and sets the time of the next poll.
func (f *follower) absorb(ctx context.Context, state *wire.ReceivedTask) error {
	stale := state.UpdatedAt.Before(f.updatedAt)
	f.updatedAt = state.UpdatedAt.Time
	if stale && !Status(state.Status).final() {
		// A poll and a push have crossed, or the server's clock has gone back.
		// The next poll is believed either way.
		f.due = time.Now().Add(state.PollInterval())
		return nil
	}
	task, err := f.s.resolve(ctx, f.handle, state)
	if err != nil {
		return err
	}
	if _, ok := state.Progress(); !ok && f.task != nil {
		// Keep what progress notifications have said.
		task.Progress, task.Total = f.task.Progress, f.task.Total
		if state.Message == f.state.Message && task.Status == f.task.Status {
			task.Message = f.task.Message
		}
	}
	f.state, f.task, f.heardAt, f.keptUntil = state, task, time.Now(), state.ExpiresAt()

	wait := state.PollInterval()
	if !task.Done() && f.s.hub.subscribe(f) && (f.asker == nil || !f.asker.expectsChange(task)) {
		wait = pushedPoll
	}
	f.due = time.Now().Add(wait)
	return nil
}

// absorbNote takes in a progress notification, unless the states say it all.
func (f *follower) absorbNote(note *mcp.ProgressNotificationParams) {
	if _, ok := f.state.Progress(); ok {
		return
	}
	task := *f.task
	task.Progress, task.Total, task.Message = note.Progress, note.Total, cmp.Or(note.Message, task.Message)
	f.task = &task
}

func differ(a, b *Task) bool {
	if a == nil || b == nil {
		return a != b
	}
	sameKeys := maps.EqualFunc(a.Questions, b.Questions, func(_, _ mcp.InputRequest) bool { return true })
	return !sameKeys || a.Status != b.Status || a.Message != b.Message || a.Progress != b.Progress || a.Total != b.Total
}

// news is what other goroutines have told a follower since it last looked.
type news struct {
	state *wire.ReceivedTask
	note  *mcp.ProgressNotificationParams
	poll  bool  // poll now
	err   error // give up
}

// An inbox keeps only the latest news, so a slow follower holds up nobody.
type inbox struct {
	ready chan struct{}
	mu    sync.Mutex
	news  news
}

func (in *inbox) put(change func(*news)) {
	in.mu.Lock()
	change(&in.news)
	in.mu.Unlock()
	chans.Nudge(in.ready)
}

func (in *inbox) putState(state *wire.ReceivedTask) {
	in.put(func(n *news) {
		if n.state == nil || !Status(n.state.Status).final() {
			n.state = state
		}
	})
}

func (in *inbox) putNote(note *mcp.ProgressNotificationParams) {
	in.put(func(n *news) { n.note = note })
}

func (in *inbox) putPoll() { in.put(func(n *news) { n.poll = true }) }

func (in *inbox) putError(err error) { in.put(func(n *news) { n.err = cmp.Or(n.err, err) }) }

func (in *inbox) take() (got news) {
	in.mu.Lock()
	defer in.mu.Unlock()
	got, in.news = in.news, news{}
	return got
}
