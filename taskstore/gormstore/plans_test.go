package gormstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// grownRows is how many tasks grow adds.
const grownRows = 8000

// grow adds tasks of many owners, as other nodes would. Half wait for a time that is far off, and
// version 1 finished a few of the rest. Some have an event that is not yet due, and some a place
// under a limit of their own. It updates no row, which on Postgres would leave dead entries to count.
func grow(t *testing.T, db *gorm.DB) {
	testdb.Exec(t, db, fmt.Sprintf(`INSERT INTO mcp_tasks (id, service, owner, tool, dedupe_key, revision, created_at, updated_at, expires_at, details,
			status, active_owner, run_at, due_at, ending, finished_at, event_at, limit_key, limit_slot)
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		SELECT id, 'service', owner, 'tool', 'key' || i, 2, 1, 1, far, '{"retentionMs":1}',
			CASE WHEN id < '05' THEN 'working' ELSE 'completed' END, CASE WHEN id < '05' THEN owner END,
			CASE WHEN id < '05' THEN far ELSE 0 END, CASE WHEN id < '05' THEN far END,
			CASE WHEN id > '055' THEN 'succeeded' END, CASE WHEN id > '055' THEN 1 END,
			CASE WHEN id > '06' THEN far END, CASE WHEN id > '03' THEN id END, CASE WHEN id > '03' THEN 0 END
		FROM (SELECT i, substr('0' || i || 'vvvvvvvvvvvvvvvvvvvvvvvvvvvvvvvvvv', 1, 36) AS id, 'user:' || i AS owner, 9000000000000 AS far FROM n) x`, grownRows),
		`INSERT INTO mcp_tasks_parts SELECT id, 'call', 'data' FROM mcp_tasks WHERE owner <> 'local'`)
}

type operation struct {
	name string
	run  func()
}

// operations uses every statement. The first ones are an idle node's, and find nothing.
func operations(t *testing.T, store *gormstore.Store, db *gorm.DB) []operation {
	ctx := t.Context()
	list := func(scope taskstore.Scope, q taskstore.Query) func() {
		return func() {
			_, err := store.List(ctx, scope, q, 10)
			must.Succeed(t, err)
		}
	}
	var task *taskstore.Task
	large := make([]byte, 33<<10)
	return []operation{
		{"renew", func() { must.Succeed(t, store.Renew(ctx, taskstore.Node{ID: "node", Service: service}, time.Hour)) }},
		{"queued", list(all, taskstore.Queued{})},
		{"queued for a tool", list(all, taskstore.Queued{Tool: "tool"})},
		{"leased", list(all, taskstore.Leased{Node: "node"})},
		{"abandoned", list(all, taskstore.Abandoned{})},
		{"expired", list(all, taskstore.Expired{})},
		{"delayed", list(taskstore.Everything(), taskstore.Delayed{})},
		{"events", list(all, taskstore.EventsDue{})},
		{"unfinished", func() {
			_, err := store.Unfinished(ctx, service, taskstore.Local())
			must.Succeed(t, err)
		}},
		{"create", func() {
			n := newTask()
			n.Key, n.Call = n.ID, large
			var err error
			task, err = store.Create(ctx, n)
			must.Succeed(t, err)
			n.ID = taskstore.NewID() // only a repeat looks its key up
			_, err = store.Create(ctx, n)
			must.Succeed(t, err)
		}},
		{"complete", func() { update(t, store, task, taskstore.Complete{By: task.Holder(), Result: large}) }},
		{"a delay", func() {
			delayed := create(t, store)
			update(t, store, delayed, taskstore.Release{By: delayed.Holder(), Delay: time.Millisecond})
			for due := []*taskstore.Task(nil); len(due) == 0; {
				var err error
				due, err = store.List(ctx, all, taskstore.Queued{}, 1)
				must.Succeed(t, err)
			}
			update(t, store, delayed, taskstore.Cancel{})
		}},
		{"a place", func() {
			n := submitted("")
			n.LimitKey, n.Limit = "limit", 1
			limited, err := store.Create(ctx, n)
			must.Succeed(t, err)
			_, err = store.Acquire(ctx, limited) // from the task of the last round, if any
			must.Succeed(t, err)
			update(t, store, limited, taskstore.Cancel{})
		}},
		{"the host's transaction", func() {
			n := submitted(taskstore.NewID())
			_, err := inTransaction(t, store, db, n)
			must.Succeed(t, err)
			update(t, store, &taskstore.Task{ID: n.ID}, taskstore.Cancel{})
		}},
		{"a batch", func() {
			tasks := make([]*taskstore.Task, 2)
			must.Succeed(t, errors.Join(inOneBatch(store, len(tasks), func(i int) (err error) {
				tasks[i], err = store.Create(ctx, newTask())
				return err
			})...))
			must.Succeed(t, errors.Join(inOneBatch(store, len(tasks), func(i int) error {
				_, err := store.Update(ctx, mine, tasks[i].ID, taskstore.Park{By: tasks[i].Holder(), Questions: [][]byte{nil}})
				return err
			})...))
		}},
		{"a poll", func() {
			known := map[string]int64{task.ID: 1}
			for range 100 {
				known[taskstore.NewID()] = 1
			}
			_, err := store.Changes(ctx, known)
			must.Succeed(t, err)
		}},
		{"get", func() { get(t, store, task.ID) }},
		{"parts", func() {
			_, err := store.Parts(ctx, task, taskstore.CallPart)
			must.Succeed(t, err)
		}},
		{"an owner's newest", list(mine, taskstore.Newest{SkipHidden: true})},
		{"an owner's next page", list(mine, taskstore.Newest{Before: "1"})},
		{"an owner's in any service", list(taskstore.AnyService(taskstore.Local()), taskstore.Newest{PastRetention: true})},
		{"an owner's active", list(mine, taskstore.Active{})},
		{"an owner's active in any service", list(taskstore.AnyService(taskstore.Local()), taskstore.Active{})},
		{"a service's active", list(all, taskstore.Active{})},
		{"everyone's active", list(taskstore.Everything(), taskstore.Active{})},
		{"a service's newest", list(all, taskstore.Newest{})},
		{"everyone's newest", list(taskstore.Everything(), taskstore.Newest{})},
		{"an owner's oldest", list(mine, taskstore.Oldest{Tool: "tool"})},
		{"the last finished", list(taskstore.Everything(), taskstore.Finished{})},
		{"a service's finished", list(all, taskstore.Finished{Below: taskstore.Position{At: 6, ID: "07"}})},
		{"an absent service's finished", list(taskstore.AnyOwner("absent"), taskstore.Finished{})},
		{"an owner's finished", list(taskstore.AnyService(taskstore.Local()), taskstore.Finished{})},
		{"a tool's finished", list(taskstore.Everything(), taskstore.Finished{Tool: "tool", Since: time.UnixMilli(1)})},
		{"version 1's finished", list(taskstore.Everything(), taskstore.Finished{Below: taskstore.Position{ID: "054"}})},
		{"delete", func() {
			_, err := store.Delete(ctx, all, task.ID)
			must.Succeed(t, err)
		}},
	}
}

