package runner

import (
	"container/list"
	"context"
	"errors"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A queue holds the stored tasks that wait for a slot on this node. None has a
// goroutine. Runner.mu guards it.
type queue struct {
	tasks    map[string]*waitingTask
	kept     map[string]keptRequest // by task ID
	expected map[string]int         // by task ID: writes under way that may add it

	limits        map[string]*limitQueue // by limit key
	awaitingPlace int                    // in all of them

	// Of the tasks that the claimer has found in the store:
	found      map[toolOwner]int
	declined   map[string]map[string]time.Time // by tool: when each task may be tried again
	lastServed map[string]taskstore.Owner      // by tool
	probation  probation
	behind     bool // the claimer's last look left some in the store
}

type toolOwner struct {
	tool  string
	owner taskstore.Owner
}

func newQueue() queue {
	return queue{
		tasks: map[string]*waitingTask{}, expected: map[string]int{}, limits: map[string]*limitQueue{},
		kept:  map[string]keptRequest{},
		found: map[toolOwner]int{}, lastServed: map[string]taskstore.Owner{}, declined: map[string]map[string]time.Time{},
	}
}

// A waitingTask either has a request on this node, or was found in the store.
type waitingTask struct {
	slotWaiter
	task     *taskstore.Task
	admitted bool // it is a suspect, and has a place on probation
	counted  bool // it is in queue.found

	inLimitQueue *list.Element // nil unless it waits for a place under its limit
	hasPlace     bool

	// Only for one with a request.
	prepare Preparer
	unwatch func()
	timer   *time.Timer // until it is due
}

// reportSlots stands for the tool of a task that outside work has reported on. Finishing
// that does not run the tool, so the tool's concurrency does not hold it up.
var reportSlots = Tool{Name: "\x00report"}

func (r *Runner) newWaitingTask(t *taskstore.Task) *waitingTask {
	w := &waitingTask{task: t, slotWaiter: slotWaiter{tool: t.Tool, owner: t.Owner}}
	if t.Reported {
		w.tool = reportSlots.Name
	}
	w.grant = func() { go r.start(w) }
	return w
}

// Answer stores answers to t's questions. If they are the last that a parked task needs,
// prepare readies its next run, on this node.
func (r *Runner) Answer(ctx context.Context, t *taskstore.Task, answers map[int][]byte, tool Tool, prepare Preparer) error {
	_, err := r.reserve(t.ID, tool, prepare, func(node string) (*taskstore.Task, error) {
		return retryBriefly(ctx, func() (*taskstore.Task, error) {
			return r.Store.Update(ctx, taskstore.OwnedBy(r.Service, t.Owner), t.ID, taskstore.Answer{Answers: answers, ReserveFor: node})
		})
	})
	return err
}

// reserve calls write with the node for which to reserve the task: this one, or none if
// it takes no work. If the task then waits to run, prepare will ready it here.
func (r *Runner) reserve(id string, tool Tool, prepare Preparer, write func(node string) (*taskstore.Task, error)) (t *taskstore.Task, err error) {
	r.mu.Lock()
	if r.phase != running || r.AcceptOnly || prepare == nil {
		r.mu.Unlock()
		return write("")
	}
	r.queue.expected[id]++
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.queue.expected[id]--; r.queue.expected[id] == 0 {
			delete(r.queue.expected, id)
		}
		if t != nil && t.ID == id && (t.Queued() || t.Reserved() && t.Node == r.id) {
			r.addWithRequestLocked(t, tool, prepare)
		} else {
			r.keepRequestLocked(id, tool, prepare, err)
		}
	}()
	return write(r.id)
}

func (r *Runner) addWithRequestLocked(t *taskstore.Task, tool Tool, prepare Preparer) {
	earlier := r.queue.tasks[t.ID]
	switch {
	case r.phase != running:
		chans.Nudge(r.reconcileNow) // which queues it for other nodes
		return
	case earlier == nil:
	case earlier.prepare != nil && earlier.task.Attempt >= t.Attempt:
		return
	default:
		r.removeLocked(earlier)
	}
	w := r.newWaitingTask(t)
	w.prepare, r.queue.tasks[t.ID] = prepare, w
	w.unwatch = r.Store.Notifier().WatchNew(t, func(now *taskstore.Task) {
		if now == nil || now.Finished() || now.Attempt > t.Attempt && now.Node != r.id {
			r.remove(w)
		}
	})
	r.slots.setLimit(tool)
	r.seekSlotLocked(w, t.RunAt.Sub(t.ReadAt))
}

