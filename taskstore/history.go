package taskstore

import (
	"slices"
	"time"
)

// A Moment is something that happened to a task between its creation and its finish, and
// that its journal does not record. Only operators read it.
type Moment struct {
	Kind    MomentKind `json:"is"`
	At      int64      `json:"at"`                // Unix milliseconds
	Number  int        `json:"n,omitempty"`       // of the attempt or question
	Part    string     `json:"part,omitempty"`    // the [SignalPart] of a signal
	Entries int        `json:"entries,omitempty"` // how many the journal had by then
}

// A MomentKind is what happened. Its values are part of the stored format.
type MomentKind string

// The kinds of moment.
const (
	AttemptBegan     MomentKind = "began"
	AttemptEnded     MomentKind = "ended" // and left the task unfinished
	AttemptCrashed   MomentKind = "crashed"
	QuestionAsked    MomentKind = "asked"
	QuestionAnswered MomentKind = "answered"
	QuestionClosed   MomentKind = "closed" // with no answer
	SignalCame       MomentKind = "signal"
	SignalTimedOut   MomentKind = "timedOut"
	WorkHandedOff    MomentKind = "handedOff"
	WorkReported     MomentKind = "reported"
)

// MaxHistory is how many of its latest moments a task keeps. Each write carries them all.
const MaxHistory = 24

// noteHistory adds to the task's history what has happened to it since the revision before.
func (w *Write) noteHistory(before *Task, now time.Time) {
	t := w.Task
	note := func(happened bool, kind MomentKind, number int, part string) {
		if happened {
			kept := t.History[max(len(t.History)+1-MaxHistory, 0):]
			t.History = append(slices.Clip(kept), Moment{kind, now.UnixMilli(), number, part, t.Entries})
		}
	}
	note(t.Attempt > before.Attempt, AttemptBegan, t.Attempt, "")
	note(t.Crashes > before.Crashes, AttemptCrashed, t.Attempt, "")
	if t.Finished() {
		return
	}
	for _, n := range before.Open {
		_, answered := w.Parts[AnswerPart(n)]
		note(answered, QuestionAnswered, n, "")
		note(!answered && !slices.Contains(t.Open, n), QuestionClosed, n, "")
	}
	for n := before.Asked + 1; n <= t.Asked; n++ {
		note(true, QuestionAsked, n, "")
	}
	for settled := t.Signals[len(before.Signals):]; settled != ""; settled = settled[signalRecordLength:] {
		mark, part := settled[:1], signalPrefix+settled[1:signalRecordLength]
		note(mark == cameMark, SignalCame, 0, part)
		note(mark == timedOutMark, SignalTimedOut, 0, part)
	}
	note(t.HandedOff && !before.HandedOff, WorkHandedOff, 0, "")
	note(t.Reported && !before.Reported, WorkReported, 0, "")
	running := func(t *Task) bool { return t.Node != "" && !t.Reserved() }
	note(running(before) && !running(t) && t.Crashes == before.Crashes, AttemptEnded, t.Attempt, "")
}
