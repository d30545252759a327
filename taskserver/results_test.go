package taskserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func TestTaskEndsAsTheDirectCallDoes(t *testing.T) {
	t.Parallel()
	refusal := &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "no such region", Data: json.RawMessage(`{"regions":["eu"]}`)}
	returning := func(res mcp.CallToolResult, err error) toolFunc {
		return func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if err != nil {
				return nil, err
			}
			return new(res), nil
		}
	}
	cases := map[string]toolFunc{
		"everything": returning(mcp.CallToolResult{
			Meta: mcp.Meta{"trace": "1"}, StructuredContent: object{"rows": 2}, IsError: true,
			Content: []mcp.Content{&mcp.TextContent{Text: "<a&b>"}, &mcp.ImageContent{Data: []byte{0, 255}, MIMEType: "image/png"}},
		}, nil),
		"empty":    returning(mcp.CallToolResult{}, nil),
		"plain":    returning(mcp.CallToolResult{}, errors.New("it broke")),
		"long":     returning(mcp.CallToolResult{}, errors.New(strings.Repeat("long ", 2000))),
		"canceled": returning(mcp.CallToolResult{}, context.Canceled),
		"protocol": returning(mcp.CallToolResult{}, refusal),
		"wrapped":  returning(mcp.CallToolResult{}, fmt.Errorf("deploying: %w", refusal)),
	}
	type rows struct{ Rows int }
	h := newHost(t, nil, taskserver.Options{})
	for name, f := range cases {
		typed := func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, rows, error) {
			res, err := f(ctx, req)
			return res, rows{3}, err
		}
		h.tool("raw_"+name, nil, f)
		h.server.AddTool(&mcp.Tool{Name: "direct_raw_" + name, InputSchema: object{"type": "object"}}, mcp.ToolHandler(f))
		taskserver.AddTool(h.tasks, h.server, &mcp.Tool{Name: "typed_" + name}, typed, nil)
		mcp.AddTool(h.server, &mcp.Tool{Name: "direct_typed_" + name}, typed)
	}
	alice := h.serve(nil).as("alice")
	ending := func(m gjson.Result) object {
		result, _ := m.Get("result").Value().(object)
		if meta, _ := result["_meta"].(object); meta != nil {
			// It describes the response, of which a task's result is only a part.
			if delete(meta, mcp.MetaKeyServerInfo); len(meta) == 0 {
				delete(result, "_meta")
			}
		}
		failure, _ := m.Get("error").Value().(object)
		if failure["code"] == 0.0 {
			failure["code"] = -32603.0 // the SDK gives a plain error no code
		}
		return object{"result": result, "error": failure}
	}
	for name := range cases {
		for _, tool := range []string{"raw_" + name, "typed_" + name} {
			want := ending(alice.Send(t, "tools/call", callTo("direct_"+tool)).Result)
			task := alice.Until(t, alice.Start(t, tool, nil), func(task gjson.Result) bool { return task.Get("status").Str != "working" })
			if diff := cmp.Diff(want, ending(task)); diff != "" {
				t.Errorf("%s as a task (-direct +task):\n%s", tool, diff)
			}
			if diff := cmp.Diff(want, ending(withoutTasks(alice).Send(t, "tools/call", callTo(tool)).Result)); diff != "" {
				t.Errorf("%s inline (-direct +inline):\n%s", tool, diff)
			}
		}
	}
}

type panickyValue struct{}

func (panickyValue) MarshalJSON() ([]byte, error) { panic("password") }

type nilPointerError struct{ text string }

func (e *nilPointerError) Error() string { return e.text }

