// Package storetest checks that a [taskstore.TaskStore] keeps its contract.
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, newStore(t), nil)
//	}
//
// Each check works in services of its own, so the store need not be empty, but
// it should be a throwaway: the checks leave tasks behind.
//
// A check that fails says what the store must do. Four duties cannot be checked from
// outside, and are left to a store's own tests:
//
//   - A write is durable before it returns.
//   - A task and its parts are written together or not at all, even in a crash.
//   - An error for which [taskstore.Refused] is true means that nothing was written.
//   - A query's cost does not grow with the tasks that it leaves out, such as those
//     that have finished or are queued for later.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Options configures the checks.
type Options struct {
	// Peer is a second store on the same data, as another process would open.
	// Races and notifications are then checked between the two. A short poll
	// interval makes that quick. Default: the store itself.
	Peer taskstore.TaskStore
}

// Run runs every check as a subtest of t. It skips those of [taskstore.Limiter] and
// [taskstore.NodeHistorian] for a store that is not one.
func Run(t *testing.T, store taskstore.TaskStore, opts *Options) {
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			if err := c.runOn(t.Context(), store, opts); errors.Is(err, errNotOffered) {
				t.Skip(errNotOffered)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

// Check is [Run] outside a test. Its error names each check that failed.
func Check(ctx context.Context, store taskstore.TaskStore, opts *Options) error {
	var failures []error
	for _, c := range checks {
		if err := c.runOn(ctx, store, opts); err != nil && !errors.Is(err, errNotOffered) {
			failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
		}
	}
	return errors.Join(failures...)
}

type check struct {
	name string
	run  func(*suite)
	duty string // what a store must do to pass, for the message of a failure
}

var checks = []check{
	{"Create", checkCreate, "commit the Write that Admit returns, parts included, and return the stored task for a repeated ID"},
	{"Changes", checkChanges, "commit the Write that Apply returns if it has a new revision, and keep every field, as EncodeHeader does"},
	{"Payloads", checkPayloads, "keep parts and outcomes byte for byte, and tell an empty part from a missing one"},
	{"Scopes", checkScopes, "treat a task outside the Scope as though it did not exist"},
	{"Owners", checkOwners, "compare owners byte for byte"},
	{"BadInput", checkBadInput, "call Validate, ValidateNames and ValidID before a value reaches the database"},
	{"Quota", checkQuota, "count the owner's unfinished tasks for Admit, in one step with the insert"},
	{"IdempotencyKeys", checkKeys, "keep a key unique for each service and owner, even in a race"},
	{"Retention", checkRetention, "hide a task past its retention from all but Expired, and free its key"},
	{"Delete", checkDelete, "delete a task with its parts and its key"},
	{"Newest", checkNewest, "serve the query Newest"},
	{"NewestOfOwner", checkNewestOfOwner, "serve the query Newest across an owner's services"},
	{"Active", checkActive, "serve the query Active"},
	{"Oldest", checkOldest, "serve the query Oldest, in its order"},
	{"Finished", checkFinished, "serve the query Finished, in its order"},
	{"EndedNodes", checkEndedNodes, "give the nodes whose leases have ended, with their times"},
	{"Queued", checkQueued, "serve the query Queued, in its order"},
	{"Delayed", checkDelayed, "list a task as Queued from its RunAt on, and not before"},
	{"Scheduled", checkScheduled, "list a task as Delayed, earliest first, until its RunAt"},
	{"Signals", checkSignals, "keep a task's waits and signals, and commit a signal's part with it"},
	{"Timeouts", checkTimeouts, "give Apply the store's time, and let only one of a signal and its timeout win"},
	{"Suspended", checkSuspended, "list a suspended task as Delayed, and as Queued once a signal brings its RunAt forward"},
	{"Output", checkOutput, "keep chunks of output, as parts, after their task finishes"},
	{"Events", checkEvents, "pass the Scope to Apply as it is, and commit a write to a finished task without touching its outcome"},
	{"EventsDue", checkEventsDue, "serve the query EventsDue, in its order"},
	{"EventRetention", checkEventRetention, "go by ExpiresAt, which the delivery of events changes even in a finished task"},
	{"HookRecord", checkHookRecord, "keep a HookRecord as it would any node"},
	{"Limiter", checkLimiter, "keep a task's place under its limit until it finishes or is deleted"},
	{"RacingPlaces", checkRacingPlaces, "give out exactly as many places as the limit, even in a race"},
	{"Reserved", checkReserved, "list a reserved task as Leased and Abandoned, and never as Queued"},
	{"Nodes", checkNodes, "keep nodes' leases by the store's clock, and serve the queries Leased and Abandoned"},
	{"Watch", checkWatch, "call the Notifier's Committed and Deleted, and give it a ChangeReader"},
	{"WatchQueue", checkWatchQueue, "call the Notifier's Committed for new tasks too"},
	{"RacingClaims", checkRacingClaims, "commit only if the stored revision is still the one that Apply was given"},
	{"Linearizable", checkLinearizable, "make each call take effect at one instant, and decide again after losing a race"},
}

// checkTimeout bounds one check. Only a faulty store comes near it.
const checkTimeout = 2 * time.Minute

// A failure ends a check, by a panic on the check's own goroutine.
type failure struct{ error }

func (c check) runOn(ctx context.Context, store taskstore.TaskStore, opts *Options) (err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	s := &suite{ctx: ctx, store: store, peer: store, service: "storetest-" + taskstore.NewID()}
	if opts != nil && opts.Peer != nil {
		s.peer = opts.Peer
	}
	s.alice, s.bob = s.user("alice"), s.user("bob")
	s.all, s.mine = taskstore.AnyOwner(s.service), taskstore.OwnedBy(s.service, s.alice)
	defer func() {
		if p := recover(); p != nil {
			f, ok := p.(failure)
			if !ok {
				panic(p)
			}
			err = fmt.Errorf("%w\nA store must %s", f.error, c.duty)
		}
	}()
	c.run(s)
	return nil
}

// A suite is one check's view of the store.
type suite struct {
	ctx         context.Context
	store, peer taskstore.TaskStore
	service     string
	alice, bob  taskstore.Owner
	all, mine   taskstore.Scope // the service's tasks, and alice's
}

type (
	task   = taskstore.Task
	option = func(*taskstore.NewTask)
)

func (s *suite) failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// expect fails unless err is want, which may be nil.
func (s *suite) expect(what string, err, want error) {
	if !errors.Is(err, want) {
		s.failf("%s: got error %v, want %v", what, err, want)
	}
}

func equal[T any](s *suite, what string, got, want T) {
	// A keyring sets Keys and Sealed, and drops Answered, which is only a copy of a part.
	diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(taskstore.Owner{}), cmpopts.IgnoreFields(task{}, "ReadAt", "Keys", "Sealed", "Answered"))
	if diff != "" {
		s.failf("%s (-want +got):\n%s", what, diff)
	}
}

// eventually polls until holds is true. It is for what depends on the store's clock, and so
// has no notification to wait for.
func (s *suite) eventually(what string, holds func() bool) {
	for !holds() {
		select {
		case <-s.ctx.Done():
			s.failf("gave up waiting until %s", what)
		case <-time.After(time.Millisecond):
		}
	}
}

// maxWriteLag is how far the time of a write may be behind the store's clock, with room for rounding.
const maxWriteLag = 55 * time.Millisecond

// awaitTimeAfter waits until every read and write has a time after instant. It reads the store's
// clock through t.
func (s *suite) awaitTimeAfter(t *task, instant time.Time) {
	s.eventually("the store's clock moves on", func() bool { return s.get(t).ReadAt.After(instant.Add(maxWriteLag)) })
}

// either alternates between the store and its peer.
func (s *suite) either(i int) taskstore.TaskStore {
	return [...]taskstore.TaskStore{s.store, s.peer}[i%2]
}

func (s *suite) user(id string) taskstore.Owner {
	o, err := taskstore.User(id)
	s.expect("User", err, nil)
	return o
}

// newTask describes a task that, unless the options say otherwise, is alice's and runs on node a.
func (s *suite) newTask(options ...option) taskstore.NewTask {
	n := taskstore.NewTask{
		ID: taskstore.NewID(), Service: s.service, Owner: s.alice, Tool: "tool", Call: []byte("call"), Node: s.node("a"),
		Retention: time.Hour, MaxAge: 24 * time.Hour, MaxUnfinished: 1000,
	}
	for _, set := range options {
		set(&n)
	}
	return n
}

func (s *suite) node(name string) string { return s.service + "-" + name }

func queued(n *taskstore.NewTask) { n.Node = "" }

func reserved(n *taskstore.NewTask) { n.Reserved = true }

func keptBriefly(n *taskstore.NewTask) { n.Retention = time.Millisecond }

func fromNewerCode(n *taskstore.NewTask) {
	n.UnknownFields = `"later":{"n":9007199254740995},"latest":["é"]`
}

func ownedBy(o taskstore.Owner) option { return func(n *taskstore.NewTask) { n.Owner = o } }

func keyed(key string) option { return func(n *taskstore.NewTask) { n.Key = key } }

// inOtherService differs only by a trailing space, which some collations ignore.
func inOtherService(n *taskstore.NewTask) { n.Service += " " }

func (s *suite) create(options ...option) *task {
	t, err := s.store.Create(s.ctx, s.newTask(options...))
	s.expect("Create", err, nil)
	return t
}

func scopeOf(t *task) taskstore.Scope { return taskstore.OwnedBy(t.Service, t.Owner) }

func (s *suite) update(t *task, c taskstore.Change) *task { return s.updateIn(scopeOf(t), t, c) }

func (s *suite) updateIn(scope taskstore.Scope, t *task, c taskstore.Change) *task {
	next, err := s.store.Update(s.ctx, scope, t.ID, c)
	s.expect(fmt.Sprintf("Update with %T", c), err, nil)
	return next
}

// get, parts and list read through the peer, which must see every returned write.
func (s *suite) get(t *task) *task {
	read, err := s.peer.Get(s.ctx, scopeOf(t), t.ID)
	s.expect("Get", err, nil)
	return read
}

func (s *suite) parts(t *task, names ...string) map[string][]byte {
	parts, err := s.peer.Parts(s.ctx, t, names...)
	s.expect("Parts", err, nil)
	return parts
}

func (s *suite) list(scope taskstore.Scope, q taskstore.Query, limit int) []*task {
	tasks, err := s.peer.List(s.ctx, scope, q, limit)
	s.expect(fmt.Sprintf("List of %T", q), err, nil)
	return tasks
}

func (s *suite) unfinished(o taskstore.Owner) int {
	n, err := s.peer.Unfinished(s.ctx, s.service, o)
	s.expect("Unfinished", err, nil)
	return n
}

func (s *suite) delete(scope taskstore.Scope, ids ...string) int {
	n, err := s.store.Delete(s.ctx, scope, ids...)
	s.expect("Delete", err, nil)
	return n
}
