package taskserver_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A stage is a host with the tools that the tests of the protocol call.
type stage struct {
	*host
	link    link          // the one that overEach chose
	runs    atomic.Int64  // of "counted", "held" and "echo"
	holding chan struct{} // a run of "held" has begun
	stopped chan struct{} // and its context has ended
	release func()        // lets every run of "held" finish
	reports chan float64  // progress for "held" to report
}

func newStage(t *testing.T, store taskstore.TaskStore, opts taskserver.Options) *stage {
	type (
		request = mcp.CallToolRequest
		result  = mcp.CallToolResult
	)
	if opts.Logger == nil {
		opts.Logger = discardLogger
	}
	released := make(chan struct{})
	s := &stage{
		host: newHost(t, store, opts), release: sync.OnceFunc(func() { close(released) }),
		holding: make(chan struct{}, 256), stopped: make(chan struct{}, 256), reports: make(chan float64),
	}
	echo := func(_ context.Context, req *request) (*result, error) {
		s.runs.Add(1)
		return &result{Content: text("echo").Content, StructuredContent: req.Params.Arguments, Meta: mcp.Meta{"own": "kept"}}, nil
	}
	s.tool("echo", nil, echo).tool("required", &taskserver.ToolOptions{Required: true}, echo)
	s.server.AddTool(&mcp.Tool{Name: "plain", InputSchema: object{"type": "object"}}, func(context.Context, *request) (*result, error) { return text("plain"), nil })
	s.tool("blocking", nil, askBlocking).tool("parked", nil, askParked)
	s.tool("counted", nil, func(ctx context.Context, req *request) (*result, error) {
		s.runs.Add(1)
		return askBlocking(ctx, req)
	})
	s.tool("held", nil, func(ctx context.Context, req *request) (*result, error) {
		s.runs.Add(1)
		for s.holding <- struct{}{}; ; {
			select {
			case n := <-s.reports:
				_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: n, Total: 100, Message: "busy"})
				_ = req.Session.Log(ctx, &mcp.LoggingMessageParams{Level: "error", Data: "busy"})
			case <-released:
				return text("released"), nil
			case <-ctx.Done():
				s.stopped <- struct{}{}
				return text("finished all the same"), nil
			}
		}
	})
	s.tool("tool_error", nil, func(context.Context, *request) (*result, error) {
		res := new(result)
		res.SetError(errors.New("no luck"))
		return res, nil
	})
	s.tool("rpc_error", nil, func(context.Context, *request) (*result, error) {
		return nil, &jsonrpc.Error{Code: 4711, Message: "no way", Data: json.RawMessage(`{"why":1}`)}
	})
	s.tool("twice", nil, func(_ context.Context, req *request) (*result, error) { // asks two questions in turn, under one key
		state := req.Params.RequestState
		if answer := req.Params.InputResponses["same"]; answer != nil {
			state += answerOf(answer)
		}
		if len(state) < 2 {
			return &result{InputRequests: mcp.InputRequestMap{"same": form("Well?")}, RequestState: state}, nil
		}
		return text(state), nil
	})
	s.tool("three_kinds", nil, func(_ context.Context, req *request) (*result, error) {
		if len(req.Params.InputResponses) == 3 {
			return text("all three"), nil
		}
		return &result{InputRequests: mcp.InputRequestMap{
			"a": form("Well?"), "c": &mcp.ListRootsParams{},
			"b": &mcp.CreateMessageParams{MaxTokens: 9, Messages: []*mcp.SamplingMessage{{Role: "user", Content: &mcp.TextContent{Text: "Hi"}}}},
		}}, nil
	})
	return s
}

func (s *stage) serve(opts *mcp.StreamableHTTPOptions) *stage {
	s.host.serve(opts)
	return s
}

// overEach runs test once for each link, against a new stage.
func overEach(t *testing.T, links []link, test func(*testing.T, *stage, *peer)) {
	overEachWith(t, links, taskserver.Options{}, test)
}

func overEachWith(t *testing.T, links []link, opts taskserver.Options, test func(*testing.T, *stage, *peer)) {
	t.Parallel()
	for _, l := range links {
		t.Run(string(l), func(t *testing.T) {
			t.Parallel()
			s := newStage(t, nil, opts).serve(&mcp.StreamableHTTPOptions{JSONResponse: l == overJSON})
			s.link = l
			test(t, s, s.dial(l))
		})
	}
}

func (h *host) peerAs(token string) *peer { return webPeer(h.t, h.as(token)) }

// allTasks returns all of the store's tasks, hidden ones too, newest first.
func (h *host) allTasks() []*taskstore.Task {
	h.t.Helper()
	return allStored(h.t, h.store)
}

