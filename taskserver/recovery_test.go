package taskserver_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// doomedHost is a node on store that dies, as far as others can tell, at die.
func doomedHost(t *testing.T, store taskstore.TaskStore) (*host, *tappedStore) {
	tap := tapStore(t, store)
	return newHost(t, tap, briefLease), tap
}

// die cuts the node off. Its writes are dropped once the test ends, so that its
// Shutdown need not wait for them.
func (s *tappedStore) die() {
	s.unplug()
	s.t.Cleanup(func() {
		s.inject(func(context.Context, string, func() error) error { return taskstore.ErrLeaseLost })
	})
}

func TestDeadNodesTasks(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store, before, after := memstore.New(), newGatedTool(), newGatedTool()
		close(after.proceed)
		addTools := func(h *host, f toolFunc) *host {
			readOnly := &mcp.Tool{Name: "read", InputSchema: object{"type": "object"}, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
			taskserver.AddRawTool(h.tasks, h.server, readOnly, mcp.ToolHandler(f), nil)
			return h.tool("unsafe", nil, f).tool("safe", safeToRerun, f).tool("single", &taskserver.ToolOptions{Concurrency: 1}, f).serveInMemory()
		}
		first, tap := doomedHost(t, store)
		alice := addTools(first, before.run).as("alice")
		unsafe, safe, read := alice.Start(t, "unsafe", nil), alice.Start(t, "safe", nil), alice.Start(t, "read", nil)
		alice.Start(t, "single", nil)
		neverStarted := alice.Start(t, "single", nil)
		for range 4 {
			receive(t, before.started)
		}
		tap.die()

		alice = addTools(newHost(t, store, briefLease), after.run).as("alice")
		wantFailure(t, alice, unsafe, "may have run in part")
		for _, id := range []string{safe, read, neverStarted} {
			wantText(t, alice, id, "done")
		}
		if runs := after.runs.Load(); runs != 3 {
			t.Errorf("the second node made %d runs, want 3", runs)
		}
		for range 4 {
			if cause := receive(t, before.stopped); !errors.Is(cause, taskserver.ErrStopped) {
				t.Errorf("the cut-off run was stopped by %v", cause)
			}
		}
	})
}

func TestToolThatKeepsKillingItsNodeFails(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store, tool := memstore.New(), newGatedTool()
		id := queueTask(t, store, "alice", "work", "")
		for range taskstore.MaxCrashes + 1 {
			h, tap := doomedHost(t, store)
			h.tool("work", safeToRerun, tool.run).serveInMemory()
			receive(t, tool.started)
			tap.die()
		}
		wantFailure(t, newHost(t, store, briefLease).tool("work", safeToRerun, tool.run).serveInMemory().as("alice"), id, "stopped 5 times")
	})
}

func TestTaskThatCompletesDuringItsRecoveryStaysCompleted(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store, tool := memstore.New(), newGatedTool()
		first, tap := doomedHost(t, store)
		id := first.tool("work", nil, tool.run).serveInMemory().as("alice").Start(t, "work", nil)
		tap.injectAlways("Renew", loseRequest)
		recovering, about, write, refused := tapStore(t, store), make(chan struct{}), make(chan struct{}), make(chan error, 1)
		recovering.injectOnce("Recover", func(_ context.Context, do func() error) error {
			close(about)
			<-write
			err := do()
			refused <- err
			return err
		})
		newHost(t, recovering, briefLease).serveInMemory()
		receive(t, about)
		tool.finishesOnce(t, first.as("alice"), id)
		close(write)
		if err := receive(t, refused); !errors.Is(err, taskstore.ErrFinished) {
			t.Errorf("the recovery gave %v", err)
		}
		wantText(t, first.as("alice"), id, "done")
	})
}

func TestEveryWriteOfARunSurvivesALostRequestOrReply(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(context.Context, func() error) error{"request": loseRequest, "reply": loseReply} {
		for _, call := range []string{"Progress", "Record", "Ask", "Park", "Claim", "Parts", "Complete"} {
			t.Run(call+" "+name, func(t *testing.T) {
				onFakeClock(t, func(t *testing.T) {
					store := memstore.New()
					tap := tapStore(t, store)
					tap.injectOnce(call, fault)
					var runs, steps atomic.Int32
					newHost(t, tap, briefLease).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
						runs.Add(1)
						_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{Progress: 1})
						if _, err := taskserver.Step(ctx, "one", func(context.Context, string) (int32, error) { return steps.Add(1), nil }); err != nil {
							return nil, err
						}
						if req.Params.RequestState == "" {
							return &mcp.CallToolResult{RequestState: elicitText(ctx, req, "Well?")}, nil
						}
						return text(req.Params.RequestState), nil
					}).start()
					front := newHost(t, store, taskserver.Options{Lease: time.Hour}).serveInMemory() // it takes the requests
					id := queueTask(t, store, "alice", "work", "")
					front.as("alice").Answer(t, id, object{"answer": "yes"})
					wantText(t, front.as("alice"), id, "yes")
					if asked := front.stored(id).Asked; runs.Load() != 2 || steps.Load() != 1 || asked != 1 {
						t.Errorf("%d runs, %d steps and %d questions; want 2, 1 and 1", runs.Load(), steps.Load(), asked)
					}
				})
			})
		}
	}
}

func TestCreateWhoseReplyIsLostRunsOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		tap, tool := tapStore(t, nil), newGatedTool()
		tap.injectOnce("Create", loseReply)
		h := newHost(t, tap, briefLease).tool("work", nil, tool.run).serveInMemory()
		m := h.as("alice").Send(t, "tools/call", callTo("work"))
		tasks := allStored(t, tap)
		if len(tasks) != 1 || m.Get("result.taskId").Str != tasks[0].ID {
			t.Fatalf("%d tasks were made, and the caller got %s", len(tasks), m.Raw)
		}
		tool.finishesOnce(t, h.as("alice"), tasks[0].ID)
	})
}

func TestCreateThatIsNeverConfirmedDoesNotStayWorking(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		tap, tool := tapStore(t, nil), newGatedTool()
		tap.injectAlways("Create", loseReply)
		h := newHost(t, tap, briefLease).tool("work", nil, tool.run).serveInMemory()
		if m := h.as("alice").Send(t, "tools/call", callTo("work")); !strings.Contains(m.Get("error.message").Str, "unreachable") {
			t.Errorf("got %s", m.Raw)
		}
		tool.finishesOnce(t, h.as("alice"), allStored(t, tap)[0].ID)
	})
}

func TestNodesTakeOnlyToolsThatTheyHave(t *testing.T) {
	t.Parallel()
	tap := tapStore(t, nil)
	old := newHost(t, tap, taskserver.Options{}).tool("old", nil, saysDone).serve(nil)
	alice := old.as("alice")
	id := queueTask(t, tap, "alice", "new", "")
	wantText(t, alice, queueTask(t, tap, "alice", "old", ""), "done")
	if task := alice.Get(t, id); !strings.Contains(task.Get("statusMessage").Str, `no live node has the tool "new"`) || old.stored(id).Attempt > 0 {
		t.Errorf("got %s", task.Raw)
	}
	newHost(t, tap, taskserver.Options{}).tool("new", nil, saysDone).serve(nil)
	wantText(t, alice, id, "done")

	id = queueTask(t, tap, "alice", "late", "")
	old.tool("late", nil, saysDone)
	wantText(t, alice, id, "done")
}
