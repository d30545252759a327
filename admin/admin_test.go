package admin_test

import (
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/admin"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	viewer   = admin.Access{View: true}
	operator = admin.Access{View: true, Cancel: true, Payloads: true}
)

func newHandler(t testing.TB, store taskstore.TaskStore, access admin.Access, hosts ...string) http.Handler {
	t.Helper()
	h, err := admin.New(store, func(*http.Request) admin.Access { return access },
		&admin.Options{Hosts: hosts, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	must.Succeed(t, err)
	return h
}

// serve returns the URL of a page under a prefix that the host strips.
func serve(t *testing.T, store taskstore.TaskStore, access admin.Access, hosts ...string) string {
	mux := http.NewServeMux()
	mux.Handle("/ops/tasks/", http.StripPrefix("/ops/tasks", newHandler(t, store, access, hosts...)))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/ops/tasks/"
}

type response struct {
	status int
	header http.Header
	url    *url.URL // after redirects
	body   string
}

// ownTransport is not the default one, whose connections every httptest.Server closes as it ends.
// That can fail a request of another test.
var ownTransport = new(http.Transport)

// fetch takes headers as names and values in turn.
func fetch(t *testing.T, method, address string, headers ...string) response {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, address, nil)
	must.Succeed(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := (&http.Client{Transport: ownTransport}).Do(req)
	must.Succeed(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must.Succeed(t, err)
	return response{resp.StatusCode, resp.Header, resp.Request.URL, string(body)}
}

func get(t *testing.T, address string, headers ...string) response {
	t.Helper()
	return fetch(t, http.MethodGet, address, headers...)
}

func (r response) is(t *testing.T, status int, texts ...string) response {
	t.Helper()
	if r.status != status {
		t.Fatalf("%s: status %d, want %d", r.url, r.status, status)
	}
	for _, text := range texts {
		if !strings.Contains(r.body, text) {
			t.Errorf("%s lacks %q", r.url, text)
		}
	}
	return r
}

func (r response) lacks(t *testing.T, texts ...string) response {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(r.body, text) {
			t.Errorf("%s has %q", r.url, text)
		}
	}
	return r
}

func (r response) follow(t *testing.T, text string) response {
	t.Helper()
	link := regexp.MustCompile(`href="([^"]*)"[^>]*>` + text).FindStringSubmatch(r.body)
	if link == nil {
		t.Fatalf("%s has no link %q", r.url, text)
	}
	target, err := r.url.Parse(html.UnescapeString(link[1]))
	must.Succeed(t, err)
	return get(t, target.String())
}

func wantStatus(t *testing.T, store taskstore.TaskStore, id string, want taskstore.Status) {
	t.Helper()
	task, err := store.Get(t.Context(), taskstore.Everything(), id)
	must.Succeed(t, err)
	if task.Status != want {
		t.Errorf("the task is %s, want %s", task.Status, want)
	}
}

func TestNewRefusesWhatCouldNotWork(t *testing.T) {
	allow := func(*http.Request) admin.Access { return viewer }
	if h, err := admin.New(memstore.New(), nil, nil); err == nil || h != nil {
		t.Error("a page was made without authorization")
	}
	if _, err := admin.New(nil, allow, nil); err == nil {
		t.Error("a page was made without a store")
	}
	for _, host := range []string{"", "https://ops.example.com", "ops.example.com/", "*.example.com", ":80"} {
		if _, err := admin.New(memstore.New(), allow, &admin.Options{Hosts: []string{host}}); err == nil {
			t.Errorf("host %q was accepted", host)
		}
	}
}

func TestAccess(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	id := seed.Add(t, store, seed.Task{})
	detail, cancel := "?task="+id, "?do=cancel&task="+id

	for _, access := range []admin.Access{{}, {Cancel: true, Payloads: true}} {
		page := serve(t, store, access)
		get(t, page).is(t, 403).lacks(t, id)
		get(t, page+detail).is(t, 403).lacks(t, "alice")
		fetch(t, "POST", page+cancel).is(t, 403)
	}
	page := serve(t, store, viewer)
	get(t, page+detail).is(t, 200, "alice").lacks(t, "Cancel this task")
	fetch(t, "POST", page+cancel).is(t, 403, "not allowed to cancel")

	page = serve(t, store, operator)
	get(t, page+cancel).is(t, 200, "Cancel this task")
	fetch(t, "DELETE", page+cancel).is(t, 405)
	fetch(t, "POST", page+detail).is(t, 400)
	wantStatus(t, store, id, taskstore.Working)

	for range 2 { // as after a double click
		fetch(t, "POST", page+cancel).is(t, 200, "Cancelled by an operator").lacks(t, "Cancel this task")
	}
	wantStatus(t, store, id, taskstore.Cancelled)
	done := seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Complete)})
	fetch(t, "POST", page+"?do=cancel&task="+done).is(t, 409, "already completed")
}

func TestAnyMountingWorks(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/", "/a/b", "/a/b/"} {
		store := memstore.New()
		id := seed.Add(t, store, seed.Task{})
		mux := http.NewServeMux()
		mux.Handle(path, newHandler(t, store, operator))
		server := httptest.NewServer(mux)
		defer server.Close()
		get(t, server.URL+path).follow(t, "see the oldest").is(t, 200, "Attempts").follow(t, "All tasks").is(t, 200, "Live nodes")
		fetch(t, "POST", server.URL+path+"?do=cancel&task="+id).is(t, 200, "Cancelled by an operator")
	}
}

