package taskserver_test

// The rules that the tasks of 2025-11-25 lay on a server, in the specification's order.

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestLegacyMustDeclareTheTasksCapability(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		expect(t, p.initialize(legacyVersion), object{
			"capabilities.tasks": object{"list": object{}, "cancel": object{}, "requests": object{"tools": object{"call": object{}}}},
			"capabilities.tools": object{"listChanged": true}, "serverInfo.name": "test",
		})
		expect(t, p.result("tools/list", nil), object{
			`tools.#(name=="echo").execution.taskSupport`:     "optional",
			`tools.#(name=="required").execution.taskSupport`: "required",
			`tools.#(name=="plain").execution`:                nil,
			`tools.#(name=="echo").inputSchema.type`:          "object",
		})
	})
}

func TestLegacyShouldRefuseATaskForAToolThatHasNone(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		expectError(t, p.legacy().send("tools/call", taskCall("plain")), jsonrpc.CodeMethodNotFound)
	})
}

func TestLegacyMustRefuseAPlainCallToAToolThatRequiresATask(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		expectError(t, p.legacy().send("tools/call", callTo("required")), jsonrpc.CodeMethodNotFound)
	})
}

func TestLegacyMustIgnoreTheTaskFieldWhereItDeclaresNoTasks(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		expect(t, p.initialize("2025-06-18"), object{"capabilities.tasks": nil})
		expect(t, p.result("tools/call", taskCall("echo")), object{"content.0.text": "echo", "task": nil})
		expectError(t, p.send("tasks/list", nil), jsonrpc.CodeMethodNotFound)
		expect(t, s.dial(overStdio).legacy().result("tools/list", object{"task": object{}}), object{"task": nil, "tools.0.name": "blocking"})
	})
}

func TestLegacyMustCreateAWorkingTaskWithItsOwnUniqueID(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		p.legacy()
		seen := map[string]bool{"": true, "mine": true}
		for range 30 { // so quick a tool may have finished by the time of the response
			created := p.result("tools/call", plus(callTo("echo"), "task", object{"taskId": "mine"}))
			id := created.Get("task.taskId").Str
			expect(t, created, object{"task.status": "working", relatedTaskPath: id, "content": nil, "resultType": nil})
			if expectTimestamps(t, created.Get("task")); seen[id] {
				t.Fatalf("ID %q is not new", id)
			}
			seen[id] = true
		}
	})
}

func TestLegacyMustReturnATaskEvenForALazyTool(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("lazy", &taskserver.ToolOptions{After: time.Hour}, askParked).serve(nil)
	h.peerAs("alice").legacy().start("lazy")
}

func TestLegacyMustRelayQuestionsWithTheRelatedTask(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		p.legacy()
		for tool, questions := range map[string]int{"blocking": 1, "parked": 1, "three_kinds": 3} {
			id := p.start(tool)
			p.poll(id, "input_required")
			result := p.begin("tasks/result", byID(id))
			for questions > 0 {
				if m := receive(t, p.inbox); m.Get("id").Exists() {
					expect(t, m.Get("params"), object{relatedTaskPath: id})
					p.reply(m, answersByMethod[m.Get("method").Str])
					questions--
				}
			}
			expect(t, resultIn(t, result.wait()), object{"isError": nil, "content.#": 1, relatedTaskPath: id})
		}
	})
}

func TestLegacyMustGiveTimestampsAndTheActualTTL(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		const day = 86_400_000
		p.legacy()
		for requested, least := range map[any]int64{nil: day, 600_000: 600_000, 1e300: day, 0: 1000} {
			id := p.result("tools/call", plus(callTo("held"), "task", object{"ttl": requested})).Get("task.taskId").Str
			task := p.get(id)
			expect(t, task, object{"ttlMs": nil, "resultType": nil, relatedTaskPath: nil})
			if expectTimestamps(t, task); task.Get("ttl").Int() < least || task.Get("ttl").Int() > least+60_000 {
				t.Errorf("asked for a ttl of %v, got %s", requested, task.Raw)
			}
		}
	})
}

func TestLegacyMustReturnWhatTheCallWouldHave(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		p.legacy()
		for tool, status := range map[string]string{"echo": "completed", "tool_error": "failed", "rpc_error": "failed"} {
			direct, id := p.send("tools/call", callTo(tool)), p.start(tool)
			want, _ := direct.Get("result").Value().(object)
			if want != nil {
				meta, _ := direct.Get("result._meta").Value().(object)
				if meta == nil {
					meta = object{}
				}
				want["_meta"] = plus(meta, "io.modelcontextprotocol/related-task", byID(id))
			}
			expect(t, p.send("tasks/result", byID(id)).Result, object{"result": want, "error": direct.Get("error").Value()})
			if task := p.poll(id, status); status == "failed" && task.Get("statusMessage").Str == "" {
				t.Errorf("a failed task should say why: %s", task.Raw)
			}
		}
	})
}

func TestLegacyMustBlockResultUntilTheTaskEnds(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.legacy().start("held")
		result := p.begin("tasks/result", byID(id))
		expect(t, p.get(id), object{"status": "working"})
		s.release()
		expect(t, resultIn(t, result.wait()), object{"content.0.text": "released"})
	})
}

