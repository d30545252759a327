package migrations_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/storetest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func wantVersion(t *testing.T, db *gorm.DB, opts *migrations.Options, version int) {
	t.Helper()
	got, err := migrations.Status(t.Context(), db, opts)
	if want := (migrations.State{Version: version, Latest: sqldb.SchemaVersion}); err != nil || got != want {
		t.Fatalf("Status is %+v, %v; want %+v", got, err, want)
	}
}

// customNames has the longest table name allowed, and names that need quotes.
func customNames(d testdb.Database) *migrations.Options {
	opts := &migrations.Options{Table: "My-Jobs" + strings.Repeat("s", 41)}
	if d.Dialect == sqldb.Postgres {
		opts.Schema = "Back-Office"
	}
	return opts
}

func TestUpAndDown(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		for _, opts := range []*migrations.Options{nil, customNames(d), nil} {
			wantVersion(t, db, opts, 0)
			for range 2 {
				must.Succeed(t, migrations.Up(t.Context(), db, opts))
				wantVersion(t, db, opts, 2)
			}
			for _, version := range []int{1, 0, 0} {
				must.Succeed(t, migrations.Down(t.Context(), db, opts))
				wantVersion(t, db, opts, version)
			}
		}
		if left := describe(t, d, db); len(left) > 0 {
			t.Errorf("Down left %q", left)
		}
	})
}

func TestCustomNames(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		db, opts := d.Open(t, d.Create(t)), customNames(d)
		must.Succeed(t, migrations.Up(t.Context(), db, opts))
		wantVersion(t, db, nil, 0)
		store, err := gormstore.New(db, &gormstore.Options{Table: opts.Table, Schema: opts.Schema})
		must.Succeed(t, err)
		must.Succeed(t, storetest.Check(t.Context(), store, nil))
	})
}

func TestBadNames(t *testing.T) {
	for _, c := range []struct{ dialect, schema, table, want string }{
		{"sqlserver", "", "", `"sqlserver" dialect is not supported`},
		{"mysql", "app", "", "the DSN names the database"},
		{"postgres", "", "app.tasks", "give the schema on its own"},
		{"postgres", "", `a"b`, "table name"},
		{"postgres", "", strings.Repeat("a", 49), "at most 48"},
		{"postgres", "a'b", "", "schema name"},
		{"sqlite", "app", "", "no schemas"},
	} {
		_, err := migrations.Scripts(c.dialect, &migrations.Options{Schema: c.schema, Table: c.table})
		must.FailWith(t, err, c.want)
	}
}

func TestFailedUpChangesNothing(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		testdb.Exec(t, db, `CREATE TABLE mcp_tasks_nodes (theirs integer)`)
		must.FailWith(t, migrations.Up(t.Context(), db, nil), "already exists")
		testdb.Exec(t, db, `DROP TABLE mcp_tasks_nodes`)
		must.Succeed(t, migrations.Up(t.Context(), db, nil))
	})
}

func TestNewerSchema(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		must.Succeed(t, migrations.Up(t.Context(), db, nil))
		testdb.Exec(t, db, `INSERT INTO mcp_tasks_versions VALUES (3, 2)`)
		must.Succeed(t, migrations.Up(t.Context(), db, nil))
		must.FailWith(t, migrations.Down(t.Context(), db, nil), "only by the newer")
		testdb.Exec(t, db, `INSERT INTO mcp_tasks_versions VALUES (4, 3)`)
		must.FailWith(t, migrations.Up(t.Context(), db, nil), "needs a newer mcptasks")
		wantVersion(t, db, nil, 4)
	})
}

func TestScriptsInAnotherTool(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		dsn, opts := d.Create(t), customNames(d)
		db, ours := d.Open(t, dsn), d.Open(t, d.Create(t))
		run := func(script string) { testdb.RunScript(t, db, script) }
		if d.Dialect == sqldb.Postgres {
			psql := testenv.Need(t, "psql", "install the postgresql package")
			run = func(script string) {
				tool := exec.CommandContext(t.Context(), psql, "--no-psqlrc", "--set=ON_ERROR_STOP=1", dsn)
				tool.Stdin = strings.NewReader(script)
				if output, err := tool.CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, output)
				}
			}
		}
		scripts, err := migrations.Scripts(string(d.Dialect), opts)
		must.Succeed(t, err)
		for _, script := range scripts {
			run(script.Up)
		}
		_, err = gormstore.New(db, &gormstore.Options{Table: opts.Table, Schema: opts.Schema})
		must.Succeed(t, err)
		must.Succeed(t, migrations.Up(t.Context(), db, opts))
		must.Succeed(t, migrations.Up(t.Context(), ours, opts))
		if diff := cmp.Diff(describe(t, d, ours), describe(t, d, db)); diff != "" {
			t.Errorf("-Up +Scripts:\n%s", diff)
		}
		for _, script := range slices.Backward(scripts) {
			run(script.Down)
			wantVersion(t, db, opts, script.Version-1)
		}
	})
}

func TestEightProcessesAtOnce(t *testing.T) {
	if job := strings.Split(os.Getenv("MIGRATOR"), "\n"); len(job) > 1 {
		db := testdb.Named(job[0]).Open(t, job[1])
		pool, _ := db.DB()
		pool.SetMaxOpenConns(1)
		fmt.Println("ready")
		_, _ = io.ReadAll(os.Stdin)
		must.Succeed(t, migrations.Up(t.Context(), db, &migrations.Options{Schema: job[2]}))
		_, err := gormstore.New(db, nil)
		must.Succeed(t, err)
		return
	}
	testdb.Each(t, []testdb.Database{testdb.SQLite, testdb.Glebarez, testdb.Postgres, testdb.PgBouncer, testdb.MySQL}, func(t *testing.T, d testdb.Database) {
		dsn := d.Create(t)
		gate, opener, err := os.Pipe()
		must.Succeed(t, err)
		defer gate.Close()
		defer opener.Close()
		outputs := map[*exec.Cmd]*bufio.Reader{}
		for i := range 8 {
			schema := ""
			if d.Dialect == sqldb.Postgres && i%2 == 0 {
				schema = "public" // the same tables by another name
			}
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestEightProcessesAtOnce$")
			child.Env, child.Stdin = append(os.Environ(), "MIGRATOR="+d.Name+"\n"+dsn+"\n"+schema), gate
			stdout, err := child.StdoutPipe()
			must.Succeed(t, err)
			must.Succeed(t, child.Start())
			outputs[child] = bufio.NewReader(stdout)
			_, _ = outputs[child].Peek(1) // it is ready, or has failed and says why below
		}
		must.Succeed(t, opener.Close())
		for child, stdout := range outputs {
			output, _ := io.ReadAll(stdout)
			if err := child.Wait(); err != nil {
				t.Errorf("%v: %s", err, output)
			}
		}
		wantVersion(t, d.Open(t, dsn), nil, 2)
	})
}
