package sameoutcome

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An eventLog holds the events of the program's task that the hook has taken, each once.
type eventLog struct {
	changed chan struct{}

	mu      sync.Mutex
	refused []string
	taken   []*taskserver.Event
}

func (n *node) onEvent(_ context.Context, e *taskserver.Event) error {
	if err := n.crashError(); err != nil || e.Caller.UserID != "alice" {
		return err
	}
	log := &n.cluster.events
	log.mu.Lock()
	defer log.mu.Unlock()
	if n.cluster.pace.hookFails && !slices.Contains(log.refused, e.ID) {
		log.refused = append(log.refused, e.ID)
		return errors.New("not now")
	}
	if len(log.taken) == 0 || log.taken[len(log.taken)-1].ID != e.ID {
		log.taken = append(log.taken, e)
		chans.Nudge(log.changed)
	}
	return nil
}

// untilEnd returns the events up to that of the task's end, or nil if that does not come.
func (l *eventLog) untilEnd(ctx context.Context) []*taskserver.Event {
	for {
		l.mu.Lock()
		taken := slices.Clone(l.taken)
		l.mu.Unlock()
		if len(taken) > 0 && taken[len(taken)-1].Status != taskstore.InputRequired {
			return taken
		}
		if !chans.Await(ctx, l.changed) {
			return nil
		}
	}
}

// checkEvents requires of a call that came to have a task, hidden or not, an event for each time
// that the task asked, and then one with the client's result.
func (c *cluster) checkEvents(result string) {
	alice, err := taskstore.User("alice")
	if err != nil {
		c.t.Fatal(err)
	}
	tasks, err := c.store.List(c.ctx, taskstore.OwnedBy("test", alice), taskstore.Newest{}, 10)
	if err != nil || len(tasks) > 1 {
		c.world.complain("the call has %d tasks: %v", len(tasks), err)
	}
	if len(tasks) == 0 {
		return
	}
	events := c.events.untilEnd(c.ctx)
	if events == nil {
		c.world.complain("the event of the task's end never came")
		return
	}
	for i, e := range events {
		if e.ID != fmt.Sprint(tasks[0].ID, "-", i+1) || gjson.GetBytes(e.Arguments, "order").Str != arguments["order"] {
			c.world.complain("event %d came as %s, with the arguments %s", i+1, e.ID, e.Arguments)
		}
	}
	if end := events[len(events)-1]; end.Status != taskstore.Completed || resultText(end.Task.Result) != result {
		c.world.complain("the last event does not have the result, and is %s", end.Status)
	}
	// Other clients may be asked before their call has a task. In real time, a question may time out unseen.
	if kind := c.path.client; kind.tasks && !kind.after && c.pace == fakePace && len(events)-1 != c.world.timesAsked() {
		c.world.complain("%d events came for %d sets of questions", len(events)-1, c.world.timesAsked())
	}
}
