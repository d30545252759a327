package taskserver_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// These tests are about which request a run gets its values from. Each request has a
// label in a header, which the host's HTTP middleware copies to the context.

type labelKey struct{}

// labelledHost has the tools "parks", which asks and then says its labels, and "holds",
// which runs one at a time until gate lets it say them.
func labelledHost(t *testing.T, store taskstore.TaskStore, gate *gatedTool, opts taskserver.Options) *host {
	opts.Identify = func(r *http.Request) taskserver.Caller {
		return taskserver.Caller{UserID: "alice", Scopes: r.Header.Values("Scope"), Value: r.Header.Get("Tenant")}
	}
	labels := func(ctx context.Context, req *mcp.CallToolRequest) *mcp.CallToolResult {
		label, _ := ctx.Value(labelKey{}).(string)
		return text(cmp.Or(label, "none") + " " + cmp.Or(req.Extra.Header.Get("Label"), "none"))
	}
	h := newHost(t, store, opts).tool("parks", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return cmp.Or(secondRounds["question"](req), labels(ctx, req)), nil
	}).tool("holds", &taskserver.ToolOptions{Concurrency: 1}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_, err := gate.run(ctx, req)
		return labels(ctx, req), err
	})
	handler := h.handler(nil)
	return h.serveHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), labelKey{}, r.Header.Get("Label"))))
	}))
}

func (h *host) labelled(label string) testrig.Client {
	return testrig.Client{URL: h.url, Header: http.Header{"Label": {label}, "Scope": {"read", "write"}, "Tenant": {"acme"}}}
}

func TestACallThatWaitsForASlotKeepsItsRequest(t *testing.T) {
	t.Parallel()
	gate := newGatedTool()
	h := labelledHost(t, nil, gate, taskserver.Options{})
	labelledHost(t, h.store, gate, taskserver.Options{}) // idle, and must leave them alone
	first, second := h.labelled("first").Start(t, "holds", nil), h.labelled("second").Start(t, "holds", nil)
	third := callInBackground(t.Context(), withoutTasks(h.labelled("third")), "holds")
	if !h.stored(second).Reserved() {
		t.Error("the second call is not waiting for its own node")
	}
	close(gate.proceed)
	wantText(t, h.labelled("reader"), first, "first first")
	wantText(t, h.labelled("reader"), second, "second second")
	expectText(t, receive(t, third).Result, "third third")
}

func TestARunGetsItsAnswersRequestOnlyIfItsCallerIsTheSame(t *testing.T) {
	t.Parallel()
	first := labelledHost(t, nil, nil, taskserver.Options{})
	second := labelledHost(t, first.store, nil, taskserver.Options{})
	for name, c := range map[string]struct {
		header http.Header
		want   string
	}{
		"the same":                {nil, "answer answer"},
		"scopes in another order": {http.Header{"Scope": {"write", "read"}}, "answer answer"},
		"more scopes":             {http.Header{"Scope": {"read", "write", "admin"}}, "none none"},
		"fewer scopes":            {http.Header{"Scope": {"read"}}, "none none"},
		"another value":           {http.Header{"Tenant": {"globex"}}, "none none"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, h := range []*host{first, second} {
				id, answerer := first.labelled("call").Start(t, "parks", nil), h.labelled("answer")
				maps.Copy(answerer.Header, c.header)
				answerer.Answer(t, id, object{"answer": "yes"})
				wantText(t, first.labelled("reader"), id, c.want)
			}
		})
	}
}

func TestADrainingNodeKeepsNoRequestForALaterRun(t *testing.T) {
	t.Parallel()
	gate := newGatedTool()
	h := labelledHost(t, nil, gate, taskserver.Options{})
	running, waiting := h.labelled("running").Start(t, "holds", nil), h.labelled("waiting").Start(t, "holds", nil)
	parked := h.labelled("call").Start(t, "parks", nil)
	key := awaitQuestion(t, h.labelled("reader"), parked, "Well?")
	receive(t, gate.started)
	drained := h.drain()
	pollUntil(t, "the drain", func() bool { return h.tasks.Ready(t.Context()) != nil })
	answerKey(t, h.labelled("answer"), parked, key, "yes")
	late := h.labelled("late").Start(t, "holds", nil)
	close(gate.proceed)
	must.Succeed(t, receive(t, drained))

	reader := labelledHost(t, h.store, gate, taskserver.Options{}).labelled("reader")
	wantText(t, reader, running, "running running")
	for _, id := range []string{waiting, parked, late} {
		wantText(t, reader, id, "none none")
	}
}

func TestRestoreComesOnTopOfTheRequest(t *testing.T) {
	t.Parallel()
	gate := newGatedTool()
	h := labelledHost(t, nil, gate, taskserver.Options{Restore: func(ctx context.Context, _ taskserver.Caller, extra *mcp.RequestExtra) (context.Context, error) {
		extra.Header.Set("Label", extra.Header.Get("Label")+"+restored")
		return context.WithValue(ctx, labelKey{}, fmt.Sprint(ctx.Value(labelKey{}), "+restored")), nil
	}})
	first, second := h.labelled("first").Start(t, "holds", nil), h.labelled("second").Start(t, "holds", nil)
	parked := h.labelled("call").Start(t, "parks", nil)
	h.labelled("answer").Answer(t, parked, object{"answer": "yes"})
	close(gate.proceed)
	wantText(t, h.labelled("reader"), first, "first first")
	wantText(t, h.labelled("reader"), second, "second+restored second+restored")
	wantText(t, h.labelled("reader"), parked, "answer+restored answer+restored")
}

