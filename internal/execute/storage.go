package execute

import (
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Storage says when a call gets a task. The protocol's plan decides it, and this file
// carries it out.
type Storage struct {
	Mode  Mode
	Delay time.Duration // for AfterDelay
	// Always says that the client understands only a task. So the tool's When is not asked,
	// and even a result that never came from the handler is stored.
	Always bool

	// Only for Queued.
	At time.Time             // when it may start
	Tx taskstore.Transaction // in which to create it
}

// A Mode is when a call is stored.
type Mode int32

const (
	// AtOnce is before the handler runs.
	AtOnce Mode = iota + 1
	// AfterDelay is once it has run that long, or asks, takes a step, or hands off. A call
	// that would have to wait for a slot is stored at once.
	AfterDelay
	// IfNeeded is only if it cannot go on otherwise. Its task is hidden from its client.
	IfNeeded
	// Queued is AtOnce, for any node to run and with no request. It is for the host's own calls.
	Queued
)

// hiddenLifetime is how long a hidden task blocks on a question, and is kept. Its client cannot
// say that it has given up.
const hiddenLifetime = time.Hour

// is reports whether a client's call has reached the handler, in that mode.
func (c *call) is(m Mode) bool { return c.live != nil && Mode(c.live.mode.Load()) == m }

// applyStorageOnce is called each time that the handler is reached.
func (c *call) applyStorageOnce(ctx context.Context, req *mcp.CallToolRequest) error {
	l := c.live
	l.applying.Do(func() {
		l.refusal = errInternal // if the host's When panics
		l.refusal = c.applyStorage(ctx, req)
	})
	if l.refusal == nil && c.is(IfNeeded) {
		return c.awaitSlot(ctx)
	}
	return l.refusal
}

// handlerLifetime returns the context whose end stops the handler, which is usually the run's. If
// the middleware's ctx has a deadline, that also stops a call with no task, and makes a delayed
// call a task early.
func (c *call) handlerLifetime(ctx context.Context) (until context.Context, release func() bool) {
	until, release = c.run.Context(), func() bool { return false }
	if _, has := ctx.Deadline(); !has || !c.is(IfNeeded) && !c.is(AfterDelay) {
		return until, release
	}
	until, stop := context.WithCancelCause(until) // only this invocation, since the middleware may try again
	return until, context.AfterFunc(ctx, func() {
		switch {
		case !errors.Is(ctx.Err(), context.DeadlineExceeded):
		case c.is(AfterDelay):
			c.promoteIfDelayed()
			c.run.StopUnlessStored(context.Cause(ctx))
		case c.run.Task() == nil:
			stop(context.Cause(ctx))
		}
	})
}

func (c *call) applyStorage(ctx context.Context, req *mcp.CallToolRequest) (err error) {
	l, tool := c.live, c.tool
	mode := l.storage.Mode
	if tool.When != nil && (mode == AtOnce || mode == AfterDelay) && !l.storage.Always && !tool.When(ctx, req) {
		mode = IfNeeded
	}
	l.hidden.Store(mode == IfNeeded)
	if tool.Limit > 0 {
		l.limitKey = c.limitKey(ctx, req)
	}
	// A call that has to wait for another node, or for its place in the cluster, waits as a task.
	if mode != Queued && (tool.Limit > 0 || c.x.AcceptOnly) || mode == AfterDelay && !c.run.TryStart() {
		mode = AtOnce
	}
	l.mode.Store(int32(mode))

	switch mode {
	case AtOnce:
		err = c.run.Create(c.later())
	case Queued:
		err = c.run.Submit(l.waiting, l.storage.Tx, resumption{x: c.x}.prepare)
	case AfterDelay:
		if err = c.checkMayHaveTask(ctx); err == nil {
			// A shutdown cuts the delay short, so that the client has a handle to take elsewhere.
			delay, stop := context.WithTimeout(c.x.Runner.Accepting(), l.storage.Delay)
			unhook := context.AfterFunc(delay, c.promoteIfDelayed)
			context.AfterFunc(c.run.Context(), func() { unhook(); stop() })
		}
	}
	if err != nil {
		c.x.Refused(ctx, tool.Name, err)
	}
	return c.x.ForClient(err)
}

// limitKey is the same for all of a service's tools whose LimitKey gives the same text.
func (c *call) limitKey(ctx context.Context, req *mcp.CallToolRequest) string {
	key := "tool " + c.tool.Name
	if c.tool.LimitKey != nil {
		key = "key " + c.tool.LimitKey(ctx, req)
	}
	return record.Digest([]byte(c.x.Service + "\x00" + key))
}

// enforceLimit holds a task to its tool's limit, if it was stored without that.
func (c *call) enforceLimit(ctx context.Context, req *mcp.CallToolRequest) {
	if c.tool.Limit > 0 && c.run.Writer() != nil && c.run.Task().LimitKey == "" && !c.finishesReport() && !c.run.Begun() {
		c.run.AwaitPlace(c.limitKey(ctx, req), c.tool.Limit)
	}
}

// checkMayHaveTask refuses a delayed call whose task would be refused. If the store
// cannot say within a second, the call runs: it may well finish without it.
func (c *call) checkMayHaveTask(ctx context.Context) error {
	if err := c.checkOwner(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if unfinished, err := c.x.Store.Unfinished(ctx, c.x.Service, c.live.owner); err == nil {
		return taskstore.CheckQuota(unfinished, c.x.MaxUnfinished)
	}
	return nil
}

var errSecretInPlain = wire.InternalError("the server's Options.Identify gave a Caller.Secret, which can be stored only if the task store has encryption keys")

func (c *call) checkOwner() error {
	if c.live.unowned == nil && !c.tool.server.resumable.Load() {
		return errCannotResume
	}
	if c.caller.Secret != "" && !c.x.Encrypts {
		return errSecretInPlain
	}
	return c.live.unowned
}

// promoteIfDelayed leaves the call without a task if that cannot be written.
func (c *call) promoteIfDelayed() {
	if !c.is(AfterDelay) {
		return
	}
	if err := c.run.Promote(); err != nil && !errors.Is(err, context.Canceled) {
		c.x.Logger.Warn("mcptasks: a call could not become a task, and goes on inline", "tool", c.tool.Name, "error", err)
	}
}

// promoteForReply makes a task for a reply that cannot go to the client as it is, and
// returns the reply to use.
func (c *call) promoteForReply(r reply) reply {
	result, _ := r.res.(*mcp.CallToolResult)
	if r.err != nil || result == nil || c.run.Task() != nil || c.live.storage.Mode == Queued {
		return r
	}
	needsTask := c.live.storage.Always
	if AsksForInput(result) {
		if _, _, err := c.encodeRound(result); err != nil {
			return reply{err: asProtocolError(err)}
		}
		c.promoteIfDelayed()
		// The client's retry would be a new call, which would repeat the journal's steps.
		needsTask = !c.live.takesRounds || c.run.HasJournal()
	}
	if needsTask {
		if err := c.run.Promote(); err != nil {
			return reply{err: c.x.ForClient(err)}
		}
	}
	return r
}

// describeTask gives the runner the task to store.
func (c *call) describeTask(stored record.Call) (taskstore.NewTask, error) {
	if err := c.checkOwner(); err != nil {
		return taskstore.NewTask{}, err
	}
	l := c.live
	stored.Reached = c.reached.Load()
	encoded, err := stored.Encode()
	n := taskstore.NewTask{Call: encoded, RunAt: l.storage.At, Retention: l.retention, MaxAge: c.tool.MaxAge, MaxUnfinished: c.x.MaxUnfinished}
	reached := l.mode.Load() != 0
	if reached && c.tool.Limit > 0 {
		n.LimitKey, n.Limit = l.limitKey, c.tool.Limit
	}
	switch {
	case l.hidden.Load() || !reached && !l.storage.Always:
		n.Hidden, n.Retention = true, min(n.Retention, hiddenLifetime)
	case reached:
		n.Key = l.key // a call that was refused leaves its key free for the corrected one
	}
	return n, err
}
