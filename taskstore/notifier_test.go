package taskstore_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fakeStore is a ChangeReader in which every task is at one revision.
type fakeStore struct {
	mu       sync.Mutex
	revision int64
	err      error
	reads    []int // how many tasks each asked about
}

func (s *fakeStore) changes(_ context.Context, known map[string]int64) (map[string]*taskstore.Task, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reads = append(s.reads, len(known))
	changed := map[string]*taskstore.Task{}
	for id, revision := range known {
		if s.revision > revision {
			changed[id] = &taskstore.Task{ID: id, Revision: s.revision}
		}
	}
	return changed, s.err
}

func (s *fakeStore) set(revision int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision, s.err = revision, err
}

// pass lets d go by on the fake clock, and waits for all that follows from it.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestOneReadPerPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tasks = 500
		store := new(fakeStore)
		n := taskstore.NewNotifier(store.changes, nil)
		told := make(chan *taskstore.Task, 10*tasks)
		var stops []func()
		for range tasks {
			task := admit("node")
			for range 2 {
				stops = append(stops, n.WatchNew(task, func(t *taskstore.Task) { told <- t }))
			}
		}
		for i, poll := range []struct {
			err  error
			told int
		}{{errors.New("outage"), 0}, {nil, 2 * tasks}, {nil, 2 * tasks}} {
			store.set(2, poll.err)
			if pass(time.Second); len(told) != poll.told {
				t.Errorf("%d notifications after poll %d, want %d", len(told), i, poll.told)
			}
		}
		for _, stop := range stops {
			stop()
			stop()
		}
		if pass(time.Minute); !slices.Equal(store.reads, []int{tasks, tasks, tasks}) {
			t.Errorf("reads: %v", store.reads)
		}
	})
}

func TestLocalCommitsNeedNoPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := taskstore.NewNotifier(nil, nil)
		task := admit("node")
		var got []string
		stop := n.WatchNew(task, func(t *taskstore.Task) {
			got = append(got, map[bool]string{true: "deleted", false: "changed"}[t == nil])
		})
		defer n.WatchQueue(task.Service, func() { got = append(got, "queued") })()
		defer n.WatchQueue("other", func() { got = append(got, "another service") })()

		n.Committed(&taskstore.Task{ID: task.ID, Revision: 3})
		n.Committed(&taskstore.Task{ID: task.ID, Revision: 2})
		n.Committed(admit(""))
		n.Deleted(task.ID)
		stop()
		n.Committed(&taskstore.Task{ID: task.ID, Revision: 4})
		if want := []string{"changed", "queued", "deleted"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// A stuckBus never gets a signal out, and records its subscriptions.
type stuckBus struct{ calls chan string }

func (stuckBus) Publish(ctx context.Context, _ ...string) error {
	<-ctx.Done()
	return ctx.Err()
}

func (b stuckBus) Subscribe(func(string)) signalbus.Subscription {
	b.calls <- "subscribe"
	return b
}

func (b stuckBus) Add(...string)    { b.calls <- "add" }
func (b stuckBus) Remove(...string) { b.calls <- "remove" }
func (b stuckBus) Close()           { b.calls <- "close" }

func TestStuckBusSlowsNoWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		store := &fakeStore{revision: 2}
		n := taskstore.NewNotifier(store.changes,
			&taskstore.NotifierOptions{Bus: stuckBus{make(chan string, 10)}, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		told := make(chan *taskstore.Task, 1)
		defer n.WatchNew(admit("node"), func(t *taskstore.Task) { told <- t })()

		start := time.Now()
		for range 1000 {
			n.Committed(&taskstore.Task{ID: taskstore.NewID(), Revision: 2})
			synctest.Wait()
		}
		if took := time.Since(start); took != 0 {
			t.Errorf("commits waited %v for the bus", took)
		}
		if <-told; time.Since(start) != time.Second {
			t.Errorf("the poll came after %v", time.Since(start))
		}
		n.Flush(t.Context())
		if got := strings.Count(logged.String(), "cannot publish"); got != 1 {
			t.Errorf("one outage was logged %d times", got)
		}
	})
}

// A hangingBus ignores its context, and hangs on the topic "hang" until released.
type hangingBus struct {
	signalbus.Bus
	release chan struct{}
	sent    chan string
}

func (b hangingBus) Publish(_ context.Context, topics ...string) error {
	for _, topic := range topics {
		if topic == "hang" {
			<-b.release
		}
		b.sent <- topic
	}
	return nil
}

func TestHangingPublishHoldsUpLaterSignalsOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := hangingBus{release: make(chan struct{}), sent: make(chan string, 3)}
		n := taskstore.NewNotifier(nil, &taskstore.NotifierOptions{Bus: bus, Logger: slog.New(slog.DiscardHandler)})
		start := time.Now()
		n.Deleted("hang")
		synctest.Wait()
		n.Deleted("second")
		if n.Flush(t.Context()); time.Since(start) != 2*time.Second {
			t.Errorf("the flush took %v", time.Since(start))
		}
		close(bus.release)
		synctest.Wait()
		n.Deleted("third")
		if got, want := []string{<-bus.sent, <-bus.sent, <-bus.sent}, []string{"second", "hang", "third"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestSubscribesOnlyToWhatIsWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := stuckBus{make(chan string, 10)}
		n := taskstore.NewNotifier(new(fakeStore).changes, &taskstore.NotifierOptions{Bus: bus})
		watch := func(d time.Duration) (stop func()) {
			defer pass(d)
			return n.WatchNew(admit("node"), func(*taskstore.Task) {})
		}
		watch(time.Millisecond)() // too brief to be worth a connection
		stopFirst, stopLast := watch(time.Second), watch(time.Second)
		stopFirst()
		pass(time.Second)
		stopLast()
		n.Flush(t.Context())
		var got []string
		for len(bus.calls) > 0 {
			got = append(got, <-bus.calls)
		}
		if want := []string{"subscribe", "add", "add", "remove", "close"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
