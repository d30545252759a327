package taskserver_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

// aroundToolCalls makes middleware that leaves other methods alone.
func aroundToolCalls(wrap func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error)) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if method != "tools/call" {
				return next(ctx, method, req)
			}
			return wrap(ctx, func(ctx context.Context) (mcp.Result, error) { return next(ctx, method, req) })
		}
	}
}

var redactSecrets = aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
	res, err := next(ctx)
	if result, ok := res.(*mcp.CallToolResult); ok && err == nil && len(result.Content) > 0 {
		return text(strings.ReplaceAll(result.Content[0].(*mcp.TextContent).Text, "secret", "***")), nil
	}
	return res, err
})

const middlewareTimeout = 500 * time.Millisecond

// timeoutKey holds the channel that the "select" middleware has in place of a timer. The tool
// itself closes it, so that load on the machine cannot make it time out sooner.
type timeoutKey struct{}

// overrunning makes the "select" middleware time out, and then runs f.
func overrunning(f toolFunc) toolFunc {
	return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if timeout, ok := ctx.Value(timeoutKey{}).(chan struct{}); ok {
			close(timeout)
		}
		return f(ctx, req)
	}
}

// timeoutMiddleware is the two ways in which hosts write one.
var timeoutMiddleware = map[string]mcp.Middleware{
	"deadline": aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
		ctx, cancel := context.WithTimeout(ctx, middlewareTimeout)
		defer cancel()
		res, err := next(ctx)
		if ctx.Err() != nil {
			return nil, errors.New("timed out")
		}
		return res, err
	}),
	"select": aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
		var res mcp.Result
		done, timeout := make(chan error, 1), make(chan struct{})
		go func() {
			var err error
			res, err = next(context.WithValue(ctx, timeoutKey{}, timeout))
			done <- err
		}()
		select {
		case err := <-done:
			return res, err
		case <-timeout:
			return nil, errors.New("timed out")
		}
	}),
}

func TestMiddlewareRedactsButDoesNotTimeOutATask(t *testing.T) {
	slow := overrunning(func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(2 * middlewareTimeout):
		}
		if _, has := ctx.Deadline(); has {
			return nil, errors.New("the context has a deadline")
		}
		return text("the secret"), nil
	})
	resumed := func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if req.Params.RequestState == "" {
			return &mcp.CallToolResult{RequestState: "again"}, nil
		}
		return slow(ctx, req)
	}
	type setup struct {
		timeout mcp.Middleware
		added   string
	}
	cases := map[string]setup{}
	for kind, timeout := range timeoutMiddleware {
		for _, added := range []string{"before the tools", "after the tools", "after Start", "after a request"} {
			cases[kind+", "+added] = setup{timeout, added}
		}
	}
	eachOnFakeClock(t, cases, func(t *testing.T, c setup) {
		h := newHost(t, nil, taskserver.Options{})
		addAt := func(now string) {
			if now == c.added {
				h.server.AddReceivingMiddleware(redactSecrets, c.timeout)
			}
		}
		addAt("before the tools")
		h.tool("eager", nil, slow).tool("resumed", nil, resumed).tool("lazy", afterAnHour, slow)
		addAt("after the tools")
		alice := h.serveInMemory().as("alice")
		addAt("after Start")
		alice.Result(t, "tools/list", nil)
		addAt("after a request")
		for _, tool := range []string{"eager", "resumed", "lazy"} {
			id := alice.Start(t, tool, nil)
			if got, outcome := alice.Text(t, id), string(h.stored(id).Outcome); got != "the ***" || strings.Contains(outcome, "secret") {
				t.Errorf("%s: the result is %q, and %s is stored", tool, got, outcome)
			}
		}
	})
}

func TestSendingMiddlewareRedactsProgressWheneverItWasAdded(t *testing.T) {
	t.Parallel()
	redact := func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			p, ok := req.GetParams().(*mcp.ProgressNotificationParams)
			switch {
			case !ok:
			case p.Message == "dropped":
				return nil, nil
			default:
				changed := *p
				changed.Message = strings.ReplaceAll(p.Message, "secret", "***")
				req = &mcp.ServerRequest[mcp.Params]{Session: req.GetSession().(*mcp.ServerSession), Params: &changed}
			}
			return next(ctx, method, req)
		}
	}
	for _, before := range []bool{true, false} {
		h := newHost(t, nil, taskserver.Options{})
		if before {
			h.server.AddSendingMiddleware(redact)
		}
		h.tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			for _, message := range []string{"the secret", "dropped"} {
				if err := req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Message: message}); err != nil {
					return nil, err
				}
			}
			return askBlocking(ctx, req)
		})
		if !before {
			h.server.AddSendingMiddleware(redact)
		}
		alice := h.serve(nil).as("alice")
		if task := alice.Await(t, alice.Start(t, "work", nil), "input_required"); task.Get("statusMessage").Str != "the ***" {
			t.Errorf("added before the tools: %t; got %s", before, task.Raw)
		}
	}
}

