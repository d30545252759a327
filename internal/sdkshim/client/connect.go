package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/wire"
)

const (
	// discoverTimeout is how long server/discover may go unanswered before the older
	// handshake is tried.
	discoverTimeout = 5 * time.Second
	// reorderAllowance is how long the reply to server/discover may come after the
	// reply to initialize, from a server that handles requests concurrently.
	reorderAllowance = 250 * time.Millisecond
	// probeTimeout bounds a wait that only checks a guess about the server.
	probeTimeout = 30 * time.Second
)

// A Generation is a kind of tasks.
type Generation int

// The generations.
const (
	NoTasks Generation = iota
	LegacyTasks
	ExtensionTasks
)

// Options configures [Connect]. The fields with no comment are described in
// taskclient.Options.
type Options struct {
	Session    *mcp.ClientSessionOptions
	Protocol   string
	Logger     *slog.Logger // not nil
	MessageLog *slog.Logger
	// RenewAnySession replaces a lost HTTP session even if the server has no tasks.
	RenewAnySession bool
	// OnNewSession hears of each replacement. It must not block.
	OnNewSession func(*mcp.InitializeResult)
	// KeepForms keeps the params of each elicitation request for [Conn.TakeForm].
	KeepForms bool
	// OnTask gets the params of each task notification. It must not block.
	OnTask func(params json.RawMessage)
}

// Connect connects client over t, and finds out which transport, handshake and
// generation of tasks the server has. That can take a second connection.
func Connect(ctx context.Context, client *mcp.Client, t mcp.Transport, opts *Options) (*Conn, error) {
	unregistered := prepare(client)
	h := &handshake{conn: &Conn{opts: opts}, version: opts.Protocol, waitForDiscover: opts.Protocol != ""}
	if opts.Session != nil {
		h.version = cmp.Or(h.version, opts.Session.ProtocolVersion)
	}
	if err := h.run(ctx, client, t); err != nil {
		if h = h.fallback(err); h == nil || ctx.Err() != nil {
			return nil, err
		}
		if again := h.run(ctx, client, t); again != nil {
			if h.waitForDiscover || ServerError(again) != nil {
				return nil, again
			}
			return nil, err // the guess was wrong, so its error says less
		}
	}

	c := h.conn
	server, legacy := c.Session.InitializeResult(), wire.ReadLegacyOffer(h.initialize.Result())
	if hasExtension(server.Capabilities) && server.ProtocolVersion >= wire.ExtensionVersion {
		c.Generation = ExtensionTasks
	} else if legacy.ToolCalls {
		c.Generation, c.CanList = LegacyTasks, legacy.List
	}
	switch {
	case opts.Protocol != "" && server.ProtocolVersion != opts.Protocol:
		return nil, errors.Join(fmt.Errorf("the protocol is pinned to %s, and the server chose %s", opts.Protocol, server.ProtocolVersion), c.Session.Close())
	case c.Generation != NoTasks && unregistered != nil:
		return nil, errors.Join(fmt.Errorf("this version of the MCP SDK has task methods of its own, so upgrade mcptasks to follow this server's tasks: %w", unregistered), c.Session.Close())
	case c.Generation == LegacyTasks || opts.RenewAnySession:
		c.renewer.protocol.Store(&server.ProtocolVersion)
	}
	return c, nil
}

func hasExtension(server *mcp.ServerCapabilities) bool {
	return server != nil && server.Extensions[wire.Extension] != nil
}

// A handshake is one attempt to connect. The SDK sends server/discover and, if that
// fails, initialize. The handshake's middleware steers it between the two.
type handshake struct {
	conn            *Conn
	version         string // to ask for; empty for the newest
	asSSE           bool
	waitForDiscover bool // however long it takes

	discovery  *discovery // the last server/discover, if one was sent
	initialize Exchange
	finished   context.Context // ends when the attempt does
}

// A discovery is a server/discover request, which may outlast its timeout.
type discovery struct {
	ex       Exchange
	cancel   context.CancelFunc
	timedOut bool
	done     chan struct{} // closed once res and err are set
	res      mcp.Result
	err      error
}

var (
	errUseInitialize = errors.New("the server needs the older handshake")
	errSlowDiscover  = errors.New("the server answered server/discover late")
)

type handshakeKey struct{}

func (h *handshake) run(ctx context.Context, client *mcp.Client, t mcp.Transport) (err error) {
	var finish context.CancelFunc
	h.finished, finish = context.WithCancel(context.Background())
	defer finish()
	if h.asSSE {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, probeTimeout) // a GET on another kind of server may stay open
		defer cancel()
	}
	session := *cmp.Or(h.conn.opts.Session, &mcp.ClientSessionOptions{})
	session.ProtocolVersion = h.version
	h.conn.Session, err = client.Connect(context.WithValue(ctx, handshakeKey{}, h), h.conn.wrap(t, h.asSSE), &session)
	return err
}

