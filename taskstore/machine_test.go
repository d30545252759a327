package taskstore_test

import (
	"errors"
	"flag"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/mcptasks/mcptasks/taskstore"
)

// init seeds the property tests. The command line overrides these settings.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

var (
	epoch  = time.UnixMilli(1_700_000_000_000)
	mine   = taskstore.OwnedBy("service", taskstore.Local())
	owners = cmpopts.EquateComparable(taskstore.Owner{})
)

func newTask(node string) taskstore.NewTask {
	return taskstore.NewTask{
		ID: taskstore.NewID(), Service: "service", Owner: taskstore.Local(), Tool: "tool", Node: node,
		Retention: time.Hour, MaxAge: 10 * time.Second, MaxUnfinished: 1, Rerunnable: true,
	}
}

func admit(node string) *taskstore.Task {
	w, err := taskstore.Admit(newTask(node), 0, epoch)
	if err != nil {
		panic(err)
	}
	return w.Task
}

// drawChange favours changes that fit the task and keep it alive, so that runs go deep.
func drawChange(t *rapid.T, task *taskstore.Task) taskstore.Change {
	by := rapid.SampledFrom([]taskstore.Holder{
		task.Holder(), task.Holder(), task.Holder(), taskstore.Outside(), {Node: task.Node, Attempt: task.Attempt - 1}, {},
	}).Draw(t, "by")
	off := rapid.SampledFrom([]int{0, 0, 0, -1, 1}).Draw(t, "off")
	data := rapid.SliceOfN(rapid.Byte(), 0, 2).Draw(t, "data")
	numbers := rapid.SliceOfN(rapid.IntRange(task.Asked-2, task.Asked+1), 0, 3).Draw(t, "numbers")
	answers := map[int][]byte{}
	for _, n := range numbers {
		answers[n] = data
	}
	reserve := rapid.Bool().Draw(t, "reserve")
	name := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "name")
	until := task.UpdatedAt.Add(time.Duration(len(numbers)) * time.Second)
	waiting := []taskstore.Change{
		taskstore.Record{By: by, First: task.Entries + 1 + off, Entries: make([]taskstore.Entry, 1), Begins: &taskstore.Wait{Name: name, Signal: reserve, Until: until.UnixMilli()}},
		taskstore.Signal{Name: name, Value: data}, taskstore.TimeOut{By: by, Name: name},
		taskstore.Suspend{By: by, Until: until, Signals: awaited(task)},
		taskstore.AppendOutput{By: by, Number: task.Output + 1 + off, Chunk: data},
		taskstore.TakeEvent{For: time.Second},
		taskstore.SettleEvent{Number: task.EventsDelivered + 1 + off, RetryIn: time.Duration(len(data)/2) * time.Second},
	}
	living := []taskstore.Change{
		taskstore.Ask{By: by, Number: task.Asked + 1 + off, Question: data},
		taskstore.Answer{Answers: answers},
		taskstore.Answer{Answers: answers, ReserveFor: "next"},
		taskstore.Claim{By: taskstore.Holder{Node: "next", Attempt: task.Attempt + 1 + off}, Rerunnable: len(data) < 2},
		taskstore.Park{By: by, Questions: make([][]byte, len(numbers)), State: data, Delay: time.Duration(off) * time.Second, Reserve: reserve},
		taskstore.Withdraw{By: by, Questions: numbers},
		taskstore.Progress{By: by, Message: string(data), Progress: float64(off), Total: math.NaN()},
		taskstore.Record{By: by, First: task.Entries + 1 + off, Entries: []taskstore.Entry{{Head: data, Body: data}}},
		taskstore.CompleteElicitation{By: by, ID: string(data)},
		taskstore.HandOff{By: by}, taskstore.Detach{By: by}, taskstore.Report{Report: data},
		taskstore.Release{By: by, Reserve: reserve}, taskstore.Unreserve{From: by}, taskstore.Recover{From: by},
	}
	ending := []taskstore.Change{
		taskstore.Cancel{Reason: string(data)}, taskstore.Expire{},
		taskstore.Complete{By: by, Result: data}, taskstore.Fail{By: by, Error: data},
	}
	return rapid.SampledFrom(slices.Concat(living, waiting, living, waiting, living, waiting, ending)).Draw(t, "change")
}

