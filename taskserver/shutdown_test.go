package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// drain begins a shutdown with no deadline, and delivers its result.
func (h *host) drain() <-chan error {
	done := make(chan error, 1)
	go func() { done <- h.tasks.Shutdown(h.t.Context()) }()
	return done
}

func TestShutdownLetsToolsFinishAndPassesOnTheRest(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{}).tool("slow", nil, tool.run).tool("ask", safeToRerun, askBlocking).tool("work", nil, saysDone).serve(nil)
	alice := h.as("alice")
	running, waiting := alice.Start(t, "slow", nil), alice.Start(t, "ask", nil)
	key := awaitQuestion(t, alice, waiting, "Well?")
	done := h.drain()
	pollUntil(t, "the waiting task to be handed over", func() bool { return h.stored(waiting).Queued() })
	arrived := alice.Start(t, "work", nil)
	if !h.stored(arrived).Queued() || len(done) > 0 {
		t.Error("a draining node must store new calls, and wait for its tools")
	}

	alice = newHost(t, h.store, taskserver.Options{}).tool("ask", safeToRerun, askBlocking).tool("work", nil, saysDone).serve(nil).as("alice")
	answerKey(t, alice, waiting, key, "yes")
	wantText(t, alice, waiting, "yes for alice")
	wantText(t, alice, arrived, "done")
	tool.finishesOnce(t, alice, running)
	if err := receive(t, done); err != nil {
		t.Error(err)
	}
}

func TestShutdownAtItsDeadline(t *testing.T) {
	t.Parallel()
	tool, stubborn := newGatedTool(), make(chan struct{})
	defer close(stubborn)
	h := newHost(t, nil, taskserver.Options{}).tool("unsafe", nil, tool.run)
	taskserver.AddTool(h.tasks, h.server, &mcp.Tool{Name: "work"}, func(ctx context.Context, req *mcp.CallToolRequest, _ any) (*mcp.CallToolResult, any, error) {
		_, _ = tool.run(ctx, req)
		return nil, nil, ctx.Err() // which the SDK makes a result
	}, safeToRerun)
	alice := h.tool("stubborn", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		defer func() { <-stubborn }()
		return tool.run(ctx, req)
	}).serve(nil).as("alice")
	safe, unsafe := alice.Start(t, "work", nil), []string{alice.Start(t, "unsafe", nil), alice.Start(t, "stubborn", nil)}
	for range 3 {
		receive(t, tool.started)
	}

	h = h.movedTo(saysDone)
	for range 3 {
		if cause := receive(t, tool.stopped); !errors.Is(cause, taskserver.ErrStopped) {
			t.Errorf("stopped by %v", cause)
		}
	}
	wantText(t, h.as("alice"), safe, "done")
	for _, id := range unsafe {
		wantFailure(t, h.as("alice"), id, "shut down while the tool was running")
	}
	if live, err := h.store.Nodes(t.Context(), taskstore.Everything()); err != nil || len(live) != 1 || h.stored(safe).Crashes > 0 {
		t.Errorf("live nodes: %v, %v; crashes: %d", live, err, h.stored(safe).Crashes)
	}
}

func TestShutdownPassesOnATaskWhoseToolHasNotBegun(t *testing.T) {
	t.Parallel()
	restoring, tool := make(chan struct{}), newGatedTool()
	h := newHost(t, nil, taskserver.Options{Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
		close(restoring)
		<-ctx.Done()
		return ctx, nil
	}}).tool("work", nil, tool.run).serve(nil)
	id := queueTask(t, h.store, "alice", "work", "")
	receive(t, restoring)
	tool.finishesOnce(t, h.movedTo(tool.run).as("alice"), id)
}

func TestShutdownMakesATaskOfALazyCall(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{}).tool("work", afterAnHour, tool.run).serve(nil)
	response := callInBackground(t.Context(), h.as("alice"), "work")
	receive(t, tool.started)
	done := h.drain()
	select {
	case err := <-done:
		t.Fatal("Shutdown did not wait for the tool, and gave", err)
	case m := <-response:
		tool.finishesOnce(t, newHost(t, h.store, taskserver.Options{}).serve(nil).as("alice"), m.Get("result.taskId").Str)
	}
	if err := receive(t, done); err != nil {
		t.Error(err)
	}
}

func TestShutdownWaitsForAResultThatIsBeingWritten(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		tap, writing := tapStore(t, nil), make(chan struct{})
		tap.injectOnce("Complete", func(ctx context.Context, do func() error) error {
			close(writing)
			select {
			case <-time.After(1500 * time.Millisecond): // a slow commit
			case <-ctx.Done():
			}
			return do()
		})
		h := newHost(t, tap, taskserver.Options{}).tool("work", nil, saysDone).serveInMemory()
		id := h.as("alice").Start(t, "work", nil)
		receive(t, writing)
		if err := h.stopNow(); err != nil || h.stored(id).Status != taskstore.Completed {
			t.Errorf("Shutdown gave %v, and the task is %s", err, h.stored(id).Status)
		}
	})
}

