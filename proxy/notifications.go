package proxy

import (
	"context"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	toolsChanged     = "notifications/tools/list_changed"
	promptsChanged   = "notifications/prompts/list_changed"
	resourcesChanged = "notifications/resources/list_changed"
)

// fromUpstream is the middleware of a link's client. It passes on all that the upstream sends.
func (l *link) fromUpstream(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if question := questionIn(method, req); question != nil {
			return l.ask(ctx, req, question)
		}
		if !strings.HasPrefix(method, "notifications/") {
			return next(ctx, method, req)
		}
		meta := passedOn(metaOf(req))
		switch method {
		case toolsChanged:
			l.announce(method, &mcp.ToolListChangedParams{Meta: meta})
		case promptsChanged:
			l.announce(method, &mcp.PromptListChangedParams{Meta: meta})
		case resourcesChanged:
			l.announce(method, &mcp.ResourceListChangedParams{Meta: meta})
		}
		switch params := req.GetParams().(type) {
		case *mcp.ProgressNotificationParams:
			if r := l.newest(func(r *request) bool { return params.ProgressToken == any(r.token) }); r != nil {
				r.progress(params)
			}
		case *mcp.LoggingMessageParams:
			l.log(method, &mcp.LoggingMessageParams{Meta: meta, Level: params.Level, Logger: params.Logger, Data: params.Data})
		case *mcp.ElicitationCompleteParams:
			l.tellHosts(method, &mcp.ElicitationCompleteParams{Meta: meta, ElicitationID: params.ElicitationID})
		case *mcp.ResourceUpdatedNotificationParams:
			l.resourceUpdated(method, &mcp.ResourceUpdatedNotificationParams{Meta: meta, URI: params.URI})
		}
		return next(ctx, method, req)
	}
}

// A notification has no reply, and fails only if its host has left or has no stream open. So
// nothing in this file looks at such an error.

func (r *request) progress(params *mcp.ProgressNotificationParams) {
	_ = r.session.NotifyProgress(r.ctx, &mcp.ProgressNotificationParams{
		Meta: passedOn(params.Meta), ProgressToken: r.meta[progressKey], Message: params.Message, Progress: params.Progress, Total: params.Total,
	})
}

func (l *link) log(method string, params *mcp.LoggingMessageParams) {
	l.tellHosts(method, params)
	// A stateless host gets logs only within a request that asks for them.
	if r := l.newest(func(r *request) bool { return r.meta[mcp.MetaKeyLogLevel] != nil }); r != nil {
		_ = r.session.Log(r.ctx, params)
	}
}

// tellHosts sends a notification to each of the user's hosts that has a session.
func (l *link) tellHosts(method string, params mcp.Params) {
	ctx, cancel := context.WithTimeout(l.open, sideRequestTimeout)
	defer cancel()
	for _, h := range l.user.currentHosts() {
		_, _ = l.sendToHost(ctx, h, method, params)
	}
}

func (l *link) resourceUpdated(method string, params *mcp.ResourceUpdatedNotificationParams) {
	u := l.user
	ctx, cancel := context.WithTimeout(l.open, sideRequestTimeout)
	defer cancel()
	// The update may be of a part of the resource that was subscribed to.
	subscribers := map[*mcp.ServerSession]bool{}
	u.state.Lock()
	for uri, sessions := range u.subscriptions {
		for session := range sessions {
			subscribers[session] = subscribers[session] || strings.HasPrefix(params.URI, uri)
		}
	}
	u.state.Unlock()
	hosts := u.currentHosts()
	for session, wants := range subscribers {
		if !slices.ContainsFunc(hosts, func(h *host) bool { return h.session.Load() == session }) {
			_ = session.NotifyResourceUpdated(ctx, params)
		} else if wants {
			_, _ = u.sendTo(ctx, session, method, params)
		}
	}
}

type announcingKey struct{}

// announce tells the user's hosts that a list has changed.
func (l *link) announce(method string, params mcp.Params) {
	l.mu.Lock()
	switch method {
	case toolsChanged:
		l.readOnly = nil
	case resourcesChanged:
		l.resources.listed = false
		l.resources.changes++
	}
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.WithValue(l.open, announcingKey{}, true), sideRequestTimeout)
	defer cancel()
	for _, h := range l.user.currentHosts() {
		if isClosed(h.ready) { // any other has yet to list
			_, _ = l.user.sendTo(ctx, h.session.Load(), method, params)
		}
	}
	for session := range l.user.server.Sessions() { // these reach only stateless hosts, on their listens
		switch params := params.(type) {
		case *mcp.ToolListChangedParams:
			_ = session.NotifyToolListChanged(ctx, params)
		case *mcp.PromptListChangedParams:
			_ = session.NotifyPromptListChanged(ctx, params)
		case *mcp.ResourceListChangedParams:
			_ = session.NotifyResourceListChanged(ctx, params)
		}
	}
}

// dropOwnListChanges stops the notification that the SDK sends whenever a tool is registered,
// which changes nothing that a host sees.
func dropOwnListChanges(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if method == toolsChanged && ctx.Value(announcingKey{}) == nil {
			return nil, nil
		}
		return next(ctx, method, req)
	}
}
