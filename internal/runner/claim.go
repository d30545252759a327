package runner

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// claimPage is the most that one turn claims, and so the most that one owner
// gets before the next is served.
const claimPage = 64

var (
	errDeclined = errors.New("this node cannot run the task")
	errNoSlot   = errors.New("a call has taken the slot")
)

// A claimer starts queued tasks. When slots are short, turns go round the tools and,
// within a tool, round the owners.
type claimer struct {
	*Runner
	lastTool  string
	lastOwner map[string]taskstore.Owner      // by tool
	met       map[string]bool                 // tools whose concurrency the slots know
	declined  map[string]map[string]time.Time // by tool: when each task may be offered again
	behind    bool                            // the last round left tasks waiting
}

func newClaimer(r *Runner) *claimer {
	return &claimer{Runner: r, lastOwner: map[string]taskstore.Owner{}, met: map[string]bool{}, declined: map[string]map[string]time.Time{}}
}

func (c *claimer) keepClaiming(ctx context.Context) {
	defer c.Store.Notifier().WatchQueue(c.Service, c.wakeClaimer)()
	for c.wakeClaimer(); chans.Await(ctx, c.queue); {
		// An error is left to the next poll; the heartbeat reports outages.
		_ = c.round(ctx)
	}
}

func (c *claimer) round(ctx context.Context) error {
	nodeBacklog, toolBacklog := false, map[string]bool{}
	defer func() {
		c.behind = len(toolBacklog) > 0
		c.slots.setBacklog(nodeBacklog, toolBacklog)
	}()
	now := time.Now()
	maps.DeleteFunc(c.declined, func(_ string, tasks map[string]time.Time) bool {
		maps.DeleteFunc(tasks, func(_ string, until time.Time) bool { return now.After(until) })
		return len(tasks) == 0
	})

	if !c.behind {
		if needTurns, err := c.claimShortQueue(ctx); !needTurns || err != nil {
			return err
		}
	}
	tools, err := c.queuedTools(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(c.lastOwner, func(tool string, _ taskstore.Owner) bool { return !slices.Contains(tools, tool) })
	first, _ := slices.BinarySearch(tools, c.lastTool+"\x00")
	for _, tool := range slices.Concat(tools[first:], tools[:first]) {
		onNode, ofTool := c.slots.available(tool)
		more := true
		if !c.met[tool] {
			ofTool = min(ofTool, 1) // so that the oldest gets the slot, if there is only one
		}
		if ofTool > 0 {
			more = c.turn(ctx, tool, min(ofTool, claimPage))
		}
		if more {
			toolBacklog[tool] = true
			nodeBacklog = nodeBacklog || onNode == ofTool && onNode <= claimPage
		}
	}
	return nil
}

// claimShortQueue claims, for all tools at once, the tasks that would take no other's
// slot. Turns cost several round trips for each tool. It says whether any are needed.
func (c *claimer) claimShortQueue(ctx context.Context) (needTurns bool, _ error) {
	queue, err := c.list(ctx, taskstore.Queued{}, claimPage)
	left := len(queue)
	if err != nil || left == claimPage {
		return true, err
	}
	queue = slices.DeleteFunc(queue, func(t *taskstore.Task) bool { return !c.Tools.MayHave(t.Tool) || c.hasDeclined(t) })
	for len(queue) > 0 {
		now, later := c.uncontested(queue)
		gone, _, _ := c.claimEach(ctx, now) // what fails is left to turns
		left -= gone
		queue = slices.DeleteFunc(later, func(t *taskstore.Task) bool { return !c.met[t.Tool] })
	}
	return left > 0, nil
}

// uncontested picks the tasks of the tools that have slots for all of theirs. Later
// are those that wait for their tool's first to show its concurrency.
func (c *claimer) uncontested(queue []*taskstore.Task) (now, later []*taskstore.Task) {
	queued := map[string]int{}
	for _, t := range queue {
		queued[t.Tool]++
	}
	for i, t := range queue {
		switch onNode, ofTool := c.slots.available(t.Tool); {
		case onNode < len(queue) || ofTool < queued[t.Tool]:
		case c.met[t.Tool] || i == 0 || queue[i-1].Tool != t.Tool:
			now = append(now, t)
		default:
			later = append(later, t)
		}
	}
	return now, later
}

// queuedTools lists, in order, the tools that have tasks for this node to claim.
func (c *claimer) queuedTools(ctx context.Context) (tools []string, _ error) {
	for after := ""; ; {
		next, err := c.list(ctx, taskstore.Queued{AfterTool: after}, 1)
		if err != nil || len(next) == 0 {
			return tools, err
		}
		if after = next[0].Tool; c.Tools.MayHave(after) {
			tools = append(tools, after)
		}
	}
}

// turn claims up to want of a tool's tasks, and reports whether more may wait. An error
// ends only this turn, since it may come of one damaged task.
func (c *claimer) turn(ctx context.Context, tool string, want int) (more bool) {
	// From the owner after the last one served, and then once from the start.
	for after := c.lastOwner[tool]; ; {
		limit := want + len(c.declined[tool]) // reaches past those, however many
		page, err := c.list(ctx, taskstore.Queued{Tool: tool, AfterOwner: after}, limit)
		if err != nil {
			return false
		}
		exhausted := len(page) < limit
		if want, err = c.claimFrom(ctx, page, want); want == 0 || err != nil {
			return err == nil
		}
		if exhausted {
			if after == (taskstore.Owner{}) {
				return false
			}
			after = taskstore.Owner{}
		}
	}
}

// claimFrom claims up to want of the tasks, and says how many more are wanted.
func (c *claimer) claimFrom(ctx context.Context, page []*taskstore.Task, want int) (int, error) {
	page = slices.DeleteFunc(page, c.hasDeclined)
	for want > 0 && len(page) > 0 {
		batch := page[:min(want, len(page))]
		page = page[len(batch):]
		gone, full, err := c.claimEach(ctx, batch)
		if full || err != nil {
			return 0, err
		}
		want -= gone
	}
	return want, nil
}

func (c *claimer) hasDeclined(t *taskstore.Task) bool { return !c.declined[t.Tool][t.ID].IsZero() }

// claimEach claims the tasks at once. It says how many have left the queue, for this
// node or another, and whether any found no slot.
func (c *claimer) claimEach(ctx context.Context, tasks []*taskstore.Task) (gone int, full bool, failure error) {
	for i, err := range each(tasks, func(t *taskstore.Task) error { return c.claim(ctx, t) }) {
		switch t := tasks[i]; {
		case errors.Is(err, errDeclined):
			if c.declined[t.Tool] == nil {
				c.declined[t.Tool] = map[string]time.Time{}
			}
			c.declined[t.Tool][t.ID] = time.Now().Add(c.Lease)
		case errors.Is(err, errNoSlot):
			full, c.met[t.Tool] = true, true
		case err == nil || taskstore.Refused(err):
			gone, c.met[t.Tool] = gone+1, true
			c.lastTool, c.lastOwner[t.Tool] = t.Tool, t.Owner
		default:
			failure, c.lastOwner[t.Tool] = err, t.Owner
		}
	}
	return gone, full, failure
}

func (c *claimer) claim(ctx context.Context, t *taskstore.Task) error {
	ctx, cancel := context.WithTimeout(ctx, max(c.Lease, minQueryTimeout))
	defer cancel()
	parts, err := c.Store.Parts(ctx, t, taskstore.CallPart)
	if err != nil {
		return err
	}
	work := c.Tools.Prepare(ctx, t, parts[taskstore.CallPart])
	if work == nil {
		return errDeclined
	}

	run := c.NewRun(c.values, work.Tool, nil)
	if err := run.claim(t); err != nil {
		run.Finish(nil)
		return err
	}
	go work.Execute(run)
	return nil
}
