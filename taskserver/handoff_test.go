package taskserver_test

import (
	"context"
	"errors"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func handingOff(enqueue func(ctx context.Context, taskID, key string) error) toolFunc {
	return func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return text("discarded"), taskserver.HandOff(ctx, enqueue)
	}
}

var handsOff = handingOff(func(context.Context, string, string) error { return nil })

// outside waits until the node has let go of the task.
func (h *host) outside(id string) *taskserver.OutsideTask {
	h.t.Helper()
	pollUntil(h.t, "the hand-off", func() bool { task := h.stored(id); return task.HandedOff && task.Node == "" })
	return taskserver.Outside(h.store, "test", id)
}

// elicitOutside delivers the answer, or else the error.
func elicitOutside(ctx context.Context, task *taskserver.OutsideTask, message string) <-chan string {
	answer := make(chan string, 1)
	go func() {
		if response, err := task.Elicit(ctx, form(message)); err != nil {
			answer <- err.Error()
		} else {
			answer <- answerOf(response)
		}
	}()
	return answer
}

func TestOutsideWorkReportsAsksAndCompletes(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{MaxRunning: 1}).tool("work", nil, handsOff).serve(nil)
	id, failing := h.as("alice").Start(t, "work", nil), h.as("alice").Start(t, "work", nil)
	task := h.outside(id)
	h.outside(failing)
	h = h.movedTo(handsOff) // the task needs no node
	alice := h.as("alice")

	if err := task.Progress(t.Context(), "half way", 1, 2); err != nil {
		t.Fatal(err)
	}
	alice.Until(t, id, func(task gjson.Result) bool { return task.Get("statusMessage").Str == "half way" })

	// A worker asks and is stopped; the next gets the answer without asking again.
	ctx, stop := context.WithCancel(t.Context())
	stopped := elicitOutside(ctx, task, "Well?")
	key := awaitQuestion(t, alice, id, "Well?")
	stop()
	receive(t, stopped)
	answerKey(t, alice, id, key, "yes")
	for _, worker := range []*taskserver.OutsideTask{task, h.outside(id)} {
		if got := receive(t, elicitOutside(t.Context(), worker, "Well?")); got != "yes" {
			t.Errorf("got %q", got)
		}
	}

	if err := errors.Join(task.Complete(t.Context(), text("built")), h.outside(failing).Fail(t.Context(), errors.New("no runner"))); err != nil {
		t.Fatal(err)
	}
	wantText(t, alice, id, "built")
	wantFailure(t, alice, failing, "no runner")
	if err := task.Complete(t.Context(), text("again")); !errors.Is(err, taskserver.ErrStopped) {
		t.Errorf("completing twice gave %v", err)
	}
}

func TestOutsideWorkDoesNotGetTheHandlersAnswer(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		elicitText(ctx, req, "Proceed?")
		return handsOff(ctx, req)
	}).serve(nil)
	id := h.as("alice").Start(t, "work", nil)
	answerQuestion(t, h.as("alice"), id, "Proceed?", "to staging")
	answer := elicitOutside(t.Context(), h.outside(id), "Proceed?")
	pollUntil(t, "a question or an answer", func() bool { return len(answer) > 0 || h.stored(id).Asked == 2 })
	if len(answer) == 0 {
		answerQuestion(t, h.as("alice"), id, "Proceed?", "to production")
	}
	if got := receive(t, answer); got != "to production" {
		t.Errorf("got %q", got)
	}
}

func TestOutsideWorkLearnsOfACancel(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, handsOff).serve(nil)
	id := h.as("alice").Start(t, "work", nil)
	ctx, stop, err := h.outside(id).Watch(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	answer := elicitOutside(t.Context(), h.outside(id), "Well?")
	h.as("alice").Await(t, id, "input_required")
	h.as("alice").Cancel(t, id)
	receive(t, ctx.Done())
	if cause, got := context.Cause(ctx), receive(t, answer); !errors.Is(cause, taskserver.ErrStopped) || got != cause.Error() {
		t.Errorf("the watch ended with %v, and the question with %q", cause, got)
	}
}

