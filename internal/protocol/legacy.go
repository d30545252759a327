package protocol

import (
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	// minRequestedTTL leaves a client time to fetch its result.
	minRequestedTTL = time.Second
)

// requestedRetention reads params.task. A client may ask for less than the tool's
// retention, which counts from the finish, so it gets at least what it asked for.
func requestedRetention(task []byte, longest time.Duration) (time.Duration, error) {
	params := gjson.ParseBytes(task)
	switch ttl := shim.Field(params, "ttl"); {
	case !params.IsObject():
		return 0, wire.InvalidParams("params.task must be an object")
	case ttl.Type == gjson.Null:
		return longest, nil
	case ttl.Type != gjson.Number || ttl.Num < 0:
		return 0, wire.InvalidParams("params.task.ttl must be a number of milliseconds, not below zero")
	case ttl.Num >= float64(longest.Milliseconds()):
		return longest, nil
	default:
		return min(max(time.Duration(ttl.Num)*time.Millisecond, minRequestedTTL), longest), nil
	}
}

func relatedTo(t *taskstore.Task) mcp.ResultBase {
	return mcp.ResultBase{Meta: mcp.Meta{wire.MetaRelatedTask: wire.Related(t.ID)}}
}

func (q *request) getLegacyTask(ctx context.Context, params *wire.TaskParams) (mcp.Result, error) {
	t, err := q.get(ctx, params.ID)
	if err != nil {
		return nil, err
	}
	q.askPollingClient(ctx, t)
	view := q.legacyView(ctx, q.tasks(), t)
	return view, q.addOutput(ctx, t, &view.TaskCore)
}

func (q *request) cancelLegacyTask(ctx context.Context, params *wire.TaskParams) (mcp.Result, error) {
	t, err := q.cancel(ctx, params.ID)
	if errors.Is(err, taskstore.ErrFinished) {
		return nil, wire.InvalidParams("the task cannot be cancelled: it has already finished")
	} else if err != nil {
		return nil, err
	}
	return q.legacyView(ctx, q.tasks(), t), nil
}

func (q *request) awaitLegacyResult(ctx context.Context, params *wire.TaskParams) (mcp.Result, error) {
	t, err := q.get(ctx, params.ID)
	if err == nil && shim.LacksStream(ctx) && (!t.Finished() || len(t.CompletedElicitations) > 0) {
		return nil, shim.ErrNeedsStream
	}
	if err == nil {
		t, err = follower{request: q, until: q.closing, related: true}.follow(ctx, t)
	}
	if err != nil {
		return nil, err
	}
	res, err := q.finalResult(ctx, t)
	if err != nil {
		return nil, err
	}
	res.ResultBase = relatedTo(t)
	return res, nil
}

// mayList is false for anonymous callers, who would see each other's tasks.
func (q *request) mayList() bool { return q.unowned == nil && q.owner != taskstore.Anonymous() }

func (q *request) listLegacyTasks(ctx context.Context, params *wire.TaskParams) (mcp.Result, error) {
	if !q.mayList() {
		return nil, wire.Errorf(jsonrpc.CodeMethodNotFound, "%s is not offered to a caller with no user ID", wire.MethodList)
	}
	tasks, next, err := q.tasks().List(ctx, params.Cursor)
	if err != nil {
		return nil, err
	}
	list := &wire.LegacyList{Tasks: []*wire.LegacyTask{}, NextCursor: next}
	for _, t := range tasks {
		list.Tasks = append(list.Tasks, q.legacyView(ctx, q.tasks(), t))
	}
	return list, nil
}

// notifyLegacyClient tells the session that started t of its status and progress,
// for as long as both last.
func (q *request) notifyLegacyClient(t *taskstore.Task, progressToken any) {
	ctx, s, session, conn := q.conn.opened, q.Server, q.session, q.conn
	if ctx == nil {
		return
	}
	feed, tasks := conn.notifications(s), q.tasks()
	sendStatus := func(t *taskstore.Task) {
		if !conn.stateful.dropsNotifications() {
			_ = shim.Notify(ctx, session, wire.NotifyLegacyStatus, s.legacyView(ctx, tasks, t)) // clients must not rely on it
		}
	}
	progress, status := progressRelay{session: session, token: progressToken}, t.Status
	feed.Add(t, func(t *taskstore.Task) {
		if !conn.stateful.dropsNotifications() {
			conn.tellCompletedElicitations(ctx, session, t, true)
			if progressToken != nil {
				progress.send(ctx, t, relatedTo(t).Meta)
			}
		}
		if t.Status == status {
			conn.ttls.note(tasks, t, sendStatus)
			return
		}
		status = t.Status
		conn.ttls.tell(tasks, t, sendStatus)
	})
}

// notifications returns the feed of a connection that is open. One goroutine
// serves all of its tasks.
func (c *connection) notifications(s *Server) *service.Feed {
	c.feeding.Do(func() {
		c.feed, c.ttls = s.Service.NewFeed(), newTTLRenewer(c.opened)
		go func() {
			defer c.ttls.stop()
			defer c.feed.Close()
			for open := true; open; {
				open = c.feed.Deliver(c.opened)
			}
		}()
	})
	return c.feed
}