func TestLegacyMustIgnoreTheRelatedTaskOfARequest(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		meant, other := p.legacy().start("held"), p.start("held")
		params := plus(byID(meant), "_meta", object{"io.modelcontextprotocol/related-task": byID(other)})
		expect(t, p.result("tasks/get", params), object{"taskId": meant})
		expect(t, p.result("tasks/cancel", params), object{"taskId": meant, relatedTaskPath: nil})
		expectError(t, p.send("tasks/result", params), jsonrpc.CodeInternalError, "cancelled")
		expect(t, p.get(other), object{"status": "working"})
	})
}

func TestLegacyMustRelateProgressToItsTaskAndShouldNotRelateStatus(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.legacy().startWith(plus(callTo("held"), "_meta", object{"progressToken": "mine"}))
		s.reports <- 40
		expect(t, p.next("notifications/progress").Get("params"), object{"progressToken": "mine", "progress": 40, "total": 100, relatedTaskPath: id})
		s.release()
		status := p.next("notifications/tasks/status").Get("params")
		expect(t, status, object{"taskId": id, "status": "completed", relatedTaskPath: nil})
		expectTimestamps(t, status)
	})
}

func TestLegacyMustListEveryTaskThatGetFindsWithCursors(t *testing.T) {
	overEach(t, []link{overSSE, overStdio}, func(t *testing.T, s *stage, p *peer) {
		expect(t, p.legacy().result("tasks/list", nil), object{"tasks": []any{}, "nextCursor": nil})
		s.as("bob").Start(t, "echo", nil)
		var want, got []string
		for range 101 {
			want = append(want, p.start("echo"))
		}
		first := p.result("tasks/list", nil)
		last := p.result("tasks/list", object{"cursor": first.Get("nextCursor").Str})
		expect(t, last, object{"nextCursor": nil, relatedTaskPath: nil})
		for _, task := range append(first.Get("tasks").Array(), last.Get("tasks").Array()...) {
			expectTimestamps(t, task)
			got = append(got, task.Get("taskId").Str)
		}
		if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
			t.Error(diff)
		}
	})
}

func TestLegacyMustRefuseToCancelAFinishedTask(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		p.legacy()
		for tool, status := range map[string]string{"echo": "completed", "rpc_error": "failed"} {
			id := p.start(tool)
			p.poll(id, status)
			expectError(t, p.send("tasks/cancel", byID(id)), jsonrpc.CodeInvalidParams, "finished")
			expect(t, p.get(id), object{"status": status})
		}
	})
}

func TestLegacyMustCancelBeforeRespondingAndForGood(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.legacy().start("held")
		receive(t, s.holding)
		cancelled := p.result("tasks/cancel", byID(id))
		expect(t, cancelled, object{"status": "cancelled"})
		expectTimestamps(t, cancelled)
		receive(t, s.stopped)
		if err := s.tasks.Shutdown(t.Context()); err != nil { // waits for the tool's late result
			t.Fatal(err)
		}
		expect(t, p.get(id), object{"status": "cancelled"})
		expectError(t, p.send("tasks/cancel", byID(id)), jsonrpc.CodeInvalidParams)
	})
}

func TestLegacyMustRefuseAnUnknownTaskOrCursorAsInvalidParams(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		p.legacy()
		for _, method := range []string{"tasks/get", "tasks/result", "tasks/cancel"} {
			expectError(t, p.send(method, byID(taskstore.NewID())), jsonrpc.CodeInvalidParams, "not found")
		}
		for _, cursor := range []any{"nonsense", "!", "\x00", 7} {
			expectError(t, p.send("tasks/list", object{"cursor": cursor}), jsonrpc.CodeInvalidParams)
		}
		expectError(t, p.update(p.start("held"), object{}), jsonrpc.CodeMethodNotFound)
	})
}

func TestLegacyMustBindTasksToTheirCaller(t *testing.T) {
	overEach(t, httpLinks, func(t *testing.T, s *stage, p *peer) {
		id, bob := p.legacy().start("held"), s.peerAs("bob").legacy()
		for _, method := range []string{"tasks/get", "tasks/result", "tasks/cancel"} {
			expectAlike(t, bob.send(method, byID(id)), bob.send(method, byID(taskstore.NewID())))
		}
		expect(t, bob.result("tasks/list", nil), object{"tasks": []any{}})
		expect(t, p.get(id), object{"status": "working"})
	})
}

func TestLegacyShouldNotOfferAListToCallersItCannotIdentify(t *testing.T) {
	overEachWith(t, httpLinks, taskserver.Options{Anonymous: true}, func(t *testing.T, s *stage, _ *peer) {
		p := s.peerAs("~nobody")
		expect(t, p.initialize(legacyVersion), object{"capabilities.tasks.list": nil, "capabilities.tasks.cancel": object{}})
		p.get(p.start("echo"))
		expectError(t, p.send("tasks/list", nil), jsonrpc.CodeMethodNotFound)
	})
}

func TestLegacyShouldLimitTasksPerCaller(t *testing.T) {
	overEachWith(t, allLinks, taskserver.Options{MaxUnfinished: 1}, func(t *testing.T, _ *stage, p *peer) {
		p.legacy().start("held")
		expectError(t, p.send("tools/call", taskCall("held")), taskserver.CodeLimit, "unfinished")
	})
}
