package proxy

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

// A request is one of a host's that is under way on a link. The upstream's progress,
// logs and questions find their way back through it.
type request struct {
	ctx     context.Context // ends when the request does
	link    *link
	session *mcp.ServerSession // for a tool call, the one that leads to its task
	host    *host              // nil if the host has no session
	meta    mcp.Meta           // as the host sent it
	token   string             // its progress token upstream, since two hosts may choose the same
	call    *call              // nil unless it is a tool call
}

var requestCount atomic.Int64

type requestKey struct{}

// begin notes a request until end is called.
func (l *link) begin(ctx context.Context, req mcp.Request, c *call) (_ *request, end func()) {
	r := &request{
		link: l, session: req.GetSession().(*mcp.ServerSession), host: hostOf(ctx), meta: metaOf(req), call: c,
		token: "proxy-" + strconv.FormatInt(requestCount.Add(1), 10),
	}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, requestKey{}, r))
	r.ctx = ctx
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests = append(l.requests, r)
	return r, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.requests = slices.DeleteFunc(l.requests, func(other *request) bool { return other == r })
		cancel()
	}
}

func (l *link) currentRequests() []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.requests)
}

// newest returns the latest request under way for which match is true, or nil.
func (l *link) newest(match func(*request) bool) *request {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range slices.Backward(l.requests) {
		if r.ctx.Err() == nil && match(r) {
			return r
		}
	}
	return nil
}

// prepare returns the _meta to send on s, and sees to it that s has the host's log level.
func (r *request) prepare(ctx context.Context, s *taskclient.Session) mcp.Meta {
	meta, u := passedOn(r.meta), r.link.user
	if r.meta[progressKey] != nil {
		meta[progressKey] = r.token
	}
	asked, _ := r.meta[mcp.MetaKeyLogLevel].(string)
	level := mcp.LoggingLevel(asked)
	u.state.Lock()
	changed := level != "" && level != u.logLevel
	if changed {
		u.logLevel = level
	} else if r.host != nil {
		level = u.logLevel
	}
	u.state.Unlock()
	if level != "" && speaksStateless(s) {
		meta[mcp.MetaKeyLogLevel] = level
	} else if changed {
		if err := setLogLevel(ctx, s, level); err != nil {
			u.opts.Logger.Warn("mcptasks: an upstream refused a log level", "server", r.link.name, "error", err)
		}
	}
	return meta
}
