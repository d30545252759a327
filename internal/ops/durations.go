package ops

import (
	"slices"
	"time"
)

// Durations are from creation to finish, so they include time spent waiting.
type Durations struct {
	Median Millis `json:"medianMs"`
	P95    Millis `json:"p95Ms"`
	Max    Millis `json:"maxMs"`
}

// durationsOf sorts took, and takes nearest ranks.
func durationsOf(took []Millis) Durations {
	if len(took) == 0 {
		return Durations{}
	}
	slices.Sort(took)
	rank := func(percent int) Millis { return took[(len(took)*percent+99)/100-1] }
	return Durations{rank(50), rank(95), rank(100)}
}

// A Bucket is the tasks that finished in one stretch of time.
type Bucket struct {
	Start    time.Time `json:"start"`
	Finished int       `json:"finished"`
	Errors   int       `json:"errors"` // failed, or with a tool error
	Durations
}

// An ending is what the statistics keep of a finished task.
type ending struct {
	id    string
	tool  *ToolStats
	at    time.Time
	took  Millis
	erred bool
}

const maxBuckets = 48 // give or take one

var bucketLengths = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 6 * time.Hour, 12 * time.Hour,
}

// fillBuckets sets the durations, and the shortest buckets that reach from the first ending to
// the last. A period with no end reaches to now, so that a halt shows.
func (stats *Stats) fillBuckets(endings []ending) {
	if len(endings) == 0 {
		return
	}
	byTime := func(a, b ending) int { return a.at.Compare(b.at) }
	first, end := slices.MinFunc(endings, byTime).at, slices.MaxFunc(endings, byTime).at
	if stats.Until.IsZero() && stats.ReadAt.After(end) {
		end = stats.ReadAt
	}
	least := end.Sub(first) / maxBuckets
	length := least.Truncate(day) + day
	if i := slices.IndexFunc(bucketLengths, func(d time.Duration) bool { return d > least }); i >= 0 {
		length = bucketLengths[i]
	}
	// No earlier, or time that was not read would look idle.
	start := first.Truncate(length).UTC()

	stats.BucketLength, stats.Recent = millis(length), make([]Bucket, end.Sub(start)/length+1)
	took := make([][]Millis, len(stats.Recent))
	for _, e := range endings {
		i := e.at.Sub(start) / length
		if took[i] = append(took[i], e.took); e.erred {
			stats.Recent[i].Errors++
		}
	}
	for i := range stats.Recent {
		b := &stats.Recent[i]
		b.Start, b.Finished, b.Durations = start.Add(time.Duration(i)*length), len(took[i]), durationsOf(took[i])
	}
	stats.Durations = durationsOf(slices.Concat(took...))
}
