package storetest

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// awkward is text that a careless store would mangle or take for syntax.
const awkward = `{"hidden":true}, 'NULL' \ ? $1 % é 😀`

func checkCreate(s *suite) {
	for _, n := range []taskstore.NewTask{
		s.newTask(queued),
		s.newTask(reserved, fromNewerCode, func(n *taskstore.NewTask) {
			n.Journal = []taskstore.Entry{{Head: []byte("head 1"), Body: []byte("body 1")}, {Head: []byte("head 2")}}
		}),
		s.newTask(keyed(awkward), func(n *taskstore.NewTask) {
			n.Tool, n.Node, n.Hidden, n.Promoted, n.Rerunnable = awkward, "NULL", true, true, true
			n.Retention, n.MaxAge = math.MaxInt64, math.MaxInt64
		}),
	} {
		t, err := s.store.Create(s.ctx, n)
		s.expect("Create", err, nil)
		want, _ := taskstore.Admit(n, 0, t.CreatedAt)
		equal(s, "the created task", t, want.Task)
		equal(s, "the stored task", s.get(t), want.Task)
		equal(s, "its parts", s.parts(t, partNames()...), want.Parts)
		equal(s, "its creation, in whole milliseconds", t.CreatedAt, t.CreatedAt.Truncate(time.Millisecond))
		if read := s.get(t).ReadAt; read.Before(t.CreatedAt) {
			s.failf("ReadAt is %v, before the creation at %v", read, t.CreatedAt)
		}

		t = s.update(t, taskstore.Cancel{})
		n.Call = []byte("other")
		again, err := s.peer.Create(s.ctx, n)
		s.expect("a repeated Create", err, nil)
		equal(s, "a repeated Create", again, t)
		equal(s, "the call", string(s.parts(t, taskstore.CallPart)[taskstore.CallPart]), "call")

		n.Owner = s.bob
		_, err = s.store.Create(s.ctx, n)
		s.expect("Create with another owner's ID", err, taskstore.ErrInvalid)
	}
}

// checkChanges sends every change twice, and compares the store with the state machine.
func checkChanges(s *suite) {
	b := func(text string) []byte { return []byte(text) }
	attempt := func(n int) taskstore.Holder { return taskstore.Holder{Node: s.node("a"), Attempt: n} }
	first, second, outside := attempt(1), attempt(2), taskstore.Outside()
	for _, script := range [][]taskstore.Change{
		{
			taskstore.Progress{By: first, Message: "a\x00b\xff" + awkward, Progress: 0.1, Total: 1e300},
			taskstore.Progress{By: first, Message: strings.Repeat("é", taskstore.MaxMessage), Progress: math.NaN()},
			taskstore.Ask{By: first, Number: 1, Question: b("q1")},
			taskstore.Ask{By: first, Number: 2, Question: b("q2")},
			taskstore.Answer{Answers: map[int][]byte{1: b("a1"), 3: b("early")}},
			taskstore.Answer{Answers: map[int][]byte{1: b("late")}},
			taskstore.Withdraw{By: first, Questions: []int{2}},
			taskstore.Record{By: first, First: 1, Entries: []taskstore.Entry{{Head: b("s1")}}},
			taskstore.Record{By: first, First: 1, Entries: []taskstore.Entry{{Head: b("late")}}},
			taskstore.Park{By: first, Questions: [][]byte{b("q3"), b("q4")}, State: b("state 1")},
			taskstore.Answer{Answers: map[int][]byte{3: b("a3"), 4: b("a4")}},
			taskstore.Claim{By: second},
			taskstore.Complete{By: first, Result: b("stale")},
			taskstore.Park{By: second, State: b("state 2")},
			taskstore.Claim{By: attempt(3)},
			taskstore.Complete{By: attempt(3), Result: b("result"), ToolError: true},
			taskstore.Cancel{},
		},
		{
			taskstore.Release{By: first},
			taskstore.Claim{By: second, Rerunnable: true},
			taskstore.Recover{From: second},
			taskstore.Claim{By: attempt(3)},
			taskstore.Recover{From: attempt(3)},
		},
		{
			taskstore.Fail{By: outside},
			taskstore.HandOff{By: first},
			taskstore.Detach{By: first},
			taskstore.Fail{By: outside, Reason: "why", Error: b("error")},
		},
		{
			taskstore.Record{By: first, First: 1, Entries: []taskstore.Entry{{Head: b("h1"), Body: b("b1")}, {Head: b("h2")}}},
			taskstore.Record{By: first, First: 4, Entries: []taskstore.Entry{{Head: b("early")}}},
			taskstore.Record{By: first, First: 3, Entries: []taskstore.Entry{{Head: b("h3"), Body: b("b3")}}},
			taskstore.CompleteElicitation{By: first, ID: awkward},
			taskstore.CompleteElicitation{By: first, ID: "second"},
			taskstore.Park{By: first, Questions: [][]byte{b("q1")}},
			taskstore.Answer{Answers: map[int][]byte{1: b("a1")}, ReserveFor: first.Node},
			taskstore.Claim{By: taskstore.Holder{Node: s.node("other"), Attempt: 2}},
			taskstore.Claim{By: second},
			taskstore.Release{By: second, Delay: time.Hour, Reserve: true},
			taskstore.Claim{By: attempt(3)},
			taskstore.Park{By: attempt(3), Reserve: true},
			taskstore.Unreserve{From: attempt(3)},
			taskstore.Claim{By: attempt(4)},
			taskstore.Release{By: attempt(4), Delay: time.Hour, Reserve: true},
			taskstore.Recover{From: attempt(4)},
			taskstore.Claim{By: attempt(5)},
			taskstore.Cancel{},
		},
		{
			taskstore.Report{Report: b("early")},
			taskstore.HandOff{By: first},
			taskstore.Report{Report: b("raw")},
			taskstore.Cancel{},
			taskstore.Claim{By: second},
			taskstore.Complete{By: second, Result: b("redacted")},
		},
		{taskstore.Expire{}, taskstore.Ask{By: first, Number: 1}, taskstore.Cancel{Reason: "why"}},
	} {
		s.compareWithApply(script)
	}
}

