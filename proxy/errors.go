package proxy

import (
	"context"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
)

func errorf(code int64, format string, args ...any) error {
	return &jsonrpc.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// codeNotDelivered is the SDK's own code for a message that its transport could not send.
const codeNotDelivered = -32005

// replyIn returns the error that the other side sent, as it sent it, or nil if err is
// a failure to get a reply.
func replyIn(err error) *jsonrpc.Error {
	if reply, ok := errors.AsType[*jsonrpc.Error](err); ok && reply.Code != codeNotDelivered && !isOutage(err) && !errors.Is(err, mcp.ErrConnectionClosed) {
		return reply
	}
	return nil
}

func isOutage(err error) bool {
	_, failed := errors.AsType[*agenttools.ServerError](err)
	return failed || errors.Is(err, agenttools.ErrClosed)
}

// forHost returns what a host is told of the failure of a request to the upstream.
func (l *link) forHost(ctx context.Context, err error) error {
	switch reply := replyIn(err); {
	case err == nil:
		return nil
	case reply != nil:
		return reply
	case ctx.Err() != nil:
		return ctx.Err()
	case isOutage(err):
		return l.explain("The server behind the proxy is not available.", err)
	}
	return errorf(jsonrpc.CodeInternalError, "%v", err)
}

// explain logs the cause of an outage, and shows it only to the local user. It may hold an
// address and a child's standard error, which are the operator's.
func (l *link) explain(summary string, cause error) error {
	l.user.opts.Logger.Warn("mcptasks: a request to an upstream failed", "server", l.name, "error", cause)
	if l.user.id != "" {
		return errorf(jsonrpc.CodeInternalError, "%s The cause is in the proxy's log.", summary)
	}
	return errorf(jsonrpc.CodeInternalError, "%s Cause: %v", summary, cause)
}
