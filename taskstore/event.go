package taskstore

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
)

// A task raises an event when it gets questions, and when it finishes, if the write comes
// under [Scope.WithEvents]. Events are numbered from 1, and delivered in order. Each reports
// new questions, except a last one that reports the finish. So a task stores only how many
// there are, and not the events themselves.

// EventRetention is the least time for which a finished task is kept while it has events
// that are not delivered.
const EventRetention = 7 * 24 * time.Hour

// HookRecord returns the record which says that a service takes events. It is stored as a
// node, though it stands for no process. Nodes that have an event hook renew it, for
// [EventRetention] at a time.
func HookRecord(service string) Node {
	sum := sha256.Sum256([]byte(service))
	return Node{ID: hookPrefix + hex.EncodeToString(sum[:16]), Service: service}
}

const hookPrefix = "hook:"

// IsHookRecord reports whether n is a [HookRecord].
func (n *Node) IsHookRecord() bool { return strings.HasPrefix(n.ID, hookPrefix) }

// EventStatus returns what event n reports.
func (t *Task) EventStatus(n int) Status {
	if t.Finished() && t.EndRaised && n == t.EventsRaised {
		return t.Status
	}
	return InputRequired
}

// raiseEvents raises an event if t has finished, or asked a question, since the revision before.
func (t *Task) raiseEvents(before *Task, now time.Time) {
	if t.EndRaised = t.Finished(); !t.EndRaised && t.Asked == before.Asked {
		return
	}
	if t.EventsRaised == t.EventsDelivered {
		t.EventAt = now
	}
	t.EventsRaised, t.ReadableFrom = t.EventsRaised+1, schemaVersion
}

// TakeEvent gives a node some time to deliver the task's next event, if that is due.
// Like [SettleEvent], it also applies to a finished task, and leaves all else as it is.
type TakeEvent struct{ For time.Duration }

func (TakeEvent) aboutEvents() {}

func (c TakeEvent) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if t.EventAt.IsZero() || t.EventAt.After(now) {
		return false, ErrConflict
	}
	t.EventAt = now.Add(wholeMilliseconds(c.For))
	return true, nil
}

// SettleEvent notes that event Number was delivered or, if RetryIn is set, that it was not.
type SettleEvent struct {
	Number  int
	RetryIn time.Duration
}

func (SettleEvent) aboutEvents() {}

func (c SettleEvent) apply(w *Write, now time.Time) (bool, error) {
	switch t := w.Task; {
	case c.Number != t.EventsDelivered+1 || c.Number > t.EventsRaised:
		return false, nil
	case c.RetryIn > 0:
		t.EventAt, t.EventFailures = now.Add(wholeMilliseconds(c.RetryIn)), t.EventFailures+1
	case c.Number < t.EventsRaised:
		t.EventsDelivered, t.EventAt, t.EventFailures = c.Number, now, 0
	default:
		t.EventsDelivered, t.EventAt, t.EventFailures = c.Number, time.Time{}, 0
	}
	return true, nil
}
