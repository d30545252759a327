// Package testrig drives servers from tests as a stranger would: with JSON over
// HTTP and none of our client code, and as real processes.
package testrig

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// Patience is how long a test waits for anything. It is generous, since only a
// failing test waits it out.
const Patience = 60 * time.Second

// An Object is a JSON object to send. Use [json.RawMessage] for exact bytes.
type Object = map[string]any

// A Client speaks protocol 2026-07-28, and declares the tasks extension and every
// kind of question unless Capabilities says otherwise.
type Client struct {
	URL          string
	Token        string
	Header       http.Header // replaces or, with a nil value, removes headers
	Capabilities Object
	HTTP         *http.Client // nil for one that dials URL
}

// A Message is a JSON-RPC message, with the HTTP status that it came under.
type Message struct {
	gjson.Result
	Status int
}

// Code returns the message's error code, or 0.
func (m Message) Code() int64 { return m.Get("error.code").Int() }

var lastID atomic.Int64

// HTTPClient has a transport of its own. Closing any httptest.Server closes the default
// transport's connections, which can fail another test's request.
var HTTPClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}

// Open sends a request, and returns the response unread.
func (c Client) Open(ctx context.Context, method string, params Object) (*http.Response, error) {
	capabilities := c.Capabilities
	if capabilities == nil {
		capabilities = Object{
			"extensions":  Object{"io.modelcontextprotocol/tasks": Object{}},
			"elicitation": Object{}, "sampling": Object{}, "roots": Object{},
		}
	}
	meta := Object{"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities}
	extra, _ := params["_meta"].(Object)
	maps.Copy(meta, extra)
	sent := Object{}
	maps.Copy(sent, params)
	sent["_meta"] = meta
	body, err := json.Marshal(Object{"jsonrpc": "2.0", "id": lastID.Add(1), "method": method, "params": sent})
	if err != nil {
		return nil, err
	}

	header := http.Header{"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {method}}
	for _, key := range []string{"name", "taskId"} {
		if name, ok := params[key].(string); ok {
			header.Set("Mcp-Name", name)
		}
	}
	return c.Post(ctx, header, body)
}

// Post sends any body.
func (c Client) Post(ctx context.Context, header http.Header, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	maps.Copy(req.Header, header)
	maps.Copy(req.Header, c.Header)
	return cmp.Or(c.HTTP, HTTPClient).Do(req)
}

// A Stream reads the messages of one response.
type Stream struct {
	resp *http.Response
	in   *bufio.Reader
}

// NewStream reads resp, whether it is JSON or server-sent events.
func NewStream(resp *http.Response) *Stream { return &Stream{resp, bufio.NewReader(resp.Body)} }

// Next returns the next message, or [io.EOF].
func (s *Stream) Next() (Message, error) {
	events := strings.HasPrefix(s.resp.Header.Get("Content-Type"), "text/event-stream")
	for {
		line, err := s.in.ReadString('\n')
		if data, ok := strings.CutPrefix(line, "data:"); strings.TrimSpace(data) != "" && (ok || !events) {
			return Message{gjson.Parse(strings.TrimSpace(data)), s.resp.StatusCode}, nil
		}
		if err != nil {
			return Message{Status: s.resp.StatusCode}, err
		}
	}
}

// Response skips to the message that is not a notification or request.
func (s *Stream) Response() (Message, error) {
	for {
		if m, err := s.Next(); err != nil || !m.Get("method").Exists() {
			return m, err
		}
	}
}

// Close hangs up.
func (s *Stream) Close() { _ = s.resp.Body.Close() }

// Do sends a request and returns its response.
func (c Client) Do(ctx context.Context, method string, params Object) (Message, error) {
	resp, err := c.Open(ctx, method, params)
	if err != nil {
		return Message{}, err
	}
	defer resp.Body.Close()
	m, err := NewStream(resp).Response()
	if err != nil {
		return m, fmt.Errorf("%s: HTTP %d with no response: %w", method, resp.StatusCode, err)
	}
	_, _ = io.Copy(io.Discard, resp.Body) // frees the connection
	return m, nil
}

// Send is Do for a test, which fails if there is no response.
func (c Client) Send(t testing.TB, method string, params Object) Message {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	m, err := c.Do(ctx, method, params)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// Result is Send, and fails the test on a JSON-RPC error.
func (c Client) Result(t testing.TB, method string, params Object) gjson.Result {
	t.Helper()
	m := c.Send(t, method, params)
	if !m.Get("result").Exists() {
		t.Fatalf("%s: HTTP %d: %.1000s", method, m.Status, m.Raw)
	}
	return m.Get("result")
}

// Start calls a tool, and returns the ID of the task that it must become.
func (c Client) Start(t testing.TB, tool string, arguments any) string {
	t.Helper()
	if arguments == nil {
		arguments = Object{}
	}
	created := c.Result(t, "tools/call", Object{"name": tool, "arguments": arguments})
	if created.Get("resultType").Str != "task" {
		t.Fatalf("%s did not become a task: %.1000s", tool, created.Raw)
	}
	return created.Get("taskId").Str
}

// Get returns a task.
func (c Client) Get(t testing.TB, id string) gjson.Result {
	t.Helper()
	return c.Result(t, "tasks/get", Object{"taskId": id})
}

// Cancel cancels a task.
func (c Client) Cancel(t testing.TB, id string) {
	t.Helper()
	c.Result(t, "tasks/cancel", Object{"taskId": id})
}

// Until listens to a task until it is as wanted, and fails the test if it ends
// otherwise. The server must stay up meanwhile.
func (c Client) Until(t testing.TB, id string, wanted func(task gjson.Result) bool) gjson.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	resp, err := c.Open(ctx, "subscriptions/listen", Object{"notifications": Object{"taskIds": []string{id}}})
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	for stream, last := NewStream(resp), ""; ; {
		m, err := stream.Next()
		if err != nil || m.Code() != 0 {
			t.Fatalf("task %s never got to the wanted state: %v %s; last seen: %.1000s", id, err, m.Raw, last)
		}
		if task := m.Get("params"); m.Get("method").Str == "notifications/tasks" {
			if last = task.Raw; wanted(task) {
				return task
			}
		}
	}
}

// Await waits until a task has the given status.
func (c Client) Await(t testing.TB, id, status string) gjson.Result {
	t.Helper()
	return c.Until(t, id, func(task gjson.Result) bool { return task.Get("status").Str == status })
}

// Answer waits for a task's questions, accepts each with content, and returns
// their keys.
func (c Client) Answer(t testing.TB, id string, content Object) (keys []string) {
	t.Helper()
	answers := Object{}
	for key := range c.Await(t, id, "input_required").Get("inputRequests").Map() {
		keys, answers[key] = append(keys, key), Object{"action": "accept", "content": content}
	}
	c.Result(t, "tasks/update", Object{"taskId": id, "inputResponses": answers})
	return keys
}

// Text waits for a task to complete, and returns the first text of its result.
func (c Client) Text(t testing.TB, id string) string {
	t.Helper()
	return c.Await(t, id, "completed").Get("result.content.0.text").Str
}
