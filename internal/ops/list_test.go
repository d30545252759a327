package ops_test

import (
	"context"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func eachStore(t *testing.T, test func(*testing.T, taskstore.TaskStore)) {
	t.Run("memory", func(t *testing.T) { test(t, memstore.New()) })
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, _ := seed.Open(t, d)
		test(t, store)
	})
}

func ok[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// listAll follows cursors, through their text, to the end.
func listAll(t *testing.T, store taskstore.TaskStore, text ops.FilterText, window, limit int) (ids []string) {
	t.Helper()
	var from ops.Cursor
	for range 1000 {
		list := ok(ops.NewSurvey(store, ok(text.Parse())(t), window).List(t.Context(), from, limit))(t)
		if len(list.Tasks) > limit {
			t.Fatalf("a page has %d tasks, over the limit of %d", len(list.Tasks), limit)
		}
		for _, task := range list.Tasks {
			ids = append(ids, task.ID)
		}
		if from = ok(ops.ParseCursor(list.Next.String()))(t); from.IsZero() {
			return ids
		}
	}
	t.Fatal("the pages never end")
	return nil
}

func TestEachUnfinishedTaskSaysWhereItIs(t *testing.T) {
	eachStore(t, func(t *testing.T, store taskstore.TaskStore) {
		seed.Renew(t, store, seed.LiveNode, "deploy")
		backOff := func(by taskstore.Holder) taskstore.Change { return taskstore.Park{By: by, Delay: time.Hour} }
		for _, c := range []struct {
			task         seed.Task
			place        ops.Place
			where, stuck string
		}{
			{seed.Task{}, ops.Running, "running on live node node-a", ""},
			{seed.Task{Node: "gone"}, ops.Running, "held by dead node gone", "node gone has stopped"},
			{seed.Task{Queued: true}, ops.Queued, "queued for .*; the tool is on 1 live node", ""},
			{seed.Task{Queued: true, Tool: "old"}, ops.Queued, "queued for .*; no live node has the tool", "no live node of deployer has the tool old"},
			{seed.Task{Queued: true, Service: "other"}, ops.Queued, "queued for .*; no live node has the tool", "no live node of other has the tool deploy"},
			{seed.Task{Changes: seed.Do(backOff)}, ops.Queued, "queued to resume in .*; the tool is on 1 live node", ""},
			{seed.Task{Changes: seed.Do(seed.Ask(1, "?"), seed.Ask(2, "?"))}, ops.Waiting, "waiting for 2 answers on live node node-a", ""},
			{seed.Task{Node: "gone", Changes: seed.Do(seed.Ask(1, "?"))}, ops.Waiting, "waiting for 1 answer on dead node gone", "node gone has stopped"},
			{seed.Task{Changes: seed.Do(seed.Park("?"))}, ops.Waiting, "waiting for 1 answer; the tool is on 1 live node", ""},
			{seed.Task{Tool: "old", Changes: seed.Do(seed.Park("?"))}, ops.Waiting, "waiting for 1 answer; no live node has the tool", "has the tool old"},
			{seed.Task{Changes: seed.HandOff}, ops.HandedOff, "handed off to outside work", ""},
			{seed.Task{Node: "gone", Changes: seed.Do(seed.Complete)}, "", "", ""},
		} {
			got := ok(ops.Describe(t.Context(), store, seed.Add(t, store, c.task), false))(t)
			if got.Place != c.place || !regexp.MustCompile("^"+c.where+"$").MatchString(got.Where) ||
				!strings.Contains(got.Stuck, c.stuck) || (got.Stuck == "") != (c.stuck == "") {
				t.Errorf("got %q, %q, stuck %q; want %q, %q, stuck %q", got.Place, got.Where, got.Stuck, c.place, c.where, c.stuck)
			}
		}

		stats := ok(ops.NewSurvey(store, ops.Filter{}, 100).Stats(t.Context(), ops.Cursor{}))(t)
		equal(t, "places", stats.Places, map[ops.Place]int{ops.Running: 2, ops.Queued: 4, ops.Waiting: 4, ops.HandedOff: 1})
		equal(t, "stuck tasks and their causes", []int{stats.Counts[ops.Stuck], len(stats.Stuck)}, []int{5, 3})
		equal(t, "tasks on the live node", stats.Nodes[0].Holds, 2)
	})
}

func TestFiltersAndPages(t *testing.T) {
	eachStore(t, func(t *testing.T, store taskstore.TaskStore) {
		seed.Renew(t, store, seed.LiveNode, "deploy")
		done := seed.Do(seed.Complete)
		names := map[string]string{}
		for i, task := range []seed.Task{
			{Queued: true, Tool: "old"},
			{Changes: done},
			{User: "bob", Changes: seed.Do(seed.Park("?"))},
			{User: "bob", Service: "other", Changes: seed.Do(seed.Fail("no"))},
			{Tool: "old", Changes: seed.Do(seed.ToolError("no"))},
			{User: "a b@c"},
			{Changes: seed.Do(seed.Just(taskstore.Cancel{}))},
			{User: "bob", Changes: done},
		} {
			task.Age = time.Duration(8-i) * 24 * time.Hour
			names[seed.Add(t, store, task)] = string(rune('a' + i))
		}
		for text, want := range map[ops.FilterText]string{
			{}:                                      "acfhgedb",
			{Status: "unfinished"}:                  "acf",
			{Status: "stuck"}:                       "a",
			{Status: "working"}:                     "af",
			{Status: " Input-Required "}:            "c",
			{Status: "finished"}:                    "hgedb",
			{Status: "completed"}:                   "heb",
			{Status: "tool error"}:                  "e",
			{Status: "succeeded"}:                   "hb",
			{Status: "errors"}:                      "ed",
			{Status: "queued"}:                      "a",
			{Until: "1h"}:                           "acf",
			{Since: "1h", Owner: "bob"}:             "chd",
			{Status: "failed"}:                      "d",
			{Status: "canceled"}:                    "g",
			{Service: "other"}:                      "d",
			{Tool: "old"}:                           "ae",
			{Owner: "bob"}:                          "chd",
			{Owner: "Bob"}:                          "",
			{Owner: "user:bob", Service: "other"}:   "d",
			{Owner: "a b@c"}:                        "f",
			{Owner: "user:a%20b@c"}:                 "f",
			{OlderThan: "5d12h"}:                    "acb",
			{NewerThan: "3d 1h"}:                    "fhg",
			{OlderThan: "60h", NewerThan: "6d1.5h"}: "cfed",
		} {
			for _, size := range [][2]int{{100, 100}, {100, 1}, {1, 2}, {3, 3}} {
				got, want := "", want
				for _, id := range listAll(t, store, text, size[0], size[1]) {
					got += names[id]
				}
				if text.Status == "" && size[1] < 100 { // pages have those that have just finished among the unfinished
					got, want = sorted(got), sorted(want)
				}
				if got != want {
					t.Errorf("%+v with window and limit %v lists %q, want %q", text, size, got, want)
				}
			}
		}
	})
}

func TestOldTasksAreListedByCreation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		var ids []string
		for i := range 6 {
			ids = append(ids, seed.Add(t, store, seed.Task{Age: time.Duration(i) * time.Hour}))
		}
		for _, id := range ids[:4] { // the newest finishes first
			time.Sleep(time.Minute)
			ok(store.Update(t.Context(), taskstore.Everything(), id, taskstore.Cancel{}))(t)
		}
		time.Sleep(time.Minute)
		equal(t, "by creation", listAll(t, store, ops.FilterText{OlderThan: "30m"}, 100, 1), []string{ids[5], ids[4], ids[1], ids[2], ids[3]})
		equal(t, "by finish", listAll(t, store, ops.FilterText{OlderThan: "30m", Until: "1s"}, 100, 1), []string{ids[5], ids[4], ids[3], ids[2], ids[1]})

		old := ops.FilterText{OlderThan: "30m"}
		first := ok(survey(t, store, old, 100).List(t.Context(), ops.Cursor{}, 3))(t)
		ok(store.Update(t.Context(), taskstore.Everything(), ids[5], taskstore.Cancel{}))(t)
		equal(t, "the rest, without one that has finished since", len(ok(survey(t, store, old, 100).List(t.Context(), first.Next, 9))(t).Tasks), 2)
	})
}

