package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// An exchange is all that a client and the host saw of one request.
type exchange struct {
	Status int
	Header http.Header
	Body   string
	Host   []string
}

// A site serves the same servers through the SDK's handler and through a Stateless.
type site struct {
	sdk     http.Handler
	ours    *Stateless
	session *DirectSession         // in place of ours, if sdk is stateful
	servers map[string]*mcp.Server // by X-Tenant
	tools   map[string]*Registration
	alone   bool // the servers have no middleware of the host's
	saw     []string
	bySDK   int // how many requests ours has passed on

	onInitialize func(context.Context, *mcp.ServerSession)
}

type hostKey struct{}

func newSite(opts mcp.StreamableHTTPOptions, alone bool) *site {
	s := &site{alone: alone, tools: map[string]*Registration{}}
	s.servers = map[string]*mcp.Server{
		"other": s.newServer("other", nil),
		"old":   s.newServer("old", &mcp.ServerOptions{SupportedProtocolVersions: []string{wire.LegacyVersion}}),
		"":      s.newServer("main", nil),
	}
	getServer := func(r *http.Request) *mcp.Server {
		s.note("getServer", r.Context().Value(hostKey{}))
		return s.servers[r.Header.Get("X-Tenant")]
	}
	opts.Stateless = true
	opts.OnRequestSummary = func(_ context.Context, summary mcp.StreamableHTTPRequestSummary) {
		s.note("summary", summary, summary.RequestID.Raw())
	}
	s.sdk = mcp.NewStreamableHTTPHandler(getServer, &opts)
	s.ours = NewStateless(getServer, func(_ *mcp.Server, name string) *Registration { return s.tools[name] }, opts)
	inner := s.ours.sdk
	s.ours.sdk = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.bySDK++; inner.ServeHTTP(w, r) })
	return s
}

func (s *site) note(values ...any) {
	encoded, err := json.Marshal(values)
	s.saw = append(s.saw, fmt.Sprint(string(encoded), err))
}

const headerSchema = `{"type":"object","properties":{"do":{"type":"string","x-mcp-h\u0065ader":"Do"}}}`

func (s *site) addTool(server *mcp.Server, name, schema string) {
	tool := &mcp.Tool{Name: name, InputSchema: json.RawMessage(schema)}
	server.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return nil, nil })
	s.tools[name] = new(Registered(server, tool))
}

func (s *site) newServer(name string, opts *mcp.ServerOptions) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: name, Version: "<1>"}, opts)
	s.addTool(server, "tool", `{"type":"object"}`)
	s.addTool(server, "routed", headerSchema)
	for _, method := range []string{wire.MethodGet, wire.MethodUpdate, wire.MethodCancel, wire.MethodResult} {
		_ = mcp.AddReceivingCustomMethod(server, method, func(context.Context, *mcp.ServerSession, *wire.TaskParams) (mcp.Result, error) { return nil, nil })
	}
	if !s.alone {
		server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				return next(ctx, method, req)
			}
		})
	}
	Outermost(server, func(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
		if method == wire.MethodInitialize && s.onInitialize != nil {
			s.onInitialize(ctx, req.GetSession().(*mcp.ServerSession))
		}
		if method == wire.MethodInitialize || !req.GetID().IsValid() {
			return next(ctx, method, req)
		}
		session, extra, keys := req.GetSession().(*mcp.ServerSession), req.GetExtra(), sdkKeys()
		client := session.InitializeParams()
		s.note(method, fmt.Sprintf("%T %#v", req, req.GetID()), req.GetParams(), client, session.ID(), extra.Header, extra.TokenInfo,
			ctx.Value(hostKey{}), ctx.Value(keys.logLevel), ctx.Value(keys.version), ctx.Value(keys.id) == req.GetID(), ctx.Err())
		if client != nil && client.Capabilities != nil && mcp.HasParams(req) && !s.alone {
			s.note(client.Capabilities.RootsV2)
			// No later request must see these changes.
			declared, _ := req.GetParams().GetMeta()[mcp.MetaKeyClientCapabilities].(map[string]any)
			clear(declared)
			clear(client.Capabilities.Extensions)
			client.Capabilities.Elicitation = nil
		}
		var do string
		switch params := req.GetParams().(type) {
		case *wire.TaskParams:
			if params != nil {
				s.note(params.InputResponses == nil, params.Meta == nil)
				do = params.ID
			}
		case *mcp.CallToolParamsRaw:
			do = string(params.Arguments)
			s.note(do)
		}
		return s.act(ctx, do, req, next)
	})
	return server
}

