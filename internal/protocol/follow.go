package protocol

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/record"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A follower is a request that stays open for a task, because its client is not
// polling. It passes on the task's progress and questions.
type follower struct {
	*request
	until         context.Context // a shutdown, at which it ends with execute.ErrClosing
	patience      *time.Duration  // if set, it ends with errStillRunning after this long
	progressToken any
	related       bool // messages name the task, as legacy tasks require
}

var errStillRunning = errors.New("the task is still running")

// follow returns the latest revision of t once it has finished or, on 2026-07-28,
// has questions, which only a response can carry.
func (f follower) follow(ctx context.Context, t *taskstore.Task) (*taskstore.Task, error) {
	if t.Finished() {
		f.tellCompletedElicitations(ctx, t)
		return t, nil
	}
	var relays sync.WaitGroup
	defer relays.Wait()
	request := ctx
	ctx, stop := f.waiting(ctx, f.until)
	defer stop(context.Canceled)

	asking := map[int]bool{}
	progress := progressRelay{session: f.session, token: f.progressToken}
	var impatience *time.Timer
	for t = range f.Service.Follow(ctx, t) {
		f.tellCompletedElicitations(ctx, t)
		if t.Finished() || len(t.Open) > 0 && f.generation.modern() {
			return t, service.CheckFound(t)
		}
		if len(t.Open) > 0 && f.unreachable() {
			return t, execute.ErrUnreachable
		}
		progress.send(ctx, t, nil)
		for _, n := range t.Open {
			if !asking[n] {
				asking[n] = true
				asked := t
				relays.Go(func() {
					if err := f.ask(ctx, request, asked, n); err != nil {
						stop(err)
					}
				})
			}
		}
		// Only now, so that however little patience is left, open questions go out first.
		if impatience == nil && f.patience != nil {
			impatience = time.AfterFunc(*f.patience, func() { stop(errStillRunning) })
			defer impatience.Stop()
		}
	}
	if request.Err() != nil {
		return t, context.Canceled // not its cause, such as EOF, which would pass for the store's fault
	}
	return t, context.Cause(ctx)
}

func (f follower) tellCompletedElicitations(ctx context.Context, t *taskstore.Task) {
	if !f.generation.modern() { // which has no such notification
		f.conn.tellCompletedElicitations(ctx, f.session, t, f.related)
	}
}

// tellCompletedElicitations sends the notifications of t's tool that the connection has not had yet.
func (c *connection) tellCompletedElicitations(ctx context.Context, session *mcp.ServerSession, t *taskstore.Task, related bool) {
	for _, id := range t.CompletedElicitations {
		key := [2]string{t.ID, id}
		if !c.toldComplete.add(key) {
			continue
		}
		params := &mcp.ElicitationCompleteParams{ElicitationID: id}
		if related {
			params.Meta = relatedTo(t).Meta
		}
		if session.NotifyElicitationComplete(ctx, params) != nil {
			c.toldComplete.remove(key) // another stream may do better
		}
	}
}

// A progressRelay sends a task's progress as ordinary notifications.
type progressRelay struct {
	session *mcp.ServerSession
	token   any
	sent    bool
	last    float64
}

func (p *progressRelay) send(ctx context.Context, t *taskstore.Task, meta mcp.Meta) {
	reported := !t.Finished() && (t.Progress != 0 || t.Total != 0 || t.Message != "")
	if p.token == nil || !reported || p.sent && t.Progress <= p.last { // the protocol wants it to increase
		return
	}
	p.sent, p.last = true, t.Progress
	_ = p.session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ // a hint, like all notifications
		Meta: meta, ProgressToken: p.token, Message: t.Message, Progress: t.Progress, Total: t.Total,
	})
}

// finalResult returns what the call would have returned, had it been no task.
func (q *request) finalResult(ctx context.Context, t *taskstore.Task) (*shim.RawResult, error) {
	q.body.Release()
	t, err := q.tasks().WithOutcomeIn(ctx, q.reply, t)
	switch {
	case err != nil:
		return nil, err
	case t.Status != taskstore.Completed:
		return nil, record.ErrorOf(t)
	}
	return q.rawResult(t.Outcome), nil
}

// rawResult returns a result in its stored form as this client gets it.
func (q *request) rawResult(encoded []byte) *shim.RawResult {
	if q.generation.modern() {
		return &shim.RawResult{JSON: encoded}
	}
	return &shim.RawResult{JSON: encoded, Omit: "resultType"}
}
