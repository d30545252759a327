//go:build unix

package agenttools_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

func init() {
	detach = func(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
}

// awaitGone counts an orphan that init has yet to reap as gone.
func awaitGone(t *testing.T, ctx context.Context, pid int) {
	t.Helper()
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ") {
			return
		}
	}
	_ = syscall.Kill(pid, syscall.SIGKILL)
	t.Errorf("process %d is still running", pid)
}

func serverPID(t *testing.T, ctx context.Context, c *agenttools.Collection) int {
	t.Helper()
	pid, err := strconv.Atoi(text(t, ctx, c, "pid", ""))
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

func TestChildEnvironment(t *testing.T) {
	t.Setenv("SECRET", "s")
	own := func(env ...string) func() *exec.Cmd {
		return func() *exec.Cmd {
			cmd := exec.Command(os.Args[0], childFlag, "server")
			cmd.Env = env
			return cmd
		}
	}
	path := os.Getenv("PATH")
	for _, c := range []struct {
		command           agenttools.Command
		secret, path, own string
	}{
		{agenttools.Command{Path: os.Args[0], Args: []string{childFlag, "server"}, Env: map[string]string{"OWN": "o"}}, "", path, "o"},
		{agenttools.Command{Cmd: own(), InheritEnv: true, Env: map[string]string{"PATH": "p"}}, "s", "p", ""},
		{agenttools.Command{Cmd: own()}, "", path, ""},
		{agenttools.Command{Cmd: own("OWN=o")}, "", "", "o"},
	} {
		collection := open(t, &c.command, nil)
		for name, want := range map[string]string{"SECRET": c.secret, "PATH": c.path, "OWN": c.own} {
			equal(t, text(t, t.Context(), collection, "env", `{"Name":"`+name+`"}`), "="+want)
		}
	}
}

func TestChildCanBeWatchedAndIsRestarted(t *testing.T) {
	ctx := begin(t)
	log, logWriter, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	defer logWriter.Close()
	command := childCommand("server")
	command.Stderr = logWriter
	c := open(t, command, nil)
	equal(t, c.PID(), 0)
	failsWith(t, c.Wait(ctx), "call Connect first")

	first := serverPID(t, ctx, c)
	equal(t, c.PID(), first)
	line, _ := bufio.NewReader(log).ReadString('\n')
	equal(t, line, "listening\n")

	_, err = list(t, ctx, c).Call(ctx, "die", nil)
	failsWith(t, err, `MCP server "test"`, "exit status 4", "out of memory")
	if exit, ok := errors.AsType[*exec.ExitError](c.Wait(ctx)); !ok || exit.ExitCode() != 4 {
		t.Errorf("Wait gave %v, want exit status 4", c.Wait(ctx))
	}
	if second := serverPID(t, ctx, c); second == first || second != c.PID() {
		t.Errorf("the processes are %d then %d, and PID gives %d", first, second, c.PID())
	}
}

func TestCloseEndsTheProcessTree(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"launcher", "detaching launcher"} {
		t.Run(part, func(t *testing.T) {
			if part != "launcher" && runtime.GOOS != "linux" {
				t.Skip("only Linux shows which groups descend from a process")
			}
			ctx := begin(t)
			c := open(t, childCommand(part), nil)
			server := serverPID(t, ctx, c)
			if server == c.PID() {
				t.Fatal("the launcher is the server")
			}
			c.Close()
			equal(t, syscall.Kill(c.PID(), 0), error(syscall.ESRCH))
			awaitGone(t, ctx, server)
		})
	}
}

func TestCloseEndsACallThatTheChildDoesNotRead(t *testing.T) {
	ctx := begin(t)
	log, logWriter := io.Pipe()
	defer log.Close()
	command := childCommand("stalling")
	command.Stderr = logWriter
	c := open(t, command, nil)
	tools := list(t, ctx, c)
	done := inBackground(func() (*mcp.CallToolResult, error) {
		return tools.Call(ctx, "echo", fmt.Appendf(nil, `{"more than a pipe holds":%q}`, strings.Repeat("x", 1<<20)))
	})
	line, _ := bufio.NewReader(log).ReadString('\n')
	equal(t, line, "stalling\n")
	c.Close()
	equal(t, errors.Is(clientrig.Receive(t, done), agenttools.ErrClosed), true)
}

