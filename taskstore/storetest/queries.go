package storetest

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

func byID(tasks ...*task) []*task {
	return slices.SortedFunc(slices.Values(tasks), func(a, b *task) int { return strings.Compare(a.ID, b.ID) })
}

func newestFirst(tasks ...*task) []*task {
	tasks = byID(tasks...)
	slices.Reverse(tasks)
	return tasks
}

func checkNewest(s *suite) {
	plain, done := s.create(), s.create()
	plain = s.update(plain, taskstore.Progress{By: plain.Holder(), Message: awkward})
	done = s.update(done, taskstore.Complete{By: done.Holder(), Result: []byte("result")})
	hidden, bobs := s.create(func(n *taskstore.NewTask) { n.Hidden = true }), s.create(ownedBy(s.bob))
	s.create(inOtherService)

	for scope, want := range map[taskstore.Scope][]*task{
		s.mine: newestFirst(plain, done, hidden),
		s.all:  newestFirst(plain, done, hidden, bobs),
	} {
		equal(s, "the first page", s.list(scope, taskstore.Newest{}, 2), want[:2])
		equal(s, "the second page", s.list(scope, taskstore.Newest{Before: want[1].ID}, 2), want[2:])
		equal(s, "the page after the last", s.list(scope, taskstore.Newest{Before: want[len(want)-1].ID}, 2), nil)
	}
	equal(s, "without the hidden", s.list(s.mine, taskstore.Newest{SkipHidden: true}, 2), newestFirst(plain, done))
	equal(s, "a limit of zero", s.list(s.all, taskstore.Newest{}, 0), nil)
	equal(s, "a negative limit", s.list(s.all, taskstore.Newest{}, -1), nil)
}

func checkNewestOfOwner(s *suite) {
	carol := s.user(s.service)
	scope, start := taskstore.AnyService(carol), time.Now().Add(-time.Hour)
	madeAt := func(minute time.Duration, options ...option) *task {
		id := taskstore.IDAt(start.Add(minute * time.Minute))[:10] + taskstore.NewID()[10:]
		return s.create(append(options, ownedBy(carol), func(n *taskstore.NewTask) { n.ID = id })...)
	}
	want := []*task{madeAt(5), madeAt(4, inOtherService), madeAt(3, inOtherService), madeAt(2), madeAt(1, inOtherService)}
	gone := s.update(madeAt(0, keptBriefly), taskstore.Cancel{})
	s.create()
	s.eventually("a task is past its retention", func() bool { return len(s.list(scope, taskstore.Newest{}, 10)) == len(want) })

	equal(s, "the first page", s.list(scope, taskstore.Newest{}, 3), want[:3])
	equal(s, "the second page", s.list(scope, taskstore.Newest{Before: want[2].ID}, 3), want[3:])
	equal(s, "a negative limit", s.list(scope, taskstore.Newest{}, -1), nil)
	equal(s, "before a time", s.list(scope, taskstore.Newest{Before: taskstore.IDAt(start.Add(4 * time.Minute))}, 10), want[2:])
	equal(s, "before all time", s.list(scope, taskstore.Newest{Before: taskstore.IDAt(time.Time{})}, 10), nil)
	equal(s, "past retention too", s.list(scope, taskstore.Newest{PastRetention: true}, 10), append(want, gone))
	equal(s, "deleted past retention", s.delete(scope, gone.ID), 1)
}

func checkActive(s *suite) {
	carol := s.user(s.service)
	held, waiting, asking := s.create(), s.create(queued, ownedBy(carol)), s.create()
	asking = s.update(asking, taskstore.Park{By: asking.Holder(), Questions: [][]byte{nil}})
	elsewhere := s.create(ownedBy(carol), inOtherService)
	s.update(s.create(ownedBy(carol)), taskstore.Cancel{})
	s.delete(s.all, s.create().ID)

	for scope, want := range map[taskstore.Scope][]*task{
		s.mine:                      {held, asking},
		s.all:                       {held, waiting, asking},
		taskstore.AnyService(carol): {waiting, elsewhere},
		taskstore.Everything():      {held, waiting, asking, elsewhere},
	} {
		got := slices.DeleteFunc(s.list(scope, taskstore.Active{}, math.MaxInt32), func(t *task) bool { return !strings.HasPrefix(t.Service, s.service) })
		equal(s, "the active tasks", byID(got...), byID(want...))
		equal(s, "how many within a limit", len(s.list(scope, taskstore.Active{}, 1)), 1)
	}
}

func checkQueued(s *suite) {
	waiting := func(tool string, o taskstore.Owner) *task {
		return s.create(queued, ownedBy(o), ofTool(tool))
	}
	// In byte order, capitals come first.
	last, bobs, alices := waiting("b", s.alice), waiting("a", s.bob), byID(waiting("a", s.alice), waiting("a", s.alice))
	want := []*task{waiting("Z", s.bob), waiting("a", s.user("Zoe")), alices[0], alices[1], bobs, last}
	delayed, parked := s.create(), s.create()
	s.update(delayed, taskstore.Park{By: delayed.Holder(), Delay: time.Hour})
	s.update(parked, taskstore.Park{By: parked.Holder(), Questions: [][]byte{nil}})
	s.update(waiting("a", s.alice), taskstore.Cancel{})
	s.create()

	equal(s, "the queue", s.list(s.all, taskstore.Queued{}, 10), want)
	equal(s, "its start", s.list(s.all, taskstore.Queued{}, 2), want[:2])
	equal(s, "after a tool", s.list(s.all, taskstore.Queued{AfterTool: "Z"}, 10), want[1:])
	equal(s, "of one tool", s.list(s.all, taskstore.Queued{Tool: "a"}, 10), want[1:5])
	equal(s, "after an owner", s.list(s.all, taskstore.Queued{Tool: "a", AfterOwner: s.alice}, 10), want[4:5])

	answered := s.update(parked, taskstore.Answer{Answers: map[int][]byte{1: nil}})
	s.update(last, taskstore.Claim{By: taskstore.Holder{Node: s.node("a"), Attempt: 1}})
	equal(s, "after an answer and a claim", s.list(s.all, taskstore.Queued{AfterTool: "a"}, 10), []*task{answered})
}

