package proxy

import (
	"context"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A pagedList says how to get a list of T from an upstream, in pages of the type R.
type pagedList[R, T any] struct {
	offered func(*mcp.ServerCapabilities) bool
	page    func(l *link, cursor string) (*R, error)
	fields  func(*R) (items *[]*T, nextCursor string, _ *mcp.Cacheable)
	// beforeJoin gets all the items of one of several upstreams, and may change them.
	beforeJoin func(*link, []*T)
}

// joinPages returns all pages of all upstreams as one. A lone upstream's page is passed on as it is.
func joinPages[R, T any](ctx context.Context, links []*link, cursor string, list pagedList[R, T]) (res *R, err error) {
	if alone(links) {
		if res, err = list.page(links[0], cursor); err != nil {
			return nil, err
		}
		_, _, cache := list.fields(res)
		*cache = private(*cache)
		return res, nil
	}
	lists, err := gather(ctx, links, list.offered, list.all)
	if err != nil {
		return nil, err
	}
	res = new(R)
	items, _, cache := list.fields(res)
	*items, *cache = append([]*T{}, slices.Concat(lists...)...), private(*cache)
	return res, nil
}

// all returns the items of all of one upstream's pages.
func (list pagedList[R, T]) all(l *link) (all []*T, _ error) {
	err := eachPage(func(cursor string) (string, error) {
		page, err := list.page(l, cursor)
		if err != nil {
			return "", err
		}
		items, next, _ := list.fields(page)
		all = append(all, withoutNil(*items)...)
		return next, nil
	})
	if err != nil {
		return nil, err
	}
	list.beforeJoin(l, all)
	return all, nil
}

// maxPages ends the listing of an upstream whose cursors never do.
const maxPages = 10_000

// eachPage calls page with each cursor, up to the last.
func eachPage(page func(cursor string) (next string, _ error)) error {
	seen := map[string]bool{}
	for cursor := ""; !seen[cursor]; {
		if seen[cursor] = true; len(seen) > maxPages {
			return errorf(jsonrpc.CodeInternalError, "the server behind the proxy has a list of more than %d pages", maxPages)
		}
		var err error
		if cursor, err = page(cursor); err != nil {
			return err
		}
	}
	return nil
}

// withoutNil drops what a JSON null in an upstream's list has become.
func withoutNil[T any](items []*T) []*T {
	return slices.DeleteFunc(items, func(item *T) bool { return item == nil })
}
