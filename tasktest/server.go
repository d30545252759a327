package tasktest

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	// The fake clock moves only when every goroutine is blocked, so a sleep of an instant waits
	// for all the work that is under way.
	instant = time.Millisecond
	// maxWait is how long a test waits for anything: a day more than a task's default maximum age.
	maxWait = 8 * 24 * time.Hour
	// defaultLease is long because renewing it is what an idle node spends real time on.
	defaultLease = 10 * time.Minute
)

// A Server is the server under test. It has one node at a time, and one store for them
// all. Its methods, and those of its calls, are for the test's own goroutine, and fail the
// test if they cannot do their work.
type Server struct {
	// Header is sent with each request of later calls.
	Header http.Header

	t     *testing.T
	path  path
	store *store
	web   *http.Transport

	// From Start.
	service string
	opts    taskserver.Options
	build   func(*taskserver.Runtime) http.Handler

	workers sync.WaitGroup

	mu        sync.Mutex
	changed   chan struct{} // closed and replaced when anything below changes
	node      *node
	moving    bool                       // a node is being replaced
	tasks     map[string]*taskstore.Task // each as it was last written
	calls     []*Call
	points    []point        // those that the test has come to
	seen      map[string]int // how often it has come to a point of each name
	nameError string         // the first error about a step or wait whose name repeats
}

// Run runs a test on a new server, whose calls come from a client with the tasks extension.
func Run(t *testing.T, test func(t *testing.T, s *Server)) {
	t.Helper()
	run(t, path{client: extension}, test)
}

func run(t *testing.T, p path, test func(*testing.T, *Server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &Server{
			Header: http.Header{}, t: t, path: p,
			changed: make(chan struct{}), tasks: map[string]*taskstore.Task{}, seen: map[string]int{},
		}
		s.store = newStore(s.written)
		s.web = &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return s.current().listener.Dial(ctx, network, address)
		}}
		t.Cleanup(s.close)
		test(t, s)
	})
}

// Start starts the first node. As each node starts, build adds tools and middleware to its
// runtime, and returns a handler that serves [taskserver.Runtime.Handler] at /mcp. So what
// build makes is lost in a crash, and what the test made before is not. opts may be nil.
//
// Two defaults differ: the log goes to the test's, and Options.Lease is 10 minutes.
func (s *Server) Start(service string, opts *taskserver.Options, build func(*taskserver.Runtime) http.Handler) {
	s.t.Helper()
	if s.build != nil {
		s.t.Fatal("tasktest: Start was called twice")
	}
	s.service, s.opts, s.build = service, *cmp.Or(opts, new(taskserver.Options)), build
	s.opts.Lease = cmp.Or(s.opts.Lease, defaultLease)
	if s.path.queued {
		s.opts.MaxRunning = min(cmp.Or(s.opts.MaxRunning, queuedSlots), queuedSlots)
	}
	if err := s.startNode(); err != nil {
		s.t.Fatal(err)
	}
}

// Advance moves the fake clock on by d, and returns once the server has done all that fell due.
func (s *Server) Advance(d time.Duration) {
	s.t.Helper()
	time.Sleep(d)
	s.settle()
}

// Crash kills the node and starts another, which recovers its tasks at once.
//
// Go cannot kill a goroutine. The dead node writes nothing more and its clients are cut off,
// but its handlers see their contexts end, and run their deferred calls.
func (s *Server) Crash() {
	s.t.Helper()
	s.moveNow(crash)
}

// Restart shuts the node down, giving its tools no time to finish, and starts another.
func (s *Server) Restart() {
	s.t.Helper()
	s.moveNow(shutdown)
}

func (s *Server) moveNow(how move) {
	s.t.Helper()
	if !s.path.client.tasks {
		s.t.Skip("a client without tasks cannot follow its call to another node")
	}
	s.settle()
	s.update(func() { s.moving = true })
	s.replace(s.current(), how)
	s.settle()
}

// Runtime returns the present node's runtime, for methods such as As and Signal. A crash or a
// restart replaces it.
func (s *Server) Runtime() *taskserver.Runtime {
	s.t.Helper()
	s.settle()
	return s.current().tasks
}

// Store returns the store, for [taskserver.Outside].
func (s *Server) Store() taskstore.TaskStore { return s.store }

// HTTPClient returns an HTTP client for the server's other routes. It reaches the present node,
// whichever host an http:// URL names.
func (s *Server) HTTPClient() *http.Client { return &http.Client{Transport: testTransport{s}} }

// A testTransport ends each request with the test. A response that a failing test left open would
// otherwise keep a goroutine waiting, for which synctest panics.
type testTransport struct{ s *Server }

func (t testTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	t.s.t.Cleanup(cancel)
	return t.s.web.RoundTrip(req.WithContext(ctx))
}

func (s *Server) current() *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.node
}

// update calls change with s.mu held, and wakes all that wait for a change.
func (s *Server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// nextChange returns a channel that is closed at the next change.
func (s *Server) nextChange() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

// await lets time pass until the server is idle and ready is true, and reports whether that
// happened within maxWait. It calls ready with s.mu held.
func (s *Server) await(ready func() bool) bool {
	for timeout := time.After(maxWait); ; {
		time.Sleep(instant)
		s.mu.Lock()
		done, changed := !s.moving && ready(), s.changed
		s.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		}
	}
}

// settle waits until the server is idle, and no node is being replaced.
func (s *Server) settle() {
	s.t.Helper()
	if s.current() == nil {
		s.t.Fatal("tasktest: call Start first")
	}
	if !s.await(func() bool { return true }) {
		s.t.Fatal("tasktest: the node never finished shutting down")
	}
}

// written is told of each write to the store.
func (s *Server) written(t *taskstore.Task, call []byte) {
	s.update(func() {
		if known := s.tasks[t.ID]; known == nil || t.Supersedes(known) {
			s.tasks[t.ID] = t
		}
		for _, c := range s.calls {
			if c.isStoredAs(call) {
				c.taskID = t.ID
			}
		}
	})
}

func (s *Server) close() {
	if s.current() == nil {
		return
	}
	s.await(func() bool { return true }) // a move may be under way
	var calls []*Call
	s.update(func() { s.moving, calls = true, s.calls }) // so that no other begins
	for _, c := range calls {
		c.hangUp()
	}
	s.current().kill()
	s.web.CloseIdleConnections()
	s.workers.Wait()
	time.Sleep(maxWait) // for handlers that ignore their contexts
	if s.nameError != "" {
		s.t.Errorf("tasktest: the tool repeats a name: %s", s.nameError)
	}
}
