package taskstore

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/encoding/json"
)

// A Header is a [Task] as a store keeps it: the fields that queries need, and all the
// others in Details. A SQL store gives each field a column, and a key-value store can
// keep the whole as JSON. Times are Unix milliseconds.
type Header struct {
	ID        string `json:"id"`
	Service   string `json:"service"`
	Owner     string `json:"owner"`
	Tool      string `json:"tool"`
	Status    string `json:"status"`
	Node      string `json:"node"` // "" if there is none
	Revision  int64  `json:"revision"`
	RunAt     int64  `json:"runAt"` // 0 unless queued or reserved
	CreatedAt int64  `json:"createdAt"`
	UpdatedAt int64  `json:"updatedAt"`
	ExpiresAt int64  `json:"expiresAt"`
	Details   string `json:"details"` // a JSON object, to be kept byte for byte
}

// details is the content of [Header.Details]. The JSON names are part of the stored format.
type details struct {
	// First, since the SQL that undoes version 2 recognises its tasks by this prefix.
	ReadableFrom int `json:"readableFrom,omitempty"`

	// A number in version 1, and a string of digits once ReadableFrom is set. Version 1
	// does not know ReadableFrom. It fails to decode the string, and so never rewrites
	// a task that it would misunderstand.
	RetentionMS json.RawMessage `json:"retentionMs"`

	Key                   string         `json:"key,omitempty"`
	Hidden                bool           `json:"hidden,omitempty"`
	Message               string         `json:"message,omitempty"`
	Progress              float64        `json:"progress,omitempty"`
	Total                 float64        `json:"total,omitempty"`
	Attempt               int            `json:"attempt,omitempty"`
	Crashes               int            `json:"crashes,omitempty"`
	Blamed                int            `json:"blamed,omitempty"`
	Strikes               int            `json:"strikes,omitempty"`
	OnProbation           bool           `json:"onProbation,omitempty"`
	Rerunnable            bool           `json:"rerunnable,omitempty"`
	Promoted              bool           `json:"promoted,omitempty"`
	Parked                bool           `json:"parked,omitempty"`
	HandedOff             bool           `json:"handedOff,omitempty"`
	Reported              bool           `json:"reported,omitempty"`
	Asked                 int            `json:"asked,omitempty"`
	Open                  []int          `json:"open,omitempty"`
	Rounds                int            `json:"rounds,omitempty"`
	RoundStart            int            `json:"roundStart,omitempty"`
	Entries               int            `json:"steps,omitempty"`
	CompletedElicitations []string       `json:"completedElicitations,omitempty"`
	Answered              map[int][]byte `json:"answered,omitempty"`
	ToolError             bool           `json:"toolError,omitempty"`
	TooOld                bool           `json:"tooOld,omitempty"`

	Output    int      `json:"output,omitempty"`
	Suspended bool     `json:"suspended,omitempty"`
	Waits     []Wait   `json:"waits,omitempty"`
	Signals   string   `json:"signals,omitempty"`
	History   []Moment `json:"history,omitempty"`
	LimitKey  string   `json:"limitKey,omitempty"`
	Limit     int      `json:"limit,omitempty"`

	EventsRaised    int   `json:"eventsRaised,omitempty"`
	EventsDelivered int   `json:"eventsDelivered,omitempty"`
	EndRaised       bool  `json:"endRaised,omitempty"`
	EventAt         int64 `json:"eventAt,omitempty"`
	EventFailures   int   `json:"eventFailures,omitempty"`

	Keys   []string `json:"keys,omitempty"`
	Sealed []byte   `json:"sealed,omitempty"`
}

// A scratch is room to encode or decode details. Every read and write of a task needs it, so it is reused.
type scratch struct {
	details details
	json    []byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *scratch) release() {
	*s = scratch{json: s.json[:0]}
	scratches.Put(s)
}

// EncodeHeader returns all of t but its Outcome, ReadAt, Locked, WentBack and Unindexed.
func EncodeHeader(t *Task) Header {
	retention := strconv.FormatInt(t.Retention.Milliseconds(), 10)
	if t.ReadableFrom > 0 {
		retention = `"` + retention + `"`
	}
	private := privateFields{t.Message, t.CompletedElicitations}
	if t.Sealed != nil {
		private = privateFields{}
	}
	s := scratches.Get().(*scratch)
	defer s.release()
	s.details = details{
		ReadableFrom: t.ReadableFrom, RetentionMS: json.RawMessage(retention),
		Key: t.Key, Hidden: t.Hidden, Message: private.Message, Progress: t.Progress, Total: t.Total,
		Attempt: t.Attempt, Crashes: t.Crashes, Rerunnable: t.Rerunnable, Promoted: t.Promoted,
		Blamed: t.Blamed, Strikes: t.Strikes, OnProbation: t.OnProbation,
		Parked: t.Parked, HandedOff: t.HandedOff, Reported: t.Reported,
		Asked: t.Asked, Open: t.Open, Rounds: t.Rounds, RoundStart: t.RoundStart, Entries: t.Entries,
		Keys: t.Keys, Sealed: t.Sealed,
		CompletedElicitations: private.CompletedElicitations, Answered: t.Answered, ToolError: t.ToolError, TooOld: t.TooOld,
		Output: t.Output, Suspended: t.Suspended, Waits: t.Waits, Signals: t.Signals, History: t.History, LimitKey: t.LimitKey, Limit: t.Limit,
		EventsRaised: t.EventsRaised, EventsDelivered: t.EventsDelivered, EndRaised: t.EndRaised, EventFailures: t.EventFailures, EventAt: toMillis(t.EventAt),
	}
	// This cannot fail: the state machine lets no NaN or infinity through.
	s.json, _ = json.Append(s.json, &s.details, json.EscapeHTML|json.SortMapKeys)
	if t.UnknownFields != "" {
		s.json = append(s.json[:len(s.json)-1], ","+t.UnknownFields+"}"...)
	}
	return Header{
		ID: t.ID, Service: t.Service, Owner: t.Owner.String(), Tool: t.Tool, Status: string(t.Status), Node: t.Node, Revision: t.Revision,
		CreatedAt: t.CreatedAt.UnixMilli(), UpdatedAt: t.UpdatedAt.UnixMilli(), ExpiresAt: t.ExpiresAt.UnixMilli(), Details: string(s.json),
		RunAt: toMillis(t.RunAt),
	}
}