// pollUntil is for a state that no event announces.
func pollUntil(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testrig.Patience); !reached(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for: %s", what)
		}
	}
}

func headerValue(s string) string {
	if url.PathEscape(s) == s {
		return s
	}
	return "=?base64?" + base64.StdEncoding.EncodeToString([]byte(s)) + "?="
}

func callTo(tool string) object { return object{"name": tool, "arguments": object{}} }

func taskCall(tool string) object { return plus(callTo(tool), "task", object{}) }

func byID(id string) object { return object{"taskId": id} }

// plus adds a field to params.
func plus(params object, key string, value any) object {
	params[key] = value
	return params
}

func accepting(answer any) object {
	return object{"action": "accept", "content": object{"answer": answer}}
}

// answersByMethod has a good answer to each kind of question.
var answersByMethod = map[string]object{
	"elicitation/create":     accepting("yes"),
	"sampling/createMessage": {"role": "assistant", "model": "m", "content": object{"type": "text", "text": "Hello"}},
	"roots/list":             {"roots": []object{{"uri": "file:///a"}}},
}

// answersTo answers all the inputRequests in a task or result.
func answersTo(asking gjson.Result) object {
	answers := object{}
	for key, question := range asking.Get("inputRequests").Map() {
		answers[key] = answersByMethod[question.Get("method").Str]
	}
	return answers
}

// start calls a tool as a task, in the way of p's protocol version, and returns the task's ID.
func (p *peer) start(tool string) string {
	p.t.Helper()
	return p.startWith(callTo(tool))
}

func (p *peer) startWith(params object) string {
	p.t.Helper()
	path := "taskId"
	if p.version == legacyVersion {
		path, params["task"] = "task.taskId", object{}
	}
	created := p.result("tools/call", params)
	if created.Get(path).Type != gjson.String {
		p.t.Fatalf("no task: %s", created.Raw)
	}
	return created.Get(path).Str
}

func (p *peer) get(id string) gjson.Result {
	p.t.Helper()
	return p.result("tasks/get", byID(id))
}

// poll gets a task until it has the status.
func (p *peer) poll(id, status string) (task gjson.Result) {
	p.t.Helper()
	pollUntil(p.t, "a task that is "+status, func() bool {
		task = p.get(id)
		got := task.Get("status").Str
		if got != status && got != "working" && got != "input_required" {
			p.t.Fatalf("want a task that is %s, got %.500s", status, task.Raw)
		}
		return got == status
	})
	return task
}

func (p *peer) update(id string, answers any) testrig.Message {
	p.t.Helper()
	return p.send("tasks/update", plus(byID(id), "inputResponses", answers))
}

func resultIn(t *testing.T, m testrig.Message) gjson.Result {
	t.Helper()
	if !m.Get("result").Exists() {
		t.Fatalf("want a result, got HTTP %d: %.500s", m.Status, m.Raw)
	}
	return m.Get("result")
}

// expectError checks m's code, and that its message has each of the words.
func expectError(t *testing.T, m testrig.Message, code int64, words ...string) {
	t.Helper()
	if m.Code() != code {
		t.Errorf("want error %d, got HTTP %d: %.500s", code, m.Status, m.Raw)
	}
	for _, word := range words {
		if !strings.Contains(m.Get("error.message").Str, word) {
			t.Errorf("want an error that says %q, got %.500s", word, m.Raw)
		}
	}
}

// expect checks the JSON at each path in got. A nil value must be absent.
func expect(t *testing.T, got gjson.Result, byPath object) {
	t.Helper()
	for path, want := range byPath {
		if diff := cmp.Diff(gjson.ParseBytes(encodeJSON(want)).Value(), got.Get(path).Value()); diff != "" {
			t.Errorf("%s (-want +got):\n%sin %.700s", path, diff, got.Raw)
		}
	}
}

// expectAlike checks that two responses differ in nothing but their IDs.
func expectAlike(t *testing.T, got, want testrig.Message) {
	t.Helper()
	if got.Status != want.Status || got.Get("error").Raw != want.Get("error").Raw || got.Get("result").Raw != want.Get("result").Raw {
		t.Errorf("HTTP %d %.500s\ncan be told from\nHTTP %d %.500s", got.Status, got.Raw, want.Status, want.Raw)
	}
}

func expectTimestamps(t *testing.T, task gjson.Result) {
	t.Helper()
	for _, field := range []string{"createdAt", "lastUpdatedAt"} {
		if at, err := time.Parse(time.RFC3339, task.Get(field).Str); err != nil || time.Since(at).Abs() > time.Hour {
			t.Errorf("%s is not a recent ISO 8601 time: %s", field, task.Raw)
		}
	}
}
