package taskclient

import (
	"context"
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// ListToolsRaw is ListTools for a program that passes tools on. It always asks the server,
// and each schema is a [json.RawMessage], whose properties keep their order and whose
// numbers keep their digits.
func (s *Session) ListToolsRaw(ctx context.Context, params *mcp.ListToolsParams) (*mcp.ListToolsResult, error) {
	var ex shim.Exchange
	ctx, done := s.conn.Track(ctx, &ex)
	defer done()
	page, err := mcp.CallCustomMethod[*mcp.ListToolsParams, *mcp.ListToolsResult](ctx, s.ClientSession, wire.MethodListTools, params)
	if err != nil {
		return nil, err
	}
	written := map[string]gjson.Result{}
	for _, tool := range gjson.GetBytes(ex.Result(), "tools").Array() {
		written[tool.Get("name").Str] = tool
	}
	for _, tool := range page.Tools {
		if tool == nil {
			continue
		}
		for name, schema := range map[string]*any{"inputSchema": &tool.InputSchema, "outputSchema": &tool.OutputSchema} {
			if raw := written[tool.Name].Get(name); raw.IsObject() {
				*schema = json.RawMessage(raw.Raw)
			}
		}
	}
	return page, nil
}
