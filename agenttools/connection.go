package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

// A connection is a link from the first attempt to open it to its end. One
// goroutine owns it.
type connection struct {
	*link       // set when ready, unless err is
	err   error // why it could not be opened

	ready, broken, done chan struct{}
	stop                context.CancelFunc

	// Collection.mu guards these.
	users   int
	retired bool // takes no new users, and stops with the last
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (conn *connection) retire() {
	if conn.retired = true; conn.users == 0 {
		conn.stop()
	}
}

// A lostError is the failure of an operation whose connection was lost, where
// another can be made.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

// use runs do on the connection of the user in ctx, with a context that ends at Close.
func (c *Collection) use(ctx context.Context, do func(context.Context, *connection) error) error {
	ctx, release := c.whileOpen(ctx)
	defer release()
	return c.useBare(ctx, do)
}

// useBare leaves it to do to notice Close. It repeats do on a new connection
// only when the server cannot have run any of it.
func (c *Collection) useBare(ctx context.Context, do func(context.Context, *connection) error) error {
	a, err := c.enter(ctx)
	if err != nil {
		return err
	}
	defer c.leave(a)
	unsent, err := c.try(ctx, a, do)
	if unsent {
		_, err = c.try(ctx, a, do)
	}
	return err
}

func (c *Collection) try(ctx context.Context, a *account, do func(context.Context, *connection) error) (unsent bool, err error) {
	conn, err := c.acquire(ctx, a)
	if err != nil {
		return false, err
	}
	defer c.release(ctx, conn)
	trace := new(delivery)
	if c.http != nil {
		ctx = context.WithValue(ctx, deliveryKey{}, trace)
	}
	if err = do(ctx, conn); err == nil {
		return false, nil
	}

	if ended := c.ended(ctx); ended != nil {
		if errors.Is(err, ended) {
			return false, err
		}
		if task, ok := errors.AsType[*taskclient.Error](err); ok {
			return false, &taskclient.Error{Handle: task.Handle, Err: ended}
		}
		return false, ended
	}
	lost := conn.transport != nil && (trace.sessionLost.Load() || isClosed(conn.broken) || c.isDisconnect(err))
	if lost {
		c.mu.Lock()
		conn.retire()
		c.mu.Unlock()
	}
	switch {
	case lost && !trace.unauthorized():
		return c.http != nil && !trace.mayHaveRun.Load(), lostError{c.failure(err, conn.link, trace)}
	case trace.unauthorized():
	case isOutcome(err), errors.Is(err, taskclient.ErrUnanswered), conn.funcs != nil:
		return false, err
	case conn.transport != nil && (!trace.mayHaveRun.Load() || trace.status.Load()/100 == 2):
		return false, &ServerError{Server: c.name, Err: err} // the connection is sound, so there is nothing to check
	}
	return false, c.failure(err, conn.link, trace)
}

func (c *Collection) isDisconnect(err error) bool {
	signs := []error{mcp.ErrConnectionClosed, mcp.ErrSessionMissing}
	if c.http == nil { // on HTTP these end one request only
		signs = append(signs, io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, os.ErrClosed, syscall.EPIPE)
	}
	return slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}

// failure names the server and what to check. l may be nil.
func (c *Collection) failure(err error, l *link, trace *delivery) error {
	e := &ServerError{Server: c.name, Err: err}
	if l != nil && l.process != nil {
		select {
		case <-l.process.Done():
		case <-time.After(time.Second): // it closed its output and lives on
		}
		if exit := l.process.Err(); exit != nil {
			e.Err = fmt.Errorf("%w (%w)", err, exit)
		}
		e.Stderr = l.process.Stderr()
	}
	c.server.advise(e, int(trace.status.Load()))
	return e
}

// acquire returns a's connection, opening one if it has none that works.
// Callers that arrive meanwhile share the attempt.
func (c *Collection) acquire(ctx context.Context, a *account) (*connection, error) {
	c.mu.Lock()
	if err := c.ended(ctx); err != nil {
		c.mu.Unlock()
		return nil, err
	}
	conn := a.conn
	if conn == nil || conn.retired || isClosed(conn.broken) {
		if conn != nil && !c.opts.PerCall && a.catalog != nil {
			a.dropCatalog() // the server may have come back as another version
		}
		conn = c.dial(ctx, a)
		a.conn, conn.retired = conn, c.opts.PerCall
	}
	conn.users++
	c.mu.Unlock()

	if !isClosed(conn.ready) {
		select {
		case <-conn.ready:
		case <-ctx.Done():
		case <-c.open.Done():
		}
	}
	if isClosed(conn.ready) && conn.err == nil {
		return conn, nil
	}
	c.release(ctx, conn)
	if err := c.ended(ctx); err != nil {
		return nil, err
	}
	return nil, conn.err
}

func (c *Collection) release(ctx context.Context, conn *connection) {
	c.mu.Lock()
	conn.users--
	unwanted := conn.users == 0 && (conn.retired || !isClosed(conn.ready))
	if unwanted {
		conn.retire()
	}
	c.mu.Unlock()
	if unwanted && c.opts.PerCall {
		select {
		case <-conn.done:
		case <-ctx.Done():
		case <-c.open.Done():
		}
	}
}

// dial starts a connection's goroutine. The caller holds c.mu.
func (c *Collection) dial(ctx context.Context, a *account) *connection {
	conn := &connection{ready: make(chan struct{}), broken: make(chan struct{}), done: make(chan struct{})}
	ctx, conn.stop = c.whileOpen(context.WithoutCancel(ctx))
	c.workers.Go(func() {
		defer close(conn.done)
		defer conn.stop()
		if conn.link, conn.err = c.connect(ctx, a); conn.err != nil {
			close(conn.broken)
			close(conn.ready)
			return
		}
		c.mu.Lock()
		c.latest = conn
		c.mu.Unlock()
		close(conn.ready)
		if conn.transport == nil {
			<-ctx.Done()
			return
		}
		c.log.DebugContext(ctx, "connected")
		c.supervise(ctx, conn)
	})
	return conn
}

// supervise closes the link when ctx ends or the server goes away.
func (c *Collection) supervise(ctx context.Context, conn *connection) {
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		_ = conn.session.Wait() // calls in progress report the cause
	}()
	select {
	case <-ctx.Done():
	case <-hungUp:
		c.log.InfoContext(ctx, "the server went away; the next call reconnects")
	}
	close(conn.broken)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	if conn.process != nil {
		stopping.Go(conn.process.Stop) // meanwhile, as closing the session waits for a blocked write
	}
	_ = conn.tasks.Close() // a server that misses the goodbye times the session out
	<-hungUp
}

