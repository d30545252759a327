package taskserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// listen starts a node that runs no tool, and whose hook notes each event and then calls hook.
func (s *site) listen(hook func(context.Context, *taskserver.Event) error) (*notebook[*taskserver.Event], *siteNode) {
	events, opts, first := new(notebook[*taskserver.Event]), s.opts, s.first
	defer func() { s.opts, s.first = opts, first }()
	s.opts.AcceptOnly = true
	s.opts.OnEvent = func(ctx context.Context, e *taskserver.Event) error {
		if events.note(e); hook != nil {
			return hook(ctx, e)
		}
		return nil
	}
	return events, s.node()
}

func expectEvents(t *testing.T, events *notebook[*taskserver.Event], want string) {
	t.Helper()
	var got []string
	for _, e := range events.all() {
		got = append(got, string(e.Status))
	}
	expectEqual(t, "the events", got, strings.Fields(want))
}

func TestAnEventHoweverATaskEnds(t *testing.T) {
	type ending struct {
		end  func(s *site, id string) error
		want string
	}
	eachOnFakeClock(t, map[string]ending{
		"by its result": {func(s *site, id string) error { return s.signal(id, "go", "done") }, "completed"},
		"by its error":  {func(s *site, id string) error { return s.signal(id, "go", 1) }, "failed"},
		"by its owner":  {func(s *site, id string) error { return s.mine.Cancel(s.t.Context(), id) }, "cancelled"},
		"by the command": {func(s *site, id string) error {
			_, err := service.CancelAsOperator(s.t.Context(), s.store, id)
			return err
		}, "cancelled"},
		"by outside work": {func(s *site, id string) error {
			err := s.signal(id, "go", "hand off")
			pass(time.Second)
			return errors.Join(err, taskserver.Outside(s.store, "test", id).Complete(s.t.Context(), text("done")))
		}, "completed"},
		"by its age":    {func(s *site, id string) error { defer pass(5 * time.Minute); return s.signal(id, "go", "hand off") }, "failed"},
		"by a crash":    {func(s *site, _ string) error { s.first.crash(); return nil }, "failed"},
		"by a shutdown": {func(s *site, _ string) error { return s.first.stopNow() }, "failed"},
	}, func(t *testing.T, c ending) {
		large := strings.Repeat("a", 1000)
		s := newSite(t, &taskserver.ToolOptions{MaxAge: 5 * time.Minute}, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_, _ = taskserver.Step(ctx, "submit", newFlakyService(1).call, taskserver.Retry{Tries: 2, Wait: time.Millisecond})
			_, _ = taskserver.Step(ctx, "failed", newFlakyService(1).call)
			_, _ = taskserver.Step(ctx, "large", func(context.Context, string) (string, error) { return large, nil })
			value, err := awaitGo(ctx, 4*time.Minute)
			if value == "hand off" {
				err = taskserver.HandOff(ctx, func(context.Context, string, string) error { return nil })
			}
			return text(value), err
		})
		var steps notebook[map[string]json.RawMessage]
		events, _ := s.listen(func(ctx context.Context, e *taskserver.Event) error {
			got, err := e.Steps(ctx)
			steps.note(got)
			return err
		})
		id := s.submit(object{"job": 7}) // on a node with no hook
		pass(time.Second)
		must.Succeed(t, c.end(s, id))
		pass(2 * time.Minute)
		if expectEvents(t, events, c.want); t.Failed() {
			return
		}
		e := events.all()[0]
		expectEqual(t, "the task", string(encodeJSON(e.Task)), string(encodeJSON(s.wait(id))))
		expectEqual(t, "the call", e.Caller.UserID+string(e.Arguments), `alice{"job":7}`)
		expectEqual(t, "the steps", string(encodeJSON(steps.all()[0])), `{"large":"`+large+`","submit":"done"}`)
	})
}

// askingTwice blocks on one question, and then returns another.
func askingTwice(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	elicitText(ctx, req, "First?")
	return askParked(ctx, req)
}

func TestEventsAreRetriedInOrder(t *testing.T) {
	eachOnFakeClock(t, map[string]func(context.Context) error{
		"an error": func(context.Context) error { return errors.New("no") },
		"a panic":  func(context.Context) error { panic("no") },
		"Goexit":   func(context.Context) error { runtime.Goexit(); return nil },
		"a hang":   func(context.Context) error { time.Sleep(time.Minute); return nil },
	}, func(t *testing.T, fail func(context.Context) error) {
		s := newSite(t, nil, askingTwice)
		var ids notebook[string]
		hook := func(ctx context.Context, e *taskserver.Event) error {
			if ids.note(e.ID+" "+string(e.Status))%2 == 1 {
				return fail(ctx)
			}
			return nil
		}
		_, one := s.listen(hook)
		_, other := s.listen(hook)
		id := s.submit(nil)
		s.answer(id, "yes")
		s.answer(id, "yes")
		s.expectText(id, "yes for alice")
		pass(3 * time.Minute)
		first, second, last := id+"-1 input_required", id+"-2 input_required", id+"-3 completed"
		expectEqual(t, "the deliveries", ids.all(), []string{first, first, second, second, last, last})
		expectEqual(t, "that it is logged", one.log.Has("not delivered") || other.log.Has("not delivered"), true)
	})
}

func TestAnEventOutlivesTheNodeThatTookIt(t *testing.T) {
	eachOnFakeClock(t, map[string]func(*siteNode){
		"crash": (*siteNode).crash, "shutdown": func(n *siteNode) { must.Succeed(n.t, n.stopNow()) },
	}, func(t *testing.T, leave func(*siteNode)) {
		s := newSite(t, nil, askParked)
		_, taker := s.listen(func(ctx context.Context, _ *taskserver.Event) error { <-ctx.Done(); return ctx.Err() })
		s.submit(nil)
		leave(taker)
		events, _ := s.listen(nil)
		pass(time.Minute)
		if expectEvents(t, events, "input_required"); !t.Failed() && len(events.all()[0].Task.Questions) != 1 {
			t.Errorf("the event's task is %+v", events.all()[0].Task)
		}
	})
}

