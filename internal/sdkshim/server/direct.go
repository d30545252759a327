package server

import (
	"context"
	"maps"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// The SDK's stateless handler decodes a request six times and hands it between four
// goroutines, which is most of the cost of a poll. Direct dispatch, in the direct*.go files,
// decodes it once and calls the server's middleware itself. It changes nothing but speed.
//
// It makes none of the SDK's checks. A request's envelope is all the parts of it that those checks
// read. A request goes direct only if the SDK has already served one with the same envelope, on
// the same server. That earlier request is its precedent.

const (
	sdkModule = "github.com/modelcontextprotocol/go-sdk"
	// testedSDK is the version whose checks and responses these files follow. Before changing
	// it, read the SDK's changes to both, and run FuzzDirectDispatch.
	testedSDK = "v1.9.1"
	// knownOptions is how many fields its StreamableHTTPOptions have.
	knownOptions = 11

	maxEnvelopes = 1024
)

var sdkIsKnown = sync.OnceValue(func() bool {
	return sdkIs(testedSDK) && os.Getenv("MCPGODEBUG") == "" && reflect.TypeFor[mcp.StreamableHTTPOptions]().NumField() == knownOptions
})

func sdkIs(version string) bool {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == sdkModule {
				return module.Version == version && module.Replace == nil
			}
		}
	}
	// A test's binary lists no modules, but its file names have their versions.
	entry := reflect.ValueOf(mcp.NewServer).Pointer()
	file, _ := runtime.FuncForPC(entry).FileLine(entry)
	return strings.Contains(file, sdkModule+"@"+version+"/")
}

// A scratch is room for a usual envelope or response. It is reused, since a server that is
// polled would otherwise spend much of its time collecting garbage.
type scratch [2 << 10]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func takeScratch() *scratch { return scratches.Get().(*scratch) }

func (s *scratch) release() { scratches.Put(s) }

// A Stateless is the SDK's stateless handler, with direct dispatch of requests about tasks and
// of calls of task tools. Its servers must have an [Outermost] interceptor.
type Stateless struct {
	sdk       http.Handler
	opts      mcp.StreamableHTTPOptions
	getServer func(*http.Request) *mcp.Server
	taskTool  func(server *mcp.Server, name string) *Registration

	mu sync.RWMutex
	// Each envelope is also stored under a nil server. That entry shows, before the server is
	// known, that the request passes the checks which the SDK makes ahead of calling getServer.
	served map[servedKey]*precedent
}

type servedKey struct {
	envelope string
	server   weak.Pointer[mcp.Server] // so that one built for a request is freed with it
}

// A precedent is what the SDK made of a request that it served.
type precedent struct {
	client *mcp.InitializeParams
	meta   mcp.Meta // the protocol's own keys
	tool   uint64   // the serial number of the registration that was called, if any
	server *serverInfo

	// shared has closed sessions for requests that need none of their own; see [SharesSession]. A
	// session keeps its server in memory, so they are in a pool, which the garbage collector empties.
	shared       sync.Pool
	needsSession atomic.Bool // a request has given [ErrNeedsSession], so the next would too
}

// NewStateless returns such a handler. taskTool returns nil unless the server now has a task
// tool of that name.
func NewStateless(getServer func(*http.Request) *mcp.Server, taskTool func(server *mcp.Server, name string) *Registration, opts mcp.StreamableHTTPOptions) *Stateless {
	opts.Stateless = true
	h := &Stateless{opts: opts, getServer: getServer, taskTool: taskTool, served: map[servedKey]*precedent{}}
	h.sdk = mcp.NewStreamableHTTPHandler(func(r *http.Request) *mcp.Server {
		if t := trialIn(r.Context()); t != nil {
			return t.server(h, r)
		}
		return getServer(r)
	}, &opts)
	return h
}

