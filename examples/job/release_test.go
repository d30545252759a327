package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/tasktest"
)

// A world is the server under test, with the fake services that it calls.
type world struct {
	*tasktest.Server
	t        *testing.T
	fakes    *fakeServices
	webhooks []string // guarded by fakes.mu
	down     bool     // whether the receiver of webhooks is down; guarded likewise
	handler  http.Handler
}

func start(t *testing.T, s *tasktest.Server) *world {
	secret, err := standardwebhooks.NewWebhookRaw([]byte("a secret for tests"))
	if err != nil {
		t.Fatal(err)
	}
	w := &world{Server: s, t: t}
	w.fakes = &fakeServices{stage: time.Minute, verifier: secret, onWebhook: func(m webhook) {
		w.webhooks = append(w.webhooks, fmt.Sprint(m.Type, " ", m.Data.User, " ", m.Data.Version))
	}}
	w.handler = w.fakes.routes()
	client := &http.Client{Transport: w}
	r := &releaser{ci: ciClient{client, "http://ci"}, webhooks: webhookSender{client, "http://hooks/webhooks", secret}, poll: 100 * time.Second}
	s.Start(service, r.options(), func(tasks *taskserver.Runtime) http.Handler {
		return r.routes(tasks, tokens{"developer", "manager"}.verify)
	})
	return w
}

// RoundTrip calls the fakes directly, since the fake clock stands still while anything waits on a socket.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	w.fakes.mu.Lock()
	down := w.down && req.URL.Host == "hooks"
	w.fakes.mu.Unlock()
	reply := httptest.NewRecorder()
	if down {
		reply.WriteHeader(http.StatusBadGateway)
	} else {
		w.handler.ServeHTTP(reply, req)
	}
	return reply.Result(), nil
}

func (w *world) setDown(down bool) {
	w.fakes.mu.Lock()
	defer w.fakes.mu.Unlock()
	w.down = down
}

func (w *world) decide(user, taskID, verb string, want int) {
	w.t.Helper()
	req, _ := http.NewRequest(http.MethodPost, "http://localhost/releases/"+taskID+"/"+verb, nil)
	req.Header.Set("Authorization", "Bearer "+user)
	resp, err := w.HTTPClient().Do(req)
	if err != nil {
		w.t.Fatal(err)
	}
	resp.Body.Close()
	if resp.StatusCode != want {
		w.t.Errorf("%s by %s: got %s, want %d", verb, user, resp.Status, want)
	}
}

type outcome struct {
	Result                string
	Log, Builds, Webhooks []string
}

// expect checks what a call came to, once its events have had time to be delivered.
func (w *world) expect(call *tasktest.Call, want outcome) outcome {
	w.t.Helper()
	got := outcome{Result: call.Result().Text}
	got.Log, _ = call.Output()
	w.Advance(time.Hour)
	w.fakes.mu.Lock()
	defer w.fakes.mu.Unlock()
	for _, b := range w.fakes.builds {
		state, _ := w.fakes.progress(b)
		if b.published {
			state = "published"
		}
		got.Builds = append(got.Builds, fmt.Sprint(state, " after ", b.refusals, " refusals"))
	}
	got.Webhooks = w.webhooks
	if diff := cmp.Diff(want, got); diff != "" {
		w.t.Errorf("(-want +got):\n%s", diff)
	}
	return got
}

const asked = "release.needs_approval developer 1.0"

var (
	version = releaseInput{"1.0"}
	fullLog = []string{"fetching", "compiling", "testing", "packaging", "waiting for a manager"}
)

func TestAnApprovedReleaseIsPublished(t *testing.T) {
	tasktest.EveryPath(t, func(t *testing.T, s *tasktest.Server) outcome {
		w := start(t, s)
		call := s.Call("developer", "release", version)
		call.Signal(managerSignal, decision{"manager", true})
		return w.expect(call, outcome{
			`{"approvedBy":"manager","url":"https://downloads.example/1.0"}`, fullLog,
			[]string{"published after 2 refusals"}, []string{asked, "release.published developer 1.0"},
		})
	})
}

func TestOnlyAManagerDecidesAndOnlyOnce(t *testing.T) {
	tasktest.Run(t, func(t *testing.T, s *tasktest.Server) {
		w := start(t, s)
		call := s.Call("developer", "release", version)
		s.Advance(time.Hour)
		w.decide("developer", call.TaskID(), "approve", http.StatusForbidden)
		w.decide("manager", "unknown", "approve", http.StatusNotFound)
		w.decide("manager", call.TaskID(), "reject", http.StatusNoContent)
		w.decide("manager", call.TaskID(), "approve", http.StatusConflict)
		w.expect(call, outcome{"manager turned the release down", fullLog, []string{"passed after 2 refusals"}, []string{asked, "release.failed developer 1.0"}})
	})
}

func TestAReleaseThatNobodyApprovesFails(t *testing.T) {
	tasktest.Run(t, func(t *testing.T, s *tasktest.Server) {
		w := start(t, s)
		w.expect(s.Call("developer", "release", version),
			outcome{"no manager answered in time", fullLog, []string{"passed after 2 refusals"}, []string{asked, "release.failed developer 1.0"}})
	})
}

func TestARefusedBuildIsNotTriedAgain(t *testing.T) {
	tasktest.Run(t, func(t *testing.T, s *tasktest.Server) {
		w, began := start(t, s), time.Now()
		call := s.Call("developer", "release", releaseInput{})
		if call.Result(); time.Since(began) > 5*patiently.Wait {
			t.Errorf("it took %v, so it was tried again", time.Since(began))
		}
		w.expect(call, outcome{"the build service refused: 400 Bad Request", nil, []string{"stopped after 0 refusals"}, []string{"release.failed developer "}})
	})
}

func TestCancellingStopsTheBuildAndTheWebhookOutlastsAnOutage(t *testing.T) {
	tasktest.Run(t, func(t *testing.T, s *tasktest.Server) {
		w := start(t, s)
		call := s.Call("developer", "release", version)
		s.Advance(30 * time.Second)
		w.setDown(true)
		call.Cancel()
		s.Advance(5 * time.Minute)
		s.Crash()
		w.setDown(false)
		w.expect(call, outcome{"cancelled", fullLog[:1], []string{"stopped after 2 refusals"}, []string{"release.cancelled developer 1.0"}})
	})
}

// interruptAt is an output that presses Ctrl-C when it has been given a text.
type interruptAt struct {
	strings.Builder
	text      string
	interrupt func()
}

func (w *interruptAt) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.text) {
		w.interrupt()
	}
	return w.Builder.Write(p)
}

func TestTheProgramRunsAndDrains(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	out := &interruptAt{text: "Try it yourself", interrupt: cancel}
	if err := run(ctx, log.New(out, "", 0), 10*time.Millisecond); err != nil {
		t.Error(err)
	}
	for _, want := range []string{"| packaging", `"approvedBy":"manager"`, "webhook: release.published", "webhook: release.cancelled", "draining"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
}