func awaited(task *taskstore.Task) (names []string) {
	for _, w := range task.Waits {
		if w.Signal {
			names = append(names, w.Name)
		}
	}
	return names
}

func aboutEvents(c taskstore.Change) bool {
	switch c.(type) {
	case taskstore.TakeEvent, taskstore.SettleEvent:
		return true
	}
	return false
}

// A step is one call of Apply. after is before if the change was refused.
type step struct {
	before, after *taskstore.Task
	change        taskstore.Change
	events        bool // its scope raises them
	now           time.Time
	write         taskstore.Write
	err           error
	earlierParts  map[string][]byte
}

func (s step) scope() taskstore.Scope {
	if s.events {
		return mine.WithEvents()
	}
	return mine
}

// forEveryStep makes random changes to new tasks, and has holds check each of them.
func forEveryStep(t *testing.T, holds func(*rapid.T, step)) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		task, now := admit(rapid.SampledFrom([]string{"node", ""}).Draw(t, "node")), epoch
		parts, events := map[string][]byte{}, rapid.Bool().Draw(t, "events")
		if rapid.Bool().Draw(t, "reserved") {
			task.Attempt, task.RunAt = 0, epoch
		}
		for range 40 {
			now = now.Add(time.Duration(rapid.IntRange(-200, 1000).Draw(t, "ms")) * time.Millisecond)
			before := *task
			before.Open, before.Waits = slices.Clone(task.Open), slices.Clone(task.Waits)
			s := step{before: &before, after: task, change: drawChange(t, task), events: events, now: now, earlierParts: parts}
			if s.write, s.err = taskstore.Apply(s.scope(), task, s.change, now); s.err == nil {
				s.after = s.write.Task
			}
			same(t, "Apply's input", &before, task)
			holds(t, s)
			task = s.after
			maps.Copy(parts, s.write.Parts)
		}
	})
}

func same[T any](t *rapid.T, what string, want, got T) {
	if reflect.DeepEqual(want, got) {
		return // far quicker than a diff
	}
	if diff := cmp.Diff(want, got, owners, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func TestApplyIsPure(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		again, err := taskstore.Apply(s.scope(), s.before, s.change, s.now)
		same(t, "the same call again", s.write, again)
		same(t, "refused", s.err != nil, taskstore.Refused(err))
	})
}

func TestFinishedNeverChanges(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		_, cancels := s.change.(taskstore.Cancel)
		_, signals := s.change.(taskstore.Signal)
		same(t, "refused as finished", s.before.Finished() && !aboutEvents(s.change) || (cancels || signals) && s.before.Reported, errors.Is(s.err, taskstore.ErrFinished))
		if kept := time.Hour; s.after.Finished() {
			if s.after.EventsDelivered < s.after.EventsRaised {
				kept = taskstore.EventRetention
			}
			same(t, "the end of its retention", s.after.UpdatedAt.Add(kept), s.after.ExpiresAt)
		}
		if want, got := *s.before, s.after; want.Finished() {
			want.Revision, want.ReadAt, want.ExpiresAt = got.Revision, got.ReadAt, got.ExpiresAt
			want.EventAt, want.EventsDelivered, want.EventFailures = got.EventAt, got.EventsDelivered, got.EventFailures
			same(t, "all but its events", taskstore.Write{Task: &want}, taskstore.Write{Task: got, Parts: s.write.Parts, Outcome: s.write.Outcome})
		}
	})
}

func TestEventsAreRaisedOnceAndDeliveredInOrder(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		raised := s.before.EventsRaised
		if s.events && (s.after.Asked > s.before.Asked || s.after.Finished() && !s.before.Finished()) {
			raised++
			same(t, "the new event's status", s.after.Status, s.after.EventStatus(raised))
		}
		same(t, "events raised", raised, s.after.EventsRaised)
		for n := 1; n <= s.before.EventsRaised; n++ {
			same(t, "an earlier event's status", s.before.EventStatus(n), s.after.EventStatus(n))
		}
		delivered := s.before.EventsDelivered
		if s.change == (taskstore.SettleEvent{Number: delivered + 1}) && delivered < raised {
			delivered++
		}
		same(t, "events delivered", delivered, s.after.EventsDelivered)
		same(t, "that one will come due", delivered < raised, !s.after.EventAt.IsZero())
	})
}

