package taskclient_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

// slowly gives a state a poll interval of 30 s, so that no poll comes unless something prompts it.
func slowly(state string) string {
	return strings.Replace(state, `"pollIntervalMs":1`, `"pollIntervalMs":30000`, 1)
}

// push acknowledges a listen and sends the states. then ends the stream, or holds it open.
func push(then step, states ...string) step {
	return func(r *request) (string, error) {
		r.notify(wire.NotifyListening, `{"notifications":{"taskIds":["t1"]}}`)
		for _, state := range states {
			r.notify(wire.NotifyTask, state)
		}
		return then(r)
	}
}

func TestPushNeedsNoPolls(t *testing.T) {
	t.Parallel()
	for name, transport := range map[string]func(*script) mcp.Transport{"http": (*script).overHTTP, "pipes": (*script).overPipes} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := extension(t, steps{"tools/call": {say(slowly(created))}, "subscriptions/listen": {push(say(`{}`), working, completed)}})
			wantText(t, "done")(connect(t, newClient(nil), transport(s), nil).CallTool(clientrig.Context(t), tool("job")))
			s.wantCount("tasks/get", 0)
			listen := s.requests("subscriptions/listen")[0]
			if !cmp.Equal(listen.field("notifications", "taskIds"), any([]any{"t1"})) || listen.field("_meta", mcp.MetaKeyClientCapabilities, "extensions", wire.Extension) == nil {
				t.Errorf("listen params are %s", listen.params)
			}
		})
	}
}

// Under synctest the listen has run its course before the first poll is due.
func TestPollingCoversForPush(t *testing.T) {
	t.Parallel()
	for name, listen := range map[string]step{
		"refused":             refuse(jsonrpc.CodeMethodNotFound, "no"),
		"ends at once":        push(say(`{}`)),
		"acks and says none":  push(hang),
		"breaks":              push(refuse(jsonrpc.CodeInternalError, "gone"), working),
		"pushes nonsense":     push(hang, `{"taskId":"t1","status":7}`, `{"taskId":"other","status":"failed"}`),
		"leaves out a result": push(hang, working, state("completed")),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := extension(t, steps{"subscriptions/listen": {listen}})
				session := connect(t, newClient(nil), s.inMemory(), nil)
				// A client that trusted the stream would poll only after 30 s.
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				wantText(t, "done")(session.CallTool(ctx, tool("job")))
				s.wantCount("subscriptions/listen", 1)
			})
		})
	}
}

func TestBrokenStreamIsReopened(t *testing.T) {
	t.Parallel()
	s := extension(t, steps{
		"tasks/get":            {say(working)},
		"subscriptions/listen": {push(dropConnection, working), push(hang, completed)},
	})
	wantText(t, "done")(s.connect(nil).CallTool(clientrig.Context(t), tool("job")))
}

func at(second string) string { return `"lastUpdatedAt":"2027-01-01T00:00:0` + second + `Z"` }

func progress(n, message string) string {
	return `"statusMessage":"` + message + `","_meta":{"` + wire.MetaProgress + `":{"progress":` + n + `,"total":2}}`
}

// halfThenDone repeats one state and sends another out of order.
var halfThenDone = []step{
	say(state("working", at("2"), progress("1", "half"))),
	say(state("working", at("2"), progress("1", "half"))),
	say(state("working", at("1"), progress("0", "stale"))),
	say(state("completed", at("3"), progress("2", "all"), `"result":`+doneResult)),
}

var onlyProgress = cmp.Options{
	cmpopts.IgnoreUnexported(taskclient.Task{}),
	cmpopts.IgnoreFields(taskclient.Task{}, "Handle", "UpdatedAt", "Result"),
}

