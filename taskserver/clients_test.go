package taskserver_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A clientKind makes a call in its own way and answers every question. It returns an object
// that has the call's "result" or "error".
type clientKind func(p *peer, call object) gjson.Result

var clientKinds = map[string]clientKind{
	"extension": func(p *peer, call object) (task gjson.Result) {
		id := p.withTasks().startWith(call)
		pollUntil(p.t, "the end of the task", func() bool {
			if task = p.get(id); task.Get("status").Str == "input_required" {
				p.update(id, answersTo(task))
			}
			return task.Get("result").Exists() || task.Get("error").Exists()
		})
		return task
	},
	"legacy task": func(p *peer, call object) gjson.Result {
		return p.answerUntil(p.begin("tasks/result", byID(p.legacy().startWith(call))))
	},
	"no tasks": func(p *peer, call object) gjson.Result {
		m := p.withoutTasks().send("tools/call", call)
		for m.Get("result.resultType").Str == "input_required" {
			m = p.send("tools/call", retryOf(call, m.Get("result")))
		}
		return m.Result
	},
	"session with no tasks": func(p *peer, call object) gjson.Result {
		return p.answerUntil(p.legacy().begin("tools/call", call))
	},
}

// answerUntil answers the server's requests until e has its response.
func (p *peer) answerUntil(e exchange) gjson.Result {
	for timeout := time.After(testrig.Patience); ; {
		select {
		case m := <-e.response:
			return m.Result
		case m := <-p.inbox:
			if answer := answersByMethod[m.Get("method").Str]; answer != nil {
				p.reply(m, answer)
			}
		case <-timeout:
			p.t.Fatal("no response")
		}
	}
}

// forEachClient runs test once for each kind of client, on a fake clock. call starts the
// node, and calls its tool "work".
func forEachClient(t *testing.T, test func(t *testing.T, call func(h *host, arguments object) gjson.Result)) {
	t.Parallel()
	for name, kind := range clientKinds {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, func(h *host, arguments object) gjson.Result {
					params := callTo("work")
					if arguments != nil {
						params["arguments"] = arguments
					}
					return kind(h.start().dial(overMemory), params)
				})
			})
		})
	}
}

// onFakeClock runs test in parallel with others, on synctest's clock.
func onFakeClock(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, test)
}

// start starts a node with no HTTP, and stops it when the test ends.
func (h *host) start() *host {
	h.t.Helper()
	must.Succeed(h.t, h.tasks.Start(h.t.Context()))
	h.t.Cleanup(func() { _ = h.stopNow() }) // the test may have taken its store away
	return h
}

// localClient connects a client with tasks, in memory.
func (h *host) localClient() *peer { return h.dial(overMemory).withTasks() }

// loggedHost is a node whose log is kept.
func loggedHost(t *testing.T, store taskstore.TaskStore, opts taskserver.Options) (*host, *testlog.Buffer) {
	log := new(testlog.Buffer)
	opts.Logger = log.Logger()
	return newHost(t, store, opts), log
}

func expectText(t *testing.T, outcome gjson.Result, want string) {
	t.Helper()
	expect(t, outcome, object{"result.content.0.text": want})
}

// A ledger lists the steps that have run.
type ledger struct {
	mu    sync.Mutex
	names []string
}

// step is a step that fails with err the first time that it runs, if err is not nil.
func (l *ledger) step(ctx context.Context, name string, err error) error {
	_, err = taskserver.Step(ctx, name, func(context.Context, string) (bool, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		ranBefore := slices.Contains(l.names, name)
		if l.names = append(l.names, name); ranBefore {
			return true, nil
		}
		return true, err
	})
	return err
}

func (l *ledger) expect(t *testing.T, want ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.names, want) {
		t.Errorf("the steps that ran are %q, want %q", l.names, want)
	}
}
