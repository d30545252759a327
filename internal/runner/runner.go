// Package runner runs a service's tasks on one node: it holds the node's lease,
// claims queued tasks, recovers dead nodes' tasks, sweeps, and gives each run its
// questions, steps and progress. It treats calls, questions and results as bytes,
// and knows no wire format.
package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Config is a node's settings. All of it is required.
type Config struct {
	Service    string
	Store      taskstore.TaskStore
	Lease      time.Duration
	MaxRunning int
	Logger     *slog.Logger
	Tools      Tools
}

// Tools is the work that a node can do.
type Tools interface {
	// Names lists the tools that the node is known to have.
	Names() []string
	// MayHave is false if Prepare is sure to decline the tool's tasks.
	MayHave(tool string) bool
	// Prepare readies a queued task, or returns nil if the node cannot run it now.
	Prepare(ctx context.Context, t *taskstore.Task, call []byte) *Work
}

// A Tool is what the runner must know of one.
type Tool struct {
	Name        string
	Rerunnable  bool
	Concurrency int // 0 is no limit
}

// Work is a queued task that is ready to run.
type Work struct {
	Tool Tool
	// Execute does the work, and ends with [Run.Finish].
	Execute func(*Run)
}

// Why a node takes no task.
var (
	ErrShutdown   = errors.New("the server is shutting down")
	ErrNotStarted = errors.New("the task runtime has not been started")
)

type phase int

const (
	unstarted phase = iota
	running
	draining
	stopped
)

// A Runner is one node.
type Runner struct {
	Config
	id    string
	scope taskstore.Scope
	slots *slots
	idle  atomic.Int64  // runs in Idle
	queue chan struct{} // wakes the claimer

	// Each ends once, in this order.
	accepting, alive       context.Context
	stopAccepting, stopAll context.CancelFunc
	claimer, keepers       sync.WaitGroup

	transition sync.Mutex // held throughout Start and Shutdown

	mu        sync.Mutex
	phase     phase
	values    context.Context // for runs that start from the store
	runs      map[attempt]*Run
	settling  map[attempt]bool // spoken for, though they have no run
	emptied   chan struct{}    // nudged when a run ends
	peerTools map[string]bool
}

type attempt struct {
	taskID string
	number int
}

// New returns a runner that does nothing until it is started.
func New(c Config) *Runner {
	r := &Runner{
		Config: c, id: taskstore.NewID(), scope: taskstore.AnyOwner(c.Service),
		queue: make(chan struct{}, 1), runs: map[attempt]*Run{}, settling: map[attempt]bool{}, emptied: make(chan struct{}, 1),
	}
	r.slots = newSlots(c.MaxRunning, r.wakeClaimer)
	r.alive, r.stopAll = context.WithCancel(context.Background())
	r.accepting, r.stopAccepting = context.WithCancel(r.alive)
	return r
}

// Start takes the node's lease and begins its work. ctx bounds only that; its
// values reach the runs that start from the store.
func (r *Runner) Start(ctx context.Context) error {
	r.transition.Lock()
	defer r.transition.Unlock()
	if r.currentPhase() != unstarted {
		return errors.New("a runtime starts only once")
	}
	heart := &heartbeat{r: r, beats: make(chan beat, 1), leaseEnds: map[string]time.Time{}}
	if err := heart.renew(ctx); err != nil {
		return fmt.Errorf("registering this node: %w", err)
	}
	r.mu.Lock()
	r.phase, r.values = running, context.WithoutCancel(ctx)
	r.mu.Unlock()

	r.keepers.Go(func() { heart.keepRenewing(r.alive) })
	r.keepers.Go(func() { r.keepRecovering(r.alive, heart.beats) })
	r.keepers.Go(func() { r.keepSweeping(r.accepting) })
	r.claimer.Go(func() { newClaimer(r).keepClaiming(r.accepting) })
	return nil
}

