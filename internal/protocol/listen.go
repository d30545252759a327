package protocol

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/mcptasks/mcptasks/internal/runner"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	maxListenIDs = 10_000
	// A listener keeps an outcome up to this size until it is sent. A larger one is
	// read again then, so that a slow listener holds little.
	maxHeldOutcome = 2 << 10
	lookupsAtOnce  = 64
)

// A listener is the part of a subscriptions/listen that concerns tasks. The SDK
// serves the rest on the same stream.
type listener struct {
	*request
	ctx     context.Context
	ids     []string
	pushing sync.WaitGroup
}

func (q *request) listen(ctx context.Context, req *mcp.SubscriptionsListenRequest) (mcp.Result, error) {
	ctx, stop := q.waiting(ctx, q.closing)
	defer stop(context.Canceled)
	if q.TaskIDs == nil {
		return q.next(ctx, wire.MethodListen, req)
	}
	ids, err := q.listenIDs()
	if err != nil {
		return nil, err
	}
	l := &listener{request: q, ctx: ctx, ids: ids}
	res, err := q.next(context.WithValue(ctx, listenKey, l), wire.MethodListen, req)
	if err != nil {
		stop(err)
	}
	l.pushing.Wait()
	return res, err
}

func (q *request) listenIDs() (ids []string, err error) {
	list := gjson.ParseBytes(q.TaskIDs)
	switch {
	case q.generation != extensionTasks:
		return nil, errNeedsExtension
	case q.unowned != nil:
		return nil, q.unowned
	case !list.IsArray():
		return nil, wire.InvalidParams("taskIds must be an array of strings")
	}
	seen, count := map[string]bool{}, 0
	list.ForEach(func(_, id gjson.Result) bool {
		switch count++; {
		case count > maxListenIDs:
			err = wire.InvalidParams("one listen takes at most %d taskIds", maxListenIDs)
		case id.Type != gjson.String:
			err = wire.InvalidParams("taskIds must be an array of strings")
		case !seen[id.Str]:
			seen[id.Str], ids = true, append(ids, id.Str)
		}
		return err == nil
	})
	return ids, err
}

// acknowledge stands in for the SDK's acknowledgement, which comes once the host's
// middleware has let the request through. It adds the caller's own tasks, and then
// starts to push them.
func (l *listener) acknowledge(ctx context.Context, req mcp.Request) error {
	tasks, err := l.lookUp(ctx)
	if err != nil {
		return l.forClient(err)
	}
	var ack wire.Listening
	if params, ok := req.GetParams().(*mcp.SubscriptionsAcknowledgedParams); ok {
		ack.Meta, ack.Notifications.NotificationSubscriptions = params.Meta, params.Notifications
	}
	ack.Notifications.TaskIDs = make([]string, len(tasks))
	for i, t := range tasks {
		ack.Notifications.TaskIDs[i] = t.ID
	}
	if err := shim.Notify(ctx, l.session, wire.NotifyListening, ack); err != nil {
		return err
	}
	l.pushing.Go(func() { l.push(tasks, ack.Meta[mcp.MetaKeySubscriptionID]) })
	return nil
}

func (l *listener) lookUp(ctx context.Context) ([]*taskstore.Task, error) {
	tasks := make([]*taskstore.Task, len(l.ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(lookupsAtOnce)
	for i, id := range l.ids {
		group.Go(func() error {
			t, err := l.get(ctx, id)
			if errors.Is(err, taskstore.ErrNotFound) {
				return nil
			}
			if tasks[i] = t; err == nil && len(t.Outcome) > maxHeldOutcome {
				tasks[i] = new(*t)
				tasks[i].Outcome = nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(tasks, func(t *taskstore.Task) bool { return t == nil }), err
}

func (l *listener) push(tasks []*taskstore.Task, subscriptionID any) {
	ctx, stop := context.WithCancel(l.ctx)
	defer stop()
	send := func(t *taskstore.Task) {
		room := l.replyHold()
		defer room.Release()
		view, err := runner.RetryStore(ctx, func() (*wire.Task, error) {
			t, err := l.tasks().WithOutcomeIn(ctx, room, t)
			if err != nil {
				return nil, err
			}
			return l.detailedView(ctx, t, room)
		})
		if err != nil {
			return // it has just been deleted, or the listen is over
		}
		view.Meta = wire.WithMeta(view.Meta, mcp.MetaKeySubscriptionID, subscriptionID)
		if shim.Notify(ctx, l.session, wire.NotifyTask, view) != nil {
			stop()
		}
	}
	ttls := newTTLRenewer(ctx)
	defer ttls.stop()
	for t := range l.Service.Follow(ctx, tasks...) {
		ttls.tell(l.tasks(), t, send)
	}
}
