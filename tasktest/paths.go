package tasktest

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// EveryPath runs a test once for each path, or way that its calls can go, each time on a new
// server. The test returns whatever must not vary: its calls' results, and what its fakes have
// seen. EveryPath fails at the first path on which the test fails, or returns something other
// than it did on the first.
//
// The first path is that of [Run]. The others are subtests:
//
//   - each kind of client, both with the tool starting at once and with the call queued because
//     the node is already running as many tools as it may;
//   - for clients with tasks, a crash and a shutdown at each moment when the task can move to
//     another node. That node has none of the context values of the original request.
func EveryPath[Outcome any](t *testing.T, test func(t *testing.T, s *Server) Outcome) {
	t.Helper()
	var want *Outcome
	follow := func(t *testing.T, p path) (points []point) {
		t.Helper()
		run(t, p, func(t *testing.T, s *Server) {
			got := test(t, s)
			s.update(func() { points = s.points })
			if want == nil {
				want = &got
			} else if diff := cmp.Diff(*want, got, cmp.Exporter(func(reflect.Type) bool { return true })); diff != "" {
				t.Errorf("tasktest: the outcome differs with %v (-undisturbed +this path):\n%s%s", p, diff, p.advice())
			} else if p.how != stay && s.seenCount(p.at) == 0 {
				t.Skipf("this run never came to the point %q", p.at.name)
			}
		})
		return points
	}

	first := path{client: extension}
	firstPoints := follow(t, first)
	if t.Failed() || want == nil {
		return
	}
	for _, client := range clientKinds {
		for _, queued := range []bool{false, true} {
			base, points := path{client: client, queued: queued}, firstPoints
			if base != first {
				points = nil
				if !t.Run(base.name(), func(t *testing.T) { points = follow(t, base) }) {
					return
				}
			}
			for _, p := range base.moves(t, points) {
				if !t.Run(p.name(), func(t *testing.T) { follow(t, p) }) {
					return
				}
			}
		}
	}
}

// A path is one way for a test's calls to go.
type path struct {
	client clientKind
	queued bool // every slot is busy when a call comes
	how    move
	at     point
}

// A move is how a task comes to leave its node.
type move string

const (
	stay     move = ""
	crash    move = "crash"
	shutdown move = "shutdown"
)

// A point is a moment at which a task may move. The zero point is none.
type point struct {
	name      string
	onlyCrash bool // it is just before a write, which a shutdown would wait for
}

var whileQueued = point{name: "while the call is queued"}

// maxPoints bounds the points that are tried. A tool that polls may have hundreds, and each
// costs a run of the whole test.
const maxPoints = 60

// moves returns the paths that are p with a move at one of its points.
func (p path) moves(t *testing.T, points []point) (paths []path) {
	if len(points) > maxPoints {
		t.Logf("tasktest: %s has %d points at which to move; trying the first and last %d", p.name(), len(points), maxPoints/2)
		points = append(points[:maxPoints/2:maxPoints/2], points[len(points)-maxPoints/2:]...)
	}
	for _, at := range points {
		for _, how := range []move{crash, shutdown} {
			if how == crash || !at.onlyCrash {
				paths = append(paths, path{p.client, p.queued, how, at})
			}
		}
	}
	return paths
}

func (p path) name() string {
	switch {
	case p.how != stay:
		return fmt.Sprintf("%s/%s %s", p.client.name, p.how, p.at.name)
	case p.queued:
		return p.client.name + "/queued"
	}
	return p.client.name + "/at once"
}

func (p path) String() string {
	switch {
	case p.how != stay:
		return fmt.Sprintf("a %s %s", p.how, p.at.name)
	case p.queued:
		return p.client.description + " whose call waits for a slot"
	}
	return p.client.description
}

func (p path) advice() string {
	switch {
	case p.at.onlyCrash:
		return "The handler ran again, with no request, and so did the work that was not yet recorded. Check that Options.Restore " +
			"rebuilds every value that the tool reads, that side effects are in steps, and that each step passes its key on."
	case p.how != stay:
		return "The handler ran on another node, with no request. Check that Options.Restore rebuilds every value that the tool " +
			"reads, and that side effects, times and random values are in steps."
	case p.queued:
		return "A call that waits for a slot goes through Options.Restore, and may run without its request. Check that Restore " +
			"rebuilds every value that the tool reads."
	}
	return "Check that the tool does not depend on its client or on having a task, and that the outcome holds no time or random value."
}

// pointsAround names the moments just before and just after a change is written. Either may be
// the zero point. A crash just before it loses the record of work that has been done.
func pointsAround(c taskstore.Change) (before, after point) {
	switch c := c.(type) {
	case taskstore.Record:
		e, err := record.DecodeEntry(c.Entries[len(c.Entries)-1].Head)
		switch {
		case err != nil: // the run that wrote it fails on reading it
		case e.Deadline != "":
			after.name = fmt.Sprintf("as wait %q begins", e.Deadline)
		case e.IsStep() && e.Failed:
			after.name = fmt.Sprintf("after step %q fails", e.Step)
		case e.IsStep():
			before.name, after.name = fmt.Sprintf("before step %q is recorded", e.Step), fmt.Sprintf("after step %q", e.Step)
		}
	case taskstore.Ask:
		after.name = "while a question is open"
	case taskstore.Park:
		before.name, after.name = "before a round is recorded", "between rounds"
	case taskstore.Suspend:
		after.name = "during a long wait"
	case taskstore.HandOff:
		after.name = "as a hand-off begins"
	case taskstore.Detach:
		before.name, after.name = "before a hand-off is recorded", "after a hand-off"
	case taskstore.Complete, taskstore.Fail:
		before.name = "before the result is recorded"
	}
	before.onlyCrash = true
	return before, after
}

// reach notes that the node has come to a point, and moves its tasks if the path says so.
func (n *node) reach(at point) {
	s, moves := n.server, false
	// A queued path moves only while its call is queued. Later points are left to the path that is not.
	if at.name == "" || s.path.queued != (at == whileQueued) {
		return
	}
	s.update(func() {
		if s.moving || s.node != n || !s.canMoveLocked() {
			return
		}
		if s.seen[at.name]++; s.seen[at.name] > 1 { // a repeat is a point of its own, with a number
			at.name = fmt.Sprintf("%s (%d)", at.name, s.seen[at.name])
			s.seen[at.name]++
		}
		s.points = append(s.points, at)
		moves = at == s.path.at
		s.moving = moves
	})
	if !moves {
		return
	}
	time.Sleep(instant) // the client gets its task's ID
	s.workers.Go(func() { s.replace(n, s.path.how) })
	time.Sleep(instant) // the move begins before the node goes on
}

func (s *Server) seenCount(at point) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen[at.name]
}

// canMoveLocked reports whether every call and task is meant to survive the loss of its node.
func (s *Server) canMoveLocked() bool {
	for _, c := range s.calls {
		if c.result == nil && c.taskID == "" {
			return false
		}
	}
	for _, t := range s.tasks {
		running := t.Node != "" && !t.Reserved()
		if !t.Finished() && (t.Hidden || running && !t.Rerunnable) {
			return false
		}
	}
	return s.path.client.tasks
}
