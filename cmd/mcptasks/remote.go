package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

// orOnServer gives a command that works on a database a second form, which asks a server.
// Of the command's own flags, only those in shared apply to that form.
func (a *app) orOnServer(cmd *cobra.Command, help string, run func(*cobra.Command, *clientFlags, []string) error, shared ...string) *cobra.Command {
	var databaseOnly []*pflag.Flag
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(shared, flag.Name) {
			databaseOnly = append(databaseOnly, flag)
		}
	})
	flags := a.addClientFlags(cmd)
	cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + "\n\n" + help + "\n\n" + serverHelp
	checkArgs, onDatabase := cmd.Args, cmd.RunE

	asksServer := func(args []string) bool {
		own, command := splitCommand(cmd, args)
		switch hasDatabase := (&setting{cmd.Flag("db").Value.String(), envDB}).value() != ""; {
		case flags.config+flags.server != "":
			return true
		case len(args) == 0:
			return false
		case checkArgs(cmd, args) == nil && (hasDatabase || command != nil): // a handle, or "--" before an ID
			return false
		}
		return command != nil || startsWithHTTP.MatchString(own[0])
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if asksServer(args) {
			return nil
		}
		return checkArgs(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !asksServer(args) {
			if flags.hasHTTPFlags() || flags.protocol != "" || flags.timeout > 0 || flags.logMessages {
				return usagef("some of those flags are for a server, and this would go to the database: name the server with --server")
			}
			return onDatabase(cmd, args)
		}
		for _, flag := range databaseOnly {
			if flag.Changed {
				return usagef("--%s is for a database, and does not apply to a server", flag.Name)
			}
		}
		return run(cmd, flags, args)
	}
	return cmd
}

const taskOnServerHelp = "With no database, it asks the server about one of your own tasks.\n" + handleHelp

// A remoteTask is what a server tells a user of their task.
type remoteTask struct {
	ID        string              `json:"id"`
	Handle    string              `json:"handle"`
	Status    taskclient.Status   `json:"status"`
	Message   string              `json:"message,omitempty"`
	Progress  float64             `json:"progress,omitempty"`
	Total     float64             `json:"total,omitempty"`
	CreatedAt time.Time           `json:"createdAt,omitzero"`
	UpdatedAt time.Time           `json:"updatedAt,omitzero"`
	ToolError bool                `json:"toolError,omitempty"`
	Questions mcp.InputRequestMap `json:"questions,omitempty"`
	Result    *mcp.CallToolResult `json:"result,omitempty"`
}

func (c *client) view(t *taskclient.Task) *remoteTask {
	return &remoteTask{
		ID: t.Handle.TaskID, Handle: c.target.handle(t.Handle.TaskID), Status: t.Status, Message: t.Message,
		Progress: t.Progress, Total: t.Total, CreatedAt: t.CreatedAt, UpdatedAt: t.UpdatedAt,
		ToolError: t.Result != nil && t.Result.IsError, Questions: t.Questions,
	}
}

func (c *client) get(ctx context.Context, h taskclient.Handle) (task *taskclient.Task, err error) {
	err = c.server.WithTasks(ctx, func(ctx context.Context, session *taskclient.Session) (err error) {
		task, err = session.Get(ctx, h)
		return err
	})
	return task, err
}

// cancel returns the task as it is afterwards. A server only acknowledges the request.
func (c *client) cancel(ctx context.Context, h taskclient.Handle) (*taskclient.Task, error) {
	err := c.server.WithTasks(ctx, func(ctx context.Context, session *taskclient.Session) error { return session.Cancel(ctx, h) })
	if err != nil {
		return nil, err
	}
	task, err := c.get(ctx, h)
	if exitCodeOf(err) == exitNotFound { // a server may drop a task as soon as it is cancelled
		return &taskclient.Task{Handle: h, Status: taskclient.Cancelled}, nil
	}
	return task, err
}

func (a *app) showOnServer(cmd *cobra.Command, flags *clientFlags, args []string) error {
	t, handle, err := flags.task(cmd, args)
	if err != nil {
		return err
	}
	payloads, err := cmd.Flags().GetBool("payloads")
	if err != nil {
		return err
	}
	return a.withClient(cmd.Context(), flags, t, func(ctx context.Context, c *client) error {
		task, err := c.get(ctx, handle)
		if err != nil {
			return err
		}
		view := c.view(task)
		if payloads {
			view.Result = task.Result
		}
		return a.print(view, view.describe)
	})
}

func (t *remoteTask) describe(p *page) {
	rows := [][]string{{"Task", t.ID}, {"Status", string(t.Status)}}
	add := func(known bool, name, value string) {
		if known {
			rows = append(rows, []string{name, value})
		}
	}
	add(t.ToolError, "Tool error", "the result reports an error")
	add(t.Progress+t.Total > 0, "Progress", ops.Progress(t.Progress, t.Total))
	add(t.Message != "", "Message", t.Message)
	add(!t.CreatedAt.IsZero(), "Created", ops.Time(t.CreatedAt))
	add(!t.UpdatedAt.IsZero(), "Changed", ops.Time(t.UpdatedAt))
	for _, key := range slices.Sorted(maps.Keys(t.Questions)) {
		if question, ok := t.Questions[key].(*mcp.ElicitParams); ok {
			add(true, "Question", key+": "+question.Message)
		}
	}
	p.table(rows)
	if t.Result != nil {
		p.printf("\nResult\n")
		describeResult(p, t.Result, nil)
	} else if t.Status == taskclient.Completed {
		p.printf("\nThe result is hidden: --payloads shows it, and so does 'mcptasks wait'.\n")
	}
}

