// Package bustest checks that a [signalbus.Bus] keeps the interface's promises.
//
// The interface lets a bus lose a signal. The suite expects a bus that nothing
// disturbs to lose none.
package bustest

import (
	"testing"

	"github.com/mcptasks/mcptasks/signalbus"
)

// A Fixture is one test's access to the system under the bus.
type Fixture struct {
	// NewBus returns the bus as one more process would open it. Buses from one
	// fixture reach each other, and those of no other fixture.
	NewBus func() signalbus.Bus

	// The faults are optional: a test that needs a nil one is skipped. They
	// apply to every bus of this fixture.

	// Cut drops all connections, and refuses new ones until Restore.
	Cut func()
	// Blackhole lets nothing pass on any connection, old or new, until Restore.
	Blackhole func()
	// Restore ends Cut and Blackhole.
	Restore func()
	// Strand silences the open connections for good, and lets new ones through.
	// The bus must notice within a few seconds, so give it a short heartbeat.
	Strand func()
}

// Run runs the suite as parallel subtests, each with a fixture from setup.
func Run(t *testing.T, setup func(t *testing.T) Fixture) {
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.run(t, setup(t))
		})
	}
}

type check struct {
	name string
	run  func(testing.TB, Fixture)
}

var checks = []check{
	{"ReachesEverySubscriber", reachesEverySubscriber},
	{"WakesOnceAddHasTakenEffect", wakesOnceAddHasTakenEffect},
	{"WakesOnlyAddedTopics", wakesOnlyAddedTopics},
	{"RemoveEndsDelivery", removeEndsDelivery},
	{"AddAfterRemove", addAfterRemove},
	{"WakeMayAddAndRemove", wakeMayAddAndRemove},
	{"ManyTopics", manyTopics},
	{"ConcurrentChurn", concurrentChurn},
	{"NoWakeAfterClose", noWakeAfterClose},
	{"RecoversFromCut", recoversFromCut},
	{"StartsDuringOutage", startsDuringOutage},
	{"RecoversFromSilence", recoversFromSilence},
	{"PublishGivesUpOnSilence", publishGivesUpOnSilence},
	{"NeverWaitsForDeadNetwork", neverWaitsForDeadNetwork},
}
