package taskserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// The tools that Options.FallbackAfter adds.
const (
	waitTool   = "wait_for_task"
	cancelTool = "cancel_task"
)

// followPrefix starts the requestState of a call that is following a visible task.
const followPrefix = "mcptasks-follow:"

// hasFallback reports whether this caller's long calls may return a handle.
func (q *request) hasFallback() bool {
	return q.rt.opts.FallbackAfter > 0 && q.unowned == nil && q.generation != extensionTasks
}

func (a *attachment) addFallbackTools() {
	if a.rt.opts.FallbackAfter == 0 {
		return
	}
	a.fallback.Do(func() {
		// The handle is the only argument, so a model has no way to answer a question.
		schema := &jsonschema.Schema{Type: "object", Required: []string{"handle"}, Properties: map[string]*jsonschema.Schema{
			"handle": {Type: "string", Description: "The handle that the long-running tool returned."},
		}}
		a.server.AddTool(&mcp.Tool{
			Name: waitTool, InputSchema: schema, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
			Description: "Waits a while for a tool call that is still running, and returns its result or says that it is still running.",
		}, withHandle((*request).waitForTask))
		a.server.AddTool(&mcp.Tool{
			Name: cancelTool, InputSchema: schema, Annotations: &mcp.ToolAnnotations{IdempotentHint: true},
			Description: "Stops a tool call that is still running.",
		}, withHandle((*request).cancelByHandle))
	})
}

func withHandle(serve func(*request, context.Context, string, *mcp.CallToolRequest) (*mcp.CallToolResult, error)) mcp.ToolHandler {
	return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		q := requestOn(ctx, req.Session)
		if q == nil {
			return nil, errNoTasksHere
		}
		res, err := serve(q, ctx, strings.TrimSpace(gjson.GetBytes(req.Params.Arguments, "handle").Str), req)
		if err != nil {
			// As a result, which the model can act on.
			res = new(mcp.CallToolResult)
			res.SetError(q.rt.public(err))
		}
		return res, nil
	}
}

func textResult(format string, args ...any) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}
}

func (q *request) cancelByHandle(ctx context.Context, handle string, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	_, err := q.cancel(ctx, handle)
	if errors.Is(err, taskstore.ErrFinished) {
		return textResult("It had already finished; %s has its outcome.", waitTool), nil
	}
	return textResult("Cancelled."), err
}

// waitForTask takes answers only from the client's multi round-trip retry.
func (q *request) waitForTask(ctx context.Context, handle string, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	t, err := q.get(ctx, handle)
	if err != nil {
		return nil, err
	}
	if req.Params.RequestState == followPrefix+handle {
		answers, err := encodeAnswers(req.Params.InputResponses)
		if err == nil {
			err = q.answer(ctx, t, answers)
		}
		if err == nil {
			t, err = q.get(ctx, handle)
		}
		if err != nil {
			return nil, err
		}
	}
	return q.attendForModel(ctx, t, req.Params.GetProgressToken(), q.rt.opts.FallbackAfter)
}

// followUp serves the retry of a long call that asked a question before it had
// returned its handle. The host's middleware sees it as a call to the wait tool.
func (q *request) followUp(ctx context.Context, handle string, req *mcp.CallToolRequest) (mcp.Result, error) {
	if _, err := q.retried(ctx, handle, req); err != nil {
		return nil, err
	}
	wait := *req
	wait.Params = new(*req.Params)
	wait.Params.Name = waitTool
	wait.Params.Arguments, _ = json.Marshal(map[string]string{"handle": handle}) // strings always encode
	return q.next(ctx, wire.MethodCallTool, &wait)
}

// attendForModel returns t's result or questions, or after a time its handle.
func (q *request) attendForModel(ctx context.Context, t *taskstore.Task, progressToken any, patience time.Duration) (*mcp.CallToolResult, error) {
	t, err := attendance{request: q, until: q.closing, patience: &patience, progressToken: progressToken}.attend(ctx, t)
	switch {
	case errors.Is(err, errStillRunning), errors.Is(err, errClosing) && q.closing.Err() != nil:
		status := ""
		if t.Message != "" {
			status = fmt.Sprintf(" Its status is %q.", t.Message)
		}
		return textResult("The call to %s is still running; do not repeat it.%s Its handle is %s. Call %s with that handle for the result, or %s to stop it.",
			t.Tool, status, t.ID, waitTool, cancelTool), nil
	case err != nil:
		return nil, err
	case !t.Finished():
		return q.questionRound(ctx, t, followPrefix+t.ID)
	}
	raw, err := q.finalResult(ctx, t)
	if err != nil {
		return nil, err
	}
	encoded, err := raw.MarshalJSON()
	res := new(mcp.CallToolResult)
	if err == nil {
		err = res.UnmarshalJSON(encoded)
	}
	return res, err
}

// listForFallback fits a list of tools to the client. One with tasks has no use for
// the added tools. To one without, a tool that may return a handle cannot promise
// its output schema.
func (q *request) listForFallback(res *mcp.ListToolsResult) *mcp.ListToolsResult {
	if q.rt.opts.FallbackAfter == 0 {
		return res
	}
	fitted := *res
	fitted.Tools, fitted.CacheScope = slices.Clone(res.Tools), "private"
	if !q.hasFallback() {
		fitted.Tools = slices.DeleteFunc(fitted.Tools, func(t *mcp.Tool) bool { return t.Name == waitTool || t.Name == cancelTool })
		return &fitted
	}
	for i, t := range fitted.Tools {
		if t.OutputSchema != nil && q.tool(t.Name) != nil {
			fitted.Tools[i] = new(*t)
			fitted.Tools[i].OutputSchema = nil
		}
	}
	return &fitted
}
