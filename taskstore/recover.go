package taskstore

import (
	"fmt"
	"time"
)

// When one task crashes its node, every other task on the node is interrupted too. These rules
// find and fail that one task, and spare the others:
//
//   - A task that was working in two crashes is a suspect. Suspects run again on probation: a
//     few at a time, until each has run for a while.
//   - A suspect that is on probation in a further crash gets a strike. Those with a strike run
//     again one at a time.
//   - A second strike in a row is still no proof, since tasks that have passed their probation
//     run beside it, and one of those may be slow to crash. So that task runs again before any
//     other, and a third strike fails it.

const (
	// MaxCrashes is how many crashes every re-runnable task survives.
	MaxCrashes = suspectAfter + maxStrikes - 1

	suspectAfter = 2
	maxStrikes   = 3

	// These fail a task that the strikes miss: one that crashes its node only after its
	// probation has ended, or while it has a question open.
	maxBlamed     = 10
	maxAnyCrashes = 100
)

// Suspect reports whether t must start apart from others that may have crashed its node.
func (t *Task) Suspect() bool { return t.OnProbation && t.Blamed >= suspectAfter }

// Unexplained counts the crashes that have come, since t was first a suspect, when it was
// no longer on probation. Its probation should be longer for each.
func (t *Task) Unexplained() int { return max(t.Blamed-suspectAfter-t.Strikes, 0) }

// Recover takes a task from a node that died. One that was only reserved is queued. One
// that was running is queued again, with its open questions, if that is safe, and fails
// otherwise.
type Recover struct {
	From Holder
	// Running refuses a task that has been reserved since it was seen running.
	Running bool
	// Backoff delays a suspect, and doubles with each further crash.
	Backoff time.Duration
}

func (c Recover) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if t.Reserved() && !c.Running {
		return Unreserve{c.From}.apply(w, now)
	}
	if c.From.outside || !c.From.Holds(t) {
		return false, ErrConflict
	}
	t.Crashes++
	if !t.Rerunnable {
		return t.finish(Failed, "The server stopped while the tool was running. It may have run in part, and is not safe to run again.")
	}
	if t.Suspect() {
		t.Strikes++
	}
	// A task with an open question or wait is not blamed, since it was only waiting. But its
	// next run works until it reaches that point again, so until then it is on probation, and
	// can be blamed.
	waiting := len(t.Open)+len(t.Waits) > 0
	if !waiting || t.OnProbation {
		t.Blamed++
	}
	if t.Strikes >= maxStrikes || t.Blamed > maxBlamed || t.Crashes > maxAnyCrashes {
		return t.finish(Failed, fmt.Sprintf("The server stopped %d times while the tool was running. It may have run in part.", t.Crashes))
	}
	t.Node, t.RunAt, t.OnProbation = "", now, waiting || t.Blamed >= suspectAfter
	if t.Suspect() { // those with a strike come back first
		t.RunAt = now.Add((c.Backoff << min(t.Unexplained(), 5)).Truncate(time.Millisecond))
	}
	return true, nil
}

// EndProbation notes that an attempt has run for long enough, or has come to a wait,
// without its node dying.
type EndProbation struct{ By Holder }

func (c EndProbation) apply(w *Write, _ time.Time) (bool, error) {
	if !c.By.Holds(w.Task) {
		return false, ErrLeaseLost
	}
	changed := w.Task.OnProbation
	w.Task.OnProbation, w.Task.Strikes = false, 0
	return changed, nil
}
