package taskserver_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func TestOwnersLimitIsExact(t *testing.T) {
	testdb.Each(t, sqliteAndPostgres, func(t *testing.T, d testdb.Database) {
		tool := newGatedTool()
		h := newHost(t, storeAt(t, d, d.Create(t), gormstore.Options{}), taskserver.Options{MaxUnfinished: 2}).tool("work", nil, tool.run).serve(nil)
		var responses []<-chan testrig.Message
		for range 20 {
			responses = append(responses, callInBackground(t.Context(), h.as("alice"), "work"))
		}
		var admitted []string
		for _, response := range responses {
			if m := receive(t, response); m.Code() != taskserver.CodeLimit {
				admitted = append(admitted, m.Get("result.taskId").Str)
			}
		}
		if len(admitted) != 2 {
			t.Fatalf("admitted %q", admitted)
		}
		h.as("bob").Start(t, "work", nil)
		h.as("alice").Cancel(t, admitted[0])
		h.as("alice").Start(t, "work", nil)
	})
}

func TestSizeLimits(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 2000)
	h := newHost(t, nil, taskserver.Options{MaxInputBytes: 1000, MaxResultBytes: 1000}).tool("ask", nil, askParked)
	tooMany := mcp.InputRequestMap{}
	for i := range taskstore.MaxOpenQuestions + 1 {
		tooMany[strings.Repeat("k", i+1)] = form("Well?")
	}
	results := map[string]*mcp.CallToolResult{
		"result is larger than the limit of 1000":        text(large),
		"request state is larger than the limit of 1000": {RequestState: large},
		"question is larger than the limit of 1000":      {InputRequests: mcp.InputRequestMap{"q": form(large)}},
		"256 at a time": {InputRequests: tooMany},
	}
	taskserver.AddTool(h.tasks, h.server, &mcp.Tool{Name: "return"}, func(_ context.Context, _ *mcp.CallToolRequest, in struct{ Which string }) (*mcp.CallToolResult, any, error) {
		return results[in.Which], nil, nil
	}, nil)
	alice := h.tool("step", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_, err := taskserver.Step(ctx, "big", func(context.Context, string) (string, error) { return large, nil })
		return nil, err
	}).serve(nil).as("alice")

	if m := alice.Send(t, "tools/call", object{"name": "ask", "arguments": object{"text": large}}); m.Code() != jsonrpc.CodeInvalidParams || len(allStored(t, h.store)) > 0 {
		t.Errorf("large arguments: got %s", m.Raw)
	}
	for reason := range results {
		wantFailure(t, alice, alice.Start(t, "return", object{"Which": reason}), reason)
	}
	wantFailure(t, alice, alice.Start(t, "step", nil), `step "big" is larger than the limit`)

	id := alice.Start(t, "ask", nil)
	key := awaitQuestion(t, alice, id, "Well?")
	if m := alice.Send(t, "tasks/update", object{"taskId": id, "inputResponses": object{key: accepting(large)}}); m.Code() != jsonrpc.CodeInvalidParams {
		t.Errorf("a large answer: got %s", m.Raw)
	}
	answerKey(t, alice, id, key, "small")
	wantText(t, alice, id, "small for alice")
}

func TestLimitsOnACaller(t *testing.T) {
	t.Parallel()
	for want, caller := range map[string]taskserver.Caller{
		"Caller.Value":      {UserID: "alice", Value: strings.Repeat("x", 4<<10+1)},
		"at most 512 bytes": {UserID: strings.Repeat("x", 513)},
	} {
		h := newHost(t, nil, taskserver.Options{Identify: func(*http.Request) taskserver.Caller { return caller }}).tool("work", nil, saysDone).serve(nil)
		if m := h.as("any").Send(t, "tools/call", callTo("work")); !strings.Contains(m.Get("error.message").Str, want) {
			t.Errorf("got %s, want %q", m.Raw, want)
		}
	}
}

func TestLimitOnSteps(t *testing.T) {
	if underRace() {
		t.Skip("too slow under the race detector, and has one goroutine")
	}
	t.Parallel()
	store := memstore.New()
	id := queueTask(t, store, "alice", "work", "")
	holder := taskstore.Holder{Node: "earlier", Attempt: 1}
	change := func(c taskstore.Change) {
		if _, err := store.Update(t.Context(), taskstore.Everything(), id, c); err != nil {
			t.Fatal(err)
		}
	}
	change(taskstore.Claim{By: holder})
	for n := 1; n <= taskstore.MaxEntries; n++ {
		change(taskstore.Record{By: holder, First: n, Entries: []taskstore.Entry{{Head: []byte(`{}`)}}})
	}
	change(taskstore.Release{By: holder})
	h := newHost(t, store, taskserver.Options{}).tool("work", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_, err := taskserver.Step(ctx, "one more", func(context.Context, string) (int, error) { return 0, errors.New("it ran") })
		return nil, err
	}).serve(nil)
	wantFailure(t, h.as("alice"), id, "at most 100000 steps")
}

