// Package proxy gives durable tasks to MCP servers that it stands in front of, which may be
// written in any language. It is what "mcptasks proxy" runs.
//
// A quick call passes through. One that lasts becomes a task, or for a host without tasks
// a handle, and its result is kept in the store. The rest of the protocol is passed on in
// both directions.
//
// The servers behind the proxy are its upstreams, and its clients are hosts. Each user has
// their own connection to each upstream, so all that an upstream sends is for that user.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// The defaults of [Options].
const (
	DefaultAfter       = 25 * time.Second
	DefaultMaxUsers    = 100
	DefaultIdleTimeout = 10 * time.Minute
)

// Options configures a [Proxy]. The zero value of each field is its default.
type Options struct {
	// After is how long a call runs before it becomes a task, and the longest that
	// wait_for_task waits. Most hosts give up after 60 seconds, and some after 30.
	After time.Duration
	// Rerun names the tools, as hosts see them, that are safe to run again after an
	// interruption. Those with the read-only hint always are.
	Rerun []string

	// MaxUsers is how many users may have connections to the upstreams at once.
	MaxUsers int
	// IdleTimeout closes the connections of an HTTP user who has no call under way
	// and no subscription.
	IdleTimeout time.Duration

	// Tasks configures the runtime: its retention, lease, limits and telemetry. The proxy
	// sets FallbackAfter, ServerFor, OnUnknownTool, Restore and Identify itself.
	Tasks *taskserver.Options
	// Upstream configures the sessions with upstreams, such as their protocol version.
	Upstream *taskclient.Options
	// Logger hears of upstreams that fail, never of arguments or results. Default [slog.Default].
	Logger *slog.Logger
}

// A Proxy serves the tools and all else of some MCP servers, with tasks.
type Proxy struct {
	opts      Options
	upstreams []upstream // by name
	tasks     *taskserver.Runtime

	serving     context.Context // ends when Shutdown begins
	stopServing context.CancelFunc
	closers     sync.WaitGroup // of the connections of users who have gone

	mu        sync.Mutex
	users     map[string]*user // by ID, which for the local user is ""
	connected int              // how many of them have connections
	closed    bool
}

// New returns a proxy for the servers, without connecting to them. opts may be nil.
//
// Each server's tools and prompts get its name and "_" as a prefix. A lone server may have
// the name "", and then keeps its own names. Proxies that share a store and a service name
// share tasks, so give them the same service name only if they have the same servers.
func New(service string, store taskstore.TaskStore, servers map[string]agenttools.Server, opts *Options) (*Proxy, error) {
	p := &Proxy{users: map[string]*user{}}
	if opts != nil {
		p.opts = *opts
	}
	o := &p.opts
	if min(o.After, o.IdleTimeout) < 0 || o.MaxUsers < 0 {
		return nil, errors.New("proxy: no value in Options may be negative")
	}
	o.After, o.IdleTimeout = cmp.Or(o.After, DefaultAfter), cmp.Or(o.IdleTimeout, DefaultIdleTimeout)
	o.MaxUsers, o.Logger = cmp.Or(o.MaxUsers, DefaultMaxUsers), cmp.Or(o.Logger, slog.Default())
	var err error
	if p.upstreams, err = newUpstreams(servers); err != nil {
		return nil, fmt.Errorf("proxy: %w", err)
	}

	tasks := *cmp.Or(o.Tasks, new(taskserver.Options))
	tasks.Logger, tasks.FallbackAfter, tasks.Identify = cmp.Or(tasks.Logger, o.Logger), o.After, nil
	tasks.ServerFor, tasks.Restore = p.serverFor, markResumed
	tasks.OnUnknownTool = func(ctx context.Context, tool string) {
		u := p.enter(taskserver.CallerFrom(ctx).UserID)
		defer u.leave()
		u.register(tool)
	}
	p.tasks = taskserver.New(service, store, &tasks)
	p.serving, p.stopServing = context.WithCancel(context.Background())
	return p, nil
}

// serverFor leaves a stored task for later, or for another node, if there is no room for its user.
func (p *Proxy) serverFor(_ context.Context, caller taskserver.Caller, tool string) (*mcp.Server, error) {
	u := p.enter(caller.UserID)
	defer u.leave()
	p.mu.Lock()
	err := u.checkRoom()
	p.mu.Unlock()
	if err != nil {
		return nil, err
	}
	u.register(tool)
	return u.server, nil
}

// Start begins to run and resume tasks. Call it once, before serving.
func (p *Proxy) Start(ctx context.Context) error { return p.tasks.Start(ctx) }

// Ready is [taskserver.Runtime.Ready]. The upstreams have no say in it.
func (p *Proxy) Ready(ctx context.Context) error { return p.tasks.Ready(ctx) }

// Run serves the one local user on a stdio, IO or in-memory transport, until the host
// leaves or ctx ends. Tasks go on after it returns, until [Proxy.Shutdown].
func (p *Proxy) Run(ctx context.Context, t mcp.Transport) error {
	u := p.enter("") // and never left, so that the local user's children are kept however idle
	return p.tasks.Run(withHost(ctx), u.server, t)
}

// Handler serves streamable HTTP. Put [auth.RequireBearerToken] round it: the UserID of the
// token is the user, and a request with none is refused. Nothing of a request's headers
// goes upstream. opts may be nil.
func (p *Proxy) Handler(opts *mcp.StreamableHTTPOptions) http.Handler {
	type userKey struct{}
	next := p.tasks.Handler(func(r *http.Request) *mcp.Server { return r.Context().Value(userKey{}).(*user).server }, opts)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := auth.TokenInfoFromContext(r.Context())
		if token == nil || token.UserID == "" {
			http.Error(w, "the request has no user: the proxy needs a token verifier that sets UserID", http.StatusUnauthorized)
			return
		}
		u := p.enter(token.UserID)
		defer u.leave()
		next.ServeHTTP(w, r.WithContext(withHost(context.WithValue(r.Context(), userKey{}, u))))
	})
}

// Shutdown lets calls finish until ctx ends, and then closes the connections to upstreams
// and ends their children. The next proxy of the service follows the upstreams' own tasks
// again, runs again what is safe to, and fails the rest.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.stopServing()
	err := p.tasks.Shutdown(ctx)
	p.mu.Lock()
	p.closed = true
	for _, u := range p.users {
		u.idle.Stop()
		u.disconnect()
	}
	p.mu.Unlock()
	p.closers.Wait()
	return err
}
