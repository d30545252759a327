package proxy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// handshake connects to the upstreams, and describes them to the host.
func (u *user) handshake(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (_ mcp.Result, err error) {
	res, err := next(ctx, method, req) // first, so that the session knows its client
	if err != nil {
		return nil, err
	}
	if _, ok := res.(*mcp.InitializeResult); ok {
		replied := u.join(ctx, req.GetSession().(*mcp.ServerSession))
		defer func() { replied(err == nil) }()
	}
	links, release, err := u.use(req, true)
	if err != nil {
		return nil, err
	}
	defer release()
	server, err := describe(ctx, links)
	if err != nil {
		return nil, err
	}
	switch res := res.(type) {
	case *mcp.InitializeResult:
		res.Capabilities, res.Instructions, res.ServerInfo = server.Capabilities, server.Instructions, cmp.Or(server.ServerInfo, res.ServerInfo)
	case *mcp.DiscoverResult:
		res.Capabilities, res.Instructions, res.Cacheable = server.Capabilities, server.Instructions, private(res.Cacheable)
		if server.ServerInfo != nil {
			res.Meta = mcp.Meta{mcp.MetaKeyServerInfo: server.ServerInfo}
		}
	}
	return res, nil
}

// describe returns what the upstreams offer together. It has no ServerInfo if they have prefixes.
func describe(ctx context.Context, links []*link) (*mcp.InitializeResult, error) {
	type described struct {
		*link
		*mcp.InitializeResult
	}
	servers, err := gather(ctx, links, func(*mcp.ServerCapabilities) bool { return true }, func(l *link) (described, error) {
		server, err := l.connect(ctx)
		return described{l, server}, l.forHost(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	all := &mcp.InitializeResult{Capabilities: new(mcp.ServerCapabilities)}
	var instructions []string
	for _, s := range servers {
		addCapabilities(all.Capabilities, capabilitiesOf(s.InitializeResult))
		if s.prefix == "" {
			all.ServerInfo, instructions = s.ServerInfo, []string{s.Instructions}
		} else if s.Instructions != "" {
			instructions = append(instructions, fmt.Sprintf("About the tools and prompts whose names start with %s:\n\n%s", s.prefix, s.Instructions))
		}
	}
	all.Instructions = strings.Join(instructions, "\n\n")
	return all, nil
}

func addCapabilities(all, one *mcp.ServerCapabilities) {
	all.Completions, all.Logging = cmp.Or(all.Completions, one.Completions), cmp.Or(all.Logging, one.Logging)
	if one.Tools != nil { // a restart can change any upstream's tools
		all.Tools = &mcp.ToolCapabilities{ListChanged: true}
	}
	if one.Prompts != nil {
		all.Prompts = cmp.Or(all.Prompts, new(mcp.PromptCapabilities))
		all.Prompts.ListChanged = all.Prompts.ListChanged || one.Prompts.ListChanged
	}
	if one.Resources != nil {
		all.Resources = cmp.Or(all.Resources, new(mcp.ResourceCapabilities))
		all.Resources.ListChanged = all.Resources.ListChanged || one.Resources.ListChanged
		all.Resources.Subscribe = all.Resources.Subscribe || one.Resources.Subscribe
	}
	all.Experimental, all.Extensions = merged(all.Experimental, one.Experimental), withoutTasks(merged(all.Extensions, one.Extensions))
}

func merged(all, one map[string]any) map[string]any {
	if all == nil {
		return maps.Clone(one)
	}
	maps.Copy(all, one)
	return all
}
