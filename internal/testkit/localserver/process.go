package localserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
)

var errPortTaken = errors.New("the port is taken")

// A process is one run of a server.
type process struct {
	cmd        *exec.Cmd
	killSignal os.Signal
	// exited is closed once every process that shares the output has gone.
	exited chan struct{}
}

// startProcess runs cmd and waits until its output contains ready.
func startProcess(ctx context.Context, cmd *exec.Cmd, ready string, kill os.Signal) (*process, error) {
	output := &outputWatcher{marker: []byte(ready), seen: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = output, output
	dieWithParent(cmd, kill)

	p := &process{cmd: cmd, killSignal: kill, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.exited)
		// Linux sends the parent-death signal when the thread that started the process ends,
		// so that thread must last as long as the server.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // servers end by being killed
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}

	select {
	case <-output.seen:
		return p, nil
	case <-p.exited:
		if strings.Contains(output.String(), "already in use") {
			return nil, fmt.Errorf("%w:\n%s", errPortTaken, output)
		}
		return nil, fmt.Errorf("%s:\n%s", cmd.ProcessState, output)
	case <-ctx.Done():
		p.kill()
		return nil, fmt.Errorf("%w:\n%s", ctx.Err(), output)
	}
}

func (p *process) kill() {
	if err := p.cmd.Process.Signal(p.killSignal); err != nil {
		_ = p.cmd.Process.Kill() // Windows has no other signal
	}
	<-p.exited
}

// An outputWatcher keeps a server's output until a marker appears in it, and
// discards the rest.
type outputWatcher struct {
	marker []byte
	seen   chan struct{}

	mu    sync.Mutex
	text  []byte
	found bool
}

func (w *outputWatcher) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.found {
		w.text = append(w.text, p...)
		if w.found = bytes.Contains(w.text, w.marker); w.found {
			close(w.seen)
		}
	}
	return len(p), nil
}

func (w *outputWatcher) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(w.text)
}
