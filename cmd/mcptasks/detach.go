package main

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

// detach starts a task and prints its handle, if that will work in a later process.
func (c toolCall) detach(ctx context.Context, params *mcp.CallToolParams) error {
	var (
		task        *taskclient.Task
		hasSessions bool // only the older protocol has them, and many servers tie their tasks to them
	)
	err := c.server.WithTasks(ctx, func(ctx context.Context, session *taskclient.Session) (err error) {
		hasSessions = session.InitializeResult().ProtocolVersion < wire.ExtensionVersion
		task, err = session.Start(ctx, params)
		return err
	})
	if err != nil {
		return c.finish(ctx, nil, err)
	}
	id := task.Handle.TaskID
	if id == "" {
		c.notef("The server ran the call without a task, so this is its result and not a handle.")
		return c.finish(ctx, task.Result, nil)
	}
	if hasSessions || c.target.isChild() {
		switch err := c.checkHandle(ctx, task.Handle); {
		case errors.Is(err, errSessionOnly):
			c.notef("The server keeps a task only for the session that started it, so there can be no handle. Waiting for the result instead.")
			return c.waitInSession(ctx, task.Handle)
		case errors.Is(err, errEndedWithSession):
			return err
		case err != nil:
			c.notef("Could not check that the handle works in another session: %s", oneLine(withoutURL(err).Error()))
		}
	}
	c.noteChildStops()
	if u := c.target.url; u != nil && *withoutSecrets(u) != *u {
		c.notef("The handle leaves out the URL's credentials.")
	}
	started := struct {
		Handle string `json:"handle"`
		TaskID string `json:"taskId"`
	}{c.target.handle(id), id}
	c.noteResume("Follow it with:", c.resumeCommand(id))
	return c.print(started, func(p *page) { p.printf("%s\n", started.Handle) })
}

var (
	errSessionOnly      = errors.New("other sessions cannot see the task")
	errEndedWithSession = errors.New("the server ended the task with the session that started it; call the tool without --detach")
)

// checkHandle looks for the task from a second session. If it is there, checkHandle
// closes the first session and looks again.
func (c toolCall) checkHandle(ctx context.Context, h taskclient.Handle) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	second := c.newClient(c.flags, c.target)
	defer second.close()
	if _, err := second.get(ctx, h); exitCodeOf(err) == exitNotFound {
		return errSessionOnly
	} else if err != nil {
		return err
	}
	c.close()
	task, err := second.get(ctx, h)
	if exitCodeOf(err) == exitNotFound || err == nil && task.Status == taskclient.Cancelled {
		return errEndedWithSession
	}
	return err
}

// waitInSession follows a task that cannot be resumed, and so cancels it on giving up.
func (c toolCall) waitInSession(ctx context.Context, h taskclient.Handle) error {
	result, err := c.server.WaitTask(ctx, h, c.talk.callOptions())
	if code := exitCodeOf(err); err == nil || code == exitTaskFailed || code == exitNotFound {
		return c.finish(ctx, result, err)
	}
	c.talk.end()
	err = c.explain(ctx, err)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	_, cancelErr := c.cancel(ctx, h)
	code := exitFailure // also for a question with no answer, since the task no longer waits
	if exitCodeOf(err) == exitTimedOut {
		code = exitTimedOut
	}
	return exitError{code, errors.Join(err, withoutURL(cancelErr))}
}
