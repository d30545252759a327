package taskserver_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/ops"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// A watchedHost is a node whose log and metrics a test reads.
type watchedHost struct {
	*host
	db      *gorm.DB // nil if its store is in memory
	log     *testlog.Buffer
	metrics sdkmetric.Reader
}

func newWatchedHost(t *testing.T, d testdb.Database, dsn string, opts taskserver.Options) *watchedHost {
	w := &watchedHost{db: d.Open(t, dsn), metrics: sdkmetric.NewManualReader()}
	opts.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(w.metrics))
	w.host, w.log = loggedHost(t, storeAt(t, d, dsn, gormstore.Options{MeterProvider: opts.MeterProvider}), opts)
	return w
}

func (w *watchedHost) awaitCount(series string) {
	w.t.Helper()
	if found := awaitMeasurements(w.t, w.metrics, func(found map[string]int64) bool { return found[series] > 0 }); found[series] == 0 {
		w.t.Errorf("nothing was counted as %q: %v", series, found)
	}
}

func (w *watchedHost) awaitRows(n int) {
	w.t.Helper()
	pollUntil(w.t, fmt.Sprintf("%d tasks to be left", n), func() bool {
		var left int
		return w.db.Raw(`SELECT count(*) FROM mcp_tasks`).Scan(&left).Error == nil && left == n
	})
}

func TestAResultThatIsAlwaysRejectedFailsItsTaskAndFreesItsSlot(t *testing.T) {
	rejects := func(t *testing.T, d testdb.Database, dsn, cause string, arm func(db *gorm.DB, condition string)) {
		w := newWatchedHost(t, d, dsn, taskserver.Options{Lease: 2 * time.Second, MaxRunning: 1})
		arm(w.db, `new.tool = 'rejected' AND new.outcome IS NOT NULL`)
		alice := w.tool("rejected", nil, saysDone).tool("sound", nil, saysDone).serve(nil).as("alice")
		rejected, waiting := alice.Start(t, "rejected", nil), alice.Start(t, "sound", nil)
		wantFailure(t, alice, rejected, "keeps rejecting this task")
		wantText(t, alice, waiting, "done")
		if w.log.Count("operation=Complete task="+rejected) != 1 || !w.log.Has(cause) {
			t.Errorf("want the fault logged once, got:\n%s", w.log)
		}
		w.awaitCount("mcptasks.store.errors operation=Complete,service=test")
	}
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		rejects(t, d, d.Create(t), "rejected by a trigger", func(db *gorm.DB, condition string) { testdb.RejectUpdates(t, db, condition) })
	})
	t.Run("statement timeout", func(t *testing.T) {
		t.Parallel()
		dsn := testenv.Postgres(t)
		storeAt(t, testdb.Postgres, dsn, gormstore.Options{}) // migrates with no timeout
		rejects(t, testdb.Postgres, withStatementTimeout(dsn), "statement timeout", func(db *gorm.DB, condition string) {
			testdb.OnUpdate(t, db, condition, `PERFORM pg_sleep(60)`)
		})
	})
}

func withStatementTimeout(postgresURL string) string {
	if strings.Contains(postgresURL, "?") {
		return postgresURL + "&statement_timeout=1s"
	}
	return postgresURL + "?statement_timeout=1s"
}

func purgeAll(t *testing.T, store taskstore.TaskStore, text ops.FilterText) (deleted int) {
	t.Helper()
	filter, err := text.Parse()
	must.Succeed(t, err)
	plan, err := ops.PlanPurge(t.Context(), store, filter)
	must.Succeed(t, err)
	deleted, err = plan.Run(t.Context())
	must.Succeed(t, err)
	return deleted
}

// A trigger makes each task as slow to delete as one with a result of several megabytes.
func TestTasksThatAreSlowToDeleteGoAFewAtATime(t *testing.T) {
	t.Parallel()
	for _, by := range []string{"sweep", "purge"} {
		t.Run(by, func(t *testing.T) {
			t.Parallel()
			dsn := testenv.Postgres(t)
			seed.Fill(t, storeAt(t, testdb.Postgres, dsn, gormstore.Options{}), 256, func(int) seed.Task {
				return seed.Task{Service: "test", Retention: time.Millisecond, Changes: seed.Do(seed.Complete)}
			})
			w := newWatchedHost(t, testdb.Postgres, withStatementTimeout(dsn), taskserver.Options{})
			testdb.Exec(t, w.db, `CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.01); RETURN old; END $$`,
				`CREATE TRIGGER slowly BEFORE DELETE ON mcp_tasks FOR EACH ROW EXECUTE FUNCTION slowly()`)
			if by == "purge" {
				purgeAll(t, w.store, ops.FilterText{Owner: "alice"})
			} else {
				w.serve(nil)
				w.awaitCount("mcptasks.store.errors operation=Delete,service=test")
			}
			w.awaitRows(0)
		})
	}
}

