package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/taskstore"
)

// onTask makes cmd act on the task that its one argument names.
func onTask(cmd *cobra.Command, act func(store taskstore.TaskStore, id string) error) *cobra.Command {
	d := databaseFlags(cmd)
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := ops.ParseID(args[0])
		if err != nil {
			return exitError{exitUsage, err}
		}
		err = d.withStore(cmd.Context(), func(store taskstore.TaskStore) error { return act(store, id) })
		if errors.Is(err, taskstore.ErrNotFound) {
			return fmt.Errorf("%w: %s is not in this database, or is past its retention", err, id)
		}
		return err
	}
	return cmd
}

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Show a task: where it is, its error and its timeline"}
	payloads := payloadsFlag(cmd)
	return onTask(cmd, func(store taskstore.TaskStore, id string) error {
		detail, err := ops.Describe(cmd.Context(), store, id, *payloads)
		if err != nil {
			return err
		}
		return a.print(detail, func(p *page) { describeDetail(p, detail) })
	})
}

func (a *app) cancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel ID",
		Short: "Cancel a task, whoever owns it",
		Long:  "Cancel a task, whoever owns it. Its node stops the tool at once with --bus, and otherwise at its next poll.",
	}
	return onTask(cmd, func(store taskstore.TaskStore, id string) error {
		task, err := ops.Cancel(cmd.Context(), store, id)
		switch {
		case errors.Is(err, taskstore.ErrNotFound):
			return err
		case task == nil:
			return fmt.Errorf("the cancel was not confirmed, so take task %s to be still running: %w", id, err)
		case !task.Finished():
			return errors.New("the task cannot be cancelled: its outside work has already ended, and a node will finish it")
		case task.Status != taskstore.Cancelled:
			return fmt.Errorf("%w: it has %s", err, task.Status)
		}
		return a.print(task, func(p *page) { p.printf("Task %s is cancelled.\n", id) })
	})
}

func describeDetail(p *page, d *ops.Detail) {
	status := string(d.Status)
	if d.ToolError {
		status += ", with a tool error"
	}
	rows := [][]string{{"Task", d.ID}, {"Tool", d.Tool}, {"Status", status}}
	if d.Stuck != "" {
		rows = append(rows, []string{"Stuck", d.Stuck})
	}
	for _, fact := range d.Facts() {
		rows = append(rows, []string{fact.Name, fact.Value})
	}
	p.table(rows)

	payload := func(name string, data json.RawMessage) {
		if data != nil {
			p.printf("%s\n", indent(name+": "+ops.Pretty(data)))
		}
	}
	if d.Error != nil {
		p.printf("\nError\n%s\n", indent(d.Error.Message))
		if d.Error.Code != 0 {
			p.printf("  code: %d\n", d.Error.Code)
		}
		payload("data", d.Error.Data)
	}
	p.printf("\nTimeline\n")
	for _, e := range d.Timeline {
		at, text := "-", e.Text
		if !e.At.IsZero() {
			at = ops.Time(e.At)
		}
		if e.Quote != "" {
			text += ": " + e.Quote
		}
		if p.printf("  %-23s  %s\n", at, oneLine(text)); e.Payload != nil {
			p.printf("%s\n", indent(indent(ops.Pretty(e.Payload))))
		}
	}
	for _, thing := range d.WaitingFor {
		p.printf("  %-23s  %s\n", "now", oneLine(thing))
	}
	if d.OutputCut {
		p.printf("\nOutput (the last %s)\n", ops.Count(len(d.Output), "line"))
	} else if len(d.Output) > 0 {
		p.printf("\nOutput\n")
	}
	for _, line := range d.Output {
		p.printf("%s\n", indent(line))
	}
	if d.PayloadsHidden {
		p.printf("\nArguments, answers, output and results are hidden: --payloads shows them.\n")
	} else if d.Arguments != nil || d.Result != nil {
		p.printf("\nPayloads\n")
		payload("arguments", d.Arguments)
		payload("result", d.Result)
	}
}
