package storetest

import (
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// raise is update for a service that has an event hook, so that the change may raise an event.
func (s *suite) raise(t *task, c taskstore.Change) *task {
	return s.updateIn(scopeOf(t).WithEvents(), t, c)
}

func (s *suite) eventsDue() []*task { return s.list(s.all, taskstore.EventsDue{}, 10) }

func checkEvents(s *suite) {
	silent := s.create()
	s.update(silent, taskstore.Ask{By: silent.Holder(), Number: 1})
	s.update(silent, taskstore.Cancel{})
	t := s.create()
	s.raise(t, taskstore.Progress{By: t.Holder(), Progress: 1})
	s.raise(s.create(inOtherService), taskstore.Cancel{})
	equal(s, "the events due before any is raised", s.eventsDue(), nil)

	s.raise(t, taskstore.Ask{By: t.Holder(), Number: 1})
	ended := s.raise(t, taskstore.Complete{By: t.Holder(), Result: []byte("result")})
	equal(s, "the events due", s.eventsDue(), []*task{ended})
	equal(s, "the task after its second event is settled first", s.update(t, taskstore.SettleEvent{Number: 2}), ended)

	for i, want := range []taskstore.Status{taskstore.InputRequired, taskstore.Completed} {
		s.eventually("the event is due", func() bool { return len(s.eventsDue()) > 0 })
		taken := s.race(4, taskstore.ErrConflict, func(i int) (*task, error) {
			return s.either(i).Update(s.ctx, s.all, t.ID, taskstore.TakeEvent{For: time.Hour})
		})
		equal(s, "how many took the event", len(taken), 1)
		equal(s, "its status", taken[0].EventStatus(taken[0].EventsDelivered+1), want)
		equal(s, "the events due while it is taken", s.eventsDue(), nil)
		s.update(t, taskstore.SettleEvent{Number: i + 1, RetryIn: time.Millisecond})
		s.eventually("the failed event is due again", func() bool { return len(s.eventsDue()) > 0 })
		s.update(t, taskstore.SettleEvent{Number: i + 1})
	}
	equal(s, "the events due once all are delivered", s.eventsDue(), nil)
	last := s.get(t)
	equal(s, "the outcome after its events", string(last.Outcome), "result")
	equal(s, "when it finished", last.UpdatedAt, ended.UpdatedAt)
	equal(s, "the owner's unfinished tasks", s.unfinished(s.alice), 0)
}

func checkEventsDue(s *suite) {
	tasks := []*task{s.create(), s.create(ownedBy(s.bob)), s.create()}
	slices.Reverse(tasks) // so that the order is not that of their IDs
	for i, t := range tasks {
		tasks[i] = s.raise(t, taskstore.Cancel{})
		s.awaitTimeAfter(t, tasks[i].EventAt)
	}
	equal(s, "the events due", s.eventsDue(), tasks)
	equal(s, "the earliest", s.list(s.all, taskstore.EventsDue{}, 1), tasks[:1])
	s.delete(s.all, tasks[0].ID)
	equal(s, "the events due after a deletion", s.eventsDue(), tasks[1:])

	for i := range 2 {
		woken := make(chan bool, 1)
		defer s.either(i).Notifier().WatchEvents(s.service, func() { offer(woken, true) })()
		s.raise(s.create(), taskstore.Cancel{})
		receive(s, "an event", woken)
	}
}

func checkEventRetention(s *suite) {
	t := s.raise(s.create(keptBriefly), taskstore.Cancel{})
	s.eventually("its retention is over", func() bool { return s.get(t).ReadAt.After(t.UpdatedAt.Add(t.Retention)) })
	equal(s, "until when it is kept", s.get(t).ExpiresAt, t.UpdatedAt.Add(taskstore.EventRetention))
	equal(s, "the expired tasks", s.list(s.all, taskstore.Expired{}, 10), nil)

	delivered := s.update(t, taskstore.SettleEvent{Number: 1})
	equal(s, "the expired tasks once its event is delivered", s.list(s.all, taskstore.Expired{}, 10), []*task{delivered})
	_, err := s.peer.Get(s.ctx, s.all, t.ID)
	s.expect("Get once its event is delivered", err, taskstore.ErrNotFound)
}

func checkHookRecord(s *suite) {
	hasHook := func(service string) bool {
		nodes, err := s.peer.Nodes(s.ctx, taskstore.AnyOwner(service))
		s.expect("Nodes", err, nil)
		return slices.ContainsFunc(nodes, func(n taskstore.Node) bool { return n.IsHookRecord() })
	}
	equal(s, "a hook before it is recorded", hasHook(s.service), false)
	for i := range 2 {
		s.expect("Renew", s.either(i).Renew(s.ctx, taskstore.HookRecord(s.service), taskstore.EventRetention), nil)
	}
	equal(s, "a recorded hook", hasHook(s.service), true)
	equal(s, "another service's hook", hasHook(s.service+" "), false)
}
