package taskserver_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/taskserver"
)

// The SDK is given placeholders for large arguments and results. These tests check that
// neither a client nor the host ever sees one.

var largeText = strings.Repeat("x", payloadBytes)

func newEchoHost(t *testing.T, middleware ...mcp.Middleware) *host {
	h := newHost(t, nil, taskserver.Options{Anonymous: true})
	h.server.AddSendingMiddleware(middleware...)
	return h.tool("echo", nil, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return text(gjson.GetBytes(req.Params.Arguments, "text").Str), nil
	})
}

// echoLargeText makes a large call, and waits until its large result is pushed.
func (p *peer) echoLargeText() {
	p.t.Helper()
	id := p.withTasks().startWith(largeCall("echo"))
	p.poll(id, "completed")
	listen, _ := p.listen(toTasks([]string{id}))
	defer listen.giveUp()
	if got := p.pushed("notifications/tasks"); got.Get("result.content.0.text").Str != largeText {
		p.t.Errorf("the client was sent %.300s", got.Raw)
	}
}

func TestAnErrorQuotesLargeArgumentsAndNotTheirPlaceholder(t *testing.T) {
	t.Parallel()
	for _, l := range []link{overSSE, overStdio} {
		refusal := newEchoHost(t).serve(nil).dial(l).legacy().send("tools/call", plus(largeCall("echo"), "requestState", 1))
		if got := refusal.Get("error"); got.Get("code").Int() != jsonrpc.CodeInvalidParams || !strings.Contains(got.Raw, largeText) {
			t.Errorf("%s: got %.300s", l, refusal.Raw)
		}
	}
}

func TestGetServerCanReadALargeCall(t *testing.T) {
	t.Parallel()
	h := newEchoHost(t)
	var bodies notebook[string]
	h.serveHandler(h.tasks.Handler(func(r *http.Request) *mcp.Server {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			t.Error(err)
		}
		bodies.note(string(body))
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		return h.server
	}, nil))
	h.dial(overSSE).echoLargeText()
	if body := bodies.all()[0]; gjson.Get(body, "params.arguments.text").Str != largeText {
		t.Errorf("getServer read %.300s", body)
	}
}

func TestSendingMiddlewareSeesALargePushedResult(t *testing.T) {
	t.Parallel()
	for _, added := range []string{"before the tools", "after the tools"} {
		var sent notebook[string]
		audit := func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				sent.note(string(encodeJSON(req.GetParams())))
				return next(ctx, method, req)
			}
		}
		h := newEchoHost(t, audit)
		if added == "after the tools" {
			h = newEchoHost(t)
			h.server.AddSendingMiddleware(audit)
		}
		h.serve(nil).dial(overSSE).echoLargeText()
		if all := strings.Join(sent.all(), "\n"); !strings.Contains(all, largeText) {
			t.Errorf("middleware added %s saw %.1000s", added, all)
		}
	}
}

func TestALoggingTransportLogsLargeArgumentsAndResults(t *testing.T) {
	t.Parallel()
	h, log := newEchoHost(t).serve(nil), new(testlog.Buffer)
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	logged := &mcp.LoggingTransport{Transport: &mcp.IOTransport{Reader: serverIn, Writer: serverOut}, Writer: log}
	session, err := h.tasks.Connect(context.Background(), h.server, logged)
	must.Succeed(t, err)
	p := linePeer(t, clientIn, clientOut)
	p.echoLargeText()
	p.leave()
	_ = session.Wait() // so that the last message has been logged
	if got := log.Count(largeText); got != 3 {
		t.Errorf("the text was logged %d times, want once each for the call, the poll and the push", got)
	}
}
