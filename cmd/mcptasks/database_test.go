package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
)

func onDatabase(t *testing.T, d testdb.Database) (shell, taskstore.TaskStore) {
	store, address := seed.Open(t, d)
	return shell{t: t, env: []string{envDB + "=" + address}}, store
}

func TestOnlyMigrateUpCreatesAFile(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, dir: t.TempDir(), env: []string{envDB + "=tasks.db"}}
	id := taskstore.NewID()
	for _, args := range [][]string{
		{"list"}, {"stats"}, {"show", id}, {"cancel", id}, {"purge", "--owner", "a", "--yes"}, {"ui"}, {"migrate", "status"}, {"migrate", "down", "--yes"},
	} {
		sh.run(exitFailure, args...).says("tasks.db", "migrate up")
	}
	sh.run(exitOK, "migrate", "sql").prints("CREATE TABLE")
	if files, _ := os.ReadDir(sh.dir); len(files) > 0 {
		t.Fatalf("%v was created", files)
	}
	sh.run(exitOK, "migrate", "up")
	sh.run(exitOK, "list").prints("No tasks")
}

func TestAStrangersFileIsLeftAlone(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "other.db")
	testdb.Exec(t, testdb.SQLite.Open(t, file), "CREATE TABLE orders (id integer)")
	before, err := os.ReadFile(file)
	must.Succeed(t, err)
	shell{t: t}.run(exitFailure, "list", "--db", file).says("no tables of tasks")
	if after, _ := os.ReadFile(file); !bytes.Equal(before, after) {
		t.Error("the file was changed")
	}
}

func TestMigrate(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		sh, store := onDatabase(t, d)
		seed.Add(t, store, seed.Task{})
		seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Complete)})
		sh.run(exitOK, "migrate", "up").prints("version 2, the latest")
		sh.run(exitFailure, "migrate", "down").says("2 tasks (1 unfinished)", "--yes")
		equal(t, sh.json("migrate", "status").Get("version").Raw, "2")
		sh.run(exitOK, "migrate", "down", "--yes").says("2 tasks").prints("at version 1")
		sh.run(exitFailure, "migrate", "status").says("migrate up")
		sh.run(exitOK, "migrate", "down", "--yes").says("drops the tables: 0 tasks").prints("no schema")

		// The printed SQL is all that a host's own tool needs.
		db := d.Open(t, strings.TrimPrefix(sh.env[0], envDB+"="))
		apply := func(script string) { testdb.Exec(t, db, strings.SplitAfter(strings.TrimSpace(script), ";\n")...) }
		apply(sh.run(exitOK, "migrate", "sql", "--table", "jobs").out.String())
		sh.run(exitOK, "list", "--table", "jobs")
		apply(sh.json("migrate", "sql", "--table", "jobs", "--down").Get("0.sql").Str)
		sh.run(exitFailure, "list", "--table", "jobs").says("version 1, need 2")
		apply(sh.run(exitOK, "migrate", "sql", "--table", "jobs", "--after", "1").out.String())
		sh.run(exitOK, "list", "--table", "jobs")
		sh.run(exitUsage, "migrate", "sql", "--after", "3").says("latest version")
	})
}

func TestSchemaFlag(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, env: []string{envDB + "=" + testenv.Postgres(t)}}
	sh.run(exitOK, "migrate", "up", "--schema", "ops")
	sh.run(exitFailure, "stats").says("--schema")
	sh.env = append(sh.env, envSchema+"=ops")
	sh.run(exitOK, "stats").prints("No node is live")
}

