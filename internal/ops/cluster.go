package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Node is a process that runs tasks, or that did until lately.
type Node struct {
	ID        string    `json:"id"`
	Service   string    `json:"service"`
	Tools     []string  `json:"tools"`
	RenewedAt time.Time `json:"renewedAt"`
	Holds     int       `json:"holds"`           // whatever the filter
	Ended     string    `json:"ended,omitempty"` // how and when, unless it is live
}

type serviceTool struct{ service, tool string }

// A cluster is the nodes.
type cluster struct {
	live, ended map[string]taskstore.Node
	lastEnded   map[string]taskstore.Node // by service
	inService   map[string]int            // how many are live
	withTool    map[serviceTool]int
}

// readCluster must follow the reading of tasks, or one on a node that has just
// started would look abandoned.
func readCluster(ctx context.Context, store taskstore.TaskStore) (*cluster, error) {
	live, err := store.Nodes(ctx, taskstore.Everything())
	var ended []taskstore.Node
	if historian, ok := store.(taskstore.NodeHistorian); ok && err == nil {
		ended, err = historian.EndedNodes(ctx, taskstore.Everything())
	}
	c := &cluster{
		live: map[string]taskstore.Node{}, ended: map[string]taskstore.Node{}, lastEnded: map[string]taskstore.Node{},
		inService: map[string]int{}, withTool: map[serviceTool]int{},
	}
	for _, n := range live {
		if n.IsHookRecord() {
			continue
		}
		c.live[n.ID] = n
		c.inService[n.Service]++
		for _, tool := range n.Tools {
			c.withTool[serviceTool{n.Service, tool}]++
		}
	}
	for _, n := range ended {
		if n.IsHookRecord() || c.isLive(n.ID) {
			continue
		}
		if c.ended[n.ID] = n; n.RenewedAt.After(c.lastEnded[n.Service].RenewedAt) {
			c.lastEnded[n.Service] = n
		}
	}
	return c, err
}

func (c *cluster) isLive(node string) bool {
	_, live := c.live[node]
	return live
}

// fate words how a node ended. One that shuts down ends its lease itself.
func fate(n taskstore.Node, now time.Time) string {
	how := "died: it was last heard from"
	if n.ExpiresAt.Equal(n.RenewedAt) {
		how = "shut down"
	}
	return fmt.Sprintf("%s at %s, %s ago", how, Time(n.RenewedAt), Duration(now.Sub(n.RenewedAt)))
}

// nodes returns the live nodes, and the last of each service that has none. It counts at
// most limit tasks of each service.
func (c *cluster) nodes(ctx context.Context, store taskstore.TaskStore, now time.Time, limit int) (live, last []Node, _ error) {
	holds := map[string]int{}
	for service := range c.inService {
		// By that time every lease has ended, so this selects every task that a node holds.
		held, err := store.List(ctx, taskstore.AnyOwner(service), taskstore.Abandoned{AsOf: now.AddDate(1000, 0, 0)}, limit)
		if err != nil {
			return nil, nil, err
		}
		for _, t := range held {
			holds[t.Node]++
		}
	}
	live, last = []Node{}, []Node{}
	for _, n := range c.live {
		live = append(live, Node{ID: n.ID, Service: n.Service, Tools: slices.Sorted(slices.Values(n.Tools)), RenewedAt: n.RenewedAt.UTC(), Holds: holds[n.ID]})
	}
	for service, n := range c.lastEnded {
		if c.inService[service] == 0 {
			last = append(last, Node{ID: n.ID, Service: service, RenewedAt: n.RenewedAt.UTC(), Ended: fate(n, now)})
		}
	}
	order := func(a, b Node) int { return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.ID, b.ID)) }
	slices.SortFunc(live, order)
	slices.SortFunc(last, order)
	return live, last, nil
}

// sweepGrace is how long past its maximum age a task may await a healthy sweep.
const sweepGrace = 5 * time.Minute

// obstacle says why no live node will move t on, or is "".
func (c *cluster) obstacle(t *taskstore.Task) string {
	switch noNode := c.inService[t.Service] == 0; {
	case t.Node != "" && !c.isLive(t.Node):
		why := "has stopped renewing its lease"
		if n, known := c.ended[t.Node]; known {
			why = fate(n, t.ReadAt)
		}
		if noNode {
			return fmt.Sprintf("node %s %s; no node of %s is live, so start one", t.Node, why, t.Service)
		}
		return fmt.Sprintf("node %s %s; a live node of %s will re-run or fail its tasks", t.Node, why, t.Service)
	case (t.Queued() || t.Parked) && c.withTool[serviceTool{t.Service, t.Tool}]+c.withTool[serviceTool{t.Service, runner.AnyTool}] == 0:
		if n, known := c.lastEnded[t.Service]; known && noNode {
			return fmt.Sprintf("the last node of %s %s; start one", t.Service, fate(n, t.ReadAt))
		}
		return fmt.Sprintf("no live node of %s has the tool %s; start one, or cancel", t.Service, t.Tool)
	case t.ReadAt.Sub(t.ExpiresAt) > sweepGrace:
		return fmt.Sprintf("past the maximum age, and no node of %s is sweeping; start one, or cancel", t.Service)
	}
	return ""
}
