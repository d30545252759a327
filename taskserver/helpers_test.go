package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A tappedStore is one node's way to a real store. It counts calls by name, which
// for an Update or List is that of its change or query, and can make them fail.
type tappedStore struct {
	taskstore.TaskStore

	mu    sync.Mutex
	calls map[string]int
	fault storeFault
}

// A storeFault stands round a call, and makes it by calling do.
type storeFault func(ctx context.Context, name string, do func() error) error

var errUnplugged = errors.New("connection refused")

// tapStore taps store, or a new memstore if that is nil.
func tapStore(store taskstore.TaskStore) *tappedStore {
	if store == nil {
		store = memstore.New()
	}
	return &tappedStore{TaskStore: store, calls: map[string]int{}}
}

func (s *tappedStore) inject(fault storeFault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// injectAlways puts fault round every call with that name.
func (s *tappedStore) injectAlways(name string, fault func(ctx context.Context, do func() error) error) {
	s.inject(func(ctx context.Context, called string, do func() error) error {
		if called != name {
			return do()
		}
		return fault(ctx, do)
	})
}

// injectOnce puts fault round the next call with that name.
func (s *tappedStore) injectOnce(name string, fault func(ctx context.Context, do func() error) error) {
	var used atomic.Bool
	s.injectAlways(name, func(ctx context.Context, do func() error) error {
		if used.Swap(true) {
			return do()
		}
		return fault(ctx, do)
	})
}

func loseReply(_ context.Context, do func() error) error { return errors.Join(do(), errUnplugged) }
func loseRequest(context.Context, func() error) error    { return errUnplugged }

// unplug fails every call. To other nodes, this one has died.
func (s *tappedStore) unplug() {
	s.inject(func(context.Context, string, func() error) error { return errUnplugged })
}

func (s *tappedStore) count(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[name]
}

// awaitMore waits until n more calls with that name have begun.
func (s *tappedStore) awaitMore(t *testing.T, name string, n int) {
	t.Helper()
	n += s.count(name)
	pollUntil(t, "calls of "+name, func() bool { return s.count(name) >= n })
}

func tapped[T any](ctx context.Context, s *tappedStore, name string, do func() (T, error)) (result T, err error) {
	name = strings.TrimPrefix(name, "taskstore.")
	s.mu.Lock()
	s.calls[name]++
	fault := s.fault
	s.mu.Unlock()
	if fault == nil {
		return do()
	}
	if err = fault(ctx, name, func() error { result, err = do(); return err }); err != nil {
		return *new(T), err
	}
	return result, nil
}

func (s *tappedStore) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	return tapped(ctx, s, "Create", func() (*taskstore.Task, error) { return s.TaskStore.Create(ctx, n) })
}

func (s *tappedStore) Get(ctx context.Context, scope taskstore.Scope, id string) (*taskstore.Task, error) {
	return tapped(ctx, s, "Get", func() (*taskstore.Task, error) { return s.TaskStore.Get(ctx, scope, id) })
}

func (s *tappedStore) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	return tapped(ctx, s, fmt.Sprintf("%T", c), func() (*taskstore.Task, error) { return s.TaskStore.Update(ctx, scope, id, c) })
}

func (s *tappedStore) Parts(ctx context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	return tapped(ctx, s, "Parts", func() (map[string][]byte, error) { return s.TaskStore.Parts(ctx, t, names...) })
}

func (s *tappedStore) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	return tapped(ctx, s, fmt.Sprintf("%T", q), func() ([]*taskstore.Task, error) { return s.TaskStore.List(ctx, scope, q, limit) })
}

func (s *tappedStore) Unfinished(ctx context.Context, service string, o taskstore.Owner) (int, error) {
	return tapped(ctx, s, "Unfinished", func() (int, error) { return s.TaskStore.Unfinished(ctx, service, o) })
}

func (s *tappedStore) Renew(ctx context.Context, n taskstore.Node, lease time.Duration) error {
	_, err := tapped(ctx, s, "Renew", func() (struct{}, error) { return struct{}{}, s.TaskStore.Renew(ctx, n, lease) })
	return err
}

var sqliteAndPostgres = []testdb.Database{testdb.SQLite, testdb.Postgres}

// storeAt opens a store of its own on the database at dsn, as a process would.
func storeAt(t *testing.T, d testdb.Database, dsn string, opts gormstore.Options) *gormstore.Store {
	t.Helper()
	db := d.Open(t, dsn)
	if err := migrations.Up(t.Context(), db, nil); err != nil {
		t.Fatal(err)
	}
	opts.Logger = slog.New(slog.DiscardHandler)
	store, err := gormstore.New(db, &opts)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// stored reads a task as the store has it.
func (h *host) stored(id string) *taskstore.Task {
	h.t.Helper()
	task, err := h.store.Get(h.t.Context(), taskstore.Everything(), id)
	if err != nil {
		h.t.Fatal(err)
	}
	return task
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

// briefLease is for tests that wait one out. A node that must live through its
// test has the default, so that a loaded machine cannot kill it.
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
	c.Result(t, "tasks/update", object{"taskId": id, "inputResponses": object{key: object{"action": "accept", "content": object{"answer": answer}}}})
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

// A logRecorder keeps what a runtime logs.
type logRecorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logRecorder) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logRecorder) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logRecorder) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logRecorder) count(s string) int { return strings.Count(l.String(), s) }
func (l *logRecorder) has(s string) bool  { return l.count(s) > 0 }
