package tasktest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/pipenet"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const mcpPath = "/mcp"

// A node stands for one process of the server, from its start to its crash or shutdown.
type node struct {
	server   *Server
	tasks    *taskserver.Runtime
	listener *pipenet.Listener
	http     *http.Server
	blocker  *blocker // only on a queued path

	dead     atomic.Bool
	stopping context.Context // ends when its shutdown begins
	stop     context.CancelFunc
}

func (s *Server) startNode() error {
	n := &node{server: s, listener: pipenet.Listen()}
	n.stopping, n.stop = context.WithCancel(context.Background())
	opts := s.opts
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.NewTextHandler(nodeLog{n}, nil))
	}
	n.tasks = taskserver.New(s.service, nodeStore{s.store, n}, &opts)
	n.http = &http.Server{Handler: withUser(s.build(n.tasks))}
	if s.path.queued {
		n.blocker = newBlocker(n.tasks, opts.MaxRunning)
	}
	if err := n.tasks.Start(context.Background()); err != nil {
		return fmt.Errorf("tasktest: starting a node: %w", err)
	}
	s.workers.Go(func() { _ = n.http.Serve(n.listener) }) // it ends only when it is closed
	s.update(func() { s.node = n })
	return nil
}

// withUser gives a request the user that its bearer token names. The host's own
// authentication, if it has any, runs afterwards and may replace that user.
func withUser(host http.Handler) http.Handler {
	known := auth.RequireBearerToken(func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		return &auth.TokenInfo{UserID: token, Expiration: time.Now().Add(maxWait)}, nil
	}, nil)(host)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == mcpPath && strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ") {
			known.ServeHTTP(w, r)
		} else {
			host.ServeHTTP(w, r)
		}
	})
}

// replace takes a node away and starts the next. The caller has set s.moving.
func (s *Server) replace(n *node, how move) {
	defer s.update(func() { s.moving = false })
	if how == crash {
		n.kill()
		s.recoverTasks()
	} else {
		if err := n.shutDown(); err != nil {
			s.t.Errorf("tasktest: shutting down: %v", err)
		}
		time.Sleep(instant) // its last replies go out
		n.hangUp()
	}
	if err := s.startNode(); err != nil {
		s.t.Error(err)
	}
}

// recoverTasks recovers the crashed node's tasks at once. The next node would first wait for
// the lease to run out, and so a crash would move the test's clock.
func (s *Server) recoverTasks() {
	var held []*taskstore.Task
	s.update(func() {
		for _, t := range s.tasks {
			if t.Node != "" && !t.Finished() {
				held = append(held, t)
			}
		}
	})
	for _, t := range held {
		_, err := s.store.Update(context.Background(), taskstore.Everything(), t.ID, taskstore.Recover{From: t.Holder()})
		if err != nil && !taskstore.Refused(err) { // the host may have deleted it
			s.t.Errorf("tasktest: recovering task %s: %v", t.ID, err)
		}
	}
}

func (n *node) shutDown() error {
	n.stop()
	return n.tasks.Shutdown(n.stopping)
}

func (n *node) hangUp() {
	_ = n.listener.Close() // pipes close without error
	_ = n.http.Close()
}

func (n *node) kill() {
	n.dead.Store(true)
	n.hangUp()
	n.server.workers.Go(func() { _ = n.shutDown() }) // it fails, since the node cannot write
}

// A nodeLog copies a node's log to the test's, leaving out what it says of the blocker's tool,
// and all that it says after its crash.
type nodeLog struct{ n *node }

func (l nodeLog) Write(record []byte) (int, error) {
	if l.n.dead.Load() || bytes.Contains(record, []byte(blockerTool)) {
		return len(record), nil
	}
	l.n.server.checkNames(string(record))
	return l.n.server.t.Output().Write(record)
}

// repeatedName matches the errors for a second step or wait of one name.
var repeatedName = regexp.MustCompile(`(step|this call) .*: give each (step|wait) its own name`)

// checkNames looks for a repeated name in what the server has said. That is an error on
// every path alike, so no comparison would show it.
func (s *Server) checkNames(text string) {
	if found := repeatedName.FindString(text); found != "" {
		s.update(func() {
			if s.nameError == "" {
				s.nameError = strings.ReplaceAll(found, `\"`, `"`) // as the log quotes it
			}
		})
	}
}

// queuedSlots is how many slots a node has on a queued path, where all must be taken.
const queuedSlots = 8

// A blocker makes a test's call wait for a slot. It fills all of a node's slots with calls of
// its own tool, which is on a separate server so that the test's clients never list it.
type blocker struct {
	tasks  *taskserver.Runtime
	server *mcp.Server
	slots  int
}

const blockerTool = "tasktest_busy"

func newBlocker(tasks *taskserver.Runtime, slots int) *blocker {
	server := mcp.NewServer(&mcp.Implementation{Name: "tasktest"}, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: blockerTool}, func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		<-ctx.Done()
		return nil, nil, ctx.Err()
	}, nil)
	return &blocker{tasks, server, slots}
}

// block holds the slots until free is called.
func (b *blocker) block() (free func(), _ error) {
	ctx, cancel := context.WithCancel(context.Background())
	near, far := mcp.NewInMemoryTransports()
	_, err := b.tasks.Connect(ctx, b.server, far)
	var session *mcp.ClientSession
	if err == nil {
		session, err = mcp.NewClient(&mcp.Implementation{Name: "tasktest"}, nil).Connect(ctx, near, nil)
	}
	if err != nil {
		cancel()
		return nil, fmt.Errorf("tasktest: taking the node's slots: %w", err)
	}
	for range b.slots {
		go session.CallTool(ctx, &mcp.CallToolParams{Name: blockerTool}) //nolint:errcheck // it ends by being cancelled
	}
	time.Sleep(instant)
	return func() {
		cancel()
		time.Sleep(instant) // the server hears of it
		_ = session.Close() // pipes close without error
	}, nil
}
