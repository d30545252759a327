package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/telemetry"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Config is a node's settings.
type Config struct {
	Service    string
	Store      taskstore.TaskStore
	Lease      time.Duration
	MaxRunning int
	Logger     *slog.Logger
	Tools      Tools

	// Portable says that a run does as well without its request. So a task that waits
	// for a slot here is queued for any node, and is not reserved for this one.
	Portable bool
	// AcceptOnly has the node queue every task for others, and run none.
	AcceptOnly bool
	// Limiter is the store's, if it has one. Without it, no task with a limit is run.
	Limiter taskstore.Limiter
}

// Tools is the work that a node can do.
type Tools interface {
	// Names lists the tools that the node is known to have, and [AnyTool] if it may have others.
	Names() []string
	// MayHave is false if Prepare is sure to decline the tool's tasks.
	MayHave(tool string) bool
	// Prepare is the [Preparer] of tasks that have no request on this node.
	Prepare(ctx context.Context, t *taskstore.Task, call []byte) *Work
}

// AnyTool is listed among the tools of a node that builds its servers on demand.
const AnyTool = "*"

// A Preparer readies a stored task to run, or returns nil if the node cannot run it now.
type Preparer func(ctx context.Context, t *taskstore.Task, call []byte) *Work

// A Tool is what the runner must know of one.
type Tool struct {
	Name        string
	Rerunnable  bool
	Suspends    bool // a long wait may end its run, to be replayed afterwards
	Concurrency int  // 0 is no limit
}

// Work is a stored task that is ready to run.
type Work struct {
	Tool Tool
	// Execute does the work, and ends with [Run.Finish].
	Execute func(*Run)
}

type phase int

const (
	unstarted phase = iota
	running
	draining
	stopped
)

// A Runner is one node. Its loops go on after a fault of the store, and try again at their
// next turn. Config.Store is what logs and counts each fault.
type Runner struct {
	Config
	id       string
	scope    taskstore.Scope
	slots    *slots
	parts    partCache
	throttle telemetry.Throttle
	idle     atomic.Int64 // runs that are waiting

	claimNow, reconcileNow chan struct{} // each wakes its loop

	// Each ends once, in this order: when Shutdown begins, at its deadline, and when it is done.
	accepting, grace, alive          context.Context
	stopAccepting, endGrace, stopAll context.CancelFunc

	claiming, loops sync.WaitGroup
	leasing         chans.Mutex // held by Ready while it renews the lease
	transition      chans.Mutex // held throughout Start and Shutdown

	mu                sync.Mutex
	phase             phase
	runs              map[attempt]*Run
	releasing         map[attempt]bool      // reconcile is letting go of them, so no run may take them up
	unconfirmed       map[attempt]time.Time // the write that would have begun them seemed to fail
	renewing, renewed time.Time             // the first and last of the latest unbroken series of renewals
	unleased          error                 // why the node has yet to get its first lease
	runEnded          chan struct{}
	queue             queue
	peerTools         map[string]bool
}

type attempt struct {
	taskID string
	number int
}

// New returns a runner that does nothing until it is started.
func New(c Config) *Runner {
	r := &Runner{
		Config: c, id: taskstore.NewID(), scope: taskstore.AnyOwner(c.Service), slots: newSlots(c.MaxRunning), queue: newQueue(),
		claimNow: make(chan struct{}, 1), reconcileNow: make(chan struct{}, 1), runEnded: make(chan struct{}, 1),
		runs: map[attempt]*Run{}, releasing: map[attempt]bool{}, unconfirmed: map[attempt]time.Time{},
	}
	r.alive, r.stopAll = context.WithCancel(context.Background())
	r.grace, r.endGrace = context.WithCancel(r.alive)
	r.accepting, r.stopAccepting = context.WithCancel(r.alive)
	return r
}

