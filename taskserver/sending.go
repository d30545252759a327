package taskserver

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

var errMute = rpcError(jsonrpc.CodeInternalError, "the tool has a question, but a stateless HTTP server cannot put one to a client "+
	"on a protocol before "+wire.ExtensionVersion+": upgrade the client, or turn off the server's Stateless option")

func isQuestion(method string) bool {
	return method == wire.MethodElicit || method == wire.MethodSample || method == wire.MethodRoots
}

// detachedSessions finds the call that a detached session belongs to.
type detachedSessions struct {
	mu    sync.Mutex
	calls map[mcp.Session]*call
}

func (d *detachedSessions) callOf(session mcp.Session) *call {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.calls[session]
}

// assign gives the session to c, or takes it away if c is nil.
func (d *detachedSessions) assign(session mcp.Session, c *call) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.calls[session] = c; c == nil {
		delete(d.calls, session)
	}
}

// interceptSending takes what a handler sends on its detached session.
func (a *attachment) interceptSending(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (res mcp.Result, err error) {
		if c := a.rt.detached.callOf(req.GetSession()); c != nil {
			return c.send(ctx, method, req, next)
		}
		if l, ok := ctx.Value(listenKey{}).(*listener); ok && method == wire.NotifyListening {
			return nil, l.acknowledge(ctx, req)
		}
		if c := callIn(ctx); c != nil && isQuestion(method) {
			// Straight to the client, but not at the cost of a slot.
			err = c.run.Idle(func() (err error) {
				res, err = next(ctx, method, req)
				return err
			})
			return res, err
		}
		return next(ctx, method, req)
	}
}

func (c *call) send(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	params := req.GetParams()
	switch {
	case method == wire.MethodRoots && params == nil:
		return c.ask(ctx, new(mcp.ListRootsParams))
	case isQuestion(method):
		question, _ := params.(mcp.InputRequest)
		return c.ask(ctx, question)
	case !strings.HasPrefix(method, "notifications/"):
		return next(ctx, method, req) // fails, as there is no client
	}

	var origin *mcp.ServerSession
	if c.live != nil && c.run.Task() == nil {
		origin = c.live.origin.Load()
	}
	wanted := origin != nil // the client is still on the line
	if progress, ok := params.(*mcp.ProgressNotificationParams); ok {
		c.run.Progress(progress.Message, progress.Progress, progress.Total)
		wanted = wanted && c.live.wantsProgress
	}
	if wanted {
		// The run's context leads to the request's stream. That may have just closed.
		_, _ = next(c.run.Context(), method, &mcp.ServerRequest[mcp.Params]{Session: origin, Params: params})
	}
	return nil, nil
}

// ask blocks until the task's owner has answered, on whichever node.
func (c *call) ask(ctx context.Context, question mcp.InputRequest) (mcp.Result, error) {
	encoded, err := c.encodeQuestion(question)
	if err != nil {
		return nil, err
	}
	if t := c.run.Task(); t != nil && t.Hidden || c.live != nil && c.live.is(inline) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hiddenLifetime)
		defer cancel()
	}
	stored, err := c.run.Ask(ctx, encoded)
	if err != nil {
		return nil, c.rt.forHandler(ctx, err)
	}
	answer, err := wire.DecodeAnswer(stored)
	if err != nil {
		return nil, c.rt.public(err)
	}
	return answer.(mcp.Result), nil // of the right kind: it was checked before it was stored
}

func (c *call) encodeQuestion(question mcp.InputRequest) ([]byte, error) {
	if c.mute {
		return nil, errMute
	}
	encoded, err := encodeQuestion(question, c.rt.opts.MaxInputBytes)
	if err != nil {
		return nil, err
	}
	return encoded, checkDeclared(c.client.Capabilities, question)
}

func encodeQuestion(question mcp.InputRequest, limit int) ([]byte, error) {
	encoded, err := wire.EncodeQuestion(question)
	if err != nil {
		return nil, fmt.Errorf("the question cannot be asked: %w", err)
	}
	if len(encoded) > limit {
		return nil, tooLarge("question", limit)
	}
	return encoded, nil
}

// checkDeclared refuses a kind of question that the client has not said it can
// answer: the protocol forbids asking, and the task would wait for ever.
func checkDeclared(client *mcp.ClientCapabilities, question mcp.InputRequest) error {
	var declared bool
	var name, settings string
	switch q := question.(type) {
	case *mcp.ElicitParams:
		name, declared = "elicitation", client.Elicitation != nil
		if q != nil && (q.Mode == "url" || q.Mode == "" && q.URL != "") {
			settings, declared = `"url":{}`, declared && client.Elicitation.URL != nil
		} else if declared && client.Elicitation.URL != nil {
			settings, declared = `"form":{}`, client.Elicitation.Form != nil
		}
	case *mcp.ListRootsParams:
		name, declared = "roots", client.RootsV2 != nil
	default:
		name, declared = "sampling", client.Sampling != nil
	}
	if declared {
		return nil
	}
	return missingCapability("the tool has a question that the client has not declared it can answer ("+name+")", `{"`+name+`":{`+settings+`}}`)
}
