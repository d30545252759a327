package proxy

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskserver"
)

// A user is all that the proxy holds for one user: the server that their hosts talk to,
// and their connections to the upstreams.
type user struct {
	*Proxy
	id     string
	server *mcp.Server
	send   mcp.MethodHandler // sends any message on one of the server's sessions, as it is

	// Guarded by Proxy.mu.
	visitors int // HTTP requests under way, and others who need the server
	working  int // requests that are using links
	lastWork time.Time
	idle     *time.Timer
	links    []*link // nil unless the user counts as connected
	client   client  // how the links introduce themselves

	registering sync.Mutex
	registered  map[string]bool // the server's task tools

	// subscribing is held while a subscription begins or ends upstream. Otherwise one host's
	// unsubscribe could undo the subscribe of another.
	subscribing chans.Mutex

	state         sync.Mutex
	hosts         []*host // oldest first
	logLevel      mcp.LoggingLevel
	subscriptions map[string]map[*mcp.ServerSession]bool // by URI
}

// enter returns a user, who is kept until leave.
func (p *Proxy) enter(id string) *user {
	p.mu.Lock()
	defer p.mu.Unlock()
	u := p.users[id]
	if u == nil {
		u = p.newUser(id)
		p.users[id] = u
	}
	u.visitors++
	return u
}

func (u *user) leave() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.visitors--
}

func (p *Proxy) newUser(id string) *user {
	u := &user{Proxy: p, id: id, registered: map[string]bool{}, subscriptions: map[string]map[*mcp.ServerSession]bool{}}
	u.server = mcp.NewServer(&mcp.Implementation{Name: "mcptasks-proxy", Version: "1"}, &mcp.ServerOptions{
		// These let the SDK accept any subscription. Hosts are told the upstreams' capabilities.
		Capabilities: &mcp.ServerCapabilities{
			Tools: &mcp.ToolCapabilities{ListChanged: true}, Prompts: &mcp.PromptCapabilities{ListChanged: true},
			Resources: &mcp.ResourceCapabilities{ListChanged: true, Subscribe: true},
		},
		SubscribeHandler: u.subscribe, UnsubscribeHandler: u.unsubscribe, PageSize: math.MaxInt32 - 1,
	})
	u.server.AddReceivingMiddleware(u.fromHost)
	u.addOwnTools()
	u.server.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		u.send = next
		return dropOwnListChanges(next)
	})
	u.idle = time.AfterFunc(p.opts.IdleTimeout, u.expire)
	return u
}

// expire closes the connections of an idle user, and forgets one who has no session either.
func (u *user) expire() {
	u.state.Lock()
	subscribed, hasHosts := len(u.subscriptions) > 0, len(u.hosts) > 0
	u.state.Unlock()
	u.mu.Lock()
	defer u.mu.Unlock()
	left := u.opts.IdleTimeout - time.Since(u.lastWork)
	if u.closed || u.id == "" {
		return
	}
	if left <= 0 && u.working == 0 && !subscribed {
		if u.disconnect(); u.visitors == 0 && !hasHosts {
			delete(u.users, u.id)
			return
		}
	}
	if left <= 0 {
		left = u.opts.IdleTimeout
	}
	u.idle.Reset(left)
}

// checkRoom says why the user cannot have connections now. The caller holds Proxy.mu.
func (u *user) checkRoom() error {
	switch {
	case u.closed:
		return errorf(jsonrpc.CodeInternalError, "the proxy has shut down")
	case u.links == nil && u.connected >= u.opts.MaxUsers:
		return errorf(taskserver.CodeLimit, "the proxy is serving its limit of %d users; try again later", u.opts.MaxUsers)
	}
	return nil
}

// use returns the user's links, which are kept until release. They introduce themselves as
// the host that first needs them. A handshake from a host that can do more makes them anew,
// unless they are in use.
func (u *user) use(req mcp.Request, handshake bool) (_ []*link, release func(), _ error) {
	u = u.enter(u.id) // which is another, if this one was forgotten just before its task began
	defer u.leave()
	u.mu.Lock()
	defer u.mu.Unlock()
	if err := u.checkRoom(); err != nil {
		return nil, nil, err
	}
	if u.links == nil {
		u.client = clientOf(req)
	} else if handshake && u.working == 0 && !slices.ContainsFunc(u.links, func(l *link) bool { return len(l.subscribed()) > 0 }) {
		if both, grew := u.client.with(clientOf(req)); grew {
			u.disconnect()
			u.client = both
		}
	}
	if u.links == nil {
		u.connected++
		for _, up := range u.upstreams {
			u.links = append(u.links, u.newLink(up, u.client))
		}
	}
	u.working++
	return u.links, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.working--
		u.lastWork = time.Now()
	}, nil
}

// disconnect closes the links in the background. The caller holds Proxy.mu.
func (u *user) disconnect() {
	if u.links != nil {
		u.connected--
	}
	for _, l := range u.links {
		u.closers.Go(l.close)
	}
	u.links = nil
}

// currentLinks returns the links that there are, and makes none.
func (u *user) currentLinks() []*link {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.links)
}

// ownTasks returns the user's tasks.
func (u *user) ownTasks(ctx context.Context) *taskserver.CallerTasks {
	if u.id == "" {
		return u.tasks.AsLocal()
	}
	return u.tasks.As(taskserver.CallerFrom(ctx))
}
