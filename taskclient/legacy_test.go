package taskclient_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

func TestLegacyAsksForATaskOnlyWhereAllowed(t *testing.T) {
	t.Parallel()
	noTasks := say(`{"protocolVersion":"2025-11-25","serverInfo":{"name":"s"},"capabilities":{"tasks":{"list":{}}}}`)
	secondPage := []step{say(`{"tools":[],"nextCursor":"2"}`), say(toolList)}
	for name, c := range map[string]struct {
		tool  string
		steps steps
		want  bool
	}{
		"required":       {"job", steps{}, true},
		"optional":       {"once", steps{}, true},
		"on a last page": {"job", steps{"tools/list": secondPage}, true},
		"forbidden":      {"plain", steps{}, false},
		"unlisted":       {"hidden", steps{}, false},
		"no capability":  {"job", steps{"initialize": {noTasks}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.steps["tools/call"] = []step{say(doneResult)}
			s := legacy(t, c.steps)
			wantText(t, "done")(s.connect(nil).CallTool(clientrig.Context(t), tool(c.tool)))
			if got := s.requests("tools/call")[0].field("task") != nil; got != c.want {
				t.Errorf("asked for a task: %v, want %v", got, c.want)
			}
		})
	}
}

func TestLegacyLearnsThatAToolChanged(t *testing.T) {
	t.Parallel()
	s := legacy(t, steps{
		"tools/list": {say(`{"tools":[]}`), say(toolList)},
		"tools/call": {refuse(jsonrpc.CodeMethodNotFound, "requires a task"), say(`{"task":` + working + `}`)},
	})
	session := s.connect(nil)
	if _, err := session.CallTool(clientrig.Context(t), tool("job")); err == nil {
		t.Fatal("the refused call succeeded")
	}
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))
}

func TestLegacyToolErrorIsAResult(t *testing.T) {
	t.Parallel()
	s := legacy(t, steps{
		"tasks/get":    {say(state("failed"))},
		"tasks/result": {say(`{"isError":true,"content":[{"type":"text","text":"no"}],"_meta":{"` + wire.MetaRelatedTask + `":{"taskId":"t1"}}}`)},
	})
	got, err := s.connect(nil).CallTool(clientrig.Context(t), tool("job"))
	want := &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: "no"}}}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(mcp.CallToolResult{})); err != nil || diff != "" {
		t.Errorf("error %v; result (-want +got):\n%s", err, diff)
	}
}

func TestLegacyProtocolErrorIsAFailure(t *testing.T) {
	t.Parallel()
	for _, code := range []int64{jsonrpc.CodeInvalidParams, jsonrpc.CodeInternalError} {
		s := legacy(t, steps{"tasks/get": {say(state("failed"))}, "tasks/result": {refuse(code, "broken")}})
		_, err := s.connect(nil).CallTool(clientrig.Context(t), tool("job"))
		if wantHandle(t, err, taskclient.ErrFailed); !errors.Is(err, &jsonrpc.Error{Code: code}) {
			t.Errorf("got %v, want code %d", err, code)
		}
		s.wantCount("tasks/result", 1)
	}
}

func TestLegacyStatusNotificationSavesAPoll(t *testing.T) {
	t.Parallel()
	s := legacy(t, steps{"tools/call": {say(`{"task":` + slowly(working) + `}`)}})
	session := connect(t, newClient(nil), s.inMemory(), nil)
	wantText(t, "done")(session.Call(clientrig.Context(t), tool("job"), &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) {
		if !task.Done() {
			s.requests("tools/call")[0].notify(wire.NotifyLegacyStatus, state("completed"))
		}
	}}))
	s.wantCount("tasks/get", 0)
}

func TestLegacyServerThatNeverAsksIsAnError(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := legacy(t, steps{
			"tasks/get":    {say(state("input_required"))},
			"tasks/result": {refuse(jsonrpc.CodeInvalidRequest, "cannot ask on this connection")},
		})
		session := connect(t, newClient(nil), s.inMemory(), &taskclient.Options{RequestTimeout: 10 * time.Millisecond})
		_, err := session.CallTool(clientrig.Context(t), tool("job"))
		if wantHandle(t, err, taskclient.ErrUnanswered); !strings.Contains(err.Error(), "cannot ask on this connection") {
			t.Errorf("%v lacks the server's reason", err)
		}
	})
}

