package taskclient_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/taskclient"
)

func counting(asked *atomic.Int32) elicitFunc {
	return func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		asked.Add(1)
		return clientrig.Accept(ctx, req)
	}
}

// askUntil makes the task stay in a state until it has had n updates.
func (s *script) askUntil(n int, asking string) *script {
	s.steps["tasks/get"] = []step{func(*request) (string, error) {
		if len(s.requests("tasks/update")) < n {
			return asking, nil
		}
		return completed, nil
	}}
	return s
}

func TestEachKindOfQuestionReachesItsHandler(t *testing.T) {
	t.Parallel()
	s := extension(t, nil).askUntil(3, state("input_required", `"inputRequests":{
		"e":{"method":"elicitation/create","params":{"message":"ok?"}},
		"s":{"method":"sampling/createMessage","params":{"maxTokens":1,"messages":[]}},
		"r":{"method":"roots/list"}}`))
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ElicitationHandler: clientrig.Accept,
		CreateMessageHandler: func(context.Context, *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
			return &mcp.CreateMessageResult{Role: "assistant", Model: "m", Content: &mcp.TextContent{Text: "hi"}}, nil
		},
	})
	session := connect(t, client, s.overHTTP(), nil)
	var throughMiddleware atomic.Int32
	client.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			throughMiddleware.Add(1)
			return next(ctx, method, req)
		}
	})
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))

	answered := 0
	for _, update := range s.requests("tasks/update") {
		for key, field := range map[string]string{"e": "action", "s": "model", "r": "roots"} {
			if update.field("inputResponses", key, field) != nil {
				answered++
			}
		}
	}
	if answered != 3 || throughMiddleware.Load() != 3 {
		t.Errorf("%d answers, %d through the middleware; want 3 and 3", answered, throughMiddleware.Load())
	}
}

func TestServerThatKeepsAskingIsAnError(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		s := extension(t, steps{"tasks/get": {say(asking("q"))}})
		session := connect(t, newClient(counting(&asked)), s.inMemory(), &taskclient.Options{RequestTimeout: 10 * time.Millisecond})
		_, err := session.CallTool(clientrig.Context(t), tool("job"))
		if wantHandle(t, err, taskclient.ErrUnanswered); !strings.Contains(err.Error(), "still asks") || asked.Load() != 1 {
			t.Errorf("got %v after %d questions, want one question and an error that says so", err, asked.Load())
		}
	})
}

func TestLostAnswerIsResentWithoutAskingAgain(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	s := extension(t, steps{"tasks/update": {dropConnection, say(`{}`)}}).askUntil(2, asking("q"))
	wantText(t, "done")(connect(t, newClient(counting(&asked)), s.overHTTP(), nil).CallTool(clientrig.Context(t), tool("job")))
	if asked.Load() != 1 {
		t.Errorf("asked %d times", asked.Load())
	}
}

func TestUnansweredQuestionLeavesTheTaskRunning(t *testing.T) {
	t.Parallel()
	errBusy := errors.New("nobody is at the desk")
	for name, c := range map[string]struct {
		elicit elicitFunc
		steps  steps
		want   string
	}{
		"no handler":     {nil, nil, "does not support elicitation"},
		"handler fails":  {func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) { return nil, errBusy }, nil, errBusy.Error()},
		"answer refused": {clientrig.Accept, steps{"tasks/update": {refuse(jsonrpc.CodeInvalidParams, "against the schema")}}, "against the schema"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := extension(t, c.steps).askUntil(2, asking("q"))
			_, err := connect(t, newClient(c.elicit), s.overHTTP(), nil).CallTool(clientrig.Context(t), tool("job"))
			if wantHandle(t, err, taskclient.ErrUnanswered); !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want it to say %q", err, c.want)
			}
			s.wantCount("tasks/cancel", 0)
		})
	}
}

func TestCancelWhileAQuestionIsOpen(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(clientrig.Context(t))
	defer cancel()
	ended := make(chan struct{})
	s := extension(t, steps{"tasks/get": {say(asking("q"))}})
	session := connect(t, newClient(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		cancel()
		<-ctx.Done()
		defer close(ended)
		return clientrig.Accept(ctx, req)
	}), s.overHTTP(), nil)
	_, err := session.CallTool(ctx, tool("job"))
	wantHandle(t, err, context.Canceled)
	clientrig.Receive(t, ended)
	session.Close()
	s.wantCount("tasks/cancel", 1)
	s.wantCount("tasks/update", 0)
}

func TestWithdrawnQuestionEndsItsHandler(t *testing.T) {
	t.Parallel()
	ended := make(chan struct{})
	s := extension(t, steps{"tasks/get": {say(asking("q")), say(working), func(*request) (string, error) {
		clientrig.Receive(t, ended)
		return completed, nil
	}}})
	session := connect(t, newClient(func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		defer close(ended)
		<-ctx.Done()
		return nil, ctx.Err()
	}), s.overHTTP(), nil)
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))
	s.wantCount("tasks/update", 0)
}

func TestTwoWaitersAskOnce(t *testing.T) {
	t.Parallel()
	var (
		asked       atomic.Int32
		seen, waits sync.WaitGroup
	)
	seen.Add(2)
	s := extension(t, nil).askUntil(1, asking("q"))
	session := connect(t, newClient(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		seen.Wait()
		return counting(&asked)(ctx, req)
	}), s.overHTTP(), nil)
	for range 2 {
		first := sync.OnceFunc(seen.Done)
		waits.Go(func() {
			opts := &taskclient.CallOptions{OnProgress: func(*taskclient.Task) { first() }}
			if _, err := session.Wait(clientrig.Context(t), taskclient.Handle{TaskID: "t1"}, opts); err != nil {
				t.Error(err)
			}
		})
	}
	if waits.Wait(); asked.Load() != 1 {
		t.Errorf("asked %d times", asked.Load())
	}
}

func TestHandlerMayCallTools(t *testing.T) {
	t.Parallel()
	inline := `{"resultType":"input_required","inputRequests":{"q":{"method":"elicitation/create","params":{"message":"ok?"}}}}`
	s := extension(t, steps{"tools/call": {say(inline), say(created)}})
	session := connect(t, newClient(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		if res, err := req.Session.CallTool(ctx, tool("job")); clientrig.Text(res) != "done" {
			t.Errorf("the inner call gave %q, %v", clientrig.Text(res), err)
		}
		return clientrig.Accept(ctx, req)
	}), s.overHTTP(), nil)
	task, err := session.Start(clientrig.Context(t), tool("job"))
	if err != nil || task.Status != taskclient.Working {
		t.Errorf("got %+v, %v; want a working task", task, err)
	}
}

func TestOnlyPatternsThatGoCompilesAreChecked(t *testing.T) {
	t.Parallel()
	for pattern, want := range map[string]error{`^(?!no)`: nil, `^no$`: taskclient.ErrUnanswered} {
		s := extension(t, nil).askUntil(1, state("input_required", `"inputRequests":{"q":{"method":"elicitation/create","params":{"message":"ok?",
			"requestedSchema":{"type":"object","properties":{"answer":{"type":"string","pattern":"`+pattern+`"}}}}}}`))
		if _, err := s.connect(nil).CallTool(clientrig.Context(t), tool("job")); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", pattern, err, want)
		}
	}
}
