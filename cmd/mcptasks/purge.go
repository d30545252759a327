package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/taskstore"
)

func (a *app) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge",
		Short: "Delete old finished tasks, or all of one owner's",
		Long: `Delete tasks, with their arguments, answers, steps and results.

With --older-than, it deletes the tasks that finished at least that long ago.
With --owner and no age, it deletes all of that owner's, and stops those that run.`,
		Example: `  mcptasks purge --older-than 7d
  mcptasks purge --owner alice --yes`,
		Args: cobra.NoArgs,
	}
	d := databaseFlags(cmd)
	var text ops.FilterText
	filterFlags(cmd, &text)
	cmd.Flags().StringVar(&text.OlderThan, "older-than", "", "only those that finished before this `age`, such as 12h or 7d")
	yes := yesFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "count, and delete nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		// An unset shell variable must not widen what is deleted.
		for _, name := range []string{"service", "owner", "tool", "older-than"} {
			if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return usagef("--%s is empty", name)
			}
		}
		if text.Owner == "" && text.OlderThan == "" {
			return usagef("say what to delete, with --older-than or --owner")
		}
		filter, err := text.Parse()
		if err != nil {
			return exitError{exitUsage, err}
		}
		return d.withStore(ctx, func(store taskstore.TaskStore) error {
			plan, err := ops.PlanPurge(ctx, store, filter)
			if err != nil {
				return err
			}
			outcome := struct {
				*ops.Purge
				Deleted int `json:"deleted"`
			}{Purge: plan}
			if *dryRun {
				return a.print(outcome, func(p *page) { p.printf("This would delete %s.\n", amount(plan)) })
			}
			if plan.Tasks > 0 {
				if err := a.confirm(ctx, *yes, "This deletes "+amount(plan)+"."); err != nil {
					return err
				}
			}
			if outcome.Deleted, err = plan.Run(ctx); err != nil {
				return fmt.Errorf("stopped after deleting %s: %w", ops.Count(outcome.Deleted, "task"), err)
			}
			return a.print(outcome, func(p *page) { p.printf("Deleted %s.\n", ops.Count(outcome.Deleted, "task")) })
		})
	}
	return cmd
}

func amount(p *ops.Purge) string {
	return fmt.Sprintf("%s (%s unfinished)", ops.Count(p.Tasks, "task"), ops.Number(p.Unfinished))
}
