package sameoutcome

import (
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first generated program")
	programs  = flag.Uint64("programs", 14, "how many programs to generate")
	maxShown  = flag.Int("failures", 3, "how many paths may fail before the rest of a program's are skipped")
	showLogs  = flag.Bool("logs", false, "show the nodes' logs")
)

// The heap is small and each case fills it anew, so by default much of the time
// goes to collecting it.
func init() { debug.SetGCPercent(800) }

var (
	// The odd values keep timers from firing at the same instant, in no fixed order.
	fakePace = pace{
		after: 997 * time.Millisecond, work: 1373 * time.Millisecond, busy: 1511 * time.Millisecond,
		shortWait: 419 * time.Millisecond, longWait: 5323 * time.Millisecond,
		timeout: 2719 * time.Millisecond, poll: 2 * time.Second, lease: 4 * time.Second, patience: 5 * time.Minute, hookFails: true,
	}
	realPace = pace{
		after: 20 * time.Millisecond, work: 30 * time.Millisecond, busy: 50 * time.Millisecond,
		shortWait: 10 * time.Millisecond, longWait: 150 * time.Millisecond, // only a wait for a signal is suspended
		timeout: 100 * time.Millisecond, poll: 20 * time.Millisecond, lease: 10 * time.Minute, patience: testrig.Patience,
	}
)

// examples are programs whose outcome is worked out by hand, which checks the reference too.
var examples = []struct {
	name    string
	program block
	want    outcome
}{
	{
		"a step before a parked question runs once",
		block{step{name: "charge"}, park{"p1", 1}},
		outcome{Result: "charge=done(execution 1)[]; p1=yes1", Effects: []string{"ran charge with key 1", "asked parked p1"}},
	},
	{
		"a fallback step stands",
		block{step{name: "card", fails: []failure{sentinel}}, branch{word: "is-declined", then: block{step{name: "invoice"}}}, park{"p1", 1}},
		outcome{
			Result:  "card=failed(card, execution 1: no funds) is-declined; invoice=done(execution 1)[]; p1=yes1",
			Effects: []string{"ran card with key 1", "ran invoice with key 2", "asked parked p1"},
		},
	},
	{
		"a timeout stands",
		block{ask{"q1", "ignored question"}, branch{word: "timeout", then: block{step{name: "default"}}}},
		outcome{Result: "q1=timeout; default=done(execution 1)[]", Effects: []string{"asked ignored question", "ran default with key 1"}},
	},
	{
		"a replayed try keeps its questions and its typed error",
		block{step{name: "s1", fails: []failure{typed}, retries: 1, body: block{ask{"q1", "go on?"}}}, pause{"w1", 1}, ask{"q2", "go on?"}},
		outcome{
			Result:  "s1=failed(s1, execution 1: over quota) as-quota(11); s1=done(execution 2)[q1=no2]; q2=yes3",
			Effects: []string{"ran s1 with key 1", "asked go on?", "ran s1 with key 1", "asked go on?", "asked go on?"},
		},
	},
	{
		"a step that succeeded in one try of its outer step stands in the next",
		block{step{name: "order", fails: []failure{plain}, retries: 1, reuses: true, body: block{step{name: "charge"}}}},
		outcome{
			Result:  "order=failed(order, execution 1: broken); order=done(execution 2)[charge=done(execution 1)[]]",
			Effects: []string{"ran order with key 1", "ran order/charge with key 2", "ran order with key 1"},
		},
	},
	{
		"a failure before a hand-off stands",
		block{step{name: "card", fails: []failure{plain}}, handOff{}},
		outcome{Result: "outside: card=failed(card, execution 1: broken)", Effects: []string{"ran card with key 1", "ran hand-off with key 2"}},
	},
	{
		"values last through pauses and parked questions",
		block{read{}, pause{"w1", 2}, park{"p1", 2}, read{}},
		outcome{Result: "region=eu; p1=yes1,no1; region=eu", Effects: []string{"asked parked p1", "asked parked p1"}},
	},
	{
		"a final error ends the tries, and each waits",
		block{retried{"call", []failure{typed, final, plain}, 3, true}, wait{"nap", sleeping, true}, wait{"manager", signalled, false}},
		outcome{
			Result:  "call=failed(call, execution 2: no such account); manager=signal for manager",
			Effects: []string{"ran call with key 1", "ran call with key 1"},
		},
	},
	{
		"answers and output last through a suspension",
		block{
			output{"a", 2}, wait{"first", timingOut, false}, park{"p1", 1}, step{name: "s1", fails: []failure{plain}, retries: 1, body: block{output{"b", 1}}},
			ask{"q1", "go on?"}, wait{"second", timingOut, true}, output{"c", 1},
		},
		outcome{
			Result:  "first=timeout; p1=yes1; s1=failed(s1, execution 1: broken); s1=done(execution 2)[]; q1=yes1; second=timeout",
			Effects: []string{"asked parked p1", "ran s1 with key 1", "ran s1 with key 1", "asked go on?"},
			Output:  []string{"a", "a", "b", "b", "c"},
		},
	},
	{
		"more pauses than the SDK allows rounds",
		block{pause{"w1", 10}, read{}},
		outcome{Result: "region=eu"},
	},
}

func TestExamples(t *testing.T) {
	for _, example := range examples {
		t.Run(example.name, func(t *testing.T) {
			if got, _ := expect(example.program, point{}); !cmp.Equal(got, example.want) {
				t.Fatalf("the reference gives:%v\nwant:%v", got, example.want)
			}
			checkOnFakeClock(t, example.program, 0)
		})
	}
}

func TestReferenceRepeatsOnlyWhatAMoveCutsOff(t *testing.T) {
	program := block{step{name: "card", fails: []failure{plain}}, branch{word: "failed", then: block{step{name: "invoice"}}}}
	const card, invoice = "ran card with key 1", "ran invoice with key 2"
	for label, want := range map[string][]string{
		"before card.1":            {card, invoice},
		"midway through card.1":    {card, card},
		"before invoice.1":         {card, card},
		"midway through invoice.1": {card, invoice, invoice},
		"before the return":        {card, invoice},
	} {
		if got, _ := expect(program, point{inHandler, label}); !slices.Equal(got.Effects, want) {
			t.Errorf("a move %s: got %q, want %q", label, got.Effects, want)
		}
	}
}

func TestGeneratedPrograms(t *testing.T) {
	for i := range *programs {
		seed := *firstSeed + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { checkOnFakeClock(t, generate(seed), seed) })
	}
}

func checkOnFakeClock(t *testing.T, program block, seed uint64) {
	failures := 0
	for _, p := range pathsFor(program, seed) {
		passed := t.Run(p.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(time.Hour) // idle sessions close, and their goroutines end
				store := memstore.New()
				want, _ := expect(program, p.moveAt)
				compare(t, program, seed, runOnCluster(t, program, p, fakePace, database{openStore: func() taskstore.TaskStore { return store }}), want)
			})
		})
		if !passed {
			if failures++; failures == *maxShown {
				return
			}
		}
	}
}

func compare(t *testing.T, program block, seed uint64, got, want outcome) {
	t.Helper()
	if got.Result != want.Result || !slices.Equal(got.Effects, want.Effects) || !got.NoTask && !slices.Equal(got.Output, want.Output) {
		t.Errorf("seed %d\nprogram:%v\ngot:%v\nwant:%v", seed, program, got, want)
	}
}