// checkPlans analyzes empty tables and lets plans settle on them. Once the tables
// have grown, the work that a counter shows must stay far below their size.
func checkPlans(t *testing.T, db *gorm.DB, analyze string, work func() int) {
	store := open(t, poolOfOne(t, db))
	testdb.Exec(t, db, analyze+` mcp_tasks`, analyze+` mcp_tasks_parts`)
	ops := operations(t, store, db)
	for range 8 { // Postgres keeps a plan from the sixth run on
		for _, op := range ops {
			op.run()
		}
	}
	grow(t, db)
	for round := range 8 {
		if round == 7 {
			testdb.Exec(t, db, analyze+` mcp_tasks`, analyze+` mcp_tasks_parts`)
		}
		before := work()
		for _, op := range ops {
			op.run()
			after := work()
			if after-before > grownRows/4 {
				t.Errorf("round %d: %s did %d units of work on %d rows", round, op.name, after-before, grownRows)
			}
			before = after
		}
		if t.Failed() {
			return
		}
	}
	before := work()
	testdb.Column[int](t, db, `SELECT count(*) FROM mcp_tasks WHERE details = 'x'`)
	if got := work() - before; got < grownRows {
		t.Errorf("the test is blind: a full scan counted as %d", got)
	}
}

// postgresWork turns off what would renew plans by itself, and returns a counter of rows read.
func postgresWork(t *testing.T, db *gorm.DB) func() int {
	open(t, db)
	if testdb.Column[int](t, db, `SELECT current_setting('server_version_num')::int`)[0] < 150000 {
		t.Skip("needs pg_stat_force_next_flush, from Postgres 15")
	}
	testdb.Exec(t, db, `ALTER TABLE mcp_tasks SET (autovacuum_enabled = off)`, `ALTER TABLE mcp_tasks_parts SET (autovacuum_enabled = off)`)
	return func() int {
		testdb.Exec(t, db, `SELECT pg_stat_force_next_flush()`)
		return testdb.Column[int](t, db, `SELECT sum(pg_stat_get_tuples_returned(oid))::bigint FROM pg_class WHERE relname LIKE '%mcp_tasks%'`)[0]
	}
}

