package wire

import (
	"maps"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// WithMeta returns a copy of meta with one more key.
func WithMeta(meta mcp.Meta, key string, value any) mcp.Meta {
	extended := make(mcp.Meta, len(meta)+1)
	maps.Copy(extended, meta)
	extended[key] = value
	return extended
}