func TestWatchYieldsEachChangeOnce(t *testing.T) {
	t.Parallel()
	var got []*taskclient.Task
	for task, err := range extension(t, steps{"tasks/get": halfThenDone}).connect(nil).Watch(clientrig.Context(t), taskclient.Handle{TaskID: "t1"}) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, task)
	}
	want := []*taskclient.Task{
		{Status: taskclient.Working, Message: "half", Progress: 1, Total: 2},
		{Status: taskclient.Completed, Message: "all", Progress: 2, Total: 2},
	}
	if diff := cmp.Diff(want, got, onlyProgress); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOneSpanCoversATask(t *testing.T) {
	t.Parallel()
	spans, opts := traced()
	s := extension(t, steps{"tasks/get": halfThenDone})
	session := s.connect(opts)
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))

	if len(spans.Ended()) != 1 || spans.Ended()[0].Name() != "tools/call job" {
		t.Fatalf("got spans %v, want only tools/call job", spans.Ended())
	}
	span := spans.Ended()[0]
	var events []string
	for _, event := range span.Events() {
		line := event.Name
		for _, a := range event.Attributes {
			line += " " + string(a.Key) + "=" + a.Value.String()
		}
		events = append(events, line)
	}
	want := []string{
		"mcp.task.progress status=working",
		"mcp.task.progress status=working progress=1 total=2 message=half",
		"mcp.task.progress status=completed progress=2 total=2",
	}
	if diff := cmp.Diff(want, events); diff != "" {
		t.Errorf("events (-want +got):\n%s", diff)
	}
	parent := "00-" + span.SpanContext().TraceID().String() + "-" + span.SpanContext().SpanID().String() + "-01"
	for _, method := range []string{"tools/call", "tasks/get"} {
		if got := s.requests(method)[0].field("_meta", "traceparent"); got != parent {
			t.Errorf("%s has traceparent %v, want %s", method, got, parent)
		}
	}
}

func TestProgressTokenWorksForTasks(t *testing.T) {
	t.Parallel()
	var notes []*mcp.ProgressNotificationParams
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) { notes = append(notes, req.Params) },
	})
	changes := 0
	opts := &taskclient.Options{Call: taskclient.CallOptions{OnProgress: func(*taskclient.Task) { changes++ }}}
	params := tool("job")
	params.SetProgressToken("mine")
	wantText(t, "done")(connect(t, client, extension(t, steps{"tasks/get": halfThenDone}).overHTTP(), opts).CallTool(clientrig.Context(t), params))
	want := []*mcp.ProgressNotificationParams{
		{ProgressToken: "mine", Progress: 1, Total: 2, Message: "half"},
		{ProgressToken: "mine", Progress: 2, Total: 2, Message: "all"},
	}
	if diff := cmp.Diff(want, notes); diff != "" || changes != 3 {
		t.Errorf("%d changes, want 3; notifications (-want +got):\n%s", changes, diff)
	}
}

func TestProgressNotificationsReachTheCallback(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ tool, reply string }{
		"no task":     {"plain", doneResult},
		"legacy task": {"job", `{"task":` + working + `}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			heard := make(chan struct{})
			afterProgress := func(result string) (string, error) {
				clientrig.Receive(t, heard)
				return result, nil
			}
			s := legacy(t, steps{
				"tools/call": {func(r *request) (string, error) {
					r.notify(wire.NotifyProgress, `{"progress":1,"total":2,"message":"half","progressToken":"`+r.field("_meta", "progressToken").(string)+`"}`)
					if c.tool == "job" {
						return c.reply, nil
					}
					return afterProgress(c.reply)
				}},
				"tasks/get": {say(working), func(*request) (string, error) {
					select {
					case <-heard:
						return state("completed"), nil
					default:
						return working, nil
					}
				}},
			})
			wantText(t, "done")(s.connect(nil).Call(clientrig.Context(t), tool(c.tool), &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) {
				if task.Status == taskclient.Working && task.Progress == 1 && task.Total == 2 && task.Message == "half" {
					close(heard)
				}
			}}))
		})
	}
}
