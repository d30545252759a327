package taskserver_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/taskserver"
)

var (
	afterAnHour  = &taskserver.ToolOptions{After: time.Hour}
	afterAMoment = &taskserver.ToolOptions{After: 10 * time.Millisecond}
)

func TestLazyCallWritesNothingIfQuick(t *testing.T) {
	t.Parallel()
	tap := tapStore(t, nil)
	h := newHost(t, tap, taskserver.Options{}).tool("work", afterAnHour, saysDone).serve(nil)
	for range 5 {
		if got := h.as("alice").Result(t, "tools/call", callTo("work")); got.Get("content.0.text").Str != "done" {
			t.Errorf("got %s", got.Raw)
		}
	}
	if n := tap.count("Create"); n > 0 {
		t.Errorf("%d tasks were made", n)
	}
}

func TestWhatPromotesALazyCall(t *testing.T) {
	t.Parallel()
	slow := newGatedTool()
	h := newHost(t, nil, taskserver.Options{})
	h.tool("slow", afterAMoment, slow.run).tool("blocking", afterAnHour, askBlocking).tool("parked", afterAnHour, askParked)
	h.tool("step", afterAnHour, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		id, err := taskserver.Step(ctx, "one", func(ctx context.Context, _ string) (string, error) { return taskserver.TaskID(ctx), nil })
		return text(id), err
	})
	alice := h.tool("handoff", afterAnHour, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, taskserver.HandOff(ctx, func(ctx context.Context, id, _ string) error {
			return taskserver.Outside(h.store, "test", id).Complete(ctx, text("outside"))
		})
	}).serve(nil).as("alice")

	slow.finishesOnce(t, alice, alice.Start(t, "slow", nil))
	for _, tool := range []string{"blocking", "parked"} {
		id := alice.Start(t, tool, nil)
		alice.Answer(t, id, object{"answer": "yes"})
		wantText(t, alice, id, "yes for alice")
	}
	id := alice.Start(t, "step", nil)
	wantText(t, alice, id, id)
	wantText(t, alice, alice.Start(t, "handoff", nil), "outside")
}

func TestProgressFromBeforeThePromotionIsKept(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("work", afterAnHour, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Message: "half way"})
		return askBlocking(ctx, req)
	}).serve(nil)
	if task := h.as("alice").Await(t, h.as("alice").Start(t, "work", nil), "input_required"); task.Get("statusMessage").Str != "half way" {
		t.Errorf("got %s", task.Raw)
	}
}

func TestLazyCallChecksIdentityAndQuotaFirst(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{MaxUnfinished: 1}).tool("ask", nil, askParked).tool("work", afterAnHour, tool.run).serve(nil)
	h.as("alice").Start(t, "ask", nil)
	for token, want := range map[string]int64{"alice": taskserver.CodeLimit, "~nobody": jsonrpc.CodeInvalidRequest} {
		if m := h.as(token).Send(t, "tools/call", callTo("work")); m.Code() != want {
			t.Errorf("%s: got %s", token, m.Raw)
		}
	}
	if tool.runs.Load() > 0 {
		t.Error("the tool ran")
	}
}

func TestLazyCallGoesOnInlineIfItsTaskCannotBeWritten(t *testing.T) {
	type loss struct {
		fault  func(context.Context, func() error) error
		strays int // tasks that were stored all the same
	}
	eachOnFakeClock(t, map[string]loss{"request lost": {loseRequest, 0}, "reply lost": {loseReply, 1}}, func(t *testing.T, c loss) {
		tap, tool := tapStore(t, nil), newGatedTool()
		tap.injectAlways("Create", c.fault)
		var log testlog.Buffer
		h := newHost(t, tap, taskserver.Options{Lease: briefLease.Lease, Logger: log.Logger()}).tool("work", afterAMoment, tool.run).serveInMemory()
		response := callInBackground(t.Context(), h.as("alice"), "work")
		pollUntil(t, "the promotion", func() bool { return log.Has("goes on inline") })
		tap.awaitMore("Leased", 2)
		close(tool.proceed)
		if m := receive(t, response); m.Get("result.content.0.text").Str != "done" {
			t.Errorf("got %s", m.Raw)
		}
		h.expectStored(c.strays)
		for _, stray := range allStored(t, tap) {
			wantFailure(t, h.as("alice"), stray.ID, "without this task")
		}
		if runs := tool.runs.Load(); runs != 1 {
			t.Errorf("the tool ran %d times", runs)
		}
	})
}

func TestLazyCallDoesNotWaitForASilentStore(t *testing.T) {
	t.Parallel()
	tap := tapStore(t, nil)
	tap.injectOnce("Unfinished", neverReply)
	h := newHost(t, tap, taskserver.Options{}).tool("work", afterAnHour, saysDone).serve(nil)
	if got := h.as("alice").Result(t, "tools/call", callTo("work")); got.Get("content.0.text").Str != "done" {
		t.Errorf("got %s", got.Raw)
	}
}

func neverReply(ctx context.Context, _ func() error) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestCallWithNoTaskStopsWhenItsClientLeaves(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	for _, hasTasks := range []bool{false, true} {
		h := newHost(t, nil, taskserver.Options{MaxRunning: 1}).tool("lazy", afterAnHour, tool.run).tool("work", nil, saysDone).serve(nil)
		client := h.as("alice")
		if !hasTasks {
			client = withoutTasks(client)
		}
		ctx, hangUp := context.WithCancel(t.Context())
		callInBackground(ctx, client, "lazy")
		receive(t, tool.started)
		hangUp()
		if cause := receive(t, tool.stopped); !errors.Is(cause, context.Canceled) {
			t.Errorf("stopped by %v", cause)
		}
		wantText(t, h.as("alice"), h.as("alice").Start(t, "work", nil), "done") // in the one slot
		if tasks := allStored(t, h.store); len(tasks) != 1 {
			t.Errorf("%d tasks were made", len(tasks))
		}
	}
}

func TestWhenDecidesForEachCall(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{Logger: discardLogger}).tool("work", &taskserver.ToolOptions{When: func(_ context.Context, req *mcp.CallToolRequest) bool {
		if strings.Contains(string(req.Params.Arguments), "panic") {
			panic("password")
		}
		return strings.Contains(string(req.Params.Arguments), "large")
	}}, saysDone).serve(nil)
	alice := h.as("alice")
	if got := alice.Result(t, "tools/call", callTo("work")); got.Get("content.0.text").Str != "done" {
		t.Errorf("got %s", got.Raw)
	}
	if m := alice.Send(t, "tools/call", object{"name": "work", "arguments": object{"panic": true}}); m.Get("error.message").Str != "internal error" {
		t.Errorf("got %s", m.Raw)
	}
	wantText(t, alice, alice.Start(t, "work", object{"large": true}), "done")
	if tasks := allStored(t, h.store); len(tasks) != 1 {
		t.Errorf("%d tasks were made", len(tasks))
	}
}
