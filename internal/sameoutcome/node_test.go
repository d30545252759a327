package sameoutcome

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/pipenet"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A node is a runtime and its HTTP server, which is reached through pipes.
type node struct {
	cluster *cluster
	tasks   *taskserver.Runtime
	server  *http.Server
	web     *http.Client
	crashed atomic.Bool
}

func (c *cluster) startNode(store taskstore.TaskStore, acceptOnly bool) *node {
	n := &node{cluster: c}
	opts := &taskserver.Options{Identify: c.identify, Lease: c.pace.lease, AcceptOnly: acceptOnly, Logger: slog.New(slog.DiscardHandler)}
	if *showLogs {
		opts.Logger = slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	toolOpts := &taskserver.ToolOptions{Rerunnable: c.path.restore, Concurrency: 1}
	if c.path.restore {
		opts.Restore = c.restore
	}
	if c.path.limited {
		toolOpts.Concurrency, toolOpts.ClusterLimit = 0, 1
	}
	if c.path.events {
		opts.OnEvent = n.onEvent
	}
	if c.path.client.fallback {
		opts.FallbackAfter = c.pace.after
	}
	if c.path.client.after {
		toolOpts.After = c.pace.after
	}
	n.tasks = taskserver.New("test", crashableStore{store, &n.crashed}, opts)
	server := mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	taskserver.AddRawTool(n.tasks, server, &mcp.Tool{Name: toolName, InputSchema: object{"type": "object"}}, n.handle, toolOpts)
	if err := n.tasks.Start(c.ctx); err != nil {
		c.t.Fatal(err)
	}

	listener := pipenet.Listen()
	n.server = &http.Server{Handler: authenticate(n.tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil))}
	n.web = &http.Client{Transport: &http.Transport{DialContext: listener.Dial}}
	go n.server.Serve(listener) //nolint:errcheck // it ends only when it is closed
	return n
}

// crashError returns an error once the node has crashed. The crash is simulated and the node's
// goroutines live on, so whatever has an effect outside the store must check this first.
func (n *node) crashError() error {
	if n.crashed.Load() {
		return errCrashed
	}
	return nil
}

// shutDown gives tools no time to finish.
func (n *node) shutDown() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return n.tasks.Shutdown(ctx)
}

func (n *node) hangUp() {
	if err := n.server.Close(); err != nil {
		n.cluster.t.Error(err)
	}
}

func (n *node) close() {
	if n.crashed.Swap(false) {
		// Let the writes that it is still retrying get through. A shutdown would wait for them
		// on a mutex, and the fake clock stands still while anything does that.
		time.Sleep(n.cluster.pace.lease)
	}
	if err := n.shutDown(); err != nil {
		n.cluster.t.Errorf("shutting down: %v", err)
	}
	n.hangUp()
	n.web.CloseIdleConnections()
}

// A crashableStore takes no write once its node has crashed. No other node can tell
// that from the node's death.
type crashableStore struct {
	taskstore.TaskStore
	crashed *atomic.Bool
}

var errCrashed = errors.New("the node has crashed")

func (s crashableStore) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	if s.crashed.Load() {
		return nil, errCrashed
	}
	return s.TaskStore.Create(ctx, n)
}

func (s crashableStore) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	if s.crashed.Load() {
		return nil, errCrashed
	}
	return s.TaskStore.Update(ctx, scope, id, c)
}

func (s crashableStore) Acquire(ctx context.Context, t *taskstore.Task) ([]string, error) {
	if s.crashed.Load() {
		return nil, errCrashed
	}
	return s.TaskStore.(taskstore.Limiter).Acquire(ctx, t)
}

func (s crashableStore) Encrypts() bool {
	store, ok := s.TaskStore.(taskstore.Encrypter)
	return ok && store.Encrypts()
}

func (s crashableStore) Renew(ctx context.Context, n taskstore.Node, lease time.Duration) error {
	if s.crashed.Load() {
		return errCrashed
	}
	return s.TaskStore.Renew(ctx, n, lease)
}
