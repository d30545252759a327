package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/retry"
	"github.com/mcptasks/mcptasks/internal/wire"
)

const (
	renewTimeout = 30 * time.Second
	// resumeFor is how long to keep trying to resume the stream of one call.
	resumeFor       = 30 * time.Second
	ownPrefix       = "mcptasks-" // of the event and request IDs that no server made
	headerLastEvent = "Last-Event-ID"

	initializedMessage = `{"jsonrpc":"2.0","method":"notifications/initialized","params":{}}`
	pingMessage        = `{"jsonrpc":"2.0","id":"mcptasks-ping","method":"ping"}`
)

// A renewer keeps a legacy HTTP session alive across server restarts. The SDK ends
// its connection for good when the server says that the session is gone. The
// renewer repeats the handshake instead, and then the request, which the server has
// not run.
type renewer struct {
	http     *roundTripper
	protocol atomic.Pointer[string] // the version in use; nil while renewal is off
	current  atomic.Pointer[httpSession]
	renewing chans.Mutex
}

type httpSession struct {
	id         string
	initialize []byte // the request that started it
	renewals   int    // how many sessions came before it
	alive      context.Context
	end        context.CancelFunc
}

func (r *renewer) begin(id string, initialize []byte) {
	session := &httpSession{id: id, initialize: initialize}
	session.alive, session.end = context.WithCancel(context.Background())
	if old := r.current.Load(); old != nil {
		session.renewals = old.renewals + 1
		defer old.end()
	}
	r.current.Store(session)
}

// roundTrip sends req, and notes in its reply which session it went in.
func (r *renewer) roundTrip(req *http.Request, to *reply) (*http.Response, error) {
	if r.protocol.Load() != nil && r.current.Load() != nil {
		if req.Method == http.MethodGet {
			return r.openStream(req, to)
		}
		return r.send(req, to)
	}
	resp, err := r.http.send(req)
	if err == nil && req.Header.Get(wire.HeaderSession) == "" && resp.Header.Get(wire.HeaderSession) != "" {
		if call := postedCall(req); call != nil && call.Method == wire.MethodInitialize {
			r.begin(resp.Header.Get(wire.HeaderSession), postedBody(req))
		}
	}
	return resp, err
}

// errIncompatible means that the server will not give a session like the lost one.
var errIncompatible = errors.New("the server no longer accepts the session's handshake")

// send sends req in the current session, and again in a new one if that is lost.
func (r *renewer) send(req *http.Request, to *reply) (*http.Response, error) {
	session := r.current.Load()
	resp, err := r.sendIn(session, req, to)
	if err != nil || req.Method == http.MethodDelete || !r.isLost(session, req, resp.StatusCode) {
		return resp, err
	}
	resp.Body.Close()
	if req.Method == http.MethodPost && postedCall(req) == nil {
		// A response or notification means nothing outside its own session.
		return emptyReply(req, http.StatusAccepted), nil
	}
	if err := r.renew(req, session); errors.Is(err, errIncompatible) {
		r.http.conn.opts.Logger.Warn("the server lost the session, and it cannot be replaced", "error", err)
		return emptyReply(req, http.StatusNotFound), nil // the SDK ends the connection
	} else if err != nil {
		return nil, fmt.Errorf("the server lost the session, and starting another failed: %w", err)
	}
	again := req.Clone(req.Context())
	if req.Method == http.MethodPost {
		setPostBody(again, postedBody(req))
	}
	return r.sendIn(r.current.Load(), again, to)
}

// isLost reports whether status means that the server does not know the session.
// The specification says 404. Many servers say 400, which may also be about the
// request itself, so a ping tells the two apart.
func (r *renewer) isLost(session *httpSession, req *http.Request, status int) bool {
	if status != http.StatusBadRequest {
		return status == http.StatusNotFound
	}
	pong, err := r.post(req.Context(), req, session.id, []byte(pingMessage))
	return err == nil && (pong.status == http.StatusBadRequest || pong.status == http.StatusNotFound)
}

func (r *renewer) sendIn(session *httpSession, req *http.Request, to *reply) (*http.Response, error) {
	to.session = session
	restored := session.restoreID(req)
	if restored == nil {
		return emptyReply(req, http.StatusAccepted), nil
	}
	resp, err := r.http.send(inSession(req.Context(), restored, session.id))
	if err == nil {
		resp.Header.Del(wire.HeaderSession) // the SDK knows only the first ID
	}
	return resp, err
}

