package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// movedTo shuts h down and returns the node that takes over, with f as its tool.
func (h *host) movedTo(f toolFunc) *host {
	h.t.Helper()
	if err := h.stopNow(); err != nil {
		h.t.Fatal(err)
	}
	return newHost(h.t, h.store, taskserver.Options{}).tool("work", safeToRerun, f).serve(nil)
}

func askingInTurn(messages ...string) toolFunc {
	return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var answers []string
		for _, message := range messages {
			answers = append(answers, elicitText(ctx, req, message))
		}
		return text(strings.Join(answers, " ")), nil
	}
}

func TestRerunGetsAnswersByContentAndOccurrence(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("work", safeToRerun, askingInTurn("A?", "B?", "A?", "A?")).serve(nil)
	alice := h.as("alice")
	id := alice.Start(t, "work", nil)
	answerQuestion(t, alice, id, "A?", "a1")
	answerQuestion(t, alice, id, "B?", "b")
	answerQuestion(t, alice, id, "A?", "a2")
	open := awaitQuestion(t, alice, id, "A?")

	h = h.movedTo(askingInTurn("B?", "A?", "A?", "A?"))
	pollUntil(t, "the claim", func() bool { return h.stored(id).Node != "" })
	answerKey(t, h.as("alice"), id, open, "a3")
	wantText(t, h.as("alice"), id, "b a1 a2 a3")
	if asked := h.stored(id).Asked; asked != 4 {
		t.Errorf("%d questions were asked", asked)
	}
}

func TestRerunThatAsksSomethingElseGetsNoOldAnswer(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("work", safeToRerun, askingInTurn("Delete 3 files?", "Sure?")).serve(nil)
	id := h.as("alice").Start(t, "work", nil)
	answerQuestion(t, h.as("alice"), id, "Delete 3 files?", "yes")
	stale := awaitQuestion(t, h.as("alice"), id, "Sure?")

	alice := h.movedTo(askingInTurn("Delete 3000 files?")).as("alice")
	key := awaitQuestion(t, alice, id, "Delete 3000 files?")
	answerKey(t, alice, id, stale, "yes")
	answerKey(t, alice, id, key, "no")
	wantText(t, alice, id, "no")
}

func TestFinishedStepsAreSkippedAndACutOneKeepsItsKey(t *testing.T) {
	t.Parallel()
	var firsts atomic.Int32
	keys := make(chan string, 8)
	tool := func(finishes bool) toolFunc {
		return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			first, err := taskserver.Step(ctx, "first", func(_ context.Context, key string) (int64, error) {
				keys <- key
				return 1<<53 + 2 + int64(firsts.Add(1)), nil
			})
			if err != nil || req.Params.RequestState == "" {
				return &mcp.CallToolResult{RequestState: "parked once"}, err
			}
			_, err = taskserver.Step(ctx, "second", func(ctx context.Context, key string) (struct{}, error) {
				if keys <- key; !finishes {
					<-ctx.Done()
				}
				return struct{}{}, ctx.Err()
			})
			return text(fmt.Sprint(first)), err
		}
	}
	h := newHost(t, nil, taskserver.Options{}).tool("work", safeToRerun, tool(false)).serve(nil)
	id := h.as("alice").Start(t, "work", nil)
	first, cut := receive(t, keys), receive(t, keys)
	alice := h.movedTo(tool(true)).as("alice")
	wantText(t, alice, id, "9007199254740995")
	again := receive(t, keys)
	alice.Start(t, "work", nil)
	if otherTask := receive(t, keys); again != cut || first == cut || otherTask == first {
		t.Errorf("keys: first %s, second %s then %s, another task's first %s", first, cut, again, otherTask)
	}
}

func TestStepsInParallel(t *testing.T) {
	t.Parallel()
	var calls, sum atomic.Int32
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var all sync.WaitGroup
		for i := range int32(100) {
			all.Go(func() {
				n, _ := taskserver.Step(ctx, fmt.Sprint(i), func(context.Context, string) (int32, error) { calls.Add(1); return i, nil })
				sum.Add(n)
			})
		}
		if all.Wait(); req.Params.RequestState == "" {
			return &mcp.CallToolResult{RequestState: "again"}, nil
		}
		return text(fmt.Sprint(calls.Load(), sum.Load())), nil
	}).serve(nil)
	wantText(t, h.as("alice"), h.as("alice").Start(t, "work", nil), "100 9900")
}

