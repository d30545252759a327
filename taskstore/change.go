package taskstore

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

// A Change is one transition of the state machine; see [Apply]. Repeating a
// change that was applied has no further effect, so one whose outcome is unknown
// can be sent again.
//
// [Answer] and [Cancel] come from a task's owner, and [Signal] from the host. [Claim], [Unreserve], [Recover]
// and [Expire] come from any node. The others come from the work itself, and are
// refused with [ErrLeaseLost] unless their By holds the task.
type Change interface {
	apply(w *Write, now time.Time) (changed bool, err error)
}

// Answer stores answers by question number. Those not open are ignored.
type Answer struct {
	Answers map[int][]byte
	// ReserveFor is the node for which to reserve a parked task, if these are the last
	// answers that it needs. By default it is queued.
	ReserveFor string
}

// ownerOnly has [Apply] refuse an answer under a scope that is not confined to one owner.
func (Answer) ownerOnly() {}

// maxAnswered bounds the bytes in [Task.Answered].
const maxAnswered = 512

func (c Answer) apply(w *Write, _ time.Time) (bool, error) {
	if err := ValidateNames(c.ReserveFor); err != nil {
		return false, err
	}
	t, room := w.Task, maxAnswered
	changed := t.closeQuestions(func(n int) bool {
		answer, ok := c.Answers[n]
		if !ok {
			return false
		}
		w.setPart(AnswerPart(n), answer)
		if room -= len(answer); room >= 0 && len(answer) > 0 && t.Node != "" {
			if t.Answered == nil {
				t.Answered = map[int][]byte{}
			}
			t.Answered[n] = answer
		}
		return true
	})
	if t.Parked && len(t.Open) == 0 && c.ReserveFor != "" {
		t.Node, t.ReadableFrom = c.ReserveFor, schemaVersion
	}
	return changed, nil
}

// Cancel ends the task as [Cancelled]. After a [Report] it is too late, and is
// refused with [ErrFinished].
type Cancel struct{ Reason string }

func (c Cancel) apply(w *Write, _ time.Time) (bool, error) {
	if w.Task.Reported {
		return false, ErrFinished
	}
	return w.Task.finish(Cancelled, c.Reason)
}

// Claim starts the attempt after the one that the node read. The task must be queued
// and due, or reserved for that node, which then decides when it is due.
type Claim struct {
	By         Holder
	Rerunnable bool // what that node's version of the tool declares
}

func (c Claim) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if c.By.Node == "" || ValidateNames(c.By.Node) != nil {
		return false, fmt.Errorf("%w: a claim needs a node", ErrInvalid)
	}
	if c.By.Holds(t) {
		return false, nil
	}
	available := t.Queued() && !t.RunAt.After(now) || t.Reserved() && t.Node == c.By.Node
	if !available || c.By.Attempt != t.Attempt+1 {
		return false, ErrConflict
	}
	t.Node, t.Attempt = c.By.Node, c.By.Attempt
	t.Rerunnable = c.Rerunnable || t.Reported // finishing a report does not run the tool
	t.RunAt, t.Promoted, t.Suspended, t.ReadableFrom = time.Time{}, false, false, schemaVersion
	return true, nil
}

// Unreserve queues a reserved task for any node.
type Unreserve struct{ From Holder }

func (c Unreserve) apply(w *Write, _ time.Time) (bool, error) {
	if !w.Task.Reserved() || w.Task.Holder() != c.From {
		return false, ErrConflict
	}
	w.Task.Node = ""
	return true, nil
}

// Expire fails a task that is past its maximum age.
type Expire struct{}

func (Expire) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if now.Before(t.ExpiresAt) {
		return false, ErrConflict
	}
	t.TooOld = true
	if t.Reported {
		return t.finish(Failed, "The work has ended, but no node that has its tool came to finish the task.")
	}
	return t.finish(Failed, fmt.Sprintf("The task passed its maximum age of %v.", t.ExpiresAt.Sub(t.CreatedAt)))
}

// Progress reports how far the work has come. A number that is not finite
// counts as zero.
type Progress struct {
	By       Holder
	Message  string
	Progress float64
	Total    float64
}

