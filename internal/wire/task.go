package wire

import (
	"encoding/json"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// TaskCore is what both generations say of a task.
type TaskCore struct {
	mcp.ResultBase
	ID        string    `json:"taskId"`
	Status    string    `json:"status"`
	Message   string    `json:"statusMessage,omitempty"`
	CreatedAt Timestamp `json:"createdAt"`
	UpdatedAt Timestamp `json:"lastUpdatedAt"`
}

// A Timestamp is a time in ISO 8601.
type Timestamp string

// At returns t in UTC, to the millisecond.
func At(t time.Time) Timestamp {
	// Package time is much quicker at its own layouts. This one drops trailing zeros, so the time
	// is given a fourth decimal, which is then cut off.
	var room [32]byte
	text := t.UTC().Truncate(time.Millisecond).Add(time.Millisecond/10).AppendFormat(room[:0], time.RFC3339Nano)
	return Timestamp(append(text[:len(text)-len("1Z")], 'Z'))
}

// Task is a task on the extension, as a server writes it.
type Task struct {
	ResultType string `json:"resultType,omitempty"`
	TaskCore
	TTLMs          int64 `json:"ttlMs"`
	PollIntervalMs int64 `json:"pollIntervalMs"`

	InputRequests map[string]json.RawMessage `json:"inputRequests,omitempty"`
	Result        json.RawMessage            `json:"result,omitempty"`
	Error         json.RawMessage            `json:"error,omitempty"`
}

// LegacyTask is a task on 2025-11-25, as a server writes it.
type LegacyTask struct {
	TaskCore
	TTL          int64 `json:"ttl"`
	PollInterval int64 `json:"pollInterval"`
}

// LegacyCreated answers a legacy tools/call that asked for a task.
type LegacyCreated struct {
	mcp.ResultBase
	Task *LegacyTask `json:"task"`
}

// LegacyList answers tasks/list.
type LegacyList struct {
	mcp.ResultBase
	Tasks      []*LegacyTask `json:"tasks"`
	NextCursor string        `json:"nextCursor,omitempty"`
}

// Ack is the extension's empty result.
type Ack struct {
	mcp.ResultBase
	ResultType string `json:"resultType"`
}

// TaskParams are the parameters of every tasks/* request, as a server reads them.
type TaskParams struct {
	mcp.ParamsBase
	ID string `json:"taskId,omitempty"`
	// Raw, since one answer of an unknown shape must not spoil the others.
	InputResponses map[string]json.RawMessage `json:"inputResponses,omitempty"`
	Cursor         string                     `json:"cursor,omitempty"`
}

// Listening acknowledges a subscriptions/listen that named tasks.
type Listening struct {
	Meta          mcp.Meta `json:"_meta"`
	Notifications struct {
		mcp.NotificationSubscriptions
		TaskIDs []string `json:"taskIds"`
	} `json:"notifications"`
}

// Related is the value of [MetaRelatedTask].
func Related(taskID string) map[string]any { return map[string]any{"taskId": taskID} }
