package taskserver_test

import (
	"context"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// retryOf returns call as a client repeats it after a round of questions.
func retryOf(call object, round gjson.Result) object {
	return plus(plus(call, "requestState", round.Get("requestState").Str), "inputResponses", answersTo(round))
}

func (h *host) expectStored(n int) {
	h.t.Helper()
	if got := len(h.allTasks()); got != n {
		h.t.Errorf("%d tasks are stored, want %d", got, n)
	}
}

func (s *stage) expectRuns(n int64) {
	s.t.Helper()
	if got := s.runs.Load(); got != n {
		s.t.Errorf("the tool ran %d times, want %d", got, n)
	}
}

func TestAnEarlierClientWithoutTasksIsAskedDirectly(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		p.legacy()
		for _, tool := range []string{"blocking", "parked"} {
			call := p.begin("tools/call", callTo(tool))
			asked := p.next("elicitation/create")
			expect(t, asked.Get("params"), object{relatedTaskPath: nil})
			p.reply(asked, accepting("yes"))
			expect(t, resultIn(t, call.wait()), object{"content.#": 1, "isError": nil, "resultType": nil})
		}
		s.expectStored(0)
	})
}

func TestAClientWithoutTasksGetsProgressAndTheResultInline(t *testing.T) {
	overEach(t, []link{overSSE, overStdio, overMemory}, func(t *testing.T, s *stage, p *peer) {
		call := p.withoutTasks().begin("tools/call", plus(callTo("held"), "_meta", object{"progressToken": "mine"}))
		s.reports <- 7
		expect(t, p.next("notifications/progress").Get("params"), object{"progressToken": "mine", "progress": 7})
		s.release()
		expect(t, resultIn(t, call.wait()), object{"resultType": "complete", "content.0.text": "released"})

		round := p.result("tools/call", callTo("parked"))
		expect(t, p.result("tools/call", retryOf(callTo("parked"), round)), object{"resultType": "complete"})
		s.expectStored(0)
	})
}

func TestABlockingQuestionBecomesARoundTripThatDoesNotRerun(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		round := p.withoutTasks().result("tools/call", callTo("counted"))
		expect(t, round, object{"resultType": "input_required", "inputRequests.q1.params.message": "Well?", "taskId": nil})

		// A missing answer is asked for again, and a wrong one refused.
		unanswered := plus(callTo("counted"), "requestState", round.Get("requestState").Str)
		expect(t, p.result("tools/call", unanswered), object{"inputRequests": round.Get("inputRequests").Value()})
		expectError(t, p.send("tools/call", plus(unanswered, "inputResponses", object{"q1": accepting(7)})), jsonrpc.CodeInvalidParams, "schema")
		for range 2 { // as if the first response were lost
			expect(t, p.result("tools/call", retryOf(callTo("counted"), round)), object{"resultType": "complete", "content.#": 1, "isError": nil})
		}
		s.expectRuns(1)
	})
}

func TestARetryRejoinsItsHiddenTaskOnAnotherNode(t *testing.T) {
	t.Parallel()
	a := newStage(t, nil, taskserver.Options{}).serve(nil)
	b := newStage(t, a.store, taskserver.Options{}).serve(nil)
	round := a.peerAs("alice~1").withoutTasks().result("tools/call", callTo("counted"))
	expect(t, b.peerAs("alice~2").withoutTasks().result("tools/call", retryOf(callTo("counted"), round)), object{"content.0.text": "yes for alice"})
	a.expectRuns(1)
	b.expectRuns(0)
}

func TestRequestStateMustFitItsUserToolAndArguments(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{}).serve(nil)
	alice, bob := s.peerAs("alice").withoutTasks(), s.peerAs("bob").withoutTasks()
	round := alice.result("tools/call", callTo("counted"))
	hidden, visible := s.allTasks()[0].ID, s.as("alice").Start(t, "counted", nil)
	s.as("alice").Await(t, visible, "input_required")
	naming := func(id string) object {
		return plus(retryOf(callTo("counted"), round), "requestState", strings.Replace(round.Get("requestState").Str, hidden, id, 1))
	}
	unknown := bob.send("tools/call", naming(taskstore.NewID()))
	expectError(t, unknown, jsonrpc.CodeInvalidParams)
	expectAlike(t, bob.send("tools/call", naming(hidden)), unknown)
	expectAlike(t, alice.send("tools/call", naming(visible)), unknown)
	expectAlike(t, alice.send("tools/call", naming("\x00")), unknown)
	expectError(t, alice.send("tools/call", retryOf(callTo("blocking"), round)), jsonrpc.CodeInvalidParams, "another")
	expectError(t, alice.send("tools/call", plus(naming(hidden), "arguments", object{"file": "other"})), jsonrpc.CodeInvalidParams, "another")
	for _, task := range s.allTasks() {
		if task.Status != taskstore.InputRequired {
			t.Errorf("a task is %s", task.Status)
		}
	}
}

