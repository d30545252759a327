package main

import (
	"context"
	"errors"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// hiddenState starts the requestState that names a call's hidden task. A real client would
// not look into it. This one does, to know which requests are safe to repeat.
const hiddenState = "mcptasks:"

// callWithoutTasks speaks 2026-07-28 with no extension: it repeats the call with the answers
// to each round of questions.
func (c *client) callWithoutTasks(ctx context.Context) {
	c.owner.Capabilities = object{"elicitation": object{}}
	for params := c.callParams(); ; {
		result, err := c.sendRound(ctx, params)
		switch {
		case c.id == "" && err != nil:
			return
		case err != nil:
			c.noteLastError(err)
			return
		case len(c.log.Endings) > 0:
			return
		case !result.Get("requestState").Exists() && c.id == "":
			c.noteInline(result)
			return
		case !result.Get("requestState").Exists():
			c.log.Endings = append(c.log.Endings, endingOf(taskstore.Completed, result, ""))
			return
		}

		state, answers := result.Get("requestState").Str, object{}
		if id, named := strings.CutPrefix(state, hiddenState); named {
			c.id, c.log.TaskIDs = id, append(c.log.TaskIDs, id)
		}
		for key, question := range result.Get("inputRequests").Map() {
			answers[key], _ = c.reply(ctx, question.Get("params.message").Str) // if ctx has ended, so does the next round
		}
		params["requestState"], params["inputResponses"] = state, answers
	}
}

// sendRound repeats only a request that rejoins a task, since any other runs the tool. It
// records the task's end if that is an error.
func (c *client) sendRound(ctx context.Context, params object) (result gjson.Result, err error) {
	_ = keepTrying(ctx, func() error {
		if result, err = request(ctx, c.owner, wire.MethodCallTool, params); err == nil {
			return nil
		}
		// Only the text tells a task that failed ("The server stopped" or "The server shut down")
		// from a request that did.
		switch refused, _ := errors.AsType[refusal](err); {
		case c.id != "" && strings.HasPrefix(string(refused), "The server s"):
			c.log.Endings, err = append(c.log.Endings, ending{taskstore.Failed, string(refused)}), nil
		case c.id != "" && refused == "The task was cancelled.":
			c.log.Endings, err = append(c.log.Endings, ending{taskstore.Cancelled, "Its caller went away."}), nil
		default:
			c.log.Cancelled = true // a request that breaks off gives up its task
		}
		if c.id == "" {
			return nil
		}
		return err
	})
	return result, err
}
