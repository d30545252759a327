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

// A claimer starts queued tasks. Turns go round the tools and, within a tool,
// round the owners.
type claimer struct {
	*Runner
	lastTool  string
	lastOwner map[string]taskstore.Owner      // by tool
	met       map[string]bool                 // tools whose concurrency the slots know
	declined  map[string]map[string]time.Time // by tool: when each task may be offered again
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
	defer func() { c.slots.setBacklog(nodeBacklog, toolBacklog) }()
	now := time.Now()
	maps.DeleteFunc(c.declined, func(_ string, tasks map[string]time.Time) bool {
		maps.DeleteFunc(tasks, func(_ string, until time.Time) bool { return now.After(until) })
		return len(tasks) == 0
	})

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
			if more, err = c.turn(ctx, tool, min(ofTool, claimPage)); err != nil {
				return err
			}
		}
		if more {
			toolBacklog[tool] = true
			nodeBacklog = nodeBacklog || onNode == ofTool && onNode <= claimPage
		}
	}
	return nil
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

// turn claims up to want of a tool's tasks, and reports whether more may wait.
func (c *claimer) turn(ctx context.Context, tool string, want int) (more bool, _ error) {
	// From the owner after the last one served, and then once from the start.
	for after := c.lastOwner[tool]; ; {
		limit := want + len(c.declined[tool]) // reaches past those, however many
		page, err := c.list(ctx, taskstore.Queued{Tool: tool, AfterOwner: after}, limit)
		if err != nil {
			return false, err
		}
		exhausted := len(page) < limit
		if want, err = c.claimFrom(ctx, tool, page, want); want == 0 || err != nil {
			return err == nil, err
		}
		if exhausted {
			if after == (taskstore.Owner{}) {
				return false, nil
			}
			after = taskstore.Owner{}
		}
	}
}

// claimFrom claims up to want of the tasks, and says how many more are wanted.
func (c *claimer) claimFrom(ctx context.Context, tool string, page []*taskstore.Task, want int) (int, error) {
	page = slices.DeleteFunc(page, func(t *taskstore.Task) bool { return !c.declined[tool][t.ID].IsZero() })
	for want > 0 && len(page) > 0 {
		batch := page[:min(want, len(page))]
		page = page[len(batch):]
		for i, err := range each(batch, func(t *taskstore.Task) error { return c.claim(ctx, t) }) {
			switch {
			case errors.Is(err, errDeclined):
				if c.declined[tool] == nil {
					c.declined[tool] = map[string]time.Time{}
				}
				c.declined[tool][batch[i].ID] = time.Now().Add(c.Lease)
			case errors.Is(err, errNoSlot):
				want, c.met[tool] = 0, true
			case err == nil || taskstore.Refused(err): // dealt with, here or elsewhere
				want, c.met[tool] = max(want-1, 0), true
				c.lastTool, c.lastOwner[tool] = tool, batch[i].Owner
			default:
				return want, err
			}
		}
	}
	return want, nil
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