var actions = []string{
	"working", "completed", "spaced", "broken", "failed", "ack", "named", "inline", "asks", "foreign", "nothing", "unhandled", "plain error",
	"invalid", "wrapped", "unknown", "undeclared", "unsupported", "notify", "notify invalid", "log", "ask", "legacy", "raw", "waits",
}

// act does what is named in do.
func (s *site) act(ctx context.Context, do string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	session, has := req.GetSession().(*mcp.ServerSession), func(word string) bool { return strings.Contains(do, word) }
	task := &wire.Task{ResultType: wire.ResultComplete, TaskCore: wire.TaskCore{ID: do, Status: "working", Message: "<é\u2028\x01\xff>"}}
	if has("slow") {
		time.Sleep(70 * time.Second)
	}
	// On its own, the library sends nothing ahead of these answers.
	if has("notify") && !s.alone {
		s.note(fmt.Sprint(session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: 1, Message: "<"}),
			session.NotifyProgress(context.Background(), &mcp.ProgressNotificationParams{ProgressToken: 2}), Notify(ctx, session, wire.NotifyTask, task)))
	}
	if has("log") && !s.alone {
		s.note(fmt.Sprint(session.Log(ctx, &mcp.LoggingMessageParams{Level: "info"}), session.Log(ctx, &mcp.LoggingMessageParams{Level: "error"})))
	}
	switch {
	case has("completed"):
		task.Result, task.Meta = json.RawMessage(`{"content":[{"text":"<\n"}]}`), mcp.Meta{"z": 1, "a": "<"}
	case has("spaced"):
		task.Result = json.RawMessage("{ \"a\":\n1}")
	case has("broken"):
		task.Result = json.RawMessage(`{"a"`)
	case has("failed"):
		task.Error = json.RawMessage(`{"code":1}`)
	case has("waits") && LacksStream(ctx):
		s.saw = nil
		return nil, ErrNeedsStream
	case has("legacy"):
		return &wire.LegacyCreated{Task: &wire.LegacyTask{TaskCore: task.TaskCore}}, nil
	case has("raw"):
		return &RawResult{ResultBase: mcp.ResultBase{Meta: mcp.Meta{"a": 1}}, JSON: []byte(`{"resultType":"complete","content":["<"]}`), Omit: "resultType"}, nil
	case has("ack"):
		return &wire.Ack{ResultType: wire.ResultComplete}, nil
	case has("named"):
		task.Meta = mcp.Meta{mcp.MetaKeyServerInfo: &mcp.Implementation{Name: "the host's own"}}
	case has("inline"):
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "<"}}}, nil
	case has("asks"):
		return &mcp.CallToolResult{RequestState: "state"}, nil
	case has("foreign"):
		return new(mcp.ListToolsResult), nil
	case has("nothing"):
		return nil, nil
	case has("unhandled"):
		return next(ctx, "no/such", req)
	case has("plain error"):
		return task, errors.New("plain")
	case has("invalid"):
		return nil, wire.InvalidParams("invalid")
	case has("wrapped"):
		return nil, fmt.Errorf("wrapped: %w", wire.MissingExtension("no"))
	case has("unknown"):
		return nil, wire.Errorf(jsonrpc.CodeMethodNotFound, "unknown")
	case has("undeclared"):
		return nil, wire.MissingExtension("no")
	case has("unsupported"):
		return nil, wire.Errorf(mcp.CodeUnsupportedProtocolVersion, "unsupported")
	case has("ask") && !s.alone:
		_, err := session.Elicit(ctx, &mcp.ElicitParams{Message: "?"})
		s.note(fmt.Sprint(err, session.Ping(ctx, nil)))
	}
	return task, nil
}

