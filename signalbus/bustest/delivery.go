package bustest

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func reachesEverySubscriber(t testing.TB, f Fixture) {
	topics := []string{"a", "0", "_", "select", strings.Repeat("x", 48), strings.Repeat("x", 47) + "y"}
	here, there := f.NewBus(), f.NewBus()
	watchers := []*Watcher{Watch(t, here, topics...), Watch(t, here, topics...), Watch(t, there, topics...)}
	expectSignal(t, here, nil)
	for _, topic := range topics {
		expectSignal(t, here, []string{topic}, watchers...)
	}
	expectSignal(t, there, topics, watchers...)

	watchers[0].Close()
	watchers[2].Remove(topics...)
	expectSignal(t, here, topics, watchers[1])
}

func wakesOnceAddHasTakenEffect(t testing.TB, f Fixture) {
	publisher, w := f.NewBus(), Watch(t, f.NewBus())
	for _, topic := range Topics("t", 30) {
		w.Add(topic)
		w.Expect(topic)
		expectSignal(t, publisher, []string{topic}, w)
	}
}

func wakesOnlyAddedTopics(t testing.TB, f Fixture) {
	bus := f.NewBus()
	// If the bus puts several topics on one channel, some of so many will share one with mine.
	mine, others := Topics("t", 20), Topics("t1_", 1000)
	w, neighbour := Watch(t, bus, mine...), Watch(t, bus, others...)
	expectSignal(t, bus, others, neighbour)
	expectSignal(t, bus, mine, w)
	for _, topic := range others {
		if w.take(topic) {
			t.Fatalf("woke %q, which was never added", topic)
		}
	}
}

func removeEndsDelivery(t testing.TB, f Fixture) {
	bus := f.NewBus()
	kept, removed := Topics("kept", 100), Topics("removed", 100)
	w := Watch(t, bus, kept...)
	w.Add(removed...)
	w.Expect(removed...)
	w.Add(removed...) // topics are a set: one Remove undoes both
	w.Remove(removed...)
	w.Remove("never_added")

	// Remove need not take effect at once, so look for a run of quiet rounds.
	deadline := time.Now().Add(patience)
	for quiet := 0; quiet < 3; {
		expectSignal(t, bus, removed)
		expectSignal(t, bus, kept, w)
		quiet++
		for _, topic := range removed {
			if w.take(topic) {
				quiet = 0
			}
		}
		if quiet == 0 {
			if time.Now().After(deadline) {
				t.Fatalf("still waking topics %v after Remove", patience)
			}
			time.Sleep(250 * time.Millisecond)
		}
	}
}

func addAfterRemove(t testing.TB, f Fixture) {
	bus := f.NewBus()
	w := Watch(t, bus, "t")
	w.Add("t") // a topic that is in the set already must be woken too
	w.Expect("t")
	for range 30 {
		w.Remove("t")
		w.Add("t")
		w.Expect("t")
		expectSignal(t, bus, []string{"t"}, w)
	}
}

func wakeMayAddAndRemove(t testing.TB, f Fixture) {
	bus := f.NewBus()
	var w *Watcher
	w = watch(t, bus, func(topic string) {
		if topic == "first" {
			w.Remove("first")
			w.Add("second")
		}
	})
	w.Add("first")
	w.Expect("first", "second")
	expectSignal(t, bus, []string{"second"}, w)
}

func manyTopics(t testing.TB, f Fixture) {
	topics := Topics("t", 10_000)
	expectSignal(t, f.NewBus(), topics, Watch(t, f.NewBus(), topics...))
}

func concurrentChurn(t testing.TB, f Fixture) {
	bus := f.NewBus()
	w := Watch(t, bus)
	var workers sync.WaitGroup
	var kept []string
	for worker := range 4 {
		topics := Topics("w"+strconv.Itoa(worker)+"_", 100)
		kept = append(kept, topics[:50]...)
		workers.Go(func() {
			for round := range 20 {
				w.Add(topics[round:]...)
				if err := bus.Publish(t.Context(), topics[round:round+10]...); err != nil {
					t.Errorf("Publish: %v", err)
				}
				w.Remove(topics[:len(topics)-round]...)
			}
			w.Add(topics[:50]...)
		})
	}
	workers.Wait()
	w.Expect(kept...)
	// Wakes from the churn may still be on their way. Each round uses some up.
	for range 3 {
		w.ExpectDelivery(bus, kept...)
	}
}

func noWakeAfterClose(t testing.TB, f Fixture) {
	bus := f.NewBus()
	var slow, closed, late atomic.Bool
	entered := make(chan struct{})
	topics := Topics("t", 50)
	w := watch(t, bus, func(string) {
		if slow.CompareAndSwap(true, false) {
			close(entered)
			time.Sleep(50 * time.Millisecond) // keeps signals queued while Close runs
		} else if closed.Load() {
			late.Store(true)
		}
	}, topics...)
	witness := Watch(t, bus, topics...)

	slow.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var publisher sync.WaitGroup
	publisher.Go(func() { _ = bus.Publish(ctx, topics...) })
	select {
	case <-entered:
	case <-ctx.Done():
		t.Errorf("no topic was woken in %v", patience)
	}
	w.Close()
	closed.Store(true)
	publisher.Wait()
	witness.Expect(topics...)

	w.Add("late")
	w.Remove(topics[0])
	time.Sleep(100 * time.Millisecond) // outlasts the slow wake, had Close not waited for it
	expectSignal(t, bus, topics, witness)
	if late.Load() {
		t.Error("wake was called after Close had returned")
	}
}