// partNames has every part that the checks write.
func partNames() []string {
	names := []string{taskstore.CallPart, taskstore.StatePart, taskstore.ReportPart}
	for n := 1; n <= 4; n++ {
		names = append(names, taskstore.QuestionPart(n), taskstore.AnswerPart(n), taskstore.EntryPart(n), taskstore.BodyPart(n))
	}
	return names
}

// compareWithApply makes the script's changes to a new task, through both stores, and checks each
// against taskstore.Apply.
func (s *suite) compareWithApply(script []taskstore.Change) {
	t := s.create(fromNewerCode)
	parts, outcome := map[string][]byte{taskstore.CallPart: []byte("call")}, []byte(nil)
	for i := range 2 * len(script) {
		c := script[i/2]
		what := fmt.Sprintf("change %d, a %T", i/2, c)
		got, err := s.either(i/2+i).Update(s.ctx, s.mine, t.ID, c)
		now := s.get(t).ReadAt
		if err == nil {
			now = got.ReadAt
		}
		want, refusal := taskstore.Apply(s.mine, t, c, now)
		s.expect(what, err, refusal)
		if err == nil {
			equal(s, "the result of "+what, got, want.Task)
			t, outcome = want.Task, want.Outcome
			maps.Copy(parts, want.Parts)
		}
		stored := *t
		stored.Outcome = outcome
		equal(s, "the task after "+what, s.get(t), &stored)
		equal(s, "the parts after "+what, s.parts(t, partNames()...), parts)
	}
	equal(s, "finished at the end of the script", t.Finished(), true)
}

