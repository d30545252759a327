package taskserver

import (
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// CodeLimit is the JSON-RPC error code, 429, for a caller who has too many unfinished
// tasks. The protocol names none.
const CodeLimit = wire.CodeLimit

// ErrStopped says that a handler no longer has its task: that has been cancelled, has
// ended, or has gone to another node. Check for it with [errors.Is] in the [context.Cause] of
// the handler's context, and in the error of any later step, question or output.
var ErrStopped = runner.ErrStopped

// These causes of a handler's context say why it was stopped. Each is also [ErrStopped].
var (
	// ErrCancelled says that the task was cancelled, or that a client without tasks hung up.
	ErrCancelled = runner.ErrCancelled
	// ErrShutdown says that this node is shutting down. A re-runnable tool goes on
	// elsewhere, so it should not undo what it has begun, such as a job in another service.
	ErrShutdown = runner.ErrShutdown
	// ErrMaxAge says that the task has passed its maximum age, and failed.
	ErrMaxAge = runner.ErrMaxAge
)
