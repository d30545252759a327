package runner

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A leaseKeeper renews the node's lease four times in each lease period, and again just as a
// peer's lease runs out.
type leaseKeeper struct {
	r        *Runner
	renewals chan renewal

	// By the store's clock, which also runs while this machine sleeps.
	last       time.Time            // zero after a failure
	graceUntil time.Time            // before this, a silent peer may only be recovering from the same outage
	overdue    map[string]time.Time // when the leases end of the peers that have missed a renewal

	lastSeen time.Time // by this machine's clock: a moment after last
}

// A renewal is one that succeeded.
type renewal struct {
	at time.Time
	// mayRecover says that this node has been in touch with the store for a whole
	// lease, so that any other live node has had the chance to be too.
	mayRecover bool
}

func (k *leaseKeeper) keepRenewing(ctx context.Context, leased bool) {
	failing, pause := false, k.r.Lease/4
	if !leased {
		pause = 0
	}
	for chans.Sleep(ctx, pause) {
		start := time.Now()
		renewing, cancel := context.WithTimeout(ctx, k.r.Lease/2)
		err := k.renew(renewing)
		cancel()
		k.r.noteRenewal(err)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			k.r.Logger.Error("mcptasks: cannot reach the task store; running tools go on, and their writes wait", "error", err)
		case err == nil && failing:
			k.r.Logger.Info("mcptasks: the task store is back")
		}
		if failing = err != nil; failing {
			pause = min(k.r.Lease/16, time.Second)
		} else {
			pause = min(k.r.Lease/4-time.Since(start), k.untilRecovery()-time.Since(k.lastSeen))
		}
	}
}

func (r *Runner) noteRenewal(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.renewing, r.renewed = time.Time{}, time.Time{}
		return
	}
	r.renewed = time.Now()
	r.renewing = cmp.Or(r.renewing, r.renewed)
}

// renewedSince says for how long after the given time the store is known to have worked,
// without a break up to now.
func (r *Runner) renewedSince(t time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return min(r.renewed.Sub(t), r.renewed.Sub(r.renewing))
}

func (k *leaseKeeper) renew(ctx context.Context) error {
	r, previous := k.r, k.last
	k.last = time.Time{}
	if err := r.renewLease(ctx); err != nil {
		return err
	}
	k.lastSeen = time.Now()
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
			k.last = n.RenewedAt
		}
	}
	r.mu.Lock()
	r.peerTools = tools
	r.mu.Unlock()
	if k.last.IsZero() {
		return nil // it has run out already, so this node has been away
	}

	k.noteOverdue(nodes)
	if k.last.Sub(previous) > r.Lease*6/10 {
		k.graceUntil = k.last.Add(r.Lease)
	}
	select {
	case <-k.renewals: // recovery is still busy, and must not hold up renewals
	default:
	}
	k.renewals <- renewal{at: k.last, mayRecover: !k.last.Before(k.graceUntil)}
	return nil
}

// noteOverdue keeps a peer that is no longer listed until a renewal has come after
// its end: it may have run out between the last one and the listing.
func (k *leaseKeeper) noteOverdue(live []taskstore.Node) {
	maps.DeleteFunc(k.overdue, func(_ string, end time.Time) bool { return !end.After(k.last) })
	for _, n := range live {
		delete(k.overdue, n.ID)
		if k.last.Sub(n.RenewedAt) > n.ExpiresAt.Sub(n.RenewedAt)/3 {
			k.overdue[n.ID] = n.ExpiresAt
		}
	}
}

// untilRecovery is how long after the last renewal another could first find tasks to take.
func (k *leaseKeeper) untilRecovery() time.Duration {
	if k.last.Before(k.graceUntil) {
		return k.graceUntil.Sub(k.last)
	}
	soonest := k.r.Lease
	for _, end := range k.overdue {
		soonest = min(soonest, end.Sub(k.last))
	}
	return soonest
}