func TestSilentChildIsReaped(t *testing.T) {
	// silent returns a child that never answers, and calls starting just before it starts.
	silent := func(t *testing.T, starting func()) (_ *agenttools.Command, wantReaped func()) {
		cmd := exec.Command(os.Args[0], childFlag, "silent")
		return &agenttools.Command{StopTimeout: 10 * time.Millisecond, Cmd: func() *exec.Cmd { starting(); return cmd }}, func() {
			if cmd.ProcessState == nil {
				t.Error("the child was not reaped")
			}
		}
	}
	t.Parallel()
	t.Run("at the ConnectTimeout", func(t *testing.T) {
		ctx := begin(t)
		command, wantReaped := silent(t, func() {})
		failsWith(t, open(t, command, &agenttools.Options{ConnectTimeout: 50 * time.Millisecond}).Connect(ctx), `MCP server "test"`, "ConnectTimeout of 50ms")
		wantReaped()
	})
	t.Run("when the caller gives up", func(t *testing.T) {
		ctx, giveUp := context.WithCancel(begin(t))
		defer giveUp()
		command, wantReaped := silent(t, giveUp)
		c := open(t, command, &agenttools.Options{ConnectTimeout: 2 * testrig.Patience})
		equal(t, c.Connect(ctx), context.Canceled)
		c.Close()
		wantReaped()
	})
}

func TestChildFailuresSayWhatToCheck(t *testing.T) {
	ctx := begin(t)
	failing := childCommand("failing")
	failing.StopTimeout = testrig.Patience
	err := open(t, failing, nil).Connect(ctx)
	failsWith(t, err, `MCP server "test"`, "exit status 3", "TOKEN is not set", "environment variables")
	if message := err.Error(); len(message) > 3000 || strings.Contains(message, "\x1b") {
		t.Errorf("the message has too much of standard error, or an escape: %q", message)
	}
	failsWith(t, open(t, &agenttools.Command{Path: "no-such-program -y x"}, nil).Connect(ctx), "no-such-program", "is installed")
	failsWith(t, open(t, &agenttools.Command{}, nil).Connect(ctx), "Command.Path")
}

func TestPerCallLeavesNoChild(t *testing.T) {
	ctx := begin(t)
	c := open(t, childCommand("server"), &agenttools.Options{PerCall: true})
	first, second := serverPID(t, ctx, c), serverPID(t, ctx, c)
	if first == second {
		t.Error("two calls shared a process")
	}
	equal(t, syscall.Kill(first, 0), error(syscall.ESRCH))
	equal(t, syscall.Kill(second, 0), error(syscall.ESRCH))
}

func TestTaskOutlivesItsChild(t *testing.T) {
	program := testrig.TestServer(t)
	ctx := begin(t)
	dir := t.TempDir()
	var (
		c     *agenttools.Collection
		asked atomic.Int32
	)
	c = open(t, &agenttools.Command{Path: program, Args: []string{"-stdio", "-lease", "1s", "-db", filepath.Join(dir, "tasks.db")}}, &agenttools.Options{
		Client: &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if asked.Add(1) == 1 {
				_ = syscall.Kill(c.PID(), syscall.SIGKILL)
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "yes"}}, nil
		}},
	})
	steps := filepath.Join(dir, "steps")
	equal(t, text(t, ctx, c, "steps", fmt.Sprintf(`{"file":%q,"seconds":0}`, steps)), "answer=yes")
	logged, _ := os.ReadFile(steps)
	equal(t, string(logged), "one\ntwo\n")
}

func TestOlderChildWithABannerIsStartedAgain(t *testing.T) {
	ctx := begin(t)
	var log testlog.Buffer
	c := open(t, childCommand("older"), &agenttools.Options{Logger: log.Logger()})
	equal(t, serverPID(t, ctx, c), c.PID())
	c.Close()
	contains(t, log.String(), "Weather server 1.0", "mcp_server=test")
}
