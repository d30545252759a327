package proxy

import (
	"context"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A lone upstream's pages are passed on as they are. Those of several make one page.

func alone(links []*link) bool { return links[0].prefix == "" }

// joinPages returns the items of all pages of each upstream that has the capability.
func joinPages[T any](ctx context.Context, links []*link, has func(*mcp.ServerCapabilities) bool, page func(l *link, cursor string) (items []T, next string, _ error)) ([]T, error) {
	lists, err := gather(ctx, links, has, func(l *link) (all []T, err error) {
		err = eachPage(func(cursor string) (string, error) {
			items, next, err := page(l, cursor)
			all = append(all, items...)
			return next, err
		})
		return all, err
	})
	return append([]T{}, slices.Concat(lists...)...), err
}

func listPrompts(ctx context.Context, links []*link, req mcp.Request) (mcp.Result, error) {
	page := func(l *link, cursor string) (*mcp.ListPromptsResult, error) {
		return forward[*mcp.ListPromptsResult](ctx, l, req, "prompts/list", mcp.ListPromptsParams{Cursor: cursor})
	}
	res, err := new(mcp.ListPromptsResult), error(nil)
	if alone(links) {
		res, err = page(links[0], paramsOf[mcp.ListPromptsParams](req).Cursor)
	} else {
		hasPrompts := func(can *mcp.ServerCapabilities) bool { return can.Prompts != nil }
		res.Prompts, err = joinPages(ctx, links, hasPrompts, func(l *link, cursor string) ([]*mcp.Prompt, string, error) {
			res, err := page(l, cursor)
			if err != nil {
				return nil, "", err
			}
			prompts := withoutNil(res.Prompts)
			for _, prompt := range prompts {
				prompt.Name = l.prefix + prompt.Name
			}
			return prompts, res.NextCursor, nil
		})
	}
	if err != nil {
		return nil, err
	}
	res.Cacheable = private(res.Cacheable)
	return res, nil
}

// withoutNil drops what a JSON null in an upstream's list has become.
func withoutNil[T any](items []*T) []*T {
	return slices.DeleteFunc(items, func(item *T) bool { return item == nil })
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
