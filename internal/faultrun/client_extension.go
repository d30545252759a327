package main

import (
	"context"
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An extensionClient speaks 2026-07-28, with the tasks extension.
type extensionClient struct{ *client }

func (c extensionClient) start(ctx context.Context) (string, error) {
	result, err := request(ctx, c.owner, wire.MethodCallTool, c.callParams())
	if err == nil && result.Get("resultType").Str != wire.ResultTask {
		c.noteInline(result)
	}
	return result.Get("taskId").Str, err
}

func (c extensionClient) cancel(ctx context.Context) error {
	_, err := request(ctx, c.owner, wire.MethodCancel, object{"taskId": c.id})
	return err
}

func (c extensionClient) follow(ctx context.Context, listen bool) error {
	if listen {
		return c.listen(ctx)
	}
	return poll(ctx, func() (bool, error) {
		task, err := request(ctx, c.owner, wire.MethodGet, object{"taskId": c.id})
		if err != nil {
			return false, err
		}
		return c.see(ctx, task)
	})
}

// listen never polls, so a change that is not pushed leaves it waiting.
func (c extensionClient) listen(ctx context.Context) error {
	return c.subscribe(ctx, c.owner, func(stream *testrig.Stream) error {
		for {
			m, err := stream.Next()
			if err != nil {
				return err
			}
			if m.Get("method").Str == wire.NotifyTask {
				if done, err := c.see(ctx, m.Get("params")); done || err != nil {
					return err
				}
			}
		}
	})
}

// subscribe calls read once the server has agreed to tell of the task.
func (c *client) subscribe(ctx context.Context, as testrig.Client, read func(*testrig.Stream) error) error {
	resp, err := as.Open(ctx, wire.MethodListen, object{"notifications": object{"taskIds": []string{c.id}}})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	stream := testrig.NewStream(resp)
	switch m, err := stream.Next(); {
	case err != nil:
		return err
	case m.Get("method").Str != wire.NotifyListening:
		return fmt.Errorf("%s: HTTP %d: %s", wire.MethodListen, m.Status, m.Raw)
	case m.Get("params.notifications.taskIds.0").Str != c.id:
		return errNotFound
	}
	return read(stream)
}

func (c extensionClient) see(ctx context.Context, task gjson.Result) (done bool, _ error) {
	if status := taskstore.Status(task.Get("status").Str); finished(status) {
		c.log.Endings = append(c.log.Endings, endingOf(status, task.Get("result"), task.Get("statusMessage").Str))
		return true, nil
	}
	for key, question := range task.Get("inputRequests").Map() {
		err := c.answer(ctx, key, question.Get("params.message").Str, func(value string) error {
			_, err := request(ctx, c.owner, wire.MethodUpdate, c.answering(key, value))
			return err
		})
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

func (c *client) answering(key, value string) object {
	return object{"taskId": c.id, "inputResponses": object{key: accepting(value)}}
}
