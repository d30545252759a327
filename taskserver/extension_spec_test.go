package taskserver_test

// The rules that the tasks extension of 2026-07-28 lays on a server, in its order.
// Those for subscriptions/listen are in listen_test.go.

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

func expectNeedsExtension(t *testing.T, m testrig.Message) {
	t.Helper()
	expectError(t, m, mcp.CodeMissingRequiredClientCapabilities)
	expect(t, m.Result, object{"error.data.requiredCapabilities.extensions": object{extensionName: object{}}})
}

func TestExtensionIsDeclaredAsAnEmptyObject(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		expect(t, p.withTasks().result("server/discover", nil), object{"capabilities.extensions": object{extensionName: object{}}, "capabilities.tasks": nil})
		expect(t, p.result("tools/list", nil), object{"tools.#.execution": []any{}})
	})
}

func TestExtensionMustNotGiveATaskToARequestThatDoesNotDeclareIt(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		p.withTasks().start("echo") // an earlier declaration does not count, nor does the legacy field
		expect(t, p.withoutTasks().result("tools/call", taskCall("echo")), object{"resultType": "complete", "content.0.text": "echo", "taskId": nil, "task": nil})
		if n := len(s.allTasks()); n != 1 {
			t.Errorf("%d tasks, want 1", n)
		}
	})
}

func TestExtensionMustNameItselfWhenATaskIsRequired(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		expectNeedsExtension(t, p.withoutTasks().send("tools/call", callTo("required")))
	})
}

func TestExtensionMustMarkOnlyACreatedTaskAsTask(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		created := p.withTasks().result("tools/call", callTo("held"))
		expect(t, created, object{"resultType": "task", "status": "working", "ttl": nil, "task": nil})
		expectTimestamps(t, created)
		if created.Get("ttlMs").Int() < (24*time.Hour).Milliseconds() || created.Get("pollIntervalMs").Int() <= 0 {
			t.Errorf("ttlMs or pollIntervalMs is wrong: %s", created.Raw)
		}
		expect(t, p.result("tools/call", callTo("plain")), object{"resultType": "complete"})
		expect(t, p.get(created.Get("taskId").Str), object{"resultType": "complete"})
	})
}

func TestExtensionMustStoreATaskBeforeReturningIt(t *testing.T) {
	t.Parallel()
	a := newStage(t, nil, taskserver.Options{}).serve(nil)
	b := newStage(t, a.store, taskserver.Options{}).serve(nil)
	for range 20 {
		b.as("alice").Get(t, a.as("alice").Start(t, "echo", nil))
	}
}

func TestExtensionShouldFinishRoundTripsBeforeCreatingATask(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{})
	answered := func(_ context.Context, req *mcp.CallToolRequest) bool { return len(req.Params.InputResponses) > 0 }
	p := h.tool("ask", &taskserver.ToolOptions{When: answered}, askParked).serve(nil).peerAs("alice").withTasks()
	round := p.result("tools/call", callTo("ask"))
	expect(t, round, object{"resultType": "input_required", "taskId": nil})
	id := p.startWith(plus(callTo("ask"), "inputResponses", answersTo(round)))
	expect(t, p.poll(id, "completed"), object{"result.content.0.text": "yes for alice"})
}

func TestExtensionMustReturnWhatGoesWithEachStatus(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		bare := object{"inputRequests": nil, "result": nil, "error": nil, "requestState": nil}
		held := p.withTasks().start("held")
		expect(t, p.poll(held, "working"), bare)
		p.result("tasks/cancel", byID(held))
		expect(t, p.poll(held, "cancelled"), bare)
		expect(t, p.poll(p.start("blocking"), "input_required"), object{"inputRequests.q1.method": "elicitation/create", "inputRequests.q1.params.message": "Well?", "result": nil})
		expect(t, p.poll(p.start("echo"), "completed"), object{"result.content.0.text": "echo", "inputRequests": nil, "error": nil})
	})
}

