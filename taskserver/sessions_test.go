package taskserver_test

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
)

// traffic reports when the server's own middleware begins and ends a method.
func (h *host) traffic(method string) (began, ended chan struct{}) {
	began, ended = make(chan struct{}, 64), make(chan struct{}, 64)
	h.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, m string, req mcp.Request) (mcp.Result, error) {
			if m == method {
				began <- struct{}{}
				defer func() { ended <- struct{}{} }()
			}
			return next(ctx, m, req)
		}
	})
	return began, ended
}

func (h *host) awaitNoSessions() {
	h.t.Helper()
	pollUntil(h.t, "no session left", func() bool { return len(slices.Collect(h.server.Sessions())) == 0 })
}

// serveByHeader serves with no tokens, for a host whose Identify is callerInHeader.
func (h *host) serveByHeader(opts *mcp.StreamableHTTPOptions) *host {
	return h.serveHandler(h.handler(opts))
}

func callerInHeader(r *http.Request) taskserver.Caller {
	user, scope, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "~")
	return taskserver.Caller{UserID: user, Scopes: []string{scope}}
}

func TestLegacyTasksWorkThroughARoundRobinOfStatelessNodes(t *testing.T) {
	t.Parallel()
	stateless := &mcp.StreamableHTTPOptions{Stateless: true}
	a := newStage(t, nil, taskserver.Options{}).serve(stateless)
	nodes := []*stage{a, newStage(t, a.store, taskserver.Options{}).serve(stateless)}
	var turn atomic.Int64
	balancer := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		target, _ := url.Parse(nodes[turn.Add(1)%2].url)
		r.SetURL(target)
	}})
	t.Cleanup(balancer.Close)

	p := webPeer(t, testrig.Client{URL: balancer.URL, Token: "alice"}).legacy()
	if session := p.web.Header.Get("Mcp-Session-Id"); session != "" {
		t.Errorf("a stateless host gave session %q", session)
	}
	expect(t, p.result("tools/list", nil), object{`tools.#(name=="echo").execution.taskSupport`: "optional"})
	expect(t, p.result("tasks/result", byID(p.start("echo"))), object{"content.0.text": "echo"})
	expect(t, p.result("tasks/cancel", byID(p.start("held"))), object{"status": "cancelled"})
	expect(t, p.result("tasks/list", nil), object{"tasks.#": 2})
	for _, tool := range []string{"blocking", "parked"} {
		id := p.start(tool)
		expectError(t, p.send("tasks/result", byID(id)), jsonrpc.CodeInternalError, "stateless")
		expect(t, p.get(id), object{"status": "failed"})
		expectError(t, p.send("tools/call", callTo(tool)), jsonrpc.CodeInternalError, "stateless")
	}

	// A question that another client could answer stays open.
	id := a.as("alice").Start(t, "parked", nil)
	expectError(t, p.send("tasks/result", byID(id)), jsonrpc.CodeInternalError, "stateless")
	expect(t, p.get(id), object{"status": "input_required"})
}

func TestATaskOfOneProtocolVersionIsFinishedInTheOtherOnAnotherNode(t *testing.T) {
	t.Parallel()
	a := newStage(t, nil, taskserver.Options{}).serve(nil)
	b := newStage(t, a.store, taskserver.Options{}).serve(nil)
	for _, tool := range []string{"blocking", "parked"} {
		id := a.peerAs("alice").legacy().start(tool)
		b.as("alice").Answer(t, id, object{"answer": "new"})
		if got := b.as("alice").Text(t, id); got != "new for alice" {
			t.Errorf("%s: got %q", tool, got)
		}

		old := b.peerAs("alice").legacy()
		result := old.begin("tasks/result", byID(a.as("alice").Start(t, tool, nil)))
		old.reply(old.next("elicitation/create"), accepting("old"))
		expect(t, resultIn(t, result.wait()), object{"content.0.text": "old for alice"})
	}
}

