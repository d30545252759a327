package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// inject makes a fault happen, and returns once its victim is back.
func (c *cluster) inject(ctx context.Context, f *fault) error {
	if err := sleep(ctx, f.Delay); err != nil {
		return err
	}
	if f.Kind.hitsNode() {
		return c.hitNode(ctx, f)
	}
	f.Start = time.Now()
	defer func() { f.End = time.Now() }()
	long := 3 * f.Outage // sometimes longer than a lease

	switch f.Kind {
	case poison:
		c.load.sendPoison(ctx)
	case stopBus:
		if c.redis != nil {
			return crashAndRestart(ctx, c.redis, 2*f.Outage)
		}
		c.db.busLink.Cut()
		defer c.db.busLink.Restore()
		return sleep(ctx, 2*f.Outage)
	case crashDatabase:
		return crashAndRestart(ctx, c.db.server, long)
	case lockDatabase:
		return c.db.lock(ctx, long)
	case failOver:
		return c.db.failOver(ctx, long)
	case loseCommitReplies:
		link := c.db.storeLink
		want := link.LostReplies() + f.Replies
		link.LoseReplies(f.Replies, c.db.commitsTasks)
		defer link.LoseReplies(0, nil)
		pollUntil(ctx, 15*c.lease, func() bool { return link.LostReplies() >= want }) // another fault may keep writes away
	case loseClientReplies:
		c.front.toLose.Store(int64(4 * f.Replies))
		defer c.front.toLose.Store(0)
		pollUntil(ctx, 2*c.lease, func() bool { return c.front.toLose.Load() <= 0 })
	default:
		return fmt.Errorf("unknown fault %q", f.Kind)
	}
	return nil
}

func (c *cluster) hitNode(ctx context.Context, f *fault) error {
	node := c.nodes.liveNode(ctx, f.Place)
	f.Process, f.Start = node.Name, time.Now()
	defer func() { f.End = time.Now() }()
	if f.Kind == freeze {
		// A poison task may have ended the node meanwhile.
		unlessPoisoned := func(err error) error {
			if errors.Is(err, os.ErrProcessDone) {
				return nil
			}
			return err
		}
		return errors.Join(unlessPoisoned(node.Freeze()), c.awaitTakeOver(ctx), sleep(ctx, f.Outage), unlessPoisoned(node.Thaw()))
	}
	c.nodes.end(ctx, node, map[faultKind]syscall.Signal{kill: syscall.SIGKILL, terminate: syscall.SIGTERM}[f.Kind], f.Outage)
	c.nodes.liveNode(ctx, f.Place)
	return nil
}

func crashAndRestart(ctx context.Context, server *localserver.Server, outage time.Duration) error {
	server.Crash()
	if err := sleep(ctx, outage); err != nil {
		return err
	}
	return server.Restart(ctx)
}

// awaitTakeOver waits out a lease, and then for the dead nodes to hold no task.
func (c *cluster) awaitTakeOver(ctx context.Context) error {
	err := sleep(ctx, c.lease)
	pollUntil(ctx, 4*c.lease, func() bool {
		return c.db.hasNoRows(ctx, fmt.Sprint(`mcp_tasks t JOIN mcp_tasks_nodes n ON t.service = n.service AND t.node = n.id
			WHERE n.expires_at < `, time.Now().UnixMilli()))
	})
	return err
}

// pollUntil returns once done is true, or after limit.
func pollUntil(ctx context.Context, limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() && sleep(ctx, 25*time.Millisecond) == nil {
	}
}

// A lossyHandler serves some of the requests that write, and then hangs up in
// place of replying.
type lossyHandler struct {
	next         http.Handler
	toLose, lost atomic.Int64
}

var writingMethods = []string{wire.MethodCallTool, wire.MethodUpdate, wire.MethodCancel, hostSubmit, hostAnswer, hostCancel, hostSignal}

func (h *lossyHandler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if !slices.Contains(writingMethods, req.Header.Get(wire.HeaderMethod)) || h.toLose.Add(-1) < 0 {
		h.next.ServeHTTP(w, req)
		return
	}
	h.next.ServeHTTP(httptest.NewRecorder(), req)
	h.lost.Add(1)
	panic(http.ErrAbortHandler)
}
