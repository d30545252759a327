package taskstore

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Limits on a task's waits.
const (
	maxSignals = 1000 // names that are signalled or awaited
	maxWaits   = 256  // at one time
)

// A Wait is a sleep, or a wait for a signal, that a task has begun.
type Wait struct {
	Name   string `json:"name"`
	Signal bool   `json:"signal,omitempty"`
	Until  int64  `json:"until"` // Unix milliseconds, by the store's clock
}

// Why a [Signal] is refused. Each is also [ErrConflict].
var (
	ErrDuplicateSignal = fmt.Errorf("%w: it has had a signal of that name already", ErrConflict)
	ErrSignalLate      = fmt.Errorf("%w: its wait for that signal has timed out", ErrConflict)
)

// signalKey is short, since the header holds one for each signal.
func signalKey(name string) string {
	sum := sha256.Sum256([]byte(name))
	return base64.RawURLEncoding.EncodeToString(sum[:signalKeyLength*3/4])
}

const signalPrefix = "signal/"

// SignalPart names the value of a signal.
func SignalPart(name string) string { return signalPrefix + signalKey(name) }

// [Task.Signals] has a record for each name: a mark, which is in no key, and then the name's key.
const (
	cameMark, timedOutMark = "+", "!"
	signalKeyLength        = 12
	signalRecordLength     = 1 + signalKeyLength
)

// Signalled reports whether the named signal has come, or else whether its wait has timed out.
func (t *Task) Signalled(name string) (came, timedOut bool) {
	key := signalKey(name)
	came = strings.Contains(t.Signals, cameMark+key)
	return came, !came && strings.Contains(t.Signals, timedOutMark+key)
}

// signalNames is how many names count towards maxSignals.
func (t *Task) signalNames() int { return len(t.Signals)/signalRecordLength + len(t.Waits) }

// Signal gives the task a named value, which its tool awaits now or later. Unlike other
// changes, it is refused if it is repeated.
type Signal struct {
	Name  string
	Value []byte
}

func (c Signal) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	i := t.awaitOf(c.Name)
	switch came, timedOut := t.Signalled(c.Name); {
	case t.Reported:
		return false, ErrFinished
	case came:
		return false, ErrDuplicateSignal
	case timedOut || i >= 0 && t.Waits[i].Until <= now.UnixMilli():
		return false, ErrSignalLate
	case i < 0 && t.signalNames() >= maxSignals:
		return false, errTooManySignals
	case i >= 0 && t.Suspended && t.RunAt.After(now):
		t.RunAt = now
	}
	t.settleSignal(c.Name, cameMark)
	t.ReadableFrom = schemaVersion
	w.setPart(SignalPart(c.Name), c.Value)
	return true, nil
}

var errTooManySignals = fmt.Errorf("%w: a task has at most %d signals", ErrLimit, maxSignals)

// TimeOut ends the wait for a signal, unless the signal has come. It is a write so that
// no signal can be acknowledged and then missed.
type TimeOut struct {
	By   Holder
	Name string
}

func (c TimeOut) apply(w *Write, _ time.Time) (bool, error) {
	t := w.Task
	if !c.By.Holds(t) {
		return false, ErrLeaseLost
	}
	if came, timedOut := t.Signalled(c.Name); came || timedOut {
		return false, nil
	}
	t.settleSignal(c.Name, timedOutMark)
	return true, nil
}

// Suspend ends the attempt, and queues the task to run again at Until, or as soon as one
// of the Signals has come.
type Suspend struct {
	By      Holder
	Until   time.Time
	Signals []string
}

func (c Suspend) apply(w *Write, now time.Time) (bool, error) {
	t := w.Task
	if err := t.endAttempt(c.By); err != nil {
		return false, err
	}
	t.Suspended, t.OnProbation, t.Strikes, t.RunAt = true, false, 0, time.UnixMilli(c.Until.UnixMilli())
	if t.RunAt.Before(now) || slices.ContainsFunc(c.Signals, func(name string) bool { came, _ := t.Signalled(name); return came }) {
		t.RunAt = now
	}
	return true, nil
}

// awaitOf returns the index in t.Waits of the wait for the named signal, or -1.
func (t *Task) awaitOf(name string) int {
	return slices.IndexFunc(t.Waits, func(w Wait) bool { return w.Signal && w.Name == name })
}

func (t *Task) settleSignal(name, mark string) {
	t.Signals += mark + signalKey(name)
	t.dropWaits(func(w Wait) bool { return w.Signal && w.Name == name })
}

func (t *Task) beginWait(wait Wait, now time.Time) error {
	if err := ValidateNames(wait.Name); err != nil {
		return err
	}
	t.dropEndedWaits(now)
	switch came, timedOut := t.Signalled(wait.Name); {
	case wait.Signal && (came || timedOut):
		return nil
	case wait.Signal && t.signalNames() >= maxSignals:
		return errTooManySignals
	case len(t.Waits) >= maxWaits:
		return fmt.Errorf("%w: a task has at most %d waits at a time", ErrLimit, maxWaits)
	}
	t.Waits = append(slices.Clip(t.Waits), wait)
	return nil
}

// dropEndedWaits removes the waits whose time has come, and all those of a finished task. It
// records an overdue wait for a signal as timed out, since a handler that has stopped waiting
// will send no [TimeOut].
func (t *Task) dropEndedWaits(now time.Time) {
	for _, w := range t.Waits {
		if w.Signal && w.Until <= now.UnixMilli() {
			t.settleSignal(w.Name, timedOutMark)
		}
	}
	t.dropWaits(func(w Wait) bool { return t.Finished() || w.Until <= now.UnixMilli() })
}

func (t *Task) dropWaits(over func(Wait) bool) {
	if slices.ContainsFunc(t.Waits, over) {
		if t.Waits = slices.DeleteFunc(slices.Clone(t.Waits), over); len(t.Waits) == 0 {
			t.Waits = nil
		}
	}
}
