package server

import (
	"bytes"
	"context"
	"encoding/json"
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

// A response is a JSON-RPC message in pieces, so that a large result is not copied.
type response struct {
	pieces [][]byte
	status int // if it is an error with an HTTP status of its own
}

// isOurs reports whether res is of a type to which the SDK would add only the server's info.
func isOurs(res mcp.Result) bool {
	switch res := res.(type) {
	case *wire.Task:
		return res != nil
	case *wire.Ack:
		return res != nil
	}
	return false
}

func encodeResponse(call *jsonrpc.Request, serverInfo *mcp.Implementation, res mcp.Result, err error) response {
	if err != nil || !isOurs(res) {
		return encodeBySDK(call, serverInfo, res, err)
	}
	if _, has := res.GetMeta()[mcp.MetaKeyServerInfo]; !has {
		res.SetMeta(wire.WithMeta(res.GetMeta(), mcp.MetaKeyServerInfo, serverInfo))
	}
	message := struct {
		Version string     `json:"jsonrpc"`
		ID      any        `json:"id"`
		Result  mcp.Result `json:"result"`
	}{"2.0", call.ID.Raw(), res}
	var outcome []byte
	if task, ok := res.(*wire.Task); ok && task.Error == nil && isVerbatim(task.Result) {
		bare := *task
		message.Result, bare.Result, outcome = &bare, nil, task.Result
	}
	encoded := bytes.NewBuffer(make([]byte, 0, 512))
	encoder := json.NewEncoder(encoded)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(&message) != nil {
		return encodeBySDK(call, serverInfo, res, nil)
	}
	if outcome == nil {
		return response{pieces: [][]byte{bytes.TrimSuffix(encoded.Bytes(), []byte("\n"))}}
	}
	return response{pieces: [][]byte{append(bytes.TrimSuffix(encoded.Bytes(), []byte("}}\n")), `,"result":`...), outcome, []byte("}}")}}
}

// encodeBySDK has a server of its own give that answer to such a call, so that errors and
// the host's results come out exactly as the SDK has them.
func encodeBySDK(call *jsonrpc.Request, serverInfo *mcp.Implementation, res mcp.Result, err error) (encoded response) {
	const params = `{"_meta":{"` + mcp.MetaKeyProtocolVersion + `":"` + wire.ExtensionVersion + `","` + mcp.MetaKeyClientCapabilities + `":{}}}`
	server := mcp.NewServer(serverInfo, nil)
	if call.Method != wire.MethodCallTool {
		_ = mcp.AddReceivingCustomMethod[*wire.TaskParams, mcp.Result](server, call.Method, nil) // the host's server has taken it
	}
	server.AddReceivingMiddleware(func(mcp.MethodHandler) mcp.MethodHandler {
		return func(context.Context, string, mcp.Request) (mcp.Result, error) { return res, err }
	})
	conn := &oneCall{call: &jsonrpc.Request{ID: call.ID, Method: call.Method, Params: json.RawMessage(params)}, answered: make(chan struct{})}
	session, _ := server.Connect(context.Background(), conn, nil) // a oneCall always connects
	_ = session.Wait()

	if refusal, ok := errors.AsType[*jsonrpc.Error](conn.answer.Error); ok {
		switch refusal.Code {
		case jsonrpc.CodeMethodNotFound:
			encoded.status = http.StatusNotFound
		case jsonrpc.CodeInvalidParams, mcp.CodeMissingRequiredClientCapabilities, mcp.CodeUnsupportedProtocolVersion:
			encoded.status = http.StatusBadRequest
		}
	}
	if message, err := jsonrpc.EncodeMessage(conn.answer); err == nil { // or the SDK sends nothing either
		encoded.pieces = [][]byte{message}
	}
	return encoded
}

// A oneCall is a transport, and its connection, whose peer leaves once its call is answered.
type oneCall struct {
	closedConn
	call     *jsonrpc.Request
	answer   *jsonrpc.Response
	answered chan struct{}
}

func (c *oneCall) Connect(context.Context) (mcp.Connection, error) { return c, nil }

func (c *oneCall) Read(context.Context) (jsonrpc.Message, error) {
	if call := c.call; call != nil {
		c.call = nil
		return call, nil
	}
	<-c.answered
	return nil, io.EOF
}

func (c *oneCall) Write(_ context.Context, m jsonrpc.Message) error {
	c.answer = m.(*jsonrpc.Response)
	close(c.answered)
	return nil
}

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
	quiet     time.Duration // the longest that it may be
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

const eventStart, eventEnd = "event: message\ndata: ", "\n\n"

var errNoStream = errors.New("stream not connected or already closed")

func (s *directStream) begin(quiet time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	header := s.w.Header()
	header["Cache-Control"] = []string{"no-cache, no-transform"}
	if s.asJSON {
		header["Content-Type"] = []string{"application/json"}
		return
	}
	header["Content-Type"], header["Connection"], header["X-Accel-Buffering"] = []string{"text/event-stream"}, []string{"keep-alive"}, []string{"no"}
	if s.quiet = quiet; quiet > 0 {
		s.keepAlive = time.AfterFunc(quiet, func() { _ = s.send([]byte(":\n\n")) }) // it fails once the client has gone
	}
}

// send writes a part of an event stream, ahead of the answer.
func (s *directStream) send(frame []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil || s.gone.Err() != nil {
		return errNoStream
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
	switch {
	case r.pieces == nil || s.gone.Err() != nil:
		return
	case r.status != 0 && !began:
		w.Header().Set("Content-Type", "application/json")
		w.Header().Del("X-Accel-Buffering")
		w.WriteHeader(r.status)
	case !s.asJSON:
		r.pieces = append(append([][]byte{[]byte(eventStart)}, r.pieces...), []byte(eventEnd))
	}
	for _, piece := range r.pieces {
		if _, err := w.Write(piece); err != nil {
			return // the client has gone
		}
	}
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
