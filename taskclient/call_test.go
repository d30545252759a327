package taskclient_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

var generations = map[string]func(*testing.T, steps) *script{"extension": extension, "legacy": legacy}

func TestPlainCallToolFollowsATask(t *testing.T) {
	t.Parallel()
	transports := map[string]func(*script) mcp.Transport{
		"http": (*script).overHTTP, "sse": (*script).overSSE, "pipes": (*script).overPipes,
		"memory": (*script).inMemory, "logging": (*script).logged,
	}
	for generation, newScript := range generations {
		for name, transport := range transports {
			t.Run(generation+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := newScript(t, nil)
				plain := connect(t, newClient(nil), transport(s), nil).ClientSession
				params := tool("job")
				wantText(t, "done")(plain.CallTool(clientrig.Context(t), params))
				s.wantCount("tools/call", 1)
				if asked := s.requests("tools/call")[0].field("task") != nil; asked != (generation == "legacy") {
					t.Errorf("params.task sent: %v", asked)
				}
				if diff := cmp.Diff(tool("job"), params); diff != "" {
					t.Errorf("the caller's params changed:\n%s", diff)
				}
			})
		}
	}
}

func TestOnlyOurSessionsDeclareTasks(t *testing.T) {
	t.Parallel()
	s := extension(t, steps{"tools/call": {say(doneResult)}})
	client := newClient(clientrig.Accept)
	ours := connect(t, client, s.overHTTP(), nil)
	plain, err := client.Connect(clientrig.Context(t), s.overHTTP(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer plain.Close()
	wantText(t, "done")(ours.CallTool(clientrig.Context(t), tool("job")))
	wantText(t, "done")(plain.CallTool(clientrig.Context(t), tool("job")))

	calls := s.requests("tools/call")
	want := calls[1].field("_meta", mcp.MetaKeyClientCapabilities).(map[string]any)
	if want["extensions"] != nil {
		t.Errorf("the plain session declared %v", want["extensions"])
	}
	want["extensions"] = map[string]any{wire.Extension: map[string]any{}}
	if diff := cmp.Diff(want, calls[0].field("_meta", mcp.MetaKeyClientCapabilities)); diff != "" {
		t.Errorf("capabilities (-want +got):\n%s", diff)
	}
}

func TestOtherCapabilitiesAreKept(t *testing.T) {
	t.Parallel()
	for want, capabilities := range map[string]*mcp.ClientCapabilities{
		`{"extensions":{"` + wire.Extension + `":{}}}`:                {},
		`{"extensions":{"example/x":{},"` + wire.Extension + `":{}}}`: {Extensions: map[string]any{"example/x": map[string]any{}}},
	} {
		s := extension(t, nil)
		client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{Capabilities: capabilities})
		wantText(t, "done")(connect(t, client, s.overHTTP(), nil).CallTool(clientrig.Context(t), tool("job")))
		if got, _ := json.Marshal(s.requests("tools/call")[0].field("_meta", mcp.MetaKeyClientCapabilities)); string(got) != want {
			t.Errorf("declared %s, want %s", got, want)
		}
	}
}

func TestTaskSpelledAnyWayIsFollowed(t *testing.T) {
	t.Parallel()
	const task = `{"taskId":"t1","status":"working","pollIntervalMs":1,"resultType":"task"}`
	for name, reply := range map[string]struct{ kind, body string }{
		"json":            {"application/json; charset=utf-8", "{\n \"result\" : " + task + ", \"id\":%d,\"jsonrpc\":\"2.0\"}"},
		"escapes":         {"application/json", `{"jsonrpc":"2.0","id":%d,"result":` + strings.Replace(task, `"task"`, `"\u0074ask"`, 1) + `}`},
		"crlf, two lines": {"text/event-stream", ": hello\r\n\r\nevent: message\r\ndata:{\"jsonrpc\":\"2.0\",\"id\":%d,\r\ndata: \"result\":" + task + "}\r\n\r\n"},
		"no blank line":   {"text/event-stream", `data: {"jsonrpc":"2.0","id":%d,"result":` + task + `}`},
		"odd timestamp":   {"application/json", `{"jsonrpc":"2.0","id":%d,"result":` + state("working", `"resultType":"task"`, `"createdAt":"20270101T000000Z"`) + `}`},
		// The SDK would answer these questions and send the call again.
		"seed that asks":  {"application/json", `{"jsonrpc":"2.0","id":%d,"result":{"resultType":"task",` + asking("q")[1:] + `}`},
		"seed that ended": {"application/json", `{"jsonrpc":"2.0","id":%d,"result":` + state("completed", `"resultType":"task"`) + `}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := extension(t, steps{"tools/call": {func(r *request) (string, error) {
				r.w.Header().Set("Content-Type", reply.kind)
				fmt.Fprintf(r.w, reply.body, r.id.Raw())
				return "", errNoReply
			}}})
			wantText(t, "done")(s.connect(nil).CallTool(clientrig.Context(t), tool("job")))
			s.wantCount("tools/call", 1)
		})
	}
}

func TestTaskRequestsNameTheirTask(t *testing.T) {
	t.Parallel()
	for id, want := range map[string]string{"t1": "t1", "a\r\nb": "=?base64?YQ0KYg==?=", " é": "=?base64?IMOp?="} {
		s := extension(t, nil)
		if _, err := s.connect(nil).Get(clientrig.Context(t), taskclient.Handle{TaskID: id}); err != nil {
			t.Fatal(err)
		}
		if got := s.requests("tasks/get")[0].header.Get(wire.HeaderName); got != want {
			t.Errorf("Mcp-Name for %q is %q, want %q", id, got, want)
		}
	}
}

func TestLostPollsAreRepeated(t *testing.T) {
	t.Parallel()
	cutBody := func(r *request) (string, error) {
		r.w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(r.w, `{"jsonrpc":`)
		r.w.(http.Flusher).Flush()
		return dropConnection(r)
	}
	for generation, newScript := range generations {
		for name, fault := range map[string]step{
			"timeout": hang, "reset": dropConnection, "cut body": cutBody,
			"502": httpStatus(http.StatusBadGateway), "429": httpStatus(http.StatusTooManyRequests),
			"-32603": refuse(jsonrpc.CodeInternalError, "database away"),
		} {
			t.Run(generation+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := newScript(t, steps{"tasks/get": {say(working), fault, say(completed)}})
				session := s.connect(&taskclient.Options{RequestTimeout: 2 * time.Second})
				wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))
				s.wantCount("tools/call", 1)
			})
		}
	}
}

func TestGivingUpCarriesTheHandle(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		poll     step
		retryFor time.Duration
		want     string
	}{
		"long outage":    {httpStatus(http.StatusServiceUnavailable), 100 * time.Millisecond, "gave up after"},
		"retries off":    {httpStatus(http.StatusServiceUnavailable), -1, "Service Unavailable"},
		"token refused":  {httpStatus(http.StatusUnauthorized), 0, "Unauthorized"},
		"no result":      {say(state("completed")), 0, "no result"},
		"unknown status": {say(state("paused")), 0, `unknown status "paused"`},
		"not a task":     {say(`{}`), 0, "no taskId"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := extension(t, steps{"tasks/get": {c.poll}})
			_, err := s.connect(&taskclient.Options{RetryFor: c.retryFor}).CallTool(clientrig.Context(t), tool("job"))
			if wantHandle(t, err, nil); !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want it to say %q", err, c.want)
			}
			s.wantCount("tasks/cancel", 0)
		})
	}
}

func TestOutcomesAreToldApart(t *testing.T) {
	t.Parallel()
	kinds := []error{taskclient.ErrFailed, taskclient.ErrCancelled, taskclient.ErrExpired, taskclient.ErrNotFound, context.Canceled}
	missing := refuse(jsonrpc.CodeInvalidParams, "task not found")
	for name, c := range map[string]struct {
		polls []step
		want  error
	}{
		"failed":       {[]step{say(state("failed", `"error":{"code":-32602,"message":"bad region"}`))}, taskclient.ErrFailed},
		"cancelled":    {[]step{say(state("cancelled"))}, taskclient.ErrCancelled},
		"not found":    {[]step{missing}, taskclient.ErrNotFound},
		"said expired": {[]step{refuse(jsonrpc.CodeInvalidParams, "Task has expired")}, taskclient.ErrExpired},
		"past its ttl": {[]step{say(state("working", `"createdAt":"2020-01-01T00:00:00Z","ttlMs":1000`)), missing}, taskclient.ErrExpired},
		"huge ttl":     {[]step{say(state("working", `"createdAt":"2020-01-01T00:00:00Z","ttlMs":9e18`)), missing}, taskclient.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := extension(t, steps{"tasks/get": c.polls})
			_, err := s.connect(nil).CallTool(clientrig.Context(t), tool("once"))
			wantHandle(t, err, c.want)
			for _, kind := range kinds {
				if errors.Is(err, kind) && !errors.Is(c.want, kind) {
					t.Errorf("%v is also %v", err, kind)
				}
			}
			if cause, ok := errors.AsType[*jsonrpc.Error](err); name == "failed" && (!ok || cause.Message != "bad region") {
				t.Errorf("%v lacks the tool's error", err)
			}
			s.wantCount("tools/call", 1)
			s.wantCount("tasks/get", len(c.polls))
		})
	}
}

func TestLostCallIsRepeatedOnlyIfDeduplicated(t *testing.T) {
	t.Parallel()
	for generation, newScript := range generations {
		t.Run(generation, func(t *testing.T) {
			t.Parallel()
			s := newScript(t, nil)
			s.steps["tools/call"] = append([]step{dropConnection, dropConnection, httpStatus(http.StatusBadGateway)}, s.steps["tools/call"]...)
			session := s.connect(nil)
			if _, err := session.CallTool(clientrig.Context(t), tool("job")); err == nil {
				t.Error("a lost call succeeded")
			}
			s.wantCount("tools/call", 1)

			wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("once")))
			wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("once")))
			own := tool("once")
			own.Meta = mcp.Meta{taskclient.MetaKeyIdempotency: "my own key, of enough length"}
			wantText(t, "done")(session.CallTool(clientrig.Context(t), own))

			var keys []string
			for _, call := range s.requests("tools/call")[1:] {
				key, _ := call.field("_meta", wire.MetaIdempotencyKey).(string)
				keys = append(keys, key)
			}
			if len(keys) != 5 || len(keys[0]) < 22 || keys[1] != keys[0] || keys[2] != keys[0] || keys[3] == keys[0] || keys[4] != "my own key, of enough length" {
				t.Errorf("keys are %q, want one three times, a new one, and the caller's", keys)
			}
			s.wantCount("tools/list", 1)
		})
	}
}

func TestDeduplicationNeedsTasks(t *testing.T) {
	t.Parallel()
	s := extension(t, steps{
		"server/discover": {say(`{"supportedVersions":["2026-07-28"],"capabilities":{}}`)},
		"tools/call":      {dropConnection, say(doneResult)},
	})
	session := s.connect(nil)
	if _, err := session.ListTools(clientrig.Context(t), nil); err != nil {
		t.Fatal(err)
	}
	if _, err := session.CallTool(clientrig.Context(t), tool("once")); err == nil || session.SupportsTasks() {
		t.Errorf("got error %v and SupportsTasks %v, want a lost call and false", err, session.SupportsTasks())
	}
	s.wantCount("tools/call", 1)
	if _, err := session.Get(clientrig.Context(t), taskclient.Handle{TaskID: "t1"}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Get: %v, want ErrUnsupported", err)
	}
}

func TestRefusedCallIsNotRepeated(t *testing.T) {
	t.Parallel()
	for _, code := range []int64{jsonrpc.CodeInvalidParams, jsonrpc.CodeInternalError} {
		s := extension(t, steps{"tools/call": {refuse(code, "no")}})
		_, err := s.connect(nil).CallTool(clientrig.Context(t), tool("once"))
		if cause, ok := errors.AsType[*jsonrpc.Error](err); !ok || cause.Code != code {
			t.Errorf("got %v, want code %d", err, code)
		}
		s.wantCount("tools/call", 1)
	}
}

func TestCallWorksWhenToolsCannotBeListed(t *testing.T) {
	t.Parallel()
	for name, list := range map[string]step{
		"outage":       httpStatus(http.StatusBadGateway),
		"refused":      refuse(jsonrpc.CodeInvalidRequest, "not for you"),
		"cursor loops": say(`{"tools":[],"nextCursor":"again"}`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantText(t, "done")(extension(t, steps{"tools/list": {list}}).connect(nil).CallTool(clientrig.Context(t), tool("job")))
		})
	}
}

func TestWhatEndsATask(t *testing.T) {
	t.Parallel()
	type run = func(context.Context, *taskclient.Session, func()) error
	call := func(keep bool) run {
		return func(ctx context.Context, s *taskclient.Session, stop func()) error {
			_, err := s.Call(ctx, tool("job"), &taskclient.CallOptions{KeepOnCancel: keep, OnProgress: func(*taskclient.Task) { stop() }})
			return err
		}
	}
	t1 := taskclient.Handle{TaskID: "t1"}
	for name, c := range map[string]struct {
		run     run
		want    error
		cancels int
	}{
		"cancelled call": {call(false), context.Canceled, 1},
		"opted out":      {call(true), context.Canceled, 0},
		"closed session": {func(ctx context.Context, s *taskclient.Session, _ func()) error {
			return call(false)(ctx, s, func() { s.Close() })
		}, mcp.ErrConnectionClosed, 0},
		"cancelled wait": {func(ctx context.Context, s *taskclient.Session, stop func()) error {
			_, err := s.Wait(ctx, t1, &taskclient.CallOptions{OnProgress: func(*taskclient.Task) { stop() }})
			return err
		}, context.Canceled, 0},
		"cancelled watch": {func(ctx context.Context, s *taskclient.Session, stop func()) (err error) {
			for _, err = range s.Watch(ctx, t1) {
				stop()
			}
			return err
		}, context.Canceled, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := extension(t, steps{"tasks/get": {say(working)}, "subscriptions/listen": {hang}})
			ctx, cancel := context.WithCancel(clientrig.Context(t))
			defer cancel()
			wantHandle(t, c.run(ctx, s.connect(nil), cancel), c.want)
			s.wantCount("tasks/cancel", c.cancels)
		})
	}
}

func TestDeadlineLeavesTheTaskRunning(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := extension(t, steps{"tasks/get": {say(working)}})
		session := connect(t, newClient(nil), s.inMemory(), nil)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := session.CallTool(ctx, tool("job"))
		wantHandle(t, err, context.DeadlineExceeded)
		synctest.Wait()
		s.wantCount("tasks/cancel", 0)
	})
}

func TestCancelBeforeTheReplyStillCancelsTheTask(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(clientrig.Context(t))
	defer cancel()
	s := extension(t, steps{"tools/call": {func(*request) (string, error) {
		cancel()
		return created, nil
	}}})
	_, err := s.connect(nil).CallTool(ctx, tool("once"))
	wantHandle(t, err, context.Canceled)
	s.wantCount("tasks/cancel", 1)
}

func TestCloseEndsACallThatIsNotATask(t *testing.T) {
	t.Parallel()
	var session *taskclient.Session
	connected := make(chan struct{})
	s := extension(t, steps{"tools/call": {func(r *request) (string, error) {
		<-connected
		session.Close()
		return hang(r)
	}}})
	session = s.connect(nil)
	close(connected)
	if _, err := session.CallTool(clientrig.Context(t), tool("plain")); !errors.Is(err, mcp.ErrConnectionClosed) {
		t.Errorf("got %v, want ErrConnectionClosed", err)
	}
}

func TestStartWithoutATask(t *testing.T) {
	t.Parallel()
	session := extension(t, steps{"tools/call": {say(doneResult)}}).connect(nil)
	task, err := session.Start(clientrig.Context(t), tool("plain"))
	if err != nil || !task.Done() || clientrig.Text(task.Result) != "done" || task.Handle != (taskclient.Handle{}) {
		t.Fatalf("got %+v, %v; want the result and no handle", task, err)
	}
	if _, err := session.Wait(clientrig.Context(t), task.Handle, nil); !errors.Is(err, taskclient.ErrNotFound) {
		t.Errorf("Wait: %v, want ErrNotFound", err)
	}
}

func TestResultKeepsItsDigits(t *testing.T) {
	t.Parallel()
	const structured = `{"n":9007199254740995}`
	s := extension(t, steps{"tasks/get": {say(state("completed", `"result":{"content":[],"structuredContent":`+structured+`}`))}})
	res, err := s.connect(nil).CallTool(clientrig.Context(t), tool("job"))
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := json.Marshal(res.StructuredContent); string(got) != structured {
		t.Errorf("got %s, want %s", got, structured)
	}
}

func TestMessageOverTheCallersLimitIsNotRetried(t *testing.T) {
	t.Parallel()
	s := extension(t, steps{"tasks/get": {say(state("working", `"statusMessage":"`+strings.Repeat("x", 20_000)+`"`))}})
	transport := s.overHTTP().(*mcp.StreamableClientTransport)
	transport.MaxEventSize = 10_000
	_, err := connect(t, newClient(nil), transport, nil).CallTool(clientrig.Context(t), tool("job"))
	if wantHandle(t, err, nil); !strings.Contains(err.Error(), "exceeded 10000 bytes") {
		t.Errorf("got %v, want it to name the limit", err)
	}
	s.wantCount("tasks/get", 1)
}

func TestEveryRequestDeclaresTasks(t *testing.T) {
	t.Parallel()
	ctx := clientrig.Context(t)
	s := extension(t, steps{"prompts/get": {say(created)}})
	session := s.connect(nil)
	_, err := session.ListTools(ctx, nil)
	must.Succeed(t, err)
	_, err = session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "p"})
	must.FailWith(t, err, "answered prompts/get with a task")
	for _, method := range []string{"server/discover", "tools/list", "prompts/get"} {
		if r := s.requests(method)[0]; r.field("_meta", mcp.MetaKeyClientCapabilities, "extensions", wire.Extension) == nil {
			t.Errorf("%s does not declare tasks: %s", method, r.params)
		}
	}
}

func TestTaskWithNoResultTypeIsNeverAnEmptySuccess(t *testing.T) {
	t.Parallel()
	for _, result := range []string{working, `{"taskId":"t1"}`, `{"task\u0049d":"t1","content":[]}`, state("working", `"resultType":"complete"`)} {
		for _, newScript := range generations {
			wantText(t, "done")(newScript(t, steps{"tools/call": {say(result)}}).connect(nil).CallTool(clientrig.Context(t), tool("job")))
		}
		session := extension(t, steps{"server/discover": {say(`{"supportedVersions":["2026-07-28"],"capabilities":{}}`)}, "tools/call": {say(result)}}).connect(nil)
		_, err := session.CallTool(clientrig.Context(t), tool("job"))
		wantHandle(t, err, errors.ErrUnsupported)
		_, err = session.Start(clientrig.Context(t), tool("job"))
		wantHandle(t, err, errors.ErrUnsupported)
	}
}

func TestOnRetryHearsOfEachFailure(t *testing.T) {
	t.Parallel()
	var heard []string
	s := extension(t, steps{"tasks/get": {httpStatus(http.StatusBadGateway), refuse(jsonrpc.CodeInternalError, "database away"), say(completed)}})
	session := s.connect(&taskclient.Options{OnRetry: func(_ context.Context, err error, _ time.Duration) { heard = append(heard, err.Error()) }})
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))
	if len(heard) != 2 || !strings.Contains(heard[0], "Bad Gateway") || !strings.Contains(heard[1], "database away") {
		t.Errorf("heard %q", heard)
	}
}

// The times are those of synctest's fake clock.
func TestFirstPollsComeEarly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		interval string
		limited  bool
		want     string
	}{
		"the usual 5 s":       {"5000", false, "[250ms 750ms 1.75s 3.75s 7.75s 12.75s]"},
		"a server that minds": {"5000", true, "[250ms 5s 10s]"},
		"a longer interval":   {"6000", false, "[6s 12s]"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, running := time.Now(), `{"taskId":"t1","status":"working","pollInterval":`+c.interval+`}`
				var polls []time.Duration
				s := legacy(t, steps{"tools/call": {say(`{"task":` + running + `}`)}, "tasks/get": {func(*request) (string, error) {
					age := time.Since(began)
					switch polls = append(polls, age); {
					case c.limited && age < 5*time.Second:
						return "", &jsonrpc.Error{Code: -32000, Message: "slow down"}
					case age < 10*time.Second:
						return running, nil
					}
					return state("completed"), nil
				}}})
				wantText(t, "done")(connect(t, newClient(nil), s.inMemory(), nil).CallTool(clientrig.Context(t), tool("job")))
				if got := fmt.Sprint(polls); got != c.want {
					t.Errorf("polled at %s, want %s", got, c.want)
				}
			})
		})
	}
}
