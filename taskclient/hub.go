package taskclient

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"
)

const (
	// maxStreams bounds the connections that carry notifications. A stream's
	// tasks are fixed when it opens, so past this number new tasks get in by
	// replacing the smallest stream.
	maxStreams = 4
	// maxStreamTasks is the most task IDs that taskserver takes in one request.
	maxStreamTasks = 10_000
	// replacePause gathers new tasks before a stream is replaced.
	replacePause = 20 * time.Millisecond
	// linger lets the server end an idle stream, which saves the connection.
	linger = 250 * time.Millisecond
	// steadyStream is how long a stream must last to count as a success.
	steadyStream = 10 * time.Second
)

// A hub hands notifications to followers, and keeps streams open to get them.
// Polling covers whatever it does not.
type hub struct {
	ctx    context.Context
	listen func(ctx context.Context, ids []string) // nil where there are no streams

	mu       sync.Mutex
	tasks    map[string]*followed
	waiting  map[string]*followed // those that want a stream and have none
	streams  []*stream
	opener   *time.Timer // set while an open is scheduled
	failures int
	retryAt  time.Time
}

// followed is a task that has followers.
type followed struct {
	followers []*follower
	stream    *stream
	pushed    bool // its stream has sent news of it, which is the only proof that counts
	finished  bool
}

type stream struct {
	tasks  map[string]*followed
	cancel context.CancelFunc
}

func (h *hub) init(ctx context.Context) {
	h.ctx, h.tasks, h.waiting = ctx, make(map[string]*followed), make(map[string]*followed)
}

func (h *hub) join(f *follower) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.tasks[f.handle.TaskID]
	if t == nil {
		t = &followed{}
		h.tasks[f.handle.TaskID] = t
	}
	t.followers = append(t.followers, f)
}

func (h *hub) leave(f *follower) {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := f.handle.TaskID
	t := h.tasks[id]
	t.followers = slices.DeleteFunc(t.followers, func(other *follower) bool { return other == f })
	if len(t.followers) > 0 {
		if f.asker != nil {
			t.pollNow() // another follower takes over the questions
		}
		return
	}
	delete(h.tasks, id)
	delete(h.waiting, id)
	if t.stream != nil {
		if delete(t.stream.tasks, id); len(t.stream.tasks) == 0 {
			time.AfterFunc(linger, t.stream.cancel)
		}
	}
}

// asks reports whether f is the one follower of its task that answers questions.
func (h *hub) asks(f *follower) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	followers := h.tasks[f.handle.TaskID].followers
	return followers[slices.IndexFunc(followers, func(f *follower) bool { return f.asker != nil })] == f
}

// each calls do, which must not block, for each follower of a task.
func (h *hub) each(id string, do func(*follower)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.tasks[id]; t != nil {
		for _, f := range t.followers {
			do(f)
		}
	}
}

func (h *hub) pollAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.tasks {
		t.pollNow()
	}
}

func (t *followed) pollNow() {
	for _, f := range t.followers {
		f.inbox.putPoll()
	}
}

// notify takes the params of a task notification.
func (h *hub) notify(params json.RawMessage) {
	state, err := decodeState(params)
	if err != nil {
		return // a poll will report it
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.tasks[state.ID]
	if t == nil {
		return
	}
	t.pushed = t.stream != nil
	if Status(state.Status).final() {
		t.finished, h.failures = true, 0
	}
	for _, f := range t.followers {
		f.inbox.putState(state)
	}
}

// subscribe asks for the changes of f's task, and reports whether they are coming.
func (h *hub) subscribe(f *follower) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.tasks[f.handle.TaskID]
	if h.listen != nil && t.stream == nil && !t.finished {
		h.waiting[f.handle.TaskID] = t
		h.schedule()
	}
	return t.pushed
}

// schedule arranges for a stream to be opened for the waiting tasks.
func (h *hub) schedule() {
	if h.opener != nil || len(h.waiting) == 0 || h.ctx.Err() != nil {
		return
	}
	pause := time.Until(h.retryAt)
	if len(h.streams) == maxStreams {
		pause = max(pause, replacePause)
	}
	h.opener = time.AfterFunc(pause, h.open)
}

func (h *hub) open() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.opener = nil
	if len(h.waiting) == 0 || h.ctx.Err() != nil {
		return
	}
	tasks := make(map[string]*followed)
	if len(h.streams) == maxStreams {
		smallest := slices.MinFunc(h.streams, func(a, b *stream) int { return len(a.tasks) - len(b.tasks) })
		if len(smallest.tasks) == maxStreamTasks {
			return // the rest are polled, and ask again each time
		}
		tasks, smallest.tasks = smallest.tasks, nil
		h.drop(smallest)
	}
	for id, t := range h.waiting {
		if len(tasks) == maxStreamTasks {
			break
		}
		tasks[id] = t
		delete(h.waiting, id)
	}
	ctx, cancel := context.WithCancel(h.ctx)
	s := &stream{tasks: tasks, cancel: cancel}
	h.streams = append(h.streams, s)
	ids := make([]string, 0, len(tasks))
	for id, t := range tasks {
		t.stream = s
		ids = append(ids, id)
	}
	go func() {
		began := time.Now()
		h.listen(ctx, ids)
		h.ended(s, time.Since(began))
	}()
	h.schedule()
}

func (h *hub) drop(s *stream) {
	s.cancel()
	h.streams = slices.DeleteFunc(h.streams, func(other *stream) bool { return other == s })
}

// ended returns the unfinished tasks of a stream to polling, and opens another
// after a pause. The pause grows for a server that keeps ending streams early,
// as one with no push does.
func (h *hub) ended(s *stream, lasted time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.drop(s)
	early := false
	for id, t := range s.tasks {
		if !t.finished {
			early = true
			h.waiting[id] = t
			if t.pushed {
				t.pollNow()
			}
		}
		t.stream, t.pushed = nil, false
	}
	if lasted > steadyStream {
		h.failures = 0
	}
	if early {
		h.failures++
		h.retryAt = time.Now().Add(backoff(h.failures, 30*time.Second))
	}
	h.schedule()
}