func TestLegacyCancelTellsFinishedFromMissing(t *testing.T) {
	t.Parallel()
	no := refuse(jsonrpc.CodeInvalidParams, "no")
	session := legacy(t, steps{"tasks/cancel": {no}, "tasks/get": {say(state("completed")), no}}).connect(nil)
	t1 := taskclient.Handle{TaskID: "t1"}
	if err := session.Cancel(clientrig.Context(t), t1); err != nil {
		t.Errorf("cancelling a finished task: %v", err)
	}
	wantHandle(t, session.Cancel(clientrig.Context(t), t1), taskclient.ErrNotFound)
	wantHandle(t, session.Answer(clientrig.Context(t), t1, nil), errors.ErrUnsupported)
}

func TestList(t *testing.T) {
	t.Parallel()
	list := func(s *script) (got []string, err error) {
		for task, err := range s.connect(nil).List(clientrig.Context(t)) {
			if err != nil {
				return got, err
			}
			got = append(got, task.Handle.TaskID+" "+string(task.Status))
		}
		return got, nil
	}
	s := legacy(t, steps{
		"initialize": {say(`{"protocolVersion":"2025-11-25","serverInfo":{"name":"s"},"capabilities":{"tasks":{"list":{},"requests":{"tools":{"call":{}}}}}}`)},
		"tasks/list": {say(`{"tasks":[` + working + `],"nextCursor":"2"}`), say(`{"tasks":[{"taskId":"t2","status":"failed"}],"nextCursor":"2"}`)},
	})
	if got, err := list(s); err != nil || !cmp.Equal(got, []string{"t1 working", "t2 failed"}) || s.requests("tasks/list")[1].field("cursor") != "2" {
		t.Errorf("got %q, %v", got, err)
	}
	for name, newScript := range generations {
		if _, err := list(newScript(t, nil)); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s with no list: got %v, want ErrUnsupported", name, err)
		}
	}
}

// askingScript is a server whose task ends at the first reply to its question. With
// resends, it sends the question again for each tasks/result.
func askingScript(t *testing.T, resends bool) *script {
	s := legacy(t, nil)
	s.steps["tasks/get"] = []step{func(*request) (string, error) {
		if len(s.replies) > 0 {
			return state("completed"), nil
		}
		return state("input_required"), nil
	}}
	s.steps["tasks/result"] = []step{func(r *request) (string, error) {
		if len(s.replies) > 0 {
			return doneResult, nil
		}
		if resends || len(s.requests("tasks/result")) == 1 {
			r.send(&jsonrpc.Request{ID: r.id, Method: wire.MethodElicit, Params: json.RawMessage(`{"message":"ok?","_meta":{"` + wire.MetaRelatedTask + `":{"taskId":"t1"}}}`)})
		}
		return hang(r)
	}}
	return s
}

func TestLegacyQuestionOutlastsItsCaller(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		resends bool
		want    error
	}{
		"deadline":                   {false, context.DeadlineExceeded},
		"deadline, and sent again":   {true, context.DeadlineExceeded},
		"handler fails":              {false, taskclient.ErrUnanswered},
		"handler fails, and resends": {true, taskclient.ErrUnanswered},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var asked atomic.Int32
				s := askingScript(t, c.resends)
				session := connect(t, newClient(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
					if asked.Add(1) > 1 {
						time.Sleep(5 * time.Second)
						return clientrig.Accept(ctx, req)
					}
					if errors.Is(c.want, context.DeadlineExceeded) {
						<-ctx.Done()
					}
					return nil, errors.New("away")
				}), s.inMemory(), nil)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err := session.CallTool(ctx, tool("job"))
				handle := wantHandle(t, err, c.want)
				if time.Sleep(time.Hour); len(s.replies) > 0 {
					t.Fatalf("the server got the reply %+v", <-s.replies)
				}
				wantText(t, "done")(session.Wait(clientrig.Context(t), handle, nil))
				if reply := <-s.replies; reply.Error != nil || asked.Load() != 2 {
					t.Errorf("the server got %+v after %d questions, want the answer after 2", reply, asked.Load())
				}
			})
		})
	}
}

func TestClosingSendsNoErrorForALegacyQuestion(t *testing.T) {
	t.Parallel()
	s, asked := askingScript(t, false), make(chan struct{})
	session := connect(t, newClient(func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		close(asked)
		<-ctx.Done()
		return nil, ctx.Err()
	}), s.overHTTP(), nil)
	closed := make(chan error)
	go func() {
		clientrig.Receive(t, asked)
		closed <- session.Close()
	}()
	_, err := session.CallTool(clientrig.Context(t), tool("job"))
	wantHandle(t, err, mcp.ErrConnectionClosed)
	if must.Succeed(t, <-closed); len(s.replies) > 0 {
		t.Errorf("the server got the reply %+v", <-s.replies)
	}
}
