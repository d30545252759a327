package admin_test

import (
	"bytes"
	"context"
	"errors"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/redis/go-redis/v9"

	"github.com/mcptasks/mcptasks/internal/chans"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A node runs real tools.
type node struct {
	*taskserver.Runtime
	store            taskstore.TaskStore
	started, stopped chan struct{} // by the tool hang
}

type failure struct {
	Text string `json:"text"`
}

func startNode(t *testing.T, store taskstore.TaskStore) *node {
	n := &node{taskserver.New(seed.Service, store, &taskserver.Options{Logger: slog.New(slog.DiscardHandler)}), store, make(chan struct{}), make(chan struct{})}
	server := mcp.NewServer(&mcp.Implementation{Name: seed.Service}, nil)
	taskserver.AddTool(n.Runtime, server, &mcp.Tool{Name: "release"}, release, &taskserver.ToolOptions{Rerunnable: true})
	taskserver.AddTool(n.Runtime, server, &mcp.Tool{Name: "fail"}, func(_ context.Context, _ *mcp.CallToolRequest, in failure) (*mcp.CallToolResult, any, error) {
		return nil, nil, errors.New(in.Text)
	}, nil)
	taskserver.AddTool(n.Runtime, server, &mcp.Tool{Name: "hang"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		close(n.started)
		<-ctx.Done()
		close(n.stopped)
		return nil, nil, ctx.Err()
	}, nil)
	must.Succeed(t, n.Start(t.Context()))
	t.Cleanup(func() { _ = n.Shutdown(t.Context()) }) // the context has ended, so the tools are stopped at once
	return n
}

// release does one of each thing that a timeline shows.
func release(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
	tries := 0
	_, err := taskserver.Step(ctx, "build", func(ctx context.Context, _ string) (string, error) {
		if tries++; tries == 1 {
			return "", errors.New("the registry did not answer")
		}
		return "api:4.2", taskserver.AppendOutput(ctx, "built image api:4.2")
	}, taskserver.Retry{Tries: 2, Wait: 100 * time.Millisecond})
	if err = errors.Join(err, taskserver.Sleep(ctx, "settle", 100*time.Millisecond)); err != nil {
		return nil, nil, err
	}
	if req.Params.InputResponses == nil {
		question := &mcp.ElicitParams{Message: "Deploy api 4.2 to production?", RequestedSchema: map[string]any{"type": "object", "properties": map[string]any{}}}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": question}}, nil, nil
	}
	if _, err = taskserver.Await[string](ctx, "canary", time.Hour); err == nil {
		_, err = taskserver.Await[string](ctx, "manager", 48*time.Hour)
	}
	return nil, nil, err
}

// releaseTimeline has no lengths of waits, since on a real clock a delay can change how they are rounded.
var releaseTimeline = []string{
	"Created", "ttempt 1 began" /* with the creation, or after it */, `Try 1 of step "build" failed`, "the registry did not answer", `to retry step "build"`, `Step "build" finished`,
	"Began to sleep", `in "settle"`, "Asked question 1", "Deploy api 4.2 to production?", "Attempt 1 ended", "Question 1 was answered", "Attempt 2 began",
	"Began to wait", `for the signal "canary"`, `Got the signal "canary"`, "Now", "Waiting up to", `for the signal "manager", until`,
}

func inOrder(t *testing.T, whole string, texts ...string) {
	t.Helper()
	rest := whole
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", text, whole)
		}
	}
}

func (n *node) submit(t *testing.T, tool string, arguments any) (*taskserver.CallerTasks, string) {
	t.Helper()
	mine := n.As(taskserver.Caller{UserID: "acme/bob"})
	task, err := mine.Submit(t.Context(), tool, arguments, nil)
	must.Succeed(t, err)
	return mine, task.ID
}

// release returns a task that waits for its last signal.
func (n *node) release(t *testing.T) string {
	t.Helper()
	mine, id := n.submit(t, "release", struct{}{})
	ctx := clientrig.Context(t)
	task, err := mine.Wait(ctx, id)
	must.Succeed(t, err)
	for key := range task.Questions {
		must.Succeed(t, mine.Answer(t.Context(), id, mcp.InputResponseMap{key: &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}}))
	}
	awaits := func(signal string) {
		for chans.Sleep(ctx, 5*time.Millisecond) { // a wait that begins is no event to the host
			stored, err := n.store.Get(t.Context(), taskstore.Everything(), id)
			must.Succeed(t, err)
			if stored.Finished() {
				t.Fatalf("the task has ended: %s", stored.Message)
			} else if len(stored.Waits) > 0 && stored.Waits[0].Name == signal {
				return
			}
		}
		t.Fatalf("the task never waited for the signal %q", signal)
	}
	awaits("canary")
	must.Succeed(t, n.Signal(t.Context(), id, "canary", "healthy"))
	awaits("manager")
	return id
}

// fail returns a task whose handler has returned an error.
func (n *node) fail(t *testing.T, text string) string {
	t.Helper()
	mine, id := n.submit(t, "fail", failure{text})
	task, err := mine.Wait(clientrig.Context(t), id)
	if must.Succeed(t, err); task.Message != "" {
		t.Errorf("its owner sees the status message %q", task.Message)
	}
	return id
}