func TestASignalIsSettledOnceAndWakesItsTask(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		for _, name := range []string{"a", "b"} {
			had, hadTimedOut := s.before.Signalled(name)
			came, timedOut := s.after.Signalled(name)
			signal, _ := s.change.(taskstore.Signal)
			_, stored := s.write.Parts[taskstore.SignalPart(name)]
			acknowledged, waited := signal.Name == name && s.err == nil, slices.Contains(awaited(s.before), name)
			if came != (had || acknowledged) || stored != acknowledged || acknowledged && (had || hadTimedOut) || hadTimedOut && !timedOut {
				t.Fatalf("signal %s: came %v then %v, timed out %v then %v, stored %v", name, had, came, hadTimedOut, timedOut, stored)
			}
			if (came || timedOut) && slices.Contains(awaited(s.after), name) {
				t.Fatalf("it still waits for the settled signal %s", name)
			}
			if acknowledged && waited && s.after.Suspended && s.after.RunAt.After(s.now) {
				t.Fatalf("signal %s left its task suspended", name)
			}
		}
	})
}

func TestOnlyWaitsUnderWayCount(t *testing.T) {
	task, now := admit("node"), epoch
	sleep := func() error {
		wait := &taskstore.Wait{Name: "nap", Until: now.Add(time.Second).UnixMilli()}
		w, err := taskstore.Apply(mine, task, taskstore.Record{By: task.Holder(), First: task.Entries + 1, Entries: make([]taskstore.Entry, 1), Begins: wait}, now)
		if err == nil {
			task = w.Task
		}
		return err
	}
	var err error
	for err == nil {
		err = sleep()
	}
	if !errors.Is(err, taskstore.ErrLimit) || len(task.Waits) != 256 {
		t.Fatalf("after %d sleeps at once: %v", len(task.Waits), err)
	}
	now = now.Add(time.Second)
	if err := sleep(); err != nil {
		t.Errorf("once they have ended: %v", err)
	}
}

func TestRevisionCountsChanges(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		if s.after.Revision != s.before.Revision+1 {
			s.before.ReadAt = s.after.ReadAt
			same(t, "a write with no new revision", taskstore.Write{Task: s.before},
				taskstore.Write{Task: s.after, Parts: s.write.Parts, Outcome: s.write.Outcome})
		}
		if s.after.UpdatedAt.Before(s.before.UpdatedAt) {
			t.Fatal("UpdatedAt went back with the clock")
		}
	})
}

func TestQuestionsAnswersAndStepsAreWrittenOnce(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		for name := range s.write.Parts {
			if _, again := s.earlierParts[name]; again && name != taskstore.StatePart && (name != taskstore.ReportPart || !s.after.Finished()) {
				t.Fatalf("%s was written again", name)
			}
		}
		for n := range s.after.Asked + 2 {
			_, asked := s.write.Parts[taskstore.QuestionPart(n)]
			_, answered := s.write.Parts[taskstore.AnswerPart(n)]
			wasOpen, isOpen := slices.Contains(s.before.Open, n), slices.Contains(s.after.Open, n)
			if asked != (n > s.before.Asked && n <= s.after.Asked) || asked != (isOpen && !wasOpen) || answered && (!wasOpen || isOpen) {
				t.Fatalf("question %d: asked %v, answered %v, open %v then %v", n, asked, answered, wasOpen, isOpen)
			}
		}
	})
}

func TestRepeatsHaveNoEffect(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		if settle, _ := s.change.(taskstore.SettleEvent); settle.RetryIn > 0 || s.change == (taskstore.TakeEvent{For: time.Second}) {
			return // each only puts the event off again
		}
		if again, err := taskstore.Apply(s.scope(), s.after, s.change, s.now.Add(time.Minute)); s.err == nil && err == nil {
			again.Task.ReadAt = s.after.ReadAt
			same(t, "a repeat", taskstore.Write{Task: s.after}, again)
		}
	})
}

