package taskstore

import "time"

// A Query selects and orders tasks for [TaskStore.List]. It is one of [Newest],
// [Active], [Oldest], [Finished], [Queued], [Delayed], [Leased], [Abandoned], [Expired] and
// [EventsDue]. Text compares byte for byte. A task that cannot be decoded is passed over,
// unless the query says otherwise.
type Query interface{ isQuery() }

// Newest selects tasks by descending ID, which is newest first.
type Newest struct {
	Before        string // only lower IDs, if set: the last of the previous page, or an [IDAt]
	SkipHidden    bool
	PastRetention bool // also those past their retention that are not yet swept

	// Unreadable also selects the tasks that cannot be decoded, so that they can be deleted.
	// They have what could be read of them, and a damaged one is given as [Failed].
	Unreadable bool
}

// Active selects the unfinished tasks, in any order. Its cost does not grow with
// the number of finished ones.
type Active struct{}

// Oldest selects unfinished tasks by ascending ID. A field that is zero selects every task.
// Its cost does not grow with the number of finished ones.
type Oldest struct {
	Tool   string
	Status Status
	IDs    IDRange
}

// Selects reports whether q selects t.
func (q Oldest) Selects(t *Task) bool {
	return !t.Finished() && (q.Tool == "" || t.Tool == q.Tool) && (q.Status == "" || t.Status == q.Status) && q.IDs.Contains(t.ID)
}

// An IDRange is the IDs between two others, either of which may be "" for no bound. With
// [IDAt] it is a range of times of creation.
type IDRange struct{ After, Before string }

// Contains reports whether id is in r.
func (r IDRange) Contains(id string) bool { return id > r.After && (r.Before == "" || id < r.Before) }

// Queued selects tasks that a node may claim now, by tool, then owner, then ID.
type Queued struct {
	// Tool, if set, selects that tool's tasks of the owners after AfterOwner.
	Tool       string
	AfterOwner Owner

	// AfterTool, if Tool is not set, selects the tasks of the tools after it.
	AfterTool string
}

// Delayed selects the queued tasks that no node may claim yet, earliest first.
type Delayed struct{}

// EventsDue selects the tasks whose EventAt has come, earliest first.
type EventsDue struct{}

// Leased selects the tasks that a node runs or has reserved, in any order.
type Leased struct{ Node string }

// Abandoned selects, in any order, the tasks run or reserved by nodes whose leases
// had ended by AsOf, or that the store does not know.
type Abandoned struct{ AsOf time.Time }

// Expired selects the tasks whose ExpiresAt has come, earliest first. It includes damaged
// tasks, as [Newest.Unreadable] does, but not those of a newer mcptasks.
type Expired struct{}

func (Newest) isQuery()    {}
func (Active) isQuery()    {}
func (Oldest) isQuery()    {}
func (Finished) isQuery()  {}
func (Queued) isQuery()    {}
func (Delayed) isQuery()   {}
func (EventsDue) isQuery() {}
func (Leased) isQuery()    {}
func (Abandoned) isQuery() {}
func (Expired) isQuery()   {}
