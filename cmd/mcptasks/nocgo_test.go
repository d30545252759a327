//go:build cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// The two drivers must be in separate processes, since a process shares its locks on a file.
func TestBuildsWithAndWithoutCgoShareAFile(t *testing.T) {
	t.Parallel()
	built := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-o", built, ".", testServerPackage)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	file := filepath.Join(t.TempDir(), "tasks.db")
	sh := shell{t: t, env: []string{envDB + "=" + file}}
	pure := func(want exitCode, args ...string) *process {
		t.Helper()
		p := sh.command(args...)
		p.Path = filepath.Join(built, "mcptasks")
		must.Succeed(t, p.Start())
		return p.exits(want)
	}
	pure(exitOK, "migrate", "up")
	sh.run(exitOK, "migrate", "status")

	var urls [2]string
	for i, path := range []string{filepath.Join(built, "testserver"), testenv.Build(t, testServerPackage)} {
		server := sh.command("-addr", "127.0.0.1:0", "-anonymous", "-db", file)
		server.Path = path
		must.Succeed(t, server.Start())
		t.Cleanup(func() { _ = server.Wait() }) // the test's end kills it
		urls[i] = server.out.await(t, "\n")
	}
	// Both write at once, and each is asked for what the other wrote.
	arguments := func(i int) string { return fmt.Sprintf(`{"n":%d,"text":"%s"}`, i, strings.Repeat(`é\u0000`, 20_000)) }
	var calls []*process
	for i := range 12 {
		calls = append(calls, sh.piping(arguments(i)).start("call", "--detach", urls[i%2], "echo", "-"))
	}
	for i, p := range calls {
		_, id, _ := strings.Cut(strings.TrimSpace(p.exits(exitOK).out.String()), "#")
		if sh.json("wait", urls[1-i%2], id).Get("structuredContent|@ugly").Raw != arguments(i) {
			t.Errorf("call %d came back changed", i)
		}
		if i < 2 {
			const stored = "[createdAt,updatedAt,finishedAt,arguments,result]"
			shown := gjson.Get(pure(exitOK, "show", id, "--payloads", "--json").out.String(), stored)
			if len(shown.Array()) < 4 || shown.Raw != sh.json("show", id, "--payloads").Get(stored).Raw {
				t.Errorf("the two builds show call %d differently: %.200s", i, shown.Raw)
			}
		}
	}
	held := sh.json("call", "--detach", urls[1], "status", `{"message":"m","seconds":600}`).Get("handle").Str
	pure(exitFailure, "cancel", held, "--db", file+"?_query_only=true").says("readonly")
	pure(exitOK, "cancel", held)
	sh.run(exitTaskFailed, "wait", held)
	pure(exitOK, "purge", "--owner", "anonymous", "--yes").prints("Deleted 13 tasks")
	sh.run(exitOK, "list").prints("No tasks")
	equal(t, strings.Join(testdb.Column[string](t, testdb.SQLite.Open(t, file), "PRAGMA integrity_check"), "\n"), "ok")
}
