package main

import (
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// recoveryTimes returns how many leases passed between a node's death and each of
// its tasks failing or being claimed again, ascending. It counts only the deaths
// that no other fault came near, whatever their outcome.
func recoveryTimes(h *history) (deaths int, times []float64) {
	diedAt := map[string]time.Time{}
	for i, f := range h.Faults {
		from, to := f.Start.Add(-leases(calmBefore, h.Lease)), f.Start.Add(leases(promisedRecovery, h.Lease))
		near := func(g fault) bool { return g.End.After(from) && g.Start.Before(to) }
		if f.Kind == kill && !slices.ContainsFunc(h.Faults[:i], near) && !slices.ContainsFunc(h.Faults[i+1:], near) {
			diedAt[f.Process] = f.Start
		}
	}
	for _, r := range h.Jobs {
		for _, t := range r.Tasks {
			for before, rescue := range t.changes() {
				holder, _ := t.claim(rescue.Attempt)
				death, counts := diedAt[holder.Writer]
				if !counts || rescue.Crashes == before.Crashes || rescue.At.Before(death) {
					continue
				}
				end, ended := t.claim(rescue.Attempt + 1)
				if rescue.Status == taskstore.Failed {
					end, ended = rescue, true
				}
				if ended { // or else it was cancelled, or completed from outside, while queued
					times = append(times, float64(end.At.Sub(death))/float64(h.Lease))
				}
			}
		}
	}
	slices.Sort(times)
	return len(diedAt), times
}
