package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/taskstore"
)

const maxWindow = 100_000_000

func yesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")
}

func payloadsFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("payloads", false, "show arguments, answers and results, which are users' data")
}

func complete(cmd *cobra.Command, flag string, values ...string) {
	// It fails only for a flag that is not defined.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

func filterFlags(cmd *cobra.Command, text *ops.FilterText) {
	cmd.Flags().StringVar(&text.Service, "service", "", "only this service's tasks")
	cmd.Flags().StringVar(&text.Owner, "owner", "", "only this owner's: a user's ID, anonymous or local")
	cmd.Flags().StringVar(&text.Tool, "tool", "", "only this tool's")
}

// surveyFlags say which tasks list and stats read.
type surveyFlags struct {
	*database
	filter ops.FilterText
	cursor string
	window int
}

func newSurveyFlags(cmd *cobra.Command) *surveyFlags {
	f := &surveyFlags{database: databaseFlags(cmd)}
	filterFlags(cmd, &f.filter)
	cmd.Flags().StringVar(&f.filter.OlderThan, "older-than", "", "only those created before this `age`, such as 15m or 7d, or time in UTC")
	cmd.Flags().StringVar(&f.filter.NewerThan, "newer-than", "", "only those created within this `age`, or after this time")
	cmd.Flags().StringVar(&f.filter.Since, "since", "", "of the finished tasks, only those that finished within this `age`, or from this time on")
	cmd.Flags().StringVar(&f.filter.Until, "until", "", "of the finished tasks, only those that finished before this `age` or time")
	cmd.Flags().StringVar(&f.cursor, "cursor", "", "continue where an earlier run with the same filter stopped")
	cmd.Flags().IntVar(&f.window, "window", ops.DefaultWindow, "count or search at most this many unfinished tasks, and this many finished")
	return f
}

func (f *surveyFlags) withSurvey(ctx context.Context, use func(*ops.Survey, ops.Cursor) error) error {
	filter, err := f.filter.Parse()
	if err != nil {
		return exitError{exitUsage, err}
	}
	cursor, err := ops.ParseCursor(f.cursor)
	if err != nil {
		return exitError{exitUsage, err}
	}
	if f.window < 1 || f.window > maxWindow {
		return usagef("--window must be from 1 to %s", ops.Number(maxWindow))
	}
	return f.withStore(ctx, func(store taskstore.TaskStore) error { return use(ops.NewSurvey(store, filter, f.window), cursor) })
}
