package taskserver_test

import (
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// route calls one of the test server's routes for the host API, and returns the reply's body.
func route(t *testing.T, c testrig.Client, method, path string, body any, wantStatus int) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, strings.TrimSuffix(c.URL, "/mcp")+path, strings.NewReader(string(encodeJSON(body))))
	must.Succeed(t, err)
	req.Header.Set("Authorization", "Bearer "+c.Token)
	resp, err := testrig.HTTPClient.Do(req)
	must.Succeed(t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != wantStatus {
		t.Fatalf("%s %s: %s: %.300s, %v", method, path, resp.Status, reply, err)
	}
	return string(reply)
}

func TestJobsSurviveAKilledWorker(t *testing.T) {
	testdb.Each(t, sqliteAndPostgres, func(t *testing.T, d testdb.Database) {
		dsn, events := d.Create(t), newMarkFile(t)
		must.Succeed(t, os.WriteFile(string(events)+".fail", nil, 0o600))
		// A node recovers no task in its first lease, so this one never takes a stalled worker for dead.
		front := testrig.StartServer(t, "-db", dsn, "-lease", "1h", "-enqueue-only", "-events", string(events))
		alice, store := front.As("alice"), storeAt(t, d, dsn, gormstore.Options{})
		submit := func(tool string, arguments object) string {
			return route(t, alice, "POST", "/submit/"+tool, arguments, http.StatusOK)
		}
		exclusiveLog, napLog, flakyLog := newMarkFile(t), newMarkFile(t), newMarkFile(t)
		holder := submit("exclusive", plus(exclusiveLog.arguments(600), "key", "prod"))
		nap, gate, chatter := submit("nap", napLog.arguments(6)), submit("gate", object{"seconds": 600}), submit("chatter", object{"lines": 10_000})
		route(t, alice, "POST", "/submit/chatter", object{"lines": "many"}, http.StatusBadRequest)

		worker := testrig.StartServer(t, "-db", dsn, "-lease", "2s")
		exclusiveLog.await(t, "start")
		next := alice.Start(t, "exclusive", plus(exclusiveLog.arguments(0), "key", "prod"))
		wantText(t, alice, chatter, "done")
		flaky := submit("flaky", object{"file": flakyLog, "failures": 99})
		stored := func(id string) *taskstore.Task { return storedTask(t, store, id) }
		pollUntil(t, "the waits", func() bool { return stored(gate).Suspended && stored(nap).Entries >= 2 && stored(flaky).Entries >= 2 })
		expectEqual(t, "the log while the place is held", exclusiveLog.lines(), "start")
		worker.Kill()

		pollUntil(t, "a failed delivery", func() bool { return stored(chatter).EventFailures > 0 })
		expectEqual(t, "the events while the hook fails", events.lines(), "")
		must.Succeed(t, os.Remove(string(events)+".fail"))

		route(t, alice, "POST", "/signal/"+gate+"/go", "now", http.StatusOK)
		route(t, alice, "POST", "/signal/"+gate+"/go", "again", http.StatusConflict)
		testrig.StartServer(t, "-db", dsn, "-lease", "2s")
		wantFailure(t, alice, holder, "server stopped")
		alice.Await(t, next, "completed")
		wantText(t, alice, gate, "signal=now")
		wantText(t, alice, nap, "done")
		wantText(t, alice, flaky, "the flaky service failed")
		expectEqual(t, "the logs", []string{exclusiveLog.lines(), napLog.lines()}, []string{"start start end", "before after"})
		if tries := strings.Count(flakyLog.lines(), "try"); tries != 5 && tries != 6 { // the kill may cut one off
			t.Errorf("%d tries", tries)
		}
		if task := stored(nap); task.UpdatedAt.Sub(task.CreatedAt).Seconds() < 6 {
			t.Errorf("the nap ended after %v", task.UpdatedAt.Sub(task.CreatedAt))
		}
		output := strings.Fields(route(t, alice, "GET", "/output/"+chatter, nil, http.StatusOK))
		if len(output) != 10_000 || output[9999] != "10000" {
			t.Errorf("%d lines of output", len(output))
		}
		route(t, front.As("bob"), "GET", "/output/"+chatter, nil, http.StatusNotFound)

		want := []string{holder + " failed", next + " completed", gate + " completed", nap + " completed", flaky + " completed", chatter + " completed"}
		pollUntil(t, "the events", func() bool {
			got := events.lines()
			return !slices.ContainsFunc(want, func(event string) bool { return !strings.Contains(got, event) })
		})
	})
}
