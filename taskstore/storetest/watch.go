package storetest

import "github.com/mcptasks/mcptasks/taskstore"

// offer sends without blocking, since a notifier's callbacks must not block. Each channel has
// room for all the values that its check needs.
func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

func receive[T any](s *suite, what string, c <-chan T) (value T) {
	select {
	case value = <-c:
	case <-s.ctx.Done():
		s.failf("no notification of %s", what)
	}
	return value
}

func checkWatch(s *suite) {
	for i := range 2 {
		s.watchThrough(s.either(i))
	}
}

func (s *suite) watchThrough(watching taskstore.TaskStore) {
	t := s.create()
	seen := make(chan *task, 100)
	defer watching.Notifier().Watch(t, func(t *task) { offer(seen, t) })()
	for _, c := range []taskstore.Change{
		taskstore.Ask{By: t.Holder(), Number: 1},
		taskstore.Answer{Answers: map[int][]byte{1: nil}},
	} {
		want := s.update(t, c)
		got := t
		for got != nil && got.Revision < want.Revision {
			got = receive(s, "a change", seen)
		}
		equal(s, "the notified task", got, want)
	}

	late := make(chan *task, 1)
	defer watching.Notifier().Watch(t, func(t *task) { offer(late, t) })()
	equal(s, "a change made before the watch", receive(s, "an earlier change", late), s.get(t))

	s.delete(s.all, t.ID)
	for got := t; got != nil; {
		got = receive(s, "the deletion", seen)
	}
}

func checkWatchQueue(s *suite) {
	for i := range 2 {
		woken := make(chan bool, 1)
		stop := s.either(i).Notifier().WatchQueue(s.service, func() { offer(woken, true) })
		defer stop()
		s.create(queued)
		receive(s, "a queued task", woken)
	}
}
