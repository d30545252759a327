package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxClients bounds the jobs under way, so a slow machine gets a longer run.
const maxClients = 512

// A load is the clients, with their records.
type load struct {
	config
	url     string
	clients errgroup.Group
	started int
	poisons atomic.Int64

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
		if first%tasksPerDeletion == 0 {
			l.clients.Go(func() error { l.sendAndDelete(ctx, firstDeleted+first); return nil })
		}
	}
	_ = sleep(ctx, time.Until(began.Add(r.length)))
}

// obtainTask does jobs until one is acknowledged as a task. The others finished
// inline, or met a fault and had no key with which to try again.
func (l *load) obtainTask(ctx context.Context, number int) {
	ctx, cancel := context.WithTimeout(ctx, l.patience())
	defer cancel()
	for ; ; number += l.tasks {
		r := l.perform(ctx, number, l.jobs(rand.New(rand.NewPCG(l.seed, uint64(number)+1)), l.lease))
		if len(r.Client.TaskIDs) > 0 {
			return
		}
		if r.Client.Inline == "" && sleep(ctx, retryPause) != nil {
			r.Client.GaveUp = "no call was acknowledged"
			return
		}
	}
}

// The jobs that are deleted, and the poison jobs, have numbers that no other job's reaches.
const firstDeleted, firstPoison = 1 << 29, 1 << 30

// tasksPerDeletion is how many of the run's tasks there are for each further one that is deleted.
const tasksPerDeletion = 20

func (l *load) sendAndDelete(ctx context.Context, number int) {
	ctx, cancel := context.WithTimeout(ctx, l.patience())
	defer cancel()
	l.perform(ctx, number, deletedJob(rand.New(rand.NewPCG(l.seed, uint64(number))), l.lease))
}

// sendPoison returns once the task's owner has heard of its end.
func (l *load) sendPoison(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*l.patience())
	defer cancel()
	j := job{Tool: toolPoison, Client: withExtension, Work: 2 * lazyAfter, Keyed: true, Listen: true}
	if r := l.perform(ctx, firstPoison+int(l.poisons.Add(1)), j); len(r.Client.TaskIDs) == 0 {
		r.Client.GaveUp = "no call was acknowledged"
	}
}

func (l *load) perform(ctx context.Context, number int, j job) *record {
	j.Number = number
	r := &record{Job: j}
	l.mu.Lock()
	l.records[number] = r
	l.mu.Unlock()
	perform(ctx, l.url, r)
	return r
}
