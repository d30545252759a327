package taskserver

import (
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A client without tasks cannot be asked a blocking question on 2026-07-28. So the
// call gets a hidden task, the question goes out as a multi round-trip result, and
// the client's retry, on any node, rejoins the task that its requestState names.
const rejoinPrefix = "mcptasks:"

// attendHidden answers a call whose client knows nothing of its task.
func (q *request) attendHidden(ctx context.Context, t *taskstore.Task, progressToken any) (mcp.Result, error) {
	// To the end of a shutdown, as a plain call would be let finish.
	t, err := attendance{request: q, until: q.rt.runner.Alive(), progressToken: progressToken}.attend(ctx, t)
	var res mcp.Result
	switch {
	case errors.Is(err, errClosing) && q.rejoining:
		// The task may be running on another node, and the client knows how to come back.
		res, err = emptyRound(rejoinPrefix+t.ID), nil
	case err != nil:
		q.abandon(ctx, t)
	case t.Finished():
		res, err = q.finalResult(ctx, t)
	default:
		res, err = q.questionRound(ctx, t, rejoinPrefix+t.ID)
	}
	if err != nil {
		return nil, q.rt.public(err)
	}
	return res, nil
}

// abandon cancels a task that nobody could come back for.
func (q *request) abandon(ctx context.Context, t *taskstore.Task) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, _ = q.rt.store.Update(ctx, q.scope(), t.ID, taskstore.Cancel{Reason: "Its caller went away."}) // else it ends by itself
}

// rejoin serves the retry of a call that has a hidden task. The host's middleware
// sees it as the tasks/update that it is; the run itself is already inside it.
func (q *request) rejoin(ctx context.Context, id string, req *mcp.CallToolRequest) (mcp.Result, error) {
	q.rejoining = true
	_, err := q.retried(ctx, id, req)
	if err != nil {
		return nil, err
	}
	update := &wire.TaskParams{ParamsBase: mcp.ParamsBase{Meta: req.Params.Meta}, ID: id}
	if update.InputResponses, err = encodeAnswers(req.Params.InputResponses); err != nil {
		return nil, err
	}
	_, err = q.next(ctx, wire.MethodUpdate, &mcp.ServerRequest[*wire.TaskParams]{Session: req.Session, Params: update, Extra: req.Extra, ID: req.ID})
	if err != nil {
		return nil, err
	}
	t, err := q.get(ctx, id)
	if err != nil {
		return nil, q.rt.public(err)
	}
	return q.attendHidden(ctx, t, req.Params.GetProgressToken())
}
