package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

func (a *app) statsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "stats",
		Short:   "Say which tools are failing and what is stuck, and why; and list the live nodes",
		Example: "  mcptasks stats --service deployer --since 1h",
		Args:    cobra.NoArgs,
	}
	flags := newSurveyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return flags.withSurvey(cmd.Context(), func(survey *ops.Survey, from ops.Cursor) error {
			stats, err := survey.Stats(cmd.Context(), from)
			if err != nil {
				return err
			}
			defer a.noteUncounted(stats)
			return a.print(stats, func(p *page) { describeStats(p, stats) })
		})
	}
	return cmd
}

func (a *app) noteUncounted(s *ops.Stats) {
	if s.UnfinishedCut {
		a.notef("%s Raise --window, or narrow the filter.", s.UnfinishedNote())
	}
	if s.FinishedCut {
		a.notef("%s Raise --window, or continue with --cursor %s", s.FinishedNote(), s.Next)
	}
}

func describeStats(p *page, s *ops.Stats) {
	p.printf("Read at %s. Finished tasks: %s.\n\n", ops.Time(s.ReadAt), s.Period())
	for _, class := range ops.Classes {
		if class == ops.Queue || class == ops.Errors || class == ops.Class(taskstore.Completed) {
			continue // each overlaps others
		}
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

	describeToolStats(p, s.Tools)

	for _, n := range s.LastNodes {
		p.printf("\nThe last node of %s %s.\n", oneLine(n.Service), n.Ended)
	}
	if len(s.Nodes) == 0 {
		p.printf("\nNo node is live, so no task can run. Start one.\n")
		return
	}
	rows := [][]string{{"LIVE NODE", "SERVICE", "HOLDS", "RENEWED", "TOOLS"}}
	for _, n := range s.Nodes {
		rows = append(rows, []string{n.ID, n.Service, ops.Number(n.Holds), ops.Time(n.RenewedAt), shorten(strings.Join(n.Tools, " "), 60)})
	}
	p.printf("\n")
	p.table(rows)
}

func describeToolStats(p *page, tools []*ops.ToolStats) {
	rows := [][]string{{"SERVICE", "TOOL", "STARTED", "FAILED", "RATE", "MEDIAN", "P95", "QUEUED"}}
	causes := [][]string{{"SERVICE", "TOOL", "TASKS", "KEY", "COMMONEST ERRORS"}}
	for _, t := range tools {
		median, p95 := "-", "-"
		if t.Finished > 0 {
			median, p95 = t.Median.String(), t.P95.String()
		}
		rows = append(rows, []string{t.Service, t.Tool, ops.Number(t.Started), ops.Number(t.Errors), cmp.Or(t.Rate(), "-"), median, p95, ops.Number(t.Queued)})
		for _, e := range t.CommonErrors {
			causes = append(causes, []string{t.Service, t.Tool, ops.Number(e.Tasks), e.Key, record.Abridge(e.Text, 100)})
		}
	}
	for _, table := range [][][]string{rows, causes} {
		if len(table) > 1 {
			p.printf("\n")
			p.table(table)
		}
	}
}
