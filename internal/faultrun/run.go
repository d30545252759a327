package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
)

type config struct {
	databaseKind  databaseKind
	bus           busKind
	encrypt       bool
	tasks, faults int
	rate          int // the most tasks to start in a second
	seed          uint64
	lease         time.Duration
	kinds         []faultKind
	jobs          jobMix
	nodeEnv       []string
	dir           string // for the logs
	progress      io.Writer
}

// patience is how long anything may take before it counts as stuck.
func (c config) patience() time.Duration { return time.Minute + 30*c.lease }

// run puts a cluster through its work and faults, and gathers the evidence.
func run(ctx context.Context, cfg config) (*history, error) {
	began := time.Now()
	c := &cluster{config: cfg}
	defer c.stop()
	if err := c.start(ctx); err != nil {
		return nil, err
	}
	h := &history{Lease: c.lease, Encrypted: c.encrypt, Jobs: c.load.records}
	if err := c.play(ctx, h); err != nil || ctx.Err() != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}

	// Wait for the tasks that no client heard of, unless they need an answer, and for every event
	// to be delivered.
	pollUntil(ctx, c.patience(), func() bool {
		return c.db.hasNoRows(ctx, `mcp_tasks WHERE active_owner IS NOT NULL AND status = 'working' OR event_at IS NOT NULL`)
	})
	c.nodes.stop()
	h.Crashes, h.Poisoned = c.nodes.crashes, c.nodes.poisoned
	h.Lost = lostReplies{c.db.lostReplies(), int(c.front.lost.Load())}
	if err := c.gather(ctx, h); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	h.Duration = time.Since(began)
	return h, nil
}

// play runs the rounds, and returns when every client has finished.
func (c *cluster) play(ctx context.Context, h *history) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	c.load.clients.SetLimit(maxClients)
	defer func() {
		if err != nil {
			cancel()
		}
		_ = c.load.clients.Wait() // clients record their errors
		cancel()
	}()

	began, said := time.Now(), time.Now()
	for _, r := range plan(c.config) {
		if r.has(failOver) { // ahead of the round, so that the failover comes under load
			if err := c.prepareFailover(ctx); err != nil {
				return err
			}
		}
		var faults errgroup.Group
		for i := range r.faults {
			faults.Go(func() error { return c.inject(ctx, &r.faults[i]) })
		}
		c.load.feed(ctx, r)
		if err := faults.Wait(); err != nil {
			return err
		}
		if h.Faults = append(h.Faults, r.faults...); time.Since(said) > 15*time.Second {
			said = time.Now()
			fmt.Fprintf(c.progress, "%v: %d tasks, %d faults\n", said.Sub(began).Round(time.Second), c.load.started, len(h.Faults))
		}
	}
	return nil
}
