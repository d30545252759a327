package server

import (
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Compact copies decoded JSON into maps of the right size. The SDK's decoder gives
// each object room for 64 members, some 5 KB, which a running task would keep.
func Compact(object map[string]any) map[string]any {
	if object == nil {
		return nil
	}
	compact := make(map[string]any, len(object))
	for key, value := range object {
		compact[key] = compactValue(value)
	}
	return compact
}

func compactValue(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return Compact(value)
	case []any:
		value = slices.Clone(value)
		for i, item := range value {
			value[i] = compactValue(item)
		}
		return value
	}
	return value
}

// ClientOf returns what a request's _meta says of its client on 2026-07-28. decoded, unless it is
// nil, is what the SDK made of the same _meta. The free-form parts are shared with meta, so that
// they are neither decoded nor kept twice.
func ClientOf(meta mcp.Meta, decoded *mcp.InitializeParams) *mcp.InitializeParams {
	declared, _ := meta[mcp.MetaKeyClientCapabilities].(map[string]any)
	var client *mcp.InitializeParams
	if decoded != nil && decoded.Capabilities != nil {
		client = cloneTyped(decoded)
	} else {
		req := &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{Meta: meta}}
		typed := map[string]any{"roots": declared["roots"], "sampling": declared["sampling"], "elicitation": declared["elicitation"]}
		capabilities := (&mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{Meta: mcp.Meta{mcp.MetaKeyClientCapabilities: typed}}}).ClientCapabilities()
		client = &mcp.InitializeParams{ProtocolVersion: req.ProtocolVersion(), Capabilities: capabilities, ClientInfo: req.ClientInfo()}
	}
	if c := client.Capabilities; c != nil {
		c.Extensions, _ = declared["extensions"].(map[string]any)
		c.Experimental, _ = declared["experimental"].(map[string]any)
	}
	return client
}

// cloneClient returns a copy that shares nothing with client.
func cloneClient(client *mcp.InitializeParams) *mcp.InitializeParams {
	client = cloneTyped(client)
	c := client.Capabilities
	c.Experimental, c.Extensions = Compact(c.Experimental), Compact(c.Extensions)
	return client
}

// cloneTyped returns a copy that shares only the free-form capabilities with client.
func cloneTyped(client *mcp.InitializeParams) *mcp.InitializeParams {
	client = clonePointer(client)
	if client.ClientInfo = clonePointer(client.ClientInfo); client.ClientInfo != nil {
		icons := slices.Clone(client.ClientInfo.Icons)
		for i := range icons {
			icons[i].Sizes = slices.Clone(icons[i].Sizes)
		}
		client.ClientInfo.Icons = icons
	}
	c := clonePointer(client.Capabilities)
	// The pointers inside these are to empty structs, which cannot be changed.
	c.RootsV2, c.Sampling, c.Elicitation = clonePointer(c.RootsV2), clonePointer(c.Sampling), clonePointer(c.Elicitation)
	client.Capabilities = c
	return client
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
