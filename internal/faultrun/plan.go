package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

type faultKind string

const (
	kill              faultKind = "node killed"
	freeze            faultKind = "node frozen past its lease"
	terminate         faultKind = "node shut down"
	poison            faultKind = "poison task"
	stopBus           faultKind = "bus stopped"
	crashDatabase     faultKind = "database crashed"
	lockDatabase      faultKind = "database locked"
	failOver          faultKind = "failover to a synchronous replica"
	loseCommitReplies faultKind = "commit replies lost"
	loseClientReplies faultKind = "replies to clients lost"
)

// faultKinds returns those that can happen to a database and bus.
func faultKinds(database databaseKind, bus busKind) []faultKind {
	kinds := append([]faultKind{kill, freeze, terminate, poison, loseClientReplies}, map[databaseKind][]faultKind{
		onPostgres: {crashDatabase, loseCommitReplies, failOver},
		onMariaDB:  {crashDatabase, loseCommitReplies},
		onSQLite:   {lockDatabase},
	}[database]...)
	if bus != noBus {
		kinds = append(kinds, stopBus)
	}
	return kinds
}

func (k faultKind) hitsNode() bool { return k == kill || k == freeze || k == terminate }

// A slow kind takes several times as long as the others, and is only in every fourth shuffle; see plan.
func (k faultKind) slow() bool { return k == poison || k == failOver }

// excludes reports whether the two kinds need the same victim.
func (k faultKind) excludes(other faultKind) bool {
	endsServer := func(k faultKind) bool { return k == crashDatabase || k == failOver }
	return k == other || endsServer(k) && endsServer(other)
}

// A fault is planned first. Injecting it fills in the rest.
type fault struct {
	Kind    faultKind
	Place   int           // of the node that it hits, in the fleet
	Delay   time.Duration // from the start of its round
	Outage  time.Duration // how long its victim stays away, past what the kind needs
	Replies int           // how many to lose

	Process    string // the name of the node that it hit
	Start, End time.Time
}

// A round is faults that may overlap, and the tasks that are started meanwhile.
type round struct {
	faults []fault
	length time.Duration
	tasks  int
	timed  bool // it is a lone kill, for the recovery figures
}

func (r round) has(kind faultKind) bool {
	return slices.ContainsFunc(r.faults, func(f fault) bool { return f.Kind == kind })
}

// weight is the round's share of the tasks. A timed round gets less, so that the backlog from the
// round before it clears.
func (r round) weight() float64 {
	if r.timed {
		return r.length.Seconds() / 3
	}
	return r.length.Seconds()
}

// These are in leases. A node's death counts towards the recovery figures only if no other fault
// comes in the calmBefore before it, or the promisedRecovery after it.
const (
	// After an outage, nodes wait one lease and a renewal before they recover tasks.
	calmBefore = 1.25
	// A dead node's tasks should have failed or been claimed again within this time.
	promisedRecovery = 1.5
)

func leases(n float64, lease time.Duration) time.Duration { return time.Duration(n * float64(lease)) }

// plan returns the rounds of a run. It goes through all the kinds of fault in one shuffled order
// after another, so that even a short run has each kind.
func plan(c config) []round {
	r := rand.New(rand.NewPCG(c.seed, 0))
	var faults []fault
	for shuffle := 0; len(faults) < c.faults; shuffle++ {
		for _, i := range r.Perm(len(c.kinds)) {
			if c.kinds[i].slow() && shuffle%4 != 0 {
				continue
			}
			faults = append(faults, fault{Kind: c.kinds[i], Delay: upTo(r, c.lease/2), Outage: upTo(r, c.lease/2), Replies: 1 + r.IntN(6)})
		}
	}
	faults = faults[:c.faults]

	var rounds []round
	for kills := 0; len(faults) > 0; {
		next, victims := round{length: c.lease}, r.Perm(places)
		for size := 1 + r.IntN(3); len(faults) > 0 && len(next.faults) < size; {
			f := faults[0]
			alone := f.Kind == kill && kills%2 == 0
			if alone && len(next.faults) > 0 || slices.ContainsFunc(next.faults, func(g fault) bool { return g.Kind.excludes(f.Kind) }) {
				break
			}
			switch f.Place = victims[len(next.faults)]; {
			case alone:
				f.Place, f.Delay = f.Place%runningPlaces, f.Delay+leases(calmBefore, c.lease)
				next.length, next.timed, size = f.Delay+leases(promisedRecovery+0.25, c.lease), true, 1
			case f.Kind == poison: // each of its crashes takes a lease to notice
				next.length = (taskstore.MaxCrashes + 2) * c.lease
			case f.Kind == freeze || f.Kind == crashDatabase || f.Kind == lockDatabase || f.Kind == failOver:
				next.length = max(next.length, 2*c.lease)
			}
			if f.Kind == kill {
				kills++
			}
			next.faults, faults = append(next.faults, f), faults[1:]
		}
		rounds = append(rounds, next)
	}
	spread(c.tasks, c.rate, rounds)
	return rounds
}

// spread shares the tasks among the rounds by their weights, and lengthens those
// that would start more than rate a second.
func spread(tasks, rate int, rounds []round) {
	var total, sofar float64
	for _, r := range rounds {
		total += r.weight()
	}
	given := 0
	for i, r := range rounds {
		sofar += r.weight()
		share := int(float64(tasks)*(sofar/total)) - given
		given += share
		rounds[i].tasks, rounds[i].length = share, max(r.length, time.Duration(share)*time.Second/time.Duration(rate))
	}
}
