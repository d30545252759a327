package taskclient_test

import (
	"bytes"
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
