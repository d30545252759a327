package execute

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/runner"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// A handler sends progress and questions on its request's session. That session is
// detached: it has no client, and this file takes what is sent on it to the task.

// ErrUnreachable refuses a question for a client that cannot be sent one.
var ErrUnreachable = wire.InternalError("the tool has a question, but a stateless HTTP server cannot put one to a client " +
	"on a protocol before " + wire.ExtensionVersion + ": upgrade the client, or turn off the server's Stateless option")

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

// middlewareSession returns a session for the call's trip through chain. The call has its own only
// if the host's code may see it: middleware, an option's function, or a plain tool that has taken
// this one's name.
func (c *call) middlewareSession(chain mcp.MethodHandler) *mcp.ServerSession {
	if t := c.tool; shim.HasHostMiddleware(chain) || t.When != nil || t.LimitKey != nil || !t.registration.Current() {
		return c.detach(wire.ExtensionVersion, c.client)
	}
	return c.tool.server.sharedSession()
}

// handlerRequest is req with the handler's session.
func (c *call) handlerRequest(req *mcp.CallToolRequest) *mcp.CallToolRequest {
	if c.live != nil && c.live.direct {
		return req
	}
	own := copyRequest(req)
	own.Session = c.handlerSession()
	// Handlers report progress only if there is a token, and a task always wants it.
	if req.Params.GetProgressToken() == nil && !c.is(IfNeeded) {
		own.Params.Meta = wire.WithMeta(req.Params.Meta, "progressToken", "task")
	}
	return own
}

func (c *call) handlerSession() *mcp.ServerSession {
	c.detaching.Do(func() {
		client := c.client
		if c.unreachable {
			// Let the question get as far as us, who can say why it goes no further.
			client = new(*client)
			client.Capabilities = &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{
				Form: new(mcp.FormElicitationCapabilities), URL: new(mcp.URLElicitationCapabilities),
			}}
		}
		c.session = c.detach(wire.LegacyVersion, client) // on which the SDK allows blocking questions
	})
	return c.session
}

// detach returns a session whose messages come to this call, until it finishes.
func (c *call) detach(version string, client *mcp.InitializeParams) *mcp.ServerSession {
	id := ""
	if c.request != nil {
		id = c.request.SessionID
	}
	session := shim.Detach(c.tool.server.MCP, id, version, client)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished { // middleware that gave up may have left the handler behind
		c.sessions = append(c.sessions, session)
		c.x.sessions.assign(session, c)
	}
	return session
}

func (x *Executor) interceptSending(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		isQuestion := method == wire.MethodElicit || method == wire.MethodSample || method == wire.MethodRoots
		c := x.sessions.callOf(req.GetSession())
		switch h := handlerIn(ctx); {
		case c != nil && isQuestion:
			return c.ask(ctx, req, nil)
		case c != nil && strings.HasPrefix(method, "notifications/"):
			progress, ok := req.GetParams().(*mcp.ProgressNotificationParams)
			if !ok {
				return nil, c.notify(method, req.GetParams(), next)
			}
			// It is stored, so it first passes the middleware that the host added before its tools.
			progress, err := shim.ProgressAsSent(ctx, c.tool.server.MCP, req.GetSession().(*mcp.ServerSession), next, progress)
			if progress == nil || err != nil {
				return nil, err
			}
			return nil, c.notify(method, progress, shim.Send)
		case isQuestion && h != nil && h.call.talksOn(req.GetSession()):
			return h.call.ask(ctx, req, func() (mcp.Result, error) { return next(ctx, method, req) })
		}
		return next(ctx, method, req)
	}
}

// talksOn reports whether the handler has the client's own session, and this is it.
func (c *call) talksOn(session mcp.Session) bool {
	return c.live != nil && c.live.direct && session == c.live.session.Load()
}

// notify takes a notification to the task, or to the client if that still waits for the reply.
func (c *call) notify(method string, params mcp.Params, next mcp.MethodHandler) error {
	var client *mcp.ServerSession
	if c.live != nil && c.run.Task() == nil {
		client = c.live.session.Load()
	}
	switch params := params.(type) {
	case *mcp.ProgressNotificationParams:
		if c.run.Progress(params.Message, params.Progress, params.Total); client != nil && !c.live.wantsProgress {
			return nil
		}
	case *mcp.ElicitationCompleteParams:
		if client == nil {
			return c.x.forHandler(c.run.Context(), c.run.CompleteElicitation(params.ElicitationID))
		}
	}
	if client != nil {
		// The request's values lead to its stream. A notification is only a hint, and the
		// stream may have closed just now, as the call became a task.
		_, _ = next(withValues(c.run.Context(), c.request.Values), method, &mcp.ServerRequest[mcp.Params]{Session: client, Params: params})
	}
	return nil
}

// ask blocks until the owner has answered, on whichever node. send, if set, puts the
// question to the client on its own session.
func (c *call) ask(ctx context.Context, req mcp.Request, send func() (mcp.Result, error)) (mcp.Result, error) {
	question, ok := req.GetParams().(mcp.InputRequest)
	if !ok {
		question = new(mcp.ListRootsParams) // the one kind that may have no parameters
	}
	encoded, err := c.encodeQuestion(question)
	if err != nil {
		return nil, err
	}
	var direct func() ([]byte, error)
	if t := c.run.Task(); send != nil && t == nil {
		direct = func() ([]byte, error) { return checkedAnswer(encoded, send) }
	} else if c.is(IfNeeded) || t != nil && t.Hidden {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hiddenLifetime)
		defer cancel()
	}
	stored, err := c.passFor(ctx).Ask(ctx, encoded, direct)
	if err != nil {
		return nil, err
	}
	answer, err := wire.DecodeAnswer(stored)
	if err != nil {
		return nil, c.x.ForClient(err)
	}
	if form, ok := question.(*mcp.ElicitParams); ok {
		// The SDK goes on to check the answer against these params, and refuses every answer if
		// Go cannot compile a pattern. They are its own copy unless the handler set their Mode.
		if relaxed := wire.WithGoPatterns(form); relaxed != form {
			*form = *relaxed
		}
	}
	return answer.(mcp.Result), nil // of the right kind: it was checked before it was stored
}

// passFor returns the pass of the handler that has ctx. A handler may also ask with a
// context of its own making, and then it is the latest.
func (c *call) passFor(ctx context.Context) *runner.Pass {
	if h := handlerIn(ctx); h != nil && h.call == c {
		return h.pass
	}
	return c.pass.Load()
}

func checkedAnswer(question []byte, send func() (mcp.Result, error)) ([]byte, error) {
	res, err := send()
	if err != nil {
		return nil, err
	}
	answer, err := json.Marshal(res)
	if err == nil {
		err = wire.CheckAnswer(question, answer)
	}
	if err != nil {
		return nil, fmt.Errorf("the answer is refused: %w", err)
	}
	return answer, nil
}

func (c *call) encodeQuestion(question mcp.InputRequest) ([]byte, error) {
	return EncodeQuestion(question, c.client.Capabilities, c.unreachable, c.x.Limits.Input)
}

// EncodeQuestion returns a question as it is stored, unless the client cannot be asked it.
func EncodeQuestion(question mcp.InputRequest, client *mcp.ClientCapabilities, unreachable bool, limit int) ([]byte, error) {
	if unreachable {
		return nil, ErrUnreachable
	}
	encoded, err := wire.EncodeQuestion(question)
	if err != nil {
		return nil, fmt.Errorf("the question cannot be asked: %w", err)
	}
	if len(encoded) > limit {
		return nil, TooLarge("question", limit)
	}
	return encoded, wire.CheckDeclared(client, question)
}