func TestExtensionMustListAllOutstandingRequests(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.withTasks().start("three_kinds")
		answers := answersTo(p.poll(id, "input_required"))
		if len(answers) != 3 {
			t.Fatalf("%d requests, want 3", len(answers))
		}
		for key, answer := range answers { // one at a time
			expect(t, p.get(id), object{"status": "input_required", "inputRequests.@keys.#": len(answers)})
			resultIn(t, p.update(id, object{key: answer}))
			delete(answers, key)
		}
		expect(t, p.poll(id, "completed"), object{"result.content.0.text": "all three"})
	})
}

func TestExtensionMustNotReuseARequestKey(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.withTasks().start("twice")
		first := p.poll(id, "input_required").Get("inputRequests.@keys.0").Str
		p.update(id, object{first: accepting("a")})
		second := p.poll(id, "input_required").Get("inputRequests.@keys.0").Str
		if first == second {
			t.Fatalf("%q was used twice", first)
		}
		p.update(id, object{second: accepting("b")})
		expect(t, p.poll(id, "completed"), object{"result.content.0.text": "ab"})
	})
}

func TestExtensionMustAcknowledgeWithAnEmptyCompleteResult(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.withTasks().start("twice")
		answers := answersTo(p.poll(id, "input_required"))
		for range 2 { // the second time, the task has finished
			for _, ack := range []testrig.Message{p.update(id, answers), p.send("tasks/cancel", byID(id))} {
				fields := resultIn(t, ack).Map()
				if delete(fields, "_meta"); len(fields) != 1 || fields["resultType"].Str != "complete" {
					t.Errorf("not an empty result: %s", ack.Raw)
				}
			}
		}
	})
}

func TestExtensionShouldIgnoreAnswersToKeysThatAreNotOutstanding(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.withTasks().start("twice")
		p.poll(id, "input_required")
		resultIn(t, p.update(id, object{"q1": accepting("a"), "q2": accepting("early"), "q01": 7, "same": nil}))
		p.poll(id, "input_required")
		resultIn(t, p.update(id, object{"q1": "again, and not even an object"}))
		resultIn(t, p.update(id, object{"q2": accepting("b")}))
		expect(t, p.poll(id, "completed"), object{"result.content.0.text": "ab"})
	})
}

func TestExtensionMustNotCancelATaskOnNotificationsCancelled(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		call := p.withTasks().begin("tools/call", callTo("held"))
		id := resultIn(t, call.wait()).Get("taskId").Str
		p.notify("notifications/cancelled", object{"requestId": call.id})
		p.notify("notifications/cancelled", object{"requestId": id})
		p.get(id)
		s.release()
		expect(t, p.poll(id, "completed"), object{"result.content.0.text": "released"})
	})
}

func TestExtensionMustRefuseAnUnknownTaskAsInvalidParams(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		for _, method := range []string{"tasks/get", "tasks/update", "tasks/cancel"} {
			expectError(t, p.withTasks().send(method, plus(byID(taskstore.NewID()), "inputResponses", object{})), jsonrpc.CodeInvalidParams, "not found")
		}
	})
}

func TestExtensionMustRefuseItsMethodsToAClientThatDoesNotDeclareIt(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.withTasks().start("held")
		for _, method := range []string{"tasks/get", "tasks/update", "tasks/cancel"} {
			expectNeedsExtension(t, p.withoutTasks().send(method, plus(byID(id), "inputResponses", object{})))
		}
		expect(t, p.withTasks().get(id), object{"status": "working"})
	})
}

func TestExtensionHasNoListOrResult(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.withTasks().start("echo")
		expectError(t, p.send("tasks/list", nil), jsonrpc.CodeMethodNotFound)
		expectError(t, p.send("tasks/result", byID(id)), jsonrpc.CodeMethodNotFound)
	})
}

func TestExtensionMustFailATaskWithItsJSONRPCError(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		direct := p.withoutTasks().send("tools/call", callTo("rpc_error"))
		expectError(t, direct, 4711)
		expect(t, p.withTasks().poll(p.start("rpc_error"), "failed"), object{"error": direct.Get("error").Value(), "statusMessage": "no way", "result": nil})
	})
}

