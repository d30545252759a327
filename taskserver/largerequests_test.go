package taskserver_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestLargeCallsWaitUnreadWhileOthersGoOn(t *testing.T) {
	t.Parallel()
	const calls = 8
	for _, kind := range []string{"declared", "chunked", "legacy"} {
		t.Run(kind, func(t *testing.T) {
			h, store := newPayloadHost(t, roomForTwo)
			admitted := 2
			if kind == "chunked" {
				admitted = 1 // until it is read, it may be as large as the limit
				handler := h.handler(&mcp.StreamableHTTPOptions{MaxRequestBodyBytes: 2 * payloadBytes})
				h.serveHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					r.ContentLength = -1
					handler.ServeHTTP(w, r)
				}))
			} else {
				h.serve(nil)
			}
			p, call := h.dial(overSSE), largeCall("make")
			if kind == "legacy" {
				call["task"] = object{}
				p.legacy()
			} else {
				p.withTasks()
			}

			release := store.holdLargeWrites()
			defer release()
			var replies []exchange
			for range calls {
				replies = append(replies, p.begin("tools/call", call))
			}
			awaitWaiters(t, h.tasks.Budget().Requests, calls-admitted)
			wantMade(t, h.as("bob"), 10)
			pollUntil(t, "only those with room reach the store", func() bool { return int(store.writes.Load()) == admitted })
			if kind != "chunked" { // where all are anonymous
				replies = append(replies, webPeer(t, h.as("bob")).withTasks().begin("tools/call", largeCall("make")))
				pollUntil(t, "bob's large call overtakes them", func() bool { return int(store.writes.Load()) == admitted+1 })
			}
			release()
			for _, reply := range replies {
				resultIn(t, reply.wait())
			}
			awaitEmptyBudget(h)
		})
	}
}

func TestStdioIsNotReadFurtherWhileItsLargeCallsLackRoom(t *testing.T) {
	t.Parallel()
	h, store := newPayloadHost(t, roomForTwo)
	p := h.serve(nil).dial(overStdio).withTasks()
	release := store.holdLargeWrites()
	defer release()
	var replies []exchange
	for n := range int32(2) {
		replies = append(replies, p.begin("tools/call", largeCall("make")))
		pollUntil(t, "it reaches the store", func() bool { return store.writes.Load() == n+1 })
	}
	replies = append(replies, p.begin("tools/call", largeCall("make")))
	awaitWaiters(t, h.tasks.Budget().Requests, 1)
	release()
	for _, reply := range replies {
		resultIn(t, reply.wait())
	}
	awaitEmptyBudget(h)
}

func TestOnHTTP2ALargeCallWithNoRoomIsToldToAskAgain(t *testing.T) {
	t.Parallel()
	h, _ := newPayloadHost(t, roomForTwo)
	h.serve(nil)
	web := httptest.NewUnstartedServer(h.handler(&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}))
	web.EnableHTTP2 = true
	web.StartTLS()
	defer web.Close()
	post := func() (*http.Response, gjson.Result) {
		body := encodeJSON(object{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": largeCall("make")})
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, web.URL, strings.NewReader(string(body)))
		must.Succeed(t, err)
		req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"*/*"}}
		resp, err := web.Client().Do(req)
		must.Succeed(t, err)
		defer resp.Body.Close()
		reply, err := io.ReadAll(resp.Body)
		must.Succeed(t, err)
		return resp, gjson.ParseBytes(reply)
	}

	others := budget.Hold{Stage: h.tasks.Budget().Requests, Owner: taskstore.Anonymous()}
	others.Charge(2 * payloadBytes)
	resp, reply := post() //nolint:bodyclose // post closes it
	if resp.StatusCode != http.StatusTooManyRequests || resp.Header.Get("Retry-After") == "" || reply.Get("id").Int() != 7 || !strings.Contains(reply.Get("error.message").Str, "ask again") {
		t.Errorf("got %s %v %s", resp.Status, resp.Header, reply.Raw)
	}
	others.Release()
	if _, reply := post(); !reply.Get("result").Exists() { //nolint:bodyclose // post closes it
		t.Errorf("with room: %s", reply.Raw)
	}
}

func TestAnOwnersWaitingConnectionsAreBounded(t *testing.T) {
	t.Parallel()
	const mayWait = 256
	h, _ := newPayloadHost(t, roomForTwo)
	h.serve(nil)
	web := httptest.NewServer(h.handler(nil))
	defer web.Close()
	// Each sends only the start of its body.
	post := func() net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", web.Listener.Addr().String())
		must.Succeed(t, err)
		must.Succeed(t, conn.SetDeadline(time.Now().Add(testrig.Patience)))
		_, err = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%-1024s", payloadBytes, `{"jsonrpc":"2.0","id":7,`)
		must.Succeed(t, err)
		return conn
	}

	others := budget.Hold{Stage: h.tasks.Budget().Requests, Owner: taskstore.Anonymous()}
	others.Charge(2 * payloadBytes)
	defer others.Release()
	for range mayWait {
		defer post().Close()
	}
	awaitWaiters(t, others.Stage, mayWait)

	conn := post()
	defer conn.Close()
	reply, err := io.ReadAll(conn)
	must.Succeed(t, err)
	for _, want := range []string{"429 Too Many Requests", "Retry-After: ", `"id":7`, "ask again"} {
		if !strings.Contains(string(reply), want) {
			t.Errorf("the reply lacks %q:\n%s", want, reply)
		}
	}
}
