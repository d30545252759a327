package taskserver_test

import (
	"context"
	"io"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const subscriptionPath = `_meta.io\.modelcontextprotocol/subscriptionId`

func toTasks(ids any) object { return object{"notifications": object{"taskIds": ids}} }

// pushed returns the params of the very next message, which must be of method.
func (p *peer) pushed(method string) gjson.Result {
	p.t.Helper()
	m := receive(p.t, p.inbox)
	if m.Get("method").Str != method {
		p.t.Fatalf("want %s, got %.500s", method, m.Raw)
	}
	return m.Get("params")
}

// listen returns once the server has acknowledged, with what it agreed to.
func (p *peer) listen(params object) (exchange, gjson.Result) {
	p.t.Helper()
	e := p.begin("subscriptions/listen", params)
	ack := p.pushed("notifications/subscriptions/acknowledged")
	expect(p.t, ack, object{subscriptionPath: e.id})
	return e, ack.Get("notifications")
}

func TestListenMustRefuseAClientThatDoesNotDeclareTheExtension(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.withTasks().start("held")
		expectNeedsExtension(t, p.withoutTasks().send("subscriptions/listen", toTasks([]string{id})))
		_, agreed := p.listen(object{"notifications": object{"toolsListChanged": true}})
		expect(t, agreed, object{"@this": object{"toolsListChanged": true}})
	})
}

func TestListenGivesTheCurrentStateFirstAsGetWould(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		p.withTasks()
		for tool, status := range map[string]string{"echo": "completed", "rpc_error": "failed", "parked": "input_required"} {
			id := p.start(tool)
			got := p.poll(id, status)
			e, agreed := p.listen(toTasks([]string{id, id}))
			expect(t, agreed, object{"taskIds": []string{id}})
			want := object{subscriptionPath: e.id, "resultType": nil}
			for _, field := range []string{"taskId", "status", "statusMessage", "createdAt", "lastUpdatedAt", "result", "error", "inputRequests"} {
				want[field] = got.Get(field).Value()
			}
			expect(t, p.pushed("notifications/tasks"), want)
		}
	})
}

// pushed also fails on the tool's progress or log message.
func TestListenMustSendChangesInOrderAndNoProgressOrLogs(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.withTasks().startWith(plus(callTo("held"), "_meta", object{"progressToken": 1, mcp.MetaKeyLogLevel: "debug"}))
		e, _ := p.listen(toTasks([]string{id}))
		const path = `_meta.io\.github\.mcptasks/progress.progress`
		var seen float64
		next := func() gjson.Result {
			task := p.pushed("notifications/tasks")
			if task.Get("status").Str == "working" && task.Get(path).Num < seen {
				t.Fatalf("after progress %v came %s", seen, task.Raw)
			}
			seen = task.Get(path).Num
			return task
		}
		for n := range 50 {
			for s.reports <- float64(n + 1); n%25 == 0 && seen <= float64(n); {
				next()
			}
		}
		s.release()
		for next().Get("status").Str != "completed" {
		}
		expect(t, resultIn(t, e.wait()), object{subscriptionPath: e.id})
	})
}

func TestListenNeverMissesTheEndOfATask(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		var ids []string
		for range 40 {
			ids = append(ids, p.withTasks().start("held"))
		}
		e := p.begin("subscriptions/listen", toTasks(ids))
		s.release() // the tasks end while the listen starts
		e.wait()
		ended := map[string]int{}
		for len(p.inbox) > 0 {
			if task := (<-p.inbox).Get("params"); task.Get("result.content.0.text").Str == "released" {
				ended[task.Get("taskId").Str]++
			}
		}
		for _, id := range ids {
			if ended[id] != 1 {
				t.Errorf("the end of %s came %d times", id, ended[id])
			}
		}
	})
}

func TestListenLeavesOutOthersTasksAsItDoesUnknownOnes(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		mine, theirs := p.withTasks().start("echo"), s.as("bob").Start(t, "held", nil)
		p.poll(mine, "completed")
		for _, left := range []string{theirs, taskstore.NewID(), "", "\x00"} {
			e, agreed := p.listen(toTasks([]string{left, mine}))
			expect(t, agreed, object{"@this": object{"taskIds": []string{mine}}})
			expect(t, p.pushed("notifications/tasks"), object{"taskId": mine})
			resultIn(t, e.wait())
			e, agreed = p.listen(toTasks([]string{left}))
			expect(t, agreed, object{"@this": object{"taskIds": []string{}}})
			resultIn(t, e.wait())
		}
	})
}

