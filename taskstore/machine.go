package taskstore

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Limits that hold in every store.
const (
	MaxName          = 255     // bytes in the name of a service, tool or node, or in a key
	MaxMessage       = 2048    // bytes in a status message; a longer one is cut
	MaxQuestions     = 10_000  // per task
	MaxOpenQuestions = 256     // per task at one time
	MaxEntries       = 100_000 // in a task's journal
)

// schemaVersion is the stored format that this state machine writes.
const schemaVersion = 2

// A NewTask asks for a task.
type NewTask struct {
	ID      string // from [NewID]
	Service string
	Owner   Owner
	Tool    string
	Key     string // optional idempotency key, unique per service and owner
	Call    []byte
	Journal []Entry // what the call had recorded before it needed a task

	Node       string // the node that runs it at once; "" queues it
	Reserved   bool   // Node runs it later, and not at once
	Promoted   bool   // Node is running it already
	Hidden     bool
	Rerunnable bool

	// RunAt, if it is yet to come, keeps a queued task waiting until then. Its maximum age
	// counts from there.
	RunAt time.Time

	LimitKey string // at most 40 bytes; see [Task.LimitKey]
	Limit    int

	Retention     time.Duration
	MaxAge        time.Duration
	MaxUnfinished int // the owner's limit, this task included

	// UnknownFields sets [Task.UnknownFields]. It lets storetest stand in for a newer mcptasks.
	UnknownFields string
}

// Validate reports [ErrInvalid] unless every store can keep n.
func (n *NewTask) Validate() error {
	switch {
	case !ValidID(n.ID):
		return fmt.Errorf("%w: the ID is not from NewID", ErrInvalid)
	case n.Owner == Owner{}:
		return fmt.Errorf("%w: a task needs an owner", ErrInvalid)
	case n.Service == "" || n.Tool == "":
		return fmt.Errorf("%w: a task needs a service and a tool", ErrInvalid)
	case n.Retention <= 0 || n.MaxAge <= 0 || n.MaxUnfinished <= 0:
		return fmt.Errorf("%w: retention, maximum age and the owner's limit must be positive", ErrInvalid)
	case n.UnknownFields != "" && !json.Valid([]byte(`{"":0,`+n.UnknownFields+`}`)):
		return fmt.Errorf("%w: the unknown fields are not members of a JSON object", ErrInvalid)
	case len(n.LimitKey) > 40 || n.LimitKey != "" && (n.Limit <= 0 || n.Node != "" && !n.Reserved):
		return fmt.Errorf("%w: a task with a limit needs a short key and a positive limit, and must be claimed", ErrInvalid)
	}
	return ValidateNames(n.Service, n.Tool, n.Key, n.Node, n.LimitKey)
}

// ValidateNames reports [ErrInvalid] unless each name is at most [MaxName]
// bytes of UTF-8 with no control character.
func ValidateNames(names ...string) error {
	for _, name := range names {
		if len(name) > MaxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("%w: name %.80q is not at most %d bytes of printable UTF-8", ErrInvalid, name, MaxName)
		}
	}
	return nil
}

// A Write is what a store must commit, all or nothing.
type Write struct {
	Task    *Task
	Parts   map[string][]byte
	Outcome []byte // nil leaves the stored outcome as it is
}

func (w *Write) setPart(name string, data []byte) {
	if w.Parts == nil {
		w.Parts = map[string][]byte{}
	}
	w.Parts[name] = data
}

// CheckQuota reports [ErrLimit] unless an owner with that many unfinished tasks
// may have one more.
func CheckQuota(unfinished, limit int) error {
	if unfinished >= limit {
		return fmt.Errorf("%w: you have %d unfinished tasks; wait for one to finish, or cancel one", ErrLimit, limit)
	}
	return nil
}

