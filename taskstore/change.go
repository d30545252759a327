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
// [Answer] and [Cancel] come from a task's owner. [Claim], [Recover] and
// [Expire] come from any node. The others come from the work itself, and are
// refused with [ErrLeaseLost] unless their By holds the task.
type Change interface {
	apply(w *Write, now time.Time) (changed bool, err error)
}

// Answer stores answers by question number. Those not open are ignored.
type Answer struct{ Answers map[int][]byte }

func (Answer) ownerOnly() {}

// maxAnswered bounds the bytes in [Task.Answered].
const maxAnswered = 512

func (c Answer) apply(w *Write, _ time.Time) (bool, error) {
	t, room := w.Task, maxAnswered
	return t.closeQuestions(func(n int) bool {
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
	}), nil
}

// Cancel ends the task as [Cancelled].
type Cancel struct{ Reason string }

func (c Cancel) apply(w *Write, _ time.Time) (bool, error) {
	return w.Task.finish(Cancelled, c.Reason)
}

// Claim gives a queued task to a node, as the attempt after the one it read.
type Claim struct {
	Lease      Lease
	Rerunnable bool // what that node's version of the tool declares
}

func (c Claim) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if c.Lease.Node == "" || ValidateNames(c.Lease.Node) != nil {
		return false, fmt.Errorf("%w: a claim needs a node", ErrInvalid)
	}
	if c.Lease.Holds(t) {
		return false, nil
	}
	if !t.Queued() || t.RunAt.After(now) || c.Lease.Attempt != t.Attempt+1 {
		return false, ErrConflict
	}
	t.Node, t.Attempt, t.Rerunnable = c.Lease.Node, c.Lease.Attempt, c.Rerunnable
	t.RunAt, t.Promoted = time.Time{}, false
	return true, nil
}

// Recover takes a task from a node that died. It is queued again, with its open
// questions, if that is safe, and fails otherwise.
type Recover struct{ From Lease }

func (c Recover) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if c.From.outside || !c.From.Holds(t) {
		return false, ErrConflict
	}
	t.Crashes++
	switch {
	case !t.Rerunnable:
		return t.finish(Failed, "The server stopped while the tool was running. It may have run in part, and is not safe to run again.")
	case t.Crashes > MaxCrashes:
		return t.finish(Failed, fmt.Sprintf("The server stopped %d times while the tool was running. It may have run in part.", t.Crashes))
	}
	t.Node, t.RunAt = "", now
	return true, nil
}

// Expire fails a task that is past its maximum age.
type Expire struct{}

func (Expire) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if now.Before(t.ExpiresAt) {
		return false, ErrConflict
	}
	return t.finish(Failed, fmt.Sprintf("The task passed its maximum age of %v.", t.ExpiresAt.Sub(t.CreatedAt)))
}

// Progress reports how far the work has come. A number that is not finite
// counts as zero.
type Progress struct {
	By       Lease
	Message  string
	Progress float64
	Total    float64
}

func (c Progress) apply(w *Write, _ time.Time) (bool, error) {
	t := w.Task
	if !c.By.Holds(t) {
		return false, ErrLeaseLost
	}
	message, progress, total := statusMessage(c.Message), finite(c.Progress), finite(c.Total)
	changed := message != t.Message || progress != t.Progress || total != t.Total
	t.Message, t.Progress, t.Total = message, progress, total
	return changed, nil
}

// Ask opens a question while the work goes on. Number must be the next one, or
// it is [ErrConflict]: that is how a number never comes to mean two questions.
type Ask struct {
	By       Lease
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
	By        Lease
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
	By        Lease
	Questions [][]byte
	State     []byte
	Delay     time.Duration
}

func (c Park) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if err := t.letGo(c.By); err != nil {
		return false, err
	}
	t.Open = nil
	if err := w.ask(c.Questions...); err != nil {
		return false, err
	}
	w.setPart(StatePart, c.State)
	t.Rounds, t.RoundStart = t.Rounds+1, t.Asked
	if t.Parked = len(c.Questions) > 0; !t.Parked {
		t.RunAt = now.Add(c.Delay.Truncate(time.Millisecond))
	}
	return true, nil
}

// Step records finished step Number, unless it is recorded already.
type Step struct {
	By     Lease
	Number int
	Record []byte
}

func (c Step) apply(w *Write, _ time.Time) (bool, error) {
	t := w.Task
	switch {
	case !c.By.Holds(t):
		return false, ErrLeaseLost
	case c.Number <= t.Steps:
		return false, nil
	case c.Number > t.Steps+1:
		return false, ErrConflict
	case c.Number > MaxSteps:
		return false, fmt.Errorf("%w: a task has at most %d steps", ErrLimit, MaxSteps)
	}
	t.Steps++
	w.setPart(StepPart(c.Number), c.Record)
	return true, nil
}

// HandOff lets [Outside] write the task. The node keeps it too, until [Detach].
type HandOff struct{ By Lease }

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
type Detach struct{ By Lease }

func (c Detach) apply(w *Write, _ time.Time) (bool, error) {
	if err := w.Task.letGo(c.By); err != nil {
		return false, err
	}
	if !w.Task.HandedOff {
		return false, ErrConflict
	}
	return true, nil
}

// Release ends the attempt and queues the task for any node, with its open
// questions. It does not count as a crash.
type Release struct{ By Lease }

func (c Release) apply(w *Write, now time.Time) (bool, error) {
	w.Task.RunAt = now
	return true, w.Task.letGo(c.By)
}

// Complete ends the task as [Completed].
type Complete struct {
	By        Lease
	Result    []byte
	ToolError bool
}

func (c Complete) apply(w *Write, _ time.Time) (bool, error) {
	if !c.By.Holds(w.Task) {
		return false, ErrLeaseLost
	}
	w.Outcome, w.Task.ToolError = c.Result, c.ToolError
	return w.Task.finish(Completed, "")
}

// Fail ends the task as [Failed].
type Fail struct {
	By     Lease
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
	t.Status, t.Message = s, statusMessage(message)
	return true, nil
}

// letGo ends a node's attempt. Outside work has no attempt to end.
func (t *Task) letGo(by Lease) error {
	if by.outside || !by.Holds(t) {
		return ErrLeaseLost
	}
	t.Node = ""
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
