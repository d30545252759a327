package ops_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// after makes a change once some time has passed on synctest's clock.
func after(d time.Duration, change seed.Change) []seed.Change {
	return seed.Do(func(by taskstore.Holder) taskstore.Change {
		time.Sleep(d)
		return change(by)
	})
}

func TestDurationsAndBuckets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		for seconds := range 20 { // they end at 1, 3, 6, ... 210 s
			seed.Add(t, store, seed.Task{Changes: after(time.Duration(seconds+1)*time.Second, seed.ToolError("no"))})
		}
		time.Sleep(10 * time.Minute)
		stats := ok(ops.NewSurvey(store, ops.Filter{}, 100).Stats(t.Context(), ops.Cursor{}))(t)
		equal(t, "durations", stats.Durations, ops.Durations{Median: 10_000, P95: 19_000, Max: 20_000})
		equal(t, "bucket length", stats.BucketLength, 30_000)
		equal(t, "the first half minute", stats.Recent[0], ops.Bucket{
			Start: time.Now().Add(-810 * time.Second).UTC(), Finished: 7, Errors: 7, Durations: ops.Durations{Median: 4000, P95: 7000, Max: 7000},
		})
		equal(t, "the present", stats.Recent[len(stats.Recent)-1], ops.Bucket{Start: time.Now().UTC()})
	})
}

func TestWhatTimeDoesToTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		overdue := seed.Add(t, store, seed.Task{MaxAge: time.Hour, Changes: seed.HandOff})
		seed.Add(t, store, seed.Task{Retention: time.Hour, Changes: seed.Do(seed.Complete)})
		justFinished := seed.Add(t, store, seed.Task{Changes: after(2*time.Hour, seed.Complete)})

		if stuck := ok(ops.Describe(t.Context(), store, overdue, false))(t).Stuck; !strings.Contains(stuck, "maximum age") {
			t.Errorf("a task that nobody sweeps is stuck for %q", stuck)
		}
		equal(t, "listed", listAll(t, store, ops.FilterText{}, 10, 10), []string{overdue, justFinished})

		plan := ok(ops.PlanPurge(t.Context(), store, ok(ops.FilterText{OlderThan: "1h"}.Parse())(t)))(t)
		equal(t, "purged by age, which is the one past its retention", ok(plan.Run(t.Context()))(t), 1)
		equal(t, "left", listAll(t, store, ops.FilterText{}, 10, 10), []string{overdue, justFinished})
	})
}

func TestWords(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0s", 40 * time.Millisecond: "40ms", 1550 * time.Millisecond: "1.5s", 59 * time.Second: "59s", time.Minute: "1m",
		200 * time.Minute: "3h20m", 13*time.Hour + time.Minute: "13h", 52 * time.Hour: "2d4h",
	} {
		equal(t, d.String(), ops.Duration(d), want)
	}
	equal(t, "counts", []string{ops.Count(1, "task"), ops.Count(999, "task"), ops.Count(1234567, "task")}, []string{"1 task", "999 tasks", "1,234,567 tasks"})
}
