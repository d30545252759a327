package taskclient_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == childFlag {
		runOlderChild()
		return
	}
	// Idle HTTP connections belong to the shared pool.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
		goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
}

// A script is a server that says exactly what a test tells it to. Its tools are "plain", the task
// tool "job", and "once", which is also deduplicated. Its one task is "t1".
type script struct {
	t      *testing.T
	steps  steps
	stream http.HandlerFunc // serves GET, on a server with sessions
	before func()           // runs before each step

	replies chan *jsonrpc.Response // the client's, to the script's questions

	mu   sync.Mutex
	seen map[string][]*request
}

// steps gives the replies to each method, in order. The last one repeats.
type steps map[string][]step

// A step returns a JSON result, or an error.
type step func(*request) (string, error)

type request struct {
	ctx    context.Context
	id     jsonrpc.ID
	params json.RawMessage
	header http.Header
	w      http.ResponseWriter // nil off HTTP
	send   func(jsonrpc.Message)
}

func (r *request) notify(method, params string) {
	r.send(&jsonrpc.Request{Method: method, Params: json.RawMessage(params)})
}

// field decodes the value at a path in the params.
func (r *request) field(path ...string) (v any) {
	_ = json.Unmarshal(r.params, &v)
	for _, key := range path {
		object, _ := v.(map[string]any)
		v = object[key]
	}
	return v
}

var errNoReply = errors.New("the step has written its own reply, or none")

func say(result string) step { return func(*request) (string, error) { return result, nil } }

func refuse(code int64, message string) step {
	return func(*request) (string, error) { return "", &jsonrpc.Error{Code: code, Message: message} }
}

func httpStatus(code int) step {
	return func(r *request) (string, error) {
		r.w.WriteHeader(code)
		return "", errNoReply
	}
}

func hang(r *request) (string, error) {
	<-r.ctx.Done()
	return "", errNoReply
}

func dropConnection(*request) (string, error) { panic(http.ErrAbortHandler) }

// state is task t1, with more fields if given.
func state(status string, fields ...string) string {
	s := fmt.Sprintf(`{"taskId":"t1","status":%q,"pollIntervalMs":1`, status)
	for _, field := range fields {
		s += "," + field
	}
	return s + "}"
}

const doneResult = `{"content":[{"type":"text","text":"done"}]}`

var (
	created   = state("working", `"resultType":"task"`)
	working   = state("working")
	completed = state("completed", `"result":`+doneResult)
)

func asking(keys ...string) string {
	requests := map[string]json.RawMessage{}
	for _, key := range keys {
		requests[key] = json.RawMessage(`{"method":"elicitation/create","params":{"message":"` + key + `"}}`)
	}
	data, _ := json.Marshal(requests)
	return state("input_required", `"inputRequests":`+string(data))
}

func newScript(t *testing.T, defaults, given steps) *script {
	for method, list := range given {
		defaults[method] = list
	}
	return &script{t: t, steps: defaults, seen: map[string][]*request{}, before: func() {}, replies: make(chan *jsonrpc.Response, 10)}
}

const toolList = `{"tools":[
	{"name":"plain","inputSchema":{"type":"object"}},
	{"name":"job","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}},
	{"name":"once","inputSchema":{"type":"object"},"execution":{"taskSupport":"optional"},"_meta":{"` + wire.MetaDeduplicated + `":true}}]}`

func extension(t *testing.T, given steps) *script {
	return newScript(t, steps{
		"server/discover": {say(`{"supportedVersions":["2026-07-28"],"capabilities":{"extensions":{"` + wire.Extension + `":{}}}}`)},
		"tools/list":      {say(toolList)},
		"tools/call":      {say(created)},
		"tasks/get":       {say(completed)},
		"tasks/update":    {say(`{}`)},
		"tasks/cancel":    {say(`{}`)},
	}, given)
}

func legacy(t *testing.T, given steps) *script {
	return newScript(t, steps{
		"initialize":   {say(`{"protocolVersion":"2025-11-25","serverInfo":{"name":"s","version":"1"},"capabilities":{"tasks":{"requests":{"tools":{"call":{}}}}}}`)},
		"tools/list":   {say(toolList)},
		"tools/call":   {say(`{"task":` + working + `}`)},
		"tasks/get":    {say(state("completed"))},
		"tasks/result": {say(doneResult)},
	}, given)
}

func (s *script) requests(method string) []*request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen[method]
}

func (s *script) wantCount(method string, want int) {
	s.t.Helper()
	if got := len(s.requests(method)); got != want {
		s.t.Errorf("the server got %d of %s, want %d", got, method, want)
	}
}

func (s *script) handle(msg *jsonrpc.Request, r *request) {
	r.id, r.params = msg.ID, msg.Params
	s.mu.Lock()
	n := len(s.seen[msg.Method])
	s.seen[msg.Method] = append(s.seen[msg.Method], r)
	s.mu.Unlock()
	s.before()
	do := refuse(jsonrpc.CodeMethodNotFound, "no such method")
	if list := s.steps[msg.Method]; len(list) > 0 {
		do = list[min(n, len(list)-1)]
	}
	if result, err := do(r); !errors.Is(err, errNoReply) {
		r.send(&jsonrpc.Response{ID: msg.ID, Result: json.RawMessage(result), Error: err})
	}
}