// runHandshake is the sending middleware that reaches a handshake. The session has
// no hooks yet, so it goes by the context.
func runHandshake(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if method != wire.MethodDiscover && method != wire.MethodInitialize {
			return next(ctx, method, req)
		}
		// The session's handlers inherit the context, and may use it to connect elsewhere.
		switch h, _ := ctx.Value(handshakeKey{}).(*handshake); {
		case h == nil || h.finished.Err() != nil:
			return next(ctx, method, req)
		case method == wire.MethodDiscover:
			return h.sendDiscover(ctx, req, next)
		default:
			return h.sendInitialize(ctx, req, next)
		}
	}
}

// sendDiscover returns an error whenever the SDK should go on to initialize.
func (h *handshake) sendDiscover(ctx context.Context, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	if err := DeclareTasks(req.GetParams().GetMeta()); err != nil {
		return nil, err
	}
	d := &discovery{ex: Exchange{handshake: true}, done: make(chan struct{})}
	h.discovery = d
	sending, done := h.conn.Track(ctx, &d.ex)
	sending, d.cancel = context.WithCancel(sending)
	go func() {
		defer close(d.done)
		defer done()
		defer d.cancel()
		d.res, d.err = next(sending, wire.MethodDiscover, req)
	}()

	timeout := discoverTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2) // leave time for initialize
	}
	if !h.waitForDiscover && !d.endsWithin(ctx, timeout) && ctx.Err() == nil {
		// After a 401 or 403 the SDK may be waiting for a person to sign in.
		if status := d.ex.httpStatus(); status != http.StatusUnauthorized && status != http.StatusForbidden {
			d.timedOut = true
			return nil, errUseInitialize
		}
	}
	if <-d.done; d.err == nil && h.conn.opts.Protocol == "" && !d.prefersNewProtocol() {
		return nil, errUseInitialize
	}
	return d.res, d.err
}

func (d *discovery) endsWithin(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return chans.Await(ctx, d.done)
}

// prefersNewProtocol reports whether the finished discovery found a server that is
// best spoken to on 2026-07-28 or later. mcp-go, for one, speaks that version but
// has tasks only on 2025-11-25.
func (d *discovery) prefersNewProtocol() bool {
	res, ok := d.res.(*mcp.DiscoverResult)
	if !ok || d.err != nil {
		return false
	}
	onlyLegacyTasks := !hasExtension(res.Capabilities) && wire.ReadLegacyOffer(d.ex.Result()).ToolCalls && slices.Contains(res.SupportedVersions, wire.LegacyVersion)
	return !onlyLegacyTasks && slices.ContainsFunc(res.SupportedVersions, func(v string) bool { return v >= wire.ExtensionVersion })
}

func (h *handshake) sendInitialize(ctx context.Context, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	d := h.discovery
	if pinned := h.conn.opts.Protocol; d != nil && pinned != "" {
		return nil, fmt.Errorf("the protocol is pinned to %s: %w", pinned, cmp.Or(d.err, errUseInitialize))
	}
	h.initialize.handshake = true
	sending, done := h.conn.Track(ctx, &h.initialize)
	res, err := next(sending, wire.MethodInitialize, req)
	done()
	if d == nil {
		return res, err
	}
	if !d.timedOut {
		// If sending server/discover broke the connection, its error says why.
		if errors.Is(err, mcp.ErrConnectionClosed) && d.err != nil && ServerError(d.err) == nil && !errors.Is(d.err, mcp.ErrConnectionClosed) {
			err = fmt.Errorf("%w: %w", mcp.ErrConnectionClosed, d.err)
		}
		return res, err
	}

	// A server that was only slow to start answers both requests. It has now settled
	// on the older protocol or refused it, so the newer one takes another connection.
	wait := reorderAllowance
	if err != nil {
		wait = probeTimeout
	}
	d.endsWithin(ctx, wait)
	d.cancel()
	if <-d.done; d.prefersNewProtocol() && h.conn.reset != nil {
		return nil, errSlowDiscover
	}
	return res, err
}

// fallback returns the attempt to make after this one failed with err, or nil.
func (h *handshake) fallback(err error) *handshake {
	opts := h.conn.opts
	if h.conn.reset == nil || opts.Protocol >= wire.ExtensionVersion {
		return nil
	}
	next := &handshake{conn: &Conn{opts: opts}, version: min(cmp.Or(h.version, wire.LegacyVersion), wire.LegacyVersion)}
	switch {
	case errors.Is(err, errSlowDiscover):
		next.version, next.waitForDiscover = h.version, true
	case h.conn.mayBeSSE && h.suggestsSSE(err):
		next.asSSE = true
	case h.discovery != nil && (h.conn.Stdio || errors.Is(err, mcp.ErrConnectionClosed)):
		// An older server may exit, or break, at a first message that is not initialize.
	default:
		return nil
	}
	h.conn.reset()
	return next
}

// suggestsSSE applies the specification's test for the 2024-11-05 transport.
func (h *handshake) suggestsSSE(err error) (suggests bool) {
	newErrors := []int64{mcp.CodeHeaderMismatch, mcp.CodeMissingRequiredClientCapabilities, mcp.CodeUnsupportedProtocolVersion}
	if refusal := ServerError(err); refusal != nil && slices.Contains(newErrors, refusal.Code) {
		return false
	}
	ex := &h.initialize
	ex.update(func() {
		suggests = ex.sawOldSSE || slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed}, ex.status)
	})
	return suggests
}