// Start takes the node's lease and begins its work. ctx bounds only that.
func (r *Runner) Start(ctx context.Context) error {
	r.transition.LockWithoutCancel()
	defer r.transition.Unlock()
	if r.currentPhase() != unstarted {
		return errors.New("a runtime starts only once")
	}
	lease := &leaseKeeper{r: r, renewals: make(chan renewal, 1), overdue: map[string]time.Time{}}
	err := lease.renew(ctx)
	// On a full disk it starts all the same, since its sweep is what makes room.
	if fault, ok := errors.AsType[*StoreError](err); err != nil && (!ok || fault.Kind() != diskFull) {
		return fmt.Errorf("registering this node: %w", err)
	}
	r.mu.Lock()
	r.phase, r.unleased = running, err
	r.mu.Unlock()
	r.loops.Go(func() { lease.keepRenewing(r.alive, err == nil) })
	r.loops.Go(func() { r.keepRecovering(r.alive, lease.renewals) })
	r.loops.Go(func() { r.keepSweeping(r.accepting) })
	if !r.AcceptOnly {
		r.claiming.Go(func() { r.keepClaiming(r.accepting) })
	}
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
	ctx, cancel := r.withQueryTimeout(ctx)
	defer cancel()
	// A renewal shows that the store takes writes. It must not follow the one that ends the lease.
	if err := r.leasing.Lock(ctx); err != nil {
		return err
	}
	defer r.leasing.Unlock()
	if r.currentPhase() > running {
		return ErrShutdown
	}
	return r.renewLease(ctx)
}

func (r *Runner) renewLease(ctx context.Context) error {
	node := taskstore.Node{ID: r.id, Service: r.Service}
	if !r.AcceptOnly {
		node.Tools = r.Tools.Names()
	}
	if err := r.Store.Renew(ctx, node, r.Lease); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unleased = nil
	return nil
}

// Load says how many runs have a slot, and how many wait for an answer or a time.
func (r *Runner) Load() (running, waiting int) { return r.slots.inUse(), int(r.idle.Load()) }

// Accepting ends when Shutdown begins.
func (r *Runner) Accepting() context.Context { return r.accepting }

// Alive ends when Shutdown has dealt with every run.
func (r *Runner) Alive() context.Context { return r.alive }

// AnyNodeHas reports whether a live node might have had the tool at the last renewal.
func (r *Runner) AnyNodeHas(tool string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peerTools[tool] || r.peerTools[AnyTool]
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

// register records a run before the write that gives its task to this node, so that
// reconcile never takes the task for one with no run. It refuses after the latest phase.
func (r *Runner) register(run *Run, a attempt, latest phase) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.phase == unstarted:
		return ErrNotStarted
	case r.phase > latest:
		return ErrShutdown
	case r.unleased != nil: // other nodes would take the run for a dead node's
		return r.unleased
	case r.releasing[a] || r.runs[a] != nil && r.runs[a] != run:
		return taskstore.ErrConflict
	}
	r.runs[a], run.attempt = run, a
	return nil
}

func (r *Runner) unregister(run *Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.runs[run.attempt] == run {
		delete(r.runs, run.attempt)
		chans.Nudge(r.runEnded)
	}
}

const minQueryTimeout = 2 * time.Second

// withQueryTimeout is for a query in one of the node's loops, which one dead connection
// would otherwise stop for good.
func (r *Runner) withQueryTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(r.Lease/2, minQueryTimeout))
}

// update makes a change for one of the node's loops, to which a refusal is no error: the
// task has moved on.
func (r *Runner) update(ctx context.Context, id string, c taskstore.Change) error {
	ctx, cancel := r.withQueryTimeout(ctx)
	defer cancel()
	if _, err := r.Store.Update(ctx, r.scope, id, c); !taskstore.Refused(err) {
		return err
	}
	return nil
}

func (r *Runner) list(ctx context.Context, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	ctx, cancel := r.withQueryTimeout(ctx)
	defer cancel()
	return r.Store.List(ctx, r.scope, q, limit)
}
