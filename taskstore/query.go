package taskstore

import "time"

// A Query selects and orders tasks for [TaskStore.List]. It is one of [Newest],
// [Queued], [Leased], [Abandoned] and [Expired]. Text compares byte for byte.
type Query interface{ isQuery() }

// Newest selects tasks by descending ID, which is newest first. Those past
// their retention are left out.
type Newest struct {
	Before     string // only lower IDs, if set: the last ID of the previous page
	SkipHidden bool
}

// Queued selects tasks that a node may claim now, by tool, then owner, then ID.
type Queued struct {
	// Tool, if set, selects that tool's tasks of the owners after AfterOwner.
	Tool       string
	AfterOwner Owner

	// AfterTool, if Tool is not set, selects the tasks of the tools after it.
	AfterTool string
}

// Leased selects the tasks that a node holds, in any order.
type Leased struct{ Node string }

// Abandoned selects, in any order, the tasks held by nodes whose leases had
// ended by AsOf, or that the store does not know.
type Abandoned struct{ AsOf time.Time }

// Expired selects the tasks whose ExpiresAt has come, earliest first.
type Expired struct{}

func (Newest) isQuery()    {}
func (Queued) isQuery()    {}
func (Leased) isQuery()    {}
func (Abandoned) isQuery() {}
func (Expired) isQuery()   {}
