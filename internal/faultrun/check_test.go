package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

func at(seconds float64) time.Time { return time.Unix(1000, 0).Add(leases(seconds, time.Second)) }

// soundRecord is a task that took a step and asked on node1, which died, and that
// node2 finished.
func soundRecord() *record {
	text := encode(output{Job: 7, User: "user7", Run: "node2/1", Answers: []string{"yes"}, Steps: []string{"node1/1", "node2/1"}})
	const working, asking = taskstore.Working, taskstore.InputRequired
	return &record{
		Job: job{Number: 7, Tool: toolSteps, Client: withExtension},
		Client: clientLog{
			TaskIDs: []string{"t", "t"}, Endings: []ending{{taskstore.Completed, text}},
			Answers: []answer{{"q1", "first", "yes", at(7.5)}, {"q1", "first", "too late", at(7.6)}},
		},
		Events: []event{
			{Kind: started, Run: "node1/1", At: at(1.1)},
			{Kind: stepped, Run: "node1/1", Name: "before", Text: "k1", At: at(1.2)},
			{Kind: started, Run: "node2/1", At: at(6.1)},
			{Kind: stepped, Run: "node2/1", Name: "after", Text: "k2", At: at(7.2)},
			{Kind: returned, Run: "node2/1", Text: text, At: at(8.5)},
			{Kind: notified, Run: "t", Name: "t-1", Text: "input_required", At: at(3.1)},
			{Kind: notified, Run: "t", Name: "t-2", Text: "completed", At: at(9.1)},
		},
		Tasks: []*storedTask{{
			ID: "t", Owner: "user:user7", Ending: ending{taskstore.Completed, text},
			Answers: map[string]string{"q1": "yes"}, Steps: []storedStep{{"before", 1, "node1/1"}, {"after", 2, "node2/1"}},
			Revisions: []revision{
				{Number: 1, Status: working, Node: "a", Writer: "node1", At: at(1), Attempt: 1},
				{Number: 2, Status: working, Node: "a", Writer: "node1", At: at(2), Attempt: 1, Steps: 1},
				{Number: 4, Status: asking, Node: "a", Writer: "node1", At: at(3), Attempt: 1, Steps: 1, Asked: 1},
				{Number: 5, Status: asking, Writer: "node3", At: at(5), Attempt: 1, Steps: 1, Asked: 1, Crashes: 1},
				{Number: 6, Status: asking, Node: "b", Writer: "node2", At: at(6), Attempt: 2, Steps: 1, Asked: 1, Crashes: 1},
				{Number: 7, Status: working, Node: "b", Writer: "node3", At: at(7), Attempt: 2, Steps: 1, Asked: 1, Crashes: 1},
				{Number: 8, Status: working, Node: "b", Writer: "node2", At: at(8), Attempt: 2, Steps: 2, Asked: 1, Crashes: 1},
				{Number: 9, Status: taskstore.Completed, Writer: "node2", At: at(9), Attempt: 2, Steps: 2, Asked: 1, Crashes: 1},
			},
		}},
	}
}

// endAs changes the ending in the client's log, the tool's log and the database alike.
func endAs(r *record, status taskstore.Status, text string) {
	t := r.Tasks[0]
	t.Ending, t.Revisions[7].Status, r.Events[4].Text = ending{status, text}, status, text
	r.Client.Endings, r.Events[6].Text = []ending{t.Ending}, string(status)
}

func editResult(r *record, old, replacement string) {
	endAs(r, taskstore.Completed, strings.Replace(r.Tasks[0].Ending.Text, old, replacement, 1))
}

func runOnce(r *record, tool toolName) { r.Job.Tool, r.Events = tool, r.Events[2:] }

func forgetCrashes(t *storedTask) {
	for i := range t.Revisions {
		t.Revisions[i].Crashes = 0
	}
}

