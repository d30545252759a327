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

// ClientOf returns what a request's _meta says of its client on 2026-07-28. The
// free-form parts are shared with meta, so that the SDK does not decode them once more.
func ClientOf(meta mcp.Meta) *mcp.InitializeParams {
	req := &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{Meta: meta}}
	declared, _ := meta[mcp.MetaKeyClientCapabilities].(map[string]any)
	typed := map[string]any{"roots": declared["roots"], "sampling": declared["sampling"], "elicitation": declared["elicitation"]}
	capabilities := (&mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{Meta: mcp.Meta{mcp.MetaKeyClientCapabilities: typed}}}).ClientCapabilities()
	if capabilities != nil {
		capabilities.Extensions, _ = declared["extensions"].(map[string]any)
		capabilities.Experimental, _ = declared["experimental"].(map[string]any)
	}
	return &mcp.InitializeParams{ProtocolVersion: req.ProtocolVersion(), Capabilities: capabilities, ClientInfo: req.ClientInfo()}
}

// cloneClient returns a copy that shares nothing with client.
func cloneClient(client *mcp.InitializeParams) *mcp.InitializeParams {
	client = clonePointer(client)
	if client.ClientInfo = clonePointer(client.ClientInfo); client.ClientInfo != nil {
		icons := slices.Clone(client.ClientInfo.Icons)
		for i := range icons {
			icons[i].Sizes = slices.Clone(icons[i].Sizes)
		}
		client.ClientInfo.Icons = icons
	}
	c := clonePointer(client.Capabilities)
	c.Experimental, c.Extensions = Compact(c.Experimental), Compact(c.Extensions)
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
