package taskstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/signalbus"
)

// subscribeDelay batches subscriptions, and spares the bus those of tasks that
// end sooner. Nothing is missed meanwhile: a new subscription wakes its topic.
const subscribeDelay = 10 * time.Millisecond

// A monitor finds other processes' commits for a Notifier, by polling and by
// listening on the bus. The Notifier's lock guards its maps.
type monitor struct {
	n    *Notifier
	stop context.CancelFunc
	done chan struct{} // closed once its goroutines have returned

	toCheck     map[string]bool // topics to check before the next poll
	haveToCheck chan struct{}

	pending     map[string]bool // topics to add to the subscription (true) or remove
	havePending chan struct{}
}

func startMonitor(n *Notifier) *monitor {
	ctx, stop := context.WithCancel(context.Background())
	m := &monitor{
		n: n, stop: stop, done: make(chan struct{}),
		toCheck: map[string]bool{}, haveToCheck: make(chan struct{}, 1),
		pending: map[string]bool{}, havePending: make(chan struct{}, 1),
	}
	// Each has its own goroutine, so that a long poll never delays a signal.
	var others sync.WaitGroup
	others.Go(func() { m.checkOnRequest(ctx) })
	if n.opts.Bus != nil {
		others.Go(func() { m.listen(ctx, n.opts.Bus) })
	}
	go func() {
		m.poll(ctx)
		others.Wait()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.stopping, m)
		close(m.done)
	}()
	return m
}

func (m *monitor) checkSoon(name string) {
	m.toCheck[name] = true
	chans.Nudge(m.haveToCheck)
}

func (m *monitor) subscribe(name string, wanted bool) {
	if m.n.opts.Bus == nil {
		return
	}
	if _, opposite := m.pending[name]; opposite { // not yet sent to the bus, so the two cancel out
		delete(m.pending, name)
		if wanted {
			m.checkSoon(name) // still subscribed, but signals in between were dropped
		}
		return
	}
	m.pending[name] = wanted
	chans.Nudge(m.havePending)
}

func (m *monitor) poll(ctx context.Context) {
	ticker := time.NewTicker(m.n.opts.PollInterval)
	defer ticker.Stop()
	for chans.Await(ctx, ticker.C) {
		m.n.mu.Lock()
		names := slices.Collect(maps.Keys(m.n.topics))
		m.n.mu.Unlock()
		m.n.check(ctx, names)
	}
}

func (m *monitor) checkOnRequest(ctx context.Context) {
	for chans.Await(ctx, m.haveToCheck) {
		m.n.check(ctx, slices.Collect(maps.Keys(m.take(&m.toCheck))))
	}
}

func (m *monitor) listen(ctx context.Context, bus signalbus.Bus) {
	var subscription signalbus.Subscription // made late, since it may cost a connection
	for chans.Await(ctx, m.havePending) && chans.Sleep(ctx, subscribeDelay) {
		var add, remove []string
		for name, wanted := range m.take(&m.pending) {
			if wanted {
				add = append(add, name)
			} else {
				remove = append(remove, name)
			}
		}
		if len(add) > 0 {
			if subscription == nil {
				subscription = bus.Subscribe(m.n.refresh)
				defer subscription.Close()
			}
			subscription.Add(add...)
		}
		if len(remove) > 0 {
			subscription.Remove(remove...)
		}
	}
}

func (m *monitor) take(set *map[string]bool) map[string]bool {
	m.n.mu.Lock()
	defer m.n.mu.Unlock()
	taken := *set
	*set = map[string]bool{}
	return taken
}
