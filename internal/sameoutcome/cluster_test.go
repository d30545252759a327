package sameoutcome

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

type object = testrig.Object

const toolName = "program"

// A pace is how long things take.
type pace struct {
	after               time.Duration // ToolOptions.After and Options.FallbackAfter
	work                time.Duration // of a work operation, and of outside work
	busy                time.Duration // how long a queued call waits
	shortWait, longWait time.Duration
	timeout             time.Duration // of an ignored question
	poll                time.Duration // a client's longest wait between requests
	lease               time.Duration
	patience            time.Duration // for the whole call
	hookFails           bool          // the event hook refuses each event once, which delays it by a second
}

func (p pace) waitOf(long bool) time.Duration {
	if long {
		return p.longWait
	}
	return p.shortWait
}

// A cluster is two nodes that run tools, and perhaps one that only accepts calls. They serve
// one call of a program along one path.
type cluster struct {
	t       *testing.T
	ctx     context.Context // ends with the call
	program block
	path    path
	pace    pace
	world   *world
	db      database
	store   taskstore.TaskStore // for outside work and for checks
	nodes   [2]*node
	front   *node                // the one that gets the call
	running atomic.Pointer[node] // the last to have run the program

	outsider   *taskserver.Runtime // a process that has the store, and runs no node
	waitsBegan sync.Map            // by the name of each wait, when it was first reached
	signals    sync.Map            // the names of the signals that are on their way

	notBefore atomic.Pointer[time.Time] // the time that the call was submitted for
	events    eventLog
	rival     rival

	slotHeld   chan struct{} // each call that fills a slot sends on it once it runs
	slotsFreed chan struct{} // closed when those calls are to end

	hasHandle   chan struct{} // closed once the client could find its task on another node
	moveClaimed atomic.Bool
	leaving     atomic.Pointer[node] // the node that the move takes away, once it has begun
	moved       chan struct{}        // closed when the move is over
}

// A database is where a cluster keeps its tasks.
type database struct {
	openStore func() taskstore.TaskStore // each node has its own
	// These are nil for memstore.
	transact func(do func(taskstore.Transaction) error) error
	inspect  func(hasTask bool) // after the call, and before its task is deleted
}

// runOnCluster returns the outcome of a program along a path.
func runOnCluster(t *testing.T, program block, p path, pace pace, db database) outcome {
	store := db.openStore()
	ctx, cancel := context.WithTimeout(context.Background(), pace.patience)
	c := &cluster{
		t: t, ctx: ctx, db: db, program: program, path: p, pace: pace, world: newWorld(), store: store, outsider: taskserver.New("test", store, nil),
		events: eventLog{changed: make(chan struct{}, 1)}, rival: rival{ran: make(chan struct{}, 1)},
		slotHeld: make(chan struct{}), slotsFreed: make(chan struct{}), hasHandle: make(chan struct{}), moved: make(chan struct{}),
	}
	for i := range c.nodes {
		c.nodes[i] = c.startNode(db.openStore(), false)
		defer c.nodes[i].close()
	}
	if c.front = c.nodes[0]; p.acceptOnly {
		c.front = c.startNode(db.openStore(), true)
		defer c.front.close()
	}
	defer cancel()
	c.running.Store(c.nodes[0])
	if p.queued {
		c.fillSlots()
	} else {
		close(c.slotsFreed)
	}

	client := newClient(c, p.client, "alice", region)
	result, err := client.call()
	if err != nil {
		result = "the call failed: " + err.Error()
	} else if p.moves() && !c.await(c.moved) {
		c.world.complain("never moved")
	}
	if p.limited {
		c.awaitRival()
	}
	if p.events {
		c.checkEvents(result)
	}
	lines, hasTask := c.readOutput()
	if client.readsOutput && !slices.Equal(client.output, lines) {
		c.world.complain("the wait tool gave the output %q", client.output)
	}
	if db.inspect != nil {
		db.inspect(hasTask)
	}
	c.checkDeletion()
	o := c.world.outcome(result)
	o.Output, o.NoTask = lines, !hasTask
	return o
}

// checkDeletion requires that deleting the user's tasks takes theirs, hidden or not, and nobody else's.
func (c *cluster) checkDeletion() {
	count := func() (own, others int) {
		tasks, err := c.store.List(c.ctx, taskstore.Everything(), taskstore.Newest{}, 100)
		if err != nil {
			c.world.complain("the tasks cannot be listed: %v", err)
		}
		for _, t := range tasks {
			if t.Owner.UserID() == "alice" {
				own++
			}
		}
		return own, len(tasks) - own
	}
	had, others := count()
	deleted, err := c.outsider.As(taskserver.Caller{UserID: "alice"}).DeleteAll(c.ctx)
	if left, othersLeft := count(); err != nil || deleted != had || left > 0 || othersLeft != others {
		c.world.complain("of the user's %d tasks, %d were deleted and %d are left, with %d of %d others: %v", had, deleted, left, othersLeft, others, err)
	}
}

// fillSlots takes each node's one slot, or the cluster's one place, for a while. It calls as
// another user in another region, so that a mix-up of requests' values would show.
func (c *cluster) fillSlots() {
	nodes := c.nodes[:]
	if c.path.limited {
		nodes = nodes[1:]
	}
	for _, n := range nodes {
		holder := newClient(c, clientKinds[0], "bob", "us")
		if _, err := holder.request(n, "tools/call", object{"name": toolName, "arguments": object{"hold": true}}); err != nil {
			c.t.Fatalf("taking a slot: %v", err)
		}
		if !c.await(c.slotHeld) {
			c.t.Fatal("the call that should hold a slot never ran")
		}
	}
	go func() {
		defer close(c.slotsFreed)
		if c.claimMove(queuePoint) {
			c.moveOnceClientCan(c.nodes[0])
		}
		chans.Sleep(c.ctx, c.pace.busy)
	}()
}

func (c *cluster) holdSlot(ctx context.Context) error {
	for {
		select {
		case c.slotHeld <- struct{}{}:
		case <-c.slotsFreed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// claimMove reports whether the caller is the first to reach the point of the move.
func (c *cluster) claimMove(p point) bool {
	return p == c.path.moveAt && c.moveClaimed.CompareAndSwap(false, true)
}

func (c *cluster) moveOnceClientCan(n *node) {
	if c.await(c.hasHandle) {
		c.letOutputSettle()
		c.move(n)
	}
}

// move takes a node away, so that its task has to go to the other.
func (c *cluster) move(n *node) {
	// On the fake clock this lets all that is under way come to rest, so the move
	// falls exactly at its point.
	chans.Sleep(c.ctx, time.Millisecond)
	c.leaving.Store(n)
	defer close(c.moved)
	if c.path.crash {
		n.crashed.Store(true)
	} else if err := n.shutDown(); err != nil {
		c.world.complain("the shutdown failed: %v", err)
	}
	n.hangUp()
}

func (c *cluster) other(n *node) *node {
	if n == c.nodes[0] {
		return c.nodes[1]
	}
	return c.nodes[0]
}

func (c *cluster) await(event <-chan struct{}) bool { return chans.Await(c.ctx, event) }

func happened(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}
