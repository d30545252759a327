package execute

import (
	"context"

	"github.com/mcptasks/mcptasks/internal/runner"
)

// A RequestKey is a context key whose value belongs to one request's trip through the
// library. A run or a handler that inherits the request's values does not get it, so a
// nested call is never mistaken for the one that made it.
type RequestKey string

// callKey leads from the host's middleware to its call.
const callKey RequestKey = "call"

// handlerKey leads from a handler to its [handlerContext].
type handlerKey struct{}

// A valuesContext ends with Context, and looks for values in values first. A run's own
// context has none, so a key that values has set to nil stays nil.
type valuesContext struct {
	context.Context
	values context.Context
}

func (c *valuesContext) Value(key any) any {
	if _, private := key.(RequestKey); private {
		return nil
	}
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key) // package context finds its own parent this way
}

func withValues(ctx, values context.Context) context.Context {
	return &valuesContext{ctx, context.WithoutCancel(runner.OutsideSteps(values))}
}

// withValues returns a context that has the values of ctx, and ends only with the run.
func (c *call) withValues(ctx context.Context) context.Context {
	return withValues(c.run.Context(), ctx)
}

type handlerContext struct {
	valuesContext
	call *call
	pass *runner.Pass
}

func (c *call) handlerContext(until, values context.Context, pass *runner.Pass) context.Context {
	return &handlerContext{valuesContext{until, context.WithoutCancel(values)}, c, pass}
}

// outsideAnyRun hides another run, whose handler has made the connection that ctx is from.
func outsideAnyRun(ctx context.Context) context.Context {
	if handlerIn(ctx) == nil {
		return ctx
	}
	return context.WithValue(ctx, handlerKey{}, nil)
}

func (h *handlerContext) Value(key any) any {
	if key == (handlerKey{}) {
		return h
	}
	return h.valuesContext.Value(key)
}

func handlerIn(ctx context.Context) *handlerContext {
	h, _ := ctx.Value(handlerKey{}).(*handlerContext)
	return h
}

// callIn returns the call whose middleware or handler has ctx, or nil.
func callIn(ctx context.Context) *call {
	if c, ok := ctx.Value(callKey).(*call); ok {
		return c
	}
	if h := handlerIn(ctx); h != nil {
		return h.call
	}
	return nil
}

// CallerFrom returns who called the tool whose handler or middleware has ctx.
func CallerFrom(ctx context.Context) Caller {
	if c := callIn(ctx); c != nil {
		return c.caller
	}
	return Caller{}
}

// TaskID returns the ID of the task whose handler or middleware has ctx, or "".
func TaskID(ctx context.Context) string {
	if c := callIn(ctx); c != nil {
		if t := c.run.Task(); t != nil {
			return t.ID
		}
	}
	return ""
}
