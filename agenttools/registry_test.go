package agenttools_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskclient"
)

func newRegistry(t *testing.T, opts *agenttools.RegistryOptions) *agenttools.Registry {
	r := agenttools.NewRegistry(opts)
	t.Cleanup(func() { r.Close() })
	return r
}

type sum struct {
	A int64 `json:"a"`
	B int64 `json:"b,omitempty"`
}

var arithmetic = agenttools.Funcs{
	agenttools.Func(&mcp.Tool{Name: "add"}, func(_ context.Context, in sum) (map[string]int64, error) {
		if in.A < 0 {
			return nil, errors.New("a is negative")
		}
		return map[string]int64{"sum": in.A + in.B}, nil
	}),
	agenttools.Func(&mcp.Tool{Name: "whoami"}, func(ctx context.Context, _ struct{}) (string, error) {
		return ctx.Value(tokenKey{}).(string), nil
	}),
}

func TestRegistryCombinesServersAndFunctions(t *testing.T) {
	ctx := begin(t)
	r := newRegistry(t, nil)
	r.Add("web", inMemory(newServer(nil, "search"), nil), nil)
	r.Add("local", arithmetic, nil)
	equal(t, r.Connect(ctx), nil)
	equal(t, names(list(t, ctx, r)), "add whoami search")
	equal(t, text(t, ctx, r, "search", ""), "search {}")
	equal(t, text(t, ctx, r, "add", `{"a":9007199254740993,"b":2}`), `{"sum":9007199254740995}`)
	equal(t, text(t, ctx, r, "add", `{"a":-1}`), "Error: a is negative")
	contains(t, text(t, ctx, r, "add", `{"b":1}`), "Error: invalid arguments", `"a"`)
	equal(t, text(t, as(ctx, "caller"), r, "whoami", ""), "caller")
	prompt, err := r.Prompt(ctx)
	equal(t, err, nil)
	equal(t, prompt, "## Tools: local\n\n## Tools: web")

	r.Add("wiki", inMemory(newServer(nil, "search"), nil), nil)
	failsWith(t, r.Connect(ctx), `in the Options of "wiki", write Rename: map[string]string{"search": "search_2"} or Prefix: "wiki_"`)
	r.Close()
	equal(t, errors.Is(r.Connect(ctx), agenttools.ErrClosed), true)
}

func TestCallToolReachesFunctions(t *testing.T) {
	ctx := begin(t)
	c := open(t, arithmetic, nil)
	res, err := c.CallTool(ctx, &mcp.CallToolParams{Name: "add", Arguments: sum{1, 2}}, nil)
	must.Succeed(t, err)
	equal(t, agenttools.Text(res), `{"sum":3}`)
	res, err = c.CallTool(as(ctx, "caller"), &mcp.CallToolParams{Name: "whoami"}, nil)
	must.Succeed(t, err)
	equal(t, agenttools.Text(res), "caller")
	_, err = c.CallTool(ctx, &mcp.CallToolParams{Name: "subtract"}, nil)
	failsWith(t, err, `unknown tool "subtract"`)
}

func TestRegistryCarriesOnWithoutAFailedServer(t *testing.T) {
	ctx := begin(t)
	build := func(opts *agenttools.RegistryOptions) *agenttools.Registry {
		r, down := newRegistry(t, opts), true
		r.Add("good", inMemory(newServer(nil, "a"), nil), nil)
		r.Add("flaky", agenttools.TransportFunc(func(ctx context.Context) (mcp.Transport, error) {
			if down {
				down = false
				return nil, errors.New("down")
			}
			return inMemory(newServer(nil, "b"), nil)(ctx)
		}), nil)
		return r
	}
	failsWith(t, build(nil).Connect(ctx), `MCP server "flaky": down`)

	var failed string
	report := func(e *agenttools.ServerError) { failed += e.Server }
	resting := build(&agenttools.RegistryOptions{OnFailure: report, RetryAfter: time.Hour})
	equal(t, names(list(t, ctx, resting)), "a")
	equal(t, names(list(t, ctx, resting)), "a")
	equal(t, failed, "flaky")

	retrying := build(&agenttools.RegistryOptions{OnFailure: report, RetryAfter: -1})
	equal(t, names(list(t, ctx, retrying)), "a")
	equal(t, names(list(t, ctx, retrying)), "b a")
	retrying.Add("misspelt", arithmetic, &agenttools.Options{Select: []string{"ad"}})
	failsWith(t, retrying.Connect(ctx), `names "ad"`)
}

func TestRegistryIsServedAgain(t *testing.T) {
	ctx := begin(t)
	progressed := make(chan string, 8)
	person := &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		equal(t, clientrig.Receive(t, progressed), "built")
		return fixture.Person().ElicitationHandler(ctx, req)
	}}
	r := newRegistry(t, nil)
	r.Add("ci", &agenttools.HTTP{URL: fixture.NewServer(t).URL}, &agenttools.Options{Select: []string{"deploy", "chart.draw"}, Client: person})
	r.Add("one", inMemory(newServer(nil, "rm"), nil), &agenttools.Options{Approval: agenttools.Approval{Destructive: true}})
	r.Add("two", inMemory(newServer(nil, "rm"), nil), nil)
	r.Add("local", arithmetic[:1], &agenttools.Options{Prefix: "math_"})
	gateway := newServer(nil)
	equal(t, r.AddTo(ctx, gateway), nil)

	c := open(t, inMemory(gateway, nil), &agenttools.Options{Client: &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) { progressed <- req.Params.Message },
	}})
	equal(t, names(list(t, ctx, c)), "ci_chart_draw ci_deploy math_add one_rm two_rm")
	equal(t, text(t, ctx, c, "math_add", `{"a":1,"b":2}`), `{"sum":3}`)
	equal(t, text(t, ctx, c, "two_rm", ""), "rm {}")
	equal(t, call(t, ctx, c, "one_rm", "").IsError, true)
	contains(t, text(t, ctx, c, "ci_chart_draw", ""), "image/png", "9007199254740995")
	equal(t, c.WithSession(ctx, func(ctx context.Context, session *mcp.ClientSession) error {
		res, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "ci_deploy", Meta: mcp.Meta{"progressToken": "p"}})
		if err == nil {
			equal(t, agenttools.Text(res), "deployed to eu")
		}
		return err
	}), nil)
}

func TestProgressWithOnlyAMessageIsServedAgain(t *testing.T) {
	ctx := begin(t)
	heard, server := make(chan string, 8), newServer(nil)
	server.AddTool(&mcp.Tool{Name: "build", InputSchema: anyObject}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		for _, message := range []string{"fetching", "linking"} {
			equal(t, req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Message: message}), nil)
			equal(t, clientrig.Receive(t, heard), message)
		}
		return clientrig.Result("built"), nil
	})
	r, gateway := newRegistry(t, nil), newServer(nil)
	r.Add("ci", inMemory(server, nil), nil)
	equal(t, r.AddTo(ctx, gateway), nil)
	c := open(t, inMemory(gateway, nil), &agenttools.Options{
		OnProgress: func(_ context.Context, _ *agenttools.Tool, task *taskclient.Task) { heard <- task.Message },
	})
	equal(t, text(t, ctx, c, "ci_build", ""), "built")
}
