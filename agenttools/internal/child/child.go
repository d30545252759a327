// Package child runs a program on pipes, and ends it with everything it started.
package child

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"
	"unicode"
)

// tailSize is how much of the end of standard error is kept.
const tailSize = 2048

// A Process is a running program.
type Process struct {
	Stdin, Stdout *os.File
	PID           int

	stderr  tail
	stop    func()
	done    chan struct{}
	exitErr error
}

// Start starts cmd. grace is how long it gets at each step of [Process.Stop].
func Start(cmd *exec.Cmd, grace time.Duration) (*Process, error) {
	if cmd.Stdin != nil || cmd.Stdout != nil {
		return nil, errors.New("the command's Stdin and Stdout carry the protocol, so leave them nil")
	}
	// Not cmd.StdoutPipe: that closes when the program exits, even if its last reply is unread.
	childIn, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childIn.Close()
	stdout, childOut, err := os.Pipe()
	if err != nil {
		stdin.Close()
		return nil, err
	}
	defer childOut.Close()

	stopping := make(chan struct{})
	p := &Process{Stdin: stdin, Stdout: stdout, done: make(chan struct{}), stop: sync.OnceFunc(func() { close(stopping) })}
	p.stderr.live = cmd.Stderr
	cmd.Stdin, cmd.Stdout, cmd.Stderr = childIn, childOut, &p.stderr
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = time.Second // a descendant may hold standard error open
	}
	started := make(chan error)
	go func() {
		// Linux takes the end of the thread that started a program for the end of its parent.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		processes, err := startTree(cmd)
		if err != nil {
			started <- err
			return
		}
		p.PID = cmd.Process.Pid
		close(started)
		p.supervise(cmd, processes, stopping, grace)
	}()
	if err := <-started; err != nil {
		stdin.Close()
		stdout.Close()
		return nil, err
	}
	return p, nil
}

// supervise waits until the program exits or is told to stop, and then ends all its processes.
func (p *Process) supervise(cmd *exec.Cmd, processes *tree, stopping <-chan struct{}, grace time.Duration) {
	defer close(p.done)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
			p.exitErr = err
		}
	}()
	select {
	case <-exited:
	case <-stopping:
		processes.findGroups()
	}
	p.Stdin.Close()
	select {
	case <-exited:
	case <-time.After(grace):
	}
	processes.end(grace)
	<-exited
}

// Stop closes the program's input, then asks its whole tree to end, then kills
// it. It returns when the program has been reaped.
func (p *Process) Stop() {
	p.stop()
	<-p.done
	p.Stdout.Close()
}

// Done is closed when the program and its descendants have ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err returns the error of [exec.Cmd.Wait], or nil until the program is done.
func (p *Process) Err() error {
	select {
	case <-p.done:
		return p.exitErr
	default:
		return nil
	}
}

// Stderr returns the end of standard error, without terminal controls.
func (p *Process) Stderr() string {
	p.stderr.mu.Lock()
	defer p.stderr.mu.Unlock()
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, string(p.stderr.kept)))
}

// A tail keeps the last tailSize bytes written to it, and copies everything to live, if set.
type tail struct {
	live io.Writer
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(0, len(t.kept)-tailSize):]
	t.mu.Unlock()
	if t.live != nil {
		_, _ = t.live.Write(data) // a broken log must not break the server's pipe
	}
	return len(data), nil
}
