package bustest

import (
	"context"
	"testing"
	"time"
)

// promptly bounds a call that must not wait for the network. It is below the
// usual network timeouts, and far above what a busy machine needs.
const promptly = 2500 * time.Millisecond

func need(t testing.TB, faults ...func()) {
	t.Helper()
	for _, fault := range faults {
		if fault == nil {
			t.Skip("the fixture cannot cause this fault")
		}
	}
}

func recoversFromCut(t testing.TB, f Fixture) {
	need(t, f.Cut, f.Restore)
	publisher, topics := f.NewBus(), Topics("t", 50)
	w := Watch(t, f.NewBus(), topics...)
	for _, added := range Topics("added", 2) {
		w.ExpectDelivery(publisher, topics...)
		f.Cut()
		w.Add(added)
		topics = append(topics, added)
		f.Restore()
		w.Expect(topics...)
	}
	w.ExpectDelivery(publisher, topics...)
}

func startsDuringOutage(t testing.TB, f Fixture) {
	need(t, f.Cut, f.Restore)
	f.Cut()
	bus := f.NewBus()
	w := Watch(t, bus)
	w.Add("t")
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := bus.Publish(ctx, "t"); err == nil {
		t.Error("Publish reported success with no network")
	}
	f.Restore()
	w.Expect("t")
	w.ExpectDelivery(bus, "t")
}

func recoversFromSilence(t testing.TB, f Fixture) {
	need(t, f.Strand)
	publisher, topics := f.NewBus(), Topics("t", 50)
	w := Watch(t, f.NewBus(), topics...)
	expectSignal(t, publisher, topics, w)
	f.Strand()
	w.Expect(topics...)
	w.ExpectDelivery(publisher, topics...)
}

func publishGivesUpOnSilence(t testing.TB, f Fixture) {
	need(t, f.Blackhole, f.Restore)
	bus := f.NewBus()
	expectSignal(t, bus, []string{"t"}, Watch(t, bus, "t"))
	f.Blackhole()
	defer f.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	returned := make(chan error, 1)
	go func() { returned <- bus.Publish(ctx, "t") }()
	select {
	case err := <-returned:
		t.Logf("Publish returned %v", err) // nil is allowed: a bus need not wait for a reply
	case <-time.After(patience):
		t.Fatalf("Publish had not returned %v after its deadline", patience)
	}
}

func neverWaitsForDeadNetwork(t testing.TB, f Fixture) {
	need(t, f.Blackhole, f.Restore)
	bus := f.NewBus()
	connected := Watch(t, bus, "t")
	expectSignal(t, bus, []string{"t"}, connected)
	f.Blackhole()
	defer f.Restore()

	var connecting *Watcher
	for _, step := range []struct {
		name string
		call func()
	}{
		{"Subscribe", func() { connecting = Watch(t, bus) }},
		{"Add", func() { connected.Add("u"); connecting.Add("u") }},
		{"Remove", func() { connected.Remove("t") }},
		{"Close", func() { connected.Close(); connecting.Close() }},
	} {
		returned := make(chan struct{})
		go func() {
			defer close(returned)
			step.call()
		}()
		select {
		case <-returned:
		case <-time.After(promptly):
			t.Fatalf("%s waited for the network", step.name)
		}
	}
}
