package taskclient_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A host is taskserver on memstore.
type host struct {
	t       testing.TB
	runtime *taskserver.Runtime
	server  *mcp.Server

	runs    atomic.Int32  // of "gated"
	gate    chan struct{} // lets "gated" and "log" finish
	stopped chan struct{} // gets a value when "gated" is stopped

	open, peak, dialed atomic.Int32 // HTTP connections
}

const largestResult = 16<<20 - 100

func newHost(t testing.TB) *host {
	h := &host{t: t, gate: make(chan struct{}), stopped: make(chan struct{}, 1000)}
	h.runtime = taskserver.New("test", memstore.New(), &taskserver.Options{Anonymous: true})
	h.server = mcp.NewServer(&mcp.Implementation{Name: "host"}, nil)
	add := func(name string, run func(context.Context, *mcp.CallToolRequest) (string, error)) {
		taskserver.AddTool(h.runtime, h.server, &mcp.Tool{Name: name}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
			text, err := run(ctx, req)
			return clientrig.Result(text), nil, err
		}, nil)
	}
	add("gated", func(ctx context.Context, req *mcp.CallToolRequest) (string, error) {
		h.runs.Add(1)
		if err := req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: 1, Total: 2, Message: "half"}); err != nil {
			return "", err
		}
		select {
		case <-h.gate:
			return "done", nil
		case <-ctx.Done():
			h.stopped <- struct{}{}
			return "", ctx.Err()
		}
	})
	add("ask", func(ctx context.Context, req *mcp.CallToolRequest) (string, error) {
		schema := map[string]any{"type": "object", "properties": map[string]any{"answer": map[string]any{"type": "string"}}}
		answer, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "ok?", RequestedSchema: schema})
		if err != nil {
			return "", err
		}
		return answer.Content["answer"].(string), nil
	})
	add("log", func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
		for _, line := range logLines {
			if err := taskserver.AppendOutput(ctx, line); err != nil {
				return "", err
			}
			chans.Await(ctx, h.gate)
		}
		return "done", nil
	})
	add("fail", func(context.Context, *mcp.CallToolRequest) (string, error) { return "", errors.New("no luck") })
	add("big", func(context.Context, *mcp.CallToolRequest) (string, error) {
		return strings.Repeat("x", largestResult), nil
	})
	mcp.AddTool(h.server, &mcp.Tool{Name: "plain"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return clientrig.Result("done"), nil, nil
	})
	if err := h.runtime.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := h.runtime.Shutdown(t.Context()); err != nil { // already cancelled: stop the tools
			t.Error(err)
		}
		for session := range h.server.Sessions() {
			session.Close()
		}
	})
	return h
}

func (h *host) overHTTP(opts *mcp.StreamableHTTPOptions) *mcp.StreamableClientTransport {
	server := httptest.NewUnstartedServer(h.runtime.Handler(func(*http.Request) *mcp.Server { return h.server }, opts))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) { // new ones come one at a time
		switch state {
		case http.StateNew:
			h.dialed.Add(1)
			h.peak.Store(max(h.peak.Load(), h.open.Add(1)))
		case http.StateClosed:
			h.open.Add(-1)
		}
	}
	server.Start()
	h.t.Cleanup(server.Close)
	return &mcp.StreamableClientTransport{Endpoint: server.URL}
}

func (h *host) overPipes() mcp.Transport {
	clientIn, serverOut := io.Pipe()
	serverIn, clientOut := io.Pipe()
	if _, err := h.runtime.Connect(h.t.Context(), h.server, &mcp.IOTransport{Reader: serverIn, Writer: serverOut}); err != nil {
		h.t.Fatal(err)
	}
	return &mcp.IOTransport{Reader: clientIn, Writer: clientOut}
}

func (h *host) inMemory() mcp.Transport {
	client, server := mcp.NewInMemoryTransports()
	if _, err := h.runtime.Connect(h.t.Context(), h.server, server); err != nil {
		h.t.Fatal(err)
	}
	return client
}

// ownTransport is not the default one, whose connections every httptest.Server closes as it ends.
// That can fail a request of another test.
var ownTransport = new(http.Transport)

func speaking(version string) *taskclient.Options {
	return &taskclient.Options{Protocol: version}
}

// everyWay runs a test on each protocol and transport. Each dial is a new session.
func everyWay(t *testing.T, test func(t *testing.T, h *host, dial func(elicitFunc) *taskclient.Session)) {
	t.Parallel()
	for _, version := range clientrig.Versions {
		for name, transport := range map[string]func(*host) mcp.Transport{
			"http":   func(h *host) mcp.Transport { return h.overHTTP(nil) },
			"json":   func(h *host) mcp.Transport { return h.overHTTP(&mcp.StreamableHTTPOptions{JSONResponse: true}) },
			"pipes":  (*host).overPipes,
			"memory": (*host).inMemory,
		} {
			t.Run(version+"/"+name, func(t *testing.T) {
				t.Parallel()
				h := newHost(t)
				test(t, h, func(elicit elicitFunc) *taskclient.Session {
					return connect(t, newClient(elicit), transport(h), speaking(version))
				})
			})
		}
	}
}