func TestStepNameServesOneSuccess(t *testing.T) {
	t.Parallel()
	tap := tapStore(t, nil)
	h := newHost(t, tap, taskserver.Options{}).tool("work", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		try := func(ctx context.Context, failure error) string {
			_, err := taskserver.Step(ctx, "charge", func(context.Context, string) (int, error) { return 1, failure })
			return fmt.Sprintf("%.27v; ", err)
		}
		impatient, giveUp := context.WithCancel(ctx)
		tap.inject(func(ctx context.Context, name string, do func() error) error {
			if name == "Get" && ctx.Value(credentialKey{}) != nil {
				giveUp()
				return errUnplugged
			}
			return do()
		})
		return text(try(context.WithValue(impatient, credentialKey{}, true), nil) + try(ctx, errors.New("declined")) + try(ctx, nil) + try(ctx, nil)), nil
	}).serve(nil)
	wantText(t, h.as("alice"), h.as("alice").Start(t, "work", nil), `context canceled; declined; <nil>; step "charge" has already r; `)
}

func TestAnswersInsideASkippedStepServeNoLaterQuestion(t *testing.T) {
	t.Parallel()
	tool := func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		for range 2 { // the first try fails
			_, _ = taskserver.Step(ctx, "staging", func(ctx context.Context, _ string) (struct{}, error) {
				if elicitText(ctx, req, "Proceed?") == "first" {
					return struct{}{}, errors.New("it broke")
				}
				return struct{}{}, nil
			})
		}
		return text(elicitText(ctx, req, "Proceed?")), nil
	}
	h := newHost(t, nil, taskserver.Options{}).tool("work", safeToRerun, tool).serve(nil)
	id := h.as("alice").Start(t, "work", nil)
	answerQuestion(t, h.as("alice"), id, "Proceed?", "first")
	answerQuestion(t, h.as("alice"), id, "Proceed?", "second")
	open := awaitQuestion(t, h.as("alice"), id, "Proceed?")
	if err := h.stopNow(); err != nil {
		t.Fatal(err)
	}
	answerKey(t, h.as("alice"), id, open, "third")
	wantText(t, h.movedTo(tool).as("alice"), id, "third")
}

// An unnotifiedStore hears of no change, like a node whose next poll is yet to come.
type unnotifiedStore struct {
	taskstore.TaskStore
	notifier *taskstore.Notifier
}

func (s unnotifiedStore) Notifier() *taskstore.Notifier { return s.notifier }

func TestStepConfirmsTheLeaseFirst(t *testing.T) {
	t.Parallel()
	noNews := func(context.Context, map[string]int64) (map[string]*taskstore.Task, error) { return nil, nil }
	cancelled, result := make(chan struct{}), make(chan error, 1)
	h := newHost(t, unnotifiedStore{tapStore(t, nil), taskstore.NewNotifier(noNews, nil)}, taskserver.Options{})
	h.tool("work", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		<-cancelled
		_, err := taskserver.Step(ctx, "charge", func(context.Context, string) (int, error) { return 0, errors.New("it ran") })
		result <- errors.Join(err, context.Cause(ctx))
		return nil, err
	}).serve(nil)
	h.as("alice").Cancel(t, h.as("alice").Start(t, "work", nil))
	close(cancelled)
	if err := receive(t, result); !errors.Is(err, taskserver.ErrStopped) || strings.Contains(err.Error(), "it ran") {
		t.Errorf("got %v", err)
	}
}

func TestStepOutsideARuntimeJustRuns(t *testing.T) {
	t.Parallel()
	twice := func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		key := func(_ context.Context, key string) (string, error) { return key, nil }
		a, errA := taskserver.Step(ctx, "same", key)
		b, errB := taskserver.Step(ctx, "same", key)
		return text(fmt.Sprint(a != b)), errors.Join(errA, errB)
	}
	if res, err := twice(t.Context(), nil); err != nil || res.Content[0].(*mcp.TextContent).Text != "true" {
		t.Errorf("with no server: %v, %v", res.Content[0], err)
	}
}

func TestMiddlewareThatRetriesSkipsFinishedSteps(t *testing.T) {
	t.Parallel()
	var visits, charges atomic.Int32
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		charge, err := taskserver.Step(ctx, "charge", func(context.Context, string) (int32, error) { return charges.Add(1), nil })
		if visits.Add(1) == 1 {
			return nil, errors.New("try again")
		}
		return text(fmt.Sprint("charge ", charge)), err
	})
	h.server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
		if res, err := next(ctx); err == nil {
			return res, nil
		}
		return next(ctx)
	}))
	alice := h.serve(nil).as("alice")
	wantText(t, alice, alice.Start(t, "work", nil), "charge 1")
}
