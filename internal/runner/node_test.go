package runner_test

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	service = "test"
	lease   = 20 * time.Second
)

// A node is a runner, with its tools and its own connection to the scenario's store.
type node struct {
	*runner.Runner
	s        *scenario
	name, id string
	notifier *taskstore.Notifier
	log      testlog.Buffer

	mu          sync.Mutex
	tools       map[string]runner.Tool
	isCut, dead bool
	losses      map[string]int // how many more to lose, by "request CALL" or "reply CALL"
	partsRead   []string
}

func (s *scenario) startNode(a arguments) {
	n := &node{s: s, name: a.words[0], tools: maps.Clone(s.tools), losses: map[string]int{}}
	if only := a.text("tools", ""); only != "" {
		maps.DeleteFunc(n.tools, func(name string, _ runner.Tool) bool { return !slices.Contains(strings.Split(only, ","), name) })
	}
	store := connection{s.store, n}
	logger := n.log.Logger()
	n.notifier = taskstore.NewNotifier(store.changes, &taskstore.NotifierOptions{Logger: logger})
	n.Runner = runner.New(runner.Config{
		Service: service, Store: store, Tools: n, Lease: lease, MaxRunning: a.number("slots", "10"), Portable: a.flag("portable"),
		Logger: logger,
	})
	s.mu.Lock()
	s.nodes[n.name] = n
	s.mu.Unlock()
	must.Succeed(s.t, n.Start(s.t.Context()))
	s.t.Cleanup(func() { _ = n.Shutdown(s.t.Context()) }) // which fails for a node that is cut off
}

func (s *scenario) node(name string) *node {
	if s.nodes[name] == nil {
		s.t.Fatalf("there is no node %q", name)
	}
	return s.nodes[name]
}

// announce stands for a bus with no delay.
func (s *scenario) announce(t *taskstore.Task) {
	s.mu.Lock()
	nodes := slices.Collect(maps.Values(s.nodes))
	s.mu.Unlock()
	for _, n := range nodes {
		if !n.fails("signal") {
			n.notifier.Committed(t)
		}
	}
}

func (s *scenario) shutdown(a arguments) {
	n := s.node(a.words[0])
	ctx, cancel := context.WithTimeout(s.t.Context(), a.duration("within", "1h"))
	go func() {
		defer cancel()
		if err := n.Shutdown(ctx); err != nil {
			s.note("node "+n.name, "", "Shutdown returns an error")
		} else {
			s.note("node "+n.name, "", "Shutdown returns")
		}
	}()
}

func (s *scenario) eachNode(names []string, do func(*node)) {
	for _, name := range names {
		n := s.node(name)
		n.mu.Lock()
		do(n)
		n.mu.Unlock()
	}
}

func (s *scenario) kill(a arguments) {
	s.eachNode(a.words, func(n *node) { n.isCut, n.dead = true, true })
}
func (s *scenario) cut(a arguments)       { s.eachNode(a.words, func(n *node) { n.isCut = true }) }
func (s *scenario) reconnect(a arguments) { s.eachNode(a.words, func(n *node) { n.isCut = false }) }

func (s *scenario) lose(a arguments) {
	on, loss, times := []string{a.text("on", "a")}, strings.Join(a.words, " "), a.number("times", "1")
	s.eachNode(on, func(n *node) { n.losses[loss] = times })
	s.t.Cleanup(func() {
		s.eachNode(on, func(n *node) {
			if times > 0 && n.losses[loss] == times {
				s.t.Errorf("node %s never lost the %s", n.name, loss)
			}
		})
	})
}

func (s *scenario) load(a arguments) {
	running, waiting := s.node(a.words[0]).Load()
	s.note("node "+a.words[0], "", "%d working, %d waiting", running, waiting)
}

func (s *scenario) reads(a arguments) {
	s.eachNode(a.words, func(n *node) {
		s.note("node "+n.name, "", "loaded %s", cmp.Or(strings.Join(n.partsRead, " "), "nothing"))
		n.partsRead = nil
	})
}

func (s *scenario) logged(a arguments) {
	s.note("node "+a.words[0], "", "%d in the log", s.node(a.words[0]).log.Count(strings.Join(a.words[1:], " ")))
}

// note says nothing for a node that was killed, whose goroutines live on here.
func (n *node) note(task, format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.dead {
		n.s.note(task, n.name, format, args...)
	}
}

