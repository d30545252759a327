package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcptasks/mcptasks/taskstore"
)

type ruleName string

const (
	ruleTaskKept   ruleName = "no acknowledged task is lost"
	ruleAnswerKept ruleName = "no acknowledged answer is lost"
	ruleResultKept ruleName = "no acknowledged result is lost"
	ruleCancelKept ruleName = "no acknowledged cancel is lost"
	ruleFinal      ruleName = "no finished task changes"
	ruleFinishes   ruleName = "no task is left unfinished"
	ruleRunsOnce   ruleName = "no default tool runs twice"
	rulePrivate    ruleName = "no user sees another's task"
	ruleEncrypted  ruleName = "with keys, nothing that users or tools wrote is stored plain"
	ruleOneTask    ruleName = "a call makes at most one task"
	ruleFenced     ruleName = "only the current attempt writes a task's work"
	ruleReplayed   ruleName = "a re-run repeats no question or finished step, and keeps its keys"
	ruleHasCause   ruleName = "every ending has a cause"
	ruleNodesLive  ruleName = "no node crashes or hangs by itself"
	ruleStepsOnce  ruleName = "no step repeats for a client without tasks"

	ruleLeaseHolds  ruleName = "no task, running or reserved, is taken from a node whose lease holds"
	ruleNoCrash     ruleName = "a reserved task counts no crash"
	ruleOnlyPoison  ruleName = "a re-runnable task fails only for crashes of its own, or at the limits"
	ruleAcceptsOnly ruleName = "a node that only accepts calls runs none"

	ruleSignalKept ruleName = "no acknowledged signal is lost"
	ruleEventsKept ruleName = "every event is delivered, in order"
	ruleOutputKept ruleName = "no line of output is lost or repeated"
	ruleNeverEarly ruleName = "no wait ends early"
	ruleDeleted    ruleName = "nothing is left of a task that was deleted"
	ruleLimit      ruleName = "no limit across the cluster is passed"
)

type violation struct {
	Rule   ruleName
	Job    int // -1 if it concerns none
	Detail string
}

func (v violation) String() string {
	if v.Job < 0 {
		return fmt.Sprintf("%s: %s", v.Rule, v.Detail)
	}
	return fmt.Sprintf("%s: job %d: %s", v.Rule, v.Job, v.Detail)
}

// A complain function reports that a job broke the rule that is being checked.
type complain func(format string, args ...any)

// A rule is about one job.
type rule struct {
	name  ruleName
	check func(*record, complain)
}

func (h *history) rules() []rule {
	return []rule{
		{ruleTaskKept, checkTaskKept}, {ruleAnswerKept, checkAnswerKept}, {ruleResultKept, checkResultKept}, {ruleCancelKept, checkCancelKept},
		{ruleFinal, checkFinal}, {ruleFinishes, checkFinishes}, {ruleRunsOnce, checkRunsOnce}, {rulePrivate, checkPrivate}, {ruleEncrypted, h.checkEncrypted},
		{ruleOneTask, checkOneTask}, {ruleFenced, checkFenced}, {ruleReplayed, checkReplayed}, {ruleStepsOnce, checkStepsOnce}, {ruleHasCause, h.checkHasCause},
		{ruleLeaseHolds, h.checkLeaseHolds}, {ruleNoCrash, checkNoCrash}, {ruleOnlyPoison, h.checkOnlyPoison}, {ruleAcceptsOnly, checkAcceptsOnly},
		{ruleSignalKept, checkSignalKept}, {ruleEventsKept, checkEventsKept}, {ruleOutputKept, checkOutputKept}, {ruleNeverEarly, checkNeverEarly},
	}
}

// check returns every broken promise in h. It is pure.
func check(h *history) []violation {
	found, _ := checkLimits(h)
	for _, crash := range h.Crashes {
		found = append(found, violation{ruleNodesLive, -1, crash})
	}
	for _, part := range h.Orphans {
		found = append(found, violation{ruleDeleted, -1, part})
	}
	usual, ofDeleted := h.rules(), []rule{{ruleDeleted, checkDeleted}}
	for _, number := range slices.Sorted(maps.Keys(h.Jobs)) {
		rules := usual
		if h.Jobs[number].Job.DeleteAfter > 0 {
			rules = ofDeleted
		}
		for _, rule := range rules {
			rule.check(h.Jobs[number], func(format string, args ...any) {
				found = append(found, violation{rule.name, number, fmt.Sprintf(format, args...)})
			})
		}
	}
	return found
}

// output returns the result of a task that completed with one from a tool.
func (t *storedTask) output() (out output, ok bool) {
	ok = t.Ending.Status == taskstore.Completed && json.Unmarshal([]byte(t.Ending.Text), &out) == nil
	return out, ok
}

