package proxy

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func listPrompts(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
	return joinPages(ctx, links, paramsOf[mcp.ListPromptsParams](req).Cursor, pagedList[mcp.ListPromptsResult, mcp.Prompt]{
		offered: func(can *mcp.ServerCapabilities) bool { return can.Prompts != nil },
		page: func(l *link, cursor string) (*mcp.ListPromptsResult, error) {
			return forward[*mcp.ListPromptsResult](ctx, l, req, "prompts/list", mcp.ListPromptsParams{Cursor: cursor})
		},
		fields: func(res *mcp.ListPromptsResult) (*[]*mcp.Prompt, string, *mcp.Cacheable) {
			return &res.Prompts, res.NextCursor, &res.Cacheable
		},
		beforeJoin: func(l *link, prompts []*mcp.Prompt) {
			for _, prompt := range prompts {
				prompt.Name = l.prefix + prompt.Name
			}
		},
	})
}

func unknownPrompt(name string) error {
	return errorf(jsonrpc.CodeInvalidParams, "unknown prompt %.200q", name)
}

func getPrompt(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
	params := paramsOf[mcp.GetPromptParams](req)
	l, name := route(links, params.Name)
	if l == nil {
		return nil, unknownPrompt(params.Name)
	}
	params.Name = name
	var res *mcp.GetPromptResult
	err := l.inRounds(ctx, req, &params.InputResponses, &params.RequestState, func() (_ round, err error) {
		if res, err = forward[*mcp.GetPromptResult](ctx, l, req, "prompts/get", params); err != nil {
			return round{}, err
		}
		return round{res.InputRequests, res.RequestState}, nil
	})
	return res, err
}

func complete(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
	params := paramsOf[mcp.CompleteParams](req)
	send := func(l *link) (*mcp.CompleteResult, error) {
		return forward[*mcp.CompleteResult](ctx, l, req, "completion/complete", params)
	}
	switch {
	case params.Ref == nil:
		return nil, errorf(jsonrpc.CodeInvalidParams, "a completion needs a ref")
	case params.Ref.Type != "ref/prompt":
		return atResource(ctx, links, req, params.Ref.URI, send)
	}
	l, name := route(links, params.Ref.Name)
	if l == nil {
		return nil, unknownPrompt(params.Ref.Name)
	}
	params.Ref = &mcp.CompleteReference{Type: params.Ref.Type, Name: name}
	return send(l)
}
