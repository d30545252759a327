package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// This test counts goroutines, so it does not run in parallel.
func TestCallsThatWaitForASlotCostNoGoroutine(t *testing.T) {
	const calls = 300
	synctest.Test(t, func(t *testing.T) {
		gate := newGatedTool()
		gate.started = make(chan context.Context, 2*calls+1)
		h := newHost(t, nil, taskserver.Options{MaxRunning: 1}).tool("work", nil, gate.run).start()
		extension, legacy := h.localClient(), h.dial(overMemory).legacy()
		extension.start("work")
		synctest.Wait()
		before := runtime.NumGoroutine()
		for range calls {
			extension.start("work")
		}
		synctest.Wait()
		withExtension := runtime.NumGoroutine()
		for range calls {
			legacy.start("work")
		}
		synctest.Wait()
		if more := []int{withExtension - before, runtime.NumGoroutine() - withExtension}; max(more[0], more[1]) > calls/10 {
			t.Errorf("%d waiting calls cost %d goroutines with the extension, and %d on %s", calls, more[0], more[1], legacyVersion)
		}
		close(gate.proceed)
		if synctest.Wait(); gate.runs.Load() != 2*calls+1 {
			t.Errorf("%d of them ran", gate.runs.Load())
		}
	})
}

func TestCallsWithoutTasksDoNotStarveAQueuedTask(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		h := newHost(t, nil, taskserver.Options{}).tool("work", &taskserver.ToolOptions{Concurrency: 2}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			time.Sleep(time.Second)
			return text("done"), nil
		}).start()
		var inFlight sync.WaitGroup
		defer inFlight.Wait()
		for range 5 {
			p := h.dial(overMemory).withoutTasks()
			inFlight.Go(func() {
				for range 10 {
					expectText(t, p.send("tools/call", callTo("work")).Result, "done")
				}
			})
		}
		synctest.Wait()
		id := queueTask(t, h.store, "bob", "work", "")
		time.Sleep(2500 * time.Millisecond) // one run to wait for, and its own
		if task := h.stored(id); task.Status != taskstore.Completed {
			t.Errorf("the other user's task is %s after %d attempts", task.Status, task.Attempt)
		}
	})
}

func TestStepsBesideAQuestionCountTowardsTheLimit(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var mu sync.Mutex
		var working, most, done int
		count := func(delta int) {
			mu.Lock()
			defer mu.Unlock()
			working += delta
			most, done = max(most, working), done+max(-delta, 0)
		}
		p := newHost(t, nil, taskserver.Options{}).tool("work", &taskserver.ToolOptions{Concurrency: 2}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			var group errgroup.Group
			group.Go(func() error { _, err := askBlocking(ctx, req); return err })
			time.Sleep(time.Millisecond) // so that the wait has begun
			_, err := taskserver.Step(ctx, "heavy", func(context.Context, string) (bool, error) {
				count(+1)
				defer count(-1)
				time.Sleep(time.Second)
				return true, nil
			})
			return text(fmt.Sprint(err)), group.Wait()
		}).start().localClient()
		var ids []string
		for range 30 {
			ids = append(ids, p.start("work"))
		}
		time.Sleep(16 * time.Second)
		if count(0); most != 2 || done != 30 {
			t.Errorf("%d steps ran, %d at once", done, most)
		}
		for _, id := range ids {
			p.update(id, answersTo(p.get(id)))
			expectText(t, p.poll(id, "completed"), "<nil>")
		}
	})
}

func TestACallThatWaitsForASlotPastItsDeadlineIsToldSo(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var late atomic.Value
		gate := newGatedTool()
		h, log := loggedHost(t, nil, taskserver.Options{MaxRunning: 1})
		h.tool("work", nil, gate.run).server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			res, err := next(ctx)
			late.Store(errors.Is(err, context.DeadlineExceeded))
			return res, err
		}))
		h.start().localClient().start("work")
		for _, kind := range []string{"no tasks", "session with no tasks"} {
			outcome := clientKinds[kind](h.dial(overMemory), callTo("work"))
			if expect(t, outcome, object{"error.message": context.DeadlineExceeded.Error()}); late.Swap(false) != true {
				t.Errorf("%s: the middleware did not get its own deadline back", kind)
			}
		}
		close(gate.proceed)
		if synctest.Wait(); gate.runs.Load() != 1 || log.Has("store") {
			t.Errorf("the tool ran %d times, and the log is:\n%s", gate.runs.Load(), log)
		}
	})
}

func TestASecondShutdownStopsTheFirstFromWaiting(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		gate := newGatedTool()
		h := newHost(t, nil, taskserver.Options{}).tool("work", nil, gate.run).start()
		id := h.localClient().start("work")
		receive(t, gate.started)
		first := h.drain()
		if time.Sleep(time.Minute); len(first) > 0 {
			t.Fatal("the first did not wait")
		}
		began := time.Now()
		must.Succeed(t, errors.Join(h.stopNow(), receive(t, first), h.stopNow()))
		if took, status := time.Since(began), h.stored(id).Status; took > time.Second || status != taskstore.Failed {
			t.Errorf("after %v, the task is %s", took, status)
		}
	})
}
