package agenttools

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools/internal/content"
	"github.com/mcptasks/mcptasks/agenttools/internal/schema"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/taskclient"
)

// A Tool is one tool as a model should see it. Tools are shared: do not modify them.
type Tool struct {
	// Name is one that every major provider accepts.
	Name        string
	Description string
	// Schema is the JSON Schema of the arguments, with a plain object at its root.
	// A property whose name providers refuse is renamed here, and a call changes it back.
	Schema map[string]any
	Kind   Kind
	// Server is the name of the tool's collection.
	Server string
	// Source is the tool as the server listed it.
	Source *mcp.Tool

	collection *Collection
	aliases    schema.Aliases
	// builtin runs a tool of the collection's own.
	builtin func(context.Context, json.RawMessage) (*mcp.CallToolResult, error)
}

// Tools is the tools to offer in one model call.
type Tools []*Tool

// Find returns the tool with the given Name, or nil.
func (ts Tools) Find(name string) *Tool {
	if i := slices.IndexFunc(ts, func(t *Tool) bool { return t.Name == name }); i >= 0 {
		return ts[i]
	}
	return nil
}

// Call is [Tool.Call] on the named tool. For a name that the model made up, the
// result tells it the real ones.
func (ts Tools) Call(ctx context.Context, name string, arguments json.RawMessage) (*mcp.CallToolResult, error) {
	if t := ts.Find(name); t != nil {
		return t.Call(ctx, arguments)
	}
	names := make([]string, len(ts))
	for i, t := range ts {
		names[i] = t.Name
	}
	return errorResult(fmt.Errorf("there is no tool %q; the tools are: %s", name, strings.Join(names, ", "))), nil
}

// Text returns a result for a model that takes only text. It includes structured
// content that the text does not repeat, has a note in place of each image, and
// starts with "Error:" if the result is one.
func Text(res *mcp.CallToolResult) string { return content.Join(content.Marked(res)) }

// NeedsApproval reports whether a call goes to [Approval.Ask] first.
func (t *Tool) NeedsApproval() bool {
	needed, _ := t.collection.listed.Load(t.Source.Name)
	return needed == true
}

// Call runs the tool with a JSON object of arguments, and waits for its result.
// Cancelling ctx cancels its task.
//
// Whatever the model can act on is a result with IsError set: the tool's own
// error, bad arguments, a refusal by the server or the approver, a task that
// failed or was cancelled. For all but the tool's own error, the result's GetError method
// has the cause.
//
// A Go error is for your program to handle, and not for the model: ctx ended,
// [ErrClosed], a [*ServerError], or nobody to approve or answer. If there is a task, it wraps a
// [*taskclient.Error], whose handle [Tool.Wait] resumes.
func (t *Tool) Call(ctx context.Context, arguments json.RawMessage) (*mcp.CallToolResult, error) {
	return t.call(ctx, arguments, nil)
}

// call is Call with one more callback for progress, which may be nil.
func (t *Tool) call(ctx context.Context, arguments json.RawMessage, onProgress func(*taskclient.Task)) (*mcp.CallToolResult, error) {
	arguments, refusal, err := t.admit(ctx, arguments)
	switch c := t.collection; {
	case err != nil || refusal != nil:
		return refusal, err
	case t.builtin != nil:
		return t.builtin(ctx, arguments)
	case c.opts.Background:
		return c.callInBackground(ctx, t, arguments)
	}
	return t.finish(t.collection.run(ctx, t.params(arguments), t.callOptions(ctx, taskclient.CallOptions{OnProgress: onProgress})))
}

// Start is [Tool.Call], but returns as soon as the server has made a task of the
// call. Pass the handle of a task that is not done to [Tool.Wait], in any process.
// One that is done has its Result.
func (t *Tool) Start(ctx context.Context, arguments json.RawMessage) (*taskclient.Task, error) {
	arguments, res, err := t.admit(ctx, arguments)
	task := &taskclient.Task{Status: taskclient.Completed}
	switch {
	case err != nil || res != nil:
	case t.builtin != nil:
		res, err = t.builtin(ctx, arguments)
	default:
		err = t.collection.use(ctx, func(ctx context.Context, conn *connection) (err error) {
			if !conn.supportsTasks() {
				res, err = conn.call(ctx, t.params(arguments), t.callOptions(ctx, taskclient.CallOptions{}))
				return err
			}
			started, err := conn.tasks.Start(ctx, t.params(arguments))
			if err != nil {
				return err
			}
			task, res = started, started.Result
			return task.Err()
		})
		if err == nil && !task.Done() {
			return task, nil
		}
		res, err = t.finish(res, err)
	}
	if err != nil {
		return nil, err
	}
	task.Result = res
	return task, nil
}