func TestThePageOfARealNode(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		withoutKeys, address := seed.Open(t, d)
		store, err := gormstore.New(d.Open(t, address), &gormstore.Options{Keys: [][]byte{bytes.Repeat([]byte{1}, taskstore.KeySize)}})
		must.Succeed(t, err)
		n, page := startNode(t, store), serve(t, store, operator)
		full, missing, waiting := n.fail(t, "disk full"), n.fail(t, "no row 1"), n.release(t)
		n.fail(t, "no row 2")

		overview := get(t, page+"?since=1h").is(t, 200, "<b>3</b> tool error", "100%", "acme/bob")
		overview.follow(t, "<b>2×").is(t, 200, missing).lacks(t, full, waiting)
		get(t, page+"?task="+full).is(t, 200, "<pre>disk full</pre>")
		inOrder(t, html.UnescapeString(get(t, page+"?task="+waiting).is(t, 200, "built image", "healthy").body), releaseTimeline...)

		stored := testdb.Column[string](t, d.Open(t, address), `SELECT details FROM mcp_tasks`)
		if all := strings.Join(stored, ""); len(stored) != 4 || strings.Contains(all, "disk full") || strings.Contains(all, "canary") {
			t.Errorf("the database has %q", stored)
		}
		locked := serve(t, withoutKeys, operator)
		get(t, locked).is(t, 200, "<b>3×</b><span><bdi>(encrypted)").lacks(t, "disk full")
		get(t, locked+"?task="+full).is(t, 200, "<pre>(encrypted)</pre>").lacks(t, "disk full")
		get(t, locked+"?task="+waiting).is(t, 200, "encrypted", "Attempt 2 began").lacks(t, "registry", "Deploy api", "built image")
		fetch(t, "POST", locked+"?do=cancel&task="+waiting).is(t, 200, "Cancelled by an operator")
	})
}

func TestTheTimelineGivesTheLengthsOfWaits(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store, page := memstore.New(), httptest.NewRecorder()
		id := startNode(t, store).release(t)
		newHandler(t, store, viewer).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://localhost/?task="+id, nil))
		inOrder(t, page.Body.String(), "for 100ms to retry", "Began to sleep for 100ms", "Began to wait for 1h", "Began to wait for 2d")
	})
}

func TestACancelReachesTheToolOverTheBus(t *testing.T) {
	t.Parallel()
	_, address := seed.Open(t, testdb.Postgres)
	redisOptions, err := redis.ParseURL(testenv.Redis(t))
	must.Succeed(t, err)
	open := func() taskstore.TaskStore {
		client := redis.NewClient(redisOptions)
		t.Cleanup(func() { _ = client.Close() })
		// No poll comes in time.
		store, err := gormstore.New(testdb.Postgres.Open(t, address), &gormstore.Options{Bus: redisbus.New(client, nil), PollInterval: time.Hour})
		must.Succeed(t, err)
		return store
	}
	n := startNode(t, open())
	_, id := n.submit(t, "hang", struct{}{})
	clientrig.Receive(t, n.started)
	fetch(t, "POST", serve(t, open(), operator)+"?do=cancel&task="+id).is(t, 200, "Cancelled by an operator")
	clientrig.Receive(t, n.stopped)
}

// lock runs a statement in a transaction, which it leaves open.
func lock(t *testing.T, d testdb.Database, address, statement string) (unlock func()) {
	tx := d.Open(t, address).Begin()
	testdb.Exec(t, tx, statement)
	unlock = sync.OnceFunc(func() { must.Succeed(t, tx.Rollback().Error) })
	t.Cleanup(unlock)
	return unlock
}

func TestCancelWhileNothingCanBeRead(t *testing.T) {
	t.Parallel()
	store, address := seed.Open(t, testdb.Postgres)
	id := seed.Add(t, store, seed.Task{})
	unlock := lock(t, testdb.Postgres, address, "LOCK TABLE mcp_tasks")
	refused := fetch(t, "POST", serve(t, store, operator)+"?do=cancel&task="+id).is(t, 503, "still running")
	unlock()
	refused.follow(t, "Back to the task").is(t, 200, "Cancel this task")
}

// behindProxy returns the page's URL on a reverse proxy that strips its own prefix, and passes
// the browser's Host through.
func behindProxy(t *testing.T, store taskstore.TaskStore, start func(http.Handler) *httptest.Server) (string, *httptest.Server) {
	back, err := url.Parse(serve(t, store, operator, "127.0.0.1", "ops.example"))
	must.Succeed(t, err)
	front := start(http.StripPrefix("/outer/prefix", &httputil.ReverseProxy{Transport: ownTransport, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(back)
		r.SetXForwarded()
		r.Out.Host = r.In.Host
	}}))
	t.Cleanup(front.Close)
	return front.URL + "/outer/prefix/", front
}

func TestBehindAProxyThatEndsTLS(t *testing.T) {
	t.Parallel()
	store, _ := seed.Open(t, testdb.SQLite)
	id := seed.Add(t, store, seed.Task{})
	page, front := behindProxy(t, store, httptest.NewTLSServer)
	for _, c := range []struct {
		host, origin string
		status       int
	}{{"other.example", "https://other.example", 421}, {"ops.example", "https://other.example", 403}, {"ops.example", "https://ops.example", 200}} {
		wantStatus(t, store, id, taskstore.Working)
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, page+"?do=cancel&task="+id, nil)
		must.Succeed(t, err)
		req.Host = c.host
		req.Header.Set("Origin", c.origin)
		resp, err := front.Client().Do(req)
		must.Succeed(t, err)
		must.Succeed(t, resp.Body.Close())
		if resp.StatusCode != c.status || !strings.HasPrefix(resp.Request.URL.String(), page) {
			t.Errorf("%+v: status %d at %s", c, resp.StatusCode, resp.Request.URL)
		}
	}
	wantStatus(t, store, id, taskstore.Cancelled)
}