func TestPostgresPlans(t *testing.T) {
	testdb.Each(t, []testdb.Database{testdb.Postgres, testdb.Simple}, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		checkPlans(t, db, "ANALYZE", postgresWork(t, db))
	})
}

func TestAProcessWithNoLeaseAlsoNoticesThatTheTablesHaveGrown(t *testing.T) {
	t.Parallel()
	for _, watched := range []int{1, 70} {
		db := poolOfOne(t, testdb.Postgres.Open(t, testdb.Postgres.Create(t)))
		work, store := postgresWork(t, db), open(t, db)
		known := map[string]int64{}
		for range watched {
			known[create(t, store).ID] = 1
		}
		testdb.Exec(t, db, `ANALYZE mcp_tasks`)
		poll := func(times int) (rows int) {
			before := work()
			for range times {
				_, err := store.Changes(t.Context(), known)
				must.Succeed(t, err)
			}
			return work() - before
		}
		poll(70)
		grow(t, db)
		if rows := poll(2); rows < grownRows {
			t.Fatalf("the test is blind: the plan for a tiny table read only %d rows", rows)
		}
		poll(64)
		if rows := poll(8); rows > grownRows/4 {
			t.Errorf("polls of %d tasks still read %d rows", watched, rows)
		}
	}
}

func TestMySQLPlans(t *testing.T) {
	t.Parallel()
	d := testdb.MySQL
	db := poolOfOne(t, d.Open(t, d.Create(t)))
	testdb.Exec(t, db, `SET sql_mode = 'PIPES_AS_CONCAT'`) // for grow, as is the depth
	for name := range mysqlValues(t, db, `SHOW VARIABLES WHERE Variable_name IN ('max_recursive_iterations', 'cte_max_recursion_depth')`) {
		testdb.Exec(t, db, fmt.Sprintf(`SET %s = %d`, name, 2*grownRows))
	}
	checkPlans(t, db, "ANALYZE TABLE", func() (rows int) {
		for _, n := range mysqlValues(t, db, `SHOW SESSION STATUS WHERE Variable_name LIKE 'Handler_read%' OR Variable_name = 'Handler_icp_attempts'`) {
			rows += n
		}
		return rows
	})
}

func TestSQLitePlans(t *testing.T) {
	testdb.Each(t, sqliteDrivers, func(t *testing.T, d testdb.Database) {
		dsn := d.Create(t)
		db := d.Open(t, dsn)
		for _, stage := range []func(*gormstore.Store){
			func(*gormstore.Store) { testdb.Exec(t, db, `ANALYZE`) },
			func(s *gormstore.Store) { create(t, s); testdb.Exec(t, db, `ANALYZE`); grow(t, db) },
			func(*gormstore.Store) { testdb.Exec(t, db, `ANALYZE`) },
		} {
			stage(open(t, db))
			recorded, plans := explained(t, d, dsn)
			store := open(t, recorded)
			plans()
			for _, op := range operations(t, store, recorded) {
				op.run()
				plan := plans()
				// These walk an index in order, and stop after a bounded number of rows.
				mayScan := strings.HasSuffix(op.name, "'s newest") || strings.HasSuffix(op.name, "service's finished")
				if want := sqliteIndexes[op.name]; !strings.Contains(plan, want) || badPlan.MatchString(plan) && !mayScan {
					t.Errorf("%s: want %s, got:\n%s", op.name, want, plan)
				}
				if strings.Contains(plan, "FOR ORDER BY") && !strings.HasSuffix(op.name, "oldest") {
					t.Errorf("%s sorts:\n%s", op.name, plan)
				}
			}
		}
	})
}

// badPlan is a scan of the tasks or parts, or a search that only the service narrows.
var badPlan = regexp.MustCompile(`SCAN (t|u|p|mcp_tasks|mcp_tasks_parts)\b|\(service=\?\)`)

