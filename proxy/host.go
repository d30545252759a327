package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A host is one connection from a host. Only one that begins with initialize has a session,
// on which it can be sent requests and notifications at any time.
type host struct {
	session atomic.Pointer[mcp.ServerSession]

	// Set before session.
	ready     chan struct{} // closed once it has finished its handshake, or has left
	markReady func()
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

// join notes a session until it ends.
func (u *user) join(ctx context.Context, session *mcp.ServerSession) {
	h := ctx.Value(hostKey{}).(*host)
	h.ready = make(chan struct{})
	h.markReady = sync.OnceFunc(func() { close(h.ready) })
	h.session.Store(session)
	u.state.Lock()
	u.hosts = append(u.hosts, h)
	u.state.Unlock()
	go func() {
		_ = session.Wait() // Run reports it, and on HTTP it is the host's own affair
		h.markReady()
		u.state.Lock()
		u.hosts = slices.DeleteFunc(u.hosts, func(other *host) bool { return other == h })
		u.state.Unlock()
		u.unsubscribeAll(session)
	}()
}

func (u *user) currentHosts() []*host {
	u.state.Lock()
	defer u.state.Unlock()
	return slices.Clone(u.hosts)
}

func (h *host) isReady() bool {
	select {
	case <-h.ready:
		return true
	default:
		return false
	}
}

// sendTo sends a request or a notification on a session.
func (u *user) sendTo(ctx context.Context, session *mcp.ServerSession, method string, params mcp.Params) (mcp.Result, error) {
	return u.send(ctx, method, &mcp.ServerRequest[mcp.Params]{Session: session, Params: params})
}
