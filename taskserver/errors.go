package taskserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// CodeLimit is the JSON-RPC error code for a caller who has too many unfinished
// tasks. The protocol names none.
const CodeLimit = 429

// ErrStopped is in the [context.Cause] of a handler's context once its task has
// been cancelled or has otherwise left it, and in the error of anything then
// written to the task.
var ErrStopped = runner.ErrStopped

func rpcError(code int64, format string, args ...any) *jsonrpc.Error {
	return &jsonrpc.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func invalidParams(format string, args ...any) *jsonrpc.Error {
	return rpcError(jsonrpc.CodeInvalidParams, format, args...)
}

func missingCapability(message, required string) *jsonrpc.Error {
	return &jsonrpc.Error{
		Code: mcp.CodeMissingRequiredClientCapabilities, Message: message,
		Data: json.RawMessage(`{"requiredCapabilities":` + required + `}`),
	}
}

var (
	errNotFound = invalidParams("task not found")
	errInternal = rpcError(jsonrpc.CodeInternalError, "internal error")
	errClosing  = rpcError(jsonrpc.CodeInternalError, "the server is shutting down; ask again")

	errNeedsExtension = missingCapability("this request needs the "+wire.Extension+" extension in the client's capabilities",
		`{"extensions":{"`+wire.Extension+`":{}}}`)
)

// public returns what a client may be told of an error of the library's own.
func (rt *Runtime) public(err error) error {
	var rpc *jsonrpc.Error
	switch {
	case err == nil:
		return nil
	case errors.As(err, &rpc):
		return rpc
	case errors.Is(err, taskstore.ErrNotFound):
		return errNotFound
	case errors.Is(err, taskstore.ErrLimit):
		return rpcError(CodeLimit, "%v", err)
	case errors.Is(err, runner.ErrShutdown):
		return errClosing
	case errors.Is(err, runner.ErrNotStarted):
		return rpcError(jsonrpc.CodeInternalError, "the server has not called Start on its taskserver.Runtime")
	case errors.Is(err, context.Canceled):
		return context.Canceled
	}
	rt.opts.Logger.Error("mcptasks: a request failed in the task store", "error", err)
	return rpcError(jsonrpc.CodeInternalError, "the task store failed: %s", storeFault(err))
}

// forHandler is public for an error that goes to a handler, which may repeat it
// to the client, and tells cancellation as its context does.
func (rt *Runtime) forHandler(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, ErrStopped), errors.Is(err, runner.ErrWithdrawn):
		return err
	}
	return rt.public(err)
}

// storeFault names the kind of a fault, and not the hosts, users and paths in its
// text. It goes by text because it must not import the drivers.
func storeFault(err error) string {
	text := strings.ToLower(err.Error())
	for _, kind := range []struct {
		name  string
		signs []string
	}{
		// First, since the rest of such a message is names that could say anything.
		{"its database is unreachable", []string{"failed to connect", "dial tcp", "dial unix"}},
		{"its disk is full", []string{"is full", "no space left", "quota exceeded"}},
		{"its schema is missing or incompatible", []string{"no such table", "no such column", "no column named", "does not exist", "doesn't exist", "unknown column"}},
		{"its database is read-only", []string{"readonly", "read-only"}},
		{"its database is locked", []string{"is locked"}},
		{"its disk reports an I/O error", []string{"i/o error"}},
		{"its database is unreachable", []string{"connect", "conn closed", "deadline exceeded", "timeout", "eof", "broken pipe", "database system is", "database is closed"}},
	} {
		for _, sign := range kind.signs {
			if strings.Contains(text, sign) {
				return kind.name
			}
		}
	}
	return "the cause is in the server's log"
}

// contain turns a panic into a masked error. It must be deferred directly.
func (rt *Runtime) contain(tool string, err *error) {
	if p := recover(); p != nil {
		rt.opts.Logger.Error("mcptasks: panic in a tool call", "tool", tool, "panic", p, "stack", string(debug.Stack()))
		*err = errInternal
	}
}