func checkTaskKept(r *record, complain complain) {
	if len(r.Client.TaskIDs) > 0 && r.acknowledged() == nil {
		complain("task %s is not in the database", r.Client.TaskIDs[0])
	}
	if r.Client.Vanished {
		complain("its owner was told that there is no such task")
	}
}

func checkAnswerKept(r *record, complain complain) {
	t := r.acknowledged()
	if t == nil {
		return
	}
	given := slices.Clone(r.Client.Replies)
	answered := map[string]bool{}
	for _, a := range r.Client.Answers {
		if answered[a.Key] {
			continue // only the first answer counts
		}
		answered[a.Key], given = true, append(given, a.Value)
		// An answer to a finished task is acknowledged and dropped.
		if stored, ok := t.Answers[a.Key]; stored != a.Value && (ok || !t.finishedBy(a.At)) {
			complain("%s was answered %q, but the database has %q", a.Key, a.Value, stored)
		}
	}
	if out, ok := t.output(); ok && !slices.Equal(out.Answers, given) {
		complain("the tool heard %q, but its owner said %q", out.Answers, given)
	}
}

func checkResultKept(r *record, complain complain) {
	t := r.acknowledged()
	if t == nil {
		return
	}
	told := slices.Clone(r.Client.Endings)
	for _, e := range r.events(outsideAck) {
		told = append(told, ending{taskstore.Completed, e.Text})
	}
	for _, e := range told {
		if e != t.Ending {
			complain("it was reported as %v, but the database has %v", e, t.Ending)
		}
	}
}

func checkCancelKept(r *record, complain complain) {
	if t := r.acknowledged(); t != nil && !r.Client.CancelAck.IsZero() && !t.finishedBy(r.Client.CancelAck) {
		complain("it was still unfinished after its cancel was acknowledged")
	}
}

func checkFinal(r *record, complain complain) {
	for _, t := range r.Tasks {
		for before, rev := range t.changes() {
			if finished(before.Status) && rev.Content != before.Content {
				complain("revision %d changed it after it was %s", rev.Number, before.Status)
			}
		}
	}
}

func checkFinishes(r *record, complain complain) {
	for _, t := range r.Tasks {
		if !finished(t.Ending.Status) && !r.unheardOf(t) {
			complain("task %s is still %s", t.ID, t.Ending.Status)
		}
	}
	if r.Client.GaveUp != "" {
		complain("its owner never heard the end: %s", r.Client.GaveUp)
	}
}

func checkRunsOnce(r *record, complain complain) {
	runs := map[string]string{} // by round, since a parked tool is called once for each
	for _, e := range r.events(started) {
		if earlier, again := runs[e.Name]; again && !r.Job.Tool.rerunnable() {
			complain("%s ran as %s and as %s", r.Job.Tool, earlier, e.Run)
		}
		runs[e.Name] = e.Run
	}
}

func checkPrivate(r *record, complain complain) {
	for _, method := range r.Client.Leaks {
		complain("%s was served to %s", method, r.Job.stranger())
	}
	for _, t := range r.Tasks {
		if t.Owner != "user:"+r.Job.user() {
			complain("%s called, but %s owns the task", r.Job.user(), t.Owner)
		}
		if out, ok := t.output(); ok && out.User != r.Job.user() {
			complain("%s called, but the tool ran as %s", r.Job.user(), out.User)
		}
	}
}

func (h *history) checkEncrypted(r *record, complain complain) {
	if !h.Encrypted {
		return
	}
	for _, t := range r.Tasks {
		for _, name := range t.Plain {
			complain("its %s can be read", name)
		}
		for _, rev := range t.Revisions {
			if rev.PlainText {
				complain("revision %d has a message or an answer that can be read", rev.Number)
			}
		}
	}
}

func checkOneTask(r *record, complain complain) {
	if len(r.Tasks) > 1 {
		complain("the database has %d tasks for it", len(r.Tasks))
	}
	if ids := slices.Compact(slices.Clone(r.Client.TaskIDs)); len(ids) > 1 {
		complain("one key gave the tasks %q", ids)
	}
}

// checkFenced requires that work is written only by the process whose attempt is the current one.
func checkFenced(r *record, complain complain) {
	for _, t := range r.Tasks {
		for before, rev := range t.changes() {
			// A number may be skipped, since one commit can hold several changes. It stays the same
			// in a write of only the columns for queues and limits.
			same := rev.Content == before.Content && rev.EventsDelivered == before.EventsDelivered
			if rev.Number < before.Number || rev.Number == before.Number && !same {
				complain("revision %d was written over revision %d", rev.Number, before.Number)
			}
			completes := rev.Status == taskstore.Completed && before.Status != taskstore.Completed
			if !completes && !writesWork(before, rev) {
				continue
			}
			claim, _ := t.claim(before.Attempt)
			out, ok := t.output()
			switch {
			case before.Node == "" || before.Reserved:
				complain("%s wrote revision %d while no node held the task", rev.Writer, rev.Number)
			case rev.Writer != claim.Writer:
				complain("%s wrote revision %d while %s held the task", rev.Writer, rev.Number, claim.Writer)
			case completes && ok && !before.Reported && claim.Attempt > 1 && r.startOf(out.Run).Before(claim.At):
				complain("the result is from %s, which began before attempt %d", out.Run, claim.Attempt)
			}
		}
	}
}

