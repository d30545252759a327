package bustest

import "testing"

// Benchmark measures a bus between two processes' connections, with 10,000
// other topics subscribed.
func Benchmark(b *testing.B, f Fixture) {
	const batch = 1000
	publisher, topics := f.NewBus(), Topics("t", 10_000+batch)
	w := Watch(b, f.NewBus(), topics...)
	b.Run("OneSignal", func(b *testing.B) {
		w.t = b
		for b.Loop() {
			expectSignal(b, publisher, topics[:1], w)
		}
	})
	b.Run("1000Signals", func(b *testing.B) {
		w.t = b
		for b.Loop() {
			expectSignal(b, publisher, topics[:batch], w)
		}
	})
	b.Run("1000AddsAndRemoves", func(b *testing.B) {
		w.t = b
		in, out := Topics("u", batch), topics[:batch]
		for b.Loop() {
			w.Remove(out...)
			w.Add(in...)
			w.Expect(in...)
			in, out = out, in
		}
	})
}