// Admit makes the first revision of a task whose owner has that many unfinished
// ones. It is pure.
func Admit(n NewTask, unfinished int, now time.Time) (Write, error) {
	if err := n.Validate(); err != nil {
		return Write{}, err
	}
	if err := CheckQuota(unfinished, n.MaxUnfinished); err != nil {
		return Write{}, err
	}
	t := &Task{
		ID: n.ID, Service: n.Service, Owner: n.Owner, Tool: n.Tool, Key: n.Key, Hidden: n.Hidden,
		Revision: 1, Status: Working,
		CreatedAt: now, UpdatedAt: now, ReadAt: now,
		ExpiresAt: now.Add(wholeMilliseconds(n.MaxAge)), Retention: wholeMilliseconds(n.Retention),
		LimitKey: n.LimitKey, Limit: n.Limit,
		Node: n.Node, Rerunnable: n.Rerunnable, ReadableFrom: schemaVersion, UnknownFields: n.UnknownFields,
	}
	if n.Node == "" || n.Reserved {
		if t.RunAt = now; n.RunAt.After(now) {
			t.RunAt = time.UnixMilli(n.RunAt.Add(time.Millisecond - 1).UnixMilli()) // never early
			t.ExpiresAt = t.RunAt.Add(wholeMilliseconds(n.MaxAge))
		}
	} else {
		t.Attempt, t.Promoted = 1, n.Promoted
	}
	w := Write{Task: t, Parts: map[string][]byte{CallPart: n.Call}}
	if err := w.record(n.Journal); err != nil {
		return Write{}, err
	}
	return w, nil
}

// Apply is the state machine: it makes the revision of t that follows c, for a
// caller confined to s. t is nil if there is no such task. A change with no
// effect gives t's own revision, and then nothing need be written. It is pure.
func Apply(s Scope, t *Task, c Change, now time.Time) (Write, error) {
	if t == nil {
		return Write{}, ErrNotFound
	}
	next := *t
	next.ReadAt, next.Outcome = now, nil
	if !s.Finds(&next) {
		return Write{}, ErrNotFound
	}
	if c == nil {
		return Write{}, fmt.Errorf("%w: the change is nil", ErrInvalid)
	}
	if _, answers := c.(interface{ ownerOnly() }); answers && s.anyOwner {
		return Write{}, fmt.Errorf("%w: only a task's owner answers its questions", ErrInvalid)
	}
	if _, aboutEvents := c.(interface{ aboutEvents() }); t.Finished() && !aboutEvents {
		return Write{}, ErrFinished
	}

	if t.Locked && !needsNoKey(c) {
		return Write{}, ErrNoKey
	}

	w := Write{Task: &next}
	next.Answered = nil
	changed, err := c.apply(&w, now)
	if err != nil {
		return Write{}, err
	}
	if len(w.Outcome) == 0 {
		w.Outcome = nil // not every database tells the two apart
	}
	if changed {
		next.Revision++
		if now.After(t.UpdatedAt) && !t.Finished() {
			next.UpdatedAt = now
		}
		if s.events && !t.Finished() {
			next.raiseEvents(t, now)
		}
		next.deriveStatus(now)
		w.noteHistory(t, now)
		if next.Reported && next.Finished() && !t.Finished() {
			// The report is not kept, since it holds the result as it was before the host's
			// middleware could redact it.
			w.setPart(ReportPart, []byte{})
		}
	} else {
		next.Answered = t.Answered
	}
	return w, nil
}

// deriveStatus sets the fields that follow from the others, whichever change was made.
func (t *Task) deriveStatus(now time.Time) {
	t.dropEndedWaits(now)
	switch {
	case t.Finished():
		t.Node, t.RunAt, t.Parked, t.Suspended, t.Open = "", time.Time{}, false, false, nil
		if t.ExpiresAt = t.UpdatedAt.Add(t.Retention); !t.EventAt.IsZero() {
			t.ExpiresAt = t.UpdatedAt.Add(max(t.Retention, EventRetention))
		}
	case len(t.Open) > 0:
		t.Status = InputRequired
	default:
		t.Status, t.Open = Working, nil
		if t.Parked {
			t.Parked, t.RunAt = false, now
		}
	}
}

func wholeMilliseconds(d time.Duration) time.Duration {
	return max(d.Truncate(time.Millisecond), time.Millisecond)
}

// CutMessage makes any text fit to be a status message.
func CutMessage(s string) string {
	s = strings.ToValidUTF8(s[:min(len(s), 2*MaxMessage)], "\uFFFD")
	if len(s) <= MaxMessage {
		return strings.Clone(s) // lets go of a large original
	}
	const mark = "…"
	return strings.ToValidUTF8(s[:MaxMessage-len(mark)], "") + mark
}
