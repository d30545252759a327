package execute

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

var (
	errInternal = wire.InternalError("internal error")
	errNotFound = wire.InvalidParams(wire.TaskNotFound)

	// ErrClosing tells a client that this node is shutting down.
	ErrClosing = wire.InternalError("the server is shutting down; ask again")
)

// TooLarge returns the error for something past its limit in bytes.
func TooLarge(what string, limit int) error {
	return fmt.Errorf("the %s is larger than the limit of %d bytes", what, limit)
}

// ForClient returns what a client may be told of an error of the library's own.
func (x *Executor) ForClient(err error) error {
	rpc, isRPC := errors.AsType[*jsonrpc.Error](err)
	fault, inStore := errors.AsType[*runner.StoreError](err)
	switch {
	case err == nil:
		return nil
	case isRPC:
		return rpc
	case errors.Is(err, taskstore.ErrNotFound):
		return errNotFound
	case errors.Is(err, taskstore.ErrNoKey):
		return wire.InternalError("the task is encrypted with a key that this server does not have")
	case errors.Is(err, taskstore.ErrLimit):
		return wire.Errorf(wire.CodeLimit, "%v", err)
	case errors.Is(err, runner.ErrShutdown):
		return ErrClosing
	case errors.Is(err, runner.ErrNotStarted):
		return wire.InternalError("the server has not called Start on its taskserver.Runtime")
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case inStore:
		return wire.InternalError("the task store failed: %s", fault.Kind()) // it is in the log already
	case errors.Is(err, context.DeadlineExceeded):
		return context.DeadlineExceeded
	}
	x.Logger.Error("mcptasks: a request failed", "error", err)
	return wire.InternalError("internal error: the cause is in the server's log")
}

// forHandler is ForClient for an error that goes to a handler, which may repeat it
// to the client. Once the handler's context has ended, the error is that context's.
func (x *Executor) forHandler(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, runner.ErrStopped), errors.Is(err, runner.ErrWithdrawn):
		return err
	}
	return x.ForClient(err)
}

// asProtocolError keeps the SDK from turning err into a tool error, as it does with what
// a typed handler returns.
func asProtocolError(err error) error {
	if rpc, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return rpc
	}
	return wire.InternalError("%v", err)
}

// contain turns a panic into a masked error. It must be deferred directly.
func (x *Executor) contain(tool string, err *error) {
	if p := recover(); p != nil {
		x.Logger.Error("mcptasks: panic in a tool call", "tool", tool, "panic", p, "stack", string(debug.Stack()))
		*err = errInternal
	}
}