func sorted(s string) string { return string(slices.Sorted(slices.Values([]rune(s)))) }

func survey(t *testing.T, store taskstore.TaskStore, text ops.FilterText, window int) *ops.Survey {
	t.Helper()
	return ops.NewSurvey(store, ok(text.Parse())(t), window)
}

// A meter counts the tasks that are read from a real store.
type meter struct {
	taskstore.TaskStore
	read int
}

func (m *meter) List(ctx context.Context, s taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	tasks, err := m.TaskStore.List(ctx, s, q, limit)
	m.read += len(tasks)
	return tasks, err
}

func TestTheStoreDoesTheFiltering(t *testing.T) {
	eachStore(t, func(t *testing.T, store taskstore.TaskStore) {
		failed := seed.Add(t, store, seed.Task{Tool: "rare", User: "bob", Service: "other", Changes: seed.Do(seed.Fail("no"))})
		seed.Fill(t, store, 600, func(int) seed.Task { return seed.Task{Changes: seed.Do(seed.Complete)} })
		for _, text := range []ops.FilterText{{Status: "failed"}, {Status: "errors"}, {Tool: "rare"}, {Owner: "bob"}, {Service: "other"}} {
			m := &meter{TaskStore: store}
			equal(t, "found beyond the window", listAll(t, m, text, 10, 5), []string{failed})
			equal(t, "tasks read", m.read, 1)
		}
	})
}