func TestEventsWaitForANodeWithTheHook(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, &taskserver.ToolOptions{Retention: time.Second}, saysDone)
		s.submit(nil) // before the service has a hook
		_, hooked := s.listen(nil)
		must.Succeed(t, hooked.stopNow())
		pass(2 * time.Second)
		const many = 200 // more than a node delivers at once
		for range many {
			s.submit(nil)
		}
		pass(time.Minute)
		events, _ := s.listen(nil)
		pass(0)
		expectEvents(t, events, strings.Repeat("completed ", many))
		pass(2 * time.Second)
		left, err := s.store.List(t.Context(), taskstore.Everything(), taskstore.Newest{PastRetention: true}, 1)
		expectEqual(t, "tasks left past their retention", len(left), 0)
		must.Succeed(t, err)
	})
}

func TestATaskThatIsKeptForItsEventsIsWhole(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, &taskserver.ToolOptions{Retention: time.Second}, chatty(nil))
		s.listen(func(context.Context, *taskserver.Event) error { return errors.New("no") })
		n, keyed := s.node(), &taskserver.SubmitOptions{Key: "key"}
		n.submit("alice", nil, keyed)
		pass(time.Minute)
		// Its key still leads to it, and whoever gets the event late will ask for it.
		id := n.submit("alice", nil, keyed)
		s.expectText(id, "done")
		expectEqual(t, "the output", s.output(id), []string{"last"})
	})
}

func TestAServiceWithNoHookPaysNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, nil, askParked)
		other := taskserver.New("other", s.store, &taskserver.Options{OnEvent: func(context.Context, *taskserver.Event) error {
			t.Error("another service's hook was called")
			return nil
		}})
		must.Succeed(t, other.Start(t.Context()))
		defer shutDown(other)
		id := s.submit(nil)
		s.answer(id, "yes")
		s.expectText(id, "yes for alice")
		pass(time.Minute)
		expectEqual(t, "events raised", s.stored(id).EventsRaised, 0)
		expectEqual(t, "looks for events", s.first.tap.count("EventsDue"), 0)
	})
}

func TestAShutdownLetsTheHookFinish(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, nil, saying(func(context.Context) (string, error) { return "done", nil }))
		ends := new(notebook[error])
		_, hooked := s.listen(func(ctx context.Context, _ *taskserver.Event) error {
			time.Sleep(10 * time.Second)
			ends.note(ctx.Err())
			return nil
		})
		id := s.submit(nil)
		pass(2 * time.Second)
		must.Succeed(t, hooked.tasks.Shutdown(t.Context()))
		expectEqual(t, "the hook's context at its end", ends.all(), []error{nil})
		expectEqual(t, "events delivered", s.stored(id).EventsDelivered, 1)
	})
}

func TestAnEventIsDeliveredOnceOnASlowStore(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, nil, saysDone)
		events, hooked := s.listen(nil)
		hooked.tap.injectAlways("SettleEvent", func(ctx context.Context, do func() error) error {
			if !chans.Sleep(ctx, 3*time.Second) {
				return ctx.Err()
			}
			return do()
		})
		s.submit(nil)
		pass(5 * time.Minute)
		expectEvents(t, events, "completed")
	})
}

func TestAShutdownGivesBackTheEventThatItWasTaking(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, nil, saying(func(context.Context) (string, error) { return "done", nil }))
		_, leaving := s.listen(func(ctx context.Context, _ *taskserver.Event) error { return ctx.Err() })
		taken := make(chan struct{})
		leaving.tap.injectOnce("TakeEvent", func(ctx context.Context, do func() error) error {
			err := do()
			close(taken)
			chans.Sleep(ctx, 10*time.Millisecond) // the reply is on its way
			return errors.Join(err, ctx.Err())
		})
		go s.submit(nil)
		<-taken
		now, cancel := context.WithCancel(t.Context())
		cancel()
		must.Succeed(t, leaving.tasks.Shutdown(now))

		events, _ := s.listen(nil)
		pass(3 * time.Second)
		expectEvents(t, events, "completed")
	})
}

func TestNoEventIsMissedOnceTheFirstHookHasStarted(t *testing.T) {
	eachOnFakeClock(t, map[string]time.Duration{"at once": 0, "later": 3 * time.Second}, func(t *testing.T, after time.Duration) {
		s := newSite(t, nil, awaitingGo(time.Hour))
		ids := []string{s.submit(nil), s.submit(nil), s.submit(nil)} // their node has just found no hook
		mine := taskserver.New("test", slowNodes{s.store}, nil).As(alice)
		must.Succeed(t, mine.Cancel(t.Context(), s.submit(nil))) // and so has this process
		events, _ := s.listen(nil)
		time.Sleep(after)
		go func() { expectIs(t, "a cancel", mine.Cancel(t.Context(), ids[0]), nil) }()
		go func() { expectIs(t, "a cancel", mine.Cancel(t.Context(), ids[1]), nil) }()
		must.Succeed(t, s.signal(ids[2], "go", "done"))
		pass(time.Second)
		expectEvents(t, events, "completed cancelled cancelled")
	})
}

type slowNodes struct{ taskstore.TaskStore }

func (s slowNodes) Nodes(ctx context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	defer time.Sleep(100 * time.Millisecond)
	return s.TaskStore.Nodes(ctx, scope)
}
