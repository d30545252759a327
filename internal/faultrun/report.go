package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"
)

// A tally counts things by name.
type tally map[string]int

func (t tally) total() (n int) {
	for _, count := range t {
		n += count
	}
	return n
}

type figures struct{ outcomes, tools, clients, faults, activity tally }

// happenings are counted once for each task that has such a revision.
var happenings = map[string]func(before, rev revision) bool{
	"tasks taken from a dead node":      func(_, rev revision) bool { return rev.Crashes > 0 },
	"tasks that came back on probation": func(_, rev revision) bool { return rev.Blamed > 1 },
	"tasks reserved for a node":         func(before, _ revision) bool { return before.Reserved },
	"reserved tasks taken from a dead node": func(before, rev revision) bool {
		return before.Reserved && rev.Node == "" && rev.Writer != before.Writer && !finished(rev.Status)
	},
	"tasks suspended": func(_, rev revision) bool { return rev.Suspended },
}

func count(h *history) figures {
	_, atLimit := checkLimits(h)
	f := figures{tally{}, tally{}, tally{}, tally{}, tally{
		"commit replies lost": h.Lost.Database, "replies to clients lost": h.Lost.Client,
		"nodes ended by a poison task": len(h.Poisoned), "tasks that took a limit's last place": atLimit,
	}}
	for _, injected := range h.Faults {
		f.faults[string(injected.Kind)]++
	}
	for _, r := range h.Jobs {
		switch t := r.acknowledged(); {
		case t != nil:
			f.outcomes[string(t.Ending.Status)]++
			f.tools[string(r.Job.Tool)]++
			f.clients[string(r.Job.Client)]++
		case r.Client.Deleted != "":
			f.activity["tasks deleted with their user"]++
		case r.Client.Inline != "":
			f.activity["calls that finished inline"]++
		default:
			f.activity["calls that were never acknowledged"]++
		}
		f.activity["answers acknowledged"] += len(r.Client.Answers)
		f.activity["requests for another user's task"] += r.Client.Probes
		f.activity["events delivered"] += len(r.events(notified))
		f.activity["lines of output read"] += len(r.Client.Output)
		f.activity["waits that ran to their deadline"] += min(len(r.events(waitRanOut)), 1)
		if r.Job.readsAsModel() {
			f.activity["lines of output read as a model"] += len(r.Client.Output)
		}
		if r.Client.SignalAck {
			f.activity["signals acknowledged"]++
		}
		for _, t := range r.Tasks {
			f.activity["writes audited"] += len(t.Revisions)
			f.activity["values stored plain"] += len(t.Plain)
			f.activity["steps tried again"] += t.FailedTries
			for name, happened := range happenings {
				for before, rev := range t.changes() {
					if happened(before, rev) {
						f.activity[name]++
						break
					}
				}
			}
		}
		if r.Job.Tool.rerunnable() && len(r.events(started)) > 1 {
			f.activity["tasks that ran again"]++
		}
	}
	return f
}

func report(out io.Writer, h *history, violations []violation) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	section := func(title string, t tally) {
		fmt.Fprintln(w, title)
		for _, name := range slices.Sorted(maps.Keys(t)) {
			fmt.Fprintf(w, "  %s\t%d\n", name, t[name])
		}
	}
	f := count(h)
	section(fmt.Sprintf("Acknowledged tasks: %d", f.outcomes.total()), f.outcomes)
	section("By tool", f.tools)
	section("By client", f.clients)
	section(fmt.Sprintf("Faults: %d", f.faults.total()), f.faults)
	section("Along the way", f.activity)

	deaths, times := recoveryTimes(h)
	fmt.Fprintf(w, "Recovery: %d tasks, after %d kills that no other fault overlapped\n", len(times), deaths)
	if n := len(times); n > 0 {
		late := len(slices.DeleteFunc(slices.Clone(times), func(t float64) bool { return t <= promisedRecovery }))
		fmt.Fprintf(w, "  re-run or failed after a median of %.2f and at most %.2f leases of %v; %d took over %v\n", times[n/2], times[n-1], h.Lease, late, promisedRecovery)
	}
	fmt.Fprintf(w, "Duration: %v\n", h.Duration.Round(time.Second))

	broken := tally{}
	for _, v := range violations {
		if broken[string(v.Rule)]++; broken[string(v.Rule)] <= 5 {
			fmt.Fprintln(w, "VIOLATION", v)
		}
	}
	section(fmt.Sprintf("Violations: %d", len(violations)), broken)
}