// send gives one way a request, as it would be on the wire but with no Content-Length. It
// returns nil for one that would not get as far as the SDK.
func (s *site) send(text string, direct bool) *exchange {
	head, body, _ := strings.Cut(text, "\n\n")
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(head + "\n\n")))
	if err != nil {
		return nil
	}
	if s.session != nil { // the caller has found the session by this
		r.Header.Set(wire.HeaderSession, s.session.session.ID())
	}
	trimmed := Trim([]byte(body))
	calls, refusal := Parse(trimmed, r.Header.Get(wire.HeaderVersion))
	if refusal != nil || len(calls) != 1 || calls[0].Method == wire.MethodListen || isBatch(trimmed) || s.session != nil && r.Method != http.MethodPost {
		return nil
	}
	local := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 80}
	if r.Header.Get("X-Public") != "" {
		local.IP = net.IPv4(192, 0, 2, 1)
	}
	ctx := context.WithValue(context.WithValue(context.Background(), http.LocalAddrContextKey, local), hostKey{}, head)
	r = r.WithContext(WithTokenInfo(ctx, &auth.TokenInfo{UserID: r.Header.Get("X-User")}))
	r.Body, s.saw = io.NopCloser(bytes.NewReader(trimmed)), nil
	w := httptest.NewRecorder()
	if direct && s.session != nil {
		s.session.Serve(Unwrapping(w, 1), r, trimmed, calls, func(w http.ResponseWriter) bool {
			s.bySDK++
			s.sdk.ServeHTTP(w, r)
			return len(s.saw) > 0
		})
	} else if direct {
		s.ours.Serve(Unwrapping(w, 1), r, trimmed, calls)
	} else {
		s.sdk.ServeHTTP(Unwrapping(w, 1), r)
	}
	return &exchange{w.Code, w.Result().Header, w.Body.String(), s.saw}
}

// compare sends a request both ways, and reports whether ours served it directly.
func (s *site) compare(t *testing.T, text string) (direct bool) {
	t.Helper()
	before := s.bySDK
	want, got := s.send(text, false), s.send(text, true)
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("%s\n\n(-the SDK +ours):\n%s", text, cmp.Diff(want, got))
	}
	return want != nil && s.bySDK == before
}

func request(method, do string) string {
	name, params := do, `"taskId":"`+do+`"`
	switch method {
	case wire.MethodCallTool:
		name, params = "tool", `"name":"tool","arguments":{"do":"`+do+`","n":[1,{"s":"\n"}]}`
	case wire.MethodUpdate:
		params += `,"inputResponses":{"k":{"action": "accept"}}`
	}
	return "POST /mcp HTTP/1.1\nHost: localhost\nX-User: ann\nContent-Type: application/json\nAccept: application/json, text/event-stream\n" +
		"Mcp-Protocol-Version: 2026-07-28\nMcp-Method: " + method + "\nMcp-Name: " + name + "\n\n" +
		`{"jsonrpc":"2.0","id":7,"method":"` + method + `","params":{` + params + `,"_meta":{"traceparent":"00-1","progressToken":5,` +
		`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientInfo":{"name":"é","version":"1","icons":[{"src":"s","sizes":["1"]}]},` +
		`"io.modelcontextprotocol/clientCapabilities":{"roots":{},"elicitation":{"form":{}},"extensions":{"io.modelcontextprotocol/tasks":{}}}}}}`
}

var directMethods = []string{wire.MethodGet, wire.MethodCallTool, wire.MethodUpdate, wire.MethodCancel}

