package agenttools

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools/internal/child"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
)

// A Command is a server that runs as a child process, on standard input and
// output. No shell is involved. Closing the collection ends the whole process tree.
type Command struct {
	// Path is the program, looked up in this process's PATH if it has no slash.
	Path string
	Args []string
	// Cmd, in place of Path and Args, makes the command for each start. It leaves
	// Stdin and Stdout nil. An Env that it sets replaces the minimal environment.
	Cmd func() *exec.Cmd
	// Dir is the working directory.
	Dir string
	// Env adds to a minimal environment: PATH, HOME and a few more, and no secrets.
	Env map[string]string
	// InheritEnv passes on this process's whole environment.
	InheritEnv bool
	// Stderr gets the child's standard error as it is written.
	Stderr io.Writer
	// StopTimeout is how long the child gets to exit after its input is closed,
	// and again after SIGTERM. Default 2 seconds.
	StopTimeout time.Duration
	// Tools narrows the tools, as an entry of a configuration file does.
	Tools ToolFilter
}

func (c *Command) open(string) (*backend, error) {
	if (c.Cmd == nil) == (c.Path == "") {
		return nil, errors.New("set one of Command.Path and Command.Cmd")
	}
	b := new(backend)
	b.transport = shim.TransportFunc(func(context.Context) (mcp.Transport, error) {
		if b.process != nil {
			b.process.Stop() // the first handshake failed, and another is being tried
		}
		process, err := c.start()
		if err != nil {
			return nil, startError{err}
		}
		b.process = process
		return &mcp.IOTransport{Reader: nopCloser{process.Stdout}, Writer: nopCloser{process.Stdin}}, nil
	})
	return b, nil
}

func (c *Command) start() (*child.Process, error) {
	var cmd *exec.Cmd
	if c.Cmd != nil {
		cmd = c.Cmd()
	} else {
		cmd = exec.Command(c.Path, c.Args...)
	}
	cmd.Dir = cmp.Or(c.Dir, cmd.Dir)
	if c.Stderr != nil {
		cmd.Stderr = c.Stderr
	}
	cmd.Env = c.environment(cmd.Env)
	return child.Start(cmd, cmp.Or(c.StopTimeout, 2*time.Second))
}

// nopCloser leaves the pipes to the process, which closes them in its own order.
type nopCloser struct{ io.ReadWriter }

func (nopCloser) Close() error { return nil }

// environment returns the child's environment, given the one that Cmd set, if any. Later entries
// win. It is never nil, since with nil the child would inherit everything.
func (c *Command) environment(own []string) []string {
	env := []string{}
	switch {
	case c.InheritEnv:
		env = append(env, os.Environ()...)
	case own == nil:
		for _, name := range child.BaseEnv {
			if value, ok := os.LookupEnv(name); ok {
				env = append(env, name+"="+value)
			}
		}
	}
	env = append(env, own...)
	for name, value := range c.Env {
		env = append(env, name+"="+value)
	}
	return env
}

func (c *Command) advise(e *ServerError, _ int) {
	e.advice = "check that the command runs an MCP server on stdio, and is passed the environment variables it needs"
	if errors.Is(e.Err, exec.ErrNotFound) || errors.Is(e.Err, fs.ErrNotExist) || errors.Is(e.Err, fs.ErrPermission) {
		e.advice = "check that the program is installed and executable, that its arguments are listed apart from it, and that the working directory exists"
	}
}
