package taskclient_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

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
			wantText(t, "done")(s.connect(nil).CallTool(testContext(t), tool(c.tool)))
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
	if _, err := session.CallTool(testContext(t), tool("job")); err == nil {
		t.Fatal("the refused call succeeded")
	}
	wantText(t, "done")(session.CallTool(testContext(t), tool("job")))
}

func TestLegacyToolErrorIsAResult(t *testing.T) {
	t.Parallel()
	s := legacy(t, steps{
		"tasks/get":    {say(state("failed"))},
		"tasks/result": {say(`{"isError":true,"content":[{"type":"text","text":"no"}],"_meta":{"` + wire.MetaRelatedTask + `":{"taskId":"t1"}}}`)},
	})
	got, err := s.connect(nil).CallTool(testContext(t), tool("job"))
	want := &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: "no"}}}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(mcp.CallToolResult{})); err != nil || diff != "" {
		t.Errorf("error %v; result (-want +got):\n%s", err, diff)
	}
}

func TestLegacyProtocolErrorIsAFailure(t *testing.T) {
	t.Parallel()
	for _, code := range []int64{jsonrpc.CodeInvalidParams, jsonrpc.CodeInternalError} {
		s := legacy(t, steps{"tasks/get": {say(state("failed"))}, "tasks/result": {refuse(code, "broken")}})
		_, err := s.connect(nil).CallTool(testContext(t), tool("job"))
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
	wantText(t, "done")(session.Call(testContext(t), tool("job"), &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) {
		if !task.Done() {
			s.requests("tools/call")[0].notify(wire.NotifyLegacyStatus, state("completed"))
		}
	}}))
	s.wantCount("tasks/get", 0)
}

func TestLegacyServerThatNeverAsksIsAnError(t *testing.T) {
	t.Parallel()
	s := legacy(t, steps{
		"tasks/get":    {say(state("input_required"))},
		"tasks/result": {refuse(jsonrpc.CodeInvalidRequest, "cannot ask on this connection")},
	})
	_, err := s.connect(&taskclient.Options{RequestTimeout: time.Second}).CallTool(testContext(t), tool("job"))
	if wantHandle(t, err, taskclient.ErrUnanswered); !strings.Contains(err.Error(), "cannot ask on this connection") {
		t.Errorf("%v lacks the server's reason", err)
	}
}

func TestLegacyCancelTellsFinishedFromMissing(t *testing.T) {
	t.Parallel()
	no := refuse(jsonrpc.CodeInvalidParams, "no")
	session := legacy(t, steps{"tasks/cancel": {no}, "tasks/get": {say(state("completed")), no}}).connect(nil)
	t1 := taskclient.Handle{TaskID: "t1"}
	if err := session.Cancel(testContext(t), t1); err != nil {
		t.Errorf("cancelling a finished task: %v", err)
	}
	wantHandle(t, session.Cancel(testContext(t), t1), taskclient.ErrNotFound)
	wantHandle(t, session.Answer(testContext(t), t1, nil), errors.ErrUnsupported)
}
