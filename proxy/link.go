package proxy

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskclient"
)

// A link is one user's connection to one upstream, through as many restarts as it has.
type link struct {
	upstream
	user   *user
	client client

	open context.Context // ends at close
	end  context.CancelFunc

	collection atomic.Pointer[agenttools.Collection]
	sdkClient  atomic.Pointer[mcp.Client] // of the latest connection
	session    atomic.Pointer[taskclient.Session]
	failure    atomic.Pointer[failure] // of the latest try to connect
	adopting   chans.Mutex

	mu          sync.Mutex
	triedNewest bool
	requests    []*request      // under way, oldest first
	readOnly    map[string]bool // by tool, as last listed; nil until then
	resources   resourceIndex
}

type failure struct {
	err error
	at  time.Time
}

func (u *user) newLink(up upstream, c client) *link {
	l := &link{upstream: up, user: u, client: c}
	l.open, l.end = context.WithCancel(context.Background())
	// A server may behave otherwise on the stateless protocol, where it cannot send requests. So
	// a host with sessions gets what it would have got without the proxy.
	l.triedNewest = c.stateless || u.opts.Upstream != nil && u.opts.Upstream.Protocol != ""
	l.collection.Store(l.newCollection())
	return l
}

func (l *link) newCollection() *agenttools.Collection {
	u, capabilities := l.user, l.client.capabilities
	sessions := *cmp.Or(u.opts.Upstream, new(taskclient.Options))
	if sessions.RawForms = true; !l.triedNewest {
		sessions.Session = &mcp.ClientSessionOptions{ProtocolVersion: lastWithSessions}
	}
	sessions.OnNewSession = func(*mcp.InitializeResult) { go l.restore(l.session.Load(), true) }
	return agenttools.New(l.name, l.server, &agenttools.Options{
		Implementation: l.client.info, Tasks: &sessions, Logger: u.opts.Logger,
		Client: &mcp.ClientOptions{
			Capabilities:   &capabilities,
			MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true}, // a stateless host may take the rounds itself
			// With these the SDK listens for changes on the stateless protocol. fromUpstream passes them on.
			ToolListChangedHandler:     func(context.Context, *mcp.ToolListChangedRequest) {},
			PromptListChangedHandler:   func(context.Context, *mcp.PromptListChangedRequest) {},
			ResourceListChangedHandler: func(context.Context, *mcp.ResourceListChangedRequest) {},
		},
		Setup: func(c *mcp.Client) {
			c.AddReceivingMiddleware(l.fromUpstream)
			l.sdkClient.Store(c)
		},
	})
}

func (l *link) close() {
	l.end()
	l.mu.Lock()
	collection := l.collection.Load()
	l.mu.Unlock()
	_ = collection.Close() // always nil
}

// with calls f with a session, and first connects or starts the child if need be.
func (l *link) with(ctx context.Context, f func(context.Context, *taskclient.Session) error) error {
	collection, connected := l.collection.Load(), false
	err := collection.WithTasks(ctx, func(ctx context.Context, s *taskclient.Session) error {
		if connected = true; l.session.Load() != s {
			if err := l.adopt(ctx, s); err != nil {
				return err
			}
		}
		return f(ctx, s)
	})
	switch {
	case connected || ctx.Err() != nil:
	case l.tryNewest(collection, err):
		return l.with(ctx, f)
	default:
		l.failure.Store(&failure{err, time.Now()})
	}
	return err
}

// adopt makes s the link's session. Other requests wait here until it has been restored, or they
// could change a resource before the upstream has the subscription to it.
func (l *link) adopt(ctx context.Context, s *taskclient.Session) error {
	if err := l.adopting.Lock(ctx); err != nil {
		return err
	}
	defer l.adopting.Unlock()
	if earlier := l.session.Load(); earlier != s {
		l.failure.Store(nil)
		l.restore(s, earlier != nil)
		l.session.Store(s)
		go l.restartAfter(s)
	}
	return nil
}

// connect returns what the upstream has said of itself.
func (l *link) connect(ctx context.Context) (server *mcp.InitializeResult, err error) {
	err = l.with(ctx, func(_ context.Context, s *taskclient.Session) error {
		server = s.InitializeResult()
		return nil
	})
	return server, err
}

// tryNewest reports whether to connect again, since the upstream has only the stateless protocol.
func (l *link) tryNewest(failed *agenttools.Collection, err error) bool {
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.triedNewest && l.open.Err() == nil && ok && (refusal.Code == mcp.CodeUnsupportedProtocolVersion || refusal.Code == jsonrpc.CodeMethodNotFound) {
		l.triedNewest = true
		l.collection.Store(l.newCollection())
		_ = failed.Close() // always nil, and it has no connection to wait for
	}
	return l.collection.Load() != failed
}

// restore gives a new session the log level and the subscriptions of the one before it.
func (l *link) restore(s *taskclient.Session, replaced bool) {
	if s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(l.open, sideRequestTimeout)
	defer cancel()
	u := l.user
	u.state.Lock()
	level := u.logLevel
	u.state.Unlock()
	err := setLogLevel(ctx, s, level)
	for _, uri := range l.subscribed() {
		err = errors.Join(err, s.Subscribe(ctx, &mcp.SubscribeParams{URI: uri}))
	}
	if err != nil && l.open.Err() == nil {
		u.opts.Logger.Warn("mcptasks: an upstream's new session lacks its log level or a subscription", "server", l.name, "error", err)
	}
	if can := capabilitiesOf(s.InitializeResult()); replaced { // it may have come back as another version
		if can.Tools != nil {
			l.announce(toolsChanged, new(mcp.ToolListChangedParams))
		}
		if can.Prompts != nil && can.Prompts.ListChanged {
			l.announce(promptsChanged, new(mcp.PromptListChangedParams))
		}
		if can.Resources != nil && can.Resources.ListChanged {
			l.announce(resourcesChanged, new(mcp.ResourceListChangedParams))
		}
	}
}

// sideRequestTimeout bounds a request that no host is waiting for.
const sideRequestTimeout = 10 * time.Second

var restartPauses = backoff.Policy{First: time.Second, Max: time.Minute}

// restartAfter connects again once s has ended, if a host is waiting to hear of a resource.
// Otherwise the next request does.
func (l *link) restartAfter(s *taskclient.Session) {
	if _ = s.ClientSession.Wait(); l.open.Err() == nil { // the calls that it cuts off report the cause
		l.user.opts.Logger.Warn("mcptasks: an upstream has gone, and will be started or connected to again", "server", l.name)
	}
	for n := 0; chans.Sleep(l.open, restartPauses.Jittered(n)) && l.session.Load() == s && len(l.subscribed()) > 0; n++ {
		if _, err := l.connect(l.open); err != nil && l.open.Err() == nil {
			l.user.opts.Logger.Warn("mcptasks: an upstream has not come back", "server", l.name, "error", err)
		}
	}
}

func capabilitiesOf(server *mcp.InitializeResult) *mcp.ServerCapabilities {
	return cmp.Or(server.Capabilities, new(mcp.ServerCapabilities))
}

func speaksStateless(s *taskclient.Session) bool {
	return s.InitializeResult().ProtocolVersion >= statelessVersion
}

// setLogLevel does nothing on the stateless protocol, where each request has its own level.
func setLogLevel(ctx context.Context, s *taskclient.Session, level mcp.LoggingLevel) error {
	if level == "" || speaksStateless(s) || capabilitiesOf(s.InitializeResult()).Logging == nil {
		return nil
	}
	return s.SetLoggingLevel(ctx, &mcp.SetLoggingLevelParams{Level: level})
}
