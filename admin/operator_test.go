//go:build unix

package admin_test

// What an operator does in the browser. TestInABrowser runs these.

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func (b *browser) rows() (ids []string) {
	b.t.Helper()
	for _, id := range b.eval(`[...document.querySelectorAll(".tasks tbody tr")].map(row => row.id)`).Array() {
		ids = append(ids, id.Str)
	}
	return ids
}

// allRows goes on to the last page.
func (b *browser) allRows() []string {
	b.t.Helper()
	ids := b.rows()
	for b.eval(`document.getElementById("next") != null`).Bool() {
		b.follow("#next")
		ids = append(ids, b.rows()...)
	}
	return ids
}

func (b *browser) filter(name, value string) {
	b.t.Helper()
	b.enter("[name="+name+"]", value)
	b.follow(".filter button")
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// cancelTask returns once the store's clock has moved on from the cancel.
func cancelTask(t *testing.T, store taskstore.TaskStore, id string) *taskstore.Task {
	t.Helper()
	task, err := store.Update(t.Context(), taskstore.Everything(), id, taskstore.Cancel{})
	must.Succeed(t, err)
	time.Sleep(time.Until(task.UpdatedAt.Add(time.Millisecond)))
	return task
}

func followTheTableByTool(t *testing.T, b *browser) {
	store := memstore.New()
	page := serve(t, store, viewer)
	seed.Fill(t, store, 48, func(i int) seed.Task {
		return seed.Task{Tool: "export", Changes: seed.Do(seed.ToolError([]string{"disk full", fmt.Sprint("no row ", i)}[min(i%4, 1)]))}
	})
	seed.Fill(t, store, 2, func(int) seed.Task { return seed.Task{Tool: "export", Queued: true} })
	seed.Add(t, store, seed.Task{Tool: "export", Queued: true, Age: 2 * time.Hour})
	b.open(page)
	b.shows("#counts", "0\nsucceeded", "48\ntool error")
	equal(t, "green counts", b.eval(`document.querySelectorAll("#counts .succeeded").length`).Int(), 0)
	seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Complete)})

	for selector, want := range map[string]int{".started a": 50, ".erred a": 48, ".queue a": 3, ".causes a": 36, ".causes a + a": 12} {
		b.open(page)
		b.follow(`#period a[href="?since=1h"]`)
		b.shows("#period", "the last 1h")
		b.shows(".tools tbody tr", "export", "100%", "no row", "and the like", "disk full")
		b.shows(".tools "+selector, fmt.Sprint(want))
		b.follow(".tools " + selector)
		equal(t, "the tasks behind "+selector, len(b.allRows()), want)
	}
}

func listByFinish(t *testing.T, b *browser) {
	store := memstore.New()
	early, late := seed.Add(t, store, seed.Task{Age: time.Hour}), seed.Add(t, store, seed.Task{})
	seed.Fill(t, store, 60, func(int) seed.Task { return seed.Task{Changes: seed.Do(seed.Complete)} })
	cancelTask(t, store, late)
	finished := cancelTask(t, store, early).UpdatedAt.UTC()
	b.open(serve(t, store, viewer))
	equal(t, "the first row", b.rows()[0], early)
	b.shows(".tasks .time", "finished", finished.Format(time.TimeOnly))
	b.filter("since", finished.Format("2006-01-02 15:04:05.000"))
	equal(t, "finished since then", b.rows(), []string{early})
	b.enter("[name=until]", b.text("[name=since]"))
	b.filter("since", "1h")
	equal(t, "finished before then", len(b.allRows()), 61)
}