func TestUnfinishedTaskIsSomewhere(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		task, places := s.after, 0
		for _, there := range []bool{task.Node != "", task.Queued(), task.Parked} {
			if there {
				places++
			}
		}
		waits := len(task.Open) > 0
		if places > 1 || task.Finished() && places > 0 || !task.Finished() && places == 0 && !task.HandedOff ||
			task.Suspended && !task.Queued() || task.Finished() && len(task.Waits) > 0 ||
			task.Parked && !waits || waits != (task.Status == taskstore.InputRequired) {
			t.Fatalf("impossible task: %+v", task)
		}
	})
}

func TestMessagesFit(t *testing.T) {
	task := admit("node")
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Repeat(string(rapid.SliceOf(rapid.Byte()).Draw(t, "text")), rapid.IntRange(1, 3000).Draw(t, "times"))
		w, err := taskstore.Apply(mine, task, taskstore.Cancel{Reason: text}, epoch)
		if err != nil || len(w.Task.Message) > taskstore.MaxMessage || !utf8.ValidString(w.Task.Message) {
			t.Fatalf("got %+v, %v", w.Task, err)
		}
	})
}

func TestOwnersRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id := string(rapid.SliceOfN(rapid.Byte(), 1, taskstore.MaxUserID).Draw(t, "id"))
		owner, _ := taskstore.User(id)
		parsed, err := taskstore.ParseOwner(owner.String())
		if err != nil || parsed != owner || owner.UserID() != id || strings.ContainsFunc(owner.String(), func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q became %q, then %q (%v)", id, owner, parsed, err)
		}
	})
}

func TestCrashLimit(t *testing.T) {
	task := admit("node")
	for crashes := 1; !task.Finished(); crashes++ {
		w, err := taskstore.Apply(mine, task, taskstore.Recover{From: task.Holder()}, epoch)
		if err == nil && !w.Task.Finished() {
			w, err = taskstore.Apply(mine, w.Task, taskstore.Claim{By: taskstore.Holder{Node: "node", Attempt: crashes + 1}, Rerunnable: true}, epoch)
		}
		if task = w.Task; err != nil || (task.Status == taskstore.Failed) != (crashes > taskstore.MaxCrashes) {
			t.Fatalf("after %d crashes: %+v, %v", crashes, task, err)
		}
	}
}

func TestLimits(t *testing.T) {
	task := admit("node")
	by := task.Holder()
	task.Asked, task.Entries = taskstore.MaxQuestions, taskstore.MaxEntries
	for c, task := range map[taskstore.Change]*taskstore.Task{
		&taskstore.Ask{By: by, Number: task.Asked + 1}:                                          task,
		&taskstore.Record{By: by, First: task.Entries + 1, Entries: make([]taskstore.Entry, 1)}: task,
		&taskstore.Park{By: by, Questions: make([][]byte, taskstore.MaxOpenQuestions+1)}:        admit("node"),
	} {
		if _, err := taskstore.Apply(mine, task, c, epoch); !errors.Is(err, taskstore.ErrLimit) {
			t.Errorf("%T: got %v, want ErrLimit", c, err)
		}
	}
}

func TestPointerToAChange(t *testing.T) {
	answer := &taskstore.Answer{Answers: map[int][]byte{1: []byte("yes")}}
	if _, err := taskstore.Apply(taskstore.Everything(), admit("node"), answer, epoch); !errors.Is(err, taskstore.ErrInvalid) {
		t.Errorf("an answer from no owner gave %v", err)
	}
	if got := taskstore.Size(answer); got != 3 {
		t.Errorf("Size is %d, want 3", got)
	}
}

func TestTTL(t *testing.T) {
	for _, c := range []struct{ age, retention, want time.Duration }{
		{time.Minute, time.Hour, 61 * time.Minute},
		{-time.Minute, time.Hour, time.Hour},
		{time.Minute, math.MaxInt64, math.MaxInt64},
	} {
		task := admit("node")
		task.ReadAt, task.Retention = epoch.Add(c.age), c.retention
		if got := task.TTL(); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
