package runner

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// claimPage is the most tasks of one tool that the claimer has waiting for a slot.
const claimPage = 64

// A claimer finds queued tasks in the store, and has them wait for this node's slots.
// It adds only a few of each owner's at a time, since other nodes may take them first.
type claimer struct {
	*Runner
	lastOwner map[string]taskstore.Owner // by tool: where the last page of a long queue ended
}

func (r *Runner) keepClaiming(ctx context.Context) {
	wake := func() { chans.Nudge(r.claimNow) }
	defer r.Store.Notifier().WatchQueue(r.Service, wake)()
	c := claimer{r, map[string]taskstore.Owner{}}
	alarm := time.AfterFunc(0, wake)
	defer alarm.Stop()
	for asked := (time.Time{}); chans.Await(ctx, r.claimNow); {
		// The alarm is set before the look, so that one of them sees a task that falls due in between.
		if since := time.Since(asked); since < delayedInterval {
			alarm.Reset(delayedInterval - since)
		} else if asked = time.Now(); !c.setAlarm(ctx, alarm) {
			alarm.Stop()
		}
		start := time.Now()
		// Each look reads again all the tasks that it passes over. If they are many, rest as long as it took.
		if c.look(ctx) > claimPage {
			chans.Sleep(ctx, time.Since(start))
		}
	}
}

// delayedInterval is the least time between a busy node's looks for the next task to fall due.
const delayedInterval = 40 * time.Millisecond

// setAlarm sets the alarm for when the next delayed task falls due, which may be well before the
// next poll. It asks about every service, which the store's one index answers at once.
func (c claimer) setAlarm(ctx context.Context, alarm *time.Timer) (set bool) {
	ctx, cancel := c.withQueryTimeout(ctx)
	defer cancel()
	next, err := c.Store.List(ctx, taskstore.Everything(), taskstore.Delayed{}, 1)
	if err != nil || len(next) == 0 {
		return false
	}
	alarm.Reset(next[0].RunAt.Sub(next[0].ReadAt))
	return true
}

// look reads the queue, which is in order of tool, a page at a time. The last tool of a full page
// may have more tasks, so the next page starts with that tool, or lookAtTool takes it if it fills
// the page. look returns how many tasks it had to pass over.
func (c claimer) look(ctx context.Context) (skipped int) {
	skipped = c.beginLook()
	limit := claimPage + skipped
	var long []string // the tools that fill a page by themselves
	for after := ""; ; {
		page, err := c.list(ctx, taskstore.Queued{AfterTool: after}, limit)
		if err != nil || len(page) < limit {
			c.add(page, false)
			maps.DeleteFunc(c.lastOwner, func(tool string, _ taskstore.Owner) bool { return !slices.Contains(long, tool) })
			return skipped
		}
		lastTool := page[len(page)-1].Tool
		if whole := slices.IndexFunc(page, func(t *taskstore.Task) bool { return t.Tool == lastTool }); whole > 0 {
			after = page[whole-1].Tool
			c.add(page[:whole], false)
		} else if after = lastTool; c.Tools.MayHave(lastTool) {
			long = append(long, lastTool)
			c.lookAtTool(ctx, lastTool)
		}
	}
}

// beginLook returns how many tasks are declined or held back. Each page is longer by that many.
func (c claimer) beginLook() (declined int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.queue.behind && len(c.queue.tasks) == 0 {
		clear(c.queue.lastServed)
	}
	c.queue.behind = false
	now := time.Now()
	maps.DeleteFunc(c.queue.declined, func(_ string, tasks map[string]time.Time) bool {
		maps.DeleteFunc(tasks, func(_ string, until time.Time) bool { return !now.Before(until) })
		declined += len(tasks)
		return len(tasks) == 0
	})
	return declined + c.queue.probation.waiting() + c.queue.awaitingPlace
}