var sqliteIndexes = map[string]string{
	"queued": "_queued", "queued for a tool": "_queued", "leased": "_leased", "abandoned": "_leased", "expired": "_expiry",
	"delayed": "_due", "events": "_event", "a place": "_limit", "the host's transaction": "_dedupe",
	"a delay": "_due", "unfinished": "_active", "create": "_dedupe", "complete": "(id=?)", "get": "(id=?)", "parts": "(task_id=? AND name=?)",
	"an owner's newest": "_owner", "an owner's next page": "_owner", "delete": "(task_id=?)",
	"an owner's in any service": "_owner", "an owner's active": "_active", "an owner's active in any service": "_active",
	"a service's active": "_active", "everyone's active": "_active",
	"an owner's oldest": "_active", "the last finished": "_finished (ending=?)", "a service's finished": "_expiry", "an absent service's finished": "_expiry",
	"an owner's finished": "_owner", "a tool's finished": "_tool (tool=? AND ending=? AND finished_at>?)", "version 1's finished": "_finished (ending=? AND finished_at=? AND id<?)",
	"a service's newest": "autoindex", "everyone's newest": "autoindex",
}

// explained returns a database, and a function that gives the plans of the
// statements that it has run since the last call.
func explained(t *testing.T, d testdb.Database, dsn string) (*gorm.DB, func() string) {
	plain, err := d.Open(t, dsn).DB()
	must.Succeed(t, err)
	r := &recorder{driver: plain.Driver(), dsn: dsn}
	pool := sql.OpenDB(r)
	t.Cleanup(func() { _ = pool.Close() })
	db := testdb.Database{Dialector: func(string) gorm.Dialector { return &sqlite.Dialector{Conn: pool} }}.Open(t, dsn)
	return db, func() (plans string) {
		for _, query := range r.ran {
			if strings.HasPrefix(query, "PRAGMA") {
				continue
			}
			rows, err := plain.Query(`EXPLAIN QUERY PLAN `+query, make([]any, strings.Count(query, "?"))...)
			must.Succeed(t, err)
			for rows.Next() {
				var step string
				must.Succeed(t, rows.Scan(new(int), new(int), new(int), &step))
				plans += step + "\n"
			}
			must.Succeed(t, rows.Err())
		}
		r.ran = nil
		return plans
	}
}

// A recorder is a real driver that notes what it runs, for one caller at a time.
type recorder struct {
	driver driver.Driver
	dsn    string
	ran    []string
}

func (r *recorder) Driver() driver.Driver { return r.driver }

func (r *recorder) Connect(context.Context) (driver.Conn, error) {
	conn, err := r.driver.Open(r.dsn)
	return recordedConn{conn, r}, err
}

type recordedConn struct {
	driver.Conn
	r *recorder
}

func (c recordedConn) Prepare(query string) (driver.Stmt, error) {
	stmt, err := c.Conn.Prepare(query)
	return recordedStmt{stmt, c.r, query}, err
}

type recordedStmt struct {
	driver.Stmt
	r     *recorder
	query string
}

// NumInput is what database/sql asks before each run.
func (s recordedStmt) NumInput() int {
	s.r.ran = append(s.r.ran, s.query)
	return s.Stmt.NumInput()
}

// Until a vacuum, the indexes of unfinished tasks keep an entry for each that has
// finished. A plain scan marks those as it passes; a bitmap scan reads them all,
// every time.
func TestPostgresPassesFinishedTasksOnlyOnce(t *testing.T) {
	t.Parallel()
	db := testdb.Postgres.Open(t, testenv.OwnPostgres(t, "autovacuum=off", "fsync=off").URL) // where no other snapshot keeps rows alive
	pool, _ := db.DB()
	pool.SetMaxOpenConns(1)
	store := open(t, db)
	// To the planner, a large table that has never been analyzed.
	testdb.Exec(t, db, `UPDATE pg_class SET reltuples = 20000, relpages = 1 WHERE relname = 'mcp_tasks'`)
	const few, tasks = 300, 600
	for i := range few + tasks {
		if i == few { // until here, reading everything costs little
			testdb.Exec(t, db, `SELECT pg_stat_force_next_flush()`, `SELECT pg_stat_reset()`)
		}
		if err := benchLifecycle(store, taskstore.Local()); err != nil {
			t.Fatal(err)
		}
		_, errCount := store.Unfinished(t.Context(), "bench", taskstore.Local())
		_, errList := store.List(t.Context(), taskstore.AnyOwner("bench"), taskstore.Leased{Node: "node"}, math.MaxInt32)
		if err := errors.Join(errCount, errList); err != nil {
			t.Fatal(err)
		}
	}
	testdb.Exec(t, db, `SELECT pg_stat_force_next_flush()`)
	for _, index := range []string{"idx_mcp_tasks_active", "idx_mcp_tasks_leased"} {
		read := testdb.Column[int](t, db, `SELECT pg_stat_get_tuples_returned('`+index+`'::regclass)`)[0]
		if read < tasks/2 || read > 30*tasks {
			t.Errorf("%s gave %d entries for %d tasks", index, read, tasks)
		}
	}
}
