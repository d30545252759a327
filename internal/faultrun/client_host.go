package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// A hostClient stands for the host's own code. It asks a node to make each call of the host API;
// see hostAPI.
type hostClient struct{ *client }

func askHost(ctx context.Context, as testrig.Client, method string, in hostRequest) (reply hostReply, _ error) {
	as.URL += hostPath
	resp, err := as.Post(ctx, http.Header{wire.HeaderMethod: {method}}, []byte(encode(in)))
	if err != nil {
		return reply, err
	}
	defer resp.Body.Close()
	switch err := json.NewDecoder(resp.Body).Decode(&reply); {
	case err != nil:
		return reply, fmt.Errorf("%s: %s: %w", method, resp.Status, err)
	case reply.NotFound:
		return reply, errNotFound
	case reply.Error != "":
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

func (c hostClient) start(ctx context.Context) (string, error) {
	in := hostRequest{Tool: c.Tool, Arguments: c.arguments(), At: c.log.NotBefore}
	if c.Keyed {
		in.Key, in.InTx = c.key(), c.Number%2 == 0
	}
	reply, err := askHost(ctx, c.owner, hostSubmit, in)
	return reply.ID, err
}

// submitAndDelete submits once, and then deletes all of the user's tasks.
// A submit that is not acknowledged may take effect at any time, so nothing is required of it.
func (c hostClient) submitAndDelete(ctx context.Context) {
	id, _ := c.start(ctx)
	err := cmp.Or(sleep(ctx, c.DeleteAfter), keepTrying(ctx, func() error {
		_, err := askHost(ctx, c.owner, hostDeleteAll, hostRequest{})
		return err
	}))
	if c.log.Deleted = id; err != nil {
		c.log.GaveUp = err.Error()
	}
}

func (c hostClient) cancel(ctx context.Context) error {
	_, err := askHost(ctx, c.owner, hostCancel, hostRequest{ID: c.id})
	return err
}

func (c hostClient) follow(ctx context.Context, listen bool) error {
	method := hostGet
	if listen {
		method = hostWait
	}
	return poll(ctx, func() (bool, error) {
		task, err := askHost(ctx, c.owner, method, hostRequest{ID: c.id})
		if err == nil && finished(task.Ending.Status) {
			c.log.Endings = append(c.log.Endings, task.Ending)
			_, err = askHost(ctx, c.owner, hostList, hostRequest{ID: c.id}) // fails with errNotFound if the list lacks the task
			return true, err
		}
		for key, question := range task.Questions {
			err = errors.Join(err, c.answer(ctx, key, question, func(value string) error {
				_, err := askHost(ctx, c.owner, hostAnswer, hostRequest{ID: c.id, Key: key, Value: value})
				return err
			}))
		}
		return false, err
	})
}