func TestPanicsAreMaskedAndLogged(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		f      toolFunc
		logged string
	}{
		"panic": {func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { panic("password") }, "password"},
		"Goexit": {func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			runtime.Goexit()
			return nil, nil
		}, "Goexit"},
		"in the result": {func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{StructuredContent: panickyValue{}}, nil
		}, "password"},
		"in the error": {func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return nil, (*nilPointerError)(nil)
		}, "nil pointer"},
	} {
		t.Run(name, func(t *testing.T) {
			var log testlog.Buffer
			// With one slot, the second task runs only if the first gave it back.
			h := newHost(t, nil, taskserver.Options{MaxRunning: 1, Logger: log.Logger()}).tool("work", nil, c.f).serve(nil)
			for _, id := range []string{h.as("alice").Start(t, "work", nil), queueTask(t, h.store, "alice", "work", "")} {
				if got := h.as("alice").Await(t, id, "failed").Get("error").Raw; got != `{"code":-32603,"message":"internal error"}` {
					t.Errorf("got %s", got)
				}
			}
			if !log.Has(c.logged) {
				t.Errorf("the log lacks %q", c.logged)
			}
		})
	}
}

func TestAwkwardBytesSurvive(t *testing.T) {
	testdb.Each(t, sqliteAndPostgres, func(t *testing.T, d testdb.Database) {
		const arguments = `{"n":9007199254740995,"s":"a\u0000b"}`
		h := newHost(t, storeAt(t, d, d.Create(t), gormstore.Options{}), taskserver.Options{})
		h.tool("echo", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{Message: "a\x00b\xff", Progress: 1})
			res, err := askParked(ctx, req)
			if res.InputRequests == nil {
				res.StructuredContent = req.Params.Arguments
			}
			return res, err
		}).tool("fail", nil, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return nil, errors.New("a\x00b")
		})
		alice := h.serve(nil).as("alice")
		id := alice.Start(t, "echo", json.RawMessage(arguments))
		alice.Answer(t, id, object{"answer": "a\x00b"})
		wantText(t, alice, id, "a\x00b for alice")
		if got := alice.Get(t, id).Get("result.structuredContent").Raw; got != arguments {
			t.Errorf("the arguments came back as %s", got)
		}
		wantFailure(t, alice, alice.Start(t, "fail", nil), "a\x00b")
	})
}

func TestPlainTaskCostsTwoWrites(t *testing.T) {
	t.Parallel()
	tap := tapStore(t, nil)
	var writes []string
	h := newHost(t, tap, taskserver.Options{}).tool("work", nil, saysDone).serve(nil)
	recorded := make(chan string, 16)
	tap.inject(func(_ context.Context, name string, do func() error) error {
		if !strings.Contains("Get Delayed Queued Leased Expired Abandoned Renew", name) {
			recorded <- name
		}
		return do()
	})
	wantText(t, h.as("alice"), h.as("alice").Start(t, "work", nil), "done")
	for len(recorded) > 0 {
		writes = append(writes, <-recorded)
	}
	if diff := cmp.Diff([]string{"Create", "Complete"}, writes); diff != "" {
		t.Error(diff)
	}
}

func TestProgressBurstIsCoalesced(t *testing.T) {
	t.Parallel()
	const reports = 2000
	tap, tool := tapStore(t, nil), newGatedTool()
	var took atomic.Int64
	h := newHost(t, tap, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		start := time.Now()
		for i := 1; i <= reports; i++ {
			report := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Message: fmt.Sprint("row ", i), Progress: float64(i), Total: reports}
			if err := req.Session.NotifyProgress(ctx, report); err != nil {
				return nil, err
			}
		}
		took.Store(int64(time.Since(start)))
		return tool.run(ctx, req)
	}).serve(nil)
	id := h.as("alice").Start(t, "work", nil)
	h.as("alice").Until(t, id, func(task gjson.Result) bool { return task.Get("statusMessage").Str == fmt.Sprint("row ", reports) })
	receive(t, tool.started)
	if task := h.stored(id); task.Progress != reports || task.Total != reports {
		t.Errorf("stored %v of %v", task.Progress, task.Total)
	}
	if writes, most := tap.count("Progress"), 2+int(time.Duration(took.Load())/(100*time.Millisecond)); writes > most {
		t.Errorf("%d writes, want at most %d", writes, most)
	}
	tool.finishesOnce(t, h.as("alice"), id)
}