// soundHistory has node1 renew its lease of a second until it dies at 3.
func soundHistory() *history {
	h := &history{Jobs: map[int]*record{7: soundRecord()}, Leases: map[string][]renewal{}}
	h.Leases["a"], h.Leases["b"] = renewals("node1", 0, 3), renewals("node2", 0, 10)
	return h
}

func renewals(process string, from, to float64) (lease []renewal) {
	for s := from; s <= to; s += 0.25 {
		lease = append(lease, renewal{process, at(s), at(s + 1)})
	}
	return lease
}

// writeAgain adds a write of the row as it last was, but for what edit changes.
func writeAgain(t *storedTask, edit func(*revision)) {
	again := t.last()
	edit(&again)
	t.Revisions = append(t.Revisions, again)
}

// failAfter has the task fail on node2, with these counts.
func failAfter(r *record, crashes, blamed, strikes int) {
	endAs(r, taskstore.Failed, "The server stopped so often.")
	last := &r.Tasks[0].Revisions[7]
	last.Crashes, last.Blamed, last.Strikes = crashes, blamed, strikes
}

// reserveFirst has the task wait for a slot on node1 until that died, and only then run.
func reserveFirst(r *record) {
	r.Job.Tool, r.Client.Answers, r.Events = toolNarrow, nil, slices.Delete(r.Events, 5, 6)[2:]
	r.Events = slices.Delete(r.Events, 1, 2)
	t, text := r.Tasks[0], encode(output{Job: 7, User: "user7", Run: "node2/1"})
	t.Ending.Text, r.Client.Endings[0].Text, r.Events[1].Text, t.Steps = text, text, text, nil
	t.Revisions = []revision{
		{Number: 1, Status: taskstore.Working, Node: "a", Reserved: true, Writer: "node1", At: at(1)},
		{Number: 2, Status: taskstore.Working, Writer: "node3", At: at(5)},
		{Number: 3, Status: taskstore.Working, Node: "b", Writer: "node2", At: at(6), Attempt: 1},
		{Number: 4, Status: taskstore.Completed, Writer: "node2", At: at(9), Attempt: 1},
	}
}

// dropTask makes it a call without tasks that ran once, on one node, and was never stored.
func dropTask(r *record) {
	r.Job.Client, r.Client, r.Tasks = withoutTasks, clientLog{Inline: r.Tasks[0].Ending.Text}, nil
}

func signalled(r *record) {
	r.Job.Tool, r.Client.Signal, r.Client.SignalAck, r.Tasks[0].Signal = toolAwait, "go", true, "go"
	editResult(r, `"Job"`, `"Signal":"go","Job"`)
}

// withOutput has the task write these lines, and its owner read them.
func withOutput(r *record, lines ...string) {
	r.Job.Tool, r.Tasks[0].Output, r.Client.Output = toolSleep, lines, lines
}

// waitUntil has the task begin a wait of 5 s at 2, and again at 6.5 in its re-run.
func waitUntil(r *record, end float64) {
	r.Job.Wait = 5 * time.Second
	r.Events = append(r.Events, event{Kind: waitBegan, At: at(6.5)}, event{Kind: waitBegan, At: at(2)}, event{Kind: waitRanOut, At: at(end)})
}