func (c Progress) apply(w *Write, _ time.Time) (bool, error) {
	t := w.Task
	if !c.By.Holds(t) {
		return false, ErrLeaseLost
	}
	message, progress, total := CutMessage(c.Message), finite(c.Progress), finite(c.Total)
	changed := message != t.Message || progress != t.Progress || total != t.Total
	t.Message, t.Progress, t.Total = message, progress, total
	return changed, nil
}

// CompleteElicitation notes that the interaction behind a URL elicitation is over,
// so that whichever node follows the task can tell the client.
type CompleteElicitation struct {
	By Holder
	ID string
}

// maxCompletedElicitations bounds [Task.CompletedElicitations].
const maxCompletedElicitations = 32

func (c CompleteElicitation) apply(w *Write, _ time.Time) (bool, error) {
	t := w.Task
	if !c.By.Holds(t) {
		return false, ErrLeaseLost
	}
	if err := ValidateNames(c.ID); err != nil || slices.Contains(t.CompletedElicitations, c.ID) {
		return false, err
	}
	kept := t.CompletedElicitations[max(0, len(t.CompletedElicitations)+1-maxCompletedElicitations):]
	t.CompletedElicitations = append(slices.Clip(kept), c.ID)
	return true, nil
}

// Ask opens a question while the work goes on. Number must be the next one, or
// it is [ErrConflict]: that is how a number never comes to mean two questions.
type Ask struct {
	By       Holder
	Number   int
	Question []byte
}

func (c Ask) apply(w *Write, _ time.Time) (bool, error) {
	if !c.By.Holds(w.Task) {
		return false, ErrLeaseLost
	}
	if c.Number != w.Task.Asked+1 {
		return false, ErrConflict
	}
	return true, w.ask(c.Question)
}

// Withdraw closes questions with no answer.
type Withdraw struct {
	By        Holder
	Questions []int
}

func (c Withdraw) apply(w *Write, _ time.Time) (bool, error) {
	if !c.By.Holds(w.Task) {
		return false, ErrLeaseLost
	}
	return w.Task.closeQuestions(func(n int) bool { return slices.Contains(c.Questions, n) }), nil
}

// Park ends the attempt, and replaces any open questions with these. The last
// answer queues the task. With no questions it is queued to run after Delay.
type Park struct {
	By        Holder
	Questions [][]byte
	State     []byte
	Delay     time.Duration
	Reserve   bool // with no questions, reserve it for the same node
}

func (c Park) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if err := t.endAttempt(c.By); err != nil {
		return false, err
	}
	t.Open, t.OnProbation, t.Strikes = nil, false, 0
	if err := w.ask(c.Questions...); err != nil {
		return false, err
	}
	w.setPart(StatePart, c.State)
	t.Rounds, t.RoundStart = t.Rounds+1, t.Asked
	if t.Parked = len(c.Questions) > 0; !t.Parked {
		t.requeue(c.By, now, c.Delay, c.Reserve)
	}
	return true, nil
}

// Record adds entries to the journal, numbered from First on, unless they are there
// already.
type Record struct {
	By      Holder
	First   int
	Entries []Entry
	Begins  *Wait // a wait that begins with them, if any
}

func (c Record) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	switch {
	case !c.By.Holds(t):
		return false, ErrLeaseLost
	case c.First+len(c.Entries)-1 <= t.Entries:
		return false, nil
	case c.First != t.Entries+1:
		return false, ErrConflict
	}
	if c.Begins != nil {
		if err := t.beginWait(*c.Begins, now); err != nil {
			return false, err
		}
	}
	return true, w.record(c.Entries)
}

// HandOff lets [Outside] write the task. The node keeps it too, until [Detach].
type HandOff struct{ By Holder }

func (c HandOff) apply(w *Write, _ time.Time) (bool, error) {
	t := w.Task
	if !c.By.Holds(t) {
		return false, ErrLeaseLost
	}
	changed := !t.HandedOff
	t.HandedOff = true
	return changed, nil
}

// Detach ends the attempt and leaves a handed-off task to outside work.
type Detach struct{ By Holder }

func (c Detach) apply(w *Write, _ time.Time) (bool, error) {
	if err := w.Task.endAttempt(c.By); err != nil {
		return false, err
	}
	if !w.Task.HandedOff {
		return false, ErrConflict
	}
	return true, nil
}