func TestFindWhatIsStuckAndCancelIt(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		sh, store := onDatabase(t, d)
		seed.Renew(t, store, seed.LiveNode, "deploy")
		stuck := seed.Add(t, store, seed.Task{User: "bob", Node: "gone", Age: 48 * time.Hour, Changes: seed.Do(seed.Step(1, "build"), seed.Ask(1, "Sure?"))})
		failed := seed.Add(t, store, seed.Task{Tool: "export", Age: time.Hour, Changes: seed.Do(seed.Fail("Disk full"))})
		time.Sleep(time.Millisecond) // so that the rest finish later, by the store's clock
		seed.Fill(t, store, 5, func(int) seed.Task { return seed.Task{Service: "other", Changes: seed.Do(seed.Complete)} })

		sh.run(exitOK, "stats").prints("node gone has stopped", seed.LiveNode, "100%", "Disk full").hides("cover only")
		sh.run(exitOK, "list", "--limit", "2").prints(stuck, "stuck", "dead node gone").says("Continue with --cursor")
		sh.run(exitOK, "list", "--tool", "exp").prints("No tasks").says("Did you mean --tool export?")
		sh.run(exitOK, "stats", "--window", "5").says("cover only the last", "--cursor f-")
		stats := sh.json("stats", "--window", "5")
		equal(t, stats.Get("[counts.stuck,counts.completed,finishedCut,stuck.0.oldest.id]").Raw, fmt.Sprintf(`[1,5,true,%q]`, stuck))
		export := sh.json("stats", "--cursor", stats.Get("next").Str).Get("tools.0")
		equal(t, export.Get("[tool,errors,commonErrors.0.text]").Raw, `["export",1,"Disk full"]`)
		sh.run(exitOK, "list", "--since", "1h", "--error", export.Get("commonErrors.0.key").Str).prints(failed, "UTC").hides(stuck)

		for want, filter := range map[string][]string{stuck: {"--owner=bob", "--older-than=1d"}, failed: {"--service=deployer", "--tool=export", "--status=failed", "--newer-than=2h"}} {
			equal(t, sh.json(append([]string{"list"}, filter...)...).Get("tasks.#.id").Raw, `["`+want+`"]`)
		}
		first := sh.json("list", "--status", "finished", "--limit", "5")
		equal(t, sh.json("list", "--status", "finished", "--cursor", first.Get("next").Str).Get("[tasks.#.id,next]").Raw, `[["`+failed+`"]]`)

		sh.run(exitOK, "show", stuck).prints("node gone has stopped", "Asked question 1: Sure?", `Step "build" finished`, "waiting for the answer to question 1").hides(seed.Secret)
		sh.run(exitOK, "show", failed, "--json").prints("Disk full").hides(seed.Secret)
		sh.run(exitOK, "show", failed, "--payloads").prints("Disk full", "-32603", "data "+seed.Secret)
		sh.run(exitNotFound, "show", taskstore.NewID()).says("retention")

		equal(t, sh.json("cancel", stuck).Get("status").Str, "cancelled")
		sh.run(exitOK, "cancel", stuck).prints("is cancelled")
		sh.run(exitFailure, "cancel", failed).says("already finished")
		reported := seed.Add(t, store, seed.Task{Changes: slices.Concat(seed.HandOff, seed.Do(seed.Just(taskstore.Report{Report: []byte("{}")})))})
		sh.run(exitFailure, "cancel", reported).says("outside work has already ended")
		sh.run(exitNotFound, "cancel", taskstore.NewID())
	})
}

func TestPurge(t *testing.T) {
	t.Parallel()
	sh, store := onDatabase(t, testdb.SQLite)
	seed.Add(t, store, seed.Task{Age: time.Hour, Changes: seed.Do(seed.Complete)})
	running := seed.Add(t, store, seed.Task{Age: time.Hour})
	seed.Add(t, store, seed.Task{User: "bob", Service: "other"})
	seed.Add(t, store, seed.Task{User: "bob", Changes: seed.Do(seed.Complete)})

	for _, answer := range []string{"", "\n", "n\n", "sure\n"} {
		sh.piping(answer).run(exitFailure, "purge", "--owner", "bob").says("2 tasks (1 unfinished)", "nothing was changed")
	}
	sh.run(exitOK, "purge", "--owner", "bob", "--dry-run", "--yes").prints("would delete 2 tasks")
	sh.piping("Y\r\n").run(exitOK, "purge", "--owner", "bob").printsOnly("Deleted 2 tasks.\n")
	sh.run(exitOK, "purge", "--older-than", "30m").printsOnly("Deleted 0 tasks.\n") // it is old, but has just finished
	equal(t, sh.json("purge", "--older-than", "1ms", "--yes").Get("deleted").Raw, "1")
	equal(t, sh.json("list").Get("tasks.#.id").Raw, `["`+running+`"]`)
}