func keepCurrent(t *testing.T, b *browser) {
	store := memstore.New()
	seed.Fill(t, store, 20, func(int) seed.Task { return seed.Task{Changes: seed.Do(seed.Complete)} })
	page, front := behindProxy(t, store, httptest.NewServer)
	b.open(page)
	read := b.eval(`document.querySelector("#read time").dateTime`).Str
	b.enter("[name=owner]", "half-typ")
	const place = `Math.round(document.getElementById(%q).getBoundingClientRect().top)`
	watched := b.rows()[15]
	b.eval(`document.getElementById(%q).scrollIntoView()`, b.rows()[2])
	before := b.eval(place, watched).Int()

	// These add a row, a tool and an alert, all above what is on the screen.
	id := seed.Add(t, store, seed.Task{Tool: "retired", Queued: true})
	b.await(`document.getElementById(%q)`, id)
	b.shows("#stuck", "1 stuck")
	if moved := b.eval(place, watched).Int() - before; moved < -1 || moved > 1 {
		t.Errorf("what was on the screen has moved by %d px", moved)
	}
	b.call("Input.insertText", object{"text": "ed"})
	equal(t, "the box", b.text("[name=owner]"), "half-typed")
	if now := b.eval(`document.querySelector("#read time").dateTime`).Str; now == read {
		t.Errorf("the time of reading is still %s", now)
	}

	const comeBackToTheTab = `document.dispatchEvent(new Event("visibilitychange"))`
	b.open(page + "?task=" + id)
	b.click("#cancel summary")
	_, err := store.Update(t.Context(), taskstore.Everything(), id, taskstore.Claim{By: taskstore.Holder{Node: "n", Attempt: 1}})
	must.Succeed(t, err)
	b.eval(comeBackToTheTab)
	b.await(`document.getElementById("timeline").innerText.includes("Attempt 1 began")`)
	equal(t, "still open", b.eval(`document.getElementById("cancel").open`).Bool(), true)
	b.follow("#cancel button")
	b.shows("h1", "cancelled")

	b.click("#pause")
	front.Close()
	b.shows("#pause", "Resume")
	b.click("#pause")
	b.await(`!document.getElementById("stale").hidden`)
}

func workWithoutTheScript(t *testing.T, b *browser) {
	b.call("Emulation.setScriptExecutionDisabled", object{"value": true})
	defer b.call("Emulation.setScriptExecutionDisabled", object{"value": false})
	filterAgain(t, b)
	equal(t, "Pause is hidden", b.eval(`document.getElementById("pause").hidden`).Bool(), true)
}

func readATimeline(t *testing.T, b *browser) {
	store := memstore.New()
	id := startNode(t, store).release(t)
	b.open(serve(t, store, viewer) + "?task=" + id)
	inOrder(t, b.text("#timeline"), releaseTimeline...)
	equal(t, "output for a viewer", strings.Contains(b.text("main"), "built image"), false)
	b.open(serve(t, store, operator) + "?task=" + id)
	b.shows("#output", "built image")
}

func readErrors(t *testing.T, b *browser) {
	store := memstore.New()
	page, n := serve(t, store, viewer), startNode(t, store)
	text := "export \"May\" <all>:\n" + strings.Repeat("wrapped: ", 1000) + "disk full"
	for _, id := range []string{n.fail(t, text), seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Fail(text))})} {
		b.open(page + "?task=" + id)
		equal(t, "the error", b.text("#error pre"), text)
	}
	b.open(page + "?status=tool_error")
	b.shows(".tasks .where", `export "May" <all>`, "disk full")
}

func pageWhileTasksFinish(t *testing.T, b *browser) {
	store := memstore.New()
	var ids []string
	for i := range 70 {
		ids = append(ids, seed.Add(t, store, seed.Task{Age: time.Duration(70-i) * time.Minute}))
	}
	b.open(serve(t, store, viewer))
	b.click("#pause")
	first := b.rows()
	for _, i := range []int{0, 24, 30, 69} { // two that were shown, and two that are yet to be
		cancelTask(t, store, ids[i])
	}
	b.follow("#next")
	second := b.rows()
	b.follow("#next")
	equal(t, "all pages", slices.Sorted(slices.Values(slices.Concat(first, second, b.allRows()))), ids)
	b.follow("#previous")
	equal(t, "the page before", b.rows(), second)
	b.follow("#previous")
	equal(t, "the first page has the oldest", slices.Contains(b.rows(), ids[1]), true)
}

func goBack(t *testing.T, b *browser) {
	store := memstore.New()
	seed.Add(t, store, seed.Task{})
	b.open(serve(t, store, viewer))
	b.filter("owner", "bob")
	b.back()
	equal(t, "the box after Back", b.text("[name=owner]"), "")
	equal(t, "rows after Back", len(b.rows()), 1)
}

func filterAgain(t *testing.T, b *browser) {
	store := memstore.New()
	seed.Add(t, store, seed.Task{})
	b.open(serve(t, store, viewer))
	b.enter("[name=owner]", "bob")
	for i, control := range []string{".filter button", ".filter button", "#counts a", "#counts a"} {
		seed.Add(t, store, seed.Task{User: "bob"})
		b.follow(control)
		equal(t, "bob's rows", len(b.rows()), i+1)
	}
}

func pasteOwners(t *testing.T, b *browser) {
	store := memstore.New()
	page := serve(t, store, viewer)
	for _, user := range []string{"auth0|5f7c", "acme/bob", "田中", strings.Repeat("long-", 100)} {
		id := seed.Add(t, store, seed.Task{User: user})
		b.open(page)
		cell := `[id="` + id + `"] .owner`
		equal(t, "the name", b.text(cell), user)
		if box := b.eval(`document.querySelector(%q).getBoundingClientRect().toJSON()`, cell+" bdi"); box.Get("width").Num > 200 || box.Get("height").Num > 30 {
			t.Errorf("the name takes %s", box)
		}
		b.filter("owner", b.text(cell))
		equal(t, "their tasks", b.rows(), []string{id})
	}
}

