package taskserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// These tests are about what outside work reports, which a node then finishes.

// completingOutside hands off to work that completes the task with result a moment later.
func (h *host) completingOutside(result *mcp.CallToolResult) toolFunc {
	return handingOff(func(_ context.Context, id, _ string) error {
		time.AfterFunc(time.Second, func() {
			if err := taskserver.Outside(h.store, "test", id).Complete(context.Background(), result); err != nil {
				h.t.Error(err)
			}
		})
		return nil
	})
}

func TestAReportPassesTheHostsMiddleware(t *testing.T) {
	forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
		h := newHost(t, nil, taskserver.Options{})
		h.tool("work", nil, h.completingOutside(text("the secret plan"))).server.AddReceivingMiddleware(redactSecrets)
		expectText(t, call(h, nil), "the *** plan")
	})
}

func TestAReportedErrorPassesTheHostsMiddleware(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		h := newHost(t, nil, taskserver.Options{}).tool("work", nil, handsOff)
		h.server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
			res, err := next(ctx)
			if rpc, ok := errors.AsType[*jsonrpc.Error](err); ok {
				return nil, &jsonrpc.Error{Code: rpc.Code + 1, Message: "masked"}
			}
			return res, err
		}))
		p := h.start().localClient()
		id := p.start("work")
		must.Succeed(t, h.outside(id).Fail(t.Context(), &jsonrpc.Error{Code: 4711, Message: "secret"}))
		task := p.poll(id, "failed")
		if expect(t, task, object{"error": object{"code": 4712, "message": "masked"}}); strings.Contains(task.Raw, "secret") {
			t.Errorf("the owner sees %s", task.Raw)
		}
	})
}

func TestAReportIsCheckedAgainstTheOutputSchema(t *testing.T) {
	type total struct {
		Cents int64 `json:"cents"`
	}
	structured := func(s string) *mcp.CallToolResult { return &mcp.CallToolResult{StructuredContent: json.RawMessage(s)} }
	refused := object{"status": "failed", "result": nil}
	t.Parallel()
	for name, c := range map[string]struct {
		report *mcp.CallToolResult
		want   object
	}{
		"fits":             {structured(`{"cents":5}`), object{"result.structuredContent": object{"cents": 5}, "result.content.#.text": []string{`{"cents":5}`}}},
		"has its own text": {&mcp.CallToolResult{Content: text("five").Content, StructuredContent: total{5}}, object{"result.content.#.text": []string{"five"}}},
		"is a tool error":  {&mcp.CallToolResult{Content: text("no").Content, IsError: true}, object{"result.isError": true, "result.content.0.text": "no"}},
		"has a wrong type": {structured(`{"cents":"5"}`), refused},
		"lacks a field":    {structured(`{}`), refused},
		"has another":      {structured(`{"cents":5,"card":"4242"}`), refused},
		"is null":          {structured(`null`), refused},
		"has only text":    {text("five"), refused},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHost(t, nil, taskserver.Options{})
				taskserver.AddTool(h.tasks, h.server, &mcp.Tool{Name: "work"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, total, error) {
					_, err := h.completingOutside(c.report)(ctx, req)
					return nil, total{}, err
				}, nil)
				expect(t, clientKinds["extension"](h.start().dial(overMemory), callTo("work")), c.want)
			})
		})
	}
}

func TestAReportIsHeldToTheHostsOwnSizeLimit(t *testing.T) {
	t.Parallel()
	const overDefault = 16<<20 + 1
	for name, c := range map[string]struct {
		limit, size int
		want        taskstore.Status
	}{
		"under a low limit":  {2000, 1000, taskstore.Completed},
		"over a low limit":   {2000, 2001, taskstore.Failed},
		"over the default":   {0, overDefault, taskstore.Failed},
		"under a high limit": {17 << 20, overDefault, taskstore.Completed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHost(t, nil, taskserver.Options{MaxResultBytes: c.limit}).tool("work", nil, handsOff).start()
				id := h.localClient().start("work")
				must.Succeed(t, h.outside(id).Complete(t.Context(), text(strings.Repeat("x", c.size))))
				synctest.Wait()
				task := h.stored(id)
				if task.Status != c.want || (len(task.Outcome) > c.size) == strings.Contains(task.Message, "limit") {
					t.Errorf("the task is %s with %d bytes: %s", task.Status, len(task.Outcome), task.Message)
				}
			})
		})
	}
}