func checkDelayed(s *suite) {
	delayed := func(delay time.Duration) *task {
		t := s.create()
		return s.update(t, taskstore.Release{By: t.Holder(), Delay: delay})
	}
	delayed(time.Hour)
	cancelled := delayed(time.Millisecond)
	s.update(cancelled, taskstore.Cancel{})
	want := byID(delayed(time.Millisecond), delayed(20*time.Millisecond), s.create(queued))
	s.eventually("the delays are over", func() bool {
		now := s.get(cancelled).ReadAt
		return !slices.ContainsFunc(want, func(t *task) bool { return t.RunAt.After(now) })
	})
	// They need not be listed at once: another process may still be moving them to the queue.
	s.eventually("the tasks are queued", func() bool { return len(s.list(s.all, taskstore.Queued{Tool: "tool"}, 10)) >= len(want) })
	equal(s, "the queue", s.list(s.all, taskstore.Queued{}, 10), want)

	claimed := s.update(want[0], taskstore.Claim{By: taskstore.Holder{Node: s.node("b"), Attempt: want[0].Attempt + 1}})
	s.update(claimed, taskstore.Release{By: claimed.Holder(), Delay: time.Hour})
	equal(s, "the queue after another delay", s.list(s.all, taskstore.Queued{}, 10), want[1:])
}

func checkReserved(s *suite) {
	for _, free := range []func(*task) taskstore.Change{
		func(t *task) taskstore.Change { return taskstore.Unreserve{From: t.Holder()} },
		func(t *task) taskstore.Change { return taskstore.Recover{From: t.Holder()} },
	} {
		t := s.create(reserved)
		leased, abandoned := taskstore.Leased{Node: t.Node}, taskstore.Abandoned{AsOf: t.ReadAt}
		equal(s, "Queued while it is reserved", s.list(s.all, taskstore.Queued{}, 10), nil)
		equal(s, "Leased while it is reserved", s.list(s.all, leased, 10), []*task{t})
		equal(s, "Abandoned while it is reserved", s.list(s.all, abandoned, 10), []*task{t})
		t = s.update(t, free(t))
		equal(s, "Queued afterwards", s.list(s.all, taskstore.Queued{}, 10), []*task{t})
		equal(s, "Leased afterwards", s.list(s.all, leased, 10), nil)
		s.delete(s.all, t.ID)
	}
}

func checkNodes(s *suite) {
	renew := func(n taskstore.Node, lease time.Duration) { s.expect("Renew", s.store.Renew(s.ctx, n, lease), nil) }
	nodes := func(scope taskstore.Scope) []taskstore.Node {
		nodes, err := s.peer.Nodes(s.ctx, scope)
		s.expect("Nodes", err, nil)
		return slices.DeleteFunc(nodes, func(n taskstore.Node) bool { return !strings.HasPrefix(n.ID, s.service) })
	}
	heldBy := func(node string) *task { return s.create(func(n *taskstore.NewTask) { n.Node = node }) }
	live, ended := taskstore.Node{ID: s.node("live"), Service: s.service}, taskstore.Node{ID: s.node("ended"), Service: s.service}
	renew(taskstore.Node{ID: live.ID, Service: "earlier"}, time.Minute)
	live.Tools = []string{"tool", awkward}
	renew(live, time.Hour)
	renew(ended, time.Hour)
	renew(taskstore.Node{ID: s.node("other"), Service: s.service + " "}, time.Hour)
	renew(ended, 0)

	got := nodes(s.all)
	equal(s, "live nodes", len(got), 1)
	live.RenewedAt, live.ExpiresAt = got[0].RenewedAt, got[0].RenewedAt.Add(time.Hour)
	equal(s, "the live node", got[0], live)
	equal(s, "live nodes of every service", len(nodes(taskstore.Everything())), 2)
	equal(s, "live nodes of the zero scope", nodes(taskstore.Scope{}), nil)

	safe, left, unknown := heldBy(live.ID), heldBy(ended.ID), heldBy(s.node("LIVE"))
	s.update(heldBy(live.ID), taskstore.Cancel{})
	now := s.get(s.create(queued)).ReadAt // the time of a write may be a little behind the store's clock
	abandoned := func(asOf time.Time) []*task { return byID(s.list(s.all, taskstore.Abandoned{AsOf: asOf}, 10)...) }
	equal(s, "Leased", s.list(s.all, taskstore.Leased{Node: live.ID}, 10), []*task{safe})
	equal(s, "Leased to no node", s.list(s.all, taskstore.Leased{}, 10), nil)
	equal(s, "Abandoned earlier", abandoned(now.Add(-10*time.Minute)), byID(unknown))
	equal(s, "Abandoned now", abandoned(now), byID(left, unknown))
	equal(s, "Abandoned as the lease ends", abandoned(live.ExpiresAt), byID(safe, left, unknown))
}
