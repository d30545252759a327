package main

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A history is all that the checker knows of a run. Every process, the database too,
// is on one machine, so their times are by one clock.
type history struct {
	Lease     time.Duration
	Encrypted bool
	Duration  time.Duration
	Jobs      map[int]*record
	Faults    []fault
	Crashes   []string             // nodes that ended by themselves
	Orphans   []string             // parts whose task is gone
	Poisoned  []string             // nodes that the poison tool ended
	Leases    map[string][]renewal // by node ID
	Lost      lostReplies
}

type lostReplies struct{ Database, Client int }

// A renewal is a committed version of a node's lease.
type renewal struct {
	Writer    string
	At, Until time.Time
}

// wasShutDown reports whether a run's process was sent SIGTERM.
func (h *history) wasShutDown(run string) bool {
	return slices.ContainsFunc(h.Faults, func(f fault) bool { return f.Kind == terminate && strings.HasPrefix(run, f.Process+"/") })
}

// A record is what the clients, the tools and the database each say of one job.
type record struct {
	Job    job
	Client clientLog
	Events []event       // from the tools and the outside worker
	Tasks  []*storedTask // from the database
}

// A clientLog is what the job's clients were told.
type clientLog struct {
	TaskIDs     []string  // one for each acknowledged call
	Inline      string    // the result of a call that made no task
	InlineError bool      // that result was a tool error
	Endings     []ending  // each sight of the finished task
	Answers     []answer  // those acknowledged, in order
	Replies     []string  // answers that nothing acknowledges, in order
	NotBefore   time.Time // the time that it was submitted for
	Signal      string    // if one was sent
	SignalAck   bool
	SignalLate  bool      // it was refused, as its wait had timed out
	Output      []string  // the lines that the owner read
	Cancelled   bool      // a cancel was sent, or a call without tasks broke off
	CancelAck   time.Time // zero unless it was acknowledged
	Deleted     string    // the ID of an acknowledged task that was then deleted
	Vanished    bool      // the owner was told that there is no such task
	GaveUp      string    // why the owner stopped following the task
	Probes      int       // requests by another user that were served or refused
	Leaks       []string  // those that were served
}

// An ending is a final status with its result or reason.
type ending struct {
	Status taskstore.Status
	Text   string
}

type answer struct {
	Key      string
	Question string
	Value    string
	At       time.Time // when it was acknowledged
}

// An event is a line of a tool's log.
type event struct {
	Job  int
	Kind eventKind
	Run  string // unique to one execution of a handler; for the hook, the task's ID
	Name string `json:",omitempty"` // of a step or of a parked tool's round; for the hook, the event's ID
	Text string `json:",omitempty"` // an idempotency key, a result or a status
	At   time.Time
}

type eventKind string

const (
	started    eventKind = "started"
	stepped    eventKind = "stepped"
	handedOff  eventKind = "handed off"
	returned   eventKind = "returned"
	waitBegan  eventKind = "began to wait"
	waitRanOut eventKind = "waited to the deadline"
	notified   eventKind = "hook took an event"
	outsideAck eventKind = "outside result acknowledged"
)

// An output is what every tool returns, as JSON.
type output struct {
	Job     int
	User    string
	Run     string
	Answers []string `json:",omitempty"`
	Steps   []string `json:",omitempty"` // the run that did each
	Signal  string   `json:",omitempty"`
}

// A storedTask is a task's row and parts at the end, and every revision of it.
type storedTask struct {
	ID          string
	Owner       string
	Ending      ending
	Answers     map[string]string // by key
	Steps       []storedStep      // those that succeeded
	FailedTries int
	Signal      string
	Output      []string
	Plain       []string   // the parts that are not encrypted
	Revisions   []revision // one for each write, even if it did not raise the revision number
}

type storedStep struct {
	Name   string
	Entry  int // its number in the journal
	Result string
}

// A revision is a committed version of a task's row.
type revision struct {
	Number int64
	Status taskstore.Status
	Node   string
	Writer string // the process that wrote it
	At     time.Time

	Reserved  bool   // the task is reserved for Node, and is not running
	PlainText bool   // its details have a status message or an answer that is not encrypted
	Content   uint32 // a checksum of the row, but for the delivery of its events and its expiry

	// From the details column. Steps counts journal entries, and Output chunks.
	Attempt, Crashes, Blamed, Strikes, Asked, Steps, Output, EventsDelivered int
	Progress                                                                 float64
	Hidden, HandedOff, Reported, Suspended                                   bool
}

func finished(s taskstore.Status) bool { return (&taskstore.Task{Status: s}).Finished() }

// finishedBy reports whether the task had finished at the given time.
func (t *storedTask) finishedBy(at time.Time) bool {
	for _, r := range t.Revisions {
		if finished(r.Status) || r.Reported { // after which no cancel or answer counts
			return !r.At.After(at)
		}
	}
	return false
}

func (t *storedTask) last() revision { return t.Revisions[len(t.Revisions)-1] }

// changes yields each revision after the first, with the one before it.
func (t *storedTask) changes() iter.Seq2[revision, revision] {
	return func(yield func(before, rev revision) bool) {
		for i := 1; i < len(t.Revisions) && yield(t.Revisions[i-1], t.Revisions[i]); i++ {
		}
	}
}

// recordedAt returns when the named step's result was written, if it was.
func (t *storedTask) recordedAt(step string) (_ time.Time, recorded bool) {
	for _, s := range t.Steps {
		for _, r := range t.Revisions {
			if s.Name == step && r.Steps >= s.Entry {
				return r.At, true
			}
		}
	}
	return time.Time{}, false
}

// claim returns the revision with which an attempt began. Its writer is the
// attempt's process, since a node takes a task only for itself.
func (t *storedTask) claim(attempt int) (revision, bool) {
	for _, r := range t.Revisions {
		if r.Attempt == attempt {
			return r, true
		}
	}
	return revision{}, false
}

// acknowledged returns the task that the client was told of, if it is stored.
func (r *record) acknowledged() *storedTask {
	for _, t := range r.Tasks {
		if len(r.Client.TaskIDs) > 0 && t.ID == r.Client.TaskIDs[0] {
			return t
		}
	}
	return nil
}

// unheardOf reports whether t is a hidden task whose question never reached its client. A client
// without tasks has no way to find it, so it stays unfinished for an hour or more.
func (r *record) unheardOf(t *storedTask) bool {
	return t.last().Hidden && t != r.acknowledged() && t.Ending.Status == taskstore.InputRequired
}

func (r *record) events(kind eventKind) (events []event) {
	for _, e := range r.Events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

// startOf returns when a run began, or the zero time.
func (r *record) startOf(run string) time.Time {
	for _, e := range r.events(started) {
		if e.Run == run {
			return e.At
		}
	}
	return time.Time{}
}
