package agenttools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

const (
	defaultWait, longestWait = 30 * time.Second, 10 * time.Minute
	// keepResult is how long an uncollected result stays in memory, in case the
	// server keeps it for less.
	keepResult = time.Hour
)

// A job follows one task while the model does other things, so that its
// questions and progress reach the person at once.
type job struct {
	stop    context.CancelFunc
	latest  atomic.Pointer[taskclient.Task]
	output  unseenOutput
	started chan struct{} // closed once there is a task
	done    chan struct{}
	res     *mcp.CallToolResult
	err     error
	expiry  *time.Timer // guarded by Collection.mu
}

type jobKey struct{ user, taskID string }

func (j *job) stopExpiry() {
	if j.expiry != nil {
		j.expiry.Stop()
	}
}

// startJob runs work until it returns or the collection is closed. The caller
// holds c.mu, and has seen that the collection is open.
func (c *Collection) startJob(ctx context.Context, key jobKey, t *Tool, work func(context.Context, *taskclient.CallOptions) (*mcp.CallToolResult, error)) *job {
	j := &job{started: make(chan struct{}), done: make(chan struct{})}
	ctx, j.stop = context.WithCancel(context.WithoutCancel(ctx))
	var once sync.Once
	opts := t.callOptions(ctx, taskclient.CallOptions{OnOutput: j.output.add, OnProgress: func(task *taskclient.Task) {
		if task.Handle.TaskID == "" {
			return
		}
		j.latest.Store(task)
		once.Do(func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			key.taskID = task.Handle.TaskID
			c.jobs[key] = j
			close(j.started)
		})
	}})
	c.workers.Go(func() {
		defer close(j.done)
		defer j.stop()
		j.res, j.err = t.finish(work(ctx, opts))
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.jobs[key] == j && c.open.Err() == nil {
			j.expiry = time.AfterFunc(keepResult, func() { c.dropJob(key, j) })
		}
	})
	return j
}

func (c *Collection) dropJob(key jobKey, j *job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if j.stopExpiry(); c.jobs[key] == j {
		delete(c.jobs, key)
	}
}

