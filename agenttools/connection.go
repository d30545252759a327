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

// A connection is the life of one backend, from the attempt to open it to its end.
// One goroutine owns it.
type connection struct {
	*backend       // set when ready, unless err is
	err      error // why it could not be opened

	ready  chan struct{} // closed when the attempt to open it is over
	broken chan struct{} // closed when it can no longer be used
	done   chan struct{} // closed when it has been cleaned up
	stop   context.CancelFunc

	// Collection.mu guards these.
	active  int  // operations in progress
	retired bool // it takes no new operation, and stops when the last ends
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
	if conn.retired = true; conn.active == 0 {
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
	return c.usePastClose(ctx, do)
}

// usePastClose is use, except that the context does not end at Close. That is cheaper, and
// enough for a request on the collection's own session, since Close ends that session.
func (c *Collection) usePastClose(ctx context.Context, do func(context.Context, *connection) error) error {
	u, err := c.enter(ctx)
	if err != nil {
		return err
	}
	defer c.leave(u)
	conn, err := c.acquire(ctx, u)
	if err != nil {
		return err
	}
	defer c.release(ctx, conn)
	trace := new(httpTrace)
	if c.http != nil {
		ctx = context.WithValue(ctx, httpTraceKey{}, trace)
	}
	if err := do(ctx, conn); err != nil {
		return c.explain(ctx, err, conn, trace)
	}
	return nil
}

// explain returns the error to report for an operation that failed with err. If the
// connection was lost, it also sees to it that the next operation gets a new one.
func (c *Collection) explain(ctx context.Context, err error, conn *connection, trace *httpTrace) error {
	if ended := c.ended(ctx); ended != nil {
		if errors.Is(err, ended) {
			return err
		}
		if task, ok := errors.AsType[*taskclient.Error](err); ok {
			return &taskclient.Error{Handle: task.Handle, Err: ended}
		}
		return ended
	}
	lost := conn.transport != nil && (isClosed(conn.broken) || c.isDisconnect(err))
	if lost {
		c.mu.Lock()
		conn.retire()
		c.mu.Unlock()
	}
	switch {
	case trace.unauthorized(): // reported below, even if the server sent a JSON-RPC error too
	case lost:
		return lostError{c.failure(err, conn.backend, trace)}
	case isOutcome(err), errors.Is(err, taskclient.ErrUnanswered), conn.funcs != nil:
		return err
	case conn.transport != nil && (!trace.sent.Load() || trace.status.Load()/100 == 2):
		return c.serverError(err) // the connection works, so there is no advice to give
	}
	return c.failure(err, conn.backend, trace)
}

func (c *Collection) isDisconnect(err error) bool {
	signs := []error{mcp.ErrConnectionClosed, mcp.ErrSessionMissing}
	if c.http == nil { // on HTTP these end one request only
		signs = append(signs, io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, os.ErrClosed, syscall.EPIPE)
	}
	return slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}

// failure names the server and what to check. b may be nil.
func (c *Collection) failure(err error, b *backend, trace *httpTrace) error {
	e := c.serverError(err)
	if b != nil && b.process != nil {
		select {
		case <-b.process.Done():
		case <-time.After(time.Second): // it closed its output and is still running
		}
		if exit := b.process.Err(); exit != nil {
			e.Err = fmt.Errorf("%w (%w)", err, exit)
		}
		if e.Stderr = b.process.Stderr(); b.session != nil {
			return e // it has been working, so the command is not at fault
		}
	}
	c.server.advise(e, int(trace.status.Load()))
	return e
}

// acquire returns u's connection, opening one if it has none that works.
// Callers that arrive meanwhile share the attempt.
func (c *Collection) acquire(ctx context.Context, u *userState) (*connection, error) {
	c.mu.Lock()
	if err := c.ended(ctx); err != nil {
		c.mu.Unlock()
		return nil, err
	}
	conn := u.conn
	if conn == nil || conn.retired || isClosed(conn.broken) {
		if conn != nil && !c.opts.PerCall && u.catalog != nil {
			u.dropCatalog() // the server may have come back as another version
		}
		conn = c.startConnection(ctx, u)
		u.conn, conn.retired = conn, c.opts.PerCall
	}
	conn.active++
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

// release ends an operation on conn. With Options.PerCall it waits for the connection to close.
func (c *Collection) release(ctx context.Context, conn *connection) {
	c.mu.Lock()
	conn.active--
	unwanted := conn.active == 0 && (conn.retired || !isClosed(conn.ready))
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

// startConnection starts a connection's goroutine. The caller holds c.mu.
func (c *Collection) startConnection(ctx context.Context, u *userState) *connection {
	conn := &connection{ready: make(chan struct{}), broken: make(chan struct{}), done: make(chan struct{})}
	ctx, conn.stop = c.whileOpen(context.WithoutCancel(ctx))
	c.workers.Go(func() {
		defer close(conn.done)
		defer conn.stop()
		if conn.backend, conn.err = c.connect(ctx, u); conn.err != nil {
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

// supervise closes the backend when ctx ends or the server goes away.
func (c *Collection) supervise(ctx context.Context, conn *connection) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = conn.session.Wait() // calls in progress report the cause
	}()
	select {
	case <-ctx.Done():
	case <-ended:
		c.log.InfoContext(ctx, "the server went away; the next call reconnects")
	}
	close(conn.broken)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	if conn.process != nil {
		stopping.Go(conn.process.Stop) // concurrently, as closing the session waits for any write that is blocked
	}
	_ = conn.tasks.Close() // if the server is not told, it times the session out
	<-ended
}

func (c *Collection) connect(ctx context.Context, u *userState) (b *backend, err error) {
	trace := new(httpTrace)
	timed, cancel := context.WithTimeout(context.WithValue(ctx, httpTraceKey{}, trace), c.opts.ConnectTimeout)
	defer cancel()
	if b, err = c.server.open(u.user); err != nil {
		return nil, c.failure(err, nil, trace)
	}
	if b.transport == nil {
		return b, nil
	}
	if b.tasks, err = taskclient.Connect(timed, c.newClient(u), b.transport, c.sessionOptions(u, b)); err == nil {
		b.session = b.tasks.ClientSession
		return b, nil
	}
	if start, ok := errors.AsType[startError](err); ok {
		return nil, c.failure(start.error, nil, trace)
	}
	if errors.Is(timed.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within the ConnectTimeout of %v", c.opts.ConnectTimeout)
	}
	if b.process != nil {
		b.process.Stop()
	}
	return nil, c.failure(fmt.Errorf("connecting: %w", err), b, trace)
}

// sessionOptions returns the options for a connection's taskclient session. That replaces an HTTP
// session that the server has lost, after which the tools are listed again.
func (c *Collection) sessionOptions(u *userState, b *backend) *taskclient.Options {
	opts := *c.taskOptions()
	opts.Logger = cmp.Or(opts.Logger, c.log)
	theirs := opts.OnNewSession
	opts.OnNewSession = func(server *mcp.InitializeResult) {
		b.renewed.Store(server)
		c.mu.Lock()
		u.dropCatalog() // the server may have come back as another version
		c.mu.Unlock()
		if theirs != nil {
			theirs(server)
		}
	}
	return &opts
}

func (c *Collection) newClient(u *userState) *mcp.Client {
	var opts mcp.ClientOptions
	if c.opts.Client != nil {
		opts = *c.opts.Client
	}
	opts.Logger = cmp.Or(opts.Logger, c.opts.Logger)
	if theirs := opts.ToolListChangedHandler; c.opts.FollowListChanges {
		opts.ToolListChangedHandler = func(ctx context.Context, req *mcp.ToolListChangedRequest) {
			c.mu.Lock()
			u.dropCatalog()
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
