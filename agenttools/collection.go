package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/retry"
)

// A Collection is the tools of one server. It connects on first use, and again
// if the server has gone away. It is safe for concurrent use.
type Collection struct {
	name   string
	server Server
	http   *HTTP // server, if it is one
	opts   Options
	log    *slog.Logger

	open    context.Context // ends at Close
	close   context.CancelCauseFunc
	workers sync.WaitGroup // connections and background calls

	mu     sync.Mutex
	users  map[string]*userState
	latest *connection
	jobs   map[jobKey]*job

	// listed maps every name that the server has listed to whether that tool has
	// ever needed approval.
	listed sync.Map
}

// New returns the collection of a server's tools, without connecting. The name
// appears in errors and in the prompt. opts may be nil. Neither server nor the
// contents of opts may change afterwards.
func New(name string, server Server, opts *Options) *Collection {
	if server == nil {
		panic("agenttools.New: nil Server")
	}
	c := &Collection{name: name, server: server, users: map[string]*userState{}, jobs: map[jobKey]*job{}}
	if opts != nil {
		c.opts = *opts
	}
	c.http, _ = server.(*HTTP)
	c.opts.ConnectTimeout = cmp.Or(c.opts.ConnectTimeout, time.Minute)
	if c.perUser() {
		c.opts.IdleTimeout = cmp.Or(c.opts.IdleTimeout, 10*time.Minute)
	}
	c.log = cmp.Or(c.opts.Logger, slog.Default()).With("mcp_server", name)
	c.open, c.close = context.WithCancelCause(context.Background())
	return c
}

// Name returns the name given to [New].
func (c *Collection) Name() string { return c.name }

// Connect connects now and checks the options against the server's tools, for
// a program that wants to fail at start-up.
func (c *Collection) Connect(ctx context.Context) error {
	if _, err := c.Tools(ctx); err != nil || c.opts.PerCall {
		return err
	}
	return c.use(ctx, func(context.Context, *connection) error { return nil })
}

// WithSession calls f with a live session, for resources, resource templates,
// prompts and the rest of the protocol. f must not close or keep the session.
// Approval and the other options for tools do not apply to it.
func (c *Collection) WithSession(ctx context.Context, f func(context.Context, *mcp.ClientSession) error) error {
	return c.use(ctx, func(ctx context.Context, conn *connection) error {
		if conn.session == nil {
			return fmt.Errorf("%w: functions have no session", errors.ErrUnsupported)
		}
		return f(ctx, conn.session)
	})
}

// PID returns the ID of the latest child process, or 0 if there has been none.
func (c *Collection) PID() int {
	if conn := c.latestConnection(); conn != nil && conn.process != nil {
		return conn.process.PID
	}
	return 0
}

// Wait waits for the latest connection to end, and with it any child process.
// If that failed, the error wraps its [*exec.ExitError].
func (c *Collection) Wait(ctx context.Context) error {
	conn := c.latestConnection()
	if conn == nil {
		return fmt.Errorf("MCP server %q has not been connected; call Connect first", c.name)
	}
	select {
	case <-conn.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if conn.process != nil && conn.process.Err() != nil {
		return &ServerError{Server: c.name, Err: conn.process.Err(), Stderr: conn.process.Stderr()}
	}
	return nil
}

func (c *Collection) latestConnection() *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest
}

// Close ends what the collection opened, and waits for its child processes.
// Calls fail with [ErrClosed] from then on, those in progress included. It must
// not be called from one of the collection's callbacks. The error is always nil.
func (c *Collection) Close() error {
	c.mu.Lock()
	c.close(ErrClosed)
	for _, u := range c.users {
		if u.idle != nil {
			u.idle.Stop()
		}
	}
	for _, j := range c.jobs {
		j.stopExpiry()
	}
	c.mu.Unlock()
	c.workers.Wait()
	return nil
}

// whileOpen returns a context that also ends when the collection is closed.
func (c *Collection) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	return retry.WhileOpen(ctx, c.open)
}

// ended says why an operation cannot go on, if it cannot.
func (c *Collection) ended(ctx context.Context) error {
	if c.open.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

func (c *Collection) perUser() bool { return c.http != nil && c.http.Credentials != nil }

// user returns whom ctx is for, or "" if everyone shares the connection.
func (c *Collection) user(ctx context.Context) (string, error) {
	if !c.perUser() {
		return "", nil
	}
	creds, err := c.http.credentials(ctx)
	if err != nil {
		return "", c.serverError(err)
	}
	return creds.User, nil
}