// seekSlotLocked has w wait, after a delay, for a place under its limit and then for a slot.
func (r *Runner) seekSlotLocked(w *waitingTask, delay time.Duration) {
	switch {
	case r.phase != running || r.queue.tasks[w.task.ID] != w:
	case delay > 0:
		w.timer = time.AfterFunc(delay, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.seekSlotLocked(w, 0)
		})
	case w.needsPlace():
		r.seekPlaceLocked(w)
	case !r.slots.enqueue(&w.slotWaiter, false) && !w.hasPlace:
		r.shareLocked(w)
	}
}

func (r *Runner) remove(w *waitingTask) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(w)
}

func (r *Runner) removeLocked(w *waitingTask) {
	if r.queue.tasks[w.task.ID] != w {
		return
	}
	delete(r.queue.tasks, w.task.ID)
	r.slots.dequeue(&w.slotWaiter)
	r.leaveLimitQueueLocked(w, false)
	if w.timer != nil {
		w.timer.Stop()
	}
	key := toolOwner{w.tool, w.owner}
	switch {
	case w.prepare != nil:
		w.unwatch()
	case w.admitted:
		w.admitted = false
		r.leaveProbationLocked()
	case !w.counted:
	case r.queue.found[key] > 1:
		r.queue.found[key]--
	default:
		if delete(r.queue.found, key); r.queue.behind {
			chans.Nudge(r.claimNow)
		}
	}
}

// clearQueue leaves every waiting task to other nodes.
func (r *Runner) clearQueue() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.queue.tasks {
		r.removeLocked(w)
	}
	chans.Nudge(r.reconcileNow)
}

var (
	errDeclined = errors.New("this node cannot run the task")
	errNoSlot   = errors.New("the tool's concurrency is lower than was known")
)

// claimRetry is how soon a claim that failed in the store is tried again.
const claimRetry = time.Second

// start claims and runs a task that has been granted a slot.
func (r *Runner) start(w *waitingTask) {
	r.mu.Lock()
	wanted := r.phase == running && r.queue.tasks[w.task.ID] == w
	if wanted {
		r.claiming.Add(1)
		defer r.claiming.Done()
	}
	r.mu.Unlock()
	if !wanted {
		r.slots.release(w.tool)
		return
	}
	run, work, err := r.claim(w)
	if errors.Is(err, taskstore.ErrNoKey) { // it has been encrypted since it began to wait
		err = errDeclined
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.queue.lastServed[w.task.Tool] = w.owner
		if run.Task().OnProbation {
			run.watchProbation(w.admitted)
			w.admitted = false // the place is now the run's
		}
		go work.Execute(run) // in a new goroutine, since the claim has grown this one's stack
	case r.phase != running || taskstore.Refused(err): // another node has it, or it has ended
	case errors.Is(err, errNoSlot):
		if r.queue.tasks[w.task.ID] == w {
			r.slots.enqueue(&w.slotWaiter, true)
		}
		return
	case errors.Is(err, errDeclined) && w.prepare != nil:
		chans.Nudge(r.reconcileNow) // which queues it for other nodes
	case errors.Is(err, errDeclined):
		r.declineLocked(w.task, r.Lease)
	case w.prepare != nil:
		r.seekSlotLocked(w, claimRetry)
		return
	default:
		r.declineLocked(w.task, claimRetry)
	}
	r.removeLocked(w)
}

// claim readies a task and takes it in the store. If it fails, it has released the slot.
func (r *Runner) claim(w *waitingTask) (*Run, *Work, error) {
	work, err := r.prepare(w)
	if err != nil {
		r.slots.release(w.tool)
		return nil, nil, err
	}
	run := r.newRun(w.task.ID, work.Tool, w.owner, nil)
	if w.task.Reported {
		run.slotOf = reportSlots
	}
	if run.hasSlot = r.slots.confirm(run.slotOf); !run.hasSlot {
		return nil, nil, errNoSlot
	}
	if err := run.claim(w.task); err != nil {
		run.Finish(nil, nil)
		return nil, nil, err
	}
	return run, work, nil
}

func (r *Runner) prepare(w *waitingTask) (*Work, error) {
	ctx, cancel := r.withPrepareTimeout()
	defer cancel()
	parts, err := r.Store.Parts(ctx, w.task, taskstore.CallPart)
	if err != nil {
		return nil, err
	}
	prepare := w.prepare
	if prepare == nil {
		prepare = r.Tools.Prepare
	}
	if work := prepare(ctx, w.task, parts[taskstore.CallPart]); work != nil {
		return work, nil
	}
	return nil, errDeclined
}

func (r *Runner) withPrepareTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.accepting, max(r.Lease, minQueryTimeout))
}
