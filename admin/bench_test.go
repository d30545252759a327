package admin_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
)

var sizes = flag.String("tasks", "10000,1000000", "how many finished tasks BenchmarkOperators stores, in multiples of 10,000")

// BenchmarkOperators times what the command's list and stats do once connected, the whole
// page, and a task's creation and finish while the page is being read. The metric x-first is
// the time as a multiple of that at the first size.
func BenchmarkOperators(b *testing.B) {
	for _, d := range testdb.Dialects {
		b.Run(d.Name, func(b *testing.B) {
			atFirstSize := map[string]float64{}
			for text := range strings.SplitSeq(*sizes, ",") {
				size, err := strconv.Atoi(text)
				must.Succeed(b, err)
				b.Run("tasks="+text, func(b *testing.B) {
					store, address := seed.Open(b, d)
					middle := fill(b, d.Open(b, address), size)
					seed.Renew(b, store, seed.LiveNode, "tool0")
					seed.Fill(b, store, 1000, func(i int) seed.Task {
						return seed.Task{User: fmt.Sprint("user", i%100), Age: 12 * time.Hour, Queued: true, Tool: []string{"tool0", "retired"}[i%2]}
					})
					if d.Name == testdb.Postgres.Name {
						testdb.Exec(b, d.Open(b, address), "VACUUM ANALYZE mcp_tasks") // or autovacuum would, during the timing
					}
					benchmarkOperators(b, store, middle, atFirstSize)
				})
			}
		})
	}
}

// The tasks of one stretch have the same start to their IDs, so the database can copy them to another.
const (
	stretch      = 1 << 18 * time.Millisecond
	stretchStart = 6
	stretchTasks = 10_000
)

// fill stores tasks of 100 owners and 10 tools that finished in the last hours, and returns the
// time of the middle one. 5% have a tool error, and 1% have failed. Of the oldest, 100 have an
// owner, a service and a tool that no others have.
func fill(b *testing.B, db *gorm.DB, size int) (middle time.Time) {
	stretches := size / stretchTasks
	start := time.UnixMilli(time.Now().UnixMilli() &^ (stretch.Milliseconds() - 1)).Add(-time.Duration(stretches+1) * stretch)
	var rows []map[string]any
	for i := range stretchTasks {
		created := start.Add(stretch * time.Duration(i) / stretchTasks)
		owner, err := taskstore.User(fmt.Sprint("user", i*7919%10007%100))
		must.Succeed(b, err)
		t := &taskstore.Task{Status: taskstore.Completed, Attempt: 1, Retention: 24 * time.Hour, ReadableFrom: 2}
		if kind := i / 10 % 100; kind == 0 {
			t.Status, t.Message = taskstore.Failed, "The registry did not answer."
		} else if kind%20 == 1 {
			t.ToolError, t.Message = true, fmt.Sprint("query warehouse: no row with the key ", i)
		}
		finished := created.Add(time.Duration(i*31%5000) * time.Millisecond).UnixMilli()
		rows = append(rows, map[string]any{
			"id": taskstore.IDAt(created)[:10] + taskstore.NewID()[10:], "service": seed.Service, "owner": owner.String(), "tool": fmt.Sprint("tool", i%10),
			"status": string(t.Status), "ending": string(t.Ending()), "revision": 2, "run_at": 0, "details": taskstore.EncodeHeader(t).Details, "outcome": make([]byte, 256),
			"created_at": created.UnixMilli(), "updated_at": finished, "finished_at": finished, "expires_at": finished + t.Retention.Milliseconds(),
		})
	}
	must.Succeed(b, db.Table("mcp_tasks").CreateInBatches(rows, 1000).Error)
	for n := 1; n < stretches; n++ {
		later := time.Duration(n) * stretch
		testdb.Exec(b, db, fmt.Sprintf(`INSERT INTO mcp_tasks (id, %[1]s, created_at, updated_at, finished_at, expires_at)
			SELECT concat('%[2]s', substr(id, %[3]d)), %[1]s, created_at + %[4]d, updated_at + %[4]d, finished_at + %[4]d, expires_at + %[4]d
			FROM mcp_tasks WHERE id > '%[5]s' AND id < '%[6]s' ORDER BY id`, "service, owner, tool, status, ending, revision, run_at, details, outcome",
			taskstore.IDAt(start.Add(later))[:stretchStart], stretchStart+1, later.Milliseconds(), taskstore.IDAt(start), taskstore.IDAt(start.Add(stretch))))
	}
	testdb.Exec(b, db, `UPDATE mcp_tasks SET owner = 'user:rare', service = 'rare', tool = 'rare' WHERE id < '`+taskstore.IDAt(start.Add(stretch/100))+`'`)
	return start.Add(time.Duration(stretches) * stretch / 2)
}

