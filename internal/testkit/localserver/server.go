// Package localserver runs throwaway servers on loopback from installed
// programs, and a TCP proxy that injects network faults. Tests, examples and
// benchmarks share it.
//
// A server keeps its program's default durability. On Linux it dies with the
// process that started it; elsewhere only [Server.Stop] ends it.
package localserver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"time"
)

const (
	host = "127.0.0.1"

	// Ports lie below the ephemeral range, so that no outgoing connection takes
	// one while its server is down. Redis Cluster also binds its port + 10000.
	firstPort, portCount = 12000, 10000

	startAttempts = 10
	startTimeout  = 2 * time.Minute
)

// A Server is a running program with its own port and temporary directory.
// It is safe for concurrent use.
type Server struct {
	// URL is what a client connects to.
	URL string
	// Addr is the host and port in URL.
	Addr string

	recipe recipe
	dir    *workDir
	port   int

	mu      sync.Mutex
	process *process // nil while down
	stopped bool
}

// A recipe says how to run one kind of server.
type recipe struct {
	name    string
	program string // path
	parent  string // where its directory is made; by default in the system's temporary one
	// prepare, if set, fills the directory once, before the first start.
	prepare func(dir *workDir) error
	// args returns the command line, and may write the files that it names.
	args func(dir *workDir, port int) ([]string, error)
	url  func(addr string) string
	// ready is what the server logs once it serves. Unlike a successful dial,
	// it proves that this process, and no other, holds the port.
	ready string
	// kill ends the server and its children at once, with nothing flushed.
	kill os.Signal
}

func start(ctx context.Context, r recipe) (*Server, error) {
	dir, err := newWorkDir(r.parent, r.name)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", r.name, err)
	}
	s := &Server{recipe: r, dir: dir}
	if err := s.firstLaunch(ctx); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting %s: %w", r.name, err)
	}
	s.Addr = net.JoinHostPort(host, strconv.Itoa(s.port))
	s.URL = r.url(s.Addr)
	return s, nil
}

func (s *Server) firstLaunch(ctx context.Context) (err error) {
	if s.recipe.prepare != nil {
		if err := s.recipe.prepare(s.dir); err != nil {
			return err
		}
	}
	for range startAttempts {
		s.port = pickPort()
		if err = s.launch(ctx); !errors.Is(err, errPortTaken) {
			break
		}
	}
	return err
}

// pickPort is a variable so that a test can offer a port that is taken.
var pickPort = func() int { return firstPort + rand.IntN(portCount) }

func (s *Server) launch(ctx context.Context) error {
	args, err := s.recipe.args(s.dir, s.port)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	s.process, err = startProcess(ctx, s.dir.command(s.recipe.program, args...), s.recipe.ready, s.recipe.kill)
	return err
}

// Crash kills the server without letting it flush or shut down, and keeps its
// data. It returns once the server has gone.
func (s *Server) Crash() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.crash()
}

func (s *Server) crash() {
	if s.process != nil {
		s.process.kill()
		s.process = nil
	}
}

// Restart starts the server again on the same port with the same data, after
// crashing it if it is up. It returns once the server serves.
func (s *Server) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return fmt.Errorf("restarting %s: Stop has deleted its data; use Crash to keep it", s.recipe.name)
	}
	s.crash()
	if err := s.launch(ctx); err != nil {
		return fmt.Errorf("restarting %s: %w", s.recipe.name, err)
	}
	return nil
}

// Stop ends the server and deletes its data. It may be called more than once.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.crash()
	s.stopped = true
	s.dir.remove()
}
