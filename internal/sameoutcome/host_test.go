package sameoutcome

import (
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// submit makes the call as the host's own code does. It schedules it for a moment later, and
// submits it twice under one key. It follows the task from a process that runs no node.
func (c *client) submit() (string, error) {
	caller := c.caller(c.user, c.region, c.scope)
	opts := &taskserver.SubmitOptions{At: time.Now().Add(c.pace.shortWait), Key: "one key for both submits"}
	c.notBefore.Store(&opts.At)
	var ids [2]string
	for i := range ids {
		task, err := c.front.tasks.As(caller).Submit(c.ctx, toolName, arguments, opts)
		if err != nil {
			return "", err
		}
		ids[i] = task.ID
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
