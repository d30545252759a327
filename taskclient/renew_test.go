package taskclient_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

// withSessions gives a script HTTP sessions, which end when the epoch changes.
func withSessions(s *script, epoch *atomic.Int64) *mcp.StreamableClientTransport {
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
	session := connect(t, newClient(nil), withSessions(s, &epoch), nil)
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))

	epoch.Add(1)
	var calls sync.WaitGroup
	for range 10 {
		calls.Go(func() {
			if res, err := session.CallTool(clientrig.Context(t), tool("job")); clientrig.Text(res) != "done" {
				t.Errorf("got %q, %v", clientrig.Text(res), err)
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
	wantText(t, "done")(connect(t, newClient(nil), withSessions(s, &epoch), nil).CallTool(clientrig.Context(t), tool("job")))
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
	session := connect(t, newClient(nil), withSessions(s, &epoch), nil)
	close(connected)
	clientrig.Receive(t, settled)
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))
	s.wantCount("initialize", restarts+1)
}

func TestQuestionOfALostSessionGetsNoReply(t *testing.T) {
	t.Parallel()
	var (
		epoch atomic.Int64
		asked atomic.Int32
	)
	s := askingScript(t, true)
	ask := s.steps["tasks/result"][0]
	ended := make(chan struct{})
	s.steps["tasks/result"] = []step{func(r *request) (string, error) {
		ctx, cancel := context.WithCancel(r.ctx)
		go func() {
			defer cancel()
			clientrig.Receive(t, ended)
		}()
		r.ctx = ctx
		return ask(r)
	}, ask}
	wantText(t, "done")(connect(t, newClient(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		if asked.Add(1) > 1 {
			return clientrig.Accept(ctx, req)
		}
		epoch.Add(1)
		<-ctx.Done()
		close(ended)
		return nil, ctx.Err()
	}), withSessions(s, &epoch), nil).CallTool(clientrig.Context(t), tool("job")))
	if reply := <-s.replies; reply.Error != nil || len(s.replies) > 0 {
		t.Errorf("the server got %+v and %d more, want only the answer", reply, len(s.replies))
	}
}

// A restarted server numbers its requests from the start again.
func TestRenewedSessionMayRepeatTheIDOfAnOpenQuestion(t *testing.T) {
	t.Parallel()
	var epoch atomic.Int64
	id, err := jsonrpc.MakeID(1.0)
	must.Succeed(t, err)
	stringID, err := jsonrpc.MakeID(`a:"b"`)
	must.Succeed(t, err)
	first, second, withdrawn, firstMayEnd := make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{})
	defer close(firstMayEnd)
	ask := func(r *request, message string) {
		r.send(&jsonrpc.Request{ID: id, Method: wire.MethodElicit, Params: []byte(`{"message":"` + message + `"}`)})
	}
	// The server's waits share one deadline, which comes before the calls', so a call fails with what was missed.
	waiting, cancel := context.WithTimeout(t.Context(), testrig.Patience/2)
	defer cancel()
	var s *script
	s = legacy(t, steps{"tools/call": {func(r *request) (string, error) {
		if ask(r, "first"); !chans.Await(waiting, first) {
			return "", errors.New("the first question reached no handler")
		}
		epoch.Add(1)
		return doneResult, nil
	}, func(r *request) (string, error) {
		if ask(r, "second"); !chans.Await(waiting, second) {
			return "", errors.New("the question with the repeated ID reached no handler")
		}
		if r.notify("notifications/cancelled", `{"requestId":1}`); !chans.Await(waiting, withdrawn) {
			return "", errors.New("cancelling the repeated ID did not end its handler")
		}
		r.send(&jsonrpc.Request{ID: stringID, Method: "ping"})
		select {
		case reply := <-s.replies:
			if reply.ID != stringID {
				return "", fmt.Errorf("the server got a reply to request %v, want %v", reply.ID.Raw(), stringID.Raw())
			}
			return doneResult, nil
		case <-waiting.Done():
			return "", errors.New("the ping got no reply")
		}
	}}})
	session := connect(t, newClient(func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		if req.Params.Message == "first" {
			close(first)
			<-firstMayEnd
			return clientrig.Accept(ctx, req)
		}
		close(second)
		<-ctx.Done()
		close(withdrawn)
		return nil, ctx.Err()
	}), withSessions(s, &epoch), nil)
	for range 2 {
		wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))
	}
}

func TestBadRequestDoesNotReplaceALiveSession(t *testing.T) {
	t.Parallel()
	s := legacy(t, steps{"ping": {say(`{}`)}, "tools/call": {httpStatus(http.StatusBadRequest)}})
	_, err := connect(t, newClient(nil), withSessions(s, new(atomic.Int64)), nil).CallTool(clientrig.Context(t), tool("plain"))
	must.FailWith(t, err, "Bad Request")
	s.wantCount("initialize", 1)
	s.wantCount("tools/call", 1)
}

func TestSessionEndsIfTheServerComesBackIncompatible(t *testing.T) {
	t.Parallel()
	var (
		epoch atomic.Int64
		log   testlog.Buffer
	)
	s := legacy(t, nil)
	s.steps["initialize"] = append(s.steps["initialize"], refuse(jsonrpc.CodeMethodNotFound, "use server/discover"))
	session := connect(t, newClient(nil), withSessions(s, &epoch), &taskclient.Options{Logger: log.Logger()})
	epoch.Add(1)
	if _, err := session.ListTools(clientrig.Context(t), nil); !errors.Is(err, mcp.ErrSessionMissing) {
		t.Errorf("got %v, want ErrSessionMissing", err)
	}
	wantLogged(t, &log, "cannot be replaced")
}