// Report stores the outcome of outside work, and queues the task for a node to
// finish. From then on it cannot be cancelled, and is kept for at least a week.
type Report struct{ Report []byte }

// reportLifetime is how long a report waits for a node. Without a bound, the task of
// a tool that no node has any more could never be got rid of.
const reportLifetime = 7 * 24 * time.Hour

func (c Report) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if !Outside().Holds(t) {
		return false, ErrLeaseLost
	}
	t.Reported, t.ReadableFrom = true, schemaVersion
	t.Node, t.RunAt, t.Parked, t.Open = "", now, false, nil
	if until := now.Add(reportLifetime); until.After(t.ExpiresAt) {
		t.ExpiresAt = until
	}
	w.setPart(ReportPart, c.Report)
	return true, nil
}

// Release ends the attempt, and queues the task with its open questions, to run
// after Delay. It does not count as a crash.
type Release struct {
	By      Holder
	Delay   time.Duration
	Reserve bool // reserve it for the same node
}

func (c Release) apply(w *Write, now time.Time) (bool, error) {
	if err := w.Task.endAttempt(c.By); err != nil {
		return false, err
	}
	w.Task.requeue(c.By, now, c.Delay, c.Reserve)
	return true, nil
}

// Complete ends the task as [Completed].
type Complete struct {
	By        Holder
	Result    []byte
	ToolError bool
	ErrorText string // of a tool error
}

func (c Complete) apply(w *Write, _ time.Time) (bool, error) {
	if !c.By.Holds(w.Task) {
		return false, ErrLeaseLost
	}
	w.Outcome, w.Task.ToolError = c.Result, c.ToolError
	return w.Task.finish(Completed, c.ErrorText)
}

// Fail ends the task as [Failed].
type Fail struct {
	By     Holder
	Reason string
	Error  []byte // optional
}

func (c Fail) apply(w *Write, _ time.Time) (bool, error) {
	if !c.By.Holds(w.Task) {
		return false, ErrLeaseLost
	}
	w.Outcome = c.Error
	return w.Task.finish(Failed, cmp.Or(c.Reason, "The tool failed."))
}

func (t *Task) finish(s Status, message string) (changed bool, _ error) {
	t.Status, t.Message, t.Sealed = s, CutMessage(message), nil
	return true, nil
}

// endAttempt ends a node's attempt. Outside work has no attempt to end.
func (t *Task) endAttempt(by Holder) error {
	if by.outside || !by.Holds(t) {
		return ErrLeaseLost
	}
	t.Node = ""
	return nil
}

func (t *Task) requeue(by Holder, now time.Time, delay time.Duration, reserve bool) {
	t.RunAt = now.Add(delay.Truncate(time.Millisecond))
	if reserve {
		t.Node = by.Node
	}
}

func (w *Write) record(entries []Entry) error {
	t := w.Task
	if t.Entries+len(entries) > MaxEntries {
		return fmt.Errorf("%w: a task records at most %d steps", ErrLimit, MaxEntries)
	}
	for _, e := range entries {
		t.Entries++
		w.setPart(EntryPart(t.Entries), e.Head)
		if len(e.Body) > 0 {
			w.setPart(BodyPart(t.Entries), e.Body)
		}
	}
	return nil
}

func (t *Task) closeQuestions(closes func(n int) bool) (changed bool) {
	before := len(t.Open)
	t.Open = slices.DeleteFunc(slices.Clone(t.Open), closes)
	return len(t.Open) < before
}

func (w *Write) ask(questions ...[]byte) error {
	t := w.Task
	if t.Asked+len(questions) > MaxQuestions || len(t.Open)+len(questions) > MaxOpenQuestions {
		return fmt.Errorf("%w: a task asks at most %d questions, %d at a time", ErrLimit, MaxQuestions, MaxOpenQuestions)
	}
	t.Open = slices.Clone(t.Open)
	for _, q := range questions {
		t.Asked++
		t.Open = append(t.Open, t.Asked)
		w.setPart(QuestionPart(t.Asked), q)
	}
	return nil
}

func finite(f float64) float64 {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return 0
	}
	return f
}
