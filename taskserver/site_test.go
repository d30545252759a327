package taskserver_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A site is nodes on one store and a fake clock, with the tool "work". It is driven through
// the host API, as alice.
type site struct {
	t     *testing.T
	store *memstore.Store
	opts  taskserver.Options // of the nodes that are started from now on
	tool  *taskserver.ToolOptions
	work  toolFunc

	first *siteNode // started by the first submit, if there is none by then
	// outsider is a process that has the store and runs no node.
	outsider *taskserver.Runtime
	mine     *taskserver.CallerTasks
}

var alice = taskserver.Caller{UserID: "alice"}

func newSite(t *testing.T, tool *taskserver.ToolOptions, work toolFunc) *site {
	s := &site{t: t, store: memstore.New(), tool: tool, work: work}
	s.outsider = taskserver.New("test", s.store, nil)
	s.mine = s.outsider.As(alice)
	return s
}

type siteNode struct {
	*host
	tap *tappedStore
	log *testlog.Buffer
}

// A tappedLimiter is a tappedStore that is a [taskstore.Limiter].
type tappedLimiter struct{ *tappedStore }

func (s tappedLimiter) Acquire(ctx context.Context, t *taskstore.Task) ([]string, error) {
	return tapped(ctx, s.tappedStore, "Acquire", func() ([]string, error) { return s.TaskStore.(taskstore.Limiter).Acquire(ctx, t) })
}

// node starts another node.
func (s *site) node(middleware ...mcp.Middleware) *siteNode {
	n := &siteNode{tap: tapStore(s.t, s.store)}
	n.host, n.log = loggedHost(s.t, tappedLimiter{n.tap}, s.opts)
	n.server.AddReceivingMiddleware(middleware...)
	if n.tool("work", s.tool, s.work).start(); s.first == nil {
		s.first = n
	}
	return n
}

func (n *siteNode) crash() { n.tap.die() }

func (n *siteNode) submit(user string, arguments object, opts *taskserver.SubmitOptions) string {
	n.t.Helper()
	if arguments == nil {
		arguments = object{}
	}
	task, err := n.tasks.As(taskserver.Caller{UserID: user}).Submit(n.t.Context(), "work", arguments, opts)
	must.Succeed(n.t, err)
	synctest.Wait()
	return task.ID
}

// stored returns a task as the store has it, whichever nodes have crashed.
func (s *site) stored(id string) *taskstore.Task {
	s.t.Helper()
	return storedTask(s.t, s.store, id)
}

// submit returns once the task has got as far as it can without time passing.
func (s *site) submit(arguments object) string {
	s.t.Helper()
	if s.first == nil {
		s.node()
	}
	return s.first.submit("alice", arguments, nil)
}

// enqueue is submit for a task that goes through the queue, and so has to be claimed.
func (s *site) enqueue() string {
	s.t.Helper()
	return s.first.submit("alice", nil, &taskserver.SubmitOptions{At: time.Now()})
}

// wait returns alice's task once it has ended or needs input.
func (s *site) wait(id string) *taskserver.Task {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Hour)
	defer cancel()
	task, err := s.mine.Wait(ctx, id)
	must.Succeed(s.t, err)
	return task
}

func (s *site) expectText(id, want string) {
	s.t.Helper()
	if task := s.wait(id); task.Result == nil || task.Result.Content[0].(*mcp.TextContent).Text != want {
		s.t.Errorf("want %q, got a task that is %s: %s, %v", want, task.Status, encodeJSON(task.Result), task.Err)
	}
}

func (s *site) answer(id, answer string) {
	s.t.Helper()
	answers := mcp.InputResponseMap{}
	for key := range s.wait(id).Questions {
		answers[key] = &mcp.ElicitResult{Action: "accept", Content: object{"answer": answer}}
	}
	must.Succeed(s.t, s.mine.Answer(s.t.Context(), id, answers))
}

func (s *site) signal(id, name string, value any) error {
	return s.outsider.Signal(s.t.Context(), id, name, value)
}

// pass lets d pass on the fake clock, and waits until every goroutine is blocked.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// saying makes a tool whose result is f's text, or the text of its error.
func saying(f func(context.Context) (string, error)) toolFunc {
	return func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		said, err := f(ctx)
		if err != nil {
			said = err.Error()
		}
		return text(said), nil
	}
}

func expectIs(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got error %v, want %v", what, err, want)
	}
}

func expectEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// A notebook lists what goroutines have noted.
type notebook[T any] struct {
	mu    sync.Mutex
	notes []T
}

// note returns how many notes there are now.
func (n *notebook[T]) note(value T) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.notes = append(n.notes, value)
	return len(n.notes)
}

func (n *notebook[T]) all() []T {
	n.mu.Lock()
	defer n.mu.Unlock()
	return append([]T(nil), n.notes...)
}

// eachOnFakeClock runs test for each case, on a clock of its own.
func eachOnFakeClock[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, c) }) })
	}
}
