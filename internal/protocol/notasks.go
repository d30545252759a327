package protocol

import (
	"context"
	"errors"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// On 2026-07-28, only a response can carry a question to a client without tasks. So a
// task's questions go out as a multi round-trip result, whose requestState names the task,
// and the client's retry, on any node, rejoins it. These start that requestState.
const (
	hiddenPrefix  = "mcptasks:"
	visiblePrefix = "mcptasks-follow:" // the task of a handle
)

func stateNaming(t *taskstore.Task) string {
	if t.Hidden {
		return hiddenPrefix + t.ID
	}
	return visiblePrefix + t.ID
}

func taskNamedBy(state string) (id string, hidden, ok bool) {
	if id, ok = strings.CutPrefix(state, hiddenPrefix); ok {
		return id, true, true
	}
	id, ok = strings.CutPrefix(state, visiblePrefix)
	return id, false, ok
}

// followHidden answers a call whose client knows nothing of its task.
func (q *request) followHidden(ctx context.Context, t *taskstore.Task, progressToken any, rejoined bool) (mcp.Result, error) {
	// To the end of a shutdown, as a plain call would be let finish.
	t, err := follower{request: q, until: q.Service.Node().Alive(), progressToken: progressToken}.follow(ctx, t)
	var res mcp.Result
	switch {
	case errors.Is(err, execute.ErrClosing) && rejoined:
		// The task may be running on another node, and the client knows how to come back.
		res, err = emptyRound(t), nil
	case err != nil:
		q.tasks().Abandon(ctx, t)
	case t.Finished():
		res, err = q.finalResult(ctx, t)
	default:
		res, err = q.questionRound(ctx, t)
	}
	if err != nil {
		return nil, q.forClient(err)
	}
	return res, nil
}

// rejoin serves the retry of a call that has a task: it stores the answers, and follows
// the task as the first try did.
func (q *request) rejoin(ctx context.Context, id string, hidden bool, req *mcp.CallToolRequest) (mcp.Result, error) {
	q.rejoining, q.hidden = true, hidden
	t, err := q.answerFromRetry(ctx, id, req)
	switch {
	case err != nil && q.callsWaitTool(req):
		return forModel(nil, err), nil
	case err != nil:
		return nil, err
	case hidden:
		return q.followHidden(ctx, t, req.Params.GetProgressToken(), true)
	}
	res, err := q.followForModel(ctx, t, req.Params.GetProgressToken(), q.FallbackAfter, q.outputCursor(req))
	return forModel(res, q.forClient(err)), nil
}

// answerFromRetry returns the task as it is afterwards. The host's middleware sees the
// retry as the tasks/update that it is: the run itself passes through separately.
func (q *request) answerFromRetry(ctx context.Context, id string, req *mcp.CallToolRequest) (*taskstore.Task, error) {
	t, err := q.get(ctx, id)
	if err == nil && !q.callsWaitTool(req) {
		err = q.Service.CheckSameCall(ctx, t, req.Params.Name, req.Params.Arguments, "requestState")
	}
	if err != nil {
		return nil, q.forClient(err)
	}
	update := &wire.TaskParams{ParamsBase: mcp.ParamsBase{Meta: req.Params.Meta}, ID: id}
	if update.InputResponses, err = wire.EncodeAnswers(req.Params.InputResponses); err != nil {
		return nil, err
	}
	if _, err := q.next(ctx, wire.MethodUpdate, &mcp.ServerRequest[*wire.TaskParams]{Session: req.Session, Params: update, Extra: req.Extra, ID: req.ID}); err != nil {
		return nil, err
	}
	t, err = q.get(ctx, id)
	return t, q.forClient(err)
}

// questionRound returns t's open questions as a multi round-trip result.
func (q *request) questionRound(ctx context.Context, t *taskstore.Task) (*mcp.CallToolResult, error) {
	stored, err := q.tasks().OpenQuestions(ctx, t, q.reply)
	if err != nil {
		return nil, err
	}
	// This request may not come from the client that the questions were checked against.
	client := shim.ClientOf(q.meta, nil).Capabilities
	round := emptyRound(t)
	if round.InputRequests, err = wire.DecodeQuestions(stored); err != nil {
		return nil, err
	}
	for _, question := range round.InputRequests {
		if err := wire.CheckDeclared(client, question); err != nil {
			return nil, err
		}
	}
	return round, nil
}

// emptyRound asks the client to repeat its call, and so to rejoin t.
func emptyRound(t *taskstore.Task) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{}, RequestState: stateNaming(t)}
}