func TestMiddlewareTimesOutACallThatIsNoTask(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		tool := newGatedTool()
		for kind, timeout := range timeoutMiddleware {
			h := newHost(t, nil, taskserver.Options{}).tool("work", nil, overrunning(tool.run))
			h.server.AddReceivingMiddleware(timeout)
			if m := withoutTasks(h.serveInMemory().as("alice")).Send(t, "tools/call", callTo("work")); m.Get("error.message").Str != "timed out" {
				t.Errorf("%s: got %s", kind, m.Raw)
			}
			_ = receive(t, tool.stopped)
		}
	})
}

func TestMiddlewareSeesEveryRequestAndRun(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var seen []string
	h := newHost(t, nil, taskserver.Options{}).tool("ask", nil, askParked)
	h.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			mu.Lock()
			if method != "subscriptions/listen" {
				seen = append(seen, method+" by "+taskserver.CallerFrom(ctx).UserID)
			}
			mu.Unlock()
			return next(ctx, method, req)
		}
	})
	alice := h.serve(nil).as("alice")
	id := alice.Start(t, "ask", nil)
	alice.Answer(t, id, object{"answer": "yes"})
	alice.Text(t, id)
	alice.Get(t, id)
	alice.Cancel(t, id)
	mu.Lock()
	defer mu.Unlock()
	want := []string{"tools/call by alice", "tasks/update by alice", "tools/call by alice", "tasks/get by alice", "tasks/cancel by alice"}
	if !slices.Equal(seen, want) {
		t.Errorf("the middleware saw %q, want %q", seen, want)
	}
}

func TestRefusedCallMakesNoTask(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{})
	taskserver.AddTool(h.tasks, h.server, &mcp.Tool{Name: "typed"}, func(context.Context, *mcp.CallToolRequest, struct{ Needed int }) (*mcp.CallToolResult, any, error) {
		return text("done"), nil, nil
	}, nil)
	h.server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
		if taskserver.CallerFrom(ctx).UserID == "bob" {
			return nil, errors.New("forbidden")
		}
		return next(ctx)
	}))
	h.serve(nil)
	if m := h.as("bob").Send(t, "tools/call", object{"name": "typed", "arguments": object{"Needed": 1}}); m.Get("error.message").Str != "forbidden" {
		t.Errorf("refused by the host: got %s", m.Raw)
	}
	if m := h.as("alice").Send(t, "tools/call", callTo("typed")); !m.Get("result.isError").Bool() {
		t.Errorf("refused by the schema: got %s", m.Raw)
	}
	if tasks := allStored(t, h.store); len(tasks) > 0 {
		t.Errorf("%d tasks were made", len(tasks))
	}
}

func TestHandlerKeepsTheRequestsValuesAndOutlivesIt(t *testing.T) {
	t.Parallel()
	type traceKey struct{}
	tool := newGatedTool()
	h := newHost(t, nil, taskserver.Options{}).tool("work", nil, tool.run)
	h.server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
		ctx, cancel := context.WithCancel(context.WithValue(ctx, traceKey{}, "trace"))
		cancel()
		return next(ctx)
	}))
	alice := h.serve(nil).as("alice")
	id := alice.Start(t, "work", nil)
	ctx := receive(t, tool.started)
	alice.Get(t, id)
	if ctx.Err() != nil || ctx.Value(traceKey{}) != "trace" || taskserver.TaskID(ctx) != id {
		t.Errorf("the context has error %v, value %v and task %q", ctx.Err(), ctx.Value(traceKey{}), taskserver.TaskID(ctx))
	}
	tool.finishesOnce(t, alice, id)
}

func TestHandlerReachedAfterMiddlewareGaveUpHoldsNothing(t *testing.T) {
	t.Parallel()
	late, tool := make(chan func(), 1), newGatedTool()
	h := newHost(t, nil, taskserver.Options{MaxRunning: 1}).tool("lazy", &taskserver.ToolOptions{After: time.Hour}, tool.run).tool("work", nil, saysDone)
	h.server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
		if taskserver.CallerFrom(ctx).UserID != "bob" {
			return next(ctx)
		}
		late <- func() { <-ctx.Done(); _, _ = next(ctx) }
		return nil, errors.New("timed out")
	}))
	h.serve(nil).as("bob").Send(t, "tools/call", callTo("lazy"))
	receive(t, late)()
	wantText(t, h.as("alice"), h.as("alice").Start(t, "work", nil), "done")
	if tool.runs.Load() > 0 {
		t.Error("the tool ran for a call that had ended")
	}
}