func TestRetentionCountsFromTheFinish(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const retention = time.Minute
		tool := newGatedTool()
		h := newHost(t, nil, taskserver.Options{}).tool("work", &taskserver.ToolOptions{Retention: retention}, tool.run).serveInMemory()
		alice := h.as("alice")
		id := alice.Start(t, "work", nil)
		pass(2 * retention)
		expect(t, alice.Get(t, id), object{"ttlMs": 3 * retention.Milliseconds()})
		tool.finishesOnce(t, alice, id)
		pass(retention - time.Second)
		expect(t, alice.Get(t, id), object{"status": "completed"})
		pass(3 * time.Second)
		if parts, err := h.store.Parts(t.Context(), &taskstore.Task{ID: id}, taskstore.CallPart); err != nil || len(parts) > 0 {
			t.Errorf("past its retention, the sweep has left %d of its parts: %v", len(parts), err)
		}
	})
}

func TestMaxAgeStopsTheWorkAndFreesTheQuota(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		tool := newGatedTool()
		h := newHost(t, nil, taskserver.Options{MaxUnfinished: 1, MaxRunning: 1})
		alice := h.tool("stuck", &taskserver.ToolOptions{MaxAge: time.Second}, tool.run).tool("work", nil, saysDone).serveInMemory().as("alice")
		id := alice.Start(t, "stuck", nil)
		if cause := receive(t, tool.stopped); !errors.Is(cause, taskserver.ErrStopped) {
			t.Errorf("stopped by %v", cause)
		}
		wantFailure(t, alice, id, "maximum age")
		wantText(t, alice, alice.Start(t, "work", nil), "done")
	})
}

// neverPolled is a store on which a lost wake-up is lost for good.
func neverPolled(t *testing.T) taskstore.TaskStore {
	return storeAt(t, testdb.SQLite, testdb.SQLite.Create(t), gormstore.Options{PollInterval: time.Hour})
}

func TestRunningToolsStayWithinTheirLimits(t *testing.T) {
	t.Parallel()
	var all, narrow atomic.Int32
	within := func(count *atomic.Int32, limit int32, f toolFunc) toolFunc {
		return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			defer count.Add(-1)
			if n := count.Add(1); n > limit {
				t.Errorf("%d run at once, over the limit of %d", n, limit)
			}
			time.Sleep(2 * time.Millisecond) // the work
			return f(ctx, req)
		}
	}
	h := newHost(t, neverPolled(t), taskserver.Options{MaxRunning: 3})
	h.tool("wide", nil, within(&all, 3, saysDone)).tool("lazy", afterAnHour, within(&all, 3, saysDone))
	h.tool("narrow", &taskserver.ToolOptions{Concurrency: 1}, within(&all, 3, within(&narrow, 1, saysDone))).serve(nil)
	var responses []<-chan testrig.Message
	for range 15 {
		for _, tool := range []string{"wide", "narrow", "lazy"} {
			responses = append(responses, callInBackground(t.Context(), h.as("alice"), tool), callInBackground(t.Context(), withoutTasks(h.as("bob")), tool))
		}
	}
	for _, response := range responses {
		if m := receive(t, response); m.Get("result.taskId").Exists() {
			wantText(t, h.as("alice"), m.Get("result.taskId").Str, "done")
		} else if m.Get("result.content.0.text").Str != "done" {
			t.Errorf("got %s", m.Raw)
		}
	}
}

func TestEverySlotComesBackWhateverRacesWithARun(t *testing.T) {
	t.Parallel()
	const slots = 2
	tool := newGatedTool()
	h := newHost(t, neverPolled(t), taskserver.Options{MaxRunning: slots}).tool("hold", nil, tool.run)
	h.tool("blocking", nil, askBlocking).tool("parked", &taskserver.ToolOptions{Concurrency: 1}, askParked).tool("lazy", afterAnHour, askBlocking)
	alice := h.serve(nil).as("alice")
	var racers sync.WaitGroup
	for i := range 60 {
		id := alice.Start(t, []string{"blocking", "parked", "lazy"}[i%3], nil)
		racers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), testrig.Patience)
			defer cancel()
			for task := range h.follow(ctx, id) {
				if i%4 == 0 || i%4 == 1 && len(task.Open) > 0 {
					racers.Go(func() { _, _ = h.store.Update(t.Context(), taskstore.Everything(), id, taskstore.Cancel{}) })
				}
				answer := taskstore.Answer{Answers: map[int][]byte{1: []byte(`{"action":"decline"}`)}}
				_, _ = h.store.Update(ctx, taskstore.OwnedBy("test", task.Owner), id, answer) // refused if the cancel won
			}
		})
	}
	racers.Wait()
	for _, task := range allStored(t, h.store) {
		if task.Status != taskstore.Completed && task.Status != taskstore.Cancelled {
			t.Errorf("left %+v", task)
		}
	}
	for range slots {
		alice.Start(t, "hold", nil)
		receive(t, tool.started)
	}
	if !h.stored(alice.Start(t, "hold", nil)).Reserved() {
		t.Error("the node has gained a slot")
	}
}