func TestRules(t *testing.T) {
	const sound = ruleName("")
	var h *history // of the test under way
	tests := []struct {
		name string
		want ruleName
		edit func(r *record, t *storedTask)
	}{
		{"as it is", sound, func(*record, *storedTask) {}},

		{"task not stored", ruleTaskKept, func(r *record, _ *storedTask) { r.Tasks = nil }},
		{"task not found for a while", ruleTaskKept, func(r *record, _ *storedTask) { r.Client.Vanished = true }},

		{"answer not stored", ruleAnswerKept, func(_ *record, t *storedTask) { t.Answers = nil }},
		{"answer replaced by a later one", ruleAnswerKept, func(_ *record, t *storedTask) { t.Answers["q1"] = "too late" }},
		{"tool heard something else", ruleAnswerKept, func(r *record, _ *storedTask) { editResult(r, "yes", "no") }},
		{"reply that nothing acknowledges", sound, func(r *record, _ *storedTask) { r.Client.Answers, r.Client.Replies = nil, []string{"yes"} }},
		{"tool heard another reply", ruleAnswerKept, func(r *record, _ *storedTask) { r.Client.Answers, r.Client.Replies = nil, []string{"no"} }},
		{"answer after the end", sound, func(r *record, t *storedTask) {
			endAs(r, taskstore.Cancelled, "")
			t.Answers, r.Client.Answers[0].At, r.Client.Cancelled = nil, at(10), true
		}},

		{"client saw another result", ruleResultKept, func(r *record, _ *storedTask) { r.Client.Endings[0].Text = "other" }},
		{"client saw another status", ruleResultKept, func(r *record, _ *storedTask) { r.Client.Endings[0].Status = taskstore.Failed }},
		{"outside result dropped", ruleResultKept, func(r *record, _ *storedTask) { r.Events = append(r.Events, event{Kind: outsideAck, Text: "other"}) }},

		{"cancel ignored", ruleCancelKept, func(r *record, _ *storedTask) { r.Client.CancelAck = at(8) }},
		{"cancel after the end", sound, func(r *record, _ *storedTask) { r.Client.CancelAck = at(10) }},

		{"changed after the end", ruleFinal, func(_ *record, t *storedTask) { writeAgain(t, func(rev *revision) { rev.Number++; rev.Content++ }) }},
		{"event delivered after the end", sound, func(_ *record, t *storedTask) {
			writeAgain(t, func(rev *revision) { rev.Number, rev.Writer, rev.EventsDelivered = rev.Number+1, "node3", 2 })
		}},
		{"place under a limit given up after the end", sound, func(_ *record, t *storedTask) { writeAgain(t, func(rev *revision) { rev.Writer = "node3" }) }},

		{"still working", ruleFinishes, func(r *record, _ *storedTask) { endAs(r, taskstore.Working, ""); r.Events = r.Events[:6] }},
		{"hidden task whose question never reached its client", sound, func(r *record, t *storedTask) {
			endAs(r, taskstore.InputRequired, "")
			r.Events, r.Client, t.Revisions[7].Hidden = r.Events[:6], clientLog{}, true
		}},
		{"hidden task that its client knew of", ruleFinishes, func(r *record, t *storedTask) {
			endAs(r, taskstore.InputRequired, "")
			r.Events, t.Revisions[7].Hidden = r.Events[:6], true
		}},
		{"owner never told", ruleFinishes, func(r *record, _ *storedTask) { r.Client.GaveUp = "timeout" }},

		{"default tool run again", ruleRunsOnce, func(r *record, _ *storedTask) { r.Job.Tool = toolBlocking }},
		{"parked tool run once a round", sound, func(r *record, _ *storedTask) { r.Job.Tool, r.Events[2].Name = toolParked, "asked" }},

		{"another user served", rulePrivate, func(r *record, _ *storedTask) { r.Client.Leaks = []string{wire.MethodGet} }},
		{"wrong owner", rulePrivate, func(_ *record, t *storedTask) { t.Owner = "user:user8" }},
		{"run as another user", rulePrivate, func(r *record, _ *storedTask) { editResult(r, "user7", "user8") }},

		{"plain with no keys", sound, func(_ *record, t *storedTask) { t.Plain, t.Revisions[5].PlainText = []string{"call"}, true }},
		{"plain part", ruleEncrypted, func(_ *record, t *storedTask) { h.Encrypted, t.Plain = true, []string{"answer/1"} }},
		{"plain answer in one revision", ruleEncrypted, func(_ *record, t *storedTask) { h.Encrypted, t.Revisions[5].PlainText = true, true }},

		{"two tasks stored", ruleOneTask, func(r *record, _ *storedTask) { r.Tasks = append(r.Tasks, soundRecord().Tasks...) }},
		{"two IDs for a key", ruleOneTask, func(r *record, _ *storedTask) { r.Client.TaskIDs[1] = "u" }},

		{"result from the dead node", ruleFenced, func(_ *record, t *storedTask) { t.Revisions[7].Writer = "node1" }},
		{"step from the dead node", ruleFenced, func(_ *record, t *storedTask) { t.Revisions[6].Writer = "node1" }},
		{"question from another node", ruleFenced, func(_ *record, t *storedTask) { t.Revisions[2].Writer = "node3" }},
		{"progress while queued", ruleFenced, func(_ *record, t *storedTask) { t.Revisions[3].Progress = 1 }},
		{"result from an earlier run on the same node", ruleFenced, func(r *record, _ *storedTask) { r.Events[2].At = at(4) }},
		{"revision overwritten", ruleFenced, func(_ *record, t *storedTask) { t.Revisions[1].Number, t.Revisions[1].Content = 1, 5 }},
		{"revision gone back", ruleFenced, func(_ *record, t *storedTask) { t.Revisions[2].Number = 1 }},
		{"output from the dead node", ruleFenced, func(_ *record, t *storedTask) {
			t.Revisions[5].Writer, t.Revisions[5].Output, t.Revisions[6].Output, t.Revisions[7].Output = "node1", 1, 1, 1
		}},
		{"suspended by another node", ruleFenced, func(_ *record, t *storedTask) { t.Revisions[3].Suspended = true }},
		{"completed while only reserved", ruleFenced, func(r *record, t *storedTask) { reserveFirst(r); t.Revisions[2].Reserved = true }},
		{"result from outside work, finished by a later attempt", sound, func(r *record, t *storedTask) {
			t.Revisions[6].Reported, r.Events[2].At = true, at(4)
		}},
		{"result written by outside work itself", ruleFenced, func(_ *record, t *storedTask) {
			t.Revisions[6].Reported, t.Revisions[7].Writer = true, "worker"
		}},

		{"asked twice", ruleReplayed, func(r *record, t *storedTask) {
			r.Client.Answers[1], t.Answers["q2"] = answer{"q2", "first", "yes", at(7.6)}, "yes"
			editResult(r, `"yes"`, `"yes","yes"`)
		}},
		{"finished step run again", ruleReplayed, func(r *record, _ *storedTask) {
			r.Events = append(r.Events, event{Kind: stepped, Run: "node2/1", Name: "before", Text: "k1"})
		}},
		{"unfinished step run again", sound, func(r *record, _ *storedTask) {
			r.Events = append(r.Events, event{Kind: stepped, Run: "node1/1", Name: "after", Text: "k2"})
		}},
		{"step key changed", ruleReplayed, func(r *record, _ *storedTask) {
			r.Events = append(r.Events, event{Kind: stepped, Run: "node1/1", Name: "after", Text: "k3"})
		}},
		{"hand-off key changed", ruleReplayed, func(r *record, _ *storedTask) {
			r.Events = append(r.Events, event{Kind: handedOff, Text: "a"}, event{Kind: handedOff, Text: "b"})
		}},
		{"step result not the stored one", ruleReplayed, func(_ *record, t *storedTask) { t.Steps[0].Result = "node9/1" }},

		{"result that no run returned", ruleHasCause, func(r *record, _ *storedTask) { r.Events = slices.Delete(r.Events, 4, 5) }},
		{"no task for an eager tool", ruleHasCause, func(r *record, t *storedTask) { r.Client.Inline = t.Ending.Text }},
		{"cancelled by nobody", ruleHasCause, func(r *record, _ *storedTask) { endAs(r, taskstore.Cancelled, "") }},
		{"re-runnable tool failed by a shutdown", ruleHasCause, func(r *record, _ *storedTask) { endAs(r, taskstore.Failed, "The server shut down") }},
		{"failed for something else after a crash", ruleHasCause, func(r *record, _ *storedTask) { endAs(r, taskstore.Failed, "internal error") }},
		{"default tool failed by a crash", sound, func(r *record, _ *storedTask) {
			endAs(r, taskstore.Failed, "The server stopped")
			runOnce(r, toolBlocking)
		}},
		{"default tool failed with no fault", ruleHasCause, func(r *record, t *storedTask) {
			endAs(r, taskstore.Failed, "The server stopped")
			runOnce(r, toolBlocking)
			forgetCrashes(t)
		}},

		{"call without tasks, never stored", sound, func(r *record, _ *storedTask) { dropTask(r) }},
		{"its tool error, with no fault", ruleHasCause, func(r *record, _ *storedTask) { dropTask(r); r.Client.Inline, r.Client.InlineError = "no", true }},
		{"its tool error at a shutdown", sound, func(r *record, _ *storedTask) {
			dropTask(r)
			r.Client.Inline, r.Client.InlineError, h.Faults = "no", true, []fault{{Kind: terminate, Process: "node2"}}
		}},
		{"its step repeated in a later round", ruleStepsOnce, func(r *record, _ *storedTask) {
			dropTask(r)
			r.Events = append(r.Events, event{Kind: stepped, Run: "node2/1", Name: "before", Text: "k1"})
		}},
		{"its step cut off by a crash", sound, func(r *record, _ *storedTask) {
			r.Job.Client, r.Events = withoutTasks, append(r.Events, event{Kind: stepped, Run: "node1/1", Name: "after", Text: "k2"})
		}},

		{"running task taken from a live node", ruleLeaseHolds, func(*record, *storedTask) { h.Leases["a"] = renewals("node1", 0, 10) }},
		{"taken just before the lease ran out", ruleLeaseHolds, func(*record, *storedTask) { h.Leases["a"] = renewals("node1", 0, 4.5) }},
		{"taken from a node that came back too late", sound, func(*record, *storedTask) { h.Leases["a"] = append(h.Leases["a"], renewals("node1", 4.5, 10)...) }},
		{"taken for a lapse from before the task", ruleLeaseHolds, func(*record, *storedTask) {
			h.Leases["a"] = append(renewals("node1", -5, -3), renewals("node1", 0, 10)...)
		}},
		{"held with no lease", ruleLeaseHolds, func(*record, *storedTask) { delete(h.Leases, "a") }},
		{"reserved task taken from a dead node", sound, func(r *record, _ *storedTask) { reserveFirst(r) }},
		{"reserved task taken from a live node", ruleLeaseHolds, func(r *record, _ *storedTask) { reserveFirst(r); h.Leases["a"] = renewals("node1", 0, 10) }},
		{"reserved task claimed past a live node", ruleLeaseHolds, func(r *record, t *storedTask) {
			reserveFirst(r)
			t.Revisions, h.Leases["a"] = slices.Delete(t.Revisions, 1, 2), renewals("node1", 0, 10)
		}},
		{"reserved task let go by its live node", sound, func(r *record, t *storedTask) {
			reserveFirst(r)
			t.Revisions[1].Writer, h.Leases["a"] = "node1", renewals("node1", 0, 10)
		}},
		{"reserved task charged with a crash", ruleNoCrash, func(r *record, t *storedTask) { reserveFirst(r); t.Revisions[1].Crashes = 1 }},

		{"re-runnable tool failed at its first crash", ruleOnlyPoison, func(r *record, _ *storedTask) { failAfter(r, 1, 1, 0) }},
		{"failed with too few strikes", ruleOnlyPoison, func(r *record, _ *storedTask) { failAfter(r, 9, 9, 2) }},
		{"failed with its last strike", sound, func(r *record, _ *storedTask) { failAfter(r, 5, 5, 3) }},
		{"failed at the limit on crashes", sound, func(r *record, _ *storedTask) { failAfter(r, 11, 11, 0) }},
		{"failed by a poison beside it", ruleOnlyPoison, func(r *record, _ *storedTask) { failAfter(r, 5, 5, 3); h.Poisoned = []string{"node2"} }},
		{"poison failed", sound, func(r *record, _ *storedTask) {
			failAfter(r, 5, 5, 3)
			r.Job.Tool, h.Poisoned = toolPoison, []string{"node2"}
		}},
		{"poison let go on", ruleOnlyPoison, func(r *record, _ *storedTask) { failAfter(r, 12, 12, 0); r.Job.Tool = toolPoison }},

		{"run by a node that only accepts calls", ruleAcceptsOnly, func(r *record, _ *storedTask) { r.Events[0].Run = acceptingPrefix + "4/1" }},

		{"signal heard", sound, func(r *record, _ *storedTask) { signalled(r) }},
		{"signal not stored", ruleSignalKept, func(r *record, t *storedTask) { signalled(r); t.Signal = ""; editResult(r, `"go"`, `"`+timedOut+`"`) }},
		{"signal stored, but the wait timed out", ruleSignalKept, func(r *record, _ *storedTask) { signalled(r); editResult(r, `"go"`, `"`+timedOut+`"`) }},
		{"signal refused, but heard", ruleSignalKept, func(r *record, _ *storedTask) { signalled(r); r.Client.SignalAck, r.Client.SignalLate = false, true }},
		{"signal heard, and its reply lost", sound, func(r *record, _ *storedTask) { signalled(r); r.Client.SignalAck = false }},

		{"last event lost", ruleEventsKept, func(r *record, _ *storedTask) { r.Events = r.Events[:6] }},
		{"question's event lost", ruleEventsKept, func(r *record, _ *storedTask) { r.Events = slices.Delete(r.Events, 5, 6) }},
		{"events out of order", ruleEventsKept, func(r *record, _ *storedTask) { r.Events[5].At = at(10) }},
		{"event repeated late", sound, func(r *record, _ *storedTask) { r.Events = append(r.Events, r.Events[5]); r.Events[7].At = at(10) }},
		{"event repeated under a new ID", ruleEventsKept, func(r *record, _ *storedTask) { r.Events = append(r.Events, r.Events[6]); r.Events[7].Name = "t-3" }},
		{"event repeated with another status", ruleEventsKept, func(r *record, _ *storedTask) { r.Events = append(r.Events, r.Events[6]); r.Events[7].Text = "failed" }},

		{"deleted", sound, func(r *record, _ *storedTask) { r.Job.DeleteAfter, r.Client.Deleted, r.Tasks = 1, "t", nil }},
		{"deleted, but still stored", ruleDeleted, func(r *record, _ *storedTask) { r.Job.DeleteAfter, r.Client.Deleted = 1, "t" }},
		{"a part left behind", ruleDeleted, func(*record, *storedTask) { h.Orphans = []string{"t step/1"} }},

		{"all output read", sound, func(r *record, _ *storedTask) { withOutput(r, outputLines...) }},
		{"last line lost", ruleOutputKept, func(r *record, _ *storedTask) { withOutput(r, outputLines[:2]...) }},
		{"line repeated by a replay", ruleOutputKept, func(r *record, _ *storedTask) { withOutput(r, slices.Concat(outputLines[:1], outputLines)...) }},
		{"line read, and then lost", ruleOutputKept, func(r *record, t *storedTask) {
			withOutput(r, outputLines...)
			failAfter(r, 5, 5, 3)
			t.Output = t.Output[:2]
		}},
		{"finished step's line lost", ruleOutputKept, func(r *record, _ *storedTask) { withOutput(r, outputLines[0]); failAfter(r, 5, 5, 3) }},
		{"line read twice", ruleOutputKept, func(r *record, _ *storedTask) {
			withOutput(r, outputLines...)
			r.Client.Output = slices.Repeat(outputLines, 2)
		}},

		{"wait kept its first deadline", sound, func(r *record, _ *storedTask) { waitUntil(r, 7) }},
		{"wait ended early", ruleNeverEarly, func(r *record, _ *storedTask) { waitUntil(r, 6.999) }},
		{"tried again in time", sound, func(r *record, t *storedTask) { r.Job.Wait, t.FailedTries = 5*time.Second, 1 }},
		{"tried again early", ruleNeverEarly, func(r *record, t *storedTask) { r.Job.Wait, t.FailedTries = 7*time.Second, 1 }},
		{"started early", ruleNeverEarly, func(r *record, _ *storedTask) { r.Job.StartAfter, r.Client.NotBefore = time.Second, at(2) }},
	}
	covered := map[ruleName]bool{}
	for _, test := range tests {
		covered[test.want] = true
		t.Run(test.name, func(t *testing.T) {
			h = soundHistory()
			test.edit(h.Jobs[7], h.Jobs[7].Tasks[0])
			found := check(h)
			other := func(v violation) bool { return v.Rule != test.want }
			if (len(found) == 0) != (test.want == sound) || slices.ContainsFunc(found, other) {
				t.Errorf("violations = %v, want only of %q", found, test.want)
			}
		})
	}
	for _, rule := range h.rules() {
		if !covered[rule.name] {
			t.Errorf("no history breaks the rule %q", rule.name)
		}
	}
}