func TestServerResults(t *testing.T) {
	everyWay(t, func(t *testing.T, h *host, dial func(elicitFunc) *taskclient.Session) {
		ctx, session := clientrig.Context(t), dial(clientrig.Accept)
		wantText(t, "done")(session.CallTool(ctx, tool("plain")))
		wantText(t, "yes")(session.CallTool(ctx, tool("ask")))
		if res, err := session.CallTool(ctx, tool("fail")); err != nil || !res.IsError || clientrig.Text(res) != "no luck" {
			t.Errorf("got %+v, %v; want the tool's error as a result", res, err)
		}
		finish := sync.OnceFunc(func() { close(h.gate) })
		wantText(t, "done")(session.Call(ctx, tool("gated"), &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) {
			if task.Handle.TaskID != "" && task.Progress == 1 && task.Total == 2 && task.Message == "half" {
				finish()
			}
		}}))
		_, err := session.Get(ctx, taskclient.Handle{TaskID: "unknown"})
		wantHandle(t, err, taskclient.ErrNotFound)
	})
}

func TestServerCancel(t *testing.T) {
	everyWay(t, func(t *testing.T, h *host, dial func(elicitFunc) *taskclient.Session) {
		session := dial(nil)
		ctx, cancel := context.WithCancel(clientrig.Context(t))
		defer cancel()
		_, err := session.Call(ctx, tool("gated"), &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) {
			if task.Progress == 1 {
				cancel()
			}
		}})
		handle := wantHandle(t, err, context.Canceled)
		clientrig.Receive(t, h.stopped)
		_, err = session.Wait(clientrig.Context(t), handle, nil)
		wantHandle(t, err, taskclient.ErrCancelled)
		if err := session.Cancel(clientrig.Context(t), handle); err != nil {
			t.Errorf("cancelling again: %v", err)
		}
	})
}

func TestServerCancelDuringAQuestion(t *testing.T) {
	everyWay(t, func(t *testing.T, _ *host, dial func(elicitFunc) *taskclient.Session) {
		ctx, cancel := context.WithCancel(clientrig.Context(t))
		defer cancel()
		ended := make(chan struct{})
		session := dial(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			defer close(ended)
			cancel()
			<-ctx.Done()
			return clientrig.Accept(ctx, req)
		})
		_, err := session.CallTool(ctx, tool("ask"))
		handle := wantHandle(t, err, context.Canceled)
		clientrig.Receive(t, ended)
		_, err = session.Wait(clientrig.Context(t), handle, nil)
		wantHandle(t, err, taskclient.ErrCancelled)
	})
}

func TestServerQuestionOutlivesAFailedHandler(t *testing.T) {
	everyWay(t, func(t *testing.T, _ *host, dial func(elicitFunc) *taskclient.Session) {
		ctx := clientrig.Context(t)
		first := dial(func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) { return nil, errors.New("away") })
		_, err := first.CallTool(ctx, tool("ask"))
		handle := wantHandle(t, err, taskclient.ErrUnanswered)
		first.Close()
		wantText(t, "yes")(dial(clientrig.Accept).Wait(ctx, handle, nil))
	})
}

func TestServerQuestionIsAskedAgainInTheSameSession(t *testing.T) {
	everyWay(t, func(t *testing.T, _ *host, dial func(elicitFunc) *taskclient.Session) {
		var asked atomic.Int32
		ctx, stop := context.WithCancel(clientrig.Context(t))
		defer stop()
		session := dial(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if asked.Add(1) > 1 {
				return clientrig.Accept(ctx, req)
			}
			stop()
			<-ctx.Done()
			return nil, ctx.Err()
		})
		_, err := session.Call(ctx, tool("ask"), &taskclient.CallOptions{KeepOnCancel: true})
		wantText(t, "yes")(session.Wait(clientrig.Context(t), wantHandle(t, err, context.Canceled), nil))
		if asked.Load() != 2 {
			t.Errorf("asked %d times, want once for each wait", asked.Load())
		}
	})
}

func TestServerQuestionWithNoHandler(t *testing.T) {
	everyWay(t, func(t *testing.T, _ *host, dial func(elicitFunc) *taskclient.Session) {
		// The tool sees that the client cannot be asked, as in a direct call.
		wantText(t, "client does not support elicitation")(dial(nil).CallTool(clientrig.Context(t), tool("ask")))
	})
}

