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
// An unfinished task is in one of five places: running on a node, [Task.Queued] for
// any node, [Task.Reserved] for one node, Parked on questions, or HandedOff to
// outside work.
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

	Node       string    // the node that runs it, or that it is reserved for
	Attempt    int       // how many times a node has taken it
	Crashes    int       // how many nodes died while they ran it
	Rerunnable bool      // its tool is safe to run again after a crash
	Promoted   bool      // this attempt began before the task was stored
	RunAt      time.Time // from when a node may claim it; zero unless queued or reserved
	Parked     bool      // its tool returned questions, and runs again once they are answered
	HandedOff  bool      // outside work may write it
	Suspended  bool      // it is queued for when a wait ends
	Reported   bool      // outside work has left its outcome in [ReportPart], for a node to finish

	// These find the task that crashes its nodes; see [Recover].
	Blamed      int  // the crashes in which it was working, and not only waiting
	Strikes     int  // the latest crashes in a row in which it was a suspect on probation
	OnProbation bool // its present or next attempt has yet to show that it is harmless

	Asked      int   // questions so far; they are numbered from 1
	Open       []int // the questions that await an answer, ascending
	Rounds     int   // how many times it has been parked
	RoundStart int   // Asked when it was last parked
	Entries    int   // entries in its journal; they are numbered from 1

	Output int // chunks of output; they are numbered from 1

	// Waits has the sleeps and waits for signals that are under way. Signals lists the signals
	// that have come and those whose waits timed out, and [Task.Signalled] reads it. It is one
	// string that only grows, so that a write costs little more for a task that has many.
	Waits   []Wait
	Signals string

	// LimitKey, if set, is shared by the tasks of which at most Limit may be under way in
	// the whole cluster; see [Limiter].
	LimitKey string
	Limit    int

	// These track its events, which are numbered from 1 and delivered in order.
	EventsRaised    int
	EventsDelivered int
	EndRaised       bool      // its last event is that it finished
	EventAt         time.Time // when a node may deliver the next; zero if all are delivered
	EventFailures   int       // failed tries at delivering the next

	// CompletedElicitations has the IDs of the latest URL elicitations that its tool
	// has declared complete, oldest first.
	CompletedElicitations []string

	// Answered has the short answers that this revision stored, by question. They
	// are parts too; this spares a waiting run one read.
	Answered map[int][]byte

	// History has its latest moments, oldest first.
	History []Moment

	// ToolError says that the result of a Completed task reports an error. Message then has
	// that error's text, for operators, unless code of schema version 1 completed the task.
	ToolError bool

	// TooOld says that a Failed task passed its maximum age.
	TooOld bool

	// Outcome is the result of a Completed task or the error of a Failed one,
	// which is nil if Message is all there is. [TaskStore.Get] sets it, and a store
	// may give a small one to [Notifier.Committed], which spares watchers a read.
	Outcome []byte

	// ReadAt is the store's time when it returned this value. It is not stored.
	ReadAt time.Time

	// Keys has the IDs of the keys with which a [Keyring] has encrypted any part of the task.
	// Sealed, if set, is Message and CompletedElicitations encrypted, and is stored in their place.
	Keys   []string
	Sealed []byte
	// Locked says that the store lacks one of Keys. The task then comes with no outcome or
	// message, and only changes that need neither are allowed. It is not stored.
	Locked bool

	// WentBack says, to a watcher, that the database has lost revisions that it was told
	// of, as in a failover to a replica that lagged. It is not stored.
	WentBack bool

	// Unindexed is set only on tasks that a [Finished] query returns. It says that the store has
	// no index entry for when the task finished, as when code of schema version 1 finished it.
	// Such tasks are listed after all the others. It is not stored.
	Unindexed bool

	// ReadableFrom is the oldest schema version whose code may change the task. It is
	// zero for a task that only code of version 1 has run.
	ReadableFrom int

	// UnknownFields has what a newer mcptasks added to the stored header, as members of
	// a JSON object, so that a change made here keeps them.
	UnknownFields string
}

// Finished reports whether t has ended. Only the delivery of its events changes after that.
func (t *Task) Finished() bool { return t.Status != Working && t.Status != InputRequired }

// StatusMessage is the Message that t's owner sees. A tool error's text is in the result.
func (t *Task) StatusMessage() string {
	if t.ToolError {
		return ""
	}
	return t.Message
}

// Supersedes reports whether t is newer than known, a copy of it that was seen earlier. A higher
// revision usually says so, but a database that has lost commits gives revisions out again.
func (t *Task) Supersedes(known *Task) bool {
	return t.Revision > known.Revision || t.UpdatedAt.After(known.UpdatedAt) || t.WentBack
}

// Queued reports whether t waits for any node to claim it.
func (t *Task) Queued() bool { return !t.RunAt.IsZero() && t.Node == "" }

// Reserved reports whether t waits for its Node, which has the request that it is
// to run with. No other node may claim it while that one lives.
func (t *Task) Reserved() bool { return !t.RunAt.IsZero() && t.Node != "" }

// Holder returns t's node and latest attempt.
func (t *Task) Holder() Holder { return Holder{Node: t.Node, Attempt: t.Attempt} }

// TTL is for how long after its creation t is sure to exist. It grows with t's
// age and is fixed when t finishes.
func (t *Task) TTL() time.Duration {
	if t.Finished() {
		return t.UpdatedAt.Add(t.Retention).Sub(t.CreatedAt)
	}
	// Sub saturates where a sum of durations would overflow.
	return max(t.ReadAt.Add(t.Retention).Sub(t.CreatedAt), t.Retention)
}

// A Holder is who may write a task's work: one attempt, on one node. The zero
// Holder may write nothing.
type Holder struct {
	Node    string
	Attempt int

	outside bool
}

// Outside stands for any process that works on a task that was handed off.
func Outside() Holder { return Holder{outside: true} }

// Holds reports whether h may write t's work.
func (h Holder) Holds(t *Task) bool {
	if h.outside {
		return t.HandedOff && !t.Reported && !t.Finished()
	}
	return h.Node != "" && h == t.Holder() && !t.Reserved()
}

// The names of a task's parts. Only the state and the report are ever replaced.
const (
	CallPart   = "call"   // the request, with its arguments
	StatePart  = "state"  // what the tool left when it last parked
	ReportPart = "report" // what outside work reported; emptied when the task finishes
)

// QuestionPart names question n.
func QuestionPart(n int) string { return "question/" + strconv.Itoa(n) }

// AnswerPart names the answer to question n.
func AnswerPart(n int) string { return "answer/" + strconv.Itoa(n) }

// EntryPart names the head of journal entry n.
func EntryPart(n int) string { return "step/" + strconv.Itoa(n) }

// BodyPart names the body of journal entry n, if it has one.
func BodyPart(n int) string { return "body/" + strconv.Itoa(n) }

// An Entry is one item in a task's journal, such as a step's result. A replay reads
// every Head, and a Body only if it comes to need it.
type Entry struct{ Head, Body []byte }