func TestStoredTextCannotActOnTheTerminal(t *testing.T) {
	t.Parallel()
	sh, store := onDatabase(t, testdb.SQLite)
	must.Succeed(t, store.Renew(t.Context(), taskstore.Node{ID: "n\u202e", Service: "s", Tools: []string{hostile}}, time.Hour))
	raw := func(by taskstore.Holder) taskstore.Change {
		return taskstore.Complete{By: by, Result: []byte("\"\u009b\x9b\"")}
	}
	for _, end := range []seed.Change{seed.Progress(hostile), seed.Fail(hostile), seed.ToolError(hostile), raw} {
		id := seed.Add(t, store, seed.Task{User: hostile, Tool: "t\u202e", Changes: seed.Do(seed.Step(1, hostile), seed.Ask(1, hostile), end)})
		sh.run(exitOK, "show", id, "--payloads").prints(`\u001b[2J`).hides("\nforged")
		equal(t, sh.json("show", id, "--payloads").Get("steps.0.name").Str, hostile)
	}
	sh.run(exitOK, "list").prints(`\u001b[2J`).hides("\nforged")
	sh.run(exitOK, "stats").prints(`\u001b[2J`).hides("\nforged")
}

func TestUI(t *testing.T) {
	t.Parallel()
	sh, store := onDatabase(t, testdb.SQLite)
	id := seed.Add(t, store, seed.Task{})
	fetch := func(method, url string, want int) string {
		t.Helper()
		req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
		must.Succeed(t, err)
		resp, err := (&http.Client{Transport: ownTransport}).Do(req)
		must.Succeed(t, err)
		defer resp.Body.Close()
		if resp.StatusCode != want {
			t.Errorf("%s %s: status %d, want %d", method, url, resp.StatusCode, want)
		}
		body, err := io.ReadAll(resp.Body)
		must.Succeed(t, err)
		return string(body)
	}
	for _, c := range []struct {
		flags    []string
		payloads bool
		cancel   int
	}{{[]string{"--read-only", "--payloads"}, true, 403}, {nil, false, 200}} {
		p := sh.start(append([]string{"ui"}, c.flags...)...)
		url := p.out.await(t, "\n")
		port, _, _ := strings.Cut(strings.TrimPrefix(url, "http://127.0.0.1:"), "/")
		fetch("GET", "http://127.0.0.1:"+port+"/", 403)
		if shown := strings.Contains(fetch("GET", url+"?task="+id, 200), seed.Secret); shown != c.payloads {
			t.Errorf("with %q, payloads shown is %v", c.flags, shown)
		}
		fetch("POST", url+"?do=cancel&task="+id, c.cancel)
		sh.run(exitFailure, "ui", "--port", port).says("another --port")
		must.Succeed(t, p.Process.Signal(os.Interrupt))
		p.exits(exitOK)
	}
}

func TestDatabaseAsOtherToolsNameIt(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, dir: t.TempDir()}
	sh.run(exitOK, "migrate", "up", "--db", "sqlite:tasks.db")
	sh.run(exitOK, "list", "--db", "tasks.db")
	for _, address := range []string{"Server=h;Pwd=hunter2", "Server=h;Password=my hunter2;Uid=u", `Password="my hunter2";Server=h`} {
		sh.run(exitUsage, "migrate", "up", "--db", address).says("not supported")
		if masked := hidePasswords([]string{address})(address); strings.Contains(masked, "hunter2") {
			t.Errorf("%s is masked as %s", address, masked)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(sh.dir, "*[:=]*")); len(files) > 0 {
		t.Errorf("an address became the file %s", files[0])
	}
}
