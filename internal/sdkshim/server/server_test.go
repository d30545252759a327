package server

// These tests pin what this package assumes of the SDK. If one fails after an
// upgrade of the SDK, change the code that it names.

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

func bareServer() *mcp.Server {
	return mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
}

func TestTheSDKStillHasNoTasks(t *testing.T) {
	const advice = "the SDK has gained tasks, so replace this package with its own API"
	for _, method := range []string{wire.MethodGet, wire.MethodUpdate, wire.MethodCancel, wire.MethodResult, wire.MethodList} {
		if err := mcp.AddReceivingCustomMethod(bareServer(), method, func(context.Context, *mcp.ServerSession, *wire.TaskParams) (mcp.Result, error) {
			return nil, nil
		}); err != nil {
			t.Errorf("%s: %v", advice, err)
		}
	}
	for field, into := range map[string]any{
		`"task":{"ttl":1}`:                       new(mcp.CallToolParamsRaw),
		`"taskIds":["a"]`:                        new(mcp.NotificationSubscriptions),
		`"tasks":{"list":{}}`:                    new(mcp.ServerCapabilities),
		`"execution":{"taskSupport":"optional"}`: new(mcp.Tool),
		`"taskId":"a"`:                           new(mcp.CallToolResult),
	} {
		if err := json.Unmarshal([]byte("{"+field+"}"), into); err != nil {
			t.Fatal(err)
		}
		if kept, _ := json.Marshal(into); strings.Contains(string(kept), "task") {
			t.Errorf("%s: a %T keeps %s", advice, into, field)
		}
	}

	// The first check above can fail.
	if mcp.AddReceivingCustomMethod(bareServer(), wire.MethodCallTool, func(context.Context, *mcp.ServerSession, *wire.TaskParams) (mcp.Result, error) {
		return nil, nil
	}) == nil {
		t.Error("the SDK lets a custom method replace its own, so this test would not notice tasks")
	}
}

// notifyingServer has a tool that sends a notification of its own, and then progress
// that looks like a carrier.
func notifyingServer(padding string) (server *mcp.Server, call string, want []string) {
	server = bareServer()
	server.AddTool(&mcp.Tool{Name: "t", InputSchema: map[string]any{"type": "object"}}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if err := Notify(ctx, req.Session, "ours", json.RawMessage("{\n\"s\": \"}<"+padding+"\", \"n\": 9007199254740995}")); err != nil {
			return nil, err
		}
		return &mcp.CallToolResult{}, req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: 1, Meta: mcp.Meta{wrappedKey: empty{}}})
	})
	return server, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t"}}`, []string{
		`{"jsonrpc":"2.0","method":"ours","params":{"s":"}<` + padding + `","n":9007199254740995}}`,
		`{"jsonrpc":"2.0","method":"notifications/progress","params":{"_meta":{"mcptasks_wrapped":{}},"progressToken":1,"progress":0}}`,
		`{"jsonrpc":"2.0","id":1,"result":{"content":[]}}`,
	}
}

// unload needs each event in one write, with its fields in the order of wrapperStart.
func TestNotifyThroughTheSDKsEventStream(t *testing.T) {
	for _, events := range []mcp.EventStore{nil, mcp.NewMemoryEventStore(nil)} {
		server, call, want := notifyingServer(strings.Repeat("x", 100_000))
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(call))
		r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"*/*"}}
		mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
			&mcp.StreamableHTTPOptions{Stateless: true, EventStore: events}).ServeHTTP(Unwrapping(w, 1), r)

		var got []string
		for event := range strings.SplitSeq(strings.TrimSuffix(w.Body.String(), "\n\n"), "\n\n") {
			_, data, _ := strings.Cut(event, "\ndata: ")
			got = append(got, data)
		}
		if diff := cmp.Diff(want, got); diff != "" || !w.Flushed {
			t.Errorf("flushed: %v\n%s", w.Flushed, diff)
		}
	}
}

func connectLines(t *testing.T, server *mcp.Server, version string, limit int) (io.Writer, *bufio.Reader) {
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	transport, err := Local{MaxMessage: limit, Saw: func(req *jsonrpc.Request) { DroppedFrom(req) }, Version: func() string { return version }}.
		Wrap(&mcp.IOTransport{Reader: serverIn, Writer: serverOut})
	if err != nil {
		t.Fatal(err)
	}
	session, err := server.Connect(t.Context(), transport, &mcp.ServerSessionOptions{State: &mcp.ServerSessionState{
		InitializeParams: &mcp.InitializeParams{ProtocolVersion: version}, NegotiatedProtocolVersion: version,
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_, _ = clientOut.Close(), clientIn.Close()
		_ = session.Wait()
	})
	return clientOut, bufio.NewReader(clientIn)
}

// unload needs each line in one write, too.
func TestNotifyThroughTheSDKsLines(t *testing.T) {
	server, call, want := notifyingServer(strings.Repeat("x", 100_000))
	w, r := connectLines(t, server, wire.LegacyVersion, 0)
	_, _ = io.WriteString(w, call+"\n")
	for _, want := range want {
		if got, _ := r.ReadString('\n'); got != want+"\n" {
			t.Error(cmp.Diff(want+"\n", got))
		}
	}
}

func TestOutermostAddsItselfOnlyWhenItIsNot(t *testing.T) {
	server := bareServer()
	var order []string
	ours := func(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
		order = append(order, "ours")
		return next(ctx, method, req)
	}
	Outermost(server, ours)
	Outermost(server, ours)
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			order = append(order, "host")
			return next(ctx, method, req)
		}
	})
	Outermost(server, ours)
	session := Detach(server, "", wire.LegacyVersion, new(mcp.InitializeParams))
	if _, err := Chain(server)(t.Context(), wire.MethodListTools, &mcp.ListToolsRequest{Session: session}); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"ours", "host", "ours"}, order); diff != "" {
		t.Error(diff)
	}
}

func TestADetachedSessionAsksThroughMiddlewareOnlyBefore20260728(t *testing.T) {
	server := bareServer()
	server.AddSendingMiddleware(func(mcp.MethodHandler) mcp.MethodHandler {
		return func(context.Context, string, mcp.Request) (mcp.Result, error) { return new(mcp.ListRootsResult), nil }
	})
	for version, asks := range map[string]bool{wire.LegacyVersion: true, wire.ExtensionVersion: false} {
		session := Detach(server, "id", version, new(mcp.InitializeParams))
		if _, err := session.ListRoots(t.Context(), nil); (err == nil) != asks || session.ID() != "id" {
			t.Errorf("on %s, session %q: %v", version, session.ID(), err)
		}
	}
	if open := slices.Collect(server.Sessions()); len(open) > 0 {
		t.Errorf("the server keeps %d sessions", len(open))
	}
}

func TestWithTokenInfoIsFoundByTheSDK(t *testing.T) {
	info := &auth.TokenInfo{UserID: "alice", Scopes: []string{"run"}}
	if diff := cmp.Diff(info, auth.TokenInfoFromContext(WithTokenInfo(t.Context(), info))); diff != "" {
		t.Error(diff)
	}
}
