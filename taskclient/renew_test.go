package taskclient_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// forgetful gives a script HTTP sessions, which end when the epoch changes.
func forgetful(s *script, epoch *atomic.Int64) mcp.Transport {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(bytes.NewReader(body))
		current := "session-" + strconv.FormatInt(epoch.Load(), 10)
		switch id := req.Header.Get(wire.HeaderSession); {
		case id == "" && !bytes.Contains(body, []byte(`"initialize"`)):
			w.WriteHeader(http.StatusBadRequest)
		case id != "" && id != current:
			w.WriteHeader(http.StatusNotFound)
		case req.Method == http.MethodGet && s.stream != nil:
			s.stream(w, req)
		default:
			w.Header().Set(wire.HeaderSession, current)
			s.ServeHTTP(w, req)
		}
	}))
	s.t.Cleanup(server.Close)
	return &mcp.StreamableClientTransport{Endpoint: server.URL}
}

func TestLostLegacySessionIsRenewedOnce(t *testing.T) {
	t.Parallel()
	var epoch atomic.Int64
	s := legacy(t, nil)
	session := connect(t, newClient(nil), forgetful(s, &epoch), nil)
	wantText(t, "done")(session.CallTool(testContext(t), tool("job")))

	epoch.Add(1)
	var calls sync.WaitGroup
	for range 10 {
		calls.Go(func() {
			if res, err := session.CallTool(testContext(t), tool("job")); text(res) != "done" {
				t.Errorf("got %q, %v", text(res), err)
			}
		})
	}
	calls.Wait()
	s.wantCount("initialize", 2)
	s.wantCount("tools/call", 11)
	if hellos := s.requests("initialize"); !bytes.Equal(hellos[0].params, hellos[1].params) {
		t.Errorf("the second handshake was %s, want %s", hellos[1].params, hellos[0].params)
	}
}

func TestLegacySessionLostDuringATask(t *testing.T) {
	t.Parallel()
	var epoch atomic.Int64
	s := legacy(t, steps{"tasks/get": {func(r *request) (string, error) {
		epoch.Add(1)
		return dropConnection(r)
	}, say(state("completed"))}})
	wantText(t, "done")(connect(t, newClient(nil), forgetful(s, &epoch), nil).CallTool(testContext(t), tool("job")))
	s.wantCount("tools/call", 1)
}

func TestLegacySessionOutlastsManyRestarts(t *testing.T) {
	t.Parallel()
	const restarts = 10
	var epoch atomic.Int64
	connected, settled := make(chan struct{}), make(chan struct{})
	s := legacy(t, nil)
	s.stream = func(w http.ResponseWriter, req *http.Request) {
		if id := req.Header.Get("Last-Event-ID"); id != "" {
			t.Errorf("asked to resume from %q, which the server never sent", id)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "retry: 1\n\n")
		w.(http.Flusher).Flush()
		switch epoch.Load() {
		case 0:
			<-connected
		case restarts:
			close(settled)
			<-req.Context().Done()
			return
		}
		epoch.Add(1)
	}
	session := connect(t, newClient(nil), forgetful(s, &epoch), nil)
	close(connected)
	await(t, "the stream to be reopened", settled)
	wantText(t, "done")(session.CallTool(testContext(t), tool("job")))
	s.wantCount("initialize", restarts+1)
}
