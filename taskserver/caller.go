package taskserver

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A Caller is who made a request. All of it is stored with their tasks, so it
// must hold no secret.
type Caller struct {
	// UserID owns the caller's tasks: up to 512 bytes, compared exactly. It is
	// empty for a caller with no identity, and on stdio.
	UserID string
	Scopes []string
	// Value is the host's own, up to 4 KiB: what it needs to resume a task.
	Value string
}

const maxCallerValue = 4 << 10

// CallerFrom returns who called the tool whose handler or middleware has ctx. In
// a run that started from the store, that is who started the task.
func CallerFrom(ctx context.Context) Caller {
	if c := callIn(ctx); c != nil {
		return c.caller
	}
	if q := requestIn(ctx); q != nil {
		return q.caller
	}
	return Caller{}
}

func tokenCaller(r *http.Request) Caller {
	if token := auth.TokenInfoFromContext(r.Context()); token != nil {
		return Caller{UserID: token.UserID, Scopes: token.Scopes}
	}
	return Caller{}
}

// An identity is a caller, and whose tasks they reach.
type identity struct {
	caller Caller
	owner  taskstore.Owner
	// unowned, if set, says why the caller can have no tasks.
	unowned error
}

var errNoIdentity = rpcError(jsonrpc.CodeInvalidRequest, "tasks need to know who is calling, and this request has no user ID: "+
	"the server must set UserID in its auth.TokenInfo, or set taskserver's Options.Identify or Options.Anonymous")

func (rt *Runtime) identify(r *http.Request) identity {
	id := identity{caller: rt.opts.Identify(r)}
	var err error
	switch {
	case id.caller.UserID != "":
		if id.owner, err = taskstore.User(id.caller.UserID); err != nil {
			id.unowned = rpcError(jsonrpc.CodeInvalidRequest, "tasks need a user ID of at most %d bytes", taskstore.MaxUserID)
		}
	case rt.opts.Anonymous:
		id.owner = taskstore.Anonymous()
	default:
		id.unowned = errNoIdentity
	}
	return id
}
