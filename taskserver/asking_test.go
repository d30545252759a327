package taskserver_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestBlockingQuestionsOfEveryKindInOneRun(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	h := newHost(t, nil, taskserver.Options{}).tool("ask", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		runs.Add(1)
		elicited := elicitText(ctx, req, "Well?")
		sampled, err := req.Session.CreateMessage(ctx, &mcp.CreateMessageParams{
			MaxTokens: 9, Messages: []*mcp.SamplingMessage{{Role: "user", Content: &mcp.TextContent{Text: "Hi"}}},
		})
		if err != nil {
			return nil, err
		}
		roots, err := req.Session.ListRoots(ctx, nil)
		if err != nil {
			return nil, err
		}
		return text(elicited + " " + sampled.Content.(*mcp.TextContent).Text + " " + roots.Roots[0].URI), nil
	}).serve(nil)
	alice := h.as("alice")
	id := alice.Start(t, "ask", nil)
	roots := object{"roots": []object{{"uri": "file:///src"}}}
	for i, q := range []struct {
		method      string
		wrong, good object
	}{
		{"elicitation/create", roots, object{"action": "accept", "content": object{"answer": "yes"}}},
		{"sampling/createMessage", roots, object{"role": "assistant", "model": "m", "content": object{"type": "text", "text": "hello"}}},
		{"roots/list", object{"action": "decline"}, roots},
	} {
		key := fmt.Sprint("q", i+1)
		alice.Until(t, id, func(task gjson.Result) bool { return task.Get("inputRequests."+key+".method").Str == q.method })
		if m := alice.Send(t, "tasks/update", object{"taskId": id, "inputResponses": object{key: q.wrong}}); m.Code() != jsonrpc.CodeInvalidParams {
			t.Errorf("%s took an answer of another kind: %s", q.method, m.Raw)
		}
		alice.Result(t, "tasks/update", object{"taskId": id, "inputResponses": object{key: q.good}})
	}
	wantText(t, alice, id, "yes hello file:///src")
	if runs.Load() != 1 {
		t.Errorf("the tool ran %d times", runs.Load())
	}
}

func TestParkedRounds(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("ask", nil, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		state, answers := req.Params.RequestState, req.Params.InputResponses
		switch {
		case state == "":
			return &mcp.CallToolResult{RequestState: "1", InputRequests: mcp.InputRequestMap{"z": form("Z?"), "a": form("A?")}}, nil
		case state == "1": // no question: it resumes by itself
			return &mcp.CallToolResult{RequestState: "2 a=" + answerOf(answers["a"]) + " z=" + answerOf(answers["z"])}, nil
		case state[0] == '2':
			return &mcp.CallToolResult{RequestState: fmt.Sprint("3", state[1:], " stale=", len(answers)), InputRequests: mcp.InputRequestMap{"a": form("A?")}}, nil
		}
		return text(state + " a=" + answerOf(answers["a"])), nil
	}).serve(nil)
	alice := h.as("alice")
	id := alice.Start(t, "ask", nil)
	var first string
	for key, question := range alice.Await(t, id, "input_required").Get("inputRequests").Map() {
		if question.Get("params.message").Str == "A?" {
			first = key
		}
	}
	answerKey(t, alice, id, first, "one")
	if task := h.stored(id); !task.Parked || task.Node != "" {
		t.Errorf("with one answer of two, the task is %+v", task)
	}
	answerQuestion(t, alice, id, "Z?", "two")
	again := awaitQuestion(t, alice, id, "A?")
	if again == first {
		t.Errorf("key %s was used twice", again)
	}
	answerKey(t, alice, id, first, "ignored")
	answerKey(t, alice, id, again, "three")
	wantText(t, alice, id, "3 a=one z=two stale=0 a=three")
}

