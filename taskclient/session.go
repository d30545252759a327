package taskclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcptasks/mcptasks/internal/retry"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// Options configures a [Session].
type Options struct {
	// Session is passed to [mcp.Client.Connect]. Its ProtocolVersion is the version
	// to ask for first.
	Session *mcp.ClientSessionOptions
	// Protocol pins the protocol version, such as "2025-11-25": Connect asks for no
	// other, and fails if the server chooses another. By default Connect finds the
	// newest version on which the server has tasks.
	Protocol string
	// Call applies to CallTool, and to [Session.Call] and [Session.Wait] when
	// they are given nil options.
	Call CallOptions
	// RequestTimeout is how long the server may take over one request about a
	// task before it counts as lost, and to act on an answer that it accepted.
	// The default is 30 seconds. It does not limit how long a tool runs.
	RequestTimeout time.Duration
	// RetryFor is how long requests about a task may keep failing before the
	// session gives up on it. The default of 5 minutes outlasts a deployment or
	// a database failover. A negative value turns retries off.
	RetryFor time.Duration
	// OnRetry is called before each pause between tries, with the context of the call
	// and the failure. It should return quickly.
	OnRetry func(ctx context.Context, err error, pause time.Duration)
	// OnNewSession is called when the server has lost its HTTP session and another
	// has been started, without the old one's resource subscriptions and log level.
	// It must not block. By default only a session with 2025-11-25 tasks is replaced;
	// with OnNewSession set, any is.
	OnNewSession func(*mcp.InitializeResult)

	// RawForms is for a program that passes forms on. The RequestedSchema of each that reaches the
	// client's middleware, or is in a result, is then a [encoding/json.RawMessage] as the server
	// wrote it: its fields keep their order, and patterns that Go cannot compile are left in.
	RawForms bool

	// Logger hears of what the session works around, such as a banner on a child's
	// standard output. The default is [slog.Default].
	Logger *slog.Logger
	// MessageLog, if set, gets every message sent and received, whole, at info level.
	// Those hold arguments, answers and results. HTTP headers are left out.
	MessageLog *slog.Logger

	// TracerProvider makes the span of each call. The default is the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider records how long calls and sessions take. The default is the
	// global one.
	MeterProvider metric.MeterProvider
	// Propagator adds to the W3C trace context that is sent in _meta. The default is
	// the global one, so baggage reaches servers only if the program propagates it.
	Propagator propagation.TextMapPropagator
}

// maxInFlight bounds each kind of request, and so the connections.
const maxInFlight = 16

// A Session is a client session that follows tasks. It is safe for concurrent use.
type Session struct {
	// ClientSession is the SDK's session. Its CallTool follows tasks too.
	*mcp.ClientSession

	client      *mcp.Client
	conn        *shim.Conn
	opts        Options
	retries     retry.Policy
	instruments instruments
	tools       toolCache
	subs        subscriptions
	pending     pendingQuestions
	progress    sync.Map // progress token, as JSON, to *progressRoute

	starts   semaphore // for calls that are known to become tasks
	requests semaphore // for requests about tasks

	open  context.Context // ends at Close
	close context.CancelCauseFunc
}

// Connect connects client to a server over t, as [mcp.Client.Connect] does, and
// returns a session that follows tasks. The client's other sessions do not
// declare tasks and behave as before.
//
// It falls back to the older handshake if the server refuses, ignores or exits at
// the newer one, and to the SSE transport if that is what an address speaks. That can
// mean a second connection, or a second start of a [mcp.CommandTransport]'s command.
//
// The first Connect with a client registers methods and middleware on it. Like
// [mcp.AddSendingCustomMethod], it must not run while that client is sending on
// another session. Sending middleware added after it sees each tool call with
// its final result. Middleware added before it sees the requests on the wire.
func Connect(ctx context.Context, client *mcp.Client, t mcp.Transport, opts *Options) (*Session, error) {
	s := newSession(ctx, client, opts)
	conn, err := shim.Connect(ctx, client, t, &shim.Options{
		Session: s.opts.Session, Protocol: s.opts.Protocol,
		Logger: cmp.Or(s.opts.Logger, slog.Default()), MessageLog: s.opts.MessageLog,
		RenewAnySession: s.opts.OnNewSession != nil, OnNewSession: s.sessionReplaced,
		OnTask: s.subs.notify, KeepForms: s.opts.RawForms,
	})
	if err != nil {
		s.close(mcp.ErrConnectionClosed)
		return nil, err
	}
	s.conn, s.ClientSession = conn, conn.Session
	s.instruments = newInstruments(&s.opts, conn)
	if conn.Generation == shim.ExtensionTasks {
		s.subs.listen = s.listen
	}

	unhook := shim.HookSession(conn.Session, shim.Hooks{Sending: s.sending, Receiving: s.receiving})
	go func() {
		began := time.Now()
		err := conn.Session.Wait()
		unhook()
		s.subs.pollAll() // so that each follower learns that the connection has ended
		if s.open.Err() != nil {
			err = nil // it was closed on purpose
		}
		s.instruments.sessionEnded(s.open, began, err)
	}()
	return s, nil
}

