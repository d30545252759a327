package taskstore

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// An Ending is how a task finished: its status, with tool errors told apart from successes.
type Ending string

// The endings.
const (
	EndedWell      Ending = "succeeded"
	EndedToolError Ending = "tool_error"
	EndedFailed           = Ending(Failed)
	EndedCancelled        = Ending(Cancelled)
)

// Ending returns how t finished, or "" if it has not.
func (t *Task) Ending() Ending {
	switch {
	case !t.Finished():
		return ""
	case t.ToolError:
		return EndedToolError
	case t.Status == Completed:
		return EndedWell
	}
	return Ending(t.Status)
}

// A Position is a finished task's place in the order of [Finished].
type Position struct {
	At int64 // when it finished, in Unix milliseconds; 0 if it is [Task.Unindexed]
	ID string
}

// Position returns the position of t, which has finished.
func (t *Task) Position() Position {
	if t.Unindexed {
		return Position{ID: t.ID}
	}
	return Position{t.UpdatedAt.UnixMilli(), t.ID}
}

// Compare orders positions from the earliest.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.At, other.At), strings.Compare(p.ID, other.ID))
}

// Finished selects the finished tasks that are within their retention, by descending
// [Position]: the last to finish comes first. A field that is zero selects every task.
type Finished struct {
	Tool    string
	Endings []Ending
	IDs     IDRange

	// Since and Until select the tasks that finished at or after Since, and before Until.
	Since, Until time.Time

	// Below is the position of the last task of the previous page. Leave it zero with ByID.
	Below Position

	// ByID orders the tasks by descending ID instead. With IDs.Before, that finds old tasks
	// without passing over all that were created later.
	ByID bool
}

// Compare orders tasks as q does.
func (q Finished) Compare(a, b *Task) int {
	if q.ByID {
		return strings.Compare(b.ID, a.ID)
	}
	return b.Position().Compare(a.Position())
}

// After returns the query for the page that follows t.
func (q Finished) After(t *Task) Finished {
	if q.ByID {
		q.IDs.Before = t.ID
	} else {
		q.Below = t.Position()
	}
	return q
}

// Selects reports whether q selects t, as of t.ReadAt.
func (q Finished) Selects(t *Task) bool {
	at := t.UpdatedAt.UnixMilli()
	return t.Finished() && Everything().Finds(t) && (q.Tool == "" || t.Tool == q.Tool) &&
		(len(q.Endings) == 0 || slices.Contains(q.Endings, t.Ending())) && q.IDs.Contains(t.ID) &&
		(q.Since.IsZero() || at >= q.Since.UnixMilli()) && (q.Until.IsZero() || at < q.Until.UnixMilli()) &&
		(q.Below.ID == "" || t.Position().Compare(q.Below) < 0)
}