func (s *script) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodPost {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	if call := s.readCall(w, req); call != nil {
		s.handle(call, &request{ctx: req.Context(), header: req.Header, w: w, send: func(msg jsonrpc.Message) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "data: %s\n\n", s.encode(msg))
			w.(http.Flusher).Flush()
		}})
	}
}

// readCall returns the call in req, or accepts anything else and returns nil.
func (s *script) readCall(w http.ResponseWriter, req *http.Request) *jsonrpc.Request {
	body, _ := io.ReadAll(req.Body)
	msg, _ := jsonrpc.DecodeMessage(body)
	if call, ok := msg.(*jsonrpc.Request); ok && call.IsCall() {
		return call
	}
	if reply, ok := msg.(*jsonrpc.Response); ok {
		s.replies <- reply
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func (s *script) encode(msg jsonrpc.Message) []byte {
	data, err := jsonrpc.EncodeMessage(msg)
	if err != nil {
		s.t.Errorf("bad script: %v", err)
	}
	return data
}

// serve answers on a connection until it closes.
func (s *script) serve(ctx context.Context, transport mcp.Transport) {
	conn, err := transport.Connect(ctx)
	if err != nil {
		s.t.Error(err)
		return
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		msg, err := conn.Read(ctx)
		if err != nil {
			return
		}
		if call, ok := msg.(*jsonrpc.Request); ok && call.IsCall() {
			go s.handle(call, &request{ctx: ctx, send: func(msg jsonrpc.Message) { _ = conn.Write(ctx, msg) }})
		} else if reply, ok := msg.(*jsonrpc.Response); ok {
			s.replies <- reply
		}
	}
}

func (s *script) overHTTP() mcp.Transport {
	server := httptest.NewServer(s)
	s.t.Cleanup(server.Close)
	return &mcp.StreamableClientTransport{Endpoint: server.URL}
}

// overSSE is written out because the SDK's SSE server refuses unknown methods.
func (s *script) overSSE() mcp.Transport {
	events := make(chan []byte, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPost {
			if call := s.readCall(w, req); call != nil {
				s.handle(call, &request{ctx: req.Context(), send: func(msg jsonrpc.Message) { events <- s.encode(msg) }})
			}
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "event: endpoint\ndata: /post\n\n")
		for {
			w.(http.Flusher).Flush()
			select {
			case data := <-events:
				fmt.Fprintf(w, "data: %s\n\n", data)
			case <-req.Context().Done():
				return
			}
		}
	}))
	s.t.Cleanup(server.Close)
	return &mcp.SSEClientTransport{Endpoint: server.URL, HTTPClient: &http.Client{Transport: ownTransport}}
}

func (s *script) overPipes() mcp.Transport {
	clientIn, serverOut := io.Pipe()
	serverIn, clientOut := io.Pipe()
	go s.serve(s.t.Context(), &mcp.IOTransport{Reader: serverIn, Writer: serverOut})
	return &mcp.IOTransport{Reader: clientIn, Writer: clientOut}
}

func (s *script) inMemory() mcp.Transport {
	client, server := mcp.NewInMemoryTransports()
	go s.serve(s.t.Context(), server)
	return client
}

func (s *script) logged() mcp.Transport {
	return &mcp.LoggingTransport{Transport: s.overHTTP(), Writer: io.Discard}
}

type elicitFunc = func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error)

func newClient(elicit elicitFunc) *mcp.Client {
	return mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{ElicitationHandler: elicit})
}

func connect(t testing.TB, client *mcp.Client, transport mcp.Transport, opts *taskclient.Options) *taskclient.Session {
	t.Helper()
	session, err := taskclient.Connect(clientrig.Context(t), client, transport, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

// connect connects over HTTP, with a client that accepts every question.
func (s *script) connect(opts *taskclient.Options) *taskclient.Session {
	s.t.Helper()
	return connect(s.t, newClient(clientrig.Accept), s.overHTTP(), opts)
}

func tool(name string) *mcp.CallToolParams { return &mcp.CallToolParams{Name: name} }

// wantText returns a function to take the two results of a call.
func wantText(t testing.TB, want string) func(*mcp.CallToolResult, error) {
	return func(res *mcp.CallToolResult, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		if got := clientrig.Text(res); got != want {
			t.Fatalf("got %.200q, want %.200q", got, want)
		}
	}
}

// wantHandle checks that err is target and names a task, whose handle it returns.
func wantHandle(t testing.TB, err, target error) taskclient.Handle {
	t.Helper()
	e, ok := errors.AsType[*taskclient.Error](err)
	if !ok || e.Handle.TaskID == "" || target != nil && !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v with a handle", err, target)
	}
	return e.Handle
}
