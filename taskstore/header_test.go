package taskstore_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestHeaderKeepsEveryField(t *testing.T) {
	task := &taskstore.Task{
		ID: "id", Service: "service", Owner: taskstore.Local(), Tool: "tool", Key: "key", Hidden: true,
		Revision: 1, Status: taskstore.Working, Message: "<é>", Progress: 0.5, Total: 2,
		CreatedAt: epoch, UpdatedAt: epoch.Add(time.Second), ExpiresAt: epoch.Add(time.Hour), Retention: time.Minute,
		Node: "node", Attempt: 3, Crashes: 4, Rerunnable: true, Promoted: true, RunAt: epoch.Add(time.Minute),
		Parked: true, HandedOff: true, Reported: true, Asked: 5, Open: []int{5}, Rounds: 6, RoundStart: 7, Entries: 8,
		CompletedElicitations: []string{"e"}, Answered: map[int][]byte{4: {0}}, ToolError: true, TooOld: true,
		History: []taskstore.Moment{{Kind: taskstore.SignalCame, At: 1, Number: 2, Part: "p", Entries: 3}},
		Blamed:  2, Strikes: 1, OnProbation: true,
		Suspended: true, Output: 9, Waits: []taskstore.Wait{{Name: "w", Signal: true, Until: 10}}, Signals: "+0123456789ab", LimitKey: "k", Limit: 11,
		EventsRaised: 13, EventsDelivered: 12, EndRaised: true, EventAt: epoch.Add(time.Second), EventFailures: 14,
		ReadAt: epoch, ReadableFrom: 2, UnknownFields: `"later":[1,{"n":9007199254740995}]`,
	}
	// The first three are not in a header, and the others are for a keyring to set.
	untested := []string{"Outcome", "WentBack", "Unindexed", "Keys", "Sealed", "Locked"}
	for field, value := range reflect.ValueOf(*task).Fields() {
		if value.IsZero() && !slices.Contains(untested, field.Name) {
			t.Errorf("set %s in this test", field.Name)
		}
	}
	// Through JSON, as a key-value store would keep it.
	stored, err := json.Marshal(taskstore.EncodeHeader(task))
	must.Succeed(t, err)
	var h taskstore.Header
	must.Succeed(t, json.Unmarshal(stored, &h))
	got, err := taskstore.DecodeHeader(h, epoch)
	must.Succeed(t, err)
	if diff := cmp.Diff(task, got, owners); diff != "" {
		t.Errorf("-stored +read:\n%s", diff)
	}
}

func TestEveryRevisionRoundTrips(t *testing.T) {
	forEveryStep(t, func(t *rapid.T, s step) {
		got, err := taskstore.DecodeHeader(taskstore.EncodeHeader(s.after), s.after.ReadAt)
		same(t, "the error", nil, err)
		same(t, "the task", s.after, got)
	})
}

// Encoding and decoding reuse their memory.
func TestAHeaderIsNotChangedByLaterOnes(t *testing.T) {
	details := func(word string) string {
		return strings.ReplaceAll(`{"retentionMs":5,"key":"W","message":"W","completedElicitations":["W"],"answered":{"1":"W"},"waits":[{"name":"W"}],"signals":"W","later":"W"}`, "W", word)
	}
	for _, unknown := range []string{`"later"`, `"limitKey"`} { // each takes its own way through the decoder
		first, err := decode(strings.Replace(details("aaaa"), `"later"`, unknown, 1))
		must.Succeed(t, err)
		header := taskstore.EncodeHeader(first)
		want := strings.Clone(header.Details)
		second, err := decode(strings.Replace(details("bbbb"), `"later"`, unknown, 1))
		must.Succeed(t, err)
		taskstore.EncodeHeader(second)
		equal(t, "the first header", want, header.Details)
		equal(t, "the first task", want, taskstore.EncodeHeader(first).Details)
		equal(t, "its values that are still aaaa", 7, strings.Count(want, "aaaa"))
	}
}

func decode(details string) (*taskstore.Task, error) {
	h := taskstore.EncodeHeader(admit("node"))
	h.Details = details
	return taskstore.DecodeHeader(h, epoch)
}

func TestRewrittenDetails(t *testing.T) {
	for stored, want := range map[string]string{
		`{"retentionMs":5}`:                    `{"retentionMs":5,"message":"why"}`,
		`{"readableFrom":2,"retentionMs":"5"}`: `{"readableFrom":2,"retentionMs":"5","message":"why"}`,
		`{"z":null,"retentionMs":"5", "a":{"n":1e400},"readableFrom":2,"message":"old"}` + "\r\n": `{"readableFrom":2,"retentionMs":"5","message":"why","a":{"n":1e400},"z":null}`,
	} {
		task, err := decode(stored)
		must.Succeed(t, err)
		w, err := taskstore.Apply(mine, task, taskstore.Cancel{Reason: "why"}, epoch)
		must.Succeed(t, err)
		if got := taskstore.EncodeHeader(w.Task).Details; got != want {
			t.Errorf("%s became %s, want %s", stored, got, want)
		}
	}
}

func TestUnreadableDetails(t *testing.T) {
	for details, cause := range map[string]string{
		`{"readableFrom":3,"retentionMs":"5"}`:                   "needs a newer mcptasks",
		`{"open":"secret","retentionMs":{},"readableFrom":3}`:    "needs a newer mcptasks",
		`{"readableFrom":2,"retentionMs":"5","open":["secret"]}`: "is damaged",
		`{"retentionMs":"secret"}`:                               "is damaged",
		`{"retentionMs":5} secret`:                               "is damaged",
		`{"retentionMs":5,"message":"secret`:                     "is damaged",
		`null`:                                                   "is damaged",
		``:                                                       "is damaged",
	} {
		_, err := decode(details)
		if must.FailWith(t, err, cause); taskstore.Refused(err) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v is a refusal, or quotes the details", details, err)
		}
	}
}