func TestPayloadsAreHiddenUnlessAllowed(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	hidden, shown := serve(t, store, admin.Access{View: true, Cancel: true}), serve(t, store, operator)
	for payload, end := range map[string]seed.Change{"result ": seed.Complete, "data ": seed.Fail("Disk full"), "": seed.ToolError("No such year"), "step ": seed.Park("More?")} {
		query := "?task=" + seed.Add(t, store, seed.Task{Changes: seed.Do(seed.Step(1, "build"), seed.Ask(1, "Sure?"), seed.Answer(1), end)})
		get(t, hidden+query).is(t, 200, "build", "Sure?", "are hidden").lacks(t, seed.Secret)
		get(t, shown+query).is(t, 200, "&#34;argument&#34;", "answer "+seed.Secret, "step "+seed.Secret, payload+seed.Secret)
	}
	get(t, hidden).is(t, 200, "Disk full").lacks(t, seed.Secret)
}

const markup = `"'><x-evil onload=a()></title></pre><script>a()</script>`

// addMarkup puts markup in every text that a page shows.
func addMarkup(t *testing.T, store taskstore.TaskStore) (queries []string) {
	must.Succeed(t, store.Renew(t.Context(), taskstore.Node{ID: markup, Service: markup, Tools: []string{markup}}, time.Hour))
	output := func(by taskstore.Holder) taskstore.Change {
		return taskstore.AppendOutput{By: by, Number: 1, Chunk: record.EncodeOutput([]record.Lines{{Text: []string{markup}}})}
	}
	result := func(by taskstore.Holder) taskstore.Change { return taskstore.Complete{By: by, Result: []byte(markup)} }
	for _, end := range []seed.Change{seed.Progress(markup + strings.Repeat("w", 500)), seed.Fail(markup), seed.ToolError(markup), result} {
		queries = append(queries, "?task="+seed.Add(t, store, seed.Task{
			Service: markup, User: markup, Tool: markup, Node: "dead" + markup,
			Changes: seed.Do(seed.Step(1, markup), seed.Ask(1, markup), output, end),
		}))
	}
	echoed := url.Values{"service": {markup}, "owner": {markup}, "tool": {markup}, markup: {markup}}
	return append(queries, "", "?"+echoed.Encode(), "?older="+url.QueryEscape(markup), "?task="+url.QueryEscape(markup), "?tool=x-evil")
}

func TestStoredMarkupStaysText(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	page := serve(t, store, operator)
	for _, query := range addMarkup(t, store) {
		r := get(t, page+query).lacks(t, "<x-evil", "<script>a(")
		if !strings.Contains(r.body, "&lt;x-evil") {
			t.Errorf("%s does not show the text", query)
		}
		if policy := r.header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") {
			t.Errorf("the content policy is %q", policy)
		}
	}
}

func TestCrossSitePostsAreRefused(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	id := seed.Add(t, store, seed.Task{})
	cancel := serve(t, store, operator) + "?do=cancel&task=" + id
	for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://evil.example"}, {"Origin", "null"}} {
		fetch(t, "POST", cancel, header...).is(t, 403, "Another site")
	}
	wantStatus(t, store, id, taskstore.Working)
	fetch(t, "POST", cancel, "Sec-Fetch-Site", "same-origin").is(t, 200)
	wantStatus(t, store, id, taskstore.Cancelled)
}

func TestForeignHostsAreRefused(t *testing.T) {
	t.Parallel()
	loopback, named := serve(t, memstore.New(), operator), serve(t, memstore.New(), operator, "ops.example", "alt.example:8443")
	for host, want := range map[string][2]int{
		"localhost:1": {200, 421}, "[::1]:1": {200, 421}, "127.0.0.1": {200, 421},
		"evil.example": {421, 421}, "localhost.evil.example": {421, 421}, "evilops.example": {421, 421},
		"OPS.example:443": {421, 200}, "alt.example:8443": {421, 200}, "alt.example": {421, 421},
	} {
		got := [2]int{get(t, loopback, "Host", host, "X-Forwarded-Host", "localhost").status, get(t, named, "Host", host).status}
		if got != want {
			t.Errorf("Host %s: got %v, want %v", host, got, want)
		}
	}
}

func TestThePageSaysWhenItHasNotCountedAllUnfinishedTasks(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	page := serve(t, store, viewer)
	get(t, page).is(t, 200, "No tasks found", "No node is live")
	seed.Add(t, store, seed.Task{Age: time.Hour})
	newer := seed.Add(t, store, seed.Task{})
	get(t, page+"?window=1").is(t, 200, "more than 1 unfinished task", newer).
		follow(t, "1&#43; stuck").is(t, 200, "The search stopped").lacks(t, newer).follow(t, "Search further").is(t, 200, newer)
}

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	page := serve(t, store, viewer)
	get(t, page+"?older=soon").is(t, 400, "such as 90s", `value="soon"`)
	get(t, page+"?window=100001").is(t, 400, "100,000")
	get(t, page+"?cursor=x").is(t, 400, "cursor")
	get(t, page+"?task=x").is(t, 400, "not a task")
	get(t, page+"?task="+taskstore.NewID()).is(t, 404, "no such task")
	get(t, page+"?task=+"+strings.ToUpper(seed.Add(t, store, seed.Task{}))+"+").is(t, 200)
}

func TestAStoreErrorIsNotShown(t *testing.T) {
	t.Parallel()
	store, address := seed.Open(t, testdb.SQLite)
	testdb.Exec(t, testdb.SQLite.Open(t, address), "DROP TABLE mcp_tasks")
	get(t, serve(t, store, viewer)).is(t, 500, "log has the cause").lacks(t, "mcp_tasks")
}
