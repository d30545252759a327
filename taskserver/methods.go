package taskserver

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

type methodFunc func(*request, context.Context, *wire.TaskParams) (mcp.Result, error)

// A taskMethod is a method's handler in each generation; nil if it has none.
type taskMethod struct{ extension, legacy methodFunc }

// These are the SDK's innermost handlers, so the host's middleware sees each request.
var taskMethods = map[string]taskMethod{
	wire.MethodGet:    {(*request).getTask, (*request).getLegacyTask},
	wire.MethodCancel: {(*request).cancelTask, (*request).cancelLegacyTask},
	wire.MethodUpdate: {extension: (*request).updateTask},
	wire.MethodResult: {legacy: (*request).awaitLegacyResult},
	wire.MethodList:   {legacy: (*request).listLegacyTasks},
}

func serveTaskMethod(ctx context.Context, q *request, name string, params *wire.TaskParams, method taskMethod) (mcp.Result, error) {
	var serve methodFunc
	switch {
	case q == nil:
	case q.generation.modern():
		serve = method.extension
	case q.generation == legacyTasks:
		serve = method.legacy
	}
	if params == nil {
		params = new(wire.TaskParams)
	}
	switch {
	case serve == nil:
		return nil, rpcError(jsonrpc.CodeMethodNotFound, "%s is not offered on this connection and protocol version", name)
	case q.generation == withoutExtension && !q.rejoining:
		return nil, errNeedsExtension
	case params.ID == "" && name != wire.MethodList:
		return nil, invalidParams("%s needs a taskId", name)
	}
	res, err := serve(q, ctx, params)
	return res, q.rt.public(err)
}

func (q *request) getTask(ctx context.Context, params *wire.TaskParams) (mcp.Result, error) {
	t, err := q.get(ctx, params.ID)
	if err != nil {
		return nil, err
	}
	view, err := q.detailedView(ctx, t)
	if err != nil {
		return nil, err
	}
	view.ResultType = wire.ResultComplete
	return view, nil
}

func (q *request) updateTask(ctx context.Context, params *wire.TaskParams) (mcp.Result, error) {
	t, err := q.get(ctx, params.ID)
	if err != nil {
		return nil, err
	}
	if params.InputResponses == nil {
		return nil, invalidParams("%s needs inputResponses", wire.MethodUpdate)
	}
	return &wire.Ack{ResultType: wire.ResultComplete}, q.answer(ctx, t, params.InputResponses)
}

// answer stores the answers to t's open questions: all of them or, if one is
// wrong, none. Other keys are ignored unread.
func (q *request) answer(ctx context.Context, t *taskstore.Task, byKey map[string]json.RawMessage) error {
	answered := slices.DeleteFunc(slices.Clone(t.Open), func(n int) bool { _, ok := byKey[wire.QuestionKey(n)]; return !ok })
	if len(answered) == 0 {
		return nil
	}
	questions, err := q.questions(ctx, t, answered)
	if err != nil {
		return err
	}
	answers := make(map[int][]byte, len(answered))
	for _, n := range answered {
		key := wire.QuestionKey(n)
		answers[n] = byKey[key]
		if limit := q.rt.opts.MaxInputBytes; len(answers[n]) > limit {
			return invalidParams("the answer to %q is larger than the limit of %d bytes", key, limit)
		}
		if err := wire.CheckAnswer(questions[key], answers[n]); err != nil {
			return invalidParams("the answer to %q is refused, and the question stays open: %.600s", key, err.Error())
		}
	}
	_, err = q.rt.store.Update(ctx, q.scope(), t.ID, taskstore.Answer{Answers: answers})
	return ignoreFinished(err)
}

func (q *request) cancelTask(ctx context.Context, params *wire.TaskParams) (mcp.Result, error) {
	_, err := q.cancel(ctx, params.ID)
	return &wire.Ack{ResultType: wire.ResultComplete}, ignoreFinished(err)
}

func (q *request) cancel(ctx context.Context, id string) (*taskstore.Task, error) {
	if _, err := q.get(ctx, id); err != nil {
		return nil, err
	}
	return q.rt.store.Update(ctx, q.scope(), id, taskstore.Cancel{Reason: "Cancelled by its owner."})
}

func ignoreFinished(err error) error {
	if errors.Is(err, taskstore.ErrFinished) {
		return nil
	}
	return err
}
