package compat_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const service = "compat"

// An era is which side of the upgrade a server is on.
type era string

const (
	before era = "before"
	after  era = "after"
)

type (
	request = mcp.CallToolRequest
	result  = mcp.CallToolResult
)

func text(format string, args ...any) *result {
	return &result{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}
}

func question(message string) *mcp.ElicitParams {
	return &mcp.ElicitParams{Message: message, RequestedSchema: &jsonschema.Schema{
		Type: "object", Properties: map[string]*jsonschema.Schema{"answer": {Type: "string"}},
	}}
}

// work never ends before the upgrade. After it, it says what it knows of its call.
func (e era) work(ctx context.Context, req *request) (*result, error) {
	if e == after {
		caller := taskserver.CallerFrom(ctx)
		return text("%s for %s %v %s", req.Params.Arguments, caller.UserID, caller.Scopes, caller.Value), nil
	}
	err := req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
		ProgressToken: req.Params.GetProgressToken(), Message: underWay, Progress: 1.5, Total: 4,
	})
	<-ctx.Done()
	return nil, errors.Join(err, ctx.Err())
}

const underWay = `It's "under way" ✓`

// interview says in which era each step ran and each answer was given.
func (e era) interview(ctx context.Context, req *request) (*result, error) {
	var story []string
	for _, name := range []string{"first", "second"} {
		ran, err := taskserver.Step(ctx, name, func(context.Context, string) (era, error) { return e, nil })
		if err != nil {
			return nil, err
		}
		answer, err := req.Session.Elicit(ctx, question(name))
		if err != nil {
			return nil, err
		}
		story = append(story, fmt.Sprintf("%s ran %s, answered %s", name, ran, answer.Content["answer"]))
	}
	return text("%s", strings.Join(story, "; ")), nil
}

func ask(ctx context.Context, req *request) (*result, error) {
	answer, err := req.Session.Elicit(ctx, question("only"))
	if err != nil {
		return nil, err
	}
	return text("answered %s", answer.Content["answer"]), nil
}

func (e era) park(_ context.Context, req *request) (*result, error) {
	if answer, ok := req.Params.InputResponses["mine"].(*mcp.ElicitResult); ok {
		return text("parked %s, answered %s", req.Params.RequestState, answer.Content["answer"]), nil
	}
	return &result{InputRequests: mcp.InputRequestMap{"mine": question("only")}, RequestState: string(e)}, nil
}

func handOff(ctx context.Context, _ *request) (*result, error) {
	return nil, taskserver.HandOff(ctx, func(context.Context, string, string) error { return nil })
}

func (e era) end(_ context.Context, req *request) (*result, error) {
	how := gjson.GetBytes(req.Params.Arguments, "how").Str
	if how == "failure" {
		return nil, &jsonrpc.Error{Code: 4242, Message: "failed " + string(e)}
	}
	res := text("ended %s", e)
	res.IsError = how == "error"
	return res, nil
}

// serve returns the URL of a server that runs until the test ends. A bearer token
// is a user's ID.
func (e era) serve(t *testing.T, store taskstore.TaskStore) string {
	tasks := taskserver.New(service, store, &taskserver.Options{
		Lease: 2 * time.Second, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Identify: func(r *http.Request) taskserver.Caller {
			return taskserver.Caller{UserID: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), Scopes: []string{"scope"}, Value: string(e)}
		},
	})
	server := mcp.NewServer(&mcp.Implementation{Name: service, Version: string(e)}, nil)
	add := func(name string, h mcp.ToolHandler, opts taskserver.ToolOptions) {
		taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: name, InputSchema: &jsonschema.Schema{Type: "object"}}, h, &opts)
	}
	add("work", e.work, taskserver.ToolOptions{Rerunnable: true})
	add("work_alone", e.work, taskserver.ToolOptions{Rerunnable: true, Concurrency: 1})
	add("work_once", e.work, taskserver.ToolOptions{})
	add("interview", e.interview, taskserver.ToolOptions{Rerunnable: true})
	add("ask", ask, taskserver.ToolOptions{Rerunnable: true})
	add("park", e.park, taskserver.ToolOptions{})
	add("hand_off", handOff, taskserver.ToolOptions{})
	add("end", e.end, taskserver.ToolOptions{})
	must.Succeed(t, tasks.Start(t.Context()))
	web := httptest.NewServer(tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(func() {
		must.Succeed(t, tasks.Shutdown(t.Context())) // the context has ended, so no tool is waited for
		web.CloseClientConnections()
		web.Close()
	})
	return web.URL
}

// legacySession returns a way to send requests on protocol 2025-11-25.
func legacySession(t *testing.T, c testrig.Client) func(method, params string) gjson.Result {
	header := http.Header{"Mcp-Protocol-Version": {"2025-11-25"}}
	send := func(method, params string) gjson.Result {
		ctx, cancel := context.WithTimeout(t.Context(), testrig.Patience)
		defer cancel()
		resp, err := c.Post(ctx, header, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%[1]q,"method":%[1]q,"params":%s}`, method, params))
		must.Succeed(t, err)
		defer resp.Body.Close()
		m, err := testrig.NewStream(resp).Response()
		if err != nil || m.Code() != 0 {
			t.Fatalf("%s: %v %s", method, err, m.Raw)
		}
		if method == "initialize" {
			header.Set("Mcp-Session-Id", resp.Header.Get("Mcp-Session-Id"))
		}
		return m.Get("result")
	}
	send("initialize", `{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"old","version":"1"}}`)
	return send
}
