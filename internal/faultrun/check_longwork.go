package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// These rules are about signals, events, deletion, output, waits and limits.

func checkSignalKept(r *record, complain complain) {
	t := r.acknowledged()
	if t == nil {
		return
	}
	if r.Client.SignalAck && t.Signal != r.Client.Signal {
		complain("%q was acknowledged, but the database has %q", r.Client.Signal, t.Signal)
	}
	if r.Client.SignalLate && t.Signal != "" {
		complain("the database has %q, though its sender was refused", t.Signal)
	}
	if out, ok := t.output(); ok && r.Job.Tool == toolAwait && out.Signal != cmp.Or(t.Signal, timedOut) {
		complain("the tool heard %q, but the database has %q", out.Signal, t.Signal)
	}
}

// checkEventsKept goes by each event's first delivery. A node that was frozen may repeat one
// at any time.
func checkEventsKept(r *record, complain complain) {
	deliveries := r.events(notified)
	slices.SortStableFunc(deliveries, func(a, b event) int { return a.At.Compare(b.At) })
	for _, t := range r.Tasks {
		want := slices.Repeat([]taskstore.Status{taskstore.InputRequired}, t.last().Asked) // the tools ask one question at a time
		if finished(t.Ending.Status) {
			want = append(want, t.Ending.Status)
		}
		var got []taskstore.Status
		statusOf := map[string]string{}
		for _, e := range deliveries {
			switch earlier, again := statusOf[e.Name]; {
			case e.Run != t.ID:
			case !again:
				statusOf[e.Name], got = e.Text, append(got, taskstore.Status(e.Text))
			case earlier != e.Text:
				complain("event %s was %s and then %s", e.Name, earlier, e.Text)
			}
		}
		if !slices.Equal(got, want) {
			complain("the hook took %q, want %q", got, want)
		}
	}
}

func checkDeleted(r *record, complain complain) {
	if r.Client.GaveUp != "" {
		complain("the deletion was never acknowledged: %s", r.Client.GaveUp)
	} else if r.Client.Deleted != "" && len(r.Tasks) > 0 {
		complain("task %s is in the database", r.Tasks[0].ID)
	}
}

// checkOutputKept counts a line as acknowledged once it has been read, or once its step or its
// task has finished.
func checkOutputKept(r *record, complain complain) {
	if !r.Job.Tool.writesOutput() {
		return
	}
	for _, t := range r.Tasks {
		least := 0
		if _, completed := t.output(); completed {
			least = len(outputLines)
		} else if len(t.Steps) > 0 {
			least = len(outputLines) - 1
		}
		if n := len(t.Output); n < least || n > len(outputLines) || !slices.Equal(t.Output, outputLines[:n]) {
			complain("the database has %q, want at least %d of %q", t.Output, least, outputLines)
		}
		if t == r.acknowledged() && !slices.Equal(r.Client.Output, t.Output) {
			complain("its owner read %q, but the database has %q", r.Client.Output, t.Output)
		}
	}
}

func checkNeverEarly(r *record, complain complain) {
	byTime := func(a, b event) int { return a.At.Compare(b.At) }
	tooSoon := func(what string, first, last event) {
		if took := last.At.Sub(first.At); took < r.Job.Wait {
			complain("%s of %v ended after %v", what, r.Job.Wait, took)
		}
	}
	for _, end := range r.events(waitRanOut) {
		tooSoon("a wait", slices.MinFunc(r.events(waitBegan), byTime), end)
	}
	// A try whose failure was not recorded is repeated at once.
	for _, t := range r.Tasks {
		if tries := r.events(stepped); t.FailedTries > 0 && len(t.Steps) > 0 {
			tooSoon("a wait between tries", slices.MinFunc(tries, byTime), slices.MaxFunc(tries, byTime))
		}
	}
	for _, e := range r.events(started) {
		if early := r.Client.NotBefore.Sub(e.At); early > 0 && r.Job.StartAfter > 0 {
			complain("%s began %v before the time that it was submitted for", e.Run, early)
		}
	}
}

// checkLimits counts each tenant's limited tasks from their first claims to their ends, and finds
// the claims that passed the limit. It also returns how many took the limit's last place.
func checkLimits(h *history) (found []violation, atLimit int) {
	type change struct {
		at         time.Time
		job, delta int
	}
	var changes []change
	for number, r := range h.Jobs {
		for _, t := range r.Tasks {
			claim, ran := t.claim(1)
			if r.Job.Tool != toolLimited || !ran {
				continue
			}
			changes = append(changes, change{claim.At, number, +1})
			if end := slices.IndexFunc(t.Revisions, func(rev revision) bool { return finished(rev.Status) }); end >= 0 {
				changes = append(changes, change{t.Revisions[end].At, number, -1})
			}
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(a.at.Compare(b.at), a.delta-b.delta, a.job-b.job) })
	underWay := map[string]int{}
	for _, m := range changes {
		tenant := tenantOf(m.job)
		switch underWay[tenant] += m.delta; {
		case m.delta > 0 && underWay[tenant] == tenantLimit:
			atLimit++
		case m.delta > 0 && underWay[tenant] > tenantLimit:
			found = append(found, violation{ruleLimit, m.job, fmt.Sprintf("with it %s had %d tasks under way", tenant, underWay[tenant])})
		}
	}
	return found, atLimit
}
