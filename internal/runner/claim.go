package runner

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// claimPage is the most that one turn claims, and so the most that one owner
// gets before the next is served.
const claimPage = 64

var errDeclined = errors.New("this node cannot run the task")

// A claimer starts queued tasks. Turns go round the tools and, within a tool,
// round the owners.
type claimer struct {
	*Runner
	lastTool  string
	lastOwner map[string]taskstore.Owner // by tool
	met       map[string]bool            // tools whose concurrency the slots know
	declined  map[string]time.Time       // when each task may be offered again
}

func newClaimer(r *Runner) *claimer {
	return &claimer{Runner: r, lastOwner: map[string]taskstore.Owner{}, met: map[string]bool{}, declined: map[string]time.Time{}}
}

func (c *claimer) keepClaiming(ctx context.Context) {
	defer c.Store.Notifier().WatchQueue(c.Service, c.wakeClaimer)()
	for c.wakeClaimer(); await(ctx, c.queue); {
		// An error is left to the next poll; the heartbeat reports outages.
		_ = c.round(ctx)
	}
}

func (c *claimer) round(ctx context.Context) error {
	nodeBacklog, toolBacklog := false, map[string]bool{}
	defer func() { c.slots.setBacklog(nodeBacklog, toolBacklog) }()
	maps.DeleteFunc(c.declined, func(_ string, until time.Time) bool { return time.Now().After(until) })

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
		next, err := c.Store.List(ctx, c.scope, taskstore.Queued{AfterTool: after}, 1)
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
	for wrapped := c.lastOwner[tool] == (taskstore.Owner{}); want > 0; {
		page, err := c.Store.List(ctx, c.scope, taskstore.Queued{Tool: tool, AfterOwner: c.lastOwner[tool]}, want)
		if err != nil {
			return false, err
		}
		exhausted := len(page) < want
		if len(page) > 0 {
			c.lastOwner[tool] = page[len(page)-1].Owner
		}
		page = slices.DeleteFunc(page, func(t *taskstore.Task) bool { return !c.declined[t.ID].IsZero() })
		for i, err := range each(page, func(t *taskstore.Task) error { return c.claim(ctx, t) }) {
			switch {
			case errors.Is(err, errDeclined):
				c.declined[page[i].ID] = time.Now().Add(c.Lease)
			case err == nil || taskstore.Refused(err): // dealt with, here or elsewhere
				want, c.lastTool, c.met[tool] = want-1, tool, true
			default:
				return false, err
			}
		}
		if exhausted {
			if wrapped {
				return false, nil
			}
			wrapped, c.lastOwner[tool] = true, taskstore.Owner{}
		}
	}
	return true, nil
}

func (c *claimer) claim(ctx context.Context, t *taskstore.Task) error {
	parts, err := c.Store.Parts(ctx, t, taskstore.CallPart)
	if err != nil {
		return err
	}
	preparing, cancel := context.WithTimeout(ctx, c.Lease)
	work := c.Tools.Prepare(preparing, t, parts[taskstore.CallPart])
	cancel()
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