func TestLimitRule(t *testing.T) {
	// Each span is a task's first claim and its end.
	for name, test := range map[string]struct {
		spans      [][2]float64
		jobsApart  int
		violations int
	}{
		"as many as the limit":       {[][2]float64{{1, 5}, {2, 3}, {3, 6}}, tenants, 0},
		"one more":                   {[][2]float64{{1, 5}, {2, 3.1}, {3, 6}}, tenants, 1},
		"one more, of other tenants": {[][2]float64{{1, 5}, {2, 3.1}, {3, 6}}, 1, 0},
	} {
		h := &history{Jobs: map[int]*record{}}
		for i, span := range test.spans {
			r := &record{Job: job{Number: i * test.jobsApart, Tool: toolLimited}, Tasks: []*storedTask{{Revisions: []revision{
				{Status: taskstore.Working, At: at(0)},
				{Status: taskstore.Working, At: at(span[0]), Attempt: 1},
				{Status: taskstore.Completed, At: at(span[1]), Attempt: 1},
				{Status: taskstore.Completed, At: at(9), Attempt: 1}, // its event
			}}}}
			h.Jobs[r.Job.Number] = r
		}
		found := slices.DeleteFunc(check(h), func(v violation) bool { return v.Rule != ruleLimit })
		if len(found) != test.violations {
			t.Errorf("%s: violations = %v, want %d", name, found, test.violations)
		}
	}
}

