package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// errRejected is the SDK's error for a message that was not sent, on a connection that is still good.
var errRejected = &jsonrpc.Error{Code: -32005, Message: "rejected by transport"}

// A directStream is the HTTP response to one call. It is also the transport, and connection,
// of the call's session, so that notifications can go ahead of the answer.
type directStream struct {
	gone   context.Context
	asJSON bool
	closed chan struct{}

	mu        sync.Mutex
	w         http.ResponseWriter // nil once it has ended
	began     bool                // the status is sent
	keepAlive *time.Timer
	quiet     time.Duration // how long it may be silent before a keep-alive comment
}

func newDirectStream(w http.ResponseWriter, r *http.Request, opts *mcp.StreamableHTTPOptions) *directStream {
	s := &directStream{w: w, gone: r.Context(), asJSON: opts.JSONResponse, quiet: cmp.Or(opts.StreamKeepAlive, mcp.DefaultStreamKeepAlive)}
	if !s.asJSON && s.quiet > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.keepAlive = time.AfterFunc(s.quiet, func() { _ = s.send([]byte(":\n\n")) }) // it fails once the client has gone
	}
	return s
}

// connect returns a session on 2026-07-28, for the caller to close.
func (s *directStream) connect(ctx context.Context, server *mcp.Server, client *mcp.InitializeParams) *mcp.ServerSession {
	s.closed = make(chan struct{})
	state := &mcp.ServerSessionState{InitializeParams: client, NegotiatedProtocolVersion: wire.ExtensionVersion}
	session, _ := server.Connect(ctx, s, &mcp.ServerSessionOptions{State: state}) // s always connects
	return session
}

func (s *directStream) Connect(context.Context) (mcp.Connection, error) { return s, nil }
func (s *directStream) SessionID() string                               { return "" }
func (s *directStream) Close() error                                    { close(s.closed); return nil } // the SDK calls it once

func (s *directStream) Read(context.Context) (jsonrpc.Message, error) {
	<-s.closed
	return nil, io.EOF
}

func (s *directStream) Write(ctx context.Context, m jsonrpc.Message) error {
	message, err := jsonrpc.EncodeMessage(m)
	if err != nil {
		return err
	}
	if req, ok := m.(*jsonrpc.Request); ok && req.IsCall() {
		return fmt.Errorf("%w: stateless servers cannot make requests", errRejected)
	}
	if s.asJSON || ctx.Value(sdkKeys().id) == nil {
		err = errNoStream
	} else {
		err = s.send(fmt.Appendf(nil, "%s%s%s", eventStart, message, eventEnd))
	}
	if err != nil {
		return fmt.Errorf("%w: undelivered message: %w", errRejected, err)
	}
	return nil
}

var errNoStream = errors.New("stream not connected or already closed")

// setHeaders comes just before the first write. The caller holds the lock, or has ended the stream.
func (s *directStream) setHeaders(w http.ResponseWriter) {
	header := w.Header()
	values := []string{"no-cache, no-transform", "application/json", "keep-alive", "no"} // in one allocation
	if header["Cache-Control"], header["Content-Type"] = values[0:1:1], values[1:2:2]; !s.asJSON {
		values[1] = "text/event-stream"
		header["Connection"], header["X-Accel-Buffering"] = values[2:3:3], values[3:4:4]
	}
}

// send writes a part of an event stream, ahead of the answer.
func (s *directStream) send(frame []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil || s.gone.Err() != nil {
		return errNoStream
	}
	if !s.began {
		s.setHeaders(s.w)
	}
	if _, err := s.w.Write(frame); err != nil {
		return err
	}
	_ = http.NewResponseController(s.w).Flush() // not every writer can
	if s.began = true; s.keepAlive != nil {
		s.keepAlive.Reset(s.quiet)
	}
	return nil
}

// respond does not flush, so that the answer and the end of the response leave together.
func (s *directStream) respond(r response) {
	w, began := s.end()
	if !began {
		s.setHeaders(w)
	}
	if r.event == nil || s.gone.Err() != nil {
		return
	}
	body := r.event[len(eventStart):]
	if r.status != 0 && !began {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Del("X-Accel-Buffering")
		w.WriteHeader(r.status)
	} else if !s.asJSON {
		body = append(r.event, eventEnd...)
	}
	_, _ = w.Write(body) // it fails only if the client has gone
}

// end takes the writer from the stream. It may be repeated.
func (s *directStream) end() (w http.ResponseWriter, began bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keepAlive != nil {
		s.keepAlive.Stop()
	}
	w, s.w = s.w, nil
	return w, s.began
}