func seeNodesAsTheyAre(t *testing.T, b *browser) {
	store := memstore.New()
	seed.Renew(t, store, seed.LiveNode, "deploy")
	seed.Fill(t, store, 3, func(int) seed.Task { return seed.Task{} })
	for _, name := range []string{"service", "owner", "tool"} {
		b.open(serve(t, store, viewer))
		b.filter(name, "absent")
		b.shows("#none", "No tasks match")
		b.shows("#nodes", seed.LiveNode, "3 tasks")
	}
}

func followAnOlderCount(t *testing.T, b *browser) {
	store := memstore.New()
	fill := func(n, failed int) {
		seed.Fill(t, store, n, func(i int) seed.Task {
			if i < failed {
				return seed.Task{Changes: seed.Do(seed.Fail("no"))}
			}
			return seed.Task{Changes: seed.Do(seed.Complete)}
		})
		time.Sleep(time.Millisecond) // so that the next ones finish later, by the store's clock
	}
	fill(5, 5)
	fill(10_000, 76)
	fill(10_000, 3)
	b.open(serve(t, store, viewer) + "?window=10000")
	b.shows("#finished-cut", "cover only the last")
	b.follow("#finished-cut a")
	b.shows("#counts .failed", "76")
	b.follow("#counts .failed")
	equal(t, "the tasks behind the count", len(b.allRows()), 76)
}

func killTheOnlyNode(t *testing.T, b *browser) {
	store, address := seed.Open(t, testdb.SQLite)
	process := testrig.StartServer(t, "-db", address, "-lease", "2s")
	id := process.As("alice").Start(t, "ask_blocking", testrig.Object{})
	process.As("alice").Await(t, id, "input_required")
	process.Kill()
	nodes, err := store.Nodes(t.Context(), taskstore.Everything())
	must.Succeed(t, err)
	for _, n := range nodes {
		time.Sleep(time.Until(n.ExpiresAt))
	}
	nodes, err = store.EndedNodes(t.Context(), taskstore.Everything())
	must.Succeed(t, err)
	died := "died: it was last heard from at " + nodes[0].RenewedAt.UTC().Format(time.DateTime)
	b.open(serve(t, store, viewer))
	b.shows("#stuck", died, "start one")
	b.shows("#nodes", "No node is live", died)
	b.follow("#stuck li a")
	b.shows("#stuck", died, "start one")
}

func readProgress(t *testing.T, b *browser) {
	store := memstore.New()
	for _, p := range []taskstore.Progress{{Progress: 996, Total: 1000}, {Progress: 12, Message: "3 files left"}, {Progress: 1.2e13}} {
		seed.Add(t, store, seed.Task{Changes: seed.Do(func(by taskstore.Holder) taskstore.Change { p.By = by; return p })})
	}
	b.open(serve(t, store, viewer))
	b.shows(".tasks", "99%", "12 done · 3 files left", "12,000,000,000,000 done")
}

func mistypeAToolAndAnID(t *testing.T, b *browser) {
	store := memstore.New()
	id := seed.Add(t, store, seed.Task{Tool: "export"})
	b.open(serve(t, store, viewer))
	b.filter("tool", "exp")
	b.shows("#none", "Did you mean the tool export?")
	b.follow("#none a")
	equal(t, "the suggested tool's", b.rows(), []string{id})

	b.enter("[name=task]", id[1:])
	b.follow("header form button")
	b.shows("#problem", "not a task's ID")
	equal(t, "the box", b.text("[name=task]"), id[1:])
	b.enter("[name=task]", id+",")
	b.follow("header form button")
	b.shows("#id", id)
}

func cancelWhileLocked(t *testing.T, b *browser) {
	store, address := seed.Open(t, testdb.SQLite)
	id := seed.Add(t, store, seed.Task{})
	b.open(serve(t, store, operator) + "?task=" + id)
	unlock := lock(t, testdb.SQLite, address, "UPDATE mcp_tasks SET revision = revision")
	b.click("#cancel summary")
	b.follow("#cancel button")
	b.shows("#problem", "not cancelled, and is still running")
	b.shows("#id", id)
	b.click("#pause") // the write that timed out may now be made
	unlock()
	b.click("#cancel summary")
	b.follow("#cancel button")
	b.shows("h1", "cancelled")
}