func TestAHiddenTaskIsOutOfReachOfTheTaskMethods(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{}).serve(nil)
	p := s.peerAs("alice").withoutTasks()
	p.result("tools/call", callTo("counted"))
	id := s.allTasks()[0].ID
	for _, method := range []string{"tasks/get", "tasks/update", "tasks/cancel"} {
		expectError(t, p.withTasks().send(method, byID(id)), jsonrpc.CodeInvalidParams, "not found")
	}
	_, agreed := p.listen(toTasks([]string{id}))
	expect(t, agreed, object{"taskIds": []string{}})
	expect(t, s.peerAs("alice").legacy().result("tasks/list", nil), object{"tasks": []any{}})
}

func TestARoundTripMustNotAskWhatTheClientHasNotDeclared(t *testing.T) {
	t.Parallel()
	p := newStage(t, nil, taskserver.Options{}).serve(nil).peerAs("alice").withoutTasks()
	state := p.result("tools/call", callTo("blocking")).Get("requestState").Str
	p.capabilities = object{}
	expectError(t, p.send("tools/call", plus(callTo("blocking"), "requestState", state)), mcp.CodeMissingRequiredClientCapabilities, "elicitation")
	expectError(t, p.send("tools/call", callTo("blocking")), jsonrpc.CodeInternalError, "elicitation")
}

// askThenHold adds a tool that goes on, once answered, until it is told to finish.
func (s *stage) askThenHold(finish <-chan struct{}) *stage {
	s.tool("ask_then_hold", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		res, err := askBlocking(ctx, req)
		s.holding <- struct{}{}
		select {
		case <-finish:
		case <-ctx.Done():
			s.stopped <- struct{}{}
		}
		return res, err
	})
	return s
}

func TestANodeThatStopsSendsARetryOnAndLeavesItsTaskRunning(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	a := newStage(t, nil, taskserver.Options{}).askThenHold(finish).serve(nil)
	b := newStage(t, a.store, taskserver.Options{}).askThenHold(finish).serve(nil)
	p := a.peerAs("alice").withoutTasks()
	retry := b.peerAs("alice").withoutTasks().begin("tools/call", retryOf(callTo("ask_then_hold"), p.result("tools/call", callTo("ask_then_hold"))))
	receive(t, a.holding)
	if err := b.stopNow(); err != nil {
		t.Fatal(err)
	}
	round := resultIn(t, retry.wait())
	expect(t, round, object{"resultType": "input_required", "inputRequests": nil})
	close(finish)
	expect(t, p.result("tools/call", retryOf(callTo("ask_then_hold"), round)), object{"content.0.text": "yes for alice"})
}

// It is not parallel, so that only its own goroutines come and go.
func TestAnAbandonedInlineCallLeavesNothing(t *testing.T) {
	s := newStage(t, nil, taskserver.Options{}).askThenHold(nil).serve(nil)
	s.as("alice").Await(t, s.as("alice").Start(t, "echo", nil), "completed")
	peers := []*peer{s.dial(overSSE), s.dial(overStdio), s.dial(overMemory)}
	before := goleak.IgnoreCurrent()
	for _, p := range peers {
		round := p.withoutTasks().result("tools/call", callTo("ask_then_hold"))
		for _, params := range []object{callTo("held"), retryOf(callTo("ask_then_hold"), round)} {
			call := p.begin("tools/call", params)
			receive(t, s.holding)
			call.giveUp()
			receive(t, s.stopped)
		}
	}
	expectNoNewGoroutines(t, before)
	for _, task := range s.allTasks() {
		if !task.Finished() {
			t.Errorf("a task of %s is still %s", task.Tool, task.Status)
		}
	}
}

func TestAPlainSDKClientIsServedOnEveryVersion(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{Anonymous: true})
	s.serveByHeader(nil)
	client := mcp.NewClient(&mcp.Implementation{Name: "plain", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: object{"answer": "yes"}}, nil
		},
	})
	for _, version := range []string{extensionVersion, legacyVersion, "2025-06-18"} {
		session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: s.url, HTTPClient: testrig.HTTPClient}, &mcp.ClientSessionOptions{ProtocolVersion: version})
		if err != nil {
			t.Fatal(err)
		}
		for _, tool := range []string{"blocking", "parked"} {
			res, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool})
			if err != nil {
				t.Fatalf("%s on %s: %v", tool, version, err)
			}
			expect(t, gjson.ParseBytes(encodeJSON(res)), object{"content.0.text": "yes for "})
		}
		session.Close()
	}
}
