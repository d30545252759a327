package server

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// maxSessionEnvelopes leaves room for the methods and a few tools.
const maxSessionEnvelopes = 16

// A DirectSession is direct dispatch for one stateful session on 2025-11-25.
//
// On that protocol only the SDK can send on a request's stream, or cancel the request. The host's
// middleware might need either, so a server that has any gets no direct dispatch. Otherwise it
// takes requests about tasks, and calls that ask for a task.
//
// The SDK does not tell that a session is closing until its last call has ended, so direct
// requests are still served during that wait.
type DirectSession struct {
	server  *mcp.Server
	session *mcp.ServerSession
	values  context.Context
	opts    *mcp.StreamableHTTPOptions

	mu     sync.Mutex
	served []string           // envelopes, oldest first
	inSDK  map[jsonrpc.ID]int // the calls that the SDK has now
}

// NewDirectSession takes the context of the session's initialize request. The SDK must have no
// SessionTimeout, since it does not see every request. It returns nil if none may go direct.
func NewDirectSession(ctx context.Context, server *mcp.Server, session *mcp.ServerSession, opts *mcp.StreamableHTTPOptions) *DirectSession {
	if !sdkIsKnown() || opts.EventStore != nil || opts.OnRequestSummary != nil {
		return nil
	}
	return &DirectSession{server: server, session: session, values: context.WithoutCancel(ctx), opts: opts, inSDK: map[jsonrpc.ID]int{}}
}

// ErrNeedsStream has the SDK serve a request afresh. See [LacksStream].
var ErrNeedsStream = wire.InternalError("the request needs its stream")

type lacksStreamKey struct{}

// LacksStream reports that ctx is of a request that can neither be cancelled nor send anything
// ahead of its answer. If it must wait or send, it changes nothing and returns [ErrNeedsStream].
func LacksStream(ctx context.Context) bool { return ctx.Value(lacksStreamKey{}) != nil }

// Serve answers r, by itself or through bySDK. That reports whether the call passed the SDK's
// checks and reached the server's middleware. s may be nil.
func (s *DirectSession) Serve(w http.ResponseWriter, r *http.Request, body []byte, calls []*jsonrpc.Request, bySDK func(http.ResponseWriter) (reached bool)) {
	if s == nil || len(calls) != 1 {
		bySDK(w)
		return
	}
	room := takeScratch()
	defer room.release()
	var req *directRequest
	chain := Chain(s.server)
	if isAlone(chain) {
		req = decodeDirect(room, r, body, calls[0], wire.LegacyVersion)
	}
	if req != nil {
		if token := auth.TokenInfoFromContext(r.Context()); token != nil {
			req.cover("user", token.UserID)
		}
		if s.mayDispatch(req) && s.dispatch(w, r, chain, req) {
			return
		}
	}

	s.count(calls[0].ID, +1)
	defer s.count(calls[0].ID, -1)
	noted := &statusNoter{ResponseWriter: w}
	if bySDK(noted) && req != nil && !noted.refused {
		s.remember(string(req.envelope))
	}
}

func (s *DirectSession) mayDispatch(req *directRequest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inSDK[req.ID] == 0 && slices.ContainsFunc(s.served, func(served string) bool { return served == string(req.envelope) })
}

func (s *DirectSession) count(id jsonrpc.ID, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inSDK[id] += change; s.inSDK[id] == 0 {
		delete(s.inSDK, id)
	}
}

func (s *DirectSession) remember(envelope string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.served, envelope) {
		s.served = append(slices.Delete(s.served, 0, max(0, len(s.served)+1-maxSessionEnvelopes)), envelope)
	}
}

func (s *DirectSession) dispatch(w http.ResponseWriter, r *http.Request, chain mcp.MethodHandler, req *directRequest) (answered bool) {
	ctx, cancel := context.WithCancel(&sdkContext{Context: s.values, id: req.ID})
	defer cancel()
	// Only tasks/result waits. The others pass their context to runs, which must not inherit this mark.
	if req.Method == wire.MethodResult {
		ctx = context.WithValue(ctx, lacksStreamKey{}, true)
	}
	stream := newDirectStream(w, r, s.opts)
	defer stream.end()
	res, err := chain(ctx, req.Method, req.on(s.session, req.meta, r))
	if err == error(ErrNeedsStream) { //nolint:errorlint // Is compares only codes
		return false
	}
	stream.answer(req.Request, nil, res, err)
	return true
}

// A statusNoter notes whether the SDK refused the request with an HTTP error.
type statusNoter struct {
	http.ResponseWriter
	refused bool
}

func (w *statusNoter) WriteHeader(status int) {
	w.refused = status != http.StatusOK
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusNoter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