// toMillis and fromMillis store the zero time as 0.
func toMillis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func fromMillis(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// ErrNewerSchema reports a task that is sound, but that only a newer mcptasks may use.
var ErrNewerSchema = errors.New("needs a newer mcptasks")

// DecodeHeader returns the task in h, as read at the store's time now. It fails if h is
// damaged, or with [ErrNewerSchema]. [Refused] is false for both.
func DecodeHeader(h Header, now time.Time) (*Task, error) {
	s := scratches.Get().(*scratch)
	defer s.release()
	s.json = append(s.json, h.Details...)
	d := &s.details
	unknown, err := d.decode(s.json)
	if d.ReadableFrom > schemaVersion {
		return nil, fmt.Errorf("task %s has schema version %d, which %w than this one (schema version %d): upgrade it",
			h.ID, d.ReadableFrom, ErrNewerSchema, schemaVersion)
	}
	retention, retentionErr := strconv.ParseInt(strings.Trim(string(d.RetentionMS), `"`), 10, 64)
	if err != nil || retentionErr != nil {
		// Their own messages would quote what users wrote.
		return nil, fmt.Errorf("task %s is damaged: its details are not the JSON that a store writes", h.ID)
	}
	owner, err := ParseOwner(h.Owner)
	if err != nil {
		return nil, fmt.Errorf("task %s is damaged: %s", h.ID, err.Error()) // wrapped, it would count as a refusal
	}
	if d.Sealed != nil {
		d.Message = lockedMessage
	}
	return &Task{
		ID: h.ID, Service: h.Service, Owner: owner, Tool: h.Tool, Status: Status(h.Status), Node: h.Node, Revision: h.Revision,
		CreatedAt: time.UnixMilli(h.CreatedAt), UpdatedAt: time.UnixMilli(h.UpdatedAt), ExpiresAt: time.UnixMilli(h.ExpiresAt),
		ReadAt: now, UnknownFields: unknown,
		ReadableFrom: d.ReadableFrom, Retention: time.Duration(retention) * time.Millisecond,
		Key: d.Key, Hidden: d.Hidden, Message: d.Message, Progress: d.Progress, Total: d.Total,
		Attempt: d.Attempt, Crashes: d.Crashes, Rerunnable: d.Rerunnable, Promoted: d.Promoted,
		Blamed: d.Blamed, Strikes: d.Strikes, OnProbation: d.OnProbation,
		Parked: d.Parked, HandedOff: d.HandedOff, Reported: d.Reported,
		Asked: d.Asked, Open: d.Open, Rounds: d.Rounds, RoundStart: d.RoundStart, Entries: d.Entries,
		Keys: d.Keys, Sealed: d.Sealed, Locked: len(d.Keys) > 0,
		CompletedElicitations: d.CompletedElicitations, Answered: d.Answered, ToolError: d.ToolError, TooOld: d.TooOld,
		Output: d.Output, Suspended: d.Suspended, Waits: d.Waits, Signals: d.Signals, History: d.History, LimitKey: d.LimitKey, Limit: d.Limit,
		EventsRaised: d.EventsRaised, EventsDelivered: d.EventsDelivered, EndRaised: d.EndRaised, EventFailures: d.EventFailures, EventAt: fromMillis(d.EventAt), RunAt: fromMillis(h.RunAt),
	}, nil
}

// decode parses once, unless there are unknown fields. It sets ReadableFrom even
// with an error, since a newer version may have changed the type of another field.
func (d *details) decode(encoded []byte) (unknown string, _ error) {
	if rest, err := json.Parse(encoded, d, json.DisallowUnknownFields|json.DontCopyRawMessage); err == nil && len(rest) == 0 {
		return "", nil
	}
	*d = details{}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(encoded, &fields); err != nil {
		return "", err
	}
	err := json.Unmarshal(encoded, d)
	if version, ok := fields["readableFrom"]; ok && err != nil {
		return "", errors.Join(err, json.Unmarshal(version, &d.ReadableFrom))
	}
	for _, known := range reflect.VisibleFields(reflect.TypeFor[details]()) {
		name, _, _ := strings.Cut(known.Tag.Get("json"), ",")
		delete(fields, name)
	}
	object, _ := json.Marshal(fields) // it has just been parsed
	return string(object[1 : len(object)-1]), err
}