func TestBusyToolDoesNotHoldUpOthers(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{MaxRunning: 2})
	alice := h.tool("narrow", &taskserver.ToolOptions{Concurrency: 1}, tool.run).tool("work", nil, saysDone).serve(nil).as("alice")
	running, waiting, cancelled := alice.Start(t, "narrow", nil), alice.Start(t, "narrow", nil), alice.Start(t, "narrow", nil)
	wantText(t, alice, alice.Start(t, "work", nil), "done")
	if !h.stored(waiting).Reserved() {
		t.Error("the second call is not waiting in the store")
	}
	alice.Cancel(t, cancelled)
	close(tool.proceed)
	wantText(t, alice, running, "done")
	wantText(t, alice, waiting, "done")
	if runs := tool.runs.Load(); runs != 2 {
		t.Errorf("the tool ran %d times", runs)
	}
}

func TestClaimsRotateAmongOwners(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		served := make(chan string, 16)
		tap := tapStore(t, nil)
		h := newHost(t, tap, taskserver.Options{MaxRunning: 1}).tool("work", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			served <- taskserver.CallerFrom(ctx).UserID
			time.Sleep(time.Second) // the work
			return text("done"), nil
		})
		for _, user := range strings.Fields("a a a a b b c") {
			queueTask(t, h.store, user, "work", "")
		}
		h.start()
		var order []string
		for range 7 {
			order = append(order, receive(t, served))
		}
		if want := strings.Fields("a b c a b a a"); !slices.Equal(order, want) {
			t.Errorf("served %v, want %v", order, want)
		}
		if loaded := tap.count("Parts"); loaded != len(order) {
			t.Errorf("%d calls were loaded: tasks raced for the slot", loaded)
		}
	})
}

// An unreadableStore cannot load the parts of one task.
type unreadableStore struct {
	taskstore.TaskStore
	id string
}

func (s unreadableStore) Parts(ctx context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	if t.ID == s.id {
		return nil, errors.New("could not read block")
	}
	return s.TaskStore.Parts(ctx, t, names...)
}

func TestUnreadableTaskHoldsUpNoOtherToolOrOwner(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		damaged := queueTask(t, store, "alice", "b", "")
		for _, tool := range strings.Fields("a a a b b c c") {
			queueTask(t, store, "bob", tool, "")
		}
		h := newHost(t, unreadableStore{store, damaged}, taskserver.Options{})
		for _, tool := range strings.Fields("a b c") {
			h.tool(tool, &taskserver.ToolOptions{Concurrency: 1}, saysDone)
		}
		h.start()
		time.Sleep(10 * time.Second)
		for _, task := range allStored(t, store) {
			if task.Finished() == (task.ID == damaged) {
				t.Errorf("%s's task of tool %s is %s", task.Owner, task.Tool, task.Status)
			}
		}
	})
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	for want, tasks := range map[string]*taskserver.Runtime{
		"store is nil":  taskserver.New("test", nil, nil),
		"needs a name":  taskserver.New("", store, nil),
		"Options.Lease": taskserver.New("test", store, &taskserver.Options{Lease: 30}),
		"Retention":     taskserver.New("test", store, &taskserver.Options{Retention: 24}),
		"negative":      taskserver.New("test", store, &taskserver.Options{MaxRunning: -1}),
	} {
		if err := tasks.Start(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if err := tasks.Shutdown(t.Context()); err != nil {
			t.Error(err)
		}
	}
}

func TestToolOptionsWithoutAUnitAreRefused(t *testing.T) {
	t.Parallel()
	for _, opts := range []taskserver.ToolOptions{{MaxAge: 3600}, {Retention: 24}, {After: -1}, {Concurrency: -1}} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%+v was accepted", opts)
				}
			}()
			newHost(t, nil, taskserver.Options{}).tool("work", &opts, saysDone)
		}()
	}
}