// Ready reports why the node should be sent no new work, if it should not.
func (r *Runner) Ready(ctx context.Context) error {
	switch phase := r.currentPhase(); {
	case phase == unstarted:
		return ErrNotStarted
	case phase > running:
		return ErrShutdown
	}
	ctx, cancel := r.bounded(ctx)
	defer cancel()
	_, err := r.Store.Nodes(ctx, r.scope)
	return err
}

// Load says how many runs have a slot, and how many are blocked on questions.
func (r *Runner) Load() (running, waiting int) {
	free, _ := r.slots.available("")
	return r.MaxRunning - free, int(r.idle.Load())
}

// Accepting ends when Shutdown begins.
func (r *Runner) Accepting() context.Context { return r.accepting }

// Alive ends when Shutdown has dealt with every run.
func (r *Runner) Alive() context.Context { return r.alive }

// AnyNodeHas reports whether a live node had the tool at the last renewal.
func (r *Runner) AnyNodeHas(tool string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peerTools[tool]
}

// How long Shutdown may take past its deadline: to write, and then for the
// handlers that it stopped to return.
const (
	handOverTimeout = 5 * time.Second
	unwindTimeout   = time.Second
)

// Shutdown takes no more work and lets runs finish until ctx ends. Then it queues
// the re-runnable ones for other nodes and fails the rest.
func (r *Runner) Shutdown(ctx context.Context) error {
	r.transition.Lock()
	defer r.transition.Unlock()
	was := r.currentPhase()
	if was == running {
		r.setPhase(draining)
	}
	r.stopAccepting()
	defer r.stopAll()
	if was != running {
		r.setPhase(stopped)
		return nil
	}
	r.awaitRuns(ctx)
	r.setPhase(stopped)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverTimeout)
	defer cancel()
	context.AfterFunc(ctx, r.stopAll)
	err := errors.Join(each(r.currentRuns(), (*Run).interrupt)...)
	unwinding, cancel := context.WithTimeout(ctx, unwindTimeout)
	defer cancel()
	r.awaitRuns(unwinding)

	r.claimer.Wait()
	// A claim or create cut off just now may have left a task here that never ran.
	r.reconcile(ctx)
	r.stopAll()
	r.keepers.Wait()
	// Ending the lease lets other nodes see at once to whatever is left.
	err = errors.Join(err, r.Store.Renew(ctx, taskstore.Node{ID: r.id, Service: r.Service}, 0))
	r.Store.Notifier().Flush(ctx)
	return err
}

func (r *Runner) currentPhase() phase {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.phase
}

func (r *Runner) setPhase(p phase) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.phase = p
}

func (r *Runner) currentRuns() []*Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.runs))
}

func (r *Runner) awaitRuns(ctx context.Context) {
	for {
		r.mu.Lock()
		left := len(r.runs)
		r.mu.Unlock()
		if left == 0 || !chans.Await(ctx, r.emptied) {
			return
		}
	}
}

// enrol records a run before the write that leases its task here, so that
// reconcile never takes the task for a stray.
func (r *Runner) enrol(run *Run, a attempt, latest phase) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.phase == unstarted:
		return ErrNotStarted
	case r.phase > latest:
		return ErrShutdown
	case r.settling[a] || r.runs[a] != nil && r.runs[a] != run:
		return taskstore.ErrConflict
	}
	r.runs[a], run.attempt = run, a
	return nil
}

func (r *Runner) dismiss(run *Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.runs[run.attempt] == run {
		delete(r.runs, run.attempt)
		chans.Nudge(r.emptied)
	}
}

// spoil keeps reconcile away from a run whose last write was given up, in a
// shutdown. Its tool may have run, so its task is recovered as after a crash.
func (r *Runner) spoil(run *Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settling[run.attempt] = true
}

const minQueryTimeout = 2 * time.Second

// bounded is for a query in one of the node's loops, which one dead connection
// would otherwise stop for good.
func (r *Runner) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(r.Lease/2, minQueryTimeout))
}

func (r *Runner) list(ctx context.Context, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	ctx, cancel := r.bounded(ctx)
	defer cancel()
	return r.Store.List(ctx, r.scope, q, limit)
}

func (r *Runner) wakeClaimer() { chans.Nudge(r.queue) }
