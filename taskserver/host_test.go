package taskserver_test

import (
	"context"
	"flag"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/pipenet"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more run at once than there are cores. The
	// command line, which is parsed later, overrides this.
	_ = flag.Set("test.parallel", "8")
	testenv.Main(m)
}

// The tests in this package share these rigs:
//
//   - A host (below) is one node. A stage (stage_test.go) is a host with a fixed set of tools.
//   - A site (site_test.go) is several nodes on a fake clock, driven without MCP.
//   - A peer (peer_test.go) is a raw JSON-RPC client of any version, on any transport.
//   - A tappedStore (tappedstore_test.go) counts a node's calls of its store, and makes them fail.
//
// A test whose outcome depends on how long something takes runs on a fake clock (onFakeClock),
// where no load on the machine can make a lease or a deadline run out.
//
// A tool named "blocking" waits for its answer in its handler, and one named "parked" returns its
// question. A "lazy" tool has ToolOptions.After. A "legacy" client has the tasks of 2025-11-25.

type object = testrig.Object

// A host is one node in this process: a runtime, a server, and HTTP on loopback.
type host struct {
	t      *testing.T
	store  taskstore.TaskStore
	tasks  *taskserver.Runtime
	server *mcp.Server
	url    string
	client *http.Client // nil unless it serves in memory
}

// newHost makes a node that is not yet serving. A nil store is a new memstore.
func newHost(t *testing.T, store taskstore.TaskStore, opts taskserver.Options) *host {
	if store == nil {
		store = memstore.New()
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	return &host{t: t, store: store, tasks: taskserver.New("test", store, &opts), server: newServer()}
}

func newServer() *mcp.Server {
	return mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
}

type toolFunc func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error)

// tool adds a raw task tool that takes any arguments.
func (h *host) tool(name string, opts *taskserver.ToolOptions, f toolFunc) *host {
	taskserver.AddRawTool(h.tasks, h.server, &mcp.Tool{Name: name, InputSchema: object{"type": "object"}}, mcp.ToolHandler(f), opts)
	return h
}

// handler serves the node's server, with no authentication.
func (h *host) handler(opts *mcp.StreamableHTTPOptions) http.Handler {
	return h.tasks.Handler(func(*http.Request) *mcp.Server { return h.server }, opts)
}

// withTokens puts a handler behind bearer tokens, whose user is the text before any ~.
func withTokens(next http.Handler) http.Handler {
	verify := func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		user, _, _ := strings.Cut(token, "~")
		return &auth.TokenInfo{UserID: user, Scopes: []string{"run"}, Expiration: time.Now().Add(time.Hour), Extra: object{"token": token}}, nil
	}
	return auth.RequireBearerToken(verify, nil)(next)
}

// serve starts the node on loopback, behind bearer tokens.
func (h *host) serve(opts *mcp.StreamableHTTPOptions) *host {
	return h.serveHandler(withTokens(h.handler(opts)))
}

// serveInMemory is serve for a test on a fake clock, which would stand still while a goroutine
// waited on a real socket.
func (h *host) serveInMemory() *host { return h.serveHandlerInMemory(withTokens(h.handler(nil))) }

func (h *host) serveHandlerInMemory(handler http.Handler) *host {
	pipes := pipenet.Listen()
	h.client = &http.Client{Transport: &http.Transport{DialContext: pipes.Dial}}
	return h.serveOn(&httptest.Server{Listener: pipes, Config: &http.Server{Handler: handler}})
}

// serveHandler starts the node on loopback, with a handler of the test's own.
func (h *host) serveHandler(handler http.Handler) *host {
	return h.serveOn(httptest.NewUnstartedServer(handler))
}

// serveOn starts the node and web, and stops both when the test ends.
func (h *host) serveOn(web *httptest.Server) *host {
	h.t.Helper()
	must.Succeed(h.t, h.tasks.Start(h.t.Context()))
	web.Start()
	h.t.Cleanup(func() {
		_ = h.stopNow() // the test may have taken its database away
		web.CloseClientConnections()
		web.Close()
	})
	h.url = web.URL
	return h
}

// stopNow shuts the runtime down with no time for tools to finish.
func (h *host) stopNow() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return h.tasks.Shutdown(ctx)
}

func (h *host) as(token string) testrig.Client {
	return testrig.Client{URL: h.url, Token: token, HTTP: h.client}
}

func text(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}

// form asks for a required string named "answer".
func form(message string) *mcp.ElicitParams {
	return &mcp.ElicitParams{Message: message, RequestedSchema: object{
		"type": "object", "properties": object{"answer": object{"type": "string"}}, "required": []string{"answer"},
	}}
}

func answerOf(response mcp.InputResponse) string {
	answer, _ := response.(*mcp.ElicitResult).Content["answer"].(string)
	return answer
}

// askBlocking and askParked return "ANSWER for USER".
func askBlocking(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	response, err := req.Session.Elicit(ctx, form("Well?"))
	if err != nil {
		return nil, err
	}
	return text(answerOf(response) + " for " + taskserver.CallerFrom(ctx).UserID), nil
}

func askParked(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	response := req.Params.InputResponses["mine"]
	if response == nil {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"mine": form("Well?")}}, nil
	}
	return text(answerOf(response) + " for " + taskserver.CallerFrom(ctx).UserID), nil
}

// receive waits for a value from c.
func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(testrig.Patience):
		t.Fatal("nothing arrived")
	}
	return value
}

func TestBothStylesOfQuestionReachTheOwner(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("blocking", nil, askBlocking).tool("parked", nil, askParked).serve(nil)
	for _, tool := range []string{"blocking", "parked"} {
		id := h.as("alice~1").Start(t, tool, nil)
		h.as("alice~2").Answer(t, id, object{"answer": "yes"})
		if got := h.as("alice").Text(t, id); got != "yes for alice" {
			t.Errorf("%s: got %q", tool, got)
		}
	}
}