func newSession(ctx context.Context, client *mcp.Client, opts *Options) *Session {
	s := &Session{client: client, starts: make(semaphore, maxInFlight), requests: make(semaphore, maxInFlight)}
	if opts != nil {
		s.opts = *opts
	}
	if s.opts.RequestTimeout <= 0 {
		s.opts.RequestTimeout = 30 * time.Second
	}
	s.retries = retry.Policy{For: s.opts.RetryFor, OnRetry: s.opts.OnRetry}
	s.open, s.close = context.WithCancelCause(context.WithoutCancel(ctx))
	s.subs.init(s.open)
	return s
}

func (s *Session) sessionReplaced(server *mcp.InitializeResult) {
	s.tools.forget() // the server may have come back as another version
	if s.opts.OnNewSession != nil {
		s.opts.OnNewSession(server)
	}
}

// SupportsTasks reports whether the server offers tasks of either generation.
func (s *Session) SupportsTasks() bool { return s.conn.Generation != shim.NoTasks }

// Close ends the session. Tool calls and watches in progress return at once
// with [mcp.ErrConnectionClosed]. Their tasks keep running on the server.
func (s *Session) Close() error {
	s.close(mcp.ErrConnectionClosed)
	return s.ClientSession.Close()
}

// whileOpen returns a context that also ends when the session is closed.
func (s *Session) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	return retry.WhileOpen(ctx, s.open)
}

func (s *Session) sending(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	// On every request, as a server may list other tools for a client without tasks.
	// The SDK has made this request's own copy of _meta.
	if s.conn.Generation == shim.ExtensionTasks && mcp.HasParams(req) {
		if meta := req.GetParams().GetMeta(); meta[mcp.MetaKeyClientCapabilities] != nil {
			if err := shim.DeclareTasks(meta); err != nil {
				return nil, err
			}
		}
	}
	switch params := req.GetParams().(type) {
	case *mcp.CallToolParams:
		res, err := s.callTool(ctx, params, next)
		if err != nil {
			return nil, err
		}
		return res, nil
	case *mcp.GetPromptParams, *mcp.ReadResourceParams:
		// Only tool calls may become tasks. The SDK would read one as an empty success.
		ex := shim.Exchange{MayBeTask: true}
		ctx, done := s.conn.Track(ctx, &ex)
		defer done()
		res, err := next(ctx, method, req)
		if ex.Task() != nil {
			return nil, fmt.Errorf("%w: the server answered %s with a task", errors.ErrUnsupported, method)
		}
		if err == nil {
			s.keepSchemas(res, &ex)
		}
		return res, err
	}
	return next(ctx, method, req)
}

func (s *Session) receiving(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	switch method {
	case "notifications/tools/list_changed":
		s.tools.forget()
	case wire.NotifyProgress:
		if note, ok := req.GetParams().(*mcp.ProgressNotificationParams); ok && note != nil && s.takeProgress(note) {
			return nil, nil
		}
	case wire.MethodElicit, wire.MethodSample, wire.MethodRoots:
		if form, ok := req.(*mcp.ElicitRequest); ok && s.opts.RawForms {
			wire.KeepSchema(form.Params, s.conn.TakeForm(req.GetID()))
		} else if ok {
			form.Params = wire.WithGoPatterns(form.Params) // or the SDK refuses every answer
		}
		if s.conn.Generation == shim.LegacyTasks {
			return s.answerLegacy(ctx, method, req, next)
		}
	}
	return next(ctx, method, req)
}
