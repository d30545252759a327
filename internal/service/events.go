package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/telemetry"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An Event is one that a task has raised. taskstore/event.go says how they are recorded.
type Event struct {
	Number    int
	Task      *taskstore.Task // as it is now, with its outcome
	Caller    execute.Caller
	Arguments json.RawMessage
}

// A Hook takes an event. If it fails, it is given the same again.
type Hook func(context.Context, *Event) error

// deliveriesAtOnce bounds the calls of the hook on one node.
const deliveriesAtOnce = 64

var eventBackoff = backoff.Policy{First: time.Second, Max: 5 * time.Minute}

// A deliverer gives a service's events to this node's hook. Nodes take turns at a task's
// events, each for a time, so they come in order and one at a time.
type deliverer struct {
	*Service
	hook      Hook
	delivered metric.Int64Counter
	wake      chan struct{}
	grace     context.Context // ends at the deadline of a shutdown
	endGrace  context.CancelCauseFunc

	mu   sync.Mutex
	busy map[string]bool // by task ID
	all  sync.WaitGroup
}

func (s *Service) newDeliverer(hook Hook) *deliverer {
	counter := telemetry.NewMeter(s.x.MeterProvider).Counter("mcptasks.events", "{call}", "Calls of the event hook, by outcome.")
	d := &deliverer{Service: s, hook: hook, delivered: counter, wake: make(chan struct{}, 1), busy: map[string]bool{}}
	d.grace, d.endGrace = context.WithCancelCause(context.Background())
	return d
}

// keepDelivering takes events until the node begins to shut down, and returns once its calls
// of the hook are over.
func (d *deliverer) keepDelivering() {
	defer d.all.Wait()
	ctx := d.Node().Accepting()
	defer d.store.Notifier().WatchEvents(d.name, func() { chans.Nudge(d.wake) })()
	chans.Nudge(d.wake)
	locked := 0 // tasks whose key this node lacks stay due, so a page reaches past them
	for recorded := time.Now(); chans.Await(ctx, d.wake); {
		looking, cancel := context.WithTimeout(ctx, max(d.x.Lease, 2*time.Second))
		if time.Since(recorded) > time.Hour && d.recordHook(looking) == nil {
			recorded = time.Now()
		}
		due, err := d.store.List(looking, taskstore.AnyOwner(d.name), taskstore.EventsDue{}, 2*deliveriesAtOnce+locked)
		if cancel(); err != nil {
			continue // it is in the log, and the next poll asks again
		}
		readable := slices.DeleteFunc(due, func(t *taskstore.Task) bool { return t.Locked })
		if len(due)-len(readable) > locked {
			d.Node().LogMissingKey()
			chans.Nudge(d.wake)
		}
		locked = len(due) - len(readable)
		d.begin(readable)
	}
}

func (d *deliverer) begin(due []*taskstore.Task) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range due {
		if d.busy[t.ID] || len(d.busy) == deliveriesAtOnce {
			continue
		}
		d.busy[t.ID] = true
		d.all.Go(func() {
			taken := d.deliver(t.ID)
			d.mu.Lock()
			defer d.mu.Unlock()
			if delete(d.busy, t.ID); taken {
				chans.Nudge(d.wake) // the task may have another, and others may have waited for room
			}
		})
	}
}

// deliver gives the hook a task's next event, unless another node has taken it. If anything
// goes wrong in the store, the event comes due again when this node's time is up.
func (d *deliverer) deliver(id string) (taken bool) {
	scope, timeout := taskstore.AnyOwner(d.name), max(d.x.Lease, minHookTimeout)
	ctx, cancel := context.WithTimeout(d.grace, timeout)
	defer cancel()
	// If this write were cut off it might still commit, and the event would then wait for this
	// node's time to run out.
	taking, stopTaking := forLastWrite(ctx)
	defer stopTaking()
	t, err := d.store.Update(taking, scope, id, taskstore.TakeEvent{For: timeout + timeout/4})
	if err != nil {
		return false
	}
	settle := taskstore.SettleEvent{Number: t.EventsDelivered + 1}
	outcome := "delivered"
	if err := d.call(ctx, t, settle.Number); err != nil {
		outcome, settle.RetryIn = "failed", eventBackoff.Jittered(t.EventFailures)
		if d.grace.Err() == nil && d.store.throttle.Allow("hook") {
			d.x.Logger.Error("mcptasks: an event was not delivered, and will be tried again; this is logged at most once a minute", "task", id, "error", err)
		}
	}
	d.delivered.Add(ctx, 1, telemetry.ToolLabels(d.name, t.Tool, attribute.String("outcome", outcome)))

	settling, stopSettling := forLastWrite(ctx)
	defer stopSettling()
	_, _ = runner.RetryStore(settling, func() (*taskstore.Task, error) { return d.store.Update(settling, scope, id, settle) })
	return true
}

// lastWriteTime is how long a write about an event may go on after the hook's time is up, or
// after a shutdown's deadline.
const lastWriteTime = time.Second

// forLastWrite returns a context that ends lastWriteTime after ctx does or, if ctx has ended
// already, that long from now.
func forLastWrite(ctx context.Context) (context.Context, context.CancelFunc) {
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(lastWriteTime, cancel) })
	return writing, func() { stop(); cancel() }
}

// minHookTimeout is the least time that the hook gets. By default it gets a lease.
const minHookTimeout = 5 * time.Second

var errHookExited = errors.New("the hook ended its goroutine with runtime.Goexit")

func (d *deliverer) call(ctx context.Context, t *taskstore.Task, number int) error {
	room := &budget.Hold{Stage: d.x.Budget.Events, Owner: t.Owner}
	defer room.Release()
	t, err := d.Of(t.Owner).WithOutcomeIn(ctx, room, t)
	if err != nil {
		return err
	}
	parts, err := d.store.Parts(ctx, t, taskstore.CallPart)
	if err != nil {
		return err
	}
	room.Charge(len(t.Outcome) + len(parts[taskstore.CallPart]))
	call, err := record.DecodeCall(parts[taskstore.CallPart])
	if err != nil {
		return err
	}
	// The hook has its own goroutine, so that one which ignores its context holds up neither other
	// events nor a shutdown.
	returned := make(chan error, 1)
	go func() {
		err := errHookExited
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("the hook panicked: %v\n%s", p, debug.Stack())
			}
			returned <- err
		}()
		err = d.hook(ctx, &Event{Number: number, Task: t, Caller: execute.CallerOf(t, call), Arguments: call.Arguments})
	}()
	select {
	case err := <-returned:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the hook did not return in time: %w", ctx.Err())
	}
}
