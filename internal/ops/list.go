package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// DefaultWindow is the most tasks of each kind, unfinished and finished, that one answer reads.
const DefaultWindow = 50_000

// scanBatch keeps each read short.
const scanBatch = 2000

// A Survey answers questions about the tasks that a filter selects.
type Survey struct {
	store  taskstore.TaskStore
	filter Filter
	now    time.Time // from which the filter's ages count
	window int
}

// NewSurvey reads nothing yet.
func NewSurvey(store taskstore.TaskStore, f Filter, window int) *Survey {
	return &Survey{store: store, filter: f, now: time.Now(), window: window}
}

// scanFinished visits the tasks that q selects, in its order, until visit returns false. size is
// how many that is likely to be.
func (s *Survey) scanFinished(ctx context.Context, q taskstore.Finished, size int, visit func(*taskstore.Task) bool) error {
	for size = min(size, scanBatch); ; size = min(4*size, scanBatch) {
		tasks, err := s.store.List(ctx, s.filter.scope(), q, size)
		if err != nil || slices.ContainsFunc(tasks, func(t *taskstore.Task) bool { return !visit(t) }) || len(tasks) < size {
			return err
		}
		q = q.After(tasks[size-1])
	}
}

// A Cursor is where an answer stopped. The zero Cursor is the start.
//
// A list has two parts: the tasks that were unfinished at the cursor's time, by ID, and then
// those that had finished, by their finish. So a task that finishes while someone pages
// through the list keeps its place, and comes exactly once. In a list of old tasks the second
// part is by descending ID.
type Cursor struct {
	finished bool   // it is in the second part
	at       int64  // in Unix milliseconds: the time between the parts, or in a second part by finish the last task's
	id       string // the last task's, or "" at the start of the second part
}

// commitLag is how long after the time of its finish a task may still be read as unfinished.
// The parts of a list are divided so long before it is read.
const commitLag = 2 * time.Second

// IsZero reports whether c is the start or, in an answer, that nothing is left.
func (c Cursor) IsZero() bool { return c == Cursor{} }

func (c Cursor) String() string {
	switch {
	case c.IsZero():
		return ""
	case c.finished:
		return fmt.Sprintf("f-%d-%s", c.at, c.id)
	}
	return fmt.Sprintf("u-%d-%s", c.at, c.id)
}

// MarshalText is [Cursor.String].
func (c Cursor) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// ParseCursor is the inverse of [Cursor.String].
func ParseCursor(s string) (Cursor, error) {
	s = strings.TrimSpace(s)
	kind, rest, _ := strings.Cut(s, "-")
	at, id, _ := strings.Cut(rest, "-")
	c := Cursor{finished: kind == "f", id: id}
	c.at, _ = strconv.ParseInt(at, 10, 64) // if it is no number, c will not be written as s
	if c.String() != s || id != "" && !taskstore.ValidID(id) {
		return Cursor{}, errors.New("the cursor is not one that an earlier page gave")
	}
	return c, nil
}

// past returns the cursor that follows t, which q found from c.
func (c Cursor) past(q taskstore.Finished, t *taskstore.Task) Cursor {
	if q.ByID {
		return Cursor{true, c.at, t.ID}
	}
	return Cursor{true, t.Position().At, t.ID}
}

// resume narrows q to the finished tasks from c on.
func (c Cursor) resume(q taskstore.Finished) taskstore.Finished {
	if c.finished && c.id != "" {
		if !q.ByID {
			q.Below = taskstore.Position{At: c.at, ID: c.id}
			return q
		}
		q.IDs.Before = min(q.IDs.Before, c.id)
	}
	if until := time.UnixMilli(c.at); c.at > 0 && (q.Until.IsZero() || until.Before(q.Until)) {
		q.Until = until
	}
	return q
}

// A Listing is one page of tasks.
type Listing struct {
	Tasks []*Task `json:"tasks"`
	Next  Cursor  `json:"next,omitzero"`

	// The store cannot select stuck or queued tasks, or those with one error. A search for them
	// ends after a window of tasks, and then sets one of these. Next goes on from there.
	UnfinishedCut bool `json:"unfinishedCut"`
	FinishedCut   bool `json:"finishedCut"`
	Window        int  `json:"window"`

	Suggestions []Suggestion `json:"suggestions,omitempty"` // if nothing was found
}

// Note words what the search left unread, or is "".
func (l *Listing) Note() string {
	if !l.UnfinishedCut && !l.FinishedCut {
		return ""
	}
	return "The search stopped after " + Count(l.Window, "task") + "."
}

