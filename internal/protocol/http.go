package protocol

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/budget"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/telemetry"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// Handler is taskserver.Runtime.Handler.
func (e *Endpoint) Handler(getServer func(*http.Request) *mcp.Server, opts *mcp.StreamableHTTPOptions) http.Handler {
	h := &httpHandler{Endpoint: e}
	if opts != nil {
		h.opts = *opts
	}
	if h.opts.MaxRequestBodyBytes == 0 {
		h.opts.MaxRequestBodyBytes = int64(e.maxMessageBytes())
	}
	attached := func(r *http.Request) *mcp.Server {
		server := getServer(withWholeBody(r))
		if server != nil {
			e.Attach(server).use()
		}
		return server
	}
	stateful := h.opts
	stateful.SessionTimeout = 0 // an httpSession keeps the time
	h.stateful = mcp.NewStreamableHTTPHandler(attached, &stateful)
	taskTool := func(server *mcp.Server, name string) *shim.Registration {
		return e.Attach(server).Tools.Tool(name).Registration()
	}
	h.stateless = shim.NewStateless(attached, taskTool, h.opts)
	return h
}

type httpHandler struct {
	*Endpoint
	opts      mcp.StreamableHTTPOptions
	stateless *shim.Stateless
	stateful  http.Handler
	sessions  sync.Map // session ID to *httpSession
	closings  sync.Map // *http.Server to context.Context
	throttle  telemetry.Throttle
}

func (h *httpHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	arrived := arrival{identity: h.identify(r), gone: r.Context(), closing: h.closing(r)}
	modern := r.Header.Get(wire.HeaderVersion) >= wire.ExtensionVersion
	ctx := r.Context()
	var conn *connection // the request's own, unless it is on a session
	if modern || h.opts.Stateless {
		conn = new(connection)
		ctx = conn.into(ctx)
	}
	r = r.WithContext(ctx) // a copy, whose body may be replaced

	var body []byte
	var calls []*jsonrpc.Request
	if r.Method == http.MethodPost {
		var ok bool
		defer func() { arrived.body.Release() }()
		if body, calls, ok = h.read(w, r, &arrived, modern); !ok {
			return
		}
		forSDK := body
		r.GetBody = nil
		if len(calls) == 1 && len(body) > budget.Small && !hasParamHeader(r.Header) {
			var token shim.Token
			forSDK, token = shim.SetAsideArguments(body, calls[0], conn != nil)
			defer token.Release()
			whole := body // so that body stays off the heap for small requests
			r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(whole)), nil }
		}
		r.Body = io.NopCloser(bytes.NewReader(forSDK))
		arrived.kept = !modern && (h.opts.EventStore != nil || bytes.HasPrefix(body, []byte("[")))
		arrived.reader = h.peer(http.NewResponseController(w).SetWriteDeadline)
		defer arrived.reader.Close()
		w = watchedWriter{w, arrived.reader}
	}
	if r.Method == http.MethodGet || len(calls) == 1 && calls[0].Method == wire.MethodListen {
		var release func()
		r, release = endOnShutdown(w, r, arrived.closing)
		defer release()
	}
	if conn == nil {
		h.serveSession(w, r, arrived, body, calls)
		return
	}
	if len(calls) == 1 { // no version with tasks has batches
		arrived.Dropped = shim.DroppedFrom(calls[0])
	}
	conn.base = arrived
	h.stateless.Serve(shim.Unwrapping(w, len(calls)), r, body, calls)
}

// withWholeBody returns r as the client sent it, if its Body is the SDK's, with a placeholder
// for large arguments. Only then does it have GetBody.
func withWholeBody(r *http.Request) *http.Request {
	if r.Method != http.MethodPost || r.GetBody == nil {
		return r
	}
	whole := *r
	whole.Body, _ = r.GetBody() // from memory
	return &whole
}

// read checks the body, and returns it with the calls in it.
func (h *httpHandler) read(w http.ResponseWriter, r *http.Request, arrived *arrival, modern bool) (body []byte, calls []*jsonrpc.Request, ok bool) {
	body, ok = h.readBody(w, r, arrived)
	if !ok {
		return nil, nil, false
	}
	arrived.size = len(body)
	body = shim.Trim(body)

	calls, refusal := shim.Parse(body, r.Header.Get(wire.HeaderVersion))
	if modern && len(calls) == 1 {
		refusal = shim.CheckNameHeader(r.Header, calls[0], body)
	}
	if refusal != nil {
		return nil, nil, refuse(w, http.StatusBadRequest, refusal)
	}
	return body, calls, true
}

func hasParamHeader(header http.Header) bool {
	for name := range header {
		if strings.HasPrefix(name, "Mcp-Param-") {
			return true
		}
	}
	return false
}

func refuse(w http.ResponseWriter, status int, refusal []byte) (ok bool) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(refusal)
	return false
}

// closing ends when the runtime or the request's http.Server shuts down, whichever
// the host stops first: an open stream would hold the latter to its deadline.
func (h *httpHandler) closing(r *http.Request) context.Context {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	if server == nil {
		return h.Service.Node().Accepting()
	}
	found, known := h.closings.Load(server)
	if !known {
		ctx, cancel := context.WithCancel(h.Service.Node().Accepting())
		server.RegisterOnShutdown(cancel)
		found, _ = h.closings.LoadOrStore(server, ctx)
	}
	return found.(context.Context)
}

// endOnShutdown gives a stream a moment to close itself, and then cuts it off even
// if its client has stopped reading.
func endOnShutdown(w http.ResponseWriter, r *http.Request, closing context.Context) (_ *http.Request, release func()) {
	const moment = time.Second
	ctx, cancel := context.WithCancel(r.Context())
	cut := make(chan struct{})
	unhook := context.AfterFunc(closing, func() {
		defer close(cut)
		if r.Method != http.MethodGet { // which has no last message to send
			select {
			case <-ctx.Done():
				return
			case <-time.After(moment):
			}
		}
		cancel()
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(moment))
	})
	return r.WithContext(ctx), func() {
		if cancel(); !unhook() {
			<-cut // w must not be used after the handler returns
		}
	}
}
