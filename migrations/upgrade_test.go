package migrations_test

import (
	"bytes"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func scriptsFor(t *testing.T, d testdb.Database, opts *migrations.Options) []migrations.Script {
	scripts, err := migrations.Scripts(string(d.Dialect), opts)
	must.Succeed(t, err)
	return scripts
}

func wantSchema(t *testing.T, d testdb.Database, db *gorm.DB, want []string, when string) {
	t.Helper()
	if diff := cmp.Diff(want, describe(t, d, db)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", when, diff)
	}
}

// To the server, a process that is killed is a connection that drops.
func TestUpAfterOneThatDiedMidway(t *testing.T) {
	testdb.Each(t, []testdb.Database{testdb.MySQL, testdb.Postgres}, func(t *testing.T, d testdb.Database) {
		url := d.Create(t)
		db, proxy := d.Open(t, url), testenv.Proxy(t, url)
		dying := d.Open(t, proxy.Reroute(url))
		must.Succeed(t, migrations.Up(t.Context(), db, nil))
		want := describe(t, d, db)
		cuts := []string{"outcome", "ADD COLUMN", "VALUES (2, 2)"}
		if d.Name == testdb.MySQL.Name {
			cuts = append(cuts, "GET_LOCK", "DROP TABLE", "task_id", "renewed_at", "PRIMARY KEY (version)", "INSERT", "RENAME")
		}
		for _, last := range cuts {
			must.Succeed(t, migrations.Down(t.Context(), db, nil))
			must.Succeed(t, migrations.Down(t.Context(), db, nil))
			proxy.LoseReplies(1, func(request []byte) bool { return bytes.Contains(request, []byte(last)) })
			if migrations.Up(t.Context(), dying, nil) == nil {
				t.Fatalf("Up was not cut off at %s", last)
			}
			must.Succeed(t, migrations.Up(t.Context(), db, nil))
			wantSchema(t, d, db, want, "cut off at "+last)
			if got := testdb.Column[int](t, db, `SELECT max(readable_from) FROM mcp_tasks_versions`); got[0] != 2 {
				t.Errorf("cut off at %s: readable_from is %d", last, got[0])
			}
		}
	})
}

func TestFailedUpgradeLeavesVersion1(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		testdb.RunScript(t, db, scriptsFor(t, d, nil)[0].Up)
		testdb.Exec(t, db, `CREATE INDEX idx_mcp_tasks_limit ON mcp_tasks (revision)`) // the name of the last one
		want := describe(t, d, db)
		must.FailWith(t, migrations.Up(t.Context(), db, nil), "idx_mcp_tasks_limit")
		wantVersion(t, db, nil, 1)
		wantSchema(t, d, db, want, "after the failure")
	})
}

func TestUnfinishedAutoMigrateIsNotVersion2(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		testdb.AutoMigrate(t, db, "", gormstore.Models())
		want := describe(t, d, db)
		for _, index := range []string{"due", "finished", "tool", "event", "limit"} {
			drop := `DROP INDEX idx_mcp_tasks_` + index
			if d.Name == testdb.MySQL.Name {
				drop += ` ON mcp_tasks`
			}
			testdb.Exec(t, db, drop)
			_, err := gormstore.New(db, nil)
			must.FailWith(t, err, "AutoMigrate")
			testdb.AutoMigrate(t, db, "", gormstore.Models())
			wantVersion(t, db, nil, 2)
			wantSchema(t, d, db, want, "after AutoMigrate has run again")
		}
	})
}

func TestDownKeepsWhatVersion1CanRead(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		testdb.RunScript(t, db, scriptsFor(t, d, nil)[0].Up)
		version1 := describe(t, d, db)
		untouched, cancelled, claimed := taskstore.NewID(), taskstore.NewID(), taskstore.NewID()
		for _, id := range []string{untouched, cancelled, claimed} {
			testdb.Exec(t, db, `INSERT INTO mcp_tasks_parts VALUES ('`+id+`', 'call', 'data')`, `INSERT INTO mcp_tasks VALUES
				('`+id+`', 's', 'local', 't', NULL, 'working', 1, NULL, 'local', 't', 1, 1, 1, 9000000000000, '{"retentionMs":3600000}', NULL)`)
		}
		must.Succeed(t, migrations.Up(t.Context(), db, nil))
		store, err := gormstore.New(db, nil)
		must.Succeed(t, err)
		for id, c := range map[string]taskstore.Change{
			cancelled: taskstore.Cancel{Reason: `{"readableFrom":2}`},
			claimed:   taskstore.Claim{By: taskstore.Holder{Node: "node", Attempt: 1}},
		} {
			_, err := store.Update(t.Context(), taskstore.Everything(), id, c)
			must.Succeed(t, err)
		}

		must.Succeed(t, migrations.Down(t.Context(), db, nil))
		wantSchema(t, d, db, version1, "after Down")
		want := []string{min(untouched, cancelled), max(untouched, cancelled)}
		for _, query := range []string{`SELECT id FROM mcp_tasks ORDER BY 1`, `SELECT task_id FROM mcp_tasks_parts ORDER BY 1`} {
			if diff := cmp.Diff(want, testdb.Column[string](t, db, query)); diff != "" {
				t.Errorf("%s (-want +got):\n%s", query, diff)
			}
		}
	})
}

func TestRoleThatOwnsOnlyItsSchema(t *testing.T) {
	t.Parallel()
	d, opts := testdb.Postgres, &migrations.Options{Schema: "jobs"}
	for name, migrate := range map[string]func(*gorm.DB){
		"Up": func(db *gorm.DB) { must.Succeed(t, migrations.Up(t.Context(), db, opts)) },
		"Scripts": func(db *gorm.DB) {
			for _, script := range scriptsFor(t, d, opts) {
				testdb.RunScript(t, db, script.Up)
			}
		},
	} {
		address, err := url.Parse(d.Create(t))
		must.Succeed(t, err)
		admin, role := d.Open(t, address.String()), "role_"+taskstore.NewID()
		testdb.Exec(t, admin, fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD 'test'`, role), `CREATE SCHEMA jobs AUTHORIZATION `+role)
		address.User = url.UserPassword(role, "test")
		db := d.Open(t, address.String())
		must.FailWith(t, db.Exec(`CREATE SCHEMA IF NOT EXISTS jobs`).Error, "permission denied")
		migrate(db)
		if _, err := gormstore.New(db, &gormstore.Options{Schema: "jobs"}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		testdb.Exec(t, admin, `DROP OWNED BY `+role, `DROP ROLE `+role)
	}
}

func TestTransactionsAndDryRunsAreRefused(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		db := d.Open(t, d.Create(t))
		must.Succeed(t, migrations.Up(t.Context(), db, nil))
		plain, prepared := db.Begin(), db.Session(&gorm.Session{PrepareStmt: true}).Begin()
		defer plain.Rollback()
		defer prepared.Rollback()
		for name, session := range map[string]*gorm.DB{
			"transaction": plain, "transaction, prepared": prepared, "transaction, with a context": plain.WithContext(t.Context()),
			"DryRun": db.Session(&gorm.Session{DryRun: true}),
		} {
			cause, _, _ := strings.Cut(name, ",")
			_, err := gormstore.New(session, nil)
			for _, err := range []error{err, migrations.Up(t.Context(), session, nil), migrations.Down(t.Context(), session, nil)} {
				must.FailWith(t, err, "is a "+cause)
			}
		}
		wantVersion(t, db, nil, 2)
	})
}
