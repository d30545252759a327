package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/internal/record"
)

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List tasks, and say where each unfinished one is",
		Long:  "List unfinished tasks, oldest first, and then finished ones, from the last to finish.\nWith --older-than and no --until, those are from the last to be created.",
		Example: `  mcptasks list --status stuck
  mcptasks list --status unfinished --older-than 1h
  mcptasks list --owner alice --tool deploy --status errors --since 2h`,
		Args: cobra.NoArgs,
	}
	flags := newSurveyFlags(cmd)
	var classes []string
	for _, class := range ops.Classes {
		classes = append(classes, string(class))
	}
	cmd.Flags().StringVar(&flags.filter.Status, "status", "", "only one of: "+strings.Join(classes, ", "))
	complete(cmd, "status", classes...)
	cmd.Flags().StringVar(&flags.filter.Error, "error", "", "only those with the error that has this `key` in stats")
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
			defer a.noteRest(list)
			return a.print(list, func(p *page) { describeList(p, list.Tasks) })
		})
	}
	return cmd
}

// noteRest says how to find what the list does not have.
func (a *app) noteRest(list *ops.Listing) {
	for _, s := range list.Suggestions {
		a.notef("Did you mean --%s %s?", s.Filter, shellQuote(oneLine(s.Name)))
	}
	if !list.Next.IsZero() {
		a.notef("%s Continue with --cursor %s", cmp.Or(list.Note(), "There are more."), list.Next)
	}
}

func describeList(p *page, tasks []*ops.Task) {
	if len(tasks) == 0 {
		p.printf("No tasks found.\n")
		return
	}
	rows := [][]string{{"ID", "SERVICE", "OWNER", "TOOL", "STATUS", "AGE", "FINISHED", "DETAIL"}}
	for _, t := range tasks {
		finished, detail := "-", t.Where
		if t.Finished() {
			finished, detail = ops.Time(t.FinishedAt), "took "+t.Took.String()
		}
		if remark := t.Remark(); remark != "" {
			detail += ": " + record.Abridge(remark, 100)
		}
		rows = append(rows, []string{t.ID, t.Service, shorten(t.OwnerName, 40), t.Tool, string(t.Class()), t.Age.String(), finished, detail})
	}
	p.table(rows)
}
