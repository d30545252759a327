package taskserver_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A meteredTool is a tool that takes a while, and notes the most calls at once for each key.
type meteredTool struct {
	takes     time.Duration
	mu        sync.Mutex
	now, most map[string]int
	users     notebook[string]
}

func newMeteredTool() *meteredTool {
	return &meteredTool{takes: 10 * time.Second, now: map[string]int{}, most: map[string]int{}}
}

func keyOf(_ context.Context, req *mcp.CallToolRequest) string {
	return gjson.GetBytes(req.Params.Arguments, "key").Str
}

func (c *meteredTool) count(key string, delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now[key] += delta
	c.most[key] = max(c.most[key], c.now[key])
}

func (c *meteredTool) run(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	c.users.note(taskserver.CallerFrom(ctx).UserID)
	c.count(keyOf(ctx, req), +1)
	defer c.count(keyOf(ctx, req), -1)
	time.Sleep(c.takes)
	return text("done"), nil
}

func TestALimitHoldsAcrossNodes(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		c, began := newMeteredTool(), time.Now()
		s := newSite(t, &taskserver.ToolOptions{ClusterLimit: 2, ClusterLimitKey: keyOf}, c.run)
		nodes := []*siteNode{s.node(), s.node(), s.node()}
		var ids []string
		for i := range 160 { // more than a page of the queue, and the other key is last in it
			ids = append(ids, nodes[i%3].submit("alice", object{"key": map[bool]string{true: "busy", false: "quiet"}[i < 156]}, nil))
		}
		s.expectText(ids[159], "done")
		expectEqual(t, "when the quiet key is through", time.Since(began), 20*time.Second)
		for _, id := range ids {
			s.expectText(id, "done")
		}
		expectEqual(t, "the most at once", c.most, map[string]int{"busy": 2, "quiet": 2})
		expectEqual(t, "when all are through", time.Since(began), 780*time.Second)
	})
}

func TestALimitHoldsForEveryClient(t *testing.T) {
	confirming := func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if call, ok := req.(*mcp.CallToolRequest); ok && call.Params.InputResponses == nil {
				return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": form("Sure?")}}, nil
			}
			return next(ctx, method, req)
		}
	}
	eachOnFakeClock(t, map[string][]mcp.Middleware{"directly": nil, "after the middleware's question": {confirming}}, func(t *testing.T, middleware []mcp.Middleware) {
		c := newMeteredTool()
		c.takes = 100 * time.Millisecond
		s := newSite(t, &taskserver.ToolOptions{ClusterLimit: 1, After: time.Hour}, c.run)
		var calls sync.WaitGroup
		for name, kind := range clientKinds {
			if name == "extension" && middleware != nil {
				continue // it expects a task at once
			}
			p := s.node(middleware...).dial(overMemory)
			calls.Go(func() { expectText(t, kind(p, callTo("work")), "done") })
		}
		calls.Wait()
		expectEqual(t, "the most at once", c.most[""], 1)
	})
}

func TestALimitHoldsForTasksThatAreOlderThanIt(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		c := newMeteredTool()
		s := newSite(t, nil, c.run)
		s.opts.AcceptOnly = true
		ids := []string{s.submit(nil), s.submit(nil), s.submit(nil)}
		s.opts.AcceptOnly, s.tool = false, &taskserver.ToolOptions{ClusterLimit: 1, Rerunnable: true}
		leaving := s.node()
		pass(time.Second)
		must.Succeed(t, leaving.stopNow())
		pass(10 * time.Second)
		s.node()
		for _, id := range ids {
			s.expectText(id, "done")
		}
		expectEqual(t, "the most at once", c.most[""], 1)
	})
}

func TestOwnersTakeTurnsUnderALimit(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		c := newMeteredTool()
		n := newSite(t, &taskserver.ToolOptions{ClusterLimit: 1}, c.run).node()
		for _, user := range strings.Fields("a a a a a b b c") {
			n.submit(user, nil, nil)
		}
		pass(2 * time.Minute)
		expectEqual(t, "the order", c.users.all(), strings.Fields("a a b c a b a a"))
	})
}

func TestATaskCountsTowardsItsLimitFromFirstRunToFinish(t *testing.T) {
	type holder struct {
		rerunnable bool
		end        func(s *site, id string)
	}
	eachOnFakeClock(t, map[string]holder{
		"its result":  {true, func(s *site, id string) { s.answer(id, "yes") }},
		"a cancel":    {true, func(s *site, id string) { must.Succeed(s.t, s.mine.Cancel(s.t.Context(), id)) }},
		"a crash":     {false, func(s *site, _ string) { s.first.crash() }},
		"its removal": {true, func(s *site, _ string) { _, err := s.mine.DeleteAll(s.t.Context()); must.Succeed(s.t, err) }},
		"its result after a crash": {true, func(s *site, id string) {
			s.first.crash()
			pass(2 * time.Minute)
			expectEqual(s.t, "the next task's runs", allStored(s.t, s.store)[0].Attempt, 0)
			s.answer(id, "yes")
		}},
	}, func(t *testing.T, c holder) {
		s := newSite(t, &taskserver.ToolOptions{ClusterLimit: 1, Rerunnable: c.rerunnable}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if taskserver.CallerFrom(ctx).UserID == "bob" {
				return text("done"), nil
			} else if err := taskserver.Sleep(ctx, "nap", time.Minute); err != nil {
				return nil, err
			}
			return askBlocking(ctx, req)
		})
		id := s.submit(nil)
		pass(time.Millisecond)
		next := s.first.submit("bob", nil, nil)
		s.wait(id)
		s.node()
		pass(time.Minute)
		expectEqual(t, "the next task's runs", s.stored(next).Attempt, 0)
		c.end(s, id)
		pass(time.Minute)
		expectEqual(t, "the next task", s.stored(next).Status, taskstore.Completed)
	})
}

func TestAPlaceIsNotLostWithItsReply(t *testing.T) {
	eachOnFakeClock(t, map[string]func(*site) error{
		"the node lives": func(*site) error { return errUnplugged },
		"the node dies":  func(s *site) error { s.first.crash(); return errUnplugged },
	}, func(t *testing.T, then func(*site) error) {
		s := newSite(t, &taskserver.ToolOptions{ClusterLimit: 1}, saysDone)
		s.node().tap.injectOnce("Acquire", func(_ context.Context, do func() error) error { _ = do(); return then(s) })
		id := s.submit(nil)
		s.expectText(s.node().submit("alice", nil, nil), "done")
		s.expectText(id, "done")
	})
}

func TestANodeThatOnlyAcceptsRunsNothing(t *testing.T) {
	forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
		s := newSite(t, &taskserver.ToolOptions{After: time.Hour}, askingTwice)
		front := newHost(t, s.store, taskserver.Options{AcceptOnly: true}).tool("work", s.tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			t.Error("it ran on the node that only accepts calls")
			return nil, nil
		})
		started := make(chan *siteNode, 1)
		time.AfterFunc(time.Second, func() { started <- s.node() })
		expectText(t, call(front, nil), "yes for ")
		if worker := <-started; !slices.ContainsFunc(worker.allTasks(), (*taskstore.Task).Finished) {
			t.Error("no task has finished")
		}
	})
}
