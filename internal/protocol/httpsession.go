package protocol

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// defaultSessionTimeout keeps abandoned sessions from piling up.
const defaultSessionTimeout = 30 * time.Minute

// An httpSession is a stateful HTTP connection, for a client before 2026-07-28.
//
// The SDK closes a session by waiting for its requests, which may be waiting for a
// task. So on DELETE, or once the session is idle, those waits are ended first.
type httpSession struct {
	handler *httpHandler
	conn    connection
	ended   context.Context
	end     context.CancelFunc

	direct  atomic.Pointer[shim.DirectSession]
	streams atomic.Int32 // open GET requests, which carry notifications

	mu     sync.Mutex
	on     *Server
	sdk    *mcp.ServerSession // nil until initialize
	active int                // HTTP requests and streams
	idle   *time.Timer
}

func (h *httpHandler) serveSession(w http.ResponseWriter, r *http.Request, arrived arrival, body []byte, calls []*jsonrpc.Request) {
	s := h.sessionFor(w, r, arrived)
	if s == nil {
		return
	}
	initialized := s.enter()
	defer s.leave()
	if r.Method == http.MethodGet {
		s.streams.Add(1)
		defer s.streams.Add(-1)
	}
	if r.Method == http.MethodDelete && initialized {
		s.end()
		defer s.close() // even if the SDK refuses the request
	}

	if initialized && h.opts.EventStore != nil {
		arrived.gone = s.ended // a client that hangs up may come back for its response
	} else {
		var hungUp context.CancelFunc
		arrived.gone, hungUp = context.WithCancel(s.ended)
		context.AfterFunc(r.Context(), hungUp)
		defer hungUp()
	}
	arrivals := make([]arrival, len(calls))
	for i, call := range calls {
		arrivals[i] = arrived
		arrivals[i].Dropped = shim.DroppedFrom(call)
		if _, taken := s.conn.arrivals.LoadOrStore(call.ID, &arrivals[i]); taken {
			refuse(w, http.StatusBadRequest, shim.IDInUse())
			return
		}
		defer s.conn.arrivals.CompareAndDelete(call.ID, &arrivals[i])
	}
	var direct *shim.DirectSession
	// The session's version decides how a request is served, even if its header names another.
	if version := s.conn.negotiated.Load(); version != nil && *version == wire.LegacyVersion {
		direct = s.direct.Load()
	}
	direct.Serve(shim.Unwrapping(w, len(calls)), r, body, calls, func(w http.ResponseWriter) (reached bool) {
		// Our middleware takes a call's arrival. Put it back, in case direct dispatch tried and gave up.
		if len(calls) == 1 {
			s.conn.arrivals.LoadOrStore(calls[0].ID, &arrivals[0])
		}
		h.stateful.ServeHTTP(w, r.WithContext(s.conn.into(r.Context())))
		return len(calls) == 1 && !s.conn.arrivals.CompareAndDelete(calls[0].ID, &arrivals[0])
	})
}

// sessionFor returns the request's session, or a new one, or answers and returns
// nil. The SDK ties a session to its user only if there is a token.
func (h *httpHandler) sessionFor(w http.ResponseWriter, r *http.Request, arrived arrival) *httpSession {
	id := r.Header.Get(wire.HeaderSession)
	if id == "" {
		s := &httpSession{handler: h}
		s.conn.base, s.conn.stateful = arrived, s
		s.ended, s.end = context.WithCancel(context.Background())
		return s
	}
	found, _ := h.sessions.Load(id)
	switch s, _ := found.(*httpSession); {
	case s == nil || s.ended.Err() != nil:
		http.Error(w, "session not found", http.StatusNotFound)
	case s.conn.base.caller.UserID != arrived.caller.UserID:
		http.Error(w, "session user mismatch", http.StatusForbidden)
	default:
		s.on.use()
		return s
	}
	return nil
}

// dropsNotifications reports that the SDK would drop a notification, after encoding it. s may be nil.
func (s *httpSession) dropsNotifications() bool {
	return s != nil && s.streams.Load() == 0 && s.handler.opts.EventStore == nil
}

// open makes the session findable until it ends.
func (s *httpSession) open(values context.Context, on *Server, session *mcp.ServerSession) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.on, s.sdk = on, session
	s.direct.Store(shim.NewDirectSession(values, on.Tools.MCP, session, &s.handler.opts))
	s.handler.sessions.Store(session.ID(), s)
	context.AfterFunc(s.ended, func() {
		s.handler.sessions.CompareAndDelete(session.ID(), s)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopIdling()
	})
}

func (s *httpSession) enter() (initialized bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active++
	s.stopIdling()
	return s.sdk != nil
}

func (s *httpSession) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	timeout := cmp.Or(s.handler.opts.SessionTimeout, defaultSessionTimeout)
	if s.active--; s.active == 0 && s.sdk != nil && s.ended.Err() == nil && timeout > 0 {
		s.idle = time.AfterFunc(timeout, s.close)
	}
}

func (s *httpSession) stopIdling() {
	if s.idle != nil {
		s.idle.Stop()
	}
}

func (s *httpSession) close() {
	s.end()
	_ = s.sdk.Close() // it fails only as the host's event store does
}