func TestAnAcknowledgedReportBeatsACancelAndTheMaximumAge(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		worker := newHost(t, nil, taskserver.Options{MaxAge: time.Minute}).tool("work", nil, handsOff).start()
		id := worker.localClient().start("work")
		outside := worker.outside(id)
		must.Succeed(t, worker.stopNow())
		must.Succeed(t, outside.Complete(t.Context(), text("paid")))

		p := newHost(t, worker.store, taskserver.Options{}).tool("other", nil, saysDone).start().localClient() // it sweeps
		p.send("tasks/cancel", byID(id))
		if err := outside.Complete(t.Context(), text("twice")); !errors.Is(err, taskserver.ErrStopped) {
			t.Errorf("a second report returned %v", err)
		}
		time.Sleep(5 * time.Minute)
		expect(t, p.get(id), object{"status": "working"})
		newHost(t, worker.store, taskserver.Options{}).tool("work", nil, saysDone).start()
		expectText(t, p.poll(id, "completed"), "paid")
	})
}

func TestAReportsRawFormIsGoneAtTheFinish(t *testing.T) {
	check := func(t *testing.T, store taskstore.TaskStore) {
		h := newHost(t, store, taskserver.Options{MaxResultBytes: 1000}).tool("work", nil, handsOff)
		h.server.AddReceivingMiddleware(redactSecrets)
		alice := h.serve(nil).as("alice")
		for status, report := range map[string]string{"completed": "secret", "failed": strings.Repeat("secret", 1000)} {
			id := alice.Start(t, "work", nil)
			must.Succeed(t, h.outside(id).Complete(t.Context(), text(report)))
			alice.Await(t, id, status)
			task := h.stored(id)
			parts, err := store.Parts(t.Context(), task, taskstore.ReportPart)
			must.Succeed(t, err)
			if raw := parts[taskstore.ReportPart]; len(raw) > 0 || strings.Contains(string(task.Outcome), "secret") {
				t.Errorf("a %s task keeps %.80q and %.80q", status, raw, task.Outcome)
			}
		}
	}
	t.Run("memory", func(t *testing.T) { check(t, memstore.New()) })
	testdb.Each(t, sqliteAndPostgres, func(t *testing.T, d testdb.Database) { check(t, storeAt(t, d, d.Create(t), gormstore.Options{})) })
}

func TestAReportSurvivesTheNodeThatWasFinishingIt(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*host, *tappedStore){
		"crash":    func(_ *host, tap *tappedStore) { tap.die() },
		"shutdown": func(h *host, _ *tappedStore) { must.Succeed(h.t, h.stopNow()) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var enqueued atomic.Int32
				handsOff := handingOff(func(context.Context, string, string) error { enqueued.Add(1); return nil })
				store, finishing := memstore.New(), make(chan struct{})
				tap := tapStore(t, store)
				doomed := newHost(t, tap, taskserver.Options{}).tool("work", nil, handsOff) // which is not re-runnable
				doomed.server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
					res, err := next(ctx)
					if err == nil && len(res.(*mcp.CallToolResult).Content) > 0 {
						close(finishing)
						<-ctx.Done()
					}
					return res, err
				}))
				id := doomed.start().localClient().start("work")
				must.Succeed(t, doomed.outside(id).Complete(t.Context(), text("secret")))
				receive(t, finishing)
				stop(doomed, tap)

				h := newHost(t, store, taskserver.Options{}).tool("work", nil, handsOff)
				h.server.AddReceivingMiddleware(redactSecrets)
				p := h.start().localClient()
				time.Sleep(2 * defaultLease)
				if expectText(t, p.get(id), "***"); enqueued.Load() != 1 {
					t.Errorf("the work was enqueued %d times", enqueued.Load())
				}
			})
		})
	}
}
