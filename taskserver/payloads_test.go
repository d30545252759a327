package taskserver_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

const (
	payloadBytes = 300 << 10
	roomForTwo   = 4 * (2*payloadBytes + 8<<10) // a MaxInFlightBytes of which one owner's quarter holds two payloads
)

// A payloadStore counts the large outcomes that are loaded, and can hold up large writes.
type payloadStore struct {
	*gormstore.Store
	loads, writes atomic.Int32
	writing       sync.RWMutex
}

func (s *payloadStore) Get(ctx context.Context, scope taskstore.Scope, id string) (*taskstore.Task, error) {
	t, err := s.Store.Get(ctx, scope, id)
	if err == nil && len(t.Outcome) > budget.Small {
		s.loads.Add(1)
	}
	return t, err
}

// admit counts a large write, and makes it wait while large writes are held.
func (s *payloadStore) admit(bytes int) {
	if bytes > budget.Small {
		s.writes.Add(1)
		s.writing.RLock()
		defer s.writing.RUnlock()
	}
}

func (s *payloadStore) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	s.admit(n.Size())
	return s.Store.Create(ctx, n)
}

func (s *payloadStore) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	s.admit(taskstore.Size(c))
	return s.Store.Update(ctx, scope, id, c)
}

func (s *payloadStore) holdLargeWrites() (release func()) {
	s.writing.Lock()
	return sync.OnceFunc(s.writing.Unlock)
}

// newPayloadHost has the tool "make", which returns as many bytes as it is asked for.
func newPayloadHost(t *testing.T, room int) (*host, *payloadStore) {
	store := &payloadStore{Store: storeAt(t, testdb.SQLite, testdb.SQLite.Create(t), gormstore.Options{})}
	h := newHost(t, store, taskserver.Options{MaxInFlightBytes: room, Anonymous: true})
	return h.tool("make", nil, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return text(strings.Repeat("x", int(gjson.GetBytes(req.Params.Arguments, "bytes").Int()))), nil
	}), store
}

func largeCall(tool string) object {
	return object{"name": tool, "arguments": object{"text": strings.Repeat("x", payloadBytes)}}
}

func awaitWaiters(t *testing.T, stage *budget.Stage, n int) {
	t.Helper()
	pollUntil(t, fmt.Sprint(n, " wait for room"), func() bool { _, waiting := stage.Load(); return waiting == n })
}

func awaitEmptyBudget(h *host) {
	h.t.Helper()
	b := h.tasks.Budget()
	for _, stage := range []*budget.Stage{b.Requests, b.Queued, b.Results, b.Replies} {
		pollUntil(h.t, "all room is given back", func() bool { used, waiting := stage.Load(); return used+waiting == 0 })
	}
}

func wantMade(t *testing.T, c testrig.Client, bytes int) (id string) {
	t.Helper()
	id = c.Start(t, "make", object{"bytes": bytes})
	if got := len(c.Text(t, id)); got != bytes {
		t.Fatalf("a result of %d bytes, want %d", got, bytes)
	}
	return id
}

// stalledBytes is more than the kernel buffers for a client that does not read.
const stalledBytes = 12 << 20

func TestStalledReadersHoldOneResultBetweenThem(t *testing.T) {
	t.Parallel()
	const readers = 6
	h, store := newPayloadHost(t, 0)
	alice := h.serve(nil).as("alice")
	id := wantMade(t, alice, stalledBytes)
	session := h.dial(overSSE).legacy().web
	session.Header.Set("Mcp-Protocol-Version", legacyVersion)

	for name, open := range map[string]func(ctx context.Context, n int) (*http.Response, error){
		"tasks/get": func(ctx context.Context, _ int) (*http.Response, error) {
			return alice.Open(ctx, "tasks/get", object{"taskId": id})
		},
		"listen": func(ctx context.Context, _ int) (*http.Response, error) {
			return alice.Open(ctx, "subscriptions/listen", object{"notifications": object{"taskIds": []string{id}}})
		},
		"tasks/result": func(ctx context.Context, n int) (*http.Response, error) {
			return session.Post(ctx, nil, encodeJSON(object{"jsonrpc": "2.0", "id": n, "method": "tasks/result", "params": object{"taskId": id}}))
		},
	} {
		awaitEmptyBudget(h)
		store.loads.Store(0)
		ctx, hangUp := context.WithCancel(t.Context())
		for n := range readers {
			go func() {
				if resp, err := open(ctx, n); err == nil {
					<-ctx.Done()
					_ = resp.Body.Close()
				}
			}()
		}
		awaitWaiters(t, h.tasks.Budget().Replies, readers-1)
		wantMade(t, alice, 10)
		wantMade(t, h.as("bob"), payloadBytes)
		pollUntil(t, "one result is loaded for the readers, and one for bob", func() bool { return store.loads.Load() >= 2 })
		if loads := store.loads.Load(); loads != 2 {
			t.Errorf("%s: %d results were loaded, want 2", name, loads)
		}
		hangUp()
	}
	awaitEmptyBudget(h)
}