func TestAValueThatMiddlewareSetsToNilIsNil(t *testing.T) {
	forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
		var seen []any
		h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			seen = append(seen, ctx.Value(labelKey{}))
			return cmp.Or(secondRounds["pause"](req), text(fmt.Sprint(seen))), nil
		})
		for _, value := range []any{nil, "outer"} { // the last that is added comes first
			h.server.AddReceivingMiddleware(aroundToolCalls(func(ctx context.Context, next func(context.Context) (mcp.Result, error)) (mcp.Result, error) {
				return next(context.WithValue(ctx, labelKey{}, value))
			}))
		}
		expectText(t, call(h, nil), "[<nil> <nil>]")
	})
}

func TestAValueThatTheRequestSetsToNilIsNotTakenFromStart(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var seen []any
		h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			seen = append(seen, ctx.Value(labelKey{}))
			return cmp.Or(secondRounds["pause"](req), text(fmt.Sprint(seen))), nil
		})
		base := context.WithValue(t.Context(), labelKey{}, "the service's own")
		must.Succeed(t, h.tasks.Start(base))
		defer func() { must.Succeed(t, h.stopNow()) }()
		serverEnd, clientEnd := mcp.NewInMemoryTransports()
		_, err := h.tasks.Connect(context.WithValue(base, labelKey{}, nil), h.server, serverEnd)
		must.Succeed(t, err)
		p := memoryPeer(t, clientEnd)
		defer p.leave()
		expectText(t, clientKinds["extension"](p, callTo("work")), "[<nil> <nil>]")
	})
}

const internalHost = "vault.internal:8200"

// A restoreTrial is a task whose second round needs Restore.
type restoreTrial struct {
	task  gjson.Result // as it ended
	took  time.Duration
	tries int32
	runs  int32
	log   *testlog.Buffer
}

func tryRestore(t *testing.T, restore func(try int32) error) restoreTrial {
	var tries, runs atomic.Int32
	h, log := loggedHost(t, nil, taskserver.Options{Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
		return ctx, restore(tries.Add(1))
	}})
	p := h.tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		runs.Add(1)
		return askParked(ctx, req)
	}).start().localClient()
	id := p.start("work")
	p.update(id, answersTo(p.poll(id, "input_required")))
	began := time.Now()
	for task := range h.follow(t.Context(), id) {
		if shown := p.get(id).Raw; strings.Contains(shown+task.Message, internalHost) || task.Crashes > 0 {
			t.Errorf("after %d crashes, the owner sees %s", task.Crashes, shown)
		}
	}
	return restoreTrial{p.get(id), time.Since(began), tries.Load(), runs.Load(), log}
}

var errVaultTimeout = fmt.Errorf("dial tcp %s: %w", internalHost, context.DeadlineExceeded)

func TestRestoreIsTriedAgainAfterAnError(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		got := tryRestore(t, func(try int32) error { return map[int32]error{1: errVaultTimeout}[try] })
		expectText(t, got.task, "yes for ")
		if got.tries != 2 || got.runs != 2 || got.took > time.Second || !got.log.Has(internalHost) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestRestoreIsGivenUpAfterAboutALease(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		got := tryRestore(t, func(int32) error { return errVaultTimeout })
		expect(t, got.task, object{"status": "failed"})
		if lines := got.log.Count(internalHost); got.runs != 1 || got.took < defaultLease || got.took > 2*defaultLease || got.tries > 30 || lines < 1 || lines > 2 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestOnlyTheTextOfARefusalReachesTheOwner(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		got := tryRestore(t, func(int32) error {
			return errors.Join(errVaultTimeout, fmt.Errorf("%s says: %w", internalHost, taskserver.Refuse("You have left 100% of your teams.")))
		})
		expect(t, got.task, object{"status": "failed", "error.message": "You have left 100% of your teams."})
		if got.tries != 1 || got.runs != 1 || got.took > 0 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAPanicInRestoreIsMasked(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		got := tryRestore(t, func(int32) error { panic(internalHost) })
		expect(t, got.task, object{"status": "failed"})
		if got.runs != 1 || !got.log.Has(internalHost) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestARunWithNeitherARequestNorRestoreIsLoggedOnceForEachTool(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const line = "Options.Restore"
		store := memstore.New()
		start := func(opts taskserver.Options) (*host, *testlog.Buffer) {
			h, log := loggedHost(t, store, opts)
			h.tool("a", nil, saysDone).tool("b", nil, saysDone).tool("lent", nil, askParked).start()
			for _, tool := range []string{"a", "b", "a", "a"} {
				queueTask(t, store, "alice", tool, "")
				time.Sleep(time.Minute)
			}
			return h, log
		}
		h, log := start(taskserver.Options{})
		expectText(t, clientKinds["extension"](h.dial(overMemory), callTo("lent")), "yes for ")
		if log.Count(line) != 2 || log.Count("tool=a") != 1 || log.Count("tool=b") != 1 {
			t.Errorf("the log is:\n%s", log)
		}
		must.Succeed(t, h.stopNow())

		_, log = start(taskserver.Options{Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
			return ctx, nil
		}})
		if synctest.Wait(); log.Has(line) {
			t.Errorf("with Restore, the log is:\n%s", log)
		}
	})
}
