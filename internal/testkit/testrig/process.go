package testrig

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// TestServer returns the path of internal/testserver, built once per test binary.
// The package's TestMain must call testenv.Main.
func TestServer(t testing.TB) string {
	return testenv.Build(t, "github.com/mcptasks/mcptasks/internal/testserver")
}

// A Process is a running internal/testserver. It is killed when its test ends.
type Process struct {
	URL string
	cmd *exec.Cmd
}

// StartServer starts one on a free port, unless flags has -addr, and returns once
// it is listening.
func StartServer(t testing.TB, flags ...string) *Process {
	t.Helper()
	return StartProgram(t, TestServer(t), flags...)
}

// StartProgram is StartServer for another build of internal/testserver, such as an older release's.
func StartProgram(t testing.TB, program string, flags ...string) *Process {
	t.Helper()
	cmd := exec.Command(program, append([]string{"-addr", "127.0.0.1:0"}, flags...)...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	p := &Process{cmd: cmd}
	t.Cleanup(p.Kill)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("testserver did not start: %v", err)
	}
	p.URL = strings.TrimSpace(line)
	return p
}

// As returns a client of the process with the given bearer token.
func (p *Process) As(token string) Client { return Client{URL: p.URL, Token: token} }

// Signal sends the process a signal.
func (p *Process) Signal(s os.Signal) error { return p.cmd.Process.Signal(s) }

// Wait waits for the process to exit.
func (p *Process) Wait() error { return p.cmd.Wait() }

// Kill ends the process at once, if it is still there, and waits for that.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
