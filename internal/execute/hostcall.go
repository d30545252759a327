package execute

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// HostCall returns a call from the host's own code, to be queued. Its middleware sees a token
// with the caller's ID and scopes, as it does for a run that starts from the store.
func (x *Executor) HostCall(ctx context.Context, caller Caller, name string, arguments json.RawMessage) (*Call, error) {
	tool, err := x.catalog.toolFor(ctx, caller, name)
	if err != nil {
		return nil, err
	} else if tool == nil {
		return nil, wire.InvalidParams("there is no task tool %.200q", name)
	}
	extra := &mcp.RequestExtra{Header: http.Header{}, TokenInfo: &auth.TokenInfo{UserID: caller.UserID, Scopes: caller.Scopes}}
	return &Call{
		Request: Request{Values: shim.WithTokenInfo(ctx, extra.TokenInfo), Extra: SaveExtra(extra), Server: tool.server, Caller: caller},
		Tool:    tool, Params: &mcp.CallToolParamsRaw{Name: name, Arguments: arguments},
		Storage: Storage{Mode: Queued}, Retention: tool.Retention,
		Client: Client{Extra: extra, Gone: ctx},
	}, nil
}