func TestEachTaskComesOnceWhileTasksFinish(t *testing.T) {
	eachStore(t, func(t *testing.T, store taskstore.TaskStore) {
		const tasks = 120
		seed.Fill(t, store, tasks, func(int) seed.Task { return seed.Task{} })
		ids := listAll(t, store, ops.FilterText{}, 1000, 1000)
		equal(t, "tasks", len(ids), tasks)
		var finishing errgroup.Group
		var done atomic.Bool
		finishing.Go(func() error {
			defer done.Store(true)
			for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(tasks) {
				if _, err := store.Update(t.Context(), taskstore.Everything(), ids[i], taskstore.Cancel{}); err != nil {
					return err
				}
			}
			return nil
		})
		for last := false; !last && !t.Failed(); {
			last = done.Load()
			for _, limit := range []int{1000, 25} {
				equal(t, "the list", slices.Sorted(slices.Values(listAll(t, store, ops.FilterText{}, 1000, limit))), ids)
			}
			counts := ok(survey(t, store, ops.FilterText{}, 1000).Stats(t.Context(), ops.Cursor{}))(t).Counts
			equal(t, "the count", counts[ops.Unfinished]+counts[ops.Finished], tasks)
		}
		equal(t, "the error of a cancel", finishing.Wait(), nil)
	})
}

func TestWhatAWindowLeavesOutIsSaidAndCanBeReached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		seed.Renew(t, store, seed.LiveNode, "deploy")
		for i := range 30 {
			seed.Add(t, store, seed.Task{Changes: after(time.Duration(i%2)*time.Second, seed.Fail([]string{"rare", "common"}[min(i, 1)]))})
			seed.Add(t, store, seed.Task{})
		}
		time.Sleep(time.Minute)
		stuck := seed.Add(t, store, seed.Task{Node: "gone"})

		finished, key := 0, ""
		for from, more := (ops.Cursor{}), true; more; {
			stats := ok(survey(t, store, ops.FilterText{}, 7).Stats(t.Context(), from))(t)
			equal(t, "unfinished", stats.Count(ops.Unfinished), "7+")
			covered := ops.FilterText{Status: "failed", Since: ops.Stamp(stats.Since), Until: ops.Stamp(stats.Until)}
			equal(t, "the tasks of the period that is covered", len(listAll(t, store, covered, 7, 5)), stats.Counts[ops.Errors])
			from, more = stats.Next, !stats.Next.IsZero()
			equal(t, "cut, and marked so", []bool{stats.FinishedCut, strings.HasSuffix(stats.Count(ops.Finished), "+")}, []bool{more, more})
			finished, key = finished+stats.Counts[ops.Finished], stats.Tools[0].CommonErrors[len(stats.Tools[0].CommonErrors)-1].Key
		}
		equal(t, "finished tasks in all periods", finished, 30)

		for _, text := range []ops.FilterText{{Status: "stuck"}, {Error: key}} {
			first := ok(survey(t, store, text, 7).List(t.Context(), ops.Cursor{}, 5))(t)
			equal(t, "the first page", first.Note(), "The search stopped after 7 tasks.")
			equal(t, "found in the end", len(listAll(t, store, text, 7, 5)), 1)
		}
		equal(t, "stuck", listAll(t, store, ops.FilterText{Status: "stuck"}, 7, 5), []string{stuck})
	})
}

func TestBadFiltersAreRefused(t *testing.T) {
	for text, want := range map[ops.FilterText]string{
		{Status: "running"}:                 "not one of",
		{OlderThan: "7"}:                    "such as",
		{OlderThan: "-1h"}:                  "positive",
		{OlderThan: "0d"}:                   "positive",
		{OlderThan: "1d-1h"}:                "such as",
		{OlderThan: "1.5d"}:                 "such as",
		{OlderThan: "99999d2000000h"}:       "such as",
		{Since: "1h", Until: "2h"}:          "no task has finished both",
		{Since: "2026-13-01"}:               "such as",
		{Error: "timeout"}:                  "key",
		{OlderThan: "2h", NewerThan: "1h"}:  "no task is both",
		{Tool: "a\x00"}:                     "printable",
		{Owner: strings.Repeat("x", 1<<20)}: "512",
	} {
		if _, err := text.Parse(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80v: got %v, want %q", text, err, want)
		}
	}
	if i := slices.IndexFunc([]string{"x", "f", "u-", "f-zz", "f-1-zz", "u-01-", "g-" + taskstore.NewID()}, func(s string) bool {
		_, err := ops.ParseCursor(s)
		return err == nil
	}); i >= 0 {
		t.Errorf("bad cursor %d was accepted", i)
	}
}
