package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxClients bounds the jobs under way, so a slow machine gets a longer run.
const maxClients = 256

type config struct {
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
func (c config) patience() time.Duration { return time.Minute + 20*c.lease }

// run puts a cluster through its work and faults, and gathers the evidence.
func run(ctx context.Context, cfg config) (*history, error) {
	began := time.Now()
	c := &cluster{config: cfg}
	defer c.stop()
	if err := c.start(ctx); err != nil {
		return nil, err
	}
	h := &history{Lease: c.lease, Jobs: map[int]*record{}}
	if err := c.play(ctx, h); err != nil || ctx.Err() != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}

	// Tasks that no client heard of must finish too.
	until(ctx, c.patience(), func() bool { return c.hasNone(ctx, `mcp_tasks WHERE active_owner IS NOT NULL`) })
	for place := range nodes {
		c.endNode(ctx, c.fleet.Node(place), syscall.SIGKILL)
	}
	h.Crashes, h.Lost = c.crashes, lostReplies{c.link.LostReplies(), int(c.front.lost.Load())}
	if err := c.gather(ctx, h); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	h.Duration = time.Since(began)
	return h, nil
}

// play runs the rounds, and returns when every client has finished.
func (c *cluster) play(ctx context.Context, h *history) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &load{config: c.config, url: c.url, records: h.Jobs}
	l.clients.SetLimit(maxClients)
	defer l.clients.Wait() //nolint:errcheck // clients record their errors

	began, said := time.Now(), time.Now()
	for _, r := range plan(c.config) {
		var faults errgroup.Group
		for i := range r.faults {
			faults.Go(func() error { return c.inject(ctx, &r.faults[i]) })
		}
		l.feed(ctx, r)
		if err := faults.Wait(); err != nil {
			cancel()
			return err
		}
		if h.Faults = append(h.Faults, r.faults...); time.Since(said) > 15*time.Second {
			said = time.Now()
			fmt.Fprintf(c.progress, "%v: %d tasks, %d faults\n", said.Sub(began).Round(time.Second), l.started, len(h.Faults))
		}
	}
	return nil
}

type load struct {
	config
	url     string
	clients errgroup.Group
	started int

	mu      sync.Mutex
	records map[int]*record
}

// feed starts a round's tasks evenly over its length.
func (l *load) feed(ctx context.Context, r round) {
	began := time.Now()
	for i := range r.tasks {
		if sleep(ctx, time.Until(began.Add(r.length*time.Duration(i)/time.Duration(r.tasks)))) != nil {
			return
		}
		first := l.started
		l.started++
		l.clients.Go(func() error { l.obtainTask(ctx, first); return nil })
	}
	_ = sleep(ctx, time.Until(began.Add(r.length)))
}

// obtainTask does jobs until one is acknowledged as a task. The others finished
// inline, or met a fault and had no key with which to try again.
func (l *load) obtainTask(ctx context.Context, number int) {
	ctx, cancel := context.WithTimeout(ctx, l.patience())
	defer cancel()
	for ; ; number += l.tasks {
		r := &record{Job: l.jobs(rand.New(rand.NewPCG(l.seed, uint64(number)+1)), l.lease)}
		r.Job.Number = number
		l.mu.Lock()
		l.records[number] = r
		l.mu.Unlock()
		if perform(ctx, l.url, r); len(r.Client.TaskIDs) > 0 {
			return
		}
		if r.Client.Inline == "" && sleep(ctx, retryPause) != nil {
			r.Client.GaveUp = "no call was acknowledged"
			return
		}
	}
}