func (c *Collection) callInBackground(ctx context.Context, t *Tool, arguments json.RawMessage) (*mcp.CallToolResult, error) {
	user, err := c.user(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	if err := c.ended(ctx); err != nil {
		c.mu.Unlock()
		return nil, err
	}
	j := c.startJob(ctx, jobKey{user: user}, t, func(ctx context.Context, opts *taskclient.CallOptions) (*mcp.CallToolResult, error) {
		return c.run(ctx, t.params(arguments), opts)
	})
	c.mu.Unlock()

	select {
	case <-j.started:
		return c.stillRunning(j.latest.Load()), nil
	case <-j.done:
	case <-ctx.Done():
		j.stop() // the model will never learn the handle
		if <-j.done; errors.Is(j.err, context.Canceled) {
			return nil, ctx.Err()
		}
	}
	return j.output.appendTo(j.res, c.opts.MaxResultBytes), j.err
}

const waitToolName, cancelToolName = "wait_for_task", "cancel_task"

// builtinSource returns the wait or cancel tool's name before any Rename or Prefix. With no
// Prefix it has the collection's name in it, so that two collections in a registry do not clash.
func (c *Collection) builtinSource(name string) string {
	if c.opts.Prefix != "" {
		return name
	}
	return c.name + "_" + name
}

// builtinName returns the wait or cancel tool's name as the model sees it.
func (c *Collection) builtinName(name string) string {
	source := c.builtinSource(name)
	return safeName(c.opts.Prefix + cmp.Or(c.opts.Rename[source], source))
}

func (c *Collection) stillRunning(task *taskclient.Task) *mcp.CallToolResult {
	status := ""
	if task.Status == taskclient.InputRequired {
		status = " It is waiting for the user to answer a question."
	} else if task.Message != "" {
		status = fmt.Sprintf(" Its status is %.200q.", task.Message)
	}
	return textResult(fmt.Sprintf("The call is running in the background; do not repeat it.%s Its handle is %q. Call %s with that handle for the result, or %s to stop it.",
		status, task.Handle.TaskID, c.builtinName(waitToolName), c.builtinName(cancelToolName)))
}

// handleArguments are those of the wait and cancel tools. They have no field for an answer,
// since a task's questions are for the person and not the model.
type handleArguments struct {
	Handle  string  `json:"handle"`
	Seconds float64 `json:"seconds"`
}

func (c *Collection) backgroundTools() Tools {
	handle := map[string]any{"type": "string", "description": "The handle that the call returned."}
	seconds := map[string]any{"type": "number", "description": "How long to wait, from 0 to 600. The default is 30."}
	define := func(name, description string, hints *mcp.ToolAnnotations, properties map[string]any, run func(context.Context, *Tool, handleArguments) (*mcp.CallToolResult, error)) *Tool {
		t := c.newTool(&mcp.Tool{
			Name: c.builtinSource(name), Description: fmt.Sprintf(description, c.name), Annotations: hints,
			InputSchema: map[string]any{"type": "object", "properties": properties, "required": []string{"handle"}},
		})
		t.builtin = func(ctx context.Context, raw json.RawMessage) (*mcp.CallToolResult, error) {
			args := handleArguments{Seconds: defaultWait.Seconds()}
			if err := json.Unmarshal(raw, &args); err != nil || blank(args.Handle) {
				return errorResult(errors.New("handle must be the string that the call returned, and seconds a number")), nil
			}
			args.Handle = strings.TrimSpace(args.Handle)
			return run(ctx, t, args)
		}
		return t
	}
	return Tools{
		define(waitToolName, "Waits for a call to a tool of %s that is running in the background. Returns its result, or says that it is still running, with any new output.",
			&mcp.ToolAnnotations{ReadOnlyHint: true}, map[string]any{"handle": handle, "seconds": seconds}, c.waitForJob),
		define(cancelToolName, "Stops a call to a tool of %s that is running in the background.",
			&mcp.ToolAnnotations{IdempotentHint: true, DestructiveHint: new(false)}, map[string]any{"handle": handle}, c.cancelJob),
	}
}

func (c *Collection) waitForJob(ctx context.Context, t *Tool, args handleArguments) (*mcp.CallToolResult, error) {
	user, err := c.user(ctx)
	if err != nil {
		return nil, err
	}
	key, h := jobKey{user, args.Handle}, taskclient.Handle{TaskID: args.Handle}
	c.mu.Lock()
	if err := c.ended(ctx); err != nil {
		c.mu.Unlock()
		return nil, err
	}
	j := c.jobs[key]
	if j == nil { // the handle is from an earlier process, or was collected before
		j = c.startJob(ctx, key, t, func(ctx context.Context, opts *taskclient.CallOptions) (*mcp.CallToolResult, error) {
			return c.follow(ctx, h, opts)
		})
		c.jobs[key] = j
	}
	c.mu.Unlock()

	// After the timeout, still wait for the task's first state: the handle may be made up.
	seconds := min(max(args.Seconds, 0), longestWait.Seconds())
	timeout := time.After(time.Duration(seconds * float64(time.Second)))
	var started <-chan struct{} // nil until the timeout
	for {
		select {
		case <-j.done:
			c.dropJob(key, j)
			return j.output.appendTo(j.res, c.opts.MaxResultBytes), j.err
		case <-timeout:
			started = j.started
		case <-started:
			if task := j.latest.Load(); !task.Done() && !isClosed(j.done) {
				return j.output.appendTo(c.stillRunning(task), c.opts.MaxResultBytes), nil
			}
			started = nil // the task has finished, so its result is on the way
		case <-ctx.Done():
			return nil, &taskclient.Error{Handle: h, Err: ctx.Err()}
		}
	}
}

func (c *Collection) cancelJob(ctx context.Context, t *Tool, args handleArguments) (*mcp.CallToolResult, error) {
	return t.finish(textResult(fmt.Sprintf("The call was told to stop, unless it had finished. %s has its outcome.", c.builtinName(waitToolName))),
		c.cancel(ctx, taskclient.Handle{TaskID: args.Handle}))
}
