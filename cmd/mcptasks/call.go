package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/taskclient"
)

const questionHelp = `Progress, questions and the task's output go to standard error, and the result to
standard output. Answers are read from standard input, one line for each field.`

// cancelTimeout bounds cancelling the task of a command that is on its way out.
const cancelTimeout = 3 * time.Second

// A toolCall is a call or a wait, with what to do at its end.
type toolCall struct {
	*client
	saveIn *saveDirectory
	keep   bool // an interrupt leaves the task running
}

func (a *app) callCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call [URL] TOOL [JSON | @FILE | -] [-- COMMAND...]",
		Short: "Call a tool, answer its questions and print its result",
		Long: "Call a tool with a JSON object of arguments: on the line, in a file, or on standard\n" +
			"input. Ctrl-C cancels its task.\n\n" + serverHelp + "\n\n" + questionHelp,
		Example: `  mcptasks call http://localhost:8080/mcp deploy '{"version": "1.2"}'
  mcptasks call render @scene.json --save out -- npx some-server
  mcptasks call --config mcp.json --server reports export
  handle=$(mcptasks call --detach http://localhost:8080/mcp report)`,
	}
	flags, saveIn := a.addClientFlags(cmd), saveFlag(cmd)
	detach := cmd.Flags().Bool("detach", false, "print a handle for 'wait' as soon as there is a task")
	keep := cmd.Flags().Bool("keep", false, "leave the task running at Ctrl-C")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, rest, err := flags.target(cmd, args)
		switch {
		case err != nil:
			return err
		case len(rest) == 0 || len(rest) > 2:
			return usagef("give the tool's name, and then its arguments as one JSON object quoted for the shell")
		case !t.offers(rest[0]):
			return fmt.Errorf("%s switches off the tool %q", flags.config, rest[0])
		}
		arguments, err := a.readArguments(cmd.Context(), strings.Join(rest[1:], ""))
		if err != nil {
			return err
		}
		if err := saveIn.create(); err != nil {
			return err
		}
		params := &mcp.CallToolParams{Name: rest[0], Arguments: arguments}
		return a.withClient(cmd.Context(), flags, t, func(ctx context.Context, c *client) error {
			call := toolCall{c, saveIn, *keep}
			if *detach {
				return call.detach(ctx, params)
			}
			result, err := c.server.CallTool(ctx, params, c.talk.callOptions())
			return call.finish(ctx, result, err)
		})
	}
	return cmd
}

func (a *app) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait HANDLE [-- COMMAND...]",
		Short: "Follow a task to its end, answer its questions and print its result",
		Long:  "Follow a task. Ctrl-C leaves it running.\n\n" + handleHelp + "\n\n" + serverHelp + "\n\n" + questionHelp,
		Example: `  mcptasks wait "$handle"
  mcptasks wait "$id" --config mcp.json --server reports`,
	}
	flags, saveIn := a.addClientFlags(cmd), saveFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, handle, err := flags.task(cmd, args)
		if err != nil {
			return err
		}
		if err := saveIn.create(); err != nil {
			return err
		}
		return a.withClient(cmd.Context(), flags, t, func(ctx context.Context, c *client) error {
			result, err := c.server.WaitTask(ctx, handle, c.talk.callOptions())
			return toolCall{c, saveIn, true}.finish(ctx, result, err)
		})
	}
	return cmd
}

// finish prints the result, or else says how to resume a task that may still be running.
func (c toolCall) finish(ctx context.Context, result *mcp.CallToolResult, err error) error {
	c.talk.end()
	if err == nil {
		return c.printResult(ctx, result)
	}
	task, isTask := errors.AsType[*taskclient.Error](err)
	switch code := exitCodeOf(err); {
	case !isTask && ctx.Err() != nil:
		c.notef("The server has named no task for this call, so there is nothing to resume.")
		return err
	case !isTask, code == exitTaskFailed, code == exitNotFound:
		return err
	case errors.Is(ctx.Err(), context.Canceled) && !c.keep:
		return c.cancelInterrupted(ctx, task.Handle)
	}
	c.noteChildStops()
	return resumableError{err, c.resumeCommand(task.Handle.TaskID)}
}

func (c toolCall) noteChildStops() {
	if c.target.isChild() {
		c.notef("The server stops with this command, so the task can be resumed only if the server stores it. Work that is under way runs again or fails.")
	}
}

// cancelInterrupted says how to resume first, since a second Ctrl-C ends the process at once.
func (c toolCall) cancelInterrupted(ctx context.Context, h taskclient.Handle) error {
	c.noteResume("Cancelling the task. If it goes on, resume with:", c.resumeCommand(h.TaskID))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	task, err := c.cancel(ctx, h)
	switch {
	case err != nil:
		err = fmt.Errorf("interrupted, and the task may still be running, as cancelling it failed: %w", withoutURL(err))
	case task.Status == taskclient.Cancelled:
		err = fmt.Errorf("interrupted, and task %s is cancelled; --keep would have left it running", oneLine(h.TaskID))
	default:
		err = fmt.Errorf("interrupted, and the task's status is %s", task.Status)
	}
	return exitError{exitInterrupted, err}
}

func (c toolCall) resumeCommand(taskID string) string {
	if c.saveIn.path == "" {
		return c.client.resumeCommand(taskID)
	}
	return c.client.resumeCommand(taskID, "--save", absolute(c.saveIn.path))
}
