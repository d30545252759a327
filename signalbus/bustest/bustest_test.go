package bustest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcptasks/mcptasks/signalbus"
)

// A flaw is one way for a bus to break its promises.
type flaw string

const (
	losesBatchTail    flaw = "loses the end of a large batch"
	oneSubscriberOnly flaw = "signals one subscriber only"
	noWakeOnAdd       flaw = "does not wake on Add"
	wakesTooEarly     flaw = "wakes before Add takes effect"
	wakesEverything   flaw = "wakes topics never added"
	ignoresRemove     flaw = "ignores Remove"
	wakesAfterClose   flaw = "wakes after Close"
	noWakeOnReconnect flaw = "does not wake after reconnecting"
	hidesOutage       flaw = "reports success in an outage"
	noHeartbeat       flaw = "does not notice silence"
	publishHangs      flaw = "never gives up a Publish"
	addWaits          flaw = "waits for the network in Add"
)

// A memoryBus is a bus and its network, with at most one flaw.
type memoryBus struct {
	flaw flaw

	mu            sync.Mutex
	subscriptions []*memorySubscription
	down          bool
	restored      chan struct{} // set during a blackhole
}

type memorySubscription struct {
	bus  *memoryBus
	wake func(string)

	topics           map[string]time.Time // when each takes effect
	closed, stranded bool
	waking           sync.WaitGroup
}

func (b *memoryBus) fixture() Fixture {
	locked := func(f func()) func() {
		return func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			f()
		}
	}
	return Fixture{
		NewBus:    func() signalbus.Bus { return b },
		Cut:       locked(func() { b.down = true }),
		Blackhole: locked(func() { b.down, b.restored = true, make(chan struct{}) }),
		Restore: locked(func() {
			if b.restored != nil {
				close(b.restored)
			}
			b.down, b.restored = false, nil
			b.reconnect()
		}),
		Strand: locked(func() {
			for _, s := range b.subscriptions {
				s.stranded = b.flaw == noHeartbeat
			}
			b.reconnect()
		}),
	}
}

func (b *memoryBus) reconnect() {
	for _, s := range b.subscriptions {
		for topic := range s.topics {
			if b.flaw != noWakeOnReconnect {
				s.deliver(topic)
			}
		}
	}
}

func (b *memoryBus) Publish(_ context.Context, topics ...string) error {
	b.mu.Lock()
	if restored := b.restored; restored != nil && b.flaw == publishHangs {
		b.mu.Unlock()
		<-restored
		return nil
	}
	defer b.mu.Unlock()
	if b.down && b.flaw != hidesOutage {
		return errors.New("down")
	}
	if b.flaw == losesBatchTail {
		topics = topics[:min(len(topics), 5000)]
	}
	for _, topic := range topics {
		for _, s := range b.subscriptions {
			if from, ok := s.topics[topic]; ok && !time.Now().Before(from) || b.flaw == wakesEverything {
				s.deliver(topic)
				if b.flaw == oneSubscriberOnly {
					break
				}
			}
		}
	}
	return nil
}

func (b *memoryBus) Subscribe(wake func(string)) signalbus.Subscription {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &memorySubscription{bus: b, wake: wake, topics: map[string]time.Time{}}
	b.subscriptions = append(b.subscriptions, s)
	return s
}

func (s *memorySubscription) deliver(topic string) {
	if !s.bus.down && !s.closed && !s.stranded {
		s.waking.Go(func() { s.wake(topic) })
	}
}

func (s *memorySubscription) Add(topics ...string) {
	s.bus.mu.Lock()
	if restored := s.bus.restored; restored != nil && s.bus.flaw == addWaits {
		s.bus.mu.Unlock()
		<-restored
		return
	}
	defer s.bus.mu.Unlock()
	for _, topic := range topics {
		s.topics[topic] = time.Time{}
		if s.bus.flaw == wakesTooEarly {
			s.topics[topic] = time.Now().Add(time.Millisecond)
		}
		if s.bus.flaw != noWakeOnAdd {
			s.deliver(topic)
		}
	}
}

func (s *memorySubscription) Remove(topics ...string) {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	for _, topic := range topics {
		if s.bus.flaw != ignoresRemove {
			delete(s.topics, topic)
		}
	}
}

func (s *memorySubscription) Close() {
	if s.bus.flaw == wakesAfterClose {
		return
	}
	s.bus.mu.Lock()
	s.closed = true
	s.bus.mu.Unlock()
	s.waking.Wait()
}

// A verdict records a check's failures in place of reporting them.
type verdict struct {
	testing.TB
	failures []string
}

func (v *verdict) Error(args ...any)            { v.failures = append(v.failures, fmt.Sprint(args...)) }
func (v *verdict) Errorf(f string, args ...any) { v.Error(fmt.Sprintf(f, args...)) }
func (v *verdict) Fatalf(f string, args ...any) { v.Errorf(f, args...); runtime.Goexit() }

// failures runs a check on a fake clock, so that its timeouts take no time.
func failures(t *testing.T, check func(testing.TB, Fixture), flaw flaw) []string {
	var v verdict
	synctest.Test(t, func(t *testing.T) {
		v.TB = t
		var wg sync.WaitGroup
		wg.Go(func() { check(&v, (&memoryBus{flaw: flaw}).fixture()) })
		wg.Wait()
	})
	return v.failures
}

func TestSoundBusPasses(t *testing.T) {
	Run(t, func(*testing.T) Fixture { return new(memoryBus).fixture() })
}

func TestBrokenBusFails(t *testing.T) {
	for flaw, name := range map[flaw]string{
		losesBatchTail:    "ManyTopics",
		oneSubscriberOnly: "ReachesEverySubscriber",
		noWakeOnAdd:       "AddAfterRemove",
		wakesTooEarly:     "WakesOnceAddHasTakenEffect",
		wakesEverything:   "WakesOnlyAddedTopics",
		ignoresRemove:     "RemoveEndsDelivery",
		wakesAfterClose:   "NoWakeAfterClose",
		noWakeOnReconnect: "RecoversFromCut",
		hidesOutage:       "StartsDuringOutage",
		noHeartbeat:       "RecoversFromSilence",
		publishHangs:      "PublishGivesUpOnSilence",
		addWaits:          "NeverWaitsForDeadNetwork",
	} {
		t.Run(string(flaw), func(t *testing.T) {
			run := checks[slices.IndexFunc(checks, func(c check) bool { return c.name == name })].run
			if got := failures(t, run, ""); got != nil {
				t.Errorf("%s failed a sound bus: %q", name, got)
			}
			if failures(t, run, flaw) == nil {
				t.Errorf("%s passed the broken bus", name)
			}
		})
	}
}