// Wait follows a task of this tool to its end, and returns as [Tool.Call] does.
// It asks for no approval. When ctx ends the task keeps running.
func (t *Tool) Wait(ctx context.Context, h taskclient.Handle) (*mcp.CallToolResult, error) {
	return t.finish(t.collection.follow(ctx, h, t.callOptions(ctx, taskclient.CallOptions{})))
}

// Cancel cancels a task of this tool.
func (t *Tool) Cancel(ctx context.Context, h taskclient.Handle) error {
	return t.collection.cancel(ctx, h)
}

// admit returns the arguments to send, or the refusal to show the model.
func (t *Tool) admit(ctx context.Context, arguments json.RawMessage) (_ json.RawMessage, refusal *mcp.CallToolResult, _ error) {
	c := t.collection
	if err := c.ended(ctx); err != nil {
		return nil, nil, err
	}
	switch arguments = bytes.TrimSpace(arguments); {
	case len(arguments) == 0 || string(arguments) == "null":
		arguments = json.RawMessage("{}")
	case arguments[0] != '{' || !json.Valid(arguments):
		return nil, errorResult(fmt.Errorf("the arguments of %s must be one valid JSON object", t.Name)), nil
	}
	arguments, err := t.aliases.Restore(arguments)
	if err != nil {
		return nil, errorResult(fmt.Errorf("the arguments of %s: %w", t.Name, err)), nil
	}
	if !t.NeedsApproval() {
		return arguments, nil, nil
	}
	if c.opts.Approval.Ask == nil {
		return nil, nil, fmt.Errorf("%w: tool %q of %q needs approval, so set Options.Approval.Ask", ErrNotApproved, t.Source.Name, c.name)
	}
	ctx, release := c.whileOpen(ctx)
	defer release()
	approved, err := c.opts.Approval.Ask(ctx, t, bytes.Clone(arguments))
	switch ended := c.ended(ctx); {
	case ended != nil:
		return nil, nil, ended
	case err != nil:
		return nil, nil, fmt.Errorf("%w: asking about %s: %w", ErrNotApproved, t.Name, err)
	case !approved:
		return nil, errorResult(fmt.Errorf("%w: the user declined this call to %s, so it did not run; do not repeat it unless they ask", ErrNotApproved, t.Name)), nil
	}
	return arguments, nil, nil
}

func (t *Tool) params(arguments json.RawMessage) *mcp.CallToolParams {
	return &mcp.CallToolParams{Name: t.Source.Name, Arguments: arguments}
}

// callOptions adds the collection's callbacks, and those of extra, to the session's own
// options. If there are none to add it returns nil, with which the session uses its own.
func (t *Tool) callOptions(ctx context.Context, extra taskclient.CallOptions) *taskclient.CallOptions {
	c := t.collection
	base := c.taskOptions().Call
	opts, progress, output := base, c.opts.OnProgress != nil || extra.OnProgress != nil, c.opts.OnOutput != nil || extra.OnOutput != nil
	if !progress && !output {
		return nil
	}
	if progress {
		opts.OnProgress = func(task *taskclient.Task) {
			if base.OnProgress != nil {
				base.OnProgress(task)
			}
			if c.opts.OnProgress != nil {
				c.opts.OnProgress(ctx, t, task)
			}
			if extra.OnProgress != nil {
				extra.OnProgress(task)
			}
		}
	}
	if output {
		opts.OnOutput = func(next taskclient.Handle, lines []string) {
			if base.OnOutput != nil {
				base.OnOutput(next, lines)
			}
			if c.opts.OnOutput != nil {
				c.opts.OnOutput(ctx, t, next, lines)
			}
			if extra.OnOutput != nil {
				extra.OnOutput(next, lines)
			}
		}
	}
	return &opts
}

// finish makes a result of an error that the model can act on, and applies Options.MaxResultBytes.
func (t *Tool) finish(res *mcp.CallToolResult, err error) (*mcp.CallToolResult, error) {
	if isOutcome(err) {
		res, err = errorResult(err), nil
	}
	if err != nil {
		return nil, err
	}
	if limit := t.collection.opts.MaxResultBytes; limit > 0 {
		res = content.Cap(res, limit)
	}
	return res, nil
}

// isOutcome reports whether err is the server's final answer to a request, rather
// than a failure to get an answer.
func isOutcome(err error) bool {
	if _, failed := errors.AsType[*ServerError](err); failed || err == nil {
		return false
	}
	if _, ok := errors.AsType[*taskclient.Error](err); !ok {
		return shim.ServerError(err) != nil
	}
	final := []error{taskclient.ErrFailed, taskclient.ErrCancelled, taskclient.ErrExpired, taskclient.ErrNotFound}
	return slices.ContainsFunc(final, func(end error) bool { return errors.Is(err, end) })
}

func errorResult(err error) *mcp.CallToolResult {
	res := new(mcp.CallToolResult)
	res.SetError(err)
	return res
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}