func TestAStalledStdioClientHoldsItsShareAndThenGetsEverything(t *testing.T) {
	t.Parallel()
	const calls = 6
	h, _ := newPayloadHost(t, roomForTwo)
	h.serve(nil)
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	_, err := h.tasks.Connect(t.Context(), h.server, &mcp.IOTransport{Reader: serverIn, Writer: serverOut})
	must.Succeed(t, err)
	defer clientOut.Close()
	delayed, resume := io.Pipe()
	p := linePeer(t, delayed, clientOut).withoutTasks()

	var replies []exchange
	for range calls {
		replies = append(replies, p.begin("tools/call", object{"name": "make", "arguments": object{"bytes": payloadBytes}}))
	}
	awaitWaiters(t, h.tasks.Budget().Replies, calls-2)
	go func() { _, err := io.Copy(resume, clientIn); resume.CloseWithError(err) }()
	for _, reply := range replies {
		if got := len(resultIn(t, reply.wait()).Get("content.0.text").Str); got != payloadBytes {
			t.Errorf("a result of %d bytes", got)
		}
	}
	awaitEmptyBudget(h)
}

func TestAListenLoadsEachLargeResultOnce(t *testing.T) {
	t.Parallel()
	for _, l := range allLinks {
		h, store := newPayloadHost(t, roomForTwo)
		p := h.serve(&mcp.StreamableHTTPOptions{JSONResponse: l == overJSON}).dial(l).withTasks()
		var ids []string
		for range 5 {
			ids = append(ids, p.result("tools/call", object{"name": "make", "arguments": object{"bytes": payloadBytes}}).Get("taskId").Str)
		}
		for listens := 1; listens <= 2; listens++ { // by the second, all have finished
			listen := p.begin("subscriptions/listen", object{"notifications": object{"taskIds": ids}})
			for left := len(ids); left > 0; {
				if task := p.next("notifications/tasks").Get("params"); task.Get("status").Str == "completed" {
					if left--; task.Get("result.content.0.text").Str != strings.Repeat("x", payloadBytes) {
						t.Fatalf("%s: got %.300s", l, task.Raw)
					}
				}
			}
			listen.giveUp()
			if loads := int(store.loads.Load()); loads != listens*len(ids) {
				t.Errorf("%s: %d loads after %d listens on %d results", l, loads, listens, len(ids))
			}
		}
		awaitEmptyBudget(h)
	}
}

func TestLargeResultsAreStoredAFewAtATime(t *testing.T) {
	t.Parallel()
	h, store := newPayloadHost(t, roomForTwo)
	alice := h.serve(nil).as("alice")
	release := store.holdLargeWrites()
	defer release()
	var ids []string
	for range 8 {
		ids = append(ids, alice.Start(t, "make", object{"bytes": payloadBytes}))
	}
	awaitWaiters(t, h.tasks.Budget().Results, len(ids)-2)
	wantMade(t, alice, 10)
	pollUntil(t, "only two reach the store", func() bool { return store.writes.Load() == 2 })
	release()
	for _, id := range ids {
		if got := len(alice.Text(t, id)); got != payloadBytes {
			t.Errorf("a result of %d bytes", got)
		}
	}
	awaitEmptyBudget(h)
}

func TestAReplyThatWaitsForAToolHoldsNoRoom(t *testing.T) {
	t.Parallel()
	const calls = 4
	for _, l := range []link{overSSE, overStdio} {
		for name, become := range map[string]func(*peer) *peer{"modern": (*peer).withoutTasks, "legacy": (*peer).legacy} {
			t.Run(string(l)+"/"+name, func(t *testing.T) {
				h := newHost(t, nil, taskserver.Options{MaxInFlightBytes: 1})
				begun, goOn := make(chan struct{}, calls), make(chan struct{})
				wait := func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					begun <- struct{}{}
					select {
					case <-goOn:
					case <-t.Context().Done():
					}
					return text(strings.Repeat("x", payloadBytes)), nil
				}
				h.server.AddTool(&mcp.Tool{Name: "plain", InputSchema: object{"type": "object"}}, wait)
				p := become(h.tool("task", nil, wait).serve(nil).dial(l))
				var replies []exchange
				for i := range calls {
					replies = append(replies, p.begin("tools/call", largeCall([]string{"task", "plain"}[i%2])))
					receive(t, begun)
					if used, _ := h.tasks.Budget().Requests.Load(); used != 0 {
						t.Errorf("running tools hold %d bytes of room", used)
					}
				}
				close(goOn)
				for _, reply := range replies {
					resultIn(t, reply.wait())
				}
				awaitEmptyBudget(h)
			})
		}
	}
}