// Serve answers r. calls are what [Parse] found in its body, if it has one.
func (h *Stateless) Serve(w http.ResponseWriter, r *http.Request, body []byte, calls []*jsonrpc.Request) {
	room := takeScratch()
	defer room.release()
	var req *directRequest
	if sdkIsKnown() && len(calls) == 1 {
		req = decodeDirect(room, r, body, calls[0], wire.ExtensionVersion)
	}
	if req == nil {
		h.sdk.ServeHTTP(w, r)
		return
	}
	if h.precedent(req.envelope, nil) == nil {
		h.try(w, r, req, new(trial))
		return
	}
	server := h.getServer(r)
	if p := h.precedent(req.envelope, server); p != nil && server != nil && p.tool == h.toolFor(server, req).serial() {
		h.dispatch(w, r, server, req, p)
	} else {
		h.try(w, r, req, &trial{chosen: true, on: server})
	}
}

func (h *Stateless) toolFor(server *mcp.Server, req *directRequest) *Registration {
	if req.call == nil {
		return nil
	}
	return h.taskTool(server, req.call.Name)
}

func (h *Stateless) precedent(envelope []byte, server *mcp.Server) *precedent {
	pointer := weak.Make(server)
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.served[servedKey{string(envelope), pointer}]
}

func (h *Stateless) remember(envelope string, server *mcp.Server, p *precedent) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range h.served { // evict at random, until there is room for both entries
		if len(h.served)+2 <= maxEnvelopes {
			break
		}
		delete(h.served, key)
	}
	h.served[servedKey{envelope: envelope}], h.served[servedKey{envelope, weak.Make(server)}] = p, p
}

func (h *Stateless) dispatch(w http.ResponseWriter, r *http.Request, server *mcp.Server, req *directRequest, p *precedent) {
	parent := r.Context()
	if !h.opts.PropagateRequestCancellation {
		parent = context.WithoutCancel(parent)
	}
	level, _ := p.meta[mcp.MetaKeyLogLevel].(string)
	values := &sdkContext{Context: parent, id: req.ID, modern: true, logLevel: mcp.LoggingLevel(level)}
	ctx, cancel := context.WithCancel(values)
	defer cancel()
	stream := newDirectStream(w, r, &h.opts)
	defer stream.end()

	if h.opts.OnRequestSummary != nil {
		h.opts.OnRequestSummary(r.Context(), mcp.StreamableHTTPRequestSummary{Method: req.Method, RequestID: req.ID})
	}
	chain := Chain(server)
	if isAlone(chain) && !p.needsSession.Load() {
		if values.shared, _ = p.shared.Get().(*mcp.ServerSession); values.shared == nil {
			values.shared = Detach(server, "", wire.ExtensionVersion, p.client)
		}
		defer p.shared.Put(values.shared)
		res, err := chain(ctx, req.Method, req.on(values.shared, withKeys(req.meta, p.meta), r))
		if err != error(ErrNeedsSession) { //nolint:errorlint // Is compares only codes
			stream.answer(req.Request, p.server, res, err)
			return
		}
		p.needsSession.Store(true)
	}
	session := stream.connect(ctx, server, cloneClient(p.client))
	defer session.Close()
	res, err := chain(ctx, req.Method, req.on(session, withKeys(req.meta, Compact(p.meta)), r))
	stream.answer(req.Request, p.server, res, err)
}

// ErrNeedsSession has a request served afresh, with a session of its own. See [SharesSession].
var ErrNeedsSession = wire.InternalError("the request needs its own session")

type sharedSessionKey struct{}

// SharesSession reports that a request shares its session, which is closed, and its _meta with
// other requests. It must copy the _meta before the host's code gets that. If it must send on
// the session or show it to the host's code, it changes nothing and returns [ErrNeedsSession].
func SharesSession(ctx context.Context, session *mcp.ServerSession) bool {
	return ctx.Value(sharedSessionKey{}) == session
}

