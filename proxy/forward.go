package proxy

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

// fromHost is the server's middleware. It passes on all requests but tool calls, which go
// through their tasks, and subscriptions, which the SDK keeps track of.
func (u *user) fromHost(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		var serve func(context.Context, []*link, mcp.Request) (mcp.Result, error)
		switch method {
		case "initialize", "server/discover":
			return u.handshake(ctx, method, req, next)
		case "notifications/initialized":
			if h := hostOf(ctx); h != nil {
				defer h.markReady()
			}
		case "notifications/roots/list_changed":
			u.rootsChanged()
		case "logging/setLevel":
			if err := u.setLevel(ctx, req); err != nil {
				return nil, err
			}
		case "tools/list":
			serve = func(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
				return u.listTools(ctx, links, req, next)
			}
		case "prompts/list":
			serve = listPrompts
		case "prompts/get":
			serve = getPrompt
		case "resources/list":
			serve = listResources
		case "resources/templates/list":
			serve = listTemplates
		case "resources/read":
			serve = readResource
		case "completion/complete":
			serve = complete
		}
		if serve == nil {
			return next(ctx, method, req)
		}
		links, release, err := u.use(req, false)
		if err != nil {
			return nil, err
		}
		defer release()
		res, err := serve(ctx, links, req)
		if err != nil {
			return nil, err
		}
		res.SetMeta(passedOn(res.GetMeta()))
		return res, nil
	}
}

// forward sends a request on behalf of req, past the SDK's caches. Its error is fit for the host.
func forward[R mcp.Result, T any, P interface {
	*T
	mcp.Params
}](ctx context.Context, l *link, req mcp.Request, method string, params T) (res R, err error) {
	r, end := l.begin(ctx, req, nil)
	defer end()
	err = l.with(r.ctx, func(ctx context.Context, s *taskclient.Session) (err error) {
		P(&params).SetMeta(r.prepare(ctx, s))
		res, err = mcp.CallCustomMethod[P, R](ctx, s.ClientSession, method, &params)
		return err
	})
	return res, l.forHost(ctx, err)
}

// restAfterFailure is how long one of several upstreams is left out once it has failed to connect.
const restAfterFailure = 30 * time.Second

// gather calls do for each upstream at once, and returns the results in order. Of several
// upstreams, one that fails or lacks the capability is left out, unless none is left.
func gather[T any](ctx context.Context, links []*link, has func(*mcp.ServerCapabilities) bool, do func(*link) (T, error)) ([]T, error) {
	if len(links) == 1 {
		result, err := do(links[0])
		return []T{result}, err
	}
	results, errs := make([]*T, len(links)), make([]error, len(links))
	var all sync.WaitGroup
	for i, l := range links {
		all.Go(func() {
			if failed := l.failure.Load(); failed != nil && time.Since(failed.at) < restAfterFailure {
				errs[i] = errorf(jsonrpc.CodeInternalError, "The server %q behind the proxy is not available.", l.name)
			} else if server, err := l.connect(ctx); err != nil {
				errs[i] = l.forHost(ctx, err)
			} else if has(capabilitiesOf(server)) {
				if result, err := do(l); err == nil {
					results[i] = &result
				} else if errs[i] = err; ctx.Err() == nil {
					l.user.opts.Logger.Warn("mcptasks: an upstream is left out of a reply", "server", l.name, "error", err)
				}
			}
		})
	}
	all.Wait()
	var found []T
	for _, result := range results {
		if result != nil {
			found = append(found, *result)
		}
	}
	if len(found) == 0 {
		return nil, errors.Join(errs...)
	}
	return found, ctx.Err()
}

// alone reports whether there is just one upstream, which keeps its own names.
func alone(links []*link) bool { return links[0].prefix == "" }

// route returns the link that a prefixed name leads to, and the upstream's own name for it.
func route(links []*link, name string) (_ *link, own string) {
	for _, l := range links {
		if own, ok := strings.CutPrefix(name, l.prefix); ok {
			return l, own
		}
	}
	return nil, ""
}

// paramsOf returns a copy of a request's params, which may be missing.
func paramsOf[T any](req mcp.Request) (params T) {
	if sent, _ := any(req.GetParams()).(*T); sent != nil {
		params = *sent
	}
	return params
}

// private keeps a result out of shared caches, since each user has their own upstream session.
func private(c mcp.Cacheable) mcp.Cacheable {
	c.CacheScope = "private"
	return c
}

func (u *user) setLevel(ctx context.Context, req mcp.Request) error {
	level := paramsOf[mcp.SetLoggingLevelParams](req).Level
	links, release, err := u.use(req, false)
	if err != nil {
		return err
	}
	defer release()
	_, err = gather(ctx, links, func(can *mcp.ServerCapabilities) bool { return can.Logging != nil }, func(l *link) (struct{}, error) {
		return struct{}{}, l.forHost(ctx, l.with(ctx, func(ctx context.Context, s *taskclient.Session) error { return setLogLevel(ctx, s, level) }))
	})
	if err == nil {
		u.state.Lock()
		defer u.state.Unlock()
		u.logLevel = level
	}
	return err
}

func (u *user) rootsChanged() {
	for _, l := range u.currentLinks() {
		if c := l.sdkClient.Load(); c != nil {
			// It is how the SDK is made to send the notification. The root is never listed.
			c.AddRoots(&mcp.Root{URI: "file:///"})
		}
	}
}
