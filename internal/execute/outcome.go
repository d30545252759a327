package execute

import (
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// outcome turns what came out of the host's middleware into the run's last change.
func (c *call) outcome(by taskstore.Holder, r reply) (change taskstore.Change) {
	var panicked error
	defer func() {
		if panicked != nil {
			change = c.fail(by, panicked)
		}
	}()
	defer c.x.contain(c.tool.Name, &panicked) // encoding runs the host's MarshalJSON and Error methods
	if r.err == nil {
		change, r.err = c.changeFor(by, r.res)
	}
	if r.err != nil {
		return c.fail(by, r.err)
	}
	return change
}

func (c *call) changeFor(by taskstore.Holder, res mcp.Result) (taskstore.Change, error) {
	result, _ := res.(*mcp.CallToolResult)
	switch {
	case result == nil:
		c.x.Logger.Error("mcptasks: middleware returned no *mcp.CallToolResult", "tool", c.tool.Name, "type", fmt.Sprintf("%T", res))
		return nil, errInternal
	case AsksForInput(result):
		return c.park(by, result)
	}
	encoded, err := record.EncodeResult(result)
	if limit := c.x.Limits.Result; len(encoded) > limit {
		err = TooLarge("result", limit)
	}
	complete := taskstore.Complete{By: by, Result: encoded, ToolError: result.IsError}
	if result.IsError {
		complete.ErrorText = record.Abridge(record.ErrorText(encoded), taskstore.MaxMessage)
	}
	return complete, err
}

func (c *call) fail(by taskstore.Holder, err error) taskstore.Change {
	encoded, message := record.EncodeError(err)
	if len(encoded) > c.x.Limits.Result {
		encoded = nil // the start of the message will have to do
	}
	return taskstore.Fail{By: by, Reason: message, Error: encoded}
}
