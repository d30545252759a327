// Package fleet runs copies of the current program as nodes on loopback, behind
// a round-robin proxy. A copy learns that it is a node from [Name], and serves on
// the listener from [Listen].
package fleet

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
)

const nameVariable = "MCPTASKS_FLEET_NODE"

// Name returns this process's name if it is a node, and otherwise "".
func Name() string { return os.Getenv(nameVariable) }

// Listen puts this node into the rotation. From then on the process exits when
// the one that started it has gone.
func Listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	_, err = fmt.Println(listener.Addr())
	return listener, err
}

// A Node is one process.
type Node struct {
	Name string

	addr   string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Signal sends the node a signal.
func (n *Node) Signal(s os.Signal) error { return n.cmd.Process.Signal(s) }

// Wait waits for the node to exit, and returns its exit code: -1 after a signal.
func (n *Node) Wait() int {
	<-n.exited
	return n.cmd.ProcessState.ExitCode()
}

// Kill ends the node at once, and waits for that.
func (n *Node) Kill() {
	_ = n.Signal(os.Kill) // fails only if it has gone already
	n.Wait()
}

// Gone reports whether the node has exited.
func (n *Node) Gone() bool {
	select {
	case <-n.exited:
		return true
	default:
		return false
	}
}

// PlaceHeader holds a number that chooses a node. Requests with the same number go to the same
// node while it lives, as those of one session must.
const PlaceHeader = "Fleet-Place"

// A Fleet has a fixed number of places for nodes. As an [http.Handler] it passes
// each request to the next node that has not exited, and never repeats one.
type Fleet struct {
	http.Handler

	places    []atomic.Pointer[Node]
	turn      atomic.Uint64
	transport *http.Transport
}

// New returns a fleet whose places are empty.
func New(size int) *Fleet {
	f := &Fleet{places: make([]atomic.Pointer[Node], size), transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	f.Handler = &httputil.ReverseProxy{Rewrite: f.route, Transport: f.transport, ErrorLog: log.New(io.Discard, "", 0), BufferPool: newBuffers()}
	return f
}

// route leaves the request without a host if no node is up, which gives a 502.
func (f *Fleet) route(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host = "http", ""
	first, err := strconv.ParseUint(r.In.Header.Get(PlaceHeader), 10, 32)
	for i := range uint64(len(f.places)) {
		turn := first + i
		if err != nil {
			turn = f.turn.Add(1)
		}
		if n := f.places[turn%uint64(len(f.places))].Load(); n != nil && !n.Gone() {
			r.Out.URL.Host = n.addr
			return
		}
	}
}

// Node returns the latest node in a place.
func (f *Fleet) Node(place int) *Node { return f.places[place].Load() }

// Start starts a node in a place that is empty or whose node has exited, and
// returns once it listens. env is added to its environment.
func (f *Fleet) Start(place int, name string, stderr io.Writer, env ...string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(program)
	cmd.Env, cmd.Stderr = append(append(os.Environ(), env...), nameVariable+"="+name), stderr
	ownGroup(cmd)
	_, inErr := cmd.StdinPipe() // open for as long as both processes live
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return fmt.Errorf("%s ended before it listened: %w", name, errors.Join(err, cmd.Wait()))
	}
	n := &Node{Name: name, addr: strings.TrimSpace(addr), cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(n.exited)
		_ = cmd.Wait() // Node.Wait gives the exit code
	}()
	f.places[place].Store(n)
	return nil
}

// Stop kills every node.
func (f *Fleet) Stop() {
	for place := range f.places {
		if n := f.Node(place); n != nil {
			n.Kill()
		}
	}
	f.transport.CloseIdleConnections()
}

// buffers spares the proxy an allocation of 32 KiB for each reply.
type buffers chan []byte

func newBuffers() buffers { return make(buffers, 1024) }

func (b buffers) Get() []byte {
	select {
	case buffer := <-b:
		return buffer
	default:
		return make([]byte, 4<<10)
	}
}

func (b buffers) Put(buffer []byte) {
	select {
	case b <- buffer:
	default:
	}
}
