package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// maxMessage replaces the SDK's 16 MiB, which a task's largest result
// exceeds once it is in its envelope.
const maxMessage = 64 << 20

// ErrNoReply is what the handler of a server's request returns to leave it with no
// response at all. The SDK always writes one, and a Conn drops it.
var ErrNoReply error = &jsonrpc.Error{Code: -32099, Message: noReplyText}

const noReplyText = "mcptasks: no reply"

// A Conn is a client session with our code between it and its transport. That code
// reads what the SDK would drop, and writes what the SDK cannot.
type Conn struct {
	Session *mcp.ClientSession
	// Generation is the kind of tasks that the server offers.
	Generation Generation
	// CanList reports whether the server offers tasks/list.
	CanList bool
	// Endpoint is the server's address, if the transport is HTTP.
	Endpoint *url.URL
	// Stdio reports whether the transport is a pair of pipes.
	Stdio bool

	opts    *Options
	renewer renewer
	forms   sync.Map // the jsonrpc.ID of an elicitation request to its params

	// What wrap learns of the transport, for another attempt to connect.
	mayBeSSE bool   // the address could be tried with the older transport
	reset    func() // readies the transport for another connection; nil if it has only one
}

// A TransportFunc is a transport that makes a new one for each connection, so that
// [Connect] can try again.
type TransportFunc func(context.Context) (mcp.Transport, error)

// Connect implements [mcp.Transport].
func (f TransportFunc) Connect(ctx context.Context) (mcp.Connection, error) {
	t, err := f(ctx)
	if err != nil {
		return nil, err
	}
	return t.Connect(ctx)
}

// wrap returns a transport like t whose messages pass through c. It does not change
// t. With asSSE, a streamable transport's address is reached by the older transport.
func (c *Conn) wrap(t mcp.Transport, asSSE bool) mcp.Transport {
	switch t := t.(type) {
	case TransportFunc:
		c.reset = func() {}
		return TransportFunc(func(ctx context.Context) (mcp.Transport, error) {
			made, err := t(ctx)
			if err != nil {
				return nil, err
			}
			return c.wrap(made, asSSE), nil
		})
	case *mcp.LoggingTransport:
		return &mcp.LoggingTransport{Transport: c.wrap(t.Transport, asSSE), Writer: t.Writer}
	case *mcp.StreamableClientTransport:
		if asSSE {
			return c.wrap(&mcp.SSEClientTransport{Endpoint: t.Endpoint, HTTPClient: t.HTTPClient, MaxEventSize: t.MaxEventSize}, false)
		}
		c.usesHTTP(t.Endpoint)
		c.mayBeSSE = t.OAuthHandler == nil // the SDK's SSE transport has no OAuth
		// Wrapping this one's Connection would hide methods that the SDK needs.
		wrapped := *t
		wrapped.MaxEventSize = cmp.Or(t.MaxEventSize, maxMessage)
		wrapped.HTTPClient = c.wrapHTTP(t.HTTPClient, wrapped.MaxEventSize)
		return &wrapped
	case *mcp.SSEClientTransport:
		c.usesHTTP(t.Endpoint)
		wrapped := *t
		wrapped.MaxEventSize = cmp.Or(t.MaxEventSize, maxMessage)
		return messageTransport{&wrapped, c}
	case *mcp.CommandTransport:
		return c.command(t)
	case *mcp.IOTransport:
		return c.pipes(t.Reader, t.Writer, t.MaxLineLength)
	case *mcp.StdioTransport:
		c.Stdio = true
		return messageTransport{&mcp.StdioTransport{MaxLineLength: cmp.Or(t.MaxLineLength, maxMessage)}, c}
	}
	return messageTransport{t, c}
}

func (c *Conn) usesHTTP(endpoint string) {
	c.Endpoint, _ = url.Parse(endpoint) // the transport reports a bad address
	c.reset = func() {}
}

// SessionID returns the ID of the current HTTP session, or "".
func (c *Conn) SessionID() string {
	if session := c.renewer.current.Load(); session != nil {
		return session.id
	}
	return ""
}

// takeNotification reports whether msg was a task notification, now handled.
func (c *Conn) takeNotification(msg jsonrpc.Message) bool {
	req, ok := msg.(*jsonrpc.Request)
	if !ok || req.IsCall() || req.Method != wire.NotifyTask && req.Method != wire.NotifyLegacyStatus {
		return false
	}
	c.opts.OnTask(req.Params)
	return true
}

// keepForm keeps the params of msg if it is an elicitation request, and they are wanted.
func (c *Conn) keepForm(msg jsonrpc.Message) {
	if req, ok := msg.(*jsonrpc.Request); ok && c.opts.KeepForms && req.IsCall() && req.Method == wire.MethodElicit {
		c.forms.Store(req.ID, []byte(req.Params))
	}
}

// TakeForm returns the params of an elicitation request as they were written, or nil.
func (c *Conn) TakeForm(id jsonrpc.ID) []byte {
	kept, _ := c.forms.LoadAndDelete(id)
	params, _ := kept.([]byte)
	return params
}

func isNoReply(msg jsonrpc.Message) bool {
	res, ok := msg.(*jsonrpc.Response)
	return ok && errors.Is(res.Error, ErrNoReply) && res.Error.Error() == noReplyText
}

// logMessage writes to the message log, if there is one. Only then is data called.
func (c *Conn) logMessage(event string, data func() []byte) {
	if log := c.opts.MessageLog; log != nil {
		if message := data(); len(message) > 0 {
			log.Info(event, slog.String("message", string(message)))
		}
	}
}

// A messageTransport intercepts whole messages. It serves every transport but
// streamable HTTP.
type messageTransport struct {
	mcp.Transport
	conn *Conn
}

func (t messageTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	inner, err := t.Transport.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &messageConn{Connection: inner, conn: t.conn}, nil
}

type messageConn struct {
	mcp.Connection
	conn    *Conn
	pending sync.Map // jsonrpc.ID to *Exchange
}

func (m *messageConn) Write(ctx context.Context, msg jsonrpc.Message) error {
	if isNoReply(msg) {
		return nil
	}
	if req, ok := msg.(*jsonrpc.Request); ok && req.IsCall() {
		if ex := m.conn.exchange(ctx); ex != nil {
			ex.sending(req.ID.Raw)
			m.pending.Store(req.ID, ex)
			ex.update(func() { ex.release = append(ex.release, func() { m.pending.Delete(req.ID) }) })
			msg = ex.outgoing(req)
		}
	}
	m.log("sent", msg)
	return m.Connection.Write(ctx, msg)
}

func (m *messageConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		msg, err := m.Connection.Read(ctx)
		if err != nil {
			return nil, err
		}
		m.log("received", msg)
		if res, ok := msg.(*jsonrpc.Response); ok {
			if ex, ok := m.pending.LoadAndDelete(res.ID); ok {
				return ex.(*Exchange).incoming(res), nil
			}
		}
		if m.conn.keepForm(msg); !m.conn.takeNotification(msg) {
			return msg, nil
		}
	}
}

func (m *messageConn) log(event string, msg jsonrpc.Message) {
	m.conn.logMessage(event, func() []byte {
		data, _ := jsonrpc.EncodeMessage(msg) // the transport reports a message that does not encode
		return data
	})
}