// List returns a page of the unfinished tasks, oldest first, and then the finished ones, the
// last to finish first. With an age to be older than and no end to the period, the last to be
// created comes first instead.
func (s *Survey) List(ctx context.Context, from Cursor, limit int) (_ *Listing, err error) {
	limit = min(limit, math.MaxInt32)
	list, f := &Listing{Tasks: []*Task{}, Window: s.window}, s.filter
	rest := from
	if !from.finished && !f.class.Finished() && f.errorKey == "" {
		if rest, err = s.listUnfinished(ctx, list, from, limit); err != nil {
			return nil, err
		}
	}
	if list.Next.IsZero() && (f.class == "" || f.class.Finished()) {
		err = s.listFinished(ctx, list, rest, limit)
	}
	if err == nil && len(list.Tasks) == 0 && from.IsZero() {
		list.Suggestions, err = suggest(ctx, s.store, f)
	}
	return list, err
}

// listUnfinished adds the first part of the list, and returns the start of the second.
func (s *Survey) listUnfinished(ctx context.Context, list *Listing, from Cursor, limit int) (Cursor, error) {
	q, class, size := s.filter.oldest(s.now), s.filter.class, limit+1
	q.IDs.After = max(q.IDs.After, from.id)
	switch status := taskstore.Status(class); {
	case status == taskstore.Working || status == taskstore.InputRequired:
		q.Status = status
	case class == Stuck || class == Queue:
		size = s.window + 1
	}
	tasks, err := s.store.List(ctx, s.filter.scope(), q, size)
	if err != nil {
		return from, err
	}
	rest := Cursor{finished: true, at: from.at}
	if from.IsZero() && len(tasks) > 0 {
		rest.at = tasks[0].ReadAt.Add(-commitLag).UnixMilli()
	}
	if class == "" && rest.at > 0 {
		if !from.IsZero() { // tasks that came after the first page would push its end ever further off
			created := taskstore.IDAt(time.UnixMilli(from.at).Add(commitLag + time.Millisecond))
			q.IDs.Before = min(cmp.Or(q.IDs.Before, created), created)
		}
		if tasks, err = s.withFinishedSince(ctx, tasks, time.UnixMilli(rest.at), q.IDs); err != nil {
			return from, err
		}
	}
	nodes, err := readCluster(ctx, s.store)
	if err != nil {
		return from, err
	}
	for i, t := range tasks {
		view := nodes.explain(t)
		if selected := class.hasUnfinished(view); selected && len(list.Tasks) == limit || i == size-1 {
			list.Next, list.UnfinishedCut = Cursor{at: rest.at, id: tasks[i-1].ID}, len(list.Tasks) < limit
			break
		} else if selected {
			list.Tasks = append(list.Tasks, view)
		}
	}
	// Within a page, those that have just finished can go where they belong.
	slices.SortStableFunc(list.Tasks, func(a, b *Task) int {
		return cmp.Or(compareBool(a.Finished(), b.Finished()), b.position.Compare(a.position))
	})
	return rest, nil
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// withFinishedSince adds, to unfinished tasks that were read a moment ago, those that have
// finished since a time. It returns them by ID, each as it was last read.
func (s *Survey) withFinishedSince(ctx context.Context, unfinished []*taskstore.Task, since time.Time, ids taskstore.IDRange) (tasks []*taskstore.Task, _ error) {
	q := s.filter.finished(s.now)
	if q.IDs = ids; since.After(q.Since) {
		q.Since = since
	}
	err := s.scanFinished(ctx, q, scanBatch, func(t *taskstore.Task) bool {
		tasks = append(tasks, t)
		return true
	})
	tasks = append(tasks, unfinished...)
	slices.SortStableFunc(tasks, func(a, b *taskstore.Task) int { return strings.Compare(a.ID, b.ID) })
	return slices.CompactFunc(tasks, func(a, b *taskstore.Task) bool { return a.ID == b.ID }), err
}

// listFinished adds the second part of the list.
func (s *Survey) listFinished(ctx context.Context, list *Listing, from Cursor, limit int) error {
	q, key := s.filter.finished(s.now), s.filter.errorKey
	// In the order of finish, old tasks would be found only after all that were created later.
	q.ByID = q.IDs.Before != "" && q.Until.IsZero()
	q = from.resume(q)
	if q.Endings = endings[s.filter.class]; key != "" && s.filter.class == "" {
		q.Endings = endings[Errors]
	}
	shown, read := map[string]bool{}, 0
	for _, t := range list.Tasks {
		shown[t.ID] = true // in case a commit took longer than commitLag
	}
	return s.scanFinished(ctx, q, limit-len(list.Tasks)+1, func(t *taskstore.Task) bool {
		selected := !shown[t.ID] && (key == "" || erred(t) && errorKey(message(t)) == key)
		if read++; selected && len(list.Tasks) == limit || key != "" && read > s.window {
			list.Next, list.FinishedCut = from, len(list.Tasks) < limit
			return false
		}
		if from = from.past(q, t); selected {
			list.Tasks = append(list.Tasks, summarize(t))
		}
		return true
	})
}
