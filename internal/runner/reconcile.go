package runner

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// reconcile lets go of the tasks that the store gives to this node, and that neither run
// nor wait here. The opposite, a run that has lost its task, is seen by the run's own watch.
func (r *Runner) reconcile(ctx context.Context) {
	leased, err := r.list(ctx, taskstore.Leased{Node: r.id}, math.MaxInt32)
	if err != nil {
		return
	}
	// The list may be out of date, but then the attempt is over and the write is refused.
	for page := range slices.Chunk(r.findOrphans(leased), recoverPage) {
		each(page, func(o orphan) error { return r.update(ctx, o.taskID, o.change) })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.releasing)
}

// An orphan is a task that reconcile is to let go of, with the change that does so.
type orphan struct {
	taskID string
	change taskstore.Change
}

func (r *Runner) findOrphans(leased []*taskstore.Task) (orphans []orphan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range leased {
		a := attempt{t.ID, t.Attempt}
		_, unconfirmed := r.unconfirmed[a]
		kept, hasRequest := r.queue.kept[t.ID]
		var change taskstore.Change
		switch {
		case r.queue.tasks[t.ID] != nil || r.queue.expected[t.ID] > 0 || !t.Reserved() && r.runs[a] != nil:
			continue
		case hasRequest && r.phase == running && (t.Reserved() || unconfirmed):
			if !t.Reserved() { // its claim then finds that this attempt has begun, and changes nothing
				t = new(*t)
				t.Attempt--
			}
			delete(r.queue.kept, t.ID)
			r.addWithRequestLocked(t, kept.tool, kept.prepare)
			continue
		case t.Reserved():
			orphans = append(orphans, orphan{t.ID, taskstore.Unreserve{From: t.Holder()}})
			continue
		case !unconfirmed:
			// Its tool has run here. The run's last write was given up, or lost in a failover.
			change = r.recovery(t)
		case t.Promoted:
			change = taskstore.Fail{By: t.Holder(), Reason: "The call ran to its end without this task."}
		default:
			change = taskstore.Release{By: t.Holder()}
		}
		orphans, r.releasing[a] = append(orphans, orphan{t.ID, change}), true
	}
	if len(orphans) == 0 {
		maps.DeleteFunc(r.unconfirmed, func(_ attempt, at time.Time) bool { return time.Since(at) > unconfirmedKept })
		maps.DeleteFunc(r.queue.kept, func(_ string, k keptRequest) bool { return time.Since(k.at) > createTimeout+r.Lease })
	}
	return orphans
}

// A keptRequest is the request behind a write that seemed to fail. If the write was committed
// after all, reconcile finds its task, which must not run without the request's restrictions.
type keptRequest struct {
	tool    Tool
	prepare Preparer
	at      time.Time
}

// maxKeptRequests bounds them through a long outage, in which every write fails.
const maxKeptRequests = 1000

func (r *Runner) keepRequest(id string, tool Tool, prepare Preparer, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepRequestLocked(id, tool, prepare, err)
}

func (r *Runner) keepRequestLocked(id string, tool Tool, prepare Preparer, err error) {
	if err != nil && !taskstore.Refused(err) && prepare != nil && len(r.queue.kept) < maxKeptRequests {
		r.queue.kept[id] = keptRequest{tool, prepare, time.Now()}
	}
}

// An attempt that has been forgotten is taken to have run, which is the safe mistake.
const (
	unconfirmedKept = 10 * time.Minute // a write that timed out may still commit
	maxUnconfirmed  = 100_000
)

// noteReply is given the outcome of the create or claim that begins an attempt. If that
// failed it may yet have been committed, and reconcile must know that nothing ran under it.
func (r *Runner) noteReply(a attempt, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		delete(r.unconfirmed, a)
	} else if !taskstore.Refused(err) && len(r.unconfirmed) < maxUnconfirmed {
		r.unconfirmed[a] = time.Now()
	}
}