func TestLargeCallsWithoutTasksThatWaitForASlotAreBounded(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{MaxInFlightBytes: roomForTwo})
	goOn := make(chan struct{})
	h.tool("one", &taskserver.ToolOptions{Concurrency: 1}, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		select {
		case <-goOn:
		case <-ctx.Done():
		}
		return text("done"), nil
	}).serve(nil)
	const calls, served = 6, 3 // one runs, and two wait
	replies := make(chan testrig.Message, calls)
	p := h.dial(overSSE).withoutTasks()
	for range calls {
		call := p.begin("tools/call", largeCall("one"))
		go func() { replies <- <-call.response }()
	}
	for range calls - served {
		if m := receive(t, replies); !strings.Contains(m.Get("error.message").Str, "ask again") {
			t.Fatalf("got %.300s", m.Raw)
		}
	}
	close(goOn)
	for range served {
		resultIn(t, receive(t, replies))
	}
	awaitEmptyBudget(h)
}

func TestAQueuedTaskKeepsItsArgumentsOnlyInTheStore(t *testing.T) {
	t.Parallel()
	for l, become := range map[link]func(*peer) *peer{overSSE: (*peer).withTasks, overJSON: (*peer).legacy, overStdio: (*peer).withTasks} {
		h, _ := newPayloadHost(t, 0)
		arguments := make(chan weak.Pointer[byte], 2)
		h.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				if call, ok := req.(*mcp.CallToolRequest); ok {
					arguments <- weak.Make(&call.Params.Arguments[0])
				}
				return next(ctx, method, req)
			}
		})
		h.tool("one", &taskserver.ToolOptions{Concurrency: 1}, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		p, call := become(h.serve(&mcp.StreamableHTTPOptions{JSONResponse: l == overJSON}).dial(l)), largeCall("one")
		call["task"] = object{}
		p.result("tools/call", call)
		p.result("tools/call", call)
		receive(t, arguments)
		// The limit is in garbage collections. One in time would miss a timer that holds them for some seconds.
		for queued, collections := receive(t, arguments), 0; queued.Value() != nil; collections++ {
			if collections == 200 {
				t.Fatalf("%s: they are still in memory", l)
			}
			p.result("tools/list", nil)
			runtime.GC()
		}
	}
}

func TestASlowClientThatHoldsUpAnotherUserIsCutOff(t *testing.T) {
	t.Parallel()
	filled := func(stage *budget.Stage) func() bool {
		return func() bool { used, _ := stage.Load(); return used > 0 }
	}
	t.Run("reader", func(t *testing.T) {
		t.Parallel()
		h, _ := newPayloadHost(t, 1<<20)
		alice := h.serve(nil).as("alice")
		resp, err := alice.Open(t.Context(), "tasks/get", object{"taskId": wantMade(t, alice, stalledBytes)})
		must.Succeed(t, err)
		defer resp.Body.Close()
		wantMade(t, h.as("bob"), payloadBytes)
		if n, err := io.Copy(io.Discard, resp.Body); err == nil {
			t.Errorf("the stalled reader got %d bytes, and no error", n)
		}
	})
	t.Run("sender", func(t *testing.T) {
		t.Parallel()
		h, _ := newPayloadHost(t, 1<<20)
		conn, err := net.Dial("tcp", strings.TrimPrefix(h.serve(nil).url, "http://"))
		must.Succeed(t, err)
		defer conn.Close()
		_, err = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer alice\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s",
			1<<20, strings.Repeat(" ", 2*budget.Small))
		must.Succeed(t, err)
		pollUntil(t, "it has room", filled(h.tasks.Budget().Requests))
		h.as("bob").Result(t, "tools/call", largeCall("make"))
		must.Succeed(t, conn.SetReadDeadline(time.Now().Add(testrig.Patience)))
		if reply, err := io.ReadAll(conn); !strings.HasPrefix(string(reply), "HTTP/1.1 408") {
			t.Errorf("the slow sender got %q, and error %v", reply, err)
		}
	})
}

func TestALookupCannotCarryALargePayloadIntoItsWait(t *testing.T) {
	t.Parallel()
	h, _ := newPayloadHost(t, 0)
	alice := h.serve(nil).as("alice")
	m := alice.Send(t, "tasks/get", object{"taskId": wantMade(t, alice, 1), "padding": strings.Repeat("x", 1<<20)})
	if !strings.Contains(m.Get("error.message").Str, "larger than the limit") {
		t.Errorf("got %.300s", m.Raw)
	}
}
