package storetest

import (
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// awaiting returns a task that has begun to wait for the signal "go", for that long.
func (s *suite) awaiting(d time.Duration) *task {
	t := s.create()
	wait := &taskstore.Wait{Name: "go", Signal: true, Until: t.ReadAt.Add(d).UnixMilli()}
	return s.update(t, taskstore.Record{By: t.Holder(), First: 1, Entries: []taskstore.Entry{{Head: []byte("deadline")}}, Begins: wait})
}

// signal goes through the peer, as one from another process would.
func (s *suite) signal(t *task, name, value string) error {
	_, err := s.peer.Update(s.ctx, s.all, t.ID, taskstore.Signal{Name: name, Value: []byte(value)})
	return err
}

func checkSignals(s *suite) {
	t := s.awaiting(time.Hour)
	equal(s, "a task that waits", s.get(t), t)
	for _, name := range []string{"go", "not yet awaited", "Go"} {
		s.expect("a signal", s.signal(t, name, "for "+name), nil)
		s.expect("a second signal of one name", s.signal(t, name, "again"), taskstore.ErrDuplicateSignal)
		part := taskstore.SignalPart(name)
		equal(s, "the signal's value", s.parts(t, part), map[string][]byte{part: []byte("for " + name)})
	}
	equal(s, "the waits after the signal", s.get(t).Waits, nil)
	if came, timedOut := s.update(t, taskstore.TimeOut{By: t.Holder(), Name: "go"}).Signalled("go"); !came || timedOut {
		s.failf("a timeout undid a signal")
	}
	s.update(t, taskstore.Cancel{})
	s.expect("a signal for a finished task", s.signal(t, "other", ""), taskstore.ErrFinished)
}

func checkTimeouts(s *suite) {
	s.expect("a signal past its deadline", s.signal(s.awaiting(-maxWriteLag), "go", ""), taskstore.ErrSignalLate)
	for range 5 {
		t := s.awaiting(time.Hour)
		var after *task
		var errs [2]error
		atOnce(2, func(i int) {
			if i == 0 {
				errs[i] = s.signal(t, "go", "value")
			} else {
				after, errs[i] = s.store.Update(s.ctx, s.all, t.ID, taskstore.TimeOut{By: t.Holder(), Name: "go"})
			}
		})
		s.expect("a timeout", errs[1], nil)
		came, timedOut := after.Signalled("go")
		if equal(s, "that it timed out", timedOut, !came); came {
			s.expect("a signal that beat its timeout", errs[0], nil)
		} else {
			s.expect("a signal that lost to its timeout", errs[0], taskstore.ErrSignalLate)
		}
	}
}

func checkSuspended(s *suite) {
	suspend := func(t *task) *task {
		return s.update(t, taskstore.Suspend{By: t.Holder(), Until: t.ReadAt.Add(time.Hour), Signals: []string{"go"}})
	}
	t := suspend(s.awaiting(time.Hour))
	equal(s, "a suspended task", s.get(t), t)
	s.expect("a signal that it does not await", s.signal(t, "other", ""), nil)
	equal(s, "the delayed tasks", s.list(s.all, taskstore.Delayed{}, 10), []*task{s.get(t)})
	equal(s, "the queue", s.list(s.all, taskstore.Queued{}, 10), nil)
	equal(s, "its node's tasks", s.list(s.all, taskstore.Leased{Node: s.node("a")}, 10), nil)

	s.expect("its signal", s.signal(t, "go", ""), nil)
	signalledFirst := s.awaiting(time.Hour)
	s.expect("a signal just before a suspension", s.signal(signalledFirst, "go", ""), nil)
	want := byID(s.get(t), suspend(signalledFirst))
	s.eventually("the signalled tasks are queued", func() bool { return len(s.list(s.all, taskstore.Queued{}, 10)) >= len(want) })
	equal(s, "the queue after the signals", s.list(s.all, taskstore.Queued{}, 10), want)
	equal(s, "the delayed tasks after the signals", s.list(s.all, taskstore.Delayed{}, 10), nil)
}

func checkScheduled(s *suite) {
	now := s.create().ReadAt
	in := func(d time.Duration) option {
		return func(n *taskstore.NewTask) { n.Node, n.RunAt = "", now.Add(d) }
	}
	last, first, second := s.create(in(72*time.Hour)), s.create(in(time.Hour)), s.create(in(2*time.Hour), ownedBy(s.bob))
	s.create(in(time.Hour), inOtherService)
	s.update(s.create(in(time.Hour)), taskstore.Cancel{})
	s.delete(s.all, s.create(in(time.Hour)).ID)
	equal(s, "when it may start", s.get(last).RunAt, now.Add(72*time.Hour))
	equal(s, "when it is too old", s.get(last).ExpiresAt, now.Add(96*time.Hour))
	_, err := s.store.Update(s.ctx, s.all, first.ID, taskstore.Claim{By: taskstore.Holder{Node: s.node("a"), Attempt: 1}})
	s.expect("a claim before its time", err, taskstore.ErrConflict)

	want := byID(s.create(in(-time.Hour)), s.create(in(100*time.Millisecond)))
	s.eventually("the due tasks are queued", func() bool {
		queue := s.list(s.all, taskstore.Queued{}, 10)
		if slices.ContainsFunc(queue, func(t *task) bool { return t.RunAt.After(t.ReadAt) }) {
			s.failf("a task was queued before its time")
		}
		return len(queue) >= len(want)
	})
	equal(s, "the queue", s.list(s.all, taskstore.Queued{}, 10), want)
	equal(s, "the delayed tasks", s.list(s.all, taskstore.Delayed{}, 10), []*task{first, second, last})
	equal(s, "the next to fall due", s.list(s.all, taskstore.Delayed{}, 1), []*task{first})
	equal(s, "one owner's", s.list(s.mine, taskstore.Delayed{}, 10), []*task{first, last})
}

func checkOutput(s *suite) {
	t := s.create()
	add := func(n int, chunk string) taskstore.Change {
		return taskstore.AppendOutput{By: t.Holder(), Number: n, Chunk: []byte(chunk)}
	}
	s.update(t, add(1, "one\x00\xff"))
	written := s.update(t, add(2, "two"))
	equal(s, "the task after a repeat", s.update(t, add(2, "other")), written)
	_, err := s.peer.Update(s.ctx, s.all, t.ID, add(4, "gap"))
	s.expect("a chunk out of turn", err, taskstore.ErrConflict)
	s.update(t, taskstore.Complete{By: t.Holder()})

	equal(s, "the count of chunks", s.get(t).Output, 2)
	first, second := taskstore.OutputPart(1), taskstore.OutputPart(2)
	equal(s, "the output of a finished task", s.parts(t, first, second, taskstore.OutputPart(4)),
		map[string][]byte{first: []byte("one\x00\xff"), second: []byte("two")})
}
