package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Stats sums up the selected tasks, of every class.
type Stats struct {
	ReadAt time.Time     `json:"readAt"`
	Counts map[Class]int `json:"counts"`
	Places map[Place]int `json:"places"`
	Stuck  []Obstacle    `json:"stuck"` // the cause with the oldest task first
	Tools  []*ToolStats  `json:"tools"` // the one with the most errors first

	Nodes     []Node `json:"nodes"`     // the live ones, whatever the filter
	LastNodes []Node `json:"lastNodes"` // of the services that have no live one

	Durations Durations `json:"durations"`
	// Recent is the finished tasks by when they finished, oldest first.
	Recent       []Bucket `json:"recent"`
	BucketLength Millis   `json:"bucketMs,omitempty"`

	// Since and Until are the period in which the counted tasks finished. Each is zero for no bound.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Started is when the tasks that count as started were created.
	Started struct{ Since, Until time.Time } `json:"-"`

	Window int `json:"window"`
	// UnfinishedCut says that only a window of the oldest unfinished tasks was counted.
	UnfinishedCut bool `json:"unfinishedCut"`
	// FinishedCut says that more than a window of tasks finished in the period that was asked
	// for, so that Since is later. Next continues from there.
	FinishedCut bool   `json:"finishedCut"`
	Next        Cursor `json:"next,omitzero"`
}

// An Obstacle is one cause of stuck tasks.
type Obstacle struct {
	Why    string `json:"why"`
	Tasks  int    `json:"tasks"`
	Oldest *Task  `json:"oldest"`
}

// ToolStats sums up one tool's tasks.
type ToolStats struct {
	Service  string `json:"service"`
	Tool     string `json:"tool"`
	Started  int    `json:"started"` // of the tasks that were counted, those created in the period
	Finished int    `json:"finished"`
	Errors   int    `json:"errors"` // failed, or with a tool error
	Queued   int    `json:"queued"` // now
	Durations
	CommonErrors []*ErrorGroup `json:"commonErrors"`

	took   []Millis
	groups map[string]*ErrorGroup
}

// shownErrors is how many groups of errors are given for each tool.
const shownErrors = 3

// Rate words the share of the finished tasks that erred.
func (t *ToolStats) Rate() string {
	switch percent := 100 * float64(t.Errors) / float64(t.Finished); {
	case t.Finished == 0:
		return ""
	case percent > 0 && percent < 0.1:
		return "<0.1%"
	case percent > 0 && percent < 10:
		return fmt.Sprintf("%.1f%%", percent)
	}
	return Progress(float64(t.Errors), float64(t.Finished))
}

// A tally is Stats under way.
type tally struct {
	*Stats
	tools    map[serviceTool]*ToolStats
	endings  []ending
	started  taskstore.IDRange
	byEnding map[taskstore.Ending]int
}

// Stats counts the unfinished tasks, and those that finished in the filter's period, from the
// latest or from a cursor that Stats gave.
func (s *Survey) Stats(ctx context.Context, from Cursor) (*Stats, error) {
	unfinished, err := s.store.List(ctx, s.filter.scope(), s.filter.oldest(s.now), s.window+1)
	if err != nil {
		return nil, err
	}
	nodes, err := readCluster(ctx, s.store)
	if err != nil {
		return nil, err
	}
	q := from.resume(s.filter.finished(s.now))
	stats := tally{tools: map[serviceTool]*ToolStats{}, byEnding: map[taskstore.Ending]int{}, Stats: &Stats{
		ReadAt: s.now.UTC(), Counts: map[Class]int{}, Places: map[Place]int{Running: 0, Queued: 0, Waiting: 0, HandedOff: 0},
		Stuck: []Obstacle{}, Tools: []*ToolStats{}, Recent: []Bucket{},
		Since: q.Since.UTC(), Until: q.Until.UTC(), Window: s.window, UnfinishedCut: len(unfinished) > s.window,
	}}
	if q.Below.At > 0 {
		stats.Until = time.UnixMilli(q.Below.At).UTC()
	}
	unfinished = unfinished[:min(len(unfinished), s.window)]
	finishedSince := make(map[string]bool, len(unfinished))
	for _, t := range unfinished {
		finishedSince[t.ID] = false
	}

	var last *taskstore.Task
	err = s.scanFinished(ctx, q, scanBatch, func(t *taskstore.Task) bool {
		// It stops between two milliseconds, so that a list of the period has just the same tasks.
		if len(stats.endings) >= s.window && (t.Unindexed || t.UpdatedAt.Before(last.UpdatedAt)) {
			stats.FinishedCut, stats.Since, stats.Next = true, last.UpdatedAt.UTC(), from.past(q, last)
			return false
		}
		if _, known := finishedSince[t.ID]; known {
			finishedSince[t.ID] = true
		}
		last = t
		stats.addFinished(t)
		return true
	})
	if err != nil {
		return nil, err
	}
	stats.narrowStarted(s.filter)
	stats.addUnfinished(nodes, slices.DeleteFunc(unfinished, func(t *taskstore.Task) bool { return finishedSince[t.ID] }))
	stats.sumUp()
	stats.Nodes, stats.LastNodes, err = nodes.nodes(ctx, s.store, s.now, max(s.window, DefaultWindow))
	return stats.Stats, err
}