func TestOutsideWorkReachesOnlyWhatWasHandedOff(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{}).tool("kept", nil, tool.run).tool("work", nil, handsOff).serve(nil)
	kept, handed := h.as("alice").Start(t, "kept", nil), h.as("alice").Start(t, "work", nil)
	h.outside(handed)
	for name, task := range map[string]*taskserver.OutsideTask{
		"kept":            taskserver.Outside(h.store, "test", kept),
		"unknown":         taskserver.Outside(h.store, "test", taskstore.NewID()),
		"another service": taskserver.Outside(h.store, "other", handed),
	} {
		_, _, watchErr := task.Watch(t.Context())
		_, askErr := task.Elicit(t.Context(), form("Well?"))
		for _, err := range []error{watchErr, askErr, task.Progress(t.Context(), "", 1, 2), task.Complete(t.Context(), nil), task.Fail(t.Context(), nil)} {
			if !errors.Is(err, taskserver.ErrStopped) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
	tool.finishesOnce(t, h.as("alice"), kept)
}

func TestFailedEnqueueLeavesTheTaskWithItsHandler(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, handingOff(func(context.Context, string, string) error {
		return errors.New("the queue is full")
	})).serve(nil)
	wantFailure(t, h.as("alice"), h.as("alice").Start(t, "work", nil), "the queue is full")
}

func TestCrashWhileEnqueuingPassesTheSameKeyAgain(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store, keys := memstore.New(), make(chan string, 2)
		first, tap := doomedHost(t, store)
		id := first.tool("work", safeToRerun, handingOff(func(ctx context.Context, _, key string) error {
			keys <- key
			<-ctx.Done()
			return ctx.Err()
		})).serveInMemory().as("alice").Start(t, "work", nil)
		key := receive(t, keys)
		if task := first.stored(id); !task.HandedOff || task.Node == "" {
			t.Errorf("during enqueue the task must be handed off and still leased: %+v", task)
		}
		tap.die()

		second := newHost(t, store, briefLease).tool("work", safeToRerun, handingOff(func(_ context.Context, _, key string) error {
			keys <- key
			return nil
		})).serveInMemory()
		if again := receive(t, keys); again != key {
			t.Errorf("the key was %s and then %s", key, again)
		}
		second.outside(id)
	})
}

func TestHandlerThatReturnsDuringItsHandOffRunsOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		tap, tool := tapStore(t, nil), newGatedTool()
		detach := make(chan struct{})
		tap.injectOnce("Detach", func(_ context.Context, do func() error) error {
			close(tool.proceed)
			<-detach
			return do()
		})
		h := newHost(t, tap, briefLease).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			go handsOff(ctx, req) //nolint:errcheck // the test reads the store
			return tool.run(ctx, req)
		}).serveInMemory()
		id := h.as("alice").Start(t, "work", nil)
		receive(t, tool.proceed)
		tap.awaitMore("Leased", 3)
		close(detach)
		if h.outside(id); h.stored(id).Attempt != 1 {
			t.Errorf("the tool ran %d times", h.stored(id).Attempt)
		}
	})
}

// The write that ends a task also ends its watch, before the store has replied.
func TestOutsideWorkCompletesUnderItsOwnWatch(t *testing.T) {
	t.Parallel()
	store := tapStore(t, memstore.New())
	h := newHost(t, store, taskserver.Options{}).tool("work", nil, handsOff).serve(nil)
	task := h.outside(h.as("alice").Start(t, "work", nil))
	watch, stop, err := task.Watch(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	store.injectOnce("Report", func(ctx context.Context, do func() error) error {
		err := do()
		<-watch.Done()
		return errors.Join(err, ctx.Err())
	})
	if err := task.Complete(watch, text("done")); err != nil {
		t.Errorf("Complete = %v", err)
	}
	if err := task.Progress(watch, "late", 1, 2); !errors.Is(err, taskserver.ErrStopped) {
		t.Errorf("Progress = %v, want ErrStopped", err)
	}
}