// withKeys returns own with the keys of more, or more itself if own is empty.
func withKeys(own, more mcp.Meta) mcp.Meta {
	if len(own) == 0 {
		return more
	}
	maps.Copy(own, more)
	return own
}

// A trial is a request that could go direct, but has no precedent and so goes through the SDK.
type trial struct {
	chosen bool        // the host's getServer has been called
	on     *mcp.Server // what that returned, which may be nil

	began atomic.Bool // it has reached our middleware, or has ended
	// These are set if it succeeded.
	precedent *precedent
	result    mcp.Result
}

type trialKey struct{}

// trialIn returns nil for a request that merely inherits the values of a trial.
func trialIn(ctx context.Context) *trial {
	if t, _ := ctx.Value(trialKey{}).(*trial); t != nil && !t.began.Load() {
		return t
	}
	return nil
}

// server calls the host's getServer only once.
func (t *trial) server(h *Stateless, r *http.Request) *mcp.Server {
	if !t.chosen {
		t.chosen, t.on = true, h.getServer(r)
	}
	return t.on
}

func (h *Stateless) try(w http.ResponseWriter, r *http.Request, req *directRequest, t *trial) {
	h.sdk.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), trialKey{}, t)))
	server, p, result := t.on, t.precedent, t.result
	t.began.Store(true)
	t.on, t.precedent, t.result = nil, nil, nil // a task keeps its request's context, and so t
	if result == nil {
		return
	}
	// A tool with x-mcp-header gets no precedent, since the SDK checks each call's arguments against its headers.
	tool := h.toolFor(server, req)
	if info, ok := result.GetMeta()[mcp.MetaKeyServerInfo].(*mcp.Implementation); ok && (req.call == nil || tool != nil && !tool.hasHeaderParams()) {
		p.tool, p.server = tool.serial(), newServerInfo(info)
		h.remember(string(req.envelope), server, p)
	}
}

// observe serves a request that has passed all of the SDK's checks.
func (t *trial) observe(req mcp.Request, serve func() (mcp.Result, error)) (mcp.Result, error) {
	t.began.Store(true)
	p := &precedent{client: cloneClient(req.GetSession().(*mcp.ServerSession).InitializeParams()), meta: Compact(req.GetParams().GetMeta())}
	maps.DeleteFunc(p.meta, func(key string, _ any) bool { return !strings.HasPrefix(key, protocolPrefix) })
	res, err := serve()
	// The SDK is about to add the server's info to this result, from which try reads it.
	if err == nil && isOurs(res) && res.GetMeta()[mcp.MetaKeyServerInfo] == nil {
		t.precedent, t.result = p, res
	}
	return res, err
}

// An sdkContext has the values that the SDK gives a request.
type sdkContext struct {
	context.Context
	id       any  // a jsonrpc.ID, converted once and not at each lookup
	modern   bool // it is on 2026-07-28
	logLevel mcp.LoggingLevel

	shared *mcp.ServerSession // not one of those values; see [SharesSession]
}

func (c *sdkContext) Value(key any) any {
	switch keys := sdkKeys(); {
	case key == keys.id:
		return c.id
	case key == sharedSessionKey{}:
		return c.shared
	case key == keys.logLevel && c.modern:
		return c.logLevel
	case key == keys.version && c.modern:
		return wire.ExtensionVersion
	}
	return c.Context.Value(key)
}

// sdkKeys are the keys of those values. They are unexported, so each is learned by making a
// call in which the SDK looks it up.
var sdkKeys = sync.OnceValue(func() (keys struct{ id, logLevel, version any }) {
	conn, _ := (&mcp.StreamableServerTransport{EventStore: mcp.NewMemoryEventStore(nil)}).Connect(notingKey(&keys.version))
	_ = conn.Write(notingKey(&keys.id), &jsonrpc.Request{Method: wire.NotifyProgress})
	_ = new(mcp.ServerSession).Log(notingKey(&keys.logLevel), nil)
	return keys
})
