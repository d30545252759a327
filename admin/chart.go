package admin

import (
	"fmt"
	"math"
	"time"

	"github.com/mcptasks/mcptasks/internal/ops"
)

// A chart is bars on a scale of 0 to 100, each with a smaller bar before it.
type chart struct {
	Kind, Title string
	Back, Front string // what the two bars are
	Peak        string
	From, To    string
	Bars        []bar
}

type bar struct {
	Back, Front float64
	Label       string
}

func charts(s *ops.Stats) []chart {
	if len(s.Recent) == 0 {
		return nil
	}
	var most int
	var longest ops.Millis
	for _, b := range s.Recent {
		most, longest = max(most, b.Finished), max(longest, b.P95)
	}
	first, last := s.Recent[0].Start, s.Recent[len(s.Recent)-1].Start
	layout := "15:04:05"
	if last.Sub(first) > time.Hour {
		layout = "Jan 2 15:04"
	}
	from, to := first.Format(layout), last.Format(layout)+" UTC"
	throughput := chart{"throughput", "Finished per " + s.BucketLength.String(), "all", "errors", ops.Number(most), from, to, nil}
	durations := chart{"durations", "Time to finish", "p95", "median", longest.String(), from, to, nil}
	for _, b := range s.Recent {
		at := b.Start.Format(layout)
		throughput.Bars = append(throughput.Bars, bar{height(b.Finished, most), height(b.Errors, most),
			fmt.Sprintf("%s: %s finished, %s", at, ops.Number(b.Finished), ops.Count(b.Errors, "error"))})
		durations.Bars = append(durations.Bars, bar{height(b.P95, longest), height(b.Median, longest),
			fmt.Sprintf("%s: median %s, p95 %s", at, b.Median, b.P95)})
	}
	return []chart{throughput, durations}
}

// height keeps anything above zero visible.
func height[N int | ops.Millis](value, peak N) float64 {
	if value == 0 {
		return 0
	}
	return max(math.Round(1000*float64(value)/float64(peak))/10, 2)
}
