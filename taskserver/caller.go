package taskserver

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/protocol"
)

// A Caller is who made a request. All of it is stored with their tasks.
type Caller struct {
	// UserID owns the caller's tasks: up to 512 bytes, compared exactly. It is
	// empty for a caller with no identity, and on stdio.
	UserID string
	Scopes []string
	// Value is any text of up to 4 KiB that Options.ServerFor or Restore will need in order
	// to resume the task, such as a tenant's name.
	Value string
	// Secret, of up to 16 KiB, is for what must not be readable in the database, such as the
	// user's token for Options.Restore. A caller who has one can get a task only if the store has
	// encryption keys. No other field may hold a secret.
	Secret string
}

// CallerFrom returns who called the tool whose handler or middleware has ctx. In
// a later run of a task, that is still who started it, whoever has answered or signalled since.
func CallerFrom(ctx context.Context) Caller {
	return Caller(protocol.CallerFrom(ctx))
}

func tokenCaller(r *http.Request) Caller {
	if token := auth.TokenInfoFromContext(r.Context()); token != nil {
		return Caller{UserID: token.UserID, Scopes: token.Scopes}
	}
	return Caller{}
}

// Refuse returns the error with which Options.Restore fails a task for good, such as for a
// user who has lost access. The task's owner is shown the reason.
func Refuse(reason string) error { return execute.Refusal(reason) }