func TestCrashIsAViolation(t *testing.T) {
	got := check(&history{Crashes: []string{"node1: exit status 2"}})
	if diff := cmp.Diff([]violation{{ruleNodesLive, -1, "node1: exit status 2"}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestRecoveryTimes(t *testing.T) {
	death := fault{Kind: kill, Process: "node1", Start: at(3.5), End: at(4)}
	for name, test := range map[string]struct {
		other fault
		fails bool
		want  []float64
	}{
		"until the next claim":    {other: fault{Start: at(0), End: at(0.5)}, want: []float64{1.25}},
		"until the failure":       {other: fault{Start: at(7), End: at(8)}, fails: true, want: []float64{0.75}},
		"not just after a fault":  {other: fault{Start: at(0), End: at(2)}},
		"not just before a fault": {other: fault{Start: at(6), End: at(7)}},
	} {
		r := soundRecord()
		if task := r.Tasks[0]; test.fails {
			task.Revisions, task.Revisions[3].Status = task.Revisions[:4], taskstore.Failed
		}
		deaths, got := recoveryTimes(&history{Lease: 2 * time.Second, Faults: []fault{death, test.other}, Jobs: map[int]*record{7: r}})
		if diff := cmp.Diff(test.want, got, cmpopts.EquateApprox(0, 1e-9)); diff != "" || deaths != len(test.want) {
			t.Errorf("%s: %d deaths\n%s", name, deaths, diff)
		}
	}
}