// writesWork reports whether rev has what only the task's current run may write. It is false for
// what anyone may write: an answer, signal, cancel, claim or recovery.
func writesWork(before, rev revision) bool {
	return rev.Steps != before.Steps || rev.Asked != before.Asked || rev.Progress != before.Progress || rev.Output != before.Output ||
		rev.HandedOff != before.HandedOff || rev.Suspended && !before.Suspended
}

func checkReplayed(r *record, complain complain) {
	asked := map[string]string{}
	for _, a := range r.Client.Answers {
		if key, again := asked[a.Question]; again && key != a.Key {
			complain("%q was asked as %s and as %s", a.Question, key, a.Key)
		}
		asked[a.Question] = a.Key
	}
	keys := map[string]string{}
	for _, e := range slices.Concat(r.events(stepped), r.events(handedOff)) {
		if key, again := keys[e.Name]; again && key != e.Text {
			complain("%s %s with the keys %s and %s", e.Kind, e.Name, key, e.Text)
		}
		keys[e.Name] = e.Text
	}
	for _, t := range r.Tasks {
		for _, e := range r.events(stepped) {
			if at, recorded := t.recordedAt(e.Name); recorded && r.startOf(e.Run).After(at) {
				complain("%s did step %q, which had finished before it began", e.Run, e.Name)
			}
		}
		if out, ok := t.output(); ok && !slices.EqualFunc(out.Steps, t.Steps, func(used string, s storedStep) bool { return used == s.Result }) {
			complain("the tool used the step results %q, but the database has %v", out.Steps, t.Steps)
		}
	}
}

// checkStepsOnce is for calls from clients without tasks, which may never be stored. A step
// may run again only if it failed, or if its task was taken from a node in the middle of it.
func checkStepsOnce(r *record, complain complain) {
	if r.Job.Client != withoutTasks {
		return
	}
	allowedRepeats, seen := 0, map[string]bool{}
	if r.Job.Tool == toolRetry {
		allowedRepeats++
	}
	for _, t := range r.Tasks {
		if r.Job.Tool.rerunnable() {
			allowedRepeats += max(t.last().Attempt-1, 0)
		}
	}
	for _, e := range r.events(stepped) {
		if seen[e.Name] {
			if allowedRepeats--; allowedRepeats < 0 {
				complain("%s did step %q again", e.Run, e.Name)
			}
		}
		seen[e.Name] = true
	}
}

func (h *history) checkHasCause(r *record, complain complain) {
	wasReturned := func(text string) bool {
		return slices.ContainsFunc(r.events(returned), func(e event) bool { return e.Text == text })
	}
	// A handler gets an error if its node shuts down before the task that it needs is stored.
	cutShort := r.Client.InlineError && slices.ContainsFunc(r.events(started), func(e event) bool { return h.wasShutDown(e.Run) })
	if inline := r.Client.Inline; inline != "" && (!r.Job.mayNeedNoTask() || !wasReturned(inline) && !cutShort) {
		complain("%s replied with no task: %s", r.Job.Tool, inline)
	}
	for _, t := range r.Tasks {
		switch status := t.Ending.Status; {
		case status == taskstore.Completed && !wasReturned(t.Ending.Text):
			complain("no run returned its result: %s", t.Ending.Text)
		case status == taskstore.Cancelled && !r.Client.Cancelled:
			complain("its owner never cancelled it")
		case status == taskstore.Failed && !mayFail(r, t):
			complain("%s failed: %s", r.Job.Tool, t.Ending.Text)
		}
	}
}

// mayFail reports whether a fault excuses t's failure. No tool fails by itself.
func mayFail(r *record, t *storedTask) bool {
	switch {
	case r.Job.mayNeedNoTask() && r.acknowledged() != t && t.Ending.Text == "The call ran to its end without this task.":
		return true // the write of its task seemed to fail, so the call went on without it
	case t.last().Crashes > 0 && strings.HasPrefix(t.Ending.Text, "The server stopped"):
		return true // for a re-runnable tool, checkOnlyPoison checks how often it stopped
	}
	return !r.Job.Tool.rerunnable() && strings.HasPrefix(t.Ending.Text, "The server shut down")
}
