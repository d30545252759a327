package main

import (
	"slices"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// These rules are about which node has a task, and what a node's death costs it.

func (h *history) checkLeaseHolds(r *record, complain complain) {
	for _, t := range r.Tasks {
		for before, rev := range t.changes() {
			lease := h.Leases[before.Node]
			switch {
			case before.Node == "" || rev.Node == before.Node:
			case rev.Status == taskstore.Cancelled || rev.Reported && !before.Reported: // which need no node
			case rev.Status == taskstore.Completed: // checkFenced says who may write that
			case len(lease) == 0:
				complain("node %s had it with no lease", before.Node)
			case rev.Writer != lease[0].Writer && !mayHaveLapsed(lease, t.Revisions[0].At, rev.At):
				complain("%s took it from %s with revision %d", rev.Writer, lease[0].Writer, rev.Number)
			}
		}
	}
}

// mayHaveLapsed reports whether another node could have found the lease expired between two times.
// The audit takes a renewal's time before its commit. So renewal i+1 is sure to have replaced
// renewal i only by the time of renewal i+2.
func mayHaveLapsed(lease []renewal, from, to time.Time) bool {
	for i, r := range lease {
		if r.Until.After(to) {
			continue
		}
		if i+2 >= len(lease) || !lease[i+2].At.Before(r.Until) && !lease[i+2].At.Before(from) {
			return true
		}
	}
	return false
}

func checkNoCrash(r *record, complain complain) {
	for _, t := range r.Tasks {
		for before, rev := range t.changes() {
			if before.Reserved && rev.Crashes != before.Crashes {
				complain("revision %d counted a crash", rev.Number)
			}
		}
	}
}

// The limits on crashes, as docs/deployment.md states them.
const (
	statedCrashes        = 5 // the fewest that fail a task, the last three on probation
	statedStrikes        = 3
	statedWorkingCrashes = 10
	statedAnyCrashes     = 100
)

func (h *history) checkOnlyPoison(r *record, complain complain) {
	for _, t := range r.Tasks {
		last := t.last()
		if r.Job.Tool == toolPoison && last.Crashes > statedWorkingCrashes+1 {
			complain("it was allowed to crash %d nodes", last.Crashes)
		}
		if !r.Job.Tool.rerunnable() || t.Ending.Status != taskstore.Failed || !strings.HasPrefix(t.Ending.Text, "The server stopped") {
			continue
		}
		claim, _ := t.claim(last.Attempt)
		switch {
		case last.Blamed > statedWorkingCrashes || last.Crashes > statedAnyCrashes:
		case last.Crashes < statedCrashes || last.Strikes < statedStrikes:
			complain("it failed after %d crashes, %d of them on probation", last.Crashes, last.Strikes)
		case r.Job.Tool != toolPoison && slices.Contains(h.Poisoned, claim.Writer):
			complain("it failed because a poison task ended %s", claim.Writer)
		}
	}
}

func checkAcceptsOnly(r *record, complain complain) {
	for _, e := range r.events(started) {
		if onlyAccepts(e.Run) {
			complain("it ran as %s", e.Run)
		}
	}
}
