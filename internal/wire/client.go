package wire

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tidwall/gjson"
)

// A ReceivedTask is a task as a client reads it, from a server of either
// generation. Decoding is lenient, because other people's servers write it.
type ReceivedTask struct {
	ID        string      `json:"taskId"`
	Status    string      `json:"status"`
	Message   string      `json:"statusMessage"`
	CreatedAt lenientTime `json:"createdAt"`
	UpdatedAt lenientTime `json:"lastUpdatedAt"`

	TTLMs          *float64 `json:"ttlMs"`
	PollIntervalMs *float64 `json:"pollIntervalMs"`
	LegacyTTL      *float64 `json:"ttl"`
	LegacyInterval *float64 `json:"pollInterval"`

	InputRequests json.RawMessage            `json:"inputRequests"`
	Result        json.RawMessage            `json:"result"`
	Error         *jsonrpc.Error             `json:"error"`
	Meta          map[string]json.RawMessage `json:"_meta"`
}

// Bounds on the poll interval that a server suggests.
const (
	shortestPoll = 50 * time.Millisecond
	usualPoll    = time.Second
	longestPoll  = 30 * time.Second
)

// PollInterval is how long to wait before asking about the task again.
func (t *ReceivedTask) PollInterval() time.Duration {
	d, ok := firstMillis(longestPoll, t.PollIntervalMs, t.LegacyInterval)
	if !ok {
		return usualPoll
	}
	return max(d, shortestPoll)
}

// ExpiresAt is when the server may forget the task, or zero if it does not say.
func (t *ReceivedTask) ExpiresAt() time.Time {
	const century = 100 * 365 * 24 * time.Hour
	ttl, ok := firstMillis(century, t.TTLMs, t.LegacyTTL)
	if !ok || t.CreatedAt.IsZero() {
		return time.Time{}
	}
	return t.CreatedAt.Add(ttl)
}

// Progress returns the task's progress, if the server gives it.
func (t *ReceivedTask) Progress() (p Progress, ok bool) {
	return p, json.Unmarshal(t.Meta[MetaProgress], &p) == nil
}

// firstMillis converts the first value that is set. It clamps before it
// converts, because a large float overflows a Duration.
func firstMillis(limit time.Duration, values ...*float64) (time.Duration, bool) {
	for _, ms := range values {
		if ms != nil {
			return time.Duration(min(max(*ms*float64(time.Millisecond), 0), float64(limit))), true
		}
	}
	return 0, false
}

// lenientTime is zero for the ISO 8601 forms that Go does not read. No result
// is worth losing over a timestamp.
type lenientTime struct{ time.Time }

func (t *lenientTime) UnmarshalJSON(data []byte) error {
	if t.Time.UnmarshalJSON(data) != nil {
		t.Time = time.Time{}
	}
	t.Time = t.UTC()
	return nil
}

// MayHoldWord reports whether JSON may hold one of the quoted ASCII words, plainly
// or with escaped letters. It costs far less than parsing.
func MayHoldWord(data []byte, quoted ...string) bool {
	holds := func(s string) bool { return bytes.Contains(data, []byte(s)) }
	return slices.ContainsFunc(quoted, holds) || holds(`\u00`) && slices.ContainsFunc([]string{`\u004`, `\u005`, `\u006`, `\u007`}, holds)
}

// CreatedTask returns the task in a result, or nil if the result is an ordinary one.
func CreatedTask(result json.RawMessage) json.RawMessage {
	if !MayHoldWord(result, `"task"`, `"taskId"`) { // so that most results skip the parse
		return nil
	}
	shape, _ := Unmarshal[struct { // a field of another type leaves the others filled in
		ResultType        string
		TaskID            string
		Task              json.RawMessage
		Content           []struct{}
		StructuredContent json.RawMessage
	}](result)
	// Some servers leave out resultType. The SDK would read that as an empty success.
	unmarked := shape.TaskID != "" && len(shape.Content) == 0 && shape.StructuredContent == nil &&
		(shape.ResultType == "" || shape.ResultType == ResultComplete)
	if shape.ResultType == ResultTask || unmarked {
		return result
	}
	var legacy struct{ TaskID string }
	if json.Unmarshal(shape.Task, &legacy) == nil && legacy.TaskID != "" {
		return shape.Task
	}
	return nil
}

// A LegacyOffer is what a server offers of the tasks of 2025-11-25.
type LegacyOffer struct{ ToolCalls, List bool }

// ReadLegacyOffer reads the capabilities in an initialize or server/discover result.
func ReadLegacyOffer(result json.RawMessage) LegacyOffer {
	tasks := gjson.GetBytes(result, "capabilities.tasks")
	return LegacyOffer{ToolCalls: tasks.Get("requests.tools.call").IsObject(), List: tasks.Get("list").IsObject()}
}

// LegacyTaskTools returns the names of the tools in a tools/list result that
// may be called as tasks.
func LegacyTaskTools(result json.RawMessage) map[string]bool {
	var r struct {
		Tools []struct {
			Name      string
			Execution struct{ TaskSupport string }
		}
	}
	_ = json.Unmarshal(result, &r) // one malformed tool leaves the others filled in
	names := make(map[string]bool)
	for _, t := range r.Tools {
		if support := t.Execution.TaskSupport; support == "optional" || support == "required" {
			names[t.Name] = true
		}
	}
	return names
}

// RelatedTaskID returns the task that a legacy message's _meta names, or "".
func RelatedTaskID(meta map[string]any) string {
	related, _ := meta[MetaRelatedTask].(map[string]any)
	id, _ := related["taskId"].(string)
	return id
}