// edits are pairs of what to replace in a request, and with what.
var edits = [][2]string{
	{"POST", "PUT"}, {"/mcp", "/open"}, {"Host: localhost", "Host: example.com"}, {"Host: localhost", "Host: example.com\nX-Public: 1"},
	{"X-User: ann", "X-User: bob"}, {"X-User", "X-Tenant: other\nX-User"}, {"X-User", "X-Tenant: old\nX-User"}, {"X-User", "X-Tenant: none\nX-User"},
	{"X-User", "Origin: http://example.com\nX-User"}, {"X-User", "Sec-Fetch-Site: cross-site\nX-User"}, {"X-User", "Last-Event-ID: \nX-User"},
	{"X-User", "Mcp-Session-Id: 1\nX-User"}, {"X-User", "Mcp-Param-Do: working\nX-User"}, {"X-User", "Mcp-Name: tool\nX-User"},
	{"X-User", "Mcp-Protocol-Version: 2026-07-28\nX-User"}, {"X-User", "Mcp-Method: tasks/get\nX-User"},
	{"Type: application/json", "Type: text/plain"}, {", text/event-stream", ""}, {"Version: 2026-07-28", "Version: 2025-11-25"},
	{"Method: ", "Method: x"}, {"Mcp-Method", "X"}, {"Name: ", "Name: x"}, {"Mcp-Name", "X"}, {"Name: tool", "Name: =?base64?dG9vbA==?="},
	{"Name: tool", "Name: routed"}, {`"name":"tool"`, `"name":"routed"`}, {`"name":"tool"`, `"name":"tool","name":"routed"`}, {`"name":"tool"`, `"Name":"tool"`},
	{`"method":"tasks/get"`, `"method":"tasks/cancel"`}, {`"method":`, `"method":"ping","method":`}, {`"params":`, `"params":{},"params":`},
	{`"id":7`, `"id":"<\u00e9"`}, {`"id":7`, `"id":0`}, {`"id":7`, `"id":""`}, {`"id":7`, `"id":7.5`}, {`"id":7`, `"id":9007199254740993`}, {`"id":7`, `"id":7,"result":1`},
	{`"taskId":`, `"taskId":1,"x":`}, {`"taskId":"`, `"taskId":"\ud800`}, {`"taskId":"`, "\"taskId\":\"\xff"}, {`"taskId"`, `"t\u0061skId"`}, {`"taskId"`, `"cursor"`},
	{`"n":[1`, `"n":[1e999`}, {`"n":[1`, `"n":[-0.0e-999`}, {`"arguments":`, `"arguments":null,"x":`}, {`"arguments":`, `"requestState":"s","arguments":`},
	{`"arguments":`, `"task":{},"arguments":`}, {`"arguments":`, `"inputResponses":{"k":1},"arguments":`}, {`{"k":{`, `{"k":null,"l":{`}, {`{"k":{"action": "accept"}}`, `{}`},
	{`"_meta":`, `"_meta":{"a":1},"_meta":`}, {`"_meta":`, `"_meta":null,"x":`}, {`00-1`, `00-2`}, {`"progressToken":5`, `"progressToken":1e999`},
	{`"progressToken":5`, `"a":[null,true,false,1.5,[],{},"s"]`}, {`"progressToken":5`, `"a":1,"a":2`}, {`"progressToken":5`, `"a":` + strings.Repeat("[", 40) + strings.Repeat("]", 40)},
	{`"progressToken":5`, `"io.modelcontextprotocol/logLevel":"warning"`}, {`"progressToken":5`, `"io.modelcontextprotocol/logLevel":1`},
	{`"progressToken":5`, `"io.modelcontextprotocol\/logLevel":"debug"`}, {`Version":"2026-07-28"`, `Version":"2027-01-01"`}, {`protocolVersion`, `x`},
	{`clientCapabilities`, `x`}, {`"roots":{}`, `"roots":1`}, {`"roots":{}`, `"sampling":{"tools":{}}`}, {`"name":"é"`, `"name":1`}, {`clientInfo`, `x`}, {`,"`, " ,\r\t\""},
}