func TestServerAnswerByHand(t *testing.T) {
	t.Parallel()
	ctx := clientrig.Context(t)
	session := connect(t, newClient(clientrig.Accept), newHost(t).overHTTP(nil), nil)
	last, err := session.Start(ctx, tool("ask"))
	if err != nil {
		t.Fatal(err)
	}
	for last, err = range session.Watch(ctx, last.Handle) {
		if err != nil {
			t.Fatal(err)
		}
		for key := range last.Questions {
			answer := func(value any) error {
				return session.Answer(ctx, last.Handle, mcp.InputResponseMap{key: &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": value}}})
			}
			wantHandle(t, answer(7), taskclient.ErrUnanswered)
			if err := answer("by hand"); err != nil {
				t.Fatal(err)
			}
		}
	}
	wantText(t, "by hand")(last.Result, last.Err())
}

func TestServerRunsALostCallOnce(t *testing.T) {
	clientrig.EachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		h := newHost(t)
		close(h.gate)
		var lose atomic.Int32
		transport := h.overHTTP(&mcp.StreamableHTTPOptions{Stateless: true})
		transport.HTTPClient = &http.Client{Transport: clientrig.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := ownTransport.RoundTrip(req)
			if err != nil || lose.Add(-1) < 0 {
				return resp, err
			}
			defer resp.Body.Close()
			_, _ = io.Copy(io.Discard, resp.Body)
			return nil, io.ErrUnexpectedEOF
		})}
		session := connect(t, newClient(nil), transport, speaking(version))
		wantText(t, "done")(session.CallTool(ctx, tool("plain"))) // lists the tools
		lose.Store(2)
		wantText(t, "done")(session.CallTool(ctx, tool("gated")))
		if h.runs.Load() != 1 {
			t.Errorf("the tool ran %d times", h.runs.Load())
		}
	})
}

func TestServerLargestResult(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("slow under the race detector, and the plain run covers it")
	}
	t.Parallel()
	h := newHost(t)
	for _, transport := range []mcp.Transport{h.overHTTP(nil), h.overPipes()} {
		res, err := connect(t, newClient(nil), transport, nil).CallTool(t.Context(), tool("big"))
		if err != nil || len(clientrig.Text(res)) != largestResult {
			t.Errorf("%T: got %d bytes, %v", transport, len(clientrig.Text(res)), err)
		}
	}
}

// followMany calls "gated" n times at once, and lets the tools finish when the
// client has seen all of them running.
func followMany(t testing.TB, ctx context.Context, version string, n int) *host {
	h := newHost(t)
	session := connect(t, newClient(nil), h.overHTTP(nil), speaking(version))
	var running, calls sync.WaitGroup
	running.Add(n)
	for range n {
		calls.Go(func() {
			isRunning := sync.OnceFunc(running.Done)
			defer isRunning()
			res, err := session.Call(ctx, tool("gated"), &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) {
				if task.Progress == 1 {
					isRunning()
				}
			}})
			if clientrig.Text(res) != "done" {
				t.Errorf("got %q, %v", clientrig.Text(res), err)
			}
		})
	}
	running.Wait()
	close(h.gate)
	calls.Wait()
	return h
}

func TestServerManyTasksShareConnections(t *testing.T) {
	t.Parallel()
	for _, version := range clientrig.Versions {
		t.Run(version, func(t *testing.T) {
			const tasks = 200
			if peak := followMany(t, t.Context(), version, tasks).peak.Load(); peak > tasks/2 {
				t.Errorf("%d tasks used %d connections at once", tasks, peak)
			}
		})
	}
}

func TestServerWithFallbackListsToolsAsToAClientWithTasks(t *testing.T) {
	t.Parallel()
	tasks := taskserver.New("test", memstore.New(), &taskserver.Options{Anonymous: true, FallbackAfter: time.Second})
	server := mcp.NewServer(&mcp.Implementation{Name: "host"}, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "count"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, struct{ N int }, error) {
		return nil, struct{ N int }{}, nil
	}, nil)
	must.Succeed(t, tasks.Start(t.Context()))
	t.Cleanup(func() { must.Succeed(t, tasks.Shutdown(context.Background())) })
	url := clientrig.Serve(t, tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil))
	listed, err := connect(t, newClient(nil), &mcp.StreamableClientTransport{Endpoint: url}, nil).ListTools(clientrig.Context(t), nil)
	if must.Succeed(t, err); len(listed.Tools) != 1 || listed.Tools[0].OutputSchema == nil {
		t.Errorf("got %d tools, the first %+v; want only count, with its output schema", len(listed.Tools), listed.Tools[0])
	}
}