func TestListenSharesItsStreamWithTheSDKsSubscriptions(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.withTasks().start("echo")
		p.poll(id, "completed")
		wanted := object{"taskIds": []string{id}, "toolsListChanged": true}
		e, agreed := p.listen(object{"notifications": wanted})
		expect(t, agreed, object{"@this": wanted})
		p.pushed("notifications/tasks")
		s.tool("new", nil, askParked)
		expect(t, p.pushed("notifications/tools/list_changed"), object{subscriptionPath: e.id})
	})
}

func TestListenRefusesBadOrTooManyIDs(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		for _, ids := range []any{"one", 7, object{}, []any{7}, []any{nil}, []any{[]string{"a"}}} {
			expectError(t, p.withTasks().send("subscriptions/listen", toTasks(ids)), jsonrpc.CodeInvalidParams, "array of strings")
		}
		expectError(t, p.send("subscriptions/listen", toTasks(make([]string, 10_001))), jsonrpc.CodeInvalidParams, "at most 10000")
		p.result("subscriptions/listen", toTasks(make([]string, 10_000)))
	})
}

func TestASlowListenerHoldsUpNobodyAndStillGetsEveryEnd(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newStage(t, nil, taskserver.Options{})
		s.start()
		serverIn, clientOut := io.Pipe()
		clientIn, serverOut := io.Pipe() // a write blocks until it is read
		if _, err := s.tasks.Connect(t.Context(), s.server, &mcp.IOTransport{Reader: serverIn, Writer: serverOut}); err != nil {
			t.Fatal(err)
		}
		defer clientOut.Close()
		quick := s.dial(overMemory).withTasks()
		id := quick.start("held")
		listen := encodeJSON(object{"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": plus(toTasks([]string{id}), "_meta", quick.meta())})
		_, _ = clientOut.Write(append(listen, '\n'))
		_, _ = clientIn.Read(make([]byte, 4096)) // the acknowledgement, and then nothing for a while

		quick.listen(toTasks([]string{id}))
		for n := range 3 {
			for s.reports <- float64(n + 1); quick.next("notifications/tasks").Get(`params._meta.*/progress.progress`).Int() <= int64(n); {
			}
		}
		s.release()
		quick.poll(id, "completed")
		pass(0) // the end has reached every listener's feed

		slow := linePeer(t, clientIn, clientOut)
		if slow.pushed("notifications/tasks").Get("status").Str != "completed" { // what it was writing
			expect(t, slow.pushed("notifications/tasks"), object{"status": "completed", "result.content.0.text": "released"})
		}
	})
}

func TestAListenEndsWhenItsClientGivesUp(t *testing.T) {
	t.Parallel()
	for _, l := range allLinks {
		s := newStage(t, nil, taskserver.Options{}).serve(nil)
		p := s.dial(l).withTasks()
		id := p.start("held")
		e, _ := p.listen(toTasks([]string{id}))
		if e.giveUp(); p.leave != nil {
			p.leave() // waits for the session's requests
		}
		s.awaitNoSessions()
		if task := s.allTasks()[0]; task.Finished() {
			t.Errorf("%s: the task is %s", l, task.Status)
		}
	}
}

func TestShutdownEndsListensAndBlockedResults(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.withTasks().start("parked")
		e, _ := p.listen(toTasks([]string{id}))
		old := s.dial(s.link).legacy()
		result := old.begin("tasks/result", byID(id))
		old.next("elicitation/create")
		if err := s.tasks.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		resultIn(t, e.wait())
		expectError(t, result.wait(), jsonrpc.CodeInternalError, "shutting down")
	})
}

func TestOpenStreamsDoNotHoldUpTheHTTPServersShutdown(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{Anonymous: true}).serve(nil)
	web := httptest.NewServer(s.handler(nil))
	t.Cleanup(web.Close)
	p := webPeer(t, testrig.Client{URL: web.URL}).withTasks()
	id := p.start("parked")
	e, _ := p.listen(toTasks([]string{id}))
	old := webPeer(t, testrig.Client{URL: web.URL}).legacy()
	old.begin("tasks/result", byID(id))
	old.next("elicitation/create")

	ctx, cancel := context.WithTimeout(t.Context(), testrig.Patience)
	defer cancel()
	if err := web.Config.Shutdown(ctx); err != nil {
		t.Fatal(err)
	}
	resultIn(t, e.wait())
}

func TestListenFollowsATaskOfAnotherProcess(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "tasks.db")
	runs := testrig.StartServer(t, "-db", db).As("alice")
	p := webPeer(t, testrig.StartServer(t, "-db", db).As("alice")).withTasks()
	id := runs.Start(t, "ask_blocking", nil)
	runs.Await(t, id, "input_required")
	p.listen(toTasks([]string{id}))
	expect(t, p.pushed("notifications/tasks"), object{"status": "input_required"})
	runs.Answer(t, id, object{"answer": "yes"})
	for p.pushed("notifications/tasks").Get("result.content.0.text").Str != "answer=yes owner=alice" {
	}
}
