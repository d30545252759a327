package retry

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// WhileOpen returns a context that ends when either ctx or open does. open lasts as long
// as a session or a collection, and must be cancelled with a cause that wraps
// [mcp.ErrConnectionClosed].
func WhileOpen(ctx, open context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(open, func() { cancel(context.Cause(open)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Ended is ctx.Err, except for a context from [WhileOpen] whose session or collection has
// closed. Then it returns the error that says so.
func Ended(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, mcp.ErrConnectionClosed) {
		return cause
	}
	return ctx.Err()
}
