package agenttools

import (
	"context"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

// CallTool is [taskclient.Session.Call] for a program that wants the server's own names,
// results and errors. If the connection is lost once there is a task, it follows the task
// on a new one. Approval and the other options for tools do not apply to it.
func (c *Collection) CallTool(ctx context.Context, params *mcp.CallToolParams, opts *taskclient.CallOptions) (*mcp.CallToolResult, error) {
	return c.run(ctx, params, opts)
}

// WaitTask is [taskclient.Session.Wait], on as many connections as it takes.
func (c *Collection) WaitTask(ctx context.Context, h taskclient.Handle, opts *taskclient.CallOptions) (*mcp.CallToolResult, error) {
	return c.follow(ctx, h, opts)
}

// WithTasks is [Collection.WithSession] with the session that starts, gets, lists and
// cancels tasks.
func (c *Collection) WithTasks(ctx context.Context, f func(context.Context, *taskclient.Session) error) error {
	return c.use(ctx, func(ctx context.Context, conn *connection) error {
		if conn.tasks == nil {
			return fmt.Errorf("%w: this server has no taskclient session", errors.ErrUnsupported)
		}
		return f(ctx, conn.tasks)
	})
}
