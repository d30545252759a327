package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/ops"
)

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List tasks, and say where each unfinished one is",
		Long:  "List unfinished tasks, oldest first, and then finished ones, newest first.",
		Example: `  mcptasks list --status stuck
  mcptasks list --status unfinished --older-than 1h
  mcptasks list --owner alice --tool deploy --status failed`,
		Args: cobra.NoArgs,
	}
	flags := newSurveyFlags(cmd)
	var classes []string
	for _, class := range ops.Classes {
		classes = append(classes, string(class))
	}
	cmd.Flags().StringVar(&flags.filter.Status, "status", "", "only one of: "+strings.Join(classes, ", "))
	complete(cmd, "status", classes...)
	limit := cmd.Flags().Int("limit", 50, "tasks on a page")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *limit < 1 {
			return usagef("--limit must be at least 1")
		}
		return flags.withSurvey(cmd.Context(), func(survey *ops.Survey, from ops.Cursor) error {
			list, err := survey.List(cmd.Context(), from, *limit)
			if err != nil {
				return err
			}
			defer a.noteCoverage(list.Coverage, list.Next)
			return a.print(list, func(p *page) { describeList(p, list.Tasks) })
		})
	}
	return cmd
}

func describeList(p *page, tasks []*ops.Task) {
	if len(tasks) == 0 {
		p.printf("No tasks found.\n")
		return
	}
	rows := [][]string{{"ID", "SERVICE", "OWNER", "TOOL", "STATUS", "AGE", "DETAIL"}}
	for _, t := range tasks {
		detail := cmp.Or(t.Where, "took "+t.Took.String())
		if remark := t.Remark(); remark != "" {
			detail += ": " + shorten(remark, 60)
		}
		rows = append(rows, []string{t.ID, t.Service, t.Owner, t.Tool, string(t.Class()), t.Age.String(), detail})
	}
	p.table(rows)
}
