package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/ops"
)

func (a *app) statsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "stats",
		Short:   "Count tasks, say what is stuck and why, and list the live nodes",
		Example: "  mcptasks stats --service deployer --newer-than 1h",
		Args:    cobra.NoArgs,
	}
	flags := newSurveyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return flags.withSurvey(cmd.Context(), func(survey *ops.Survey, from ops.Cursor) error {
			stats, err := survey.Stats(cmd.Context(), from)
			if err != nil {
				return err
			}
			defer a.noteCoverage(stats.Coverage, stats.Next)
			return a.print(stats, func(p *page) { describeStats(p, stats) })
		})
	}
	return cmd
}

func describeStats(p *page, s *ops.Stats) {
	for _, class := range ops.Classes {
		name, note := "  "+string(class), ""
		if class == ops.Unfinished || class == ops.Finished {
			name = string(class)
		}
		switch {
		case class == ops.Unfinished:
			note = "  " + s.PlacesNote()
		case class == ops.Finished && s.Counts[class] > 0:
			note = fmt.Sprintf("  took %s at the median, %s at p95, %s at most", s.Durations.Median, s.Durations.P95, s.Durations.Max)
		}
		p.printf("%-16s %8s%s\n", name, s.Count(class), note)
	}

	if len(s.Stuck) > 0 {
		rows := [][]string{{"STUCK", "OLDEST", "WHY"}}
		for _, o := range s.Stuck {
			rows = append(rows, []string{ops.Number(o.Tasks), o.Oldest.Age.String(), o.Why})
		}
		p.printf("\n")
		p.table(rows)
	}

	if len(s.Nodes) == 0 {
		p.printf("\nNo node is live.\n")
		return
	}
	rows := [][]string{{"LIVE NODE", "SERVICE", "HOLDS", "RENEWED", "TOOLS"}}
	for _, n := range s.Nodes {
		rows = append(rows, []string{n.ID, n.Service, ops.Number(n.Holds), ops.Time(n.RenewedAt), shorten(strings.Join(n.Tools, " "), 60)})
	}
	p.printf("\n")
	p.table(rows)
}