func inSession(ctx context.Context, req *http.Request, id string) *http.Request {
	req = req.Clone(ctx)
	req.Header.Del(wire.HeaderSession)
	if id != "" {
		req.Header.Set(wire.HeaderSession, id)
	}
	return req
}

// openStream opens the session's own stream, or resumes the stream of a call. It
// waits out an outage, which would use up the SDK's few retries. A stream that
// cannot be resumed is given to the SDK as an empty one, which fails only its call.
func (r *renewer) openStream(req *http.Request, to *reply) (resp *http.Response, err error) {
	if strings.HasPrefix(req.Header.Get(headerLastEvent), ownPrefix) {
		req = req.Clone(req.Context())
		req.Header.Del(headerLastEvent)
	}
	resuming := req.Header.Get(headerLastEvent) != ""
	policy := retry.Policy{For: math.MaxInt64}
	if resuming {
		policy.For = resumeFor
	}
	err = policy.Do(req.Context(), func() (err error) {
		if resp, err = r.send(req, to); err != nil { //nolint:bodyclose // the caller does
			return retry.Temporary(err)
		}
		if resp.StatusCode >= 500 {
			resp.Body.Close()
			return retry.Temporary(fmt.Errorf("HTTP status %d", resp.StatusCode))
		}
		return nil
	})
	switch {
	case err != nil && req.Context().Err() != nil:
		return nil, err
	case err != nil:
		return emptyReply(req, http.StatusOK), nil
	case resuming && resp.StatusCode/100 == 4 && to.session.renewals > 0: // the event belongs to a lost session
		resp.Body.Close()
		return emptyReply(req, http.StatusOK), nil
	case !resuming && resp.StatusCode == http.StatusOK:
		prependEventID(resp)
	}
	return resp, nil
}

// prependEventID starts a stream with a new event ID. Without one, the SDK counts
// every reconnection in a session's life towards its limit of five.
func prependEventID(resp *http.Response) {
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader("id: "+ownPrefix+rand.Text()+"\n\n"), resp.Body), resp.Body}
}

// renew replaces the lost session, unless another request already has.
func (r *renewer) renew(req *http.Request, lost *httpSession) error {
	server, err := r.replace(req, lost)
	if server != nil {
		r.http.conn.opts.OnNewSession(server)
	}
	return err
}

// replace returns what the server says of itself, or nil if it started no session.
func (r *renewer) replace(req *http.Request, lost *httpSession) (*mcp.InitializeResult, error) {
	ctx, cancel := context.WithTimeout(req.Context(), renewTimeout)
	defer cancel()
	if err := r.renewing.Lock(ctx); err != nil {
		return nil, err
	}
	defer r.renewing.Unlock()
	if r.current.Load() != lost {
		return nil, nil
	}
	var server mcp.InitializeResult
	switch got, err := r.post(ctx, req, "", lost.initialize); {
	case err != nil:
		return nil, err
	case got.status/100 != 2 && got.status != http.StatusBadRequest:
		return nil, fmt.Errorf("HTTP status %d", got.status)
	case json.Unmarshal(got.result, &server) != nil || server.ProtocolVersion != *r.protocol.Load():
		return nil, errIncompatible
	default:
		ack, err := r.post(ctx, req, got.session, []byte(initializedMessage))
		if err != nil {
			return nil, err
		}
		if ack.status/100 != 2 {
			return nil, fmt.Errorf("HTTP status %d", ack.status)
		}
		r.begin(got.session, lost.initialize)
		return &server, nil
	}
}

type postResult struct {
	status  int
	session string
	result  json.RawMessage
}

// post sends a message of our own in session id, with the address and credentials
// of like.
func (r *renewer) post(ctx context.Context, like *http.Request, id string, message []byte) (postResult, error) {
	req := inSession(ctx, like, id)
	req.Method = http.MethodPost
	setPostBody(req, message)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	req.Header.Del(headerLastEvent)
	var ex Exchange
	resp, err := r.http.send(req)
	if err == nil {
		resp, err = r.http.filterBody(resp, &reply{conn: r.http.conn, ex: &ex, finish: func() {}})
	}
	if err != nil {
		return postResult{}, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return postResult{resp.StatusCode, resp.Header.Get(wire.HeaderSession), ex.Result()}, err
}