func (n *node) tool(name string) runner.Tool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.tools[name]
}

func (n *node) Names() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Sorted(maps.Keys(n.tools))
}

func (n *node) MayHave(tool string) bool { return n.tool(tool).Name != "" }

func (n *node) Prepare(ctx context.Context, t *taskstore.Task, call []byte) *runner.Work {
	return n.preparer(withNothing)(ctx, t, call)
}

func (n *node) preparer(with request) runner.Preparer {
	return func(_ context.Context, t *taskstore.Task, call []byte) *runner.Work {
		if !n.MayHave(t.Tool) {
			return nil
		}
		return &runner.Work{Tool: n.tool(t.Tool), Execute: func(run *runner.Run) { n.handle(string(call), run, with) }}
	}
}

// fails reports whether the named message between the node and the store is lost.
func (n *node) fails(message string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.losses[message] > 0 {
		n.losses[message]--
		return true
	}
	return n.isCut
}

// A connection is one node's way to the store.
type connection struct {
	taskstore.TaskStore
	n *node
}

var errNetwork = errors.New("connection reset")

func send[T any](ctx context.Context, c connection, call string, do func() (T, error)) (none T, _ error) {
	if ctx.Err() != nil || c.n.fails("request "+call) {
		return none, cmp.Or(ctx.Err(), errNetwork)
	}
	reply, err := do()
	if c.n.fails("reply " + call) {
		return none, errNetwork
	}
	return reply, err
}

func (c connection) Notifier() *taskstore.Notifier { return c.n.notifier }

func (c connection) changes(ctx context.Context, known map[string]int64) (map[string]*taskstore.Task, error) {
	changed := map[string]*taskstore.Task{}
	for id, revision := range known {
		t, err := c.Get(ctx, taskstore.Everything(), id)
		if err != nil && !errors.Is(err, taskstore.ErrNotFound) {
			return nil, err
		}
		if t == nil || t.Revision > revision {
			changed[id] = t
		}
	}
	return changed, nil
}

func (c connection) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	return send(ctx, c, "Create", func() (*taskstore.Task, error) {
		t, err := c.TaskStore.Create(ctx, n)
		if err == nil {
			c.n.s.created(string(n.Call), t)
		}
		return t, err
	})
}

func (c connection) Update(ctx context.Context, scope taskstore.Scope, id string, change taskstore.Change) (*taskstore.Task, error) {
	return send(ctx, c, reflect.TypeOf(change).Name(), func() (*taskstore.Task, error) {
		t, err := c.TaskStore.Update(ctx, scope, id, change)
		if err == nil {
			c.n.s.announce(t)
		}
		return t, err
	})
}

func (c connection) Get(ctx context.Context, scope taskstore.Scope, id string) (*taskstore.Task, error) {
	return send(ctx, c, "Get", func() (*taskstore.Task, error) { return c.TaskStore.Get(ctx, scope, id) })
}

func (c connection) Parts(ctx context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	return send(ctx, c, "Parts", func() (map[string][]byte, error) {
		c.n.mu.Lock()
		defer c.n.mu.Unlock()
		if !slices.Contains(names, taskstore.CallPart) {
			c.n.partsRead = append(c.n.partsRead, names...)
		}
		return c.TaskStore.Parts(ctx, t, names...)
	})
}

func (c connection) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	return send(ctx, c, "List", func() ([]*taskstore.Task, error) { return c.TaskStore.List(ctx, scope, q, limit) })
}

func (c connection) Delete(ctx context.Context, scope taskstore.Scope, ids ...string) (int, error) {
	return send(ctx, c, "Delete", func() (int, error) { return c.TaskStore.Delete(ctx, scope, ids...) })
}

func (c connection) Nodes(ctx context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	return send(ctx, c, "Nodes", func() ([]taskstore.Node, error) { return c.TaskStore.Nodes(ctx, scope) })
}

func (c connection) Renew(ctx context.Context, n taskstore.Node, lease time.Duration) error {
	c.n.s.mu.Lock()
	c.n.id = n.ID
	c.n.s.mu.Unlock()
	_, err := send(ctx, c, "Renew", func() (struct{}, error) { return struct{}{}, c.TaskStore.Renew(ctx, n, lease) })
	return err
}
