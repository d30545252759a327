package taskserver_test

import (
	"context"
	"iter"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

var sqliteAndPostgres = []testdb.Database{testdb.SQLite, testdb.Postgres}

var discardLogger = slog.New(slog.DiscardHandler)

// storeAt opens a store of its own on the database at dsn, as a process would.
func storeAt(t *testing.T, d testdb.Database, dsn string, opts gormstore.Options) *gormstore.Store {
	t.Helper()
	db := d.Open(t, dsn)
	if err := migrations.Up(t.Context(), db, nil); err != nil {
		t.Fatal(err)
	}
	opts.Logger = discardLogger
	store, err := gormstore.New(db, &opts)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// storedTask reads a task as the store has it.
func storedTask(t *testing.T, store taskstore.TaskStore, id string) *taskstore.Task {
	t.Helper()
	task, err := store.Get(t.Context(), taskstore.Everything(), id)
	must.Succeed(t, err)
	return task
}

func (h *host) stored(id string) *taskstore.Task {
	h.t.Helper()
	return storedTask(h.t, h.store, id)
}

func (h *host) awaitReady() {
	h.t.Helper()
	pollUntil(h.t, "the node to be ready", func() bool { return h.tasks.Ready(h.t.Context()) == nil })
}

// follow yields a task's revisions as the store has them, until it finishes.
func (h *host) follow(ctx context.Context, id string) iter.Seq[*taskstore.Task] {
	return service.New(execute.Config{Store: h.store}, nil).Follow(ctx, h.stored(id))
}

func allStored(t *testing.T, store taskstore.TaskStore) []*taskstore.Task {
	t.Helper()
	tasks, err := store.List(t.Context(), taskstore.Everything(), taskstore.Newest{}, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	return tasks
}

// A gatedTool runs until it is let through or stopped, and tells of both.
type gatedTool struct {
	runs    atomic.Int32
	started chan context.Context
	stopped chan error // the cause
	proceed chan struct{}
}

func newGatedTool() *gatedTool {
	return &gatedTool{started: make(chan context.Context, 64), stopped: make(chan error, 64), proceed: make(chan struct{})}
}

func (g *gatedTool) run(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	g.runs.Add(1)
	g.started <- ctx
	select {
	case <-g.proceed:
		return text("done"), nil
	case <-ctx.Done():
		g.stopped <- context.Cause(ctx)
		return text("too late"), nil
	}
}

// finishesOnce lets the tool through, and checks that it completes in its only run.
func (g *gatedTool) finishesOnce(t *testing.T, c testrig.Client, id string) {
	t.Helper()
	close(g.proceed)
	wantText(t, c, id, "done")
	if runs := g.runs.Load(); runs != 1 {
		t.Errorf("the tool ran %d times", runs)
	}
}

func saysDone(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return text("done"), nil
}

var safeToRerun = &taskserver.ToolOptions{Rerunnable: true}

// briefLease is for tests that wait one out. They need a fake clock if they have two live nodes,
// since on a loaded machine each could take the other for dead.
var briefLease = taskserver.Options{Lease: 200 * time.Millisecond}

func wantText(t *testing.T, c testrig.Client, id, want string) {
	t.Helper()
	if got := c.Text(t, id); got != want {
		t.Errorf("the result is %q, want %q", got, want)
	}
}

func wantFailure(t *testing.T, c testrig.Client, id, reason string) {
	t.Helper()
	if got := c.Await(t, id, "failed").Get("error.message").Str; !strings.Contains(got, reason) {
		t.Errorf("the task failed with %.300q, want %q", got, reason)
	}
}

// awaitQuestion waits until the task's only open question has that message, and
// returns its key.
func awaitQuestion(t *testing.T, c testrig.Client, id, message string) (key string) {
	t.Helper()
	c.Until(t, id, func(task gjson.Result) bool {
		open := task.Get("inputRequests").Map()
		for k, question := range open {
			if len(open) == 1 && question.Get("params.message").Str == message {
				key = k
			}
		}
		return key != ""
	})
	return key
}

func answerKey(t *testing.T, c testrig.Client, id, key, answer string) {
	t.Helper()
	c.Result(t, "tasks/update", object{"taskId": id, "inputResponses": object{key: accepting(answer)}})
}

func answerQuestion(t *testing.T, c testrig.Client, id, message, answer string) {
	t.Helper()
	answerKey(t, c, id, awaitQuestion(t, c, id, message), answer)
}

// elicitText returns the answer to a blocking question, or else its error.
func elicitText(ctx context.Context, req *mcp.CallToolRequest, message string) string {
	response, err := req.Session.Elicit(ctx, form(message))
	if err != nil {
		return err.Error()
	}
	return answerOf(response)
}

// withoutTasks is c as a client that does not declare the extension.
func withoutTasks(c testrig.Client) testrig.Client {
	c.Capabilities = object{"elicitation": object{}}
	return c
}

// callInBackground delivers a call's response, which is empty if there was none.
func callInBackground(ctx context.Context, c testrig.Client, tool string) <-chan testrig.Message {
	response := make(chan testrig.Message, 1)
	go func() {
		m, _ := c.Do(ctx, "tools/call", callTo(tool))
		response <- m
	}()
	return response
}