func TestExtensionMustCompleteATaskWhoseToolReportsAnError(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		expect(t, p.withTasks().poll(p.start("tool_error"), "completed"), object{"result.isError": true, "result.content.0.text": "no luck", "error": nil})
	})
}

func TestExtensionMustHaveTheTaskIDInTheNameHeader(t *testing.T) {
	overEach(t, httpLinks, func(t *testing.T, s *stage, p *peer) {
		id, other := p.withTasks().start("held"), taskstore.NewID()
		for _, method := range []string{"tasks/get", "tasks/update", "tasks/cancel"} {
			for _, names := range [][]string{{other}, {""}, {id, other}} {
				c := s.as("alice")
				c.Header = http.Header{"Mcp-Name": names}
				m := c.Send(t, method, byID(id))
				if expectError(t, m, mcp.CodeHeaderMismatch); m.Status != http.StatusBadRequest {
					t.Errorf("HTTP %d, want 400", m.Status)
				}
			}
		}
		// The header must name the task that is acted on, which of two is the last.
		expectError(t, p.beginRaw(func(n int64) []byte {
			return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":"tasks/cancel","params":{"taskId":%q,"taskId":%q,"_meta":%s}}`, n, other, id, encodeJSON(p.meta()))
		}).wait(), mcp.CodeHeaderMismatch)
		expect(t, p.get(id), object{"status": "working"})
	})
}

// Clients must send the header, but FastMCP 4 does not.
func TestExtensionServesATaskRequestWithNoNameHeader(t *testing.T) {
	overEach(t, httpLinks, func(t *testing.T, s *stage, p *peer) {
		answered, cancelled := p.withTasks().start("parked"), p.start("held")
		answers := answersTo(p.poll(answered, "input_required"))
		c := s.as("alice")
		c.Header = http.Header{"Mcp-Name": nil}
		expect(t, resultIn(t, c.Send(t, "tasks/get", byID(answered))), object{"taskId": answered})
		resultIn(t, c.Send(t, "tasks/update", plus(byID(answered), "inputResponses", answers)))
		resultIn(t, c.Send(t, "tasks/cancel", byID(cancelled)))
		p.poll(answered, "completed")
		p.poll(cancelled, "cancelled")
	})
}

func TestExtensionMustMakeIDsThatCannotBeGuessed(t *testing.T) {
	overEach(t, []link{overMemory}, func(t *testing.T, _ *stage, p *peer) {
		first, varying := p.withTasks().start("echo"), map[int]bool{}
		for range 30 {
			for i, c := range []byte(p.start("echo")) {
				if c != first[i] {
					varying[i] = true
				}
			}
		}
		if len(varying) < 22 { // the fewest URL-safe characters that hold 128 bits
			t.Errorf("only %d characters of %q vary", len(varying), first)
		}
	})
}

func TestExtensionMustCheckTheCallerOnEachRequest(t *testing.T) {
	overEach(t, httpLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.withTasks().start("blocking")
		answers := answersTo(p.poll(id, "input_required"))
		for _, stranger := range []*peer{s.peerAs("bob"), s.peerAs("Alice"), s.peerAs("local"), s.dial(overStdio)} {
			for _, method := range []string{"tasks/get", "tasks/update", "tasks/cancel"} {
				ask := func(id string) testrig.Message {
					return stranger.withTasks().send(method, plus(byID(id), "inputResponses", answers))
				}
				expectAlike(t, ask(id), ask(taskstore.NewID()))
			}
		}
		expect(t, p.get(id), object{"status": "input_required"})
	})
}

func TestPollIntervalStartsShortAndGrowsWithAge(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, nil, taskserver.Options{})
		s.start()
		modern, old := s.dial(overMemory).withTasks(), s.dial(overMemory).legacy()
		id := modern.start("held")
		for _, step := range []struct {
			wait time.Duration
			want int
		}{{0, 50}, {4 * time.Second, 1000}, {time.Minute, 5000}} {
			time.Sleep(step.wait)
			expect(t, modern.get(id), object{"pollIntervalMs": step.want})
			expect(t, old.get(id), object{"pollInterval": max(step.want, 500)})
		}
	})
}
