package compat_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// version1Commit is the release that has schema version 1.
const version1Commit = "0aac899d45087f67b049643f07c346d737c35ecc"

// buildVersion1 returns the path of that release's internal/testserver.
func buildVersion1(t *testing.T) string {
	dir := t.TempDir()
	archive, server := filepath.Join(dir, "source.tar"), filepath.Join(dir, "testserver.exe")
	git := exec.Command(testenv.Need(t, "git", "install git"), "-C", "../..", "archive", "--output", archive, version1Commit)
	if output, err := git.CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") == "true" {
			stop = t.Fatalf
		}
		stop("this needs the repository's history (git fetch --unshallow): %v: %s", err, output)
	}
	for _, args := range [][]string{{"tar", "-xf", archive}, {"go", "build", "-buildvcs=false", "-o", server, "./internal/testserver"}} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", args, err, output)
		}
	}
	return server
}

func TestOldNodeLeftRunningDamagesNothing(t *testing.T) {
	oldServer := buildVersion1(t)
	testrig.TestServer(t) // built now, so that the build takes no time from a lease
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		var subtests sync.WaitGroup // they mostly wait for leases
		for name, migrate := range routes {
			subtests.Go(func() { t.Run(name, func(t *testing.T) { rollingUpgrade(t, d, oldServer, migrate) }) })
		}
		subtests.Wait()
	})
}

const rollingLease = 5 * time.Second

func rollingUpgrade(t *testing.T, d testdb.Database, oldServer string, migrate route) {
	address := d.Create(t)
	flags := []string{"-db", address, "-lease", rollingLease.String()}
	old := testrig.StartProgram(t, oldServer, flags...).As("ann")
	answered, cancelled, parked := old.Start(t, "ask_blocking", nil), old.Start(t, "ask_blocking", nil), old.Start(t, "ask_parked", nil)
	for _, id := range []string{answered, cancelled, parked} {
		old.Await(t, id, "input_required")
	}

	db := d.Open(t, address)
	oldNode := testdb.Column[string](t, db, `SELECT id FROM mcp_tasks_nodes`)[0]
	migrate(t, db, "", 1)
	store, err := gormstore.New(db, nil)
	must.Succeed(t, err)
	process := testrig.StartServer(t, flags...)
	current := process.As("ann")

	// The old node finishes what it is running, and no other old node starts.
	current.Answer(t, answered, object{"answer": "across"})
	current.Cancel(t, cancelled)
	old.Await(t, cancelled, "cancelled")
	if got := old.Text(t, answered); got != "answer=across owner=ann" {
		t.Errorf("answered through the new node: %q", got)
	}
	ctx, cancel := context.WithTimeout(t.Context(), testrig.Patience)
	defer cancel()
	output, _ := exec.CommandContext(ctx, oldServer, "-db", address, "-addr", "127.0.0.1:0").CombinedOutput()
	if !bytes.Contains(output, []byte("needs a newer mcptasks")) {
		t.Errorf("a second old node said: %s", output)
	}

	// Make tasks of version 2 that the old node would recover, claim, expire, delete or overwrite
	// if it took them for its own.
	log := filepath.Join(t.TempDir(), "steps")
	abandoned := current.Start(t, "steps", object{"file": log})
	questions := current.Await(t, abandoned, "input_required")
	process.Kill()
	ann, err := taskstore.User("ann")
	must.Succeed(t, err)
	anns := taskstore.OwnedBy("testserver", ann)
	create := func(maxAge time.Duration) string {
		task, err := store.Create(t.Context(), taskstore.NewTask{
			ID: taskstore.NewID(), Service: "testserver", Owner: ann, Tool: "echo", Call: []byte("{}\n{}"),
			Retention: time.Millisecond, MaxAge: maxAge, MaxUnfinished: 100,
		})
		must.Succeed(t, err)
		return task.ID
	}
	queued, pastRetention := create(time.Hour), create(time.Hour)
	create(time.Millisecond)
	for id, c := range map[string]taskstore.Change{
		pastRetention: taskstore.Cancel{},
		// The old node still has this task's header in its cache.
		parked: taskstore.Answer{Answers: map[int][]byte{1: []byte(`{"action":"accept","content":{"answer":"reserved"}}`)}, ReserveFor: "gone"},
	} {
		_, err := store.Update(t.Context(), anns, id, c)
		must.Succeed(t, err)
	}

	before := revisions(t, db)
	for _, id := range []string{parked, abandoned, queued} {
		for _, method := range []string{"tasks/cancel", "tasks/update", "tasks/get"} {
			if m := old.Send(t, method, object{"taskId": id, "inputResponses": user{told: questions}.answers()}); m.Code() == 0 {
				t.Errorf("the old node accepted %s: %s", method, m.Raw)
			}
		}
	}
	awaitRecoveryRound(t, db, oldNode)
	if diff := cmp.Diff(before, revisions(t, db)); diff != "" {
		t.Fatalf("the old node wrote (-before +after):\n%s", diff)
	}

	current = testrig.StartServer(t, flags...).As("ann")
	current.Answer(t, abandoned, object{"answer": "later"})
	got := []string{current.Text(t, abandoned), current.Text(t, parked)}
	steps, err := os.ReadFile(log)
	must.Succeed(t, err)
	if diff := cmp.Diff([]string{"answer=later", "answer=reserved owner=ann", "one\ntwo\n"}, append(got, string(steps))); diff != "" {
		t.Errorf("results and steps (-want +got):\n%s", diff)
	}
}

// revisions returns all that a write or a delete would change.
func revisions(t *testing.T, db *gorm.DB) []string {
	return append(testdb.Column[string](t, db, `SELECT revision FROM mcp_tasks ORDER BY id`),
		testdb.Column[string](t, db, `SELECT name FROM mcp_tasks_parts ORDER BY task_id, name`)...)
}

// awaitRecoveryRound waits until the node must have tried to recover the other nodes' tasks. It
// tries at each renewal of its lease, and a failed try leaves no trace. So this waits for a
// renewal that comes well after all the other leases have ended.
func awaitRecoveryRound(t *testing.T, db *gorm.DB, node string) {
	const lead = `SELECT (SELECT renewed_at FROM mcp_tasks_nodes WHERE id = ?) - max(expires_at) FROM mcp_tasks_nodes WHERE id <> ?`
	for start := time.Now(); testdb.Column[int64](t, db, lead, node, node)[0] < rollingLease.Milliseconds()/4; time.Sleep(100 * time.Millisecond) {
		if time.Since(start) > testrig.Patience {
			t.Fatal("the old node has stopped renewing its lease")
		}
	}
}
