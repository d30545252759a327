package runner

import (
	"context"
	"maps"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A heartbeat renews the node's lease four times in each, and again just as a
// peer's runs out.
type heartbeat struct {
	r     *Runner
	beats chan beat

	// By the store's clock, which also runs while this machine sleeps.
	last       time.Time // zero after a failure
	graceUntil time.Time
	leaseEnds  map[string]time.Time // of the peers that have missed a renewal

	lastSeen time.Time // by this machine's clock: a moment after last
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
		if failing = err != nil; failing {
			pause = min(h.r.Lease/16, time.Second)
		} else {
			pause = min(h.r.Lease/4-time.Since(start), h.untilRescue()-time.Since(h.lastSeen))
		}
	}
}

func (h *heartbeat) renew(ctx context.Context) error {
	r, previous := h.r, h.last
	h.last = time.Time{}
	if err := r.Store.Renew(ctx, taskstore.Node{ID: r.id, Service: r.Service, Tools: r.Tools.Names()}, r.Lease); err != nil {
		return err
	}
	h.lastSeen = time.Now()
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

	h.noteOverdue(nodes)
	if h.last.Sub(previous) > r.Lease*6/10 {
		h.graceUntil = h.last.Add(r.Lease)
	}
	select {
	case <-h.beats: // recovery is still busy, and must not hold up renewals
	default:
	}
	h.beats <- beat{at: h.last, steady: !h.last.Before(h.graceUntil)}
	return nil
}

// noteOverdue keeps a peer that is no longer listed until a renewal has come after
// its end: it may have run out between the last one and the listing.
func (h *heartbeat) noteOverdue(live []taskstore.Node) {
	maps.DeleteFunc(h.leaseEnds, func(_ string, end time.Time) bool { return !end.After(h.last) })
	for _, n := range live {
		delete(h.leaseEnds, n.ID)
		if h.last.Sub(n.RenewedAt) > n.ExpiresAt.Sub(n.RenewedAt)/3 {
			h.leaseEnds[n.ID] = n.ExpiresAt
		}
	}
}

// untilRescue is how long after the last renewal another could first find tasks to take.
func (h *heartbeat) untilRescue() time.Duration {
	if h.last.Before(h.graceUntil) {
		return h.graceUntil.Sub(h.last)
	}
	soonest := h.r.Lease
	for _, end := range h.leaseEnds {
		soonest = min(soonest, end.Sub(h.last))
	}
	return soonest
}
