package ops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An Event is one line of a task's timeline.
type Event struct {
	// At is zero if the time was not kept: by schema version 1, or beyond [taskstore.MaxHistory].
	At      time.Time       `json:"at,omitzero"`
	Kind    string          `json:"kind"` // task, attempt, step, retry, sleep, question, signal or outside
	Text    string          `json:"text"`
	Quote   string          `json:"quote,omitempty"` // a question, or an error's text
	Bad     bool            `json:"bad,omitempty"`
	Payload json.RawMessage `json:"payload,omitempty"`

	// order is twice the number of journal entries by then, less one for an entry itself.
	order int
}

// timeline merges the journal with the task's history. Both are in order, and a moment says
// how long the journal was, so no clock decides.
func (p parts) timeline(t *taskstore.Task, entries []int, questions []Question) []Event {
	var events []Event
	happened := func(kind taskstore.MomentKind, n int) bool {
		return slices.ContainsFunc(t.History, func(m taskstore.Moment) bool { return m.Kind == kind && m.Number == n })
	}
	created := Event{At: t.CreatedAt.UTC(), Kind: "task", Text: "Created", order: -1}
	if t.Attempt > 0 && t.ReadableFrom > 0 && len(t.History) < taskstore.MaxHistory && !happened(taskstore.AttemptBegan, 1) {
		created.Text = "Created, and attempt 1 began"
	}
	events = append(events, created)
	if len(entries) < t.Entries || len(t.History) == taskstore.MaxHistory {
		events = append(events, Event{Kind: "task", Text: "Some earlier events are left out", order: -1})
	}
	asked := map[int]Question{}
	for _, q := range questions {
		if asked[q.number] = q; !happened(taskstore.QuestionAsked, q.number) {
			events = append(events, q.event())
		}
		if q.Answer != nil && !happened(taskstore.QuestionAnswered, q.number) {
			events = append(events, q.answerEvent())
		}
	}
	signals := map[string]string{} // names by part
	for _, n := range entries {
		e, value := p.entry(n)
		if event, ok := p.entryEvent(e, value); ok {
			event.At, event.order = timeOf(e.At), 2*n-1
			events = append(events, event)
		}
		if e.Signal {
			signals[taskstore.SignalPart(e.Deadline)] = fmt.Sprintf("the signal %q", e.Deadline)
		}
	}
	for _, m := range t.History {
		event := p.momentEvent(m, asked[m.Number], cmp.Or(signals[m.Part], "a signal"))
		event.At, event.order = timeOf(m.At), 2*m.Entries
		events = append(events, event)
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.order - b.order })
	if t.Finished() {
		events = append(events, Event{At: t.UpdatedAt.UTC(), Kind: "task", Text: endingTexts[t.Ending()], Bad: erred(t)})
	}
	return events
}

var endingTexts = map[taskstore.Ending]string{
	taskstore.EndedWell: "Succeeded", taskstore.EndedToolError: "Ended with a tool error", taskstore.EndedFailed: "Failed", taskstore.EndedCancelled: "Cancelled",
}

func timeOf(milliseconds int64) time.Time {
	if milliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}

// entryEvent reports false for an entry that only repeats an answer.
func (p parts) entryEvent(e *record.Entry, value []byte) (_ Event, ok bool) {
	failed := func(kind, text string) (Event, bool) {
		return Event{Kind: kind, Text: text, Quote: failureText(value), Bad: true}, true
	}
	length := "until " + Time(time.UnixMilli(e.Until))
	if e.At > 0 { // each deadline is a few milliseconds late
		length = "for " + Duration(time.UnixMilli(e.Until).Sub(time.UnixMilli(e.At)).Round(100*time.Millisecond))
	}
	switch step, retry := retryOf(e.Deadline); {
	case e.IsStep() && e.Failed:
		return failed("step", fmt.Sprintf("Try %d of step %q failed", e.Try, e.Step))
	case e.IsStep():
		return Event{Kind: "step", Text: fmt.Sprintf("Step %q finished", e.Step), Payload: p.payload(value)}, true
	case e.Signal:
		return Event{Kind: "signal", Text: fmt.Sprintf("Began to wait %s for the signal %q", length, e.Deadline)}, true
	case retry:
		return Event{Kind: "retry", Text: fmt.Sprintf("Began to wait %s to retry step %q", length, step)}, true
	case e.Deadline != "":
		return Event{Kind: "sleep", Text: fmt.Sprintf("Began to sleep %s in %q", length, e.Deadline)}, true
	case e.Wait != "":
		return failed("sleep", fmt.Sprintf("The wait %q failed", e.Wait))
	case e.HandOff:
		return failed("outside", "A hand-off failed")
	case e.Failed:
		return failed("question", "A question got no answer")
	}
	return Event{}, false
}

// retryWait matches the name that package execute gives the wait between two tries of a step.
var retryWait = regexp.MustCompile(`^retry \d+ of (.*) \([0-9a-f]{8}\)$`)

func retryOf(wait string) (step string, ok bool) {
	if m := retryWait.FindStringSubmatch(wait); m != nil {
		return m[1], true
	}
	return "", false
}

func (q Question) event() Event {
	return Event{Kind: "question", Text: fmt.Sprintf("Asked question %d", q.number), Quote: cmp.Or(q.Message, q.Method), Payload: q.Params}
}

func (q Question) answerEvent() Event {
	return Event{Kind: "question", Text: fmt.Sprintf("Question %d was answered", q.number), Payload: q.Answer}
}

// momentEvent is given the question and the signal that m may be about.
func (p parts) momentEvent(m taskstore.Moment, q Question, signal string) Event {
	q.number = m.Number
	switch m.Kind {
	case taskstore.AttemptBegan:
		return Event{Kind: "attempt", Text: fmt.Sprintf("Attempt %d began", m.Number)}
	case taskstore.AttemptEnded:
		return Event{Kind: "attempt", Text: fmt.Sprintf("Attempt %d ended", m.Number)}
	case taskstore.AttemptCrashed:
		return Event{Kind: "attempt", Text: fmt.Sprintf("Attempt %d was found to have died with its node", m.Number), Bad: true}
	case taskstore.QuestionAsked:
		return q.event()
	case taskstore.QuestionAnswered:
		return q.answerEvent()
	case taskstore.QuestionClosed:
		return Event{Kind: "question", Text: fmt.Sprintf("Question %d was withdrawn", m.Number)}
	case taskstore.SignalCame:
		return Event{Kind: "signal", Text: "Got " + signal, Payload: p.payload(p.stored[m.Part])}
	case taskstore.SignalTimedOut:
		return Event{Kind: "signal", Text: "Gave up waiting for " + signal, Bad: true}
	case taskstore.WorkHandedOff:
		return Event{Kind: "outside", Text: "Handed off to outside work"}
	case taskstore.WorkReported:
		return Event{Kind: "outside", Text: "The outside work reported"}
	}
	return Event{Kind: "task", Text: string(m.Kind)} // from a newer mcptasks
}

// waitingFor words each thing that an unfinished task waits for now.
func waitingFor(t *taskstore.Task, view *Task, questions []Question) (things []string) {
	for _, q := range questions {
		if q.Open {
			things = append(things, fmt.Sprintf("waiting for the answer to question %d", q.number))
		}
	}
	for _, wait := range t.Waits {
		if time.UnixMilli(wait.Until).After(t.ReadAt) {
			things = append(things, describeWait(wait, t.ReadAt)+", until "+Time(time.UnixMilli(wait.Until)))
		}
	}
	if len(things) == 0 && !t.Finished() {
		return []string{view.Where}
	}
	return things
}