func TestBackoffCountsOnlyRoundsWithNoQuestion(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const script = "---????????????-" // whether each round asks
		var times []time.Time
		h, _ := clockedNode(t, nil, nil, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			times = append(times, time.Now())
			round := len(req.Params.RequestState)
			if round == len(script) {
				return text("done"), nil
			}
			res := &mcp.CallToolResult{RequestState: script[:round+1]}
			if script[round] == '?' {
				res.InputRequests = mcp.InputRequestMap{"q": form("Well?")}
			}
			return res, nil
		})
		for task := range h.follow(t.Context(), queueTask(t, h.store, "alice", "work", "")) {
			answer := taskstore.Answer{Answers: map[int][]byte{task.Asked: []byte(`{"action":"decline"}`)}}
			_, _ = h.store.Update(t.Context(), taskstore.OwnedBy("test", task.Owner), task.ID, answer) // ignored unless it is open
		}
		var pauses []time.Duration
		for i := range script {
			if pause := times[i+1].Sub(times[i]).Truncate(10 * time.Millisecond); pause > 0 {
				pauses = append(pauses, pause)
			}
		}
		if got := fmt.Sprint(pauses); got != "[50ms 100ms 200ms 50ms]" {
			t.Errorf("paused for %s", got)
		}
	})
}

func TestQuestionThatTheHandlerGivesUpOnIsWithdrawn(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	patience, giveUp := context.WithCancel(t.Context())
	h := newHost(t, nil, taskserver.Options{}).tool("ask", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		elicitText(patience, req, "Well?")
		return tool.run(ctx, req)
	}).serve(nil)
	id := h.as("alice").Start(t, "ask", nil)
	h.as("alice").Await(t, id, "input_required")
	giveUp()
	h.as("alice").Await(t, id, "working")
	tool.finishesOnce(t, h.as("alice"), id)
}

func TestQuestionThatTheClientCannotAnswerIsRefused(t *testing.T) {
	t.Parallel()
	alice := newHost(t, nil, taskserver.Options{}).tool("blocking", nil, askBlocking).tool("parked", nil, askParked).serve(nil).as("alice")
	alice.Capabilities = object{"extensions": object{"io.modelcontextprotocol/tasks": object{}}}
	for _, tool := range []string{"blocking", "parked"} {
		wantFailure(t, alice, alice.Start(t, tool, nil), "elicitation")
	}
}

func TestQuestionsAtOnceShareTheRunsSlot(t *testing.T) {
	t.Parallel()
	hog := newGatedTool()
	tap := tapStore(t, nil)
	h := newHost(t, tap, taskserver.Options{MaxRunning: 1}).tool("hog", nil, hog.run)
	second := make(chan struct{})
	alice := h.tool("ask", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var answers [2]string
		var both sync.WaitGroup
		both.Go(func() { answers[0] = elicitText(ctx, req, "A?") })
		both.Go(func() { <-second; answers[1] = elicitText(ctx, req, "B?") })
		both.Wait()
		return text(strings.Join(answers[:], " ")), nil
	}).serve(nil).as("alice")

	id := alice.Start(t, "ask", nil)
	hogID := alice.Start(t, "hog", nil)
	receive(t, hog.started) // so a waiting run holds no slot
	answerQuestion(t, alice, id, "A?", "one")
	tap.awaitMore("Queued", 1)
	close(second)
	answerQuestion(t, alice, id, "B?", "two")
	tap.awaitMore("Queued", 1)
	if h.stored(id).Finished() {
		t.Error("the run went on with no slot")
	}
	hog.finishesOnce(t, alice, hogID)
	wantText(t, alice, id, "one two")
}

func TestLateNewsOfAnOldRevisionStopsNothing(t *testing.T) {
	t.Parallel()
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if req.Params.InputResponses == nil {
			return askParked(ctx, req)
		}
		return tool.run(ctx, req)
	}).serve(nil)
	id := h.as("alice").Start(t, "work", nil)
	first := &taskstore.Task{ID: id, Revision: 1}
	key := awaitQuestion(t, h.as("alice"), id, "Well?")
	parked := h.stored(id)
	answerKey(t, h.as("alice"), id, key, "yes")
	ctx := receive(t, tool.started)

	// A listener that read the task early, and a poll that was slow to report.
	defer h.store.Notifier().Watch(first, func(*taskstore.Task) {})()
	h.store.Notifier().Committed(parked)
	if ctx.Err() != nil {
		t.Fatal("the run was stopped:", context.Cause(ctx))
	}
	tool.finishesOnce(t, h.as("alice"), id)
}