func TestATaskOfOneProtocolVersionIsFinishedInTheOtherAfterACrash(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "tasks.db")
	before := testrig.StartServer(t, "-db", db)
	old, modern := webPeer(t, before.As("alice")).legacy(), webPeer(t, before.As("alice")).withTasks()
	fromOld, fromModern := old.start("ask_parked"), modern.start("ask_parked")
	old.poll(fromOld, "input_required")
	old.poll(fromModern, "input_required")
	before.Kill()

	after := testrig.StartServer(t, "-db", db)
	after.As("alice").Answer(t, fromOld, object{"answer": "new"})
	if got := after.As("alice").Text(t, fromOld); got != "answer=new owner=alice" {
		t.Errorf("got %q", got)
	}
	if old.web.URL = after.URL; old.send("tasks/list", nil).Status != http.StatusNotFound {
		t.Error("a session of the old process must be 404, so that its client opens another")
	}
	old = webPeer(t, after.As("alice")).legacy()
	result := old.begin("tasks/result", byID(fromModern))
	old.reply(old.next("elicitation/create"), accepting("old"))
	expect(t, resultIn(t, result.wait()), object{"content.0.text": "answer=old owner=alice"})
}

func TestALegacyQuestionStaysOpenUntilItHasAValidAnswer(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.legacy().start("blocking")
		for _, wrong := range []any{accepting(7), object{"action": "accept"}, object{"action": "maybe"}, answersByMethod["roots/list"], nil, 7} {
			result := p.begin("tasks/result", byID(id))
			p.reply(p.next("elicitation/create"), wrong)
			expectError(t, result.wait(), jsonrpc.CodeInvalidParams, "stays open")
		}
		result := p.begin("tasks/result", byID(id))
		p.reply(p.next("elicitation/create"), accepting("yes"))
		resultIn(t, result.wait())
	})
}

func TestALegacyQuestionIsWithdrawnOnceAnsweredElsewhere(t *testing.T) {
	overEach(t, httpLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.legacy().start("twice")
		p.begin("tasks/result", byID(id))
		asked := p.next("elicitation/create")
		s.as("alice").Answer(t, id, object{"answer": "a"})
		expect(t, p.next("notifications/cancelled").Result, object{"params.requestId": asked.Get("id").Value()})
	})
}

func TestASessionBelongsToItsUserUnderTheHostsOwnIdentify(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{Identify: callerInHeader, Anonymous: true})
	s.serveByHeader(nil)
	for owner, stranger := range map[string]string{"alice": "bob", "carol": "~nobody", "~nobody": "dave"} {
		p := s.peerAs(owner)
		p.initialize(legacyVersion)
		id := p.start("held")
		p.web.Token = stranger
		for _, status := range []int{p.send("tasks/get", byID(id)).Status, p.status(http.MethodGet), p.status(http.MethodDelete)} {
			if status != http.StatusForbidden {
				t.Errorf("%s on the session of %s: HTTP %d, want 403", stranger, owner, status)
			}
		}
		p.web.Token = owner + "~renewed"
		p.get(id)
	}
}

func TestEachRequestOfASessionHasItsOwnCaller(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{Identify: callerInHeader})
	h.tool("scope", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return text(taskserver.CallerFrom(ctx).Scopes[0]), nil
	}).serveByHeader(&mcp.StreamableHTTPOptions{JSONResponse: true})
	p := h.peerAs("alice~admin")
	p.initialize("2025-03-26")
	p.web.Token = "alice~reader"
	expect(t, p.result("tools/call", callTo("scope")), object{"content.0.text": "reader"})

	call := `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"scope"}}`
	p.sendRaw(t.Context(), fmt.Appendf(nil, "["+call+","+call+"]", 1, 2))
	expect(t, receive(t, p.inbox).Result, object{"#.result.content.0.text": []string{"reader", "reader"}})
}

func TestGivingUpFreesABlockedResultAndLeavesTheTask(t *testing.T) {
	t.Parallel()
	for name, l := range map[string]link{"sse": overSSE, "json": overJSON, "stateless": overSSE, "stdio": overStdio, "memory": overMemory} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, nil, taskserver.Options{})
			began, ended := s.traffic("tasks/result")
			p := s.serve(&mcp.StreamableHTTPOptions{Stateless: name == "stateless", JSONResponse: l == overJSON}).dial(l).legacy()
			id := p.start("held")
			result := p.begin("tasks/result", byID(id))
			receive(t, began)
			result.giveUp()
			receive(t, ended)
			expect(t, p.get(id), object{"status": "working"})
		})
	}
}

