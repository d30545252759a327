package taskstore

import (
	"strconv"
	"time"
)

// Status is where a task stands, as its owner sees it.
type Status string

// A task is Working or InputRequired until it ends in one of the other three.
const (
	Working       Status = "working"
	InputRequired Status = "input_required"
	Completed     Status = "completed"
	Failed        Status = "failed"
	Cancelled     Status = "cancelled"
)

// A Task is the small, changing header of one tool call. Whatever can be large
// is a part ([TaskStore.Parts]) or the outcome.
//
// An unfinished task is in one of four places: held by a node (Node), queued
// (RunAt), parked on questions (Parked), or with outside work (HandedOff).
type Task struct {
	ID      string
	Service string
	Owner   Owner
	Tool    string
	Key     string // the idempotency key, if any
	Hidden  bool   // it serves a client without tasks, and is not listed to clients

	Revision int64 // 1 at creation, one more with each change
	Status   Status
	Message  string
	Progress float64
	Total    float64 // zero if unknown

	CreatedAt time.Time
	UpdatedAt time.Time
	ExpiresAt time.Time     // when it fails for age or, once finished, is gone
	Retention time.Duration // how long it is kept once finished

	Node       string    // the node that holds it, if any
	Attempt    int       // how many times a node has taken it
	Crashes    int       // how many nodes died holding it
	Rerunnable bool      // its tool is safe to run again after a crash
	Promoted   bool      // this attempt began before the task was stored
	RunAt      time.Time // from when a node may claim it; zero unless queued
	Parked     bool
	HandedOff  bool

	Asked      int   // questions so far; they are numbered from 1
	Open       []int // the questions that await an answer, ascending
	Rounds     int   // how many times it has been parked
	RoundStart int   // Asked when it was last parked
	Steps      int   // steps recorded; they are numbered from 1

	// Answered has the short answers that this revision stored, by question. They
	// are parts too; this spares a waiting run one read.
	Answered map[int][]byte

	// ToolError says that the result of a Completed task reports an error.
	ToolError bool

	// Outcome is the result of a Completed task or the error of a Failed one,
	// which is nil if Message is all there is. Only [TaskStore.Get] sets it.
	Outcome []byte

	// ReadAt is the store's time when it returned this value. It is not stored.
	ReadAt time.Time
}

// Finished reports whether t has ended, and so will never change.
func (t *Task) Finished() bool { return t.Status != Working && t.Status != InputRequired }

// Queued reports whether t waits for a node to claim it.
func (t *Task) Queued() bool { return !t.RunAt.IsZero() }

// Lease returns the hold of t's latest attempt.
func (t *Task) Lease() Lease { return Lease{Node: t.Node, Attempt: t.Attempt} }

// TTL is for how long after its creation t is sure to exist. It grows with t's
// age and is fixed when t finishes.
func (t *Task) TTL() time.Duration {
	if t.Finished() {
		return t.ExpiresAt.Sub(t.CreatedAt)
	}
	// Sub saturates where a sum of durations would overflow.
	return max(t.ReadAt.Add(t.Retention).Sub(t.CreatedAt), t.Retention)
}

// A Lease is the right to write a task's work: one attempt, on one node. The
// zero Lease has no such right.
type Lease struct {
	Node    string
	Attempt int

	outside bool
}

// Outside is the right that any process has to a task that was handed off.
func Outside() Lease { return Lease{outside: true} }

// Holds reports whether l may write t's work.
func (l Lease) Holds(t *Task) bool {
	if l.outside {
		return t.HandedOff && !t.Finished()
	}
	return l.Node != "" && l == t.Lease()
}

// The names of a task's parts. Only the state is ever replaced.
const (
	CallPart  = "call"  // the request, with its arguments
	StatePart = "state" // what the tool left when it last parked
)

// QuestionPart names question n.
func QuestionPart(n int) string { return "question/" + strconv.Itoa(n) }

// AnswerPart names the answer to question n.
func AnswerPart(n int) string { return "answer/" + strconv.Itoa(n) }

// StepPart names the record of step n.
func StepPart(n int) string { return "step/" + strconv.Itoa(n) }
