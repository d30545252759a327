//go:build unix

package admin_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

var screenshots = flag.String("screenshots", "", "a `directory` for TestInABrowser to save its pages in")

func TestInABrowser(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	for _, c := range []struct {
		name string
		run  func(*testing.T, *browser)
	}{
		{"use", useThePage}, {"layout", checkLayout}, {"table by tool", followTheTableByTool}, {"order of finish", listByFinish},
		{"refresh", keepCurrent}, {"no script", workWithoutTheScript}, {"timeline", readATimeline}, {"errors", readErrors},
		{"pages", pageWhileTasksFinish}, {"filter", filterAgain}, {"back", goBack}, {"owners", pasteOwners}, {"nodes", seeNodesAsTheyAre},
		{"older count", followAnOlderCount}, {"dead node", killTheOnlyNode}, {"progress", readProgress}, {"typos", mistypeAToolAndAnID},
		{"locked", cancelWhileLocked},
	} {
		t.Run(c.name, func(t *testing.T) {
			b.t = t
			b.resize(1200, 800)
			c.run(t, b)
		})
	}
}

func useThePage(t *testing.T, b *browser) {
	store := memstore.New()
	page := serve(t, store, operator)
	seed.Renew(t, store, seed.LiveNode, "deploy")
	stuck := seed.Add(t, store, seed.Task{User: "bob", Tool: "retired", Changes: seed.Do(seed.Step(1, "build"), seed.Park("Go ahead?"))})
	running := seed.Add(t, store, seed.Task{})
	seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Complete)})

	// Find a stuck task and cancel it, on a phone.
	b.resize(360, 740)
	b.open(page)
	if display := b.eval(`getComputedStyle(document.querySelector(".filter")).display`).Str; display != "grid" {
		t.Errorf("the content policy has blocked the style sheet: display is %q", display)
	}
	b.shows("#stuck", "No live node of deployer has the tool retired")
	b.shows("#nodes", seed.LiveNode)
	b.enter("[name=owner]", "bob")
	b.follow(".filter button")
	if rows := b.eval(`document.querySelectorAll(".tasks tbody tr").length`).Int(); rows != 1 {
		t.Errorf("bob has %d rows, want 1", rows)
	}
	b.follow(".tasks a")
	b.shows("#timeline", "Go ahead?", "build")
	b.click(".cancel summary")
	wantStatus(t, store, stuck, taskstore.InputRequired)
	b.follow(".cancel button")
	b.shows("h1", "cancelled")
	wantStatus(t, store, stuck, taskstore.Cancelled)

	b.enter("[name=task]", running)
	b.follow("header form button")
	b.shows("dl", "running on live node")

	// A form on another origin cannot cancel.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method=post action="%s?do=cancel&task=%s"><button>Go</button></form>`, page, running)
	}))
	defer other.Close()
	b.open(other.URL)
	b.follow("button")
	b.shows("body", "Another site")
	wantStatus(t, store, running, taskstore.Working)

	for _, query := range addMarkup(t, store) {
		b.open(page + query)
		if !b.eval(`[document.body.innerText, ...[...document.querySelectorAll("input")].map(e => e.value)].some(s => s.includes("<x-evil"))`).Bool() {
			t.Errorf("%s does not show the text", query)
		}
		if b.eval(`document.querySelector("x-evil, main script, header script, [onload]") != null`).Bool() {
			t.Errorf("%s made an element of stored text", query)
		}
		b.fitsItsWidth()
	}
}

func (b *browser) fitsItsWidth() {
	b.t.Helper()
	if spill := b.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth").Int(); spill > 0 {
		b.t.Errorf("%s is %d px too wide", b.eval("location.search"), spill)
	}
}

// fitsFingers checks the height of every link and control that is shown.
func (b *browser) fitsFingers() {
	b.t.Helper()
	small := b.eval(`[...document.querySelectorAll("a, button, input, select, summary")].
		filter(e => e.checkVisibility() && e.getBoundingClientRect().height < 43.5).map(e => e.getBoundingClientRect().height + " " + e.outerHTML)`)
	for _, control := range small.Array() {
		b.t.Errorf("too small for a finger: %s", control.Str)
	}
}

// busyHour renders the pages of a service that has been at work for a while.
func busyHour(t *testing.T) map[string]string {
	pages := map[string]string{}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2026, 11, 3, 9, 0, 0, 0, time.UTC)))
		store, random := memstore.New(), rand.New(rand.NewPCG(1, 2))
		n, node := startNode(t, store), taskstore.NewID()
		seed.Renew(t, store, node, "deploy", "export", "search")
		seed.Add(t, store, seed.Task{Queued: true, User: "ci", Tool: "rollback"})
		var waiting, failed string
		for i := 0; time.Now().Minute() < 58; i++ {
			if i == 400 {
				waiting = n.release(t)
			}
			task := seed.Task{Node: node, User: []string{"ci", "auth0|5f7c", "acme/bob"}[i%3], Tool: []string{"deploy", "export", "deploy", "search"}[random.IntN(4)]}
			took := time.Duration((1 + random.ExpFloat64()) * float64(time.Duration(1+i/150%3)*time.Second))
			end := seed.Change(seed.Complete)
			switch luck := random.IntN(40); {
			case task.Tool == "deploy" && luck == 0:
				end = seed.Fail("The registry did not answer.")
			case task.Tool == "export" && luck == 0:
				end = seed.ToolError(fmt.Sprintf("no report for %d", 1990+i%30))
			case task.Tool == "export" && luck < 20 && i > 550:
				end = seed.ToolError("query warehouse: too many connections")
			}
			task.Changes = seed.Do(func(by taskstore.Holder) taskstore.Change {
				time.Sleep(took)
				return end(by)
			})
			seed.Add(t, store, task)
		}
		failed = seed.Add(t, store, seed.Task{Node: node, User: "zoë@example.com", Tool: "export", Changes: seed.Do(seed.Step(1, "plan"), seed.ToolError("query warehouse: too many connections"))})
		seed.Add(t, store, seed.Task{User: "reports", Tool: "export", Node: node, Changes: seed.Do(seed.Progress("Exporting May"))})
		time.Sleep(42 * time.Second)
		seed.Renew(t, store, node, "deploy", "export", "search")
		for name, query := range map[string]string{"overview": "since=1h", "task": "task=" + waiting, "failed": "task=" + failed} {
			page := httptest.NewRecorder()
			newHandler(t, store, operator).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://localhost/?"+query, nil))
			pages[name], pages[query] = page.Body.String(), page.Body.String()
		}
	})
	return pages
}

func checkLayout(t *testing.T, b *browser) {
	pages := busyHour(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, pages[r.URL.RawQuery]) }))
	defer server.Close()
	for _, name := range []string{"overview", "task", "failed"} {
		b.open(server.URL + "?" + name)
		b.shows("main", "deployer")
		for _, size := range [][2]int{{1200, 1280}, {880, 1400}, {375, 2400}, {320, 640}} {
			b.resize(size[0], size[1])
			if b.fitsItsWidth(); size[0] < 800 {
				b.fitsFingers()
			}
			if *screenshots != "" {
				b.screenshot(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, size[0])))
			}
		}
	}
}
