package proxy

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// A host is one connection from a host. Only one that begins with initialize has a session,
// on which it can be sent requests and notifications at any time.
type host struct {
	session atomic.Pointer[mcp.ServerSession]

	// Set before session.
	ready     chan struct{} // closed once it has finished its handshake, or has left
	markReady func()
	settled   chan struct{} // closed once it has had its time to open a stream
}

type hostKey struct{}

// withHost marks the context that a session will give to all its requests.
func withHost(ctx context.Context) context.Context {
	return context.WithValue(ctx, hostKey{}, new(host))
}

// hostOf returns nil unless ctx is that of a request, or a run, from a host with a session.
func hostOf(ctx context.Context) *host {
	if h, _ := ctx.Value(hostKey{}).(*host); h != nil && h.session.Load() != nil {
		return h
	}
	return nil
}

// handshakeWait is how long a host gets, after the reply to initialize, to say that it is
// ready and to open its stream. An upstream often speaks before then.
const handshakeWait = 2 * time.Second

// join notes a session until it ends. Call replied when its initialize has succeeded or failed.
func (u *user) join(ctx context.Context, session *mcp.ServerSession) (replied func(ok bool)) {
	h := ctx.Value(hostKey{}).(*host)
	h.ready, h.settled = make(chan struct{}), make(chan struct{})
	h.markReady = sync.OnceFunc(func() { close(h.ready) })
	settle := sync.OnceFunc(func() { h.markReady(); close(h.settled) })
	h.session.Store(session)
	u.state.Lock()
	u.hosts = append(u.hosts, h)
	u.state.Unlock()
	forget := func() {
		settle()
		u.state.Lock()
		defer u.state.Unlock()
		u.hosts = slices.DeleteFunc(u.hosts, func(other *host) bool { return other == h })
	}
	go func() {
		_ = session.Wait() // Run reports it, and on HTTP it is the host's own affair
		forget()
		u.unsubscribeAll(session)
	}()
	return func(ok bool) {
		if ok {
			time.AfterFunc(handshakeWait, settle)
		} else {
			forget()
		}
	}
}

func (u *user) currentHosts() []*host {
	u.state.Lock()
	defer u.state.Unlock()
	return slices.Clone(u.hosts)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

var errHostUnreachable = errors.New("the host has left, or has no stream open")

// sendToHost sends a request or a notification on a host's session. An error that the host
// replies with is returned as it is.
func (l *link) sendToHost(ctx context.Context, h *host, method string, params mcp.Params) (mcp.Result, error) {
	for waited := chans.Await(ctx, h.ready); waited; waited = chans.Sleep(ctx, 20*time.Millisecond) {
		// On HTTP a request's values lead to its stream, and no values to the session's own.
		streams := []context.Context{context.Background()}
		if r := l.newest(func(r *request) bool { return r.host == h }); r != nil {
			streams = []context.Context{context.WithoutCancel(r.ctx), context.Background()}
		}
		for _, stream := range streams {
			sending, release := endingWith(stream, ctx)
			res, err := l.user.sendTo(sending, h.session.Load(), method, params)
			release()
			if reply := replyIn(err); reply != nil {
				return nil, reply
			} else if err == nil || ctx.Err() != nil {
				return res, err
			}
		}
		if isClosed(h.settled) {
			return nil, errHostUnreachable
		}
	}
	return nil, ctx.Err()
}

// endingWith returns a context like ctx that also ends when other does.
func endingWith(ctx, other context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(other, cancel)
	return ctx, func() { unhook(); cancel() }
}

// sendTo sends a request or a notification on a session.
func (u *user) sendTo(ctx context.Context, session *mcp.ServerSession, method string, params mcp.Params) (mcp.Result, error) {
	return u.send(ctx, method, &mcp.ServerRequest[mcp.Params]{Session: session, Params: params})
}