func TestAHandlerThatIgnoresItsContextIsReported(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		w := &watchedHost{metrics: sdkmetric.NewManualReader()}
		w.host, w.log = loggedHost(t, nil, taskserver.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(w.metrics))})
		g, started, release := newGatedTool(), make(chan struct{}), make(chan struct{})
		defer close(release)
		w.tool("prompt", nil, g.run).tool("stubborn", nil, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			close(started)
			<-release
			return text("late"), nil
		})
		alice := w.serveInMemory().as("alice")
		prompt, stubborn := alice.Start(t, "prompt", nil), alice.Start(t, "stubborn", nil)
		receive(t, g.started)
		receive(t, started)
		alice.Cancel(t, prompt)
		alice.Cancel(t, stubborn)
		pass(time.Minute)
		w.awaitCount("mcptasks.runs.overrun service=test,tool=stubborn")
		if !w.log.Has(`keeps other tasks from running" tool=stubborn`) || w.log.Has("tool=prompt") {
			t.Errorf("want only the handler that has not returned reported, got:\n%s", w.log)
		}
	})
}

func TestANodeIsNotReadyWhileItsDatabaseTakesNoWrites(t *testing.T) {
	t.Parallel()
	d, server := testdb.Postgres, testenv.OwnPostgres(t)
	w := newWatchedHost(t, d, server.URL, taskserver.Options{})
	alice := w.tool("sound", nil, saysDone).serve(nil).as("alice")
	must.Succeed(t, w.tasks.Ready(t.Context()))
	testdb.Exec(t, w.db, `ALTER SYSTEM SET default_transaction_read_only = on`, `SELECT pg_reload_conf()`)
	pollUntil(t, "the node not to be ready", func() bool { return w.tasks.Ready(t.Context()) != nil })
	var refusal testrig.Message // each connection hears of the reload in its own time
	pollUntil(t, "a call to be refused", func() bool { refusal = alice.Send(t, "tools/call", callTo("sound")); return refusal.Code() != 0 })
	expectStoreFault(t, refusal, "its database is read-only")
	must.FailWith(t, w.tasks.Ready(t.Context()), "read-only")

	testdb.Exec(t, w.db, `ALTER SYSTEM RESET default_transaction_read_only`, `SELECT pg_reload_conf()`)
	pollUntil(t, "a call to be taken", func() bool { return alice.Send(t, "tools/call", callTo("sound")).Code() == 0 })
	w.awaitReady()
}

func TestUnreadableTasksStopNothingAndCanBeDeleted(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		w := newWatchedHost(t, d, d.Create(t), taskserver.Options{})
		for _, set := range []string{
			`details = '{'`, `details = '{', expires_at = 1`, `details = '{', expires_at = 1, id = 'not an ID'`,
			`details = '{"readableFrom":99}', expires_at = 1`,
		} {
			testdb.Exec(t, w.db, `UPDATE mcp_tasks SET `+set+` WHERE id = '`+queueTask(t, w.store, "alice", "sound", "")+`'`)
		}
		sound := queueTask(t, w.store, "bob", "sound", "")
		wantText(t, w.tool("sound", nil, saysDone).serve(nil).as("bob"), sound, "done")
		w.awaitCount("mcptasks.store.skipped reason=damaged_task")
		w.awaitCount("mcptasks.store.skipped reason=newer_task")
		w.awaitRows(3) // the sweep takes the damaged ones that have expired
		if n := purgeAll(t, w.store, ops.FilterText{Owner: "alice"}); n != 2 {
			t.Errorf("purged %d tasks, want the damaged one and the newer one", n)
		}
		w.awaitRows(1)

		testdb.Exec(t, w.db, `UPDATE mcp_tasks SET details = '{'`)
		if n, err := w.tasks.As(taskserver.Caller{UserID: "bob"}).DeleteAll(t.Context()); n != 1 || err != nil {
			t.Errorf("DeleteAll deleted %d damaged tasks: %v", n, err)
		}
	})
}
