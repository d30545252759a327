package proxy

import (
	"cmp"
	"maps"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// statelessVersion is the first protocol version with no sessions, and no requests from a server.
	statelessVersion = "2026-07-28"
	// lastWithSessions is the version before it, which has tasks too.
	lastWithSessions = "2025-11-25"

	tasksExtension = "io.modelcontextprotocol/tasks"
	relatedTaskKey = "io.modelcontextprotocol/related-task"
	progressKey    = "progressToken"
	// ownKeys starts this library's keys in _meta, which an upstream may be built on too.
	ownKeys = "io.github.mcptasks/"
)

// A client is what a host has said of itself. Upstreams are told the same, since many
// choose their tools and questions by it.
type client struct {
	info         *mcp.Implementation
	capabilities mcp.ClientCapabilities
	stateless    bool
}

// clientOf describes the host that sent req.
func clientOf(req mcp.Request) client {
	// On a request of any type, the SDK reads these from the same two places.
	described := &mcp.CallToolRequest{Session: req.GetSession().(*mcp.ServerSession), Params: &mcp.CallToolParamsRaw{Meta: metaOf(req)}}
	c := client{
		info: described.ClientInfo(), capabilities: *cmp.Or(described.ClientCapabilities(), new(mcp.ClientCapabilities)),
		stateless: isStateless(req),
	}
	c.capabilities.Extensions = withoutTasks(c.capabilities.Extensions)
	return c
}

func isStateless(req mcp.Request) bool {
	version, _ := metaOf(req)[mcp.MetaKeyProtocolVersion].(string)
	return version >= statelessVersion
}

// withoutTasks leaves out the extension that the proxy declares to each side for itself.
func withoutTasks(extensions map[string]any) map[string]any {
	extensions = maps.Clone(extensions)
	delete(extensions, tasksExtension)
	return extensions
}

// with returns a client that can be asked whatever c or other can, and whether that is more than c.
func (c client) with(other client) (both client, grew bool) {
	both = c
	was, can := &c.capabilities, &both.capabilities
	can.Elicitation = cmp.Or(was.Elicitation, other.capabilities.Elicitation)
	can.Sampling = cmp.Or(was.Sampling, other.capabilities.Sampling)
	can.RootsV2 = cmp.Or(was.RootsV2, other.capabilities.RootsV2)
	return both, can.Elicitation != was.Elicitation || can.Sampling != was.Sampling || can.RootsV2 != was.RootsV2
}

func metaOf(req mcp.Request) mcp.Meta {
	if !mcp.HasParams(req) {
		return nil
	}
	return req.GetParams().GetMeta()
}

// passedOn copies a _meta without the keys that concern only the connection that it came on.
func passedOn(meta map[string]any) mcp.Meta {
	kept := mcp.Meta{}
	for key, value := range meta {
		switch key {
		case mcp.MetaKeyProtocolVersion, mcp.MetaKeyClientInfo, mcp.MetaKeyClientCapabilities, mcp.MetaKeyServerInfo,
			mcp.MetaKeyLogLevel, mcp.MetaKeySubscriptionID, relatedTaskKey, progressKey:
		default:
			if !strings.HasPrefix(key, ownKeys) {
				kept[key] = value
			}
		}
	}
	return kept
}
