package execute

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/record"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Refusal is an error from Restore that is final, and whose text is for the task's owner.
type Refusal string

func (r Refusal) Error() string { return string(r) }

var errNotRestored = wire.InternalError("The server could not restore the caller's credentials. The cause is in its log.")

// restore gives req, and the context that it returns, what is known of the caller: from
// the run's request or else from the store, and then from the host's Restore.
func (c *call) restore(ctx context.Context, stored *record.Call, req *mcp.CallToolRequest) (context.Context, error) {
	extra := c.knownExtra(stored)
	if hook := c.x.Restore; hook != nil {
		restored, err := hook(ctx, c.caller, extra)
		if err != nil {
			return nil, err
		}
		if restored != nil {
			ctx = restored
		}
	} else if c.request == nil && !stored.Submitted {
		if _, warned := c.x.warned.LoadOrStore(c.tool.Name, true); !warned {
			c.x.Logger.Warn("mcptasks: a task runs without its request's context values, headers and token; if the tool needs them, set taskserver's Options.Restore",
				"task", c.run.Task().ID, "tool", c.tool.Name)
		}
	}
	if extra.TokenInfo != nil {
		ctx = shim.WithTokenInfo(ctx, extra.TokenInfo)
	}
	if c.run.Task().Owner != taskstore.Local() || extra.TokenInfo != nil || len(extra.Header) > 0 {
		req.Extra = extra // the SDK gives none on stdio
	}
	return ctx, nil
}

// knownExtra returns a copy, which Restore may change.
func (c *call) knownExtra(stored *record.Call) *mcp.RequestExtra {
	var lent *SavedExtra
	if c.request != nil {
		lent = c.request.Extra
	}
	extra := lent.copy()
	if lent == nil && stored.HasToken {
		extra.TokenInfo = &auth.TokenInfo{UserID: string(stored.TokenUser), Scopes: stored.TokenScopes}
	}
	if extra.Header.Get(wire.HeaderMethod) != "" { // it may have been an answer, and now stands for the call
		extra.Header.Set(wire.HeaderMethod, wire.MethodCallTool)
		extra.Header.Set(wire.HeaderName, c.tool.Name)
	}
	return extra
}

// restoreFailures counts the errors in a row from Restore, for one task on this node.
type restoreFailures struct {
	count int
	since time.Time
}

// Restore is tried again for a lease, and at least this often.
const minRestoreTries = 4

var restoreBackoff = backoff.Policy{First: 200 * time.Millisecond, Max: 5 * time.Second}

// afterRestoreError fails the task, or lets it wait, with no slot, for another try.
func (r resumption) afterRestoreError(c *call, err error) {
	if refusal, ok := errors.AsType[Refusal](err); ok {
		c.finish(reply{err: wire.InternalError("%s", refusal)})
		return
	}
	r.restore = restoreFailures{count: r.restore.count + 1, since: cmp.Or(r.restore.since, time.Now())}
	// An outcome that outside work was told is safe waits as long as the store keeps it.
	givesUp := !c.finishesReport() && r.restore.count >= minRestoreTries && time.Since(r.restore.since) >= r.x.Lease
	if c.run.Context().Err() == nil && (givesUp || r.restore.count == 1) {
		r.x.Logger.Error("mcptasks: Options.Restore failed", "task", c.run.Task().ID, "tool", c.tool.Name, "error", err, "retry", !givesUp)
	}
	if givesUp {
		c.finish(reply{err: errNotRestored})
		return
	}
	c.end(reply{err: errNotRestored}, func(by taskstore.Holder) taskstore.Change {
		return taskstore.Release{By: by, Delay: restoreBackoff.Jittered(r.restore.count - 1)}
	}, r.prepare)
}
