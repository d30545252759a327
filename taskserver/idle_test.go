package taskserver_test

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// The tests that count goroutines or memory are not parallel, and so run alone.

func underRace() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// idleCalls counts a node's calls of its store in some idle seconds, with n tasks
// of the given tool waiting.
func idleCalls(t *testing.T, tool string, n int) (calls map[string]int) {
	synctest.Test(t, func(t *testing.T) {
		tap := tapStore(t, nil)
		var polls atomic.Int32
		notifier := taskstore.NewNotifier(func(context.Context, map[string]int64) (map[string]*taskstore.Task, error) {
			polls.Add(1)
			return nil, nil
		}, nil)
		var h *host
		h = newHost(t, unnotifiedStore{tap, notifier}, taskserver.Options{
			Logger:    discardLogger,
			ServerFor: func(context.Context, taskserver.Caller, string) (*mcp.Server, error) { return h.server, nil },
		})
		question := &mcp.ElicitParams{Message: "Well?"} // with no schema to compile
		h.tool("blocking", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_, err := req.Session.Elicit(ctx, question)
			return nil, err
		}).tool("parked", nil, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"q": question}}, nil
		})
		for i := range n {
			queueTask(t, tap, fmt.Sprint("user", i), tool, "")
		}
		if err := h.tasks.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(1500 * time.Millisecond)
		if waiting := tap.count("Ask") + tap.count("Park"); tool != "unknown" && waiting != n {
			t.Errorf("%d of %d tasks are waiting", waiting, n)
		}
		tap.mu.Lock()
		clear(tap.calls)
		tap.mu.Unlock()
		polls.Store(0)
		time.Sleep(7 * time.Second) // with one renewal
		tap.mu.Lock()
		calls = maps.Clone(tap.calls)
		tap.mu.Unlock()
		calls["poll"] = int(polls.Load())
		if err := h.stopNow(); err != nil {
			t.Error(err)
		}
	})
	return calls
}

func TestIdleNodesQueriesDoNotGrowWithWaitingTasks(t *testing.T) {
	t.Parallel()
	for tool, many := range map[string]int{"blocking": 10_000, "parked": 500, "unknown": 500} {
		if underRace() {
			many = 200
		}
		if diff := cmp.Diff(idleCalls(t, tool, 10), idleCalls(t, tool, many)); diff != "" {
			t.Errorf("%s (-10 tasks +%d tasks):\n%s", tool, many, diff)
		}
	}
}

func TestParkedTaskHoldsNoGoroutineOrMemory(t *testing.T) {
	const tasks = 300
	var freed atomic.Int32
	type ballast [1 << 10]byte
	store := memstore.New()
	newHost(t, store, taskserver.Options{Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
		held := new(ballast) // by whatever holds the run's context
		runtime.AddCleanup(held, func(freed *atomic.Int32) { freed.Add(1) }, &freed)
		return context.WithValue(ctx, credentialKey{}, held), nil
	}}).tool("parked", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		runtime.AddCleanup(req.Session, func(freed *atomic.Int32) { freed.Add(1) }, &freed)
		_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{Progress: 1})
		return askParked(ctx, req)
	}).serve(nil)
	before := runtime.NumGoroutine()
	for range tasks {
		queueTask(t, store, "alice", "parked", "")
	}
	pollUntil(t, "each run's context and session to be freed", func() bool { runtime.GC(); return freed.Load() == 2*tasks })
	pollUntil(t, "their goroutines to end", func() bool { return runtime.NumGoroutine() < before+10 })
	for _, task := range allStored(t, store) {
		if !task.Parked {
			t.Fatalf("not parked: %+v", task)
		}
	}
}

func TestAddingToolsStartsNothingAndShutdownLeavesNothing(t *testing.T) {
	tap := tapStore(t, storeAt(t, testdb.SQLite, testdb.SQLite.Create(t), gormstore.Options{}))
	others := goleak.IgnoreCurrent()
	t.Run("node", func(t *testing.T) {
		others := goleak.IgnoreCurrent()
		tool := newGatedTool()
		h := newHost(t, tap, taskserver.Options{})
		h.tool("work", nil, tool.run).tool("lazy", afterAMoment, tool.run).tool("handoff", nil, handsOff)
		h.tool("blocking", nil, askBlocking).tool("safe", safeToRerun, askBlocking).tool("parked", nil, askParked)
		if goleak.VerifyNone(t, others); len(tap.calls) > 0 {
			t.Errorf("before Start the store was called: %v", tap.calls)
		}
		alice := h.serve(nil).as("alice")
		for _, tool := range []string{"work", "lazy", "handoff"} {
			alice.Start(t, tool, nil)
		}
		for _, tool := range []string{"blocking", "safe", "parked"} {
			alice.Await(t, alice.Start(t, tool, nil), "input_required")
		}
		withoutTasks(alice).Result(t, "tools/call", callTo("blocking"))
	})
	expectNoNewGoroutines(t, others)
}