func (stats *tally) toolOf(t *taskstore.Task) *ToolStats {
	key := serviceTool{t.Service, t.Tool}
	if stats.tools[key] == nil {
		stats.tools[key] = &ToolStats{Service: t.Service, Tool: t.Tool, groups: map[string]*ErrorGroup{}}
		stats.Tools = append(stats.Tools, stats.tools[key])
	}
	return stats.tools[key]
}

func (stats *tally) addFinished(t *taskstore.Task) {
	tool := stats.toolOf(t)
	e := ending{t.ID, tool, t.UpdatedAt, millis(t.UpdatedAt.Sub(t.CreatedAt)), erred(t)}
	stats.endings, tool.took = append(stats.endings, e), append(tool.took, e.took)
	stats.byEnding[t.Ending()]++
	if tool.Finished++; !e.erred {
		return
	}
	tool.Errors++
	text := message(t)
	key := errorKey(text)
	if tool.groups[key] == nil {
		tool.groups[key] = &ErrorGroup{Key: key, Text: text}
	}
	group := tool.groups[key]
	group.Tasks, group.Varies = group.Tasks+1, group.Varies || text != group.Text
}

// narrowStarted sets Started to where the period and the filter's bounds on creation overlap.
func (stats *tally) narrowStarted(f Filter) {
	since, until := stats.Since, cmp.Or(stats.Until, f.olderThan.at(stats.ReadAt)) // Since is already no earlier than newerThan
	if older := f.olderThan.at(stats.ReadAt); !older.IsZero() && older.Before(until) {
		until = older
	}
	stats.Started.Since, stats.Started.Until = since, until
	stats.started = Filter{newerThan: when{time: since}, olderThan: when{time: until}}.ids(stats.ReadAt)
}

func (stats *tally) addUnfinished(nodes *cluster, tasks []*taskstore.Task) {
	causes := map[string]int{}
	for _, stored := range tasks {
		stored := *stored
		stored.ReadAt = tasks[0].ReadAt // so that the text of a cause is the same for all
		t, tool := nodes.explain(&stored), stats.toolOf(&stored)
		for _, class := range Classes {
			if class.hasUnfinished(t) {
				stats.Counts[class]++
			}
		}
		if stats.Places[t.Place]++; t.Place == Queued {
			tool.Queued++
		}
		if stats.started.Contains(t.ID) {
			tool.Started++
		}
		if t.Stuck == "" {
			continue
		}
		if _, known := causes[t.Stuck]; !known {
			causes[t.Stuck] = len(stats.Stuck)
			stats.Stuck = append(stats.Stuck, Obstacle{Why: t.Stuck, Oldest: t})
		}
		stats.Stuck[causes[t.Stuck]].Tasks++
	}
}

func (stats *tally) sumUp() {
	for _, class := range Classes {
		stats.Counts[class] += 0 // so that JSON has every class
		for _, e := range endings[class] {
			stats.Counts[class] += stats.byEnding[e]
		}
	}
	for _, e := range stats.endings {
		if stats.started.Contains(e.id) {
			e.tool.Started++
		}
	}
	for _, tool := range stats.Tools {
		tool.Durations = durationsOf(tool.took)
		groups := slices.AppendSeq([]*ErrorGroup{}, maps.Values(tool.groups))
		slices.SortFunc(groups, func(a, b *ErrorGroup) int { return cmp.Or(b.Tasks-a.Tasks, cmp.Compare(a.Key, b.Key)) })
		tool.CommonErrors = groups[:min(len(groups), shownErrors)]
	}
	slices.SortFunc(stats.Tools, func(a, b *ToolStats) int {
		return cmp.Or(b.Errors-a.Errors, b.Started-a.Started, cmp.Compare(a.Tool, b.Tool), cmp.Compare(a.Service, b.Service))
	})
	stats.fillBuckets(stats.endings)
}

// Count words how many tasks are in a class, with a + if a window left some unread.
func (stats *Stats) Count(c Class) string {
	if c.Finished() && stats.FinishedCut || !c.Finished() && stats.UnfinishedCut {
		return Number(stats.Counts[c]) + "+"
	}
	return Number(stats.Counts[c])
}

// Period words when the counted tasks finished.
func (stats *Stats) Period() string {
	switch end := cmp.Or(stats.Until, stats.ReadAt); {
	case stats.Since.IsZero() && stats.Until.IsZero():
		return "all that are still kept"
	case stats.Since.IsZero():
		return "before " + Time(end)
	case stats.Until.IsZero():
		return "the last " + Duration(end.Sub(stats.Since)) + ", since " + Time(stats.Since)
	default:
		return "the " + Duration(end.Sub(stats.Since)) + " from " + Time(stats.Since) + " to " + Time(end)
	}
}

// UnfinishedNote words UnfinishedCut.
func (stats *Stats) UnfinishedNote() string {
	return "There are more than " + Count(stats.Window, "unfinished task") + ". Only the oldest are counted."
}

// FinishedNote words FinishedCut.
func (stats *Stats) FinishedNote() string {
	return "More than " + Count(stats.Window, "task") + " finished in the chosen period, so the figures cover only " + stats.Period() + "."
}

// PlacesNote words where the unfinished tasks are.
func (stats *Stats) PlacesNote() string {
	return fmt.Sprintf("%s running, %s queued, %s waiting, %s handed off",
		Number(stats.Places[Running]), Number(stats.Places[Queued]), Number(stats.Places[Waiting]), Number(stats.Places[HandedOff]))
}