func checkPayloads(s *suite) {
	large := make([]byte, 1<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	for _, data := range [][]byte{
		nil, {}, {0}, []byte("a\x00b\xff\\x00"), []byte(`{"n": 9007199254740995, "n": "a\u0000b"}`),
		large[:32<<10], large[:32<<10+1], large,
	} {
		t := s.create(func(n *taskstore.NewTask) { n.Call = data })
		s.update(t, taskstore.Ask{By: t.Holder(), Number: 1})
		s.update(t, taskstore.Answer{Answers: map[int][]byte{1: data}})
		s.update(t, taskstore.Complete{By: t.Holder(), Result: data})
		names := []string{taskstore.CallPart, taskstore.AnswerPart(1)}
		parts := s.parts(t, names...)
		for _, name := range names {
			if got, ok := parts[name]; !ok || !bytes.Equal(got, data) {
				s.failf("part %s of %d bytes came back as %d other bytes (found: %v)", name, len(data), len(got), ok)
			}
		}
		if got := s.get(t).Outcome; !bytes.Equal(got, data) || len(data) == 0 && got != nil {
			s.failf("an outcome of %d bytes came back as %d other bytes (nil: %v)", len(data), len(got), got == nil)
		}
	}

	t := s.create()
	questions, want := make([][]byte, taskstore.MaxOpenQuestions), map[string][]byte{}
	for i := range questions {
		questions[i] = fmt.Append(nil, i)
		want[taskstore.QuestionPart(i+1)] = questions[i]
	}
	s.update(t, taskstore.Park{By: t.Holder(), Questions: questions})
	equal(s, "many parts", s.parts(t, slices.Collect(maps.Keys(want))...), want)
	equal(s, "no parts", s.parts(t), nil)
}

func checkBadInput(s *suite) {
	t := s.create()
	for _, bad := range []string{"a\x00b", "a\xffb", strings.Repeat("a", taskstore.MaxName+1)} {
		for _, setBadValue := range []option{
			keyed(bad), ownedBy(taskstore.Owner{}),
			func(n *taskstore.NewTask) { n.ID = bad },
			func(n *taskstore.NewTask) { n.Service = bad },
			func(n *taskstore.NewTask) { n.Tool = bad },
			func(n *taskstore.NewTask) { n.Node = bad },
		} {
			_, err := s.store.Create(s.ctx, s.newTask(setBadValue))
			s.expect("Create with a bad value", err, taskstore.ErrInvalid)
		}
		s.expect("Renew with a bad ID", s.store.Renew(s.ctx, taskstore.Node{ID: bad, Service: s.service}, time.Hour), taskstore.ErrInvalid)
		for _, q := range []taskstore.Query{taskstore.Newest{Before: "0" + bad}, taskstore.Queued{Tool: bad}, taskstore.Leased{Node: bad}} {
			if _, err := s.store.List(s.ctx, s.all, q, 10); err != nil {
				s.expect("List with a bad name", err, taskstore.ErrInvalid)
			}
		}
	}
	for _, id := range []string{"", "\x00", "\xff", taskstore.NewID(), t.ID + " ", t.ID + "\x00", strings.ToUpper(t.ID)} {
		s.expectUnreachable(s.all, id)
		equal(s, "the parts of no task", s.parts(&task{ID: id}, taskstore.CallPart), nil)
	}
	_, err := s.store.Update(s.ctx, s.all, t.ID, nil)
	s.expect("Update with no change", err, taskstore.ErrInvalid)
	_, err = s.store.List(s.ctx, s.all, nil, 1)
	s.expect("List with no query", err, taskstore.ErrInvalid)

	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err = s.store.Update(ended, s.all, t.ID, taskstore.Cancel{})
	s.expect("Update with an ended context", err, context.Canceled)
	equal(s, "the tasks after bad input", s.list(s.all, taskstore.Newest{}, 10), []*task{t})
}

func checkDelete(s *suite) {
	t, kept, bobs := s.create(keyed("key"), queued), s.create(), s.create(ownedBy(s.bob))
	equal(s, "deleted of none", s.delete(s.mine), 0)
	equal(s, "deleted", s.delete(s.mine, t.ID, t.ID, bobs.ID, taskstore.NewID()), 1)
	s.expectUnreachable(s.all, t.ID)
	equal(s, "a deleted task's parts", s.parts(t, taskstore.CallPart), nil)
	equal(s, "a kept task's parts", len(s.parts(kept, taskstore.CallPart)), 1)
	equal(s, "the queue", s.list(s.all, taskstore.Queued{}, 10), nil)
	equal(s, "unfinished", s.unfinished(s.alice), 1)
	equal(s, "another owner's task", s.get(bobs), bobs)
	if s.create(keyed("key")).ID == t.ID {
		s.failf("a deleted task still has its idempotency key")
	}
}

func checkRetention(s *suite) {
	aged := s.create(func(n *taskstore.NewTask) { n.MaxAge = time.Millisecond })
	live, gone := s.create(keptBriefly), s.create(keptBriefly, keyed("key"))
	s.awaitTimeAfter(live, aged.ExpiresAt)
	gone = s.update(gone, taskstore.Cancel{})
	s.awaitTimeAfter(live, gone.ExpiresAt)

	_, err := s.store.Get(s.ctx, s.mine, gone.ID)
	s.expect("Get past the retention", err, taskstore.ErrNotFound)
	_, err = s.store.Update(s.ctx, s.mine, gone.ID, taskstore.Cancel{})
	s.expect("Update past the retention", err, taskstore.ErrNotFound)
	equal(s, "Newest", byID(s.list(s.all, taskstore.Newest{}, 10)...), byID(aged, live))
	equal(s, "Expired", s.list(s.all, taskstore.Expired{}, 10), []*task{aged, gone})
	equal(s, "the first of Expired", s.list(s.all, taskstore.Expired{}, 1), []*task{aged})

	aged = s.update(aged, taskstore.Expire{})
	equal(s, "a task past its maximum age", s.get(aged).Status, taskstore.Failed)
	equal(s, "Expired once it has failed", s.list(s.all, taskstore.Expired{}, 10), []*task{gone})
	if s.create(keyed("key")).ID == gone.ID {
		s.failf("an idempotency key gave a task that is past its retention, and that Get cannot find")
	}
}
