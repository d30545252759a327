package taskstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/telemetry"
	"github.com/mcptasks/mcptasks/signalbus"
)

// A Notifier tells this process when tasks change: at once for the store's own
// commits, on a signal for other processes' commits, and in any case at the next
// poll, which is one read however many watch. It runs goroutines only while
// there is something to watch or publish.
type Notifier struct {
	changes   ChangeReader
	opts      NotifierOptions
	publisher *publisher // nil with no bus

	throttle   telemetry.Throttle
	pollErrors metric.Int64Counter

	mu       sync.Mutex
	topics   map[string]*topic
	monitor  *monitor // nil while topics is empty
	stopping map[*monitor]bool
}

// A ChangeReader is given revisions by task ID, and returns the tasks that have
// another, with nil for each that no longer exists. If the store can lose commits, it
// also returns those for which [Notifier.Knows] is false.
type ChangeReader func(ctx context.Context, known map[string]int64) (map[string]*Task, error)

// NotifierOptions configures a [Notifier].
type NotifierOptions struct {
	// Bus carries signals between processes. Nil leaves it to the poll.
	Bus signalbus.Bus
	// PollInterval is the longest that a change goes unnoticed. Default 1 s.
	PollInterval time.Duration
	// Logger is told of signals that could not be sent, and of polls that failed. Default [slog.Default].
	Logger *slog.Logger
	// MeterProvider counts both. Default: the global one.
	MeterProvider metric.MeterProvider
}

// A topic is what watchers wait on: one task, named by its ID, or else a service's queue or
// events or a limit's places, named by topicOf.
type topic struct {
	latest   *Task // the latest revision that its watchers were given; nil for a queue
	watchers []*watcher
}

type watcher struct{ notify func(*Task) }

// NewNotifier returns the notifier for one store.
func NewNotifier(changes ChangeReader, opts *NotifierOptions) *Notifier {
	n := &Notifier{changes: changes, topics: map[string]*topic{}, stopping: map[*monitor]bool{}}
	if opts != nil {
		n.opts = *opts
	}
	if n.opts.PollInterval <= 0 {
		n.opts.PollInterval = time.Second
	}
	n.pollErrors = telemetry.NewMeter(n.opts.MeterProvider).Counter("mcptasks.store.poll.errors", "{poll}", "Reads of watched tasks' changes that failed.")
	if n.opts.Bus != nil {
		n.publisher = newPublisher(&n.opts)
	}
	return n
}

// Committed is how a store reports each task that it has written.
func (n *Notifier) Committed(t *Task) {
	if t.Revision > 1 { // nobody can be watching a new task
		n.deliver(t.ID, t)
		n.publisher.add(t.ID)
	}
	if t.Queued() {
		n.wake(topicOf("queue", t.Service))
	}
	if !t.EventAt.IsZero() && !t.EventAt.After(t.ReadAt) {
		n.wake(topicOf("events", t.Service))
	}
	if t.LimitKey != "" && t.Finished() {
		n.wake(topicOf("limit", t.LimitKey))
	}
}

func (n *Notifier) wake(name string) {
	n.deliver(name, nil)
	n.publisher.add(name)
}

// Deleted is how a store reports an unfinished task that it has deleted.
func (n *Notifier) Deleted(id string) {
	n.deliver(id, nil)
	n.publisher.add(id)
}

// Watch calls changed with the revisions after t, or nil once t is deleted, until
// stop is called. Revisions may be skipped or repeated, and concurrent calls may
// arrive out of order: see [Task.Supersedes]. changed must not block, and may run before Watch returns.
func (n *Notifier) Watch(t *Task, changed func(*Task)) (stop func()) {
	stop, known := n.watch(t.ID, t, changed)
	if known == nil {
		n.refresh(t.ID) // it may have changed since it was read
	} else if known.Revision > t.Revision {
		changed(known)
	} else {
		n.deliver(t.ID, t) // the earlier watchers may be behind
	}
	return stop
}

// WatchNew is Watch for a task that was just written. It saves a read, and leaves
// a change made since then to the next signal or poll.
func (n *Notifier) WatchNew(t *Task, changed func(*Task)) (stop func()) {
	stop, _ = n.watch(t.ID, t, changed)
	return stop
}

// WatchQueue calls wake whenever the service may have a task to claim, and at
// each poll, until stop is called. wake must not block.
func (n *Notifier) WatchQueue(service string, wake func()) (stop func()) {
	return n.watchFor(topicOf("queue", service), wake)
}

// WatchEvents is WatchQueue for the service's events.
func (n *Notifier) WatchEvents(service string, wake func()) (stop func()) {
	return n.watchFor(topicOf("events", service), wake)
}

