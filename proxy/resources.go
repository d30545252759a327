package proxy

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

// URIs get no prefix, since they also stand in results and in text. So with several
// upstreams, each link remembers what its own has listed.
type resourceIndex struct {
	changes    int  // that the upstream has announced
	listed     bool // since the last of them
	uris       map[string]bool
	beginnings []string // of its templates, up to the first variable
	subscribed map[string]bool
}

// claim returns how much of uri the upstream is known to have, which is most for all of it.
func (l *link) claim(uri string) (length int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resources.uris[uri] {
		return len(uri) + 1
	}
	for _, beginning := range l.resources.beginnings {
		if strings.HasPrefix(uri, beginning) {
			length = max(length, len(beginning))
		}
	}
	return length
}

func (l *link) changeResources(change func(*resourceIndex)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resources.uris == nil {
		l.resources.uris, l.resources.subscribed = map[string]bool{}, map[string]bool{}
	}
	change(&l.resources)
}

func hasResources(can *mcp.ServerCapabilities) bool { return can.Resources != nil }

func listResources(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
	return joinPages(ctx, links, paramsOf[mcp.ListResourcesParams](req).Cursor, pagedList[mcp.ListResourcesResult, mcp.Resource]{
		offered: hasResources,
		page: func(l *link, cursor string) (*mcp.ListResourcesResult, error) {
			return forward[*mcp.ListResourcesResult](ctx, l, req, "resources/list", mcp.ListResourcesParams{Cursor: cursor})
		},
		fields: func(res *mcp.ListResourcesResult) (*[]*mcp.Resource, string, *mcp.Cacheable) {
			return &res.Resources, res.NextCursor, &res.Cacheable
		},
		beforeJoin: func(l *link, resources []*mcp.Resource) {
			l.changeResources(func(index *resourceIndex) {
				clear(index.uris)
				for _, resource := range resources {
					index.uris[resource.URI] = true
				}
			})
		},
	})
}

func listTemplates(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
	return joinPages(ctx, links, paramsOf[mcp.ListResourceTemplatesParams](req).Cursor, pagedList[mcp.ListResourceTemplatesResult, mcp.ResourceTemplate]{
		offered: hasResources,
		page: func(l *link, cursor string) (*mcp.ListResourceTemplatesResult, error) {
			return forward[*mcp.ListResourceTemplatesResult](ctx, l, req, "resources/templates/list", mcp.ListResourceTemplatesParams{Cursor: cursor})
		},
		fields: func(res *mcp.ListResourceTemplatesResult) (*[]*mcp.ResourceTemplate, string, *mcp.Cacheable) {
			return &res.ResourceTemplates, res.NextCursor, &res.Cacheable
		},
		beforeJoin: func(l *link, templates []*mcp.ResourceTemplate) {
			l.changeResources(func(index *resourceIndex) {
				index.beginnings = nil
				for _, template := range templates {
					beginning, _, _ := strings.Cut(template.URITemplate, "{")
					index.beginnings = append(index.beginnings, beginning)
				}
			})
		},
	})
}

// owners returns the upstreams that may have a resource: those with the best claim to
// its URI, which is all that have resources if none has listed it.
func owners(ctx context.Context, links []*link, req mcp.Request, uri string) ([]*link, error) {
	if alone(links) {
		return links, nil
	}
	links, err := gather(ctx, links, hasResources, func(l *link) (*link, error) {
		l.mu.Lock()
		listed, changes := l.resources.listed, l.resources.changes
		l.mu.Unlock()
		if !listed { // an upstream that refuses a list only has no claim
			_, _ = listResources(ctx, []*link{l}, req)
			_, _ = listTemplates(ctx, []*link{l}, req)
			l.changeResources(func(index *resourceIndex) { index.listed = index.changes == changes && ctx.Err() == nil })
		}
		return l, nil
	})
	best := 0
	for _, l := range links {
		best = max(best, l.claim(uri))
	}
	return slices.DeleteFunc(links, func(l *link) bool { return l.claim(uri) < best }), err
}

// atResource calls do for each upstream that may have a resource, until it succeeds.
func atResource[R any](ctx context.Context, links []*link, req mcp.Request, uri string, do func(*link) (R, error)) (res R, err error) {
	if links, err = owners(ctx, links, req, uri); err != nil {
		return res, err
	}
	err = mcp.ResourceNotFoundError(uri)
	for _, l := range links {
		if res, err = do(l); err == nil {
			break
		}
	}
	return res, err
}

func readResource(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
	return atResource(ctx, links, req, paramsOf[mcp.ReadResourceParams](req).URI, func(l *link) (res *mcp.ReadResourceResult, err error) {
		params := paramsOf[mcp.ReadResourceParams](req)
		err = l.inRounds(ctx, req, &params.InputResponses, &params.RequestState, func() (_ round, err error) {
			if res, err = forward[*mcp.ReadResourceResult](ctx, l, req, "resources/read", params); err != nil {
				return round{}, err
			}
			res.Cacheable = private(res.Cacheable)
			return round{res.InputRequests, res.RequestState}, nil
		})
		return res, err
	})
}

func (l *link) subscribed() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.resources.subscribed))
}

func (u *user) subscribe(ctx context.Context, req *mcp.SubscribeRequest) error {
	links, release, err := u.use(req, false)
	if err != nil {
		return err
	}
	defer release()
	if err := u.subscribing.Lock(ctx); err != nil {
		return err
	}
	defer u.subscribing.Unlock()
	uri := req.Params.URI
	l, err := atResource(ctx, links, req, uri, func(l *link) (*link, error) {
		return l, l.forHost(ctx, l.with(ctx, func(ctx context.Context, s *taskclient.Session) error {
			return s.Subscribe(ctx, &mcp.SubscribeParams{URI: uri})
		}))
	})
	if err != nil {
		return err
	}
	l.changeResources(func(index *resourceIndex) { index.subscribed[uri] = true })
	u.state.Lock()
	defer u.state.Unlock()
	if u.subscriptions[uri] == nil {
		u.subscriptions[uri] = map[*mcp.ServerSession]bool{}
	}
	u.subscriptions[uri][req.Session] = true
	return nil
}

func (u *user) unsubscribe(_ context.Context, req *mcp.UnsubscribeRequest) error {
	u.endSubscription(req.Session, req.Params.URI)
	return nil
}

func (u *user) unsubscribeAll(session *mcp.ServerSession) {
	u.state.Lock()
	uris := slices.Collect(maps.Keys(u.subscriptions))
	u.state.Unlock()
	for _, uri := range uris {
		u.endSubscription(session, uri)
	}
}

// endSubscription tells the upstream once the last of the user's hosts has lost interest.
func (u *user) endSubscription(session *mcp.ServerSession, uri string) {
	u.subscribing.LockWithoutCancel()
	defer u.subscribing.Unlock()
	u.state.Lock()
	delete(u.subscriptions[uri], session)
	last := len(u.subscriptions[uri]) == 0
	if last {
		delete(u.subscriptions, uri)
	}
	u.state.Unlock()
	for _, l := range u.currentLinks() {
		if !last || !slices.Contains(l.subscribed(), uri) {
			continue
		}
		l.changeResources(func(index *resourceIndex) { delete(index.subscribed, uri) })
		ctx, cancel := context.WithTimeout(l.open, sideRequestTimeout)
		if err := l.session.Load().Unsubscribe(ctx, &mcp.UnsubscribeParams{URI: uri}); err != nil {
			u.opts.Logger.Debug("mcptasks: an upstream may go on sending updates that no host gets", "server", l.name, "error", err)
		}
		cancel()
	}
}