func TestDeletingASessionFreesWhatItBlocked(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{})
	began, _ := s.traffic("tasks/result")
	p := s.serve(nil).peerAs("alice").legacy()
	id := p.start("blocking")
	p.begin("tasks/result", byID(id))
	p.begin("tools/call", callTo("held"))
	receive(t, began)
	receive(t, s.holding)
	if status := p.status(http.MethodDelete); status != http.StatusNoContent {
		t.Errorf("HTTP %d, want 204", status)
	}
	receive(t, s.stopped)
	s.awaitNoSessions()
	s.as("alice").Await(t, id, "input_required")
}

// With an event store, a client that is cut off may come back for its response.
func TestAResumableResultOutlivesItsConnection(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{Identify: callerInHeader})
	began, _ := s.traffic("tasks/result")
	cutOff := make(chan struct{}, 8)
	handler := s.handler(&mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)})
	s.serveHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler.ServeHTTP(w, r); r.Context().Err() != nil {
			cutOff <- struct{}{}
		}
	}))
	p := s.peerAs("alice")
	p.initialize(legacyVersion)
	id := p.start("held")
	resp, err := p.web.Post(t.Context(), p.headersFor(nil), encodeJSON(object{"jsonrpc": "2.0", "id": 1, "method": "tasks/result", "params": byID(id)}))
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(resp.Body); p.web.Header.Get("Last-Event-ID") == "" && lines.Scan(); {
		if event, ok := strings.CutPrefix(lines.Text(), "id: "); ok {
			p.web.Header.Set("Last-Event-ID", event)
		}
	}
	receive(t, began)
	resp.Body.Close()
	receive(t, cutOff)

	s.release()
	p.openStream()
	expect(t, receive(t, p.inbox).Result, object{"id": 1, "result.content.0.text": "released"})
}

// It is not parallel, so that only its own goroutines come and go.
func TestAbandonedSessionsLeaveNothing(t *testing.T) {
	var stages []*stage
	for _, events := range []mcp.EventStore{nil, mcp.NewMemoryEventStore(nil)} {
		s := newStage(t, nil, taskserver.Options{}).serve(&mcp.StreamableHTTPOptions{SessionTimeout: 2 * time.Second, EventStore: events})
		s.as("alice").Await(t, s.as("alice").Start(t, "parked", nil), "input_required")
		stages = append(stages, s)
	}
	before := goleak.IgnoreCurrent()
	for _, s := range stages {
		p := s.peerAs("alice")
		p.initialize(legacyVersion)
		call, result := p.begin("tools/call", callTo("blocking")), p.begin("tasks/result", byID(p.start("parked")))
		p.next("elicitation/create")
		p.next("elicitation/create")
		result.giveUp()
		call.giveUp()
	}
	for _, s := range stages {
		s.awaitNoSessions()
	}
	expectNoNewGoroutines(t, before)
}

// expectNoNewGoroutines allows for idle HTTP connections.
func expectNoNewGoroutines(t *testing.T, before goleak.Option) {
	t.Helper()
	var err error
	for deadline := time.Now().Add(testrig.Patience); time.Now().Before(deadline); {
		if err = goleak.Find(before, goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
			goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"), goleak.IgnoreAnyFunction("net/http.(*conn).readRequest"),
			goleak.IgnoreAnyFunction("net/http.(*connReader).Read")); err == nil {
			return
		}
	}
	t.Error(err)
}

func TestByDefaultASessionLastsWhileItsClientIsConnected(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, nil, taskserver.Options{})
		handler := h.handler(nil)
		serve := func(ctx context.Context, method, session, body string) *httptest.ResponseRecorder {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, "/", strings.NewReader(body))
			r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"*/*"}, "Mcp-Session-Id": {session}}
			handler.ServeHTTP(w, r)
			return w
		}
		const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}`
		session := serve(t.Context(), http.MethodPost, "", initialize).Header().Get("Mcp-Session-Id")
		expectPing := func(want int) {
			t.Helper()
			if got := serve(t.Context(), http.MethodPost, session, `{"jsonrpc":"2.0","id":2,"method":"ping"}`).Code; got != want {
				t.Errorf("HTTP %d, want %d", got, want)
			}
		}
		connected, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		serve(connected, http.MethodGet, session, "")
		time.Sleep(29 * time.Minute)
		expectPing(http.StatusOK)
		time.Sleep(31 * time.Minute)
		expectPing(http.StatusNotFound)
	})
}