func TestShutdownWithoutItsStoreSaysSoAndRunsNothingTwice(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		tap, tool := tapStore(t, nil), newGatedTool()
		h := newHost(t, tap, taskserver.Options{}).tool("work", nil, tool.run).serveInMemory()
		id := h.as("alice").Start(t, "work", nil)
		receive(t, tool.started)
		// Refused at once, where an outage would take five seconds.
		tap.injectAlways("Fail", func(context.Context, func() error) error { return taskstore.ErrInvalid })
		if err := h.stopNow(); err == nil || !strings.Contains(err.Error(), id) {
			t.Errorf("Shutdown gave %v", err)
		}
		wantFailure(t, newHost(t, tap.TaskStore, briefLease).tool("work", nil, saysDone).serveInMemory().as("alice"), id, "may have run in part")
	})
}

func TestRuntimeStartsOnceAndOutlivesStartsContext(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, tool.run)
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), credentialKey{}, "from Start"))
	if err := h.tasks.Start(ctx); err != nil {
		t.Fatal(err)
	}
	cancel()
	queueTask(t, h.store, "alice", "work", "")
	if ctx := receive(t, tool.started); ctx.Err() != nil || ctx.Value(credentialKey{}) != "from Start" {
		t.Errorf("the run has error %v and value %v", ctx.Err(), ctx.Value(credentialKey{}))
	}
	again := h.tasks.Start(t.Context())
	if err := errors.Join(h.stopNow(), h.stopNow()); err != nil || again == nil || h.tasks.Start(t.Context()) == nil {
		t.Errorf("a second Start gave %v, and Shutdown %v", again, err)
	}
}

func TestRollingRestartUnderLoad(t *testing.T) {
	testdb.Each(t, sqliteAndPostgres, func(t *testing.T, d testdb.Database) {
		dsn := d.Create(t)
		var effects sync.Map
		once := func(ctx context.Context, what string) {
			if _, again := effects.LoadOrStore(taskserver.TaskID(ctx)+what, true); again {
				t.Errorf("task %s did its %s twice", taskserver.TaskID(ctx), what)
			}
		}
		start := func() *host {
			h := newHost(t, storeAt(t, d, dsn, gormstore.Options{PollInterval: 50 * time.Millisecond}), taskserver.Options{MaxRunning: 3})
			return h.tool("unsafe", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				once(ctx, "work")
				time.Sleep(5 * time.Millisecond)
				return text("done"), ctx.Err()
			}).tool("rounds", safeToRerun, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				_, err := taskserver.Step(ctx, "one", func(ctx context.Context, _ string) (int, error) { once(ctx, "step"); return 1, nil })
				if req.Params.RequestState == "" {
					return &mcp.CallToolResult{RequestState: "again"}, err
				}
				return text("done"), err
			}).serve(nil)
		}
		var nodes [2]atomic.Pointer[host]
		nodes[0].Store(start())
		nodes[1].Store(start())

		const callers, restarts, perRestart = 4, 4, 20
		var acknowledged atomic.Int32
		var load sync.WaitGroup
		calls := make(chan int, perRestart)
		for user := range callers {
			load.Go(func() {
				for i := range calls {
					m, err := nodes[i%2].Load().as(fmt.Sprint(user)).Do(t.Context(), "tools/call", callTo([]string{"unsafe", "rounds"}[i/2%2]))
					if err != nil || !m.Get("result.taskId").Exists() {
						t.Errorf("a call got %s, %v", m.Raw, err)
					}
					acknowledged.Add(1)
				}
			})
		}
		for restart := range restarts {
			next := start()
			for i := range perRestart {
				calls <- i
			}
			pollUntil(t, "load", func() bool { return int(acknowledged.Load()) > restart*perRestart+callers })
			ctx, cancel := context.WithTimeout(t.Context(), testrig.Patience)
			if err := nodes[restart%2].Load().tasks.Shutdown(ctx); err != nil {
				t.Error(err)
			}
			cancel()
			nodes[restart%2].Store(next)
		}
		close(calls)
		load.Wait()

		h := nodes[0].Load()
		tasks := allStored(t, h.store)
		for _, task := range tasks {
			wantText(t, h.as(task.Owner.UserID()), task.ID, "done")
		}
		if len(tasks) != restarts*perRestart {
			t.Errorf("%d tasks were stored", len(tasks))
		}
	})
}