func (c *Collection) connect(ctx context.Context, a *account) (l *link, err error) {
	trace := new(delivery)
	timed, cancel := context.WithTimeout(context.WithValue(ctx, deliveryKey{}, trace), c.opts.ConnectTimeout)
	defer cancel()
	if l, err = c.server.open(timed, a.user); err != nil {
		return nil, c.failure(err, nil, trace)
	}
	if l.transport == nil {
		return l, nil
	}
	if l.tasks, err = taskclient.Connect(timed, c.newClient(a), l.transport, c.opts.Tasks); err == nil {
		l.session = l.tasks.ClientSession
		return l, nil
	}
	if errors.Is(timed.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within the ConnectTimeout of %v", c.opts.ConnectTimeout)
	}
	if l.process != nil {
		l.process.Stop()
	}
	return nil, c.failure(fmt.Errorf("connecting: %w", err), l, trace)
}

func (c *Collection) newClient(a *account) *mcp.Client {
	var opts mcp.ClientOptions
	if c.opts.Client != nil {
		opts = *c.opts.Client
	}
	opts.Logger = cmp.Or(opts.Logger, c.opts.Logger)
	if theirs := opts.ToolListChangedHandler; c.opts.FollowListChanges {
		opts.ToolListChangedHandler = func(ctx context.Context, req *mcp.ToolListChangedRequest) {
			c.mu.Lock()
			a.dropCatalog()
			c.mu.Unlock()
			if theirs != nil {
				theirs(ctx, req)
			}
		}
	}
	client := mcp.NewClient(cmp.Or(c.opts.Implementation, &mcp.Implementation{Name: "mcptasks-agenttools", Version: "1"}), &opts)
	if c.opts.Setup != nil {
		c.opts.Setup(client)
	}
	return client
}
