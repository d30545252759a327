package protocol

import (
	"cmp"
	"context"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/record"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// callTool serves a tools/call for a task tool: it decides the plan, has the service
// start the call, and answers as the plan says.
func (q *request) callTool(ctx context.Context, tool *execute.Tool, req *mcp.CallToolRequest) (mcp.Result, error) {
	began, progressToken := time.Now(), req.Params.GetProgressToken()
	req.Params.Meta = shim.Compact(req.Params.Meta)
	p, err := decide(q.client(), tool)
	if err != nil {
		return nil, err
	}
	call, err := q.newCall(p, tool, req)
	if err != nil {
		return nil, err
	}
	started, err := q.Service.Start(ctx, call)
	t := started.Task
	switch {
	case err != nil || t == nil:
		return started.Result, err
	case t.Hidden:
		return q.followHidden(ctx, t, progressToken, false)
	case p.follow == byHandle:
		res, err := q.followForModel(ctx, t, progressToken, q.FallbackAfter-time.Since(began), nil)
		if err != nil {
			q.tasks().Abandon(ctx, t) // the handle will never be known
			return nil, q.forClient(err)
		}
		return res, nil
	case p.follow == byLegacyTask:
		q.notifyLegacyClient(t, progressToken)
		return &wire.LegacyCreated{ResultBase: relatedTo(t), Task: q.legacyView(ctx, q.tasks(), t)}, nil
	}
	created := q.view(t)
	created.ResultType = wire.ResultTask
	return created, nil
}

// isSureToStore reports whether a call of tool, which may be nil, would be stored before its
// handler runs. Such a call sends nothing on its request's session, and shows it to no code of the host's.
func (q *request) isSureToStore(tool *execute.Tool) bool {
	return tool != nil && q.generation == extensionTasks && tool.After == 0 && tool.When == nil
}

// encodeAhead encodes a task tool's result on stdio as a stored one is, which takes half as many
// passes over it as the SDK makes. Call it once there is room for the reply. A result that does not
// encode is left for the SDK to report.
func (q *request) encodeAhead(res mcp.Result) mcp.Result {
	result, _ := res.(*mcp.CallToolResult)
	if result == nil || execute.AsksForInput(result) {
		return res
	}
	encoded, err := record.EncodeResult(result)
	if err != nil {
		return res
	}
	return q.rawResult(encoded)
}

func (q *request) newCall(p plan, tool *execute.Tool, req *mcp.CallToolRequest) (call *execute.Call, err error) {
	call = &execute.Call{
		Request: *q.lent(), Tool: tool, Params: req.Params, ID: req.ID, Body: q.body,
		Storage: p.storage, Owner: q.owner, Unowned: q.unowned, Retention: tool.Retention,
		Client: execute.Client{
			Session: q.session, Direct: p.direct, Gone: q.gone, Extra: req.Extra,
			TakesRounds: q.generation.modern(), Unreachable: q.unreachable(), Described: q.describeClient(),
		},
	}
	call.Client.MiddlewareSession = q.middlewareSession(p, call.Client.Described)
	if q.generation.modern() && q.conn.isOneRequest() {
		call.Client.Decoded = q.session.InitializeParams()
	}
	if !p.hasTasks() {
		return call, nil
	}
	if req.Extra != nil {
		call.Client.Extra = execute.WithoutStream(req.Extra) // which a task outlasts
	}
	if value := req.Params.Meta[wire.MetaIdempotencyKey]; value != nil {
		key, _ := value.(string)
		call.Key, err = service.StoredKey(q.owner, key)
	}
	if err == nil && p.follow == byLegacyTask {
		call.Retention, err = requestedRetention(q.Task, tool.Retention)
	}
	return call, err
}

// middlewareSession returns the session for the host's middleware, or nil for one of the
// run's own.
func (q *request) middlewareSession(p plan, client *mcp.InitializeParams) *mcp.ServerSession {
	switch {
	case p.direct, q.generation.modern() && (q.conn.local || !p.hasTasks()):
		return q.session
	case q.generation.modern():
		// The SDK's session and stream end with this request, and are a third of what
		// the run would weigh.
		return nil
	}
	// On the client's own version, the SDK would put a result's questions to it itself.
	standIn := q.conn.standIn.Load()
	if standIn == nil {
		standIn = shim.Detach(q.Tools.MCP, q.session.ID(), wire.ExtensionVersion, client)
		q.conn.standIn.Store(standIn)
	}
	return standIn
}

// describeClient returns what a client before 2026-07-28 said of itself. Later ones say
// it in each request.
func (q *request) describeClient() *mcp.InitializeParams {
	if q.generation.modern() {
		return nil
	}
	described := &mcp.InitializeParams{ProtocolVersion: q.earlierVersion(), Capabilities: new(mcp.ClientCapabilities)}
	if said := q.session.InitializeParams(); said != nil {
		described.Capabilities, described.ClientInfo = cmp.Or(said.Capabilities, described.Capabilities), said.ClientInfo
	}
	return described
}