func protected(asJSON bool) mcp.StreamableHTTPOptions {
	protection := http.NewCrossOriginProtection()
	protection.AddInsecureBypassPattern("/open")
	return mcp.StreamableHTTPOptions{JSONResponse: asJSON, CrossOriginProtection: protection} //nolint:staticcheck // hosts may still set it
}

// warmSite has a precedent for each method.
func warmSite(t *testing.T, asJSON, alone bool) *site {
	s := newSite(protected(asJSON), alone)
	for _, method := range directMethods {
		if s.compare(t, request(method, "working")) {
			t.Fatalf("the first %s went direct", method)
		}
	}
	return s
}

func TestDirectDispatchAnswersAsTheSDKDoes(t *testing.T) {
	for mode := range 4 {
		s := warmSite(t, mode&1 != 0, mode&2 != 0)
		for _, method := range directMethods {
			for _, do := range actions {
				if !s.compare(t, request(method, do)) {
					t.Fatalf("%s did not go direct: is the SDK still %s?", method, testedSDK)
				}
			}
		}
		// Edits pile up, so that each request has a near precedent.
		random, direct := rand.New(rand.NewPCG(1, uint64(mode))), 0
		for i := range 2 * len(edits) {
			text := request(directMethods[(i/len(edits)+mode)%len(directMethods)], "working log")
			for _, edit := range [][2]string{edits[i%len(edits)], edits[random.IntN(len(edits))], edits[random.IntN(len(edits))]} {
				text = strings.Replace(text, edit[0], edit[1], 1)
				if s.compare(t, text); s.compare(t, text) {
					direct++
				}
			}
		}
		if direct < len(edits)/2 {
			t.Errorf("only %d edited requests went direct", direct)
		}
	}
}

// edited applies the edits that choices pick, and then puts insert at a place in the text.
func edited(text string, choices []byte, at uint16, insert string) string {
	for _, choice := range choices[:min(len(choices), 4)] {
		edit := edits[int(choice)%len(edits)]
		text = strings.Replace(text, edit[0], edit[1], 1)
	}
	place := int(at) % len(text)
	return text[:place] + strings.ReplaceAll(insert, "slow", "") + text[place:]
}

func addEdits(f *testing.F) {
	for i := range edits {
		f.Add(uint8(i), uint8(i), []byte{byte(i)}, uint16(11*i), []string{"", " ", "1", `\u0041`, `"a":1,`}[i%5])
	}
}

// Run it with -fuzzminimizetime 0, since goroutines make its coverage vary.
func FuzzDirectDispatch(f *testing.F) {
	addEdits(f)
	f.Fuzz(func(t *testing.T, mode, action uint8, choices []byte, at uint16, insert string) {
		s := newSite(protected(mode&4 != 0), mode&8 != 0)
		method := directMethods[mode&3]
		s.send(request(method, "working"), true)
		// Each is a precedent, if the SDK serves it, for one that differs a little.
		s.send(edited(request(method, "working"), choices, 0, ""), true)
		s.send(edited(request(method, "working"), choices[min(1, len(choices)):], at, insert), true)
		s.compare(t, edited(request(method, actions[int(action)%len(actions)]), choices, at, insert))
	})
}

