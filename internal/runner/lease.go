package runner

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A heartbeat renews the node's lease, four times in each.
type heartbeat struct {
	r     *Runner
	beats chan beat

	// By the store's clock, which also runs while this machine sleeps.
	last       time.Time // zero after a failure
	graceUntil time.Time
}

// A beat is a renewal that succeeded.
type beat struct {
	at time.Time
	// steady says that this node has been in touch with the store for a whole
	// lease, so that any other live node has had the chance to be too.
	steady bool
}

func (h *heartbeat) keepRenewing(ctx context.Context) {
	failing := false
	for pause := h.r.Lease / 4; chans.Await(ctx, time.After(pause)); {
		start := time.Now()
		renewing, cancel := context.WithTimeout(ctx, h.r.Lease/2)
		err := h.renew(renewing)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			h.r.Logger.Error("mcptasks: cannot reach the task store; running tools go on, and their writes wait", "error", err)
		case err == nil && failing:
			h.r.Logger.Info("mcptasks: the task store is back")
		}
		if failing, pause = err != nil, h.r.Lease/4-time.Since(start); failing {
			pause = min(h.r.Lease/16, time.Second)
		}
	}
}

func (h *heartbeat) renew(ctx context.Context) error {
	r, previous := h.r, h.last
	h.last = time.Time{}
	if err := r.Store.Renew(ctx, taskstore.Node{ID: r.id, Service: r.Service, Tools: r.Tools.Names()}, r.Lease); err != nil {
		return err
	}
	nodes, err := r.Store.Nodes(ctx, r.scope)
	if err != nil {
		return err
	}
	tools := map[string]bool{}
	for _, n := range nodes {
		for _, tool := range n.Tools {
			tools[tool] = true
		}
		if n.ID == r.id {
			h.last = n.RenewedAt
		}
	}
	r.mu.Lock()
	r.peerTools = tools
	r.mu.Unlock()
	if h.last.IsZero() {
		return nil // it has run out already, so this node has been away
	}

	if h.last.Sub(previous) > r.Lease*6/10 {
		h.graceUntil = h.last.Add(r.Lease)
	}
	select {
	case h.beats <- beat{at: h.last, steady: !h.last.Before(h.graceUntil)}:
	default: // recovery is still busy, and must not hold up renewals
	}
	return nil
}

func (r *Runner) keepRecovering(ctx context.Context, beats <-chan beat) {
	for {
		select {
		case <-ctx.Done():
			return
		case b := <-beats:
			if b.steady {
				r.rescue(ctx, b.at)
			}
			r.reconcile(ctx)
		}
	}
}

const rescuePage = 512

// rescue takes their tasks from the nodes that were dead at the given time.
func (r *Runner) rescue(ctx context.Context, asOf time.Time) {
	for {
		page, err := r.list(ctx, taskstore.Abandoned{AsOf: asOf}, rescuePage)
		if err != nil {
			return // the next beat tries again
		}
		errs := each(page, func(t *taskstore.Task) error {
			next, err := r.Store.Update(ctx, r.scope, t.ID, taskstore.Recover{From: t.Lease()})
			if err == nil {
				r.Logger.Warn("mcptasks: recovered a task from a dead node", "task", t.ID, "tool", t.Tool, "node", t.Node, "rerun", !next.Finished())
			} else if taskstore.Refused(err) {
				return nil
			}
			return err
		})
		if len(page) < rescuePage || errors.Join(errs...) != nil {
			return
		}
	}
}

// reconcile lets go of tasks that are leased here and have no run: their create
// or claim was committed, but its reply was lost. The opposite, a run that has
// lost its lease, is seen by the run's own watch.
func (r *Runner) reconcile(ctx context.Context) {
	leased, err := r.list(ctx, taskstore.Leased{Node: r.id}, math.MaxInt32)
	if err != nil {
		return
	}
	var strays []*taskstore.Task
	r.mu.Lock()
	for _, t := range leased {
		if a := (attempt{t.ID, t.Attempt}); r.runs[a] == nil && !r.settling[a] {
			r.settling[a] = true
			strays = append(strays, t)
		}
	}
	r.mu.Unlock()

	// The list may be out of date, but then the attempt is over and this is refused.
	each(strays, func(t *taskstore.Task) error {
		var c taskstore.Change = taskstore.Release{By: t.Lease()}
		if t.Promoted {
			c = taskstore.Fail{By: t.Lease(), Reason: "The call ran to its end without this task."}
		}
		_, err := Persist(ctx, func() (*taskstore.Task, error) { return r.Store.Update(ctx, r.scope, t.ID, c) })
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.settling, attempt{t.ID, t.Attempt})
		return err
	})
}
