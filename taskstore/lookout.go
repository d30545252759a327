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

// A lookout finds other processes' commits for a Notifier, whose lock guards it.
type lookout struct {
	n    *Notifier
	stop context.CancelFunc
	done chan struct{} // closed once its goroutines have returned

	suspects     map[string]bool // topics to look at now
	haveSuspects chan struct{}

	pending     map[string]bool // topics to add to the subscription (true) or remove
	havePending chan struct{}
}

func startLookout(n *Notifier) *lookout {
	ctx, stop := context.WithCancel(context.Background())
	l := &lookout{
		n: n, stop: stop, done: make(chan struct{}),
		suspects: map[string]bool{}, haveSuspects: make(chan struct{}, 1),
		pending: map[string]bool{}, havePending: make(chan struct{}, 1),
	}
	// Apart, so that a long poll never delays a signal.
	var others sync.WaitGroup
	others.Go(func() { l.checkSuspects(ctx) })
	if n.opts.Bus != nil {
		others.Go(func() { l.listen(ctx, n.opts.Bus) })
	}
	go func() {
		l.poll(ctx)
		others.Wait()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.stopping, l)
		close(l.done)
	}()
	return l
}

func (l *lookout) suspect(name string) {
	l.suspects[name] = true
	chans.Nudge(l.haveSuspects)
}

func (l *lookout) subscribe(name string, wanted bool) {
	if l.n.opts.Bus == nil {
		return
	}
	if _, undone := l.pending[name]; undone {
		delete(l.pending, name)
		if wanted {
			l.suspect(name) // still subscribed, but signals in between were dropped
		}
		return
	}
	l.pending[name] = wanted
	chans.Nudge(l.havePending)
}

func (l *lookout) poll(ctx context.Context) {
	ticker := time.NewTicker(l.n.opts.PollInterval)
	defer ticker.Stop()
	for chans.Await(ctx, ticker.C) {
		l.n.mu.Lock()
		names := slices.Collect(maps.Keys(l.n.topics))
		l.n.mu.Unlock()
		l.n.look(ctx, names)
	}
}

func (l *lookout) checkSuspects(ctx context.Context) {
	for chans.Await(ctx, l.haveSuspects) {
		l.n.look(ctx, slices.Collect(maps.Keys(l.take(&l.suspects))))
	}
}

func (l *lookout) listen(ctx context.Context, bus signalbus.Bus) {
	var subscription signalbus.Subscription // made late, since it may cost a connection
	for chans.Await(ctx, l.havePending) && chans.Await(ctx, time.After(subscribeDelay)) {
		var add, remove []string
		for name, wanted := range l.take(&l.pending) {
			if wanted {
				add = append(add, name)
			} else {
				remove = append(remove, name)
			}
		}
		if len(add) > 0 {
			if subscription == nil {
				subscription = bus.Subscribe(l.n.refresh)
				defer subscription.Close()
			}
			subscription.Add(add...)
		}
		if len(remove) > 0 {
			subscription.Remove(remove...)
		}
	}
}

func (l *lookout) take(set *map[string]bool) map[string]bool {
	l.n.mu.Lock()
	defer l.n.mu.Unlock()
	taken := *set
	*set = map[string]bool{}
	return taken
}
