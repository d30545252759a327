package ops_test

import (
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func TestAnOwnersNameFindsTheirTasks(t *testing.T) {
	store := memstore.New()
	for user, want := range map[string]string{
		"auth0|5f7c": "auth0|5f7c", "acme/bob": "acme/bob", "田中": "田中", "a b": "a b", "100%": "100%", "a%20b": "a%20b",
		"local": "user:local", "user:x": "user:user:x", " x": "user:%20x", "a  b": "user:a%20%20b", "a\nb": "user:a%0Ab", "\xff": "user:%FF", "x\u202e": "user:x%E2%80%AE",
	} {
		id := seed.Add(t, store, seed.Task{User: user})
		equal(t, "the name", ok(ops.Describe(t.Context(), store, id, false))(t).OwnerName, want)
		equal(t, "the tasks of "+want, listAll(t, store, ops.FilterText{Owner: want}, 10, 10), []string{id})
	}
}

func TestSuggestions(t *testing.T) {
	store := memstore.New()
	seed.Renew(t, store, seed.LiveNode, "import")
	seed.Add(t, store, seed.Task{Tool: "export", User: "auth0|5f7c", Changes: seed.Do(seed.Complete)})
	for text, want := range map[ops.FilterText][]ops.Suggestion{
		{Tool: "exp"}: {{"tool", "export"}}, {Tool: "exprot"}: {{"tool", "export"}}, {Tool: "IMP"}: {{"tool", "import"}},
		{Service: "deployr"}: {{"service", "deployer"}}, {Owner: "auth0%7C5f7c"}: {{"owner", "auth0|5f7c"}}, {Owner: "auth0|5…"}: {{"owner", "auth0|5f7c"}},
		{Tool: "x9"}: nil, {Tool: "export", Status: "failed"}: nil,
	} {
		equal(t, "suggestions", ok(survey(t, store, text, 10).List(t.Context(), ops.Cursor{}, 5))(t).Suggestions, want)
	}
}

func TestAnIDIsFoundInWhatWasPasted(t *testing.T) {
	id := taskstore.NewID()
	for _, pasted := range []string{"ID,", "ID.", "(ID)", "`ID`", `"taskId": "ID",`, "task=ID", "https://ops/?task=ID&x=1", "http://h/mcp#ID", "https://ops/?task=ID#timeline", "ID failed on try #2", "\u200bID\u00a0", "ID ID"} {
		equal(t, pasted, ok(ops.ParseID(strings.ReplaceAll(pasted, "ID", id)))(t), id)
	}
	for _, pasted := range []string{"", id[1:], id + "0", id + " " + taskstore.NewID()} {
		if _, err := ops.ParseID(pasted); err == nil {
			t.Errorf("%q was accepted", pasted)
		}
	}
}

func TestProgress(t *testing.T) {
	for numbers, want := range map[[2]float64]string{
		{996, 1000}: "99%", {1e15 - 1, 1e15}: "99%", {5, 5}: "100%", {0.29, 1}: "29%", {0, 5}: "0%", {12, 10}: "12 of 10", {-1, 10}: "-1 of 10",
		{0, 0}: "", {12, 0}: "12 done", {1.2e13, 0}: "12,000,000,000,000 done", {1234.5, 0}: "1,234.5 done", {1e300, 0}: "over a quintillion done",
	} {
		equal(t, "progress", ops.Progress(numbers[0], numbers[1]), want)
	}
	equal(t, "with a message", ops.Remark(12, 0, "3 files left"), "12 done · 3 files left")
}
