package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Stats sums up the selected tasks, of every class.
type Stats struct {
	Counts map[Class]int `json:"counts"`
	Places map[Place]int `json:"places"`
	Stuck  []Obstacle    `json:"stuck"` // the cause with the oldest task first
	Nodes  []Node        `json:"nodes"`

	Durations Durations `json:"durations"`
	// Recent is the finished tasks by when they finished, oldest first.
	Recent       []Bucket `json:"recent"`
	BucketLength Millis   `json:"bucketMs,omitempty"`

	Next Cursor `json:"next,omitzero"`
	Coverage
}

// An Obstacle is one cause of stuck tasks.
type Obstacle struct {
	Why    string `json:"why"`
	Tasks  int    `json:"tasks"`
	Oldest *Task  `json:"oldest"`
}

// Durations are from creation to finish, so they include time spent waiting.
type Durations struct {
	Median Millis `json:"medianMs"`
	P95    Millis `json:"p95Ms"`
	Max    Millis `json:"maxMs"`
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
	at   time.Time
	took Millis
	bad  bool
}

// Stats counts the unfinished tasks, and the finished ones in the window at from.
func (s *Survey) Stats(ctx context.Context, from Cursor) (*Stats, error) {
	if err := s.readUnfinished(ctx); err != nil {
		return nil, err
	}
	stats := &Stats{
		Counts: map[Class]int{}, Places: map[Place]int{Running: 0, Queued: 0, Waiting: 0, HandedOff: 0},
		Stuck: []Obstacle{}, Nodes: []Node{}, Recent: []Bucket{},
		Coverage: Coverage{Window: s.window, UnfinishedCut: s.unfinishedCut},
	}
	for _, class := range Classes {
		stats.Counts[class] = 0
	}
	s.countUnfinished(stats)

	var endings []ending
	var end time.Time
	var err error
	stats.Next, err = s.scanFinished(ctx, from, &stats.Coverage, func(t *taskstore.Task) bool {
		stats.Counts[Finished]++
		stats.Counts[Class(t.Status)]++
		if t.ToolError {
			stats.Counts[ToolError]++
		}
		endings = append(endings, ending{t.UpdatedAt, millis(t.UpdatedAt.Sub(t.CreatedAt)), t.ToolError || t.Status == taskstore.Failed})
		if from.finishedBefore() == "" && s.selection.before == "" {
			end = t.ReadAt // the newest window runs up to now, so that a halt shows
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	stats.summarize(endings, end)
	return stats, nil
}

func (s *Survey) countUnfinished(stats *Stats) {
	holds, causes := map[string]int{}, map[string]int{}
	for _, t := range s.unfinished {
		stats.Counts[Unfinished]++
		stats.Counts[Class(t.Status)]++
		stats.Places[t.Place]++
		holds[t.Node]++
		if t.Stuck == "" {
			continue
		}
		stats.Counts[Stuck]++
		if _, known := causes[t.Stuck]; !known {
			causes[t.Stuck] = len(stats.Stuck)
			stats.Stuck = append(stats.Stuck, Obstacle{Why: t.Stuck, Oldest: t})
		}
		stats.Stuck[causes[t.Stuck]].Tasks++
	}
	for _, n := range s.cluster.nodes {
		stats.Nodes = append(stats.Nodes, Node{n.ID, n.Service, slices.Sorted(slices.Values(n.Tools)), n.RenewedAt.UTC(), holds[n.ID]})
	}
	slices.SortFunc(stats.Nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.ID, b.ID)) })
}

const maxBuckets = 48 // give or take one

var bucketLengths = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 6 * time.Hour, 12 * time.Hour,
}

// summarize fills in the durations, and the shortest buckets that reach from the
// first ending to the later of end and the last.
func (stats *Stats) summarize(endings []ending, end time.Time) {
	if len(endings) == 0 {
		return
	}
	slices.SortFunc(endings, func(a, b ending) int { return cmp.Compare(a.took, b.took) })
	stats.Durations = durationsOf(endings)

	byTime := func(a, b ending) int { return a.at.Compare(b.at) }
	if last := slices.MaxFunc(endings, byTime).at; last.After(end) {
		end = last
	}
	first := slices.MinFunc(endings, byTime).at
	least := end.Sub(first) / maxBuckets
	length := least.Truncate(day) + day
	if i := slices.IndexFunc(bucketLengths, func(d time.Duration) bool { return d > least }); i >= 0 {
		length = bucketLengths[i]
	}
	// No earlier, or time that was not read would look idle.
	start := first.Truncate(length).UTC()

	groups := make([][]ending, end.Sub(start)/length+1)
	for _, e := range endings {
		i := e.at.Sub(start) / length
		groups[i] = append(groups[i], e)
	}
	stats.BucketLength = millis(length)
	for i, group := range groups {
		b := Bucket{Start: start.Add(time.Duration(i) * length), Finished: len(group), Durations: durationsOf(group)}
		for _, e := range group {
			if e.bad {
				b.Errors++
			}
		}
		stats.Recent = append(stats.Recent, b)
	}
}

// durationsOf takes nearest ranks of endings, which are sorted by duration.
func durationsOf(endings []ending) Durations {
	if len(endings) == 0 {
		return Durations{}
	}
	rank := func(percent int) Millis { return endings[(len(endings)*percent+99)/100-1].took }
	return Durations{rank(50), rank(95), rank(100)}
}

// Count words how many tasks are in a class, with a + if a window left some unread.
func (stats *Stats) Count(c Class) string {
	if c.finished() && stats.FinishedCut || !c.finished() && stats.UnfinishedCut {
		return Number(stats.Counts[c]) + "+"
	}
	return Number(stats.Counts[c])
}

// PlacesNote words where the unfinished tasks are.
func (stats *Stats) PlacesNote() string {
	return fmt.Sprintf("%s running, %s queued, %s waiting for an answer, %s handed off",
		Number(stats.Places[Running]), Number(stats.Places[Queued]), Number(stats.Places[Waiting]), Number(stats.Places[HandedOff]))
}