func (a *app) cancelOnServer(cmd *cobra.Command, flags *clientFlags, args []string) error {
	t, handle, err := flags.task(cmd, args)
	if err != nil {
		return err
	}
	return a.withClient(cmd.Context(), flags, t, func(ctx context.Context, c *client) error {
		task, err := c.cancel(ctx, handle)
		if err != nil {
			return err
		}
		outcome := "is cancelled"
		if !task.Done() {
			outcome = "has not stopped yet, though the server has taken the request"
		} else if task.Status != taskclient.Cancelled {
			return fmt.Errorf("the task cannot be cancelled: it has %s", task.Status)
		}
		return a.print(c.view(task), func(p *page) { p.printf("Task %s %s.\n", oneLine(handle.TaskID), outcome) })
	})
}

const listOnServerHelp = `Given a server, it lists your own tasks there, in the server's order. Only protocol
` + wire.LegacyVersion + ` has such a list, and a server need not offer it.`

func (a *app) listOnServer(cmd *cobra.Command, flags *clientFlags, args []string) error {
	t, rest, err := flags.target(cmd, args)
	if err != nil {
		return err
	}
	limit, err := cmd.Flags().GetInt("limit")
	if err != nil || limit < 1 {
		return usagef("--limit must be at least 1")
	} else if len(rest) > 0 {
		return usagef("list takes a server, and nothing after it")
	}
	wanted, err := statusFilter(cmd.Flag("status").Value.String())
	if err != nil {
		return err
	}
	page := remoteList{Tasks: []*remoteTask{}}
	var spoken string
	read := func(ctx context.Context, c *client) error {
		return c.server.WithTasks(ctx, func(ctx context.Context, session *taskclient.Session) error {
			spoken = session.InitializeResult().ProtocolVersion
			return page.read(ctx, c, session, wanted, limit)
		})
	}
	err = a.withClient(cmd.Context(), flags, t, func(ctx context.Context, c *client) error {
		err := read(ctx, c)
		if errors.Is(err, errors.ErrUnsupported) && flags.protocol == "" && spoken > wire.LegacyVersion {
			c.close()
			flags.protocol = wire.LegacyVersion // the newer protocol has no list
			older := a.newClient(flags, t)
			defer older.close()
			if err = read(ctx, older); err != nil && spoken != wire.LegacyVersion && ctx.Err() == nil {
				return exitError{exitFailure, fmt.Errorf("only protocol %s lists tasks, and connecting with it failed: %w", wire.LegacyVersion, older.explain(ctx, err))}
			}
		}
		if errors.Is(err, errors.ErrUnsupported) {
			return fmt.Errorf("%s offers no list of tasks on protocol %s: show and cancel take a handle, and --db lists a database", t, spoken)
		}
		return err
	})
	if err != nil {
		return err
	}
	if page.More {
		defer a.notef("There are more. Raise --limit.")
	}
	return a.print(page, page.describe)
}

func statusFilter(text string) (func(*taskclient.Task) bool, error) {
	class, err := ops.ParseClass(text)
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	if slices.Contains([]ops.Class{ops.Stuck, ops.Queue, ops.Succeeded, ops.ToolError, ops.Errors}, class) {
		return nil, usagef("--status %s needs the database: a server's list does not tell", class)
	}
	return func(t *taskclient.Task) bool {
		return class == "" || class == ops.Class(t.Status) || class == ops.Finished && t.Done() || class == ops.Unfinished && !t.Done()
	}, nil
}

type remoteList struct {
	Tasks []*remoteTask `json:"tasks"`
	More  bool          `json:"more,omitempty"`
}

func (l *remoteList) read(ctx context.Context, c *client, session *taskclient.Session, wanted func(*taskclient.Task) bool, limit int) error {
	for task, err := range session.List(ctx) {
		switch {
		case err != nil:
			return err
		case !wanted(task):
		case len(l.Tasks) == limit:
			l.More = true
			return nil
		default:
			l.Tasks = append(l.Tasks, c.view(task))
		}
	}
	return nil
}

func (l *remoteList) describe(p *page) {
	if len(l.Tasks) == 0 {
		p.printf("No tasks found.\n")
		return
	}
	rows := [][]string{{"ID", "STATUS", "CREATED", "DETAIL"}}
	for _, t := range l.Tasks {
		rows = append(rows, []string{formatID(t.ID), string(t.Status), ops.Time(t.CreatedAt), shorten(t.Message, 60)})
	}
	p.table(rows)
}