// lookAtTool reads a page of the tool's tasks. Each page starts at the owner after the
// last, so that one owner's long queue hides nobody else's.
func (c claimer) lookAtTool(ctx context.Context, tool string) {
	c.mu.Lock()
	limit := claimPage + len(c.queue.declined[tool]) + c.queue.probation.waiting() + c.queue.awaitingPlace
	c.mu.Unlock()
	after := c.lastOwner[tool]
	page, err := c.list(ctx, taskstore.Queued{Tool: tool, AfterOwner: after}, limit)
	if err == nil && len(page) < limit && after != (taskstore.Owner{}) {
		if fromStart, err := c.list(ctx, taskstore.Queued{Tool: tool}, limit-len(page)); err == nil {
			page = append(page, fromStart...)
		}
	}
	if last := c.add(page, true); last != (taskstore.Owner{}) {
		c.lastOwner[tool] = last
	}
}

// add has some of the tasks wait for a slot. more says that the store may have others. It
// returns the last owner whom it has dealt with.
func (c claimer) add(tasks []*taskstore.Task, more bool) (last taskstore.Owner) {
	tasks = slices.DeleteFunc(tasks, func(t *taskstore.Task) bool { return !c.Tools.MayHave(t.Tool) })
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.queue
	q.behind = q.behind || more
	if !more {
		// The store lists owners in order. Those up to the last one served go to the back.
		hadTurn := func(t *taskstore.Task) bool { return t.Owner.String() <= q.lastServed[t.Tool].String() }
		tasks = slices.Concat(slices.DeleteFunc(slices.Clone(tasks), hadTurn), slices.DeleteFunc(tasks, func(t *taskstore.Task) bool { return !hadTurn(t) }))
	}
	ofTool, share := map[string]int{}, map[string]int{}
	for key, n := range q.found {
		ofTool[key.tool] += n
	}
	for _, t := range tasks {
		w := c.newWaitingTask(t)
		if share[w.tool] == 0 {
			share[w.tool] = max(c.slots.available(w.tool), 1)
		}
		switch key := (toolOwner{w.tool, w.owner}); {
		case c.phase != running || c.knowsLocked(t):
		case t.Locked:
			c.LogMissingKey()
			if c.declineLocked(t, c.Lease); more {
				chans.Nudge(c.claimNow)
			}
		case t.Suspect():
			q.tasks[t.ID] = w
			if c.addSuspectLocked(w); more {
				chans.Nudge(c.claimNow) // it waits apart, and must not hide the tasks behind it
			}
		case w.needsPlace():
			if c.Limiter != nil {
				q.tasks[t.ID] = w
				if c.seekPlaceLocked(w); more {
					chans.Nudge(c.claimNow)
				}
			}
		case ofTool[w.tool] >= claimPage:
			q.behind = true
			continue
		case q.found[key] >= share[w.tool]:
			q.behind = true
		default:
			q.tasks[t.ID], w.counted = w, true
			q.found[key]++
			ofTool[w.tool]++
			c.slots.enqueue(&w.slotWaiter, false)
		}
		last = t.Owner
	}
	c.admitSuspectsLocked()
	return last
}

// LogMissingKey logs, at a bounded rate, that the node has passed over a task that it cannot decrypt.
func (r *Runner) LogMissingKey() {
	if r.throttle.Allow("locked") {
		r.Logger.Error("mcptasks: some tasks are left to other nodes; this is logged at most once a minute", "error", taskstore.ErrNoKey)
	}
}

// knowsLocked reports whether the node has the task in hand already, or has declined it.
func (r *Runner) knowsLocked(t *taskstore.Task) bool {
	_, declined := r.queue.declined[t.Tool][t.ID]
	return declined || r.queue.tasks[t.ID] != nil || r.queue.expected[t.ID] > 0 || r.runs[attempt{t.ID, t.Attempt + 1}] != nil
}

// declineLocked has the claimer pass over a task for a time.
func (r *Runner) declineLocked(t *taskstore.Task, d time.Duration) {
	if r.queue.declined[t.Tool] == nil {
		r.queue.declined[t.Tool] = map[string]time.Time{}
	}
	r.queue.declined[t.Tool][t.ID] = time.Now().Add(d)
}
