package ops_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func TestALongHistoryKeepsItsOpenQuestionsAndItsEnd(t *testing.T) {
	store := memstore.New()
	changes := seed.Do(seed.Ask(1, "Still open?"))
	for n := 2; n <= 60; n++ {
		changes = append(changes, seed.Ask(n, "Answered?"), seed.Answer(n), seed.Step(n-1, fmt.Sprint("step ", n-1)))
	}
	d := ok(ops.Describe(t.Context(), store, seed.Add(t, store, seed.Task{Changes: changes}), false))(t)
	equal(t, "first question", string(ok(json.Marshal(d.Questions[0]))(t)), `{"key":"q1","open":true,"method":"elicitation/create","message":"Still open?"}`)
	equal(t, "the start of the timeline", []string{d.Timeline[1].Text, d.Timeline[2].Quote}, []string{"Some earlier events are left out", "Still open?"})
	equal(t, "sizes", []int{len(d.Questions), d.Asked, len(d.Steps), d.StepsDone}, []int{11, 60, 50, 59})
	equal(t, "last step", d.Steps[49], ops.Step{Number: 59, Name: "step 59"})
}

func TestDamagedPartsLeaveTheRestReadable(t *testing.T) {
	store := memstore.New()
	damaged := []byte("{\xff")
	id := seed.Add(t, store, seed.Task{Changes: seed.Do(
		func(by taskstore.Holder) taskstore.Change { return taskstore.Ask{By: by, Number: 1, Question: damaged} },
		func(by taskstore.Holder) taskstore.Change {
			return taskstore.Record{By: by, First: 1, Entries: []taskstore.Entry{{Head: damaged}}}
		},
		func(by taskstore.Holder) taskstore.Change { return taskstore.Complete{By: by, Result: damaged} },
	)})
	d := ok(ops.Describe(t.Context(), store, id, true))(t)
	equal(t, "names", []string{d.Questions[0].Method, d.Steps[0].Name}, []string{"(unreadable)", "(unreadable)"})
	if encoded := ok(json.Marshal(d))(t); !strings.Contains(string(encoded), seed.Secret) {
		t.Errorf("the arguments are missing from %s", encoded)
	}
}

func TestDeepPayloadsAreNotIndented(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	equal(t, "length", len(ops.Pretty([]byte(deep))), len(deep))
	equal(t, "a shallow one", ops.Pretty([]byte(`[1]`)), "[\n  1\n]")
}
