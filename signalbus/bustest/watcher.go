package bustest

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/signalbus"
)

// patience is how long the suite waits for something that must happen.
const patience = 45 * time.Second

// A Watcher is a subscription that remembers which topics were woken. Use it in a
// bus's own tests of faults that the suite cannot cause, such as a failover.
type Watcher struct {
	signalbus.Subscription
	t         testing.TB
	changed   chan struct{}
	closeOnce sync.Once

	mu    sync.Mutex
	woken map[string]bool
}

// Watch subscribes to bus until the test ends. It adds the topics and waits for
// that to take effect.
func Watch(t testing.TB, bus signalbus.Bus, topics ...string) *Watcher {
	t.Helper()
	return watch(t, bus, func(string) {}, topics...)
}

func watch(t testing.TB, bus signalbus.Bus, onWake func(string), topics ...string) *Watcher {
	t.Helper()
	w := &Watcher{t: t, changed: make(chan struct{}, 1), woken: map[string]bool{}}
	w.Subscription = bus.Subscribe(func(topic string) {
		onWake(topic)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.woken[topic] = true
		chans.Nudge(w.changed)
	})
	t.Cleanup(w.Close)
	w.Add(topics...)
	w.Expect(topics...)
	return w
}

// Close closes the subscription, unless that has been done.
func (w *Watcher) Close() { w.closeOnce.Do(w.Subscription.Close) }

// Expect waits until each topic has been woken, and forgets those wakes.
func (w *Watcher) Expect(topics ...string) {
	w.t.Helper()
	if topic := w.firstNotWoken(patience, topics); topic != "" {
		w.t.Fatalf("topic %q was not woken in %v", topic, patience)
	}
}

// ExpectDelivery waits until one Publish on bus has woken all the topics. It
// tries again while the bus recovers from a fault.
func (w *Watcher) ExpectDelivery(bus signalbus.Bus, topics ...string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var err error
	for wait := 100 * time.Millisecond; ctx.Err() == nil; wait = min(2*wait, 2*time.Second) {
		w.forget()
		err = bus.Publish(ctx, topics...)
		if w.firstNotWoken(wait, topics) == "" && err == nil {
			w.forget()
			return
		}
	}
	w.t.Fatalf("no signal got through in %v; the last Publish returned %v", patience, err)
}

// firstNotWoken waits for a wake of each topic, and forgets it. It returns the first
// topic that was not woken in time, or "".
func (w *Watcher) firstNotWoken(wait time.Duration, topics []string) string {
	timeout := time.After(wait)
	for _, topic := range topics {
		for !w.take(topic) {
			select {
			case <-w.changed:
			case <-timeout:
				return topic
			}
		}
	}
	return ""
}

// take reports whether topic was woken, and forgets that it was.
func (w *Watcher) take(topic string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.woken, topic)
	return w.woken[topic]
}

func (w *Watcher) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.woken)
}

// Topics returns n different topics that start with prefix.
func Topics(prefix string, n int) []string {
	topics := make([]string, n)
	for i := range topics {
		topics[i] = prefix + strconv.Itoa(i)
	}
	return topics
}

// expectSignal publishes the topics once, and waits for each watcher's wakes.
func expectSignal(t testing.TB, bus signalbus.Bus, topics []string, watchers ...*Watcher) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := bus.Publish(ctx, topics...); err != nil {
		t.Fatalf("Publish: %v", err)
	}
	for _, w := range watchers {
		w.Expect(topics...)
	}
}
