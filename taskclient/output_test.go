package taskclient_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

// logLines are what the "log" tool writes: one before its gate, and several pages after it.
var logLines = func() (lines []string) {
	for n := range 40 {
		lines = append(lines, fmt.Sprint(n, strings.Repeat(" ", 15<<10)))
	}
	return lines
}()

func wantLines(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got lines %.3q, want %.3q", got, want)
	}
}

func TestOutputComesWhileTheToolRunsAndAfterwards(t *testing.T) {
	everyWay(t, func(t *testing.T, h *host, dial func(elicitFunc) *taskclient.Session) {
		ctx, session := clientrig.Context(t), dial(nil)
		var got []string
		var handle taskclient.Handle
		wantText(t, "done")(session.Call(ctx, tool("log"), &taskclient.CallOptions{OnOutput: func(next taskclient.Handle, lines []string) {
			if got == nil {
				close(h.gate)
			}
			got, handle = append(got, lines...), next
		}}))
		wantLines(t, got, logLines)

		got, handle.OutputCursor = nil, 0
		for lines := []string{""}; len(lines) > 0; got = append(got, lines...) {
			var err error
			if lines, handle, err = session.Output(ctx, handle); err != nil {
				t.Fatal(err)
			}
		}
		wantLines(t, got, logLines)

		handle.OutputCursor++
		if _, _, err := session.Output(ctx, handle); err == nil || errors.Is(err, taskclient.ErrNotFound) || !strings.Contains(err.Error(), "cursor") {
			t.Errorf("past the end got %v, want an error about the cursor", err)
		}
		_, _, err := session.Output(ctx, taskclient.Handle{TaskID: "unknown"})
		wantHandle(t, err, taskclient.ErrNotFound)
	})
}

func TestOutputResumesFromTheHandleInAnError(t *testing.T) {
	clientrig.EachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		h := newHost(t)
		first := connect(t, newClient(nil), h.inMemory(), speaking(version))
		var got []string
		_, err := first.Call(ctx, tool("log"), &taskclient.CallOptions{OnOutput: func(_ taskclient.Handle, lines []string) {
			got = append(got, lines...)
			first.Close()
		}})
		interrupted, ok := errors.AsType[*taskclient.Error](err)
		if !ok {
			t.Fatalf("got %v, want an error with a handle", err)
		}
		var handle taskclient.Handle
		if saved, err := json.Marshal(interrupted.Handle); err != nil || json.Unmarshal(saved, &handle) != nil {
			t.Fatalf("the handle does not survive JSON: %s, %v", saved, err)
		}

		close(h.gate)
		second := connect(t, newClient(nil), h.inMemory(), speaking(version))
		wantText(t, "done")(second.Wait(ctx, handle, &taskclient.CallOptions{OnOutput: func(_ taskclient.Handle, lines []string) {
			got = append(got, lines...)
		}}))
		wantLines(t, got, logLines)
	})
}

func TestOutputSurvivesLostReplies(t *testing.T) {
	clientrig.EachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		h := newHost(t)
		close(h.gate)
		var polls atomic.Int32
		transport := h.overHTTP(nil)
		transport.HTTPClient = &http.Client{Transport: clientrig.RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			var message struct{ Method string }
			if req.Method == http.MethodPost {
				body, _ := req.GetBody()
				if err := json.NewDecoder(body).Decode(&message); err != nil {
					return nil, err
				}
			}
			resp, err := ownTransport.RoundTrip(req)
			if err == nil && message.Method == wire.MethodGet && polls.Add(1)%2 == 1 {
				resp.Body.Close()
				return nil, errors.New("the reply was lost")
			}
			return resp, err
		})}
		var got []string
		wantText(t, "done")(connect(t, newClient(nil), transport, speaking(version)).Call(ctx, tool("log"), &taskclient.CallOptions{
			OnOutput: func(_ taskclient.Handle, lines []string) { got = append(got, lines...) },
		}))
		wantLines(t, got, logLines)
	})
}

func TestOutputIsNotFetchedUnlessAskedFor(t *testing.T) {
	clientrig.EachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		h := newHost(t)
		close(h.gate)
		var messages testlog.Buffer
		opts := &taskclient.Options{Protocol: version, MessageLog: messages.Logger()}
		session := connect(t, newClient(nil), h.inMemory(), opts)
		var handle taskclient.Handle
		wantText(t, "done")(session.Call(ctx, tool("log"), &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) { handle = task.Handle }}))
		if _, _, err := session.Output(ctx, handle); err != nil || messages.Count(wire.MetaOutputCursor) != 1 {
			t.Errorf("%d requests had a cursor (%v), want only that of Output", messages.Count(wire.MetaOutputCursor), err)
		}
	})
}