func benchmarkOperators(b *testing.B, store taskstore.TaskStore, middle time.Time, atFirstSize map[string]float64) {
	run := func(name string, do func(*testing.B)) {
		b.Run(name, func(b *testing.B) {
			do(b) // to prepare the statements
			for b.Loop() {
				do(b)
			}
			each := b.Elapsed().Seconds() / float64(b.N)
			if atFirstSize[name] == 0 {
				atFirstSize[name] = each
			}
			b.ReportMetric(each/atFirstSize[name], "x-first")
		})
	}
	survey := func(text ops.FilterText) *ops.Survey {
		filter, err := text.Parse()
		must.Succeed(b, err)
		return ops.NewSurvey(store, filter, ops.DefaultWindow)
	}
	list := func(name string, text ops.FilterText, from ops.Cursor, want int) {
		run("list-"+name, func(b *testing.B) {
			page, err := survey(text).List(b.Context(), from, 50)
			if must.Succeed(b, err); len(page.Tasks) != want {
				b.Fatalf("the page has %d tasks, want %d", len(page.Tasks), want)
			}
		})
	}
	stats, err := survey(ops.FilterText{Since: "24h"}).Stats(b.Context(), ops.Cursor{})
	must.Succeed(b, err)
	half, err := survey(ops.FilterText{Status: "finished", Until: ops.Stamp(middle)}).List(b.Context(), ops.Cursor{}, 1)
	must.Succeed(b, err)
	var start ops.Cursor
	list("all", ops.FilterText{}, start, 50)
	list("stuck", ops.FilterText{Status: "stuck"}, start, 50)
	list("finished", ops.FilterText{Status: "finished"}, start, 50)
	list("late-page", ops.FilterText{}, half.Next, 50)
	list("late-page-of-errors", ops.FilterText{Status: "errors"}, half.Next, 50)
	list("finished-before", ops.FilterText{Status: "finished", Until: ops.Stamp(middle)}, start, 50)
	list("created-before", ops.FilterText{Status: "finished", OlderThan: ops.Stamp(middle)}, start, 50)
	list("errors-created-before", ops.FilterText{Status: "errors", OlderThan: ops.Stamp(middle)}, start, 50)
	list("none-created-before", ops.FilterText{Status: "cancelled", OlderThan: ops.Stamp(middle)}, start, 0)
	list("failed", ops.FilterText{Status: "failed"}, start, 50)
	list("tool-errors", ops.FilterText{Tool: "tool3", Status: "errors"}, start, 50)
	list("one-error", ops.FilterText{Error: stats.Tools[0].CommonErrors[1].Key}, start, 50)
	list("service", ops.FilterText{Service: seed.Service, Status: "finished"}, start, 50)
	list("owner", ops.FilterText{Owner: "user7"}, start, 50)
	list("rare-owner", ops.FilterText{Owner: "rare"}, start, 50)
	list("rare-tool", ops.FilterText{Tool: "rare"}, start, 50)
	list("rare-service", ops.FilterText{Service: "rare"}, start, 50)
	list("no-such-tool", ops.FilterText{Tool: "absent"}, start, 0)
	list("none-cancelled", ops.FilterText{Status: "cancelled"}, start, 0)

	run("table-by-tool", func(b *testing.B) {
		_, err := survey(ops.FilterText{Since: "24h"}).Stats(b.Context(), start)
		must.Succeed(b, err)
	})
	b.Logf("the table by tool covers %s: %s", stats.Period(), ops.Count(stats.Counts[ops.Finished], "finished task"))
	handler := newHandler(b, store, viewer)
	load := func(ctx context.Context, b *testing.B) {
		page := httptest.NewRecorder()
		if handler.ServeHTTP(page, httptest.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/", nil)); page.Code != http.StatusOK {
			b.Error(page.Body)
		}
	}
	run("page", func(b *testing.B) { load(b.Context(), b) })

	// Each turn writes for as long as one page takes, or a quarter of a second.
	write := func(name string, meanwhile func(*testing.B)) {
		b.Run(name, func(b *testing.B) {
			var slowest time.Duration
			tasks := 0
			for b.Loop() {
				writing, stop := context.WithCancel(b.Context())
				var other sync.WaitGroup
				other.Go(func() { meanwhile(b); stop() })
				for ; writing.Err() == nil; tasks++ {
					began := time.Now()
					seed.Add(b, store, seed.Task{Changes: seed.Do(seed.Complete)})
					slowest = max(slowest, time.Since(began))
				}
				other.Wait()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(tasks), "ns/op")
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
	write("write-alone", func(*testing.B) { time.Sleep(250 * time.Millisecond) })
	write("write-beside-page", func(b *testing.B) { load(b.Context(), b) })
}