// WatchLimit is WatchQueue for the places under a [Task.LimitKey].
func (n *Notifier) WatchLimit(key string, wake func()) (stop func()) {
	return n.watchFor(topicOf("limit", key), wake)
}

func (n *Notifier) watchFor(name string, wake func()) (stop func()) {
	stop, _ = n.watch(name, nil, func(*Task) { wake() })
	return stop
}

func (n *Notifier) refresh(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.topics[name] != nil {
		n.monitor.checkSoon(name)
	}
}

// Flush waits until the signals for past commits have been sent or given up on,
// or ctx ends. If nothing is watched, it also waits until the notifier has closed its
// subscription and stopped reading. A process calls it before it closes the bus and
// the database.
func (n *Notifier) Flush(ctx context.Context) {
	n.publisher.flush(ctx)
	n.mu.Lock()
	stopping := slices.Collect(maps.Keys(n.stopping))
	n.mu.Unlock()
	for _, m := range stopping {
		chans.Await(ctx, m.done)
	}
}

// watch also returns what the topic's earlier watchers know, if it has any.
func (n *Notifier) watch(name string, t *Task, notify func(*Task)) (stop func(), known *Task) {
	w := &watcher{notify}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.monitor == nil {
		n.monitor = startMonitor(n)
	}
	tp := n.topics[name]
	if tp == nil {
		tp = &topic{latest: t}
		n.topics[name] = tp
		n.monitor.subscribe(name, true)
	} else {
		known = tp.latest
	}
	tp.watchers = append(tp.watchers, w)
	return func() { n.unwatch(name, tp, w) }, known
}

func (n *Notifier) unwatch(name string, tp *topic, w *watcher) {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.Index(tp.watchers, w)
	if i < 0 {
		return // stopped already
	}
	// A copy, since deliver reads the old slice without the lock.
	tp.watchers = slices.Concat(tp.watchers[:i], tp.watchers[i+1:])
	if len(tp.watchers) > 0 {
		return
	}
	delete(n.topics, name)
	n.monitor.subscribe(name, false)
	if len(n.topics) == 0 {
		n.monitor.stop()
		n.stopping[n.monitor], n.monitor = true, nil
	}
}

func (n *Notifier) deliver(name string, t *Task) {
	var watchers []*watcher
	n.mu.Lock()
	if tp := n.topics[name]; tp != nil && (t == nil || t.Supersedes(tp.latest)) {
		watchers = tp.watchers
		if t != nil {
			tp.latest = t
		}
	}
	n.mu.Unlock()
	for _, w := range watchers {
		w.notify(t)
	}
}

// check wakes the named queues and delivers what has changed in the named tasks.
func (n *Notifier) check(ctx context.Context, names []string) {
	known, before := make(map[string]int64, len(names)), make(map[string]*Task, len(names))
	var queues []string
	n.mu.Lock()
	for _, name := range names {
		switch tp := n.topics[name]; {
		case tp == nil:
		case tp.latest == nil:
			queues = append(queues, name)
		default:
			known[name], before[name] = tp.latest.Revision, tp.latest
		}
	}
	n.mu.Unlock()

	for _, name := range queues {
		n.deliver(name, nil)
	}
	if len(known) == 0 {
		return
	}
	changed, err := n.changes(ctx, known)
	if err != nil {
		if ctx.Err() != nil {
			return // nothing is watched any more
		}
		if n.throttle.Allow("poll") {
			cmp.Or(n.opts.Logger, slog.Default()).Error("mcptasks: cannot read the changes to watched tasks; the next poll asks again", "error", err)
		}
		n.pollErrors.Add(ctx, 1)
		return
	}
	for id, t := range changed {
		// What was known before the read began had been committed. So a read that gives an
		// earlier revision, or another with the same number, means that commits were lost.
		if was := before[id]; t != nil && was != nil && t.Revision <= was.Revision && !sameRevision(was, t.Revision, t.UpdatedAt) {
			t = new(*t)
			t.WentBack = true
		}
		n.deliver(id, t)
	}
}

// Knows reports whether the task's watchers were last told of the revision with that number
// and time. After a failover, one number can stand for two revisions.
func (n *Notifier) Knows(id string, revision int64, updatedAt time.Time) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	tp := n.topics[id]
	return tp == nil || sameRevision(tp.latest, revision, updatedAt)
}

func sameRevision(t *Task, revision int64, updatedAt time.Time) bool {
	return t.Revision == revision && t.UpdatedAt.Equal(updatedAt)
}

func topicOf(kind, name string) string {
	sum := sha256.Sum256([]byte(name))
	return kind + "_" + hex.EncodeToString(sum[:8])
}
