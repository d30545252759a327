package ops_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func TestTheTableByTool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		seed.Add(t, store, seed.Task{Tool: "export", Changes: seed.Do(seed.Fail("before the period"))})
		seed.Add(t, store, seed.Task{Tool: "export", Queued: true})
		seed.Add(t, store, seed.Task{Tool: "export", Changes: after(2*time.Hour, seed.Complete)})
		for i, end := range []seed.Change{
			seed.ToolError(`user "ann" has no order 17`), seed.Fail(`user "bo" has no order a3f9`), seed.ToolError(`user "cy" has no order 5`),
			seed.ToolError("HTTP 503"), seed.ToolError("HTTP 503"), seed.ToolError("HTTP 404"), seed.Complete,
		} {
			seed.Add(t, store, seed.Task{Tool: "export", Changes: after(time.Duration(i+1)*time.Second, end)})
		}
		seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Complete)})

		stats := ok(survey(t, store, ops.FilterText{Since: "1h"}, 100).Stats(t.Context(), ops.Cursor{}))(t)
		var rows []string
		for _, r := range stats.Tools {
			rows = append(rows, fmt.Sprintln(r.Tool, r.Started, r.Errors, r.Rate(), r.Median, r.P95, r.Queued))
			for _, e := range r.CommonErrors {
				rows = append(rows, fmt.Sprintln(e.Tasks, e.Text, e.Varies, len(listAll(t, store, ops.FilterText{Error: e.Key}, 100, 2))))
			}
		}
		equal(t, "the table", rows, []string{
			"export 7 6 75% 4s 2h 1\n", `3 user "cy" has no order 5 true 3` + "\n", "2 HTTP 503 false 2\n", "1 HTTP 404 false 1\n", "deploy 1 0 0% 0s 0s 0\n",
		})
		equal(t, "counts", []int{stats.Counts[ops.Succeeded], stats.Counts[ops.ToolError], stats.Counts["completed"]}, []int{3, 5, 8})
		equal(t, "the period", stats.Period(), "the last 1h, since 2000-01-01 01:00:28 UTC")
		for _, until := range []string{"2000-01-01 01:00", "2000-01-01 01:00:00 UTC", "2000-01-01t03:00:00.5+02:00", "1h ago"} {
			equal(t, "finished before "+until, len(listAll(t, store, ops.FilterText{Status: "finished", Until: until}, 100, 5)), 1)
		}
	})
}
