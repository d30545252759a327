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

type figures struct{ outcomes, tools, faults, activity tally }

func count(h *history) figures {
	f := figures{tally{}, tally{}, tally{}, tally{
		"commit replies lost": h.Lost.Postgres, "replies to clients lost": h.Lost.Client,
	}}
	for _, injected := range h.Faults {
		f.faults[string(injected.Kind)]++
	}
	for _, r := range h.Jobs {
		switch t := r.acknowledged(); {
		case t != nil:
			f.outcomes[string(t.Ending.Status)]++
			f.tools[string(r.Job.Tool)]++
		case r.Client.Inline != "":
			f.activity["lazy calls that finished inline"]++
		default:
			f.activity["calls that were never acknowledged"]++
		}
		f.activity["answers acknowledged"] += len(r.Client.Answers)
		f.activity["requests for another user's task"] += r.Client.Probes
		for _, t := range r.Tasks {
			f.activity["revisions audited"] += len(t.Revisions)
			if slices.ContainsFunc(t.Revisions, func(rev revision) bool { return rev.Crashes > 0 }) {
				f.activity["tasks taken from a dead node"]++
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
	section(fmt.Sprintf("Faults: %d", f.faults.total()), f.faults)
	section("Along the way", f.activity)

	deaths, times := recoveryTimes(h)
	fmt.Fprintf(w, "Recovery: %d tasks, after %d kills that no other fault overlapped\n", len(times), deaths)
	if n := len(times); n > 0 {
		late := len(slices.DeleteFunc(slices.Clone(times), func(t float64) bool { return t <= promise }))
		fmt.Fprintf(w, "  re-run or failed after a median of %.2f and at most %.2f leases of %v; %d took over %v\n", times[n/2], times[n-1], h.Lease, late, promise)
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