func TestAPrecedentCoversOnlyItsOwnEnvelope(t *testing.T) {
	s, call := warmSite(t, false, false), request(wire.MethodCallTool, "working")
	// Each pair is a request that is served, and then one that differs a little and is refused.
	routed := strings.NewReplacer("Name: tool", "Name: routed", `"tool"`, `"routed"`).Replace(call)
	foreign := strings.Replace(call, "X-User", "Origin: http://example.com\nX-User", 1)
	public := strings.Replace(call, "localhost", "example.com", 1)
	for _, pair := range [][2]string{
		{strings.Replace(routed, "X-User", "Mcp-Param-Do: working\nX-User", 1), routed},
		{strings.Replace(foreign, "/mcp", "/open", 1), foreign},
		{strings.Replace(public, "X-User", "X-Public: 1\nX-User", 1), public},
	} {
		if s.compare(t, pair[0]); s.send(pair[0], true).Status != http.StatusOK || s.compare(t, pair[1]) || s.send(pair[1], true).Status == http.StatusOK {
			t.Errorf("want the first served, and the second refused by the SDK:\n%s\n\n%s", pair[0], pair[1])
		}
	}
	if s.addTool(s.servers[""], "tool", headerSchema); s.compare(t, call) {
		t.Error("a tool's precedent covered its replacement")
	}
	if s.compare(t, request(wire.MethodGet, strings.Repeat("x", maxDirectBody))) {
		t.Error("a large body went direct")
	}
}

func TestADirectStreamIsKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := warmSite(t, false, false)
		for _, do := range []string{"slow", "slow invalid"} {
			text := request(wire.MethodGet, do)
			if !s.compare(t, text) || !strings.HasPrefix(s.send(text, true).Body, ":\n\n:\n\nevent:") {
				t.Errorf("%s: want two comments on a direct stream", do)
			}
		}
	})
}

func TestAHangUpEndsADirectRequestOnlyIfTheHostSaysSo(t *testing.T) {
	for _, propagate := range []bool{false, true} {
		var hangUp context.CancelFunc
		var last context.Context
		server := mcp.NewServer(&mcp.Implementation{}, nil)
		_ = mcp.AddReceivingCustomMethod[*wire.TaskParams, mcp.Result](server, wire.MethodGet, nil)
		Outermost(server, func(ctx context.Context, _ string, _ mcp.Request, _ mcp.MethodHandler) (mcp.Result, error) {
			if hangUp(); (ctx.Err() != nil) != propagate {
				t.Errorf("with propagation %v, a hang-up left the context's error as %v", propagate, ctx.Err())
			}
			last = ctx
			return new(wire.Ack), nil
		})
		h := NewStateless(func(*http.Request) *mcp.Server { return server }, nil, mcp.StreamableHTTPOptions{PropagateRequestCancellation: propagate})
		head, body, _ := strings.Cut(request(wire.MethodGet, "a"), "\n\n")
		for range 2 {
			r, _ := http.ReadRequest(bufio.NewReader(strings.NewReader(head + "\n\n")))
			ctx, cancel := context.WithCancel(t.Context())
			hangUp, r.Body = cancel, io.NopCloser(strings.NewReader(body))
			calls, _ := Parse([]byte(body), wire.ExtensionVersion)
			if h.Serve(httptest.NewRecorder(), r.WithContext(ctx), []byte(body), calls); last.Err() == nil {
				t.Error("the context outlasted its request")
			}
			h.sdk = nil // the second goes direct
		}
		for range server.Sessions() {
			t.Error("a session outlasted its request")
		}
	}
}

func TestPrecedentsAreBoundedAndKeepNoServer(t *testing.T) {
	s := newSite(mcp.StreamableHTTPOptions{}, true)
	for i := range maxEnvelopes {
		s.send(strings.Replace(request(wire.MethodGet, "working"), "é", fmt.Sprint(i), 1), true)
	}
	if n := len(s.ours.served); n > maxEnvelopes || n < maxEnvelopes/2 {
		t.Errorf("%d envelopes are kept", n)
	}
	server := weak.Make(s.servers[""])
	clear(s.servers)
	clear(s.tools)
	for deadline := time.Now().Add(30 * time.Second); server.Value() != nil; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the server is still in memory")
		}
	}
	runtime.KeepAlive(s)
}

func TestOnlyTheTestedSDKIsKnown(t *testing.T) {
	if !sdkIs(testedSDK) || sdkIs("v1.9") {
		t.Errorf("want the SDK to be %s, and only that", testedSDK)
	}
}
