package sameoutcome

import (
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// submit makes the call as the host's own code does. It schedules it for a moment later, and
// submits it twice under one key, the first time in a transaction if the database has those. It
// follows the task from a process that runs no node.
func (c *client) submit() (string, error) {
	caller, at := c.caller(c.user, c.region, c.scope), time.Now().Add(c.pace.shortWait)
	c.notBefore.Store(&at)
	var ids []string
	submit := func(tx taskstore.Transaction) error {
		task, err := c.front.tasks.As(caller).Submit(c.ctx, toolName, arguments, &taskserver.SubmitOptions{At: at, Key: "one key", Tx: tx})
		if err == nil {
			ids = append(ids, task.ID)
		}
		return err
	}
	var err error
	if c.db.transact != nil {
		err = c.db.transact(submit)
	} else {
		err = submit(nil)
	}
	if err = errors.Join(err, submit(nil)); err != nil {
		return "", err
	}
	if ids[0] != ids[1] {
		c.world.complain("one key made two tasks")
	}
	c.gotHandle()

	mine := c.outsider.As(caller)
	for {
		task, err := mine.Wait(c.ctx, ids[0])
		switch {
		case err != nil:
		case task.Status == taskstore.Completed:
			return resultText(task.Result), nil
		case task.Finished():
			err = task.Err
		default:
			messages := map[string]string{}
			for key, question := range task.Questions {
				messages[key] = question.(*mcp.ElicitParams).Message
			}
			err = c.answerOne(messages, func(key, answer string) error {
				return mine.Answer(c.ctx, task.ID, mcp.InputResponseMap{key: &mcp.ElicitResult{Action: "accept", Content: object{"answer": answer}}})
			})
		}
		if err != nil {
			return "", err
		}
	}
}

func resultText(res *mcp.CallToolResult) string {
	text := res.Content[0].(*mcp.TextContent).Text
	if res.IsError {
		return toolErrorPrefix + text
	}
	return text
}
