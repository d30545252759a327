package record

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/mcptasks/mcptasks/taskstore"
)

// An Entry is one thing that a handler learned through the library: how one try of a
// step or of a blocking question came out, when a wait ends, or that a wait failed.
type Entry struct {
	Step     string `json:"name,omitempty"`     // the step's name, unless one of these is set:
	Question string `json:"question,omitempty"` // the question's [Digest]
	Wait     string `json:"wait,omitempty"`     // the name of the wait that failed
	Deadline string `json:"deadline,omitempty"` // the name of the wait that ends at Until
	HandOff  bool   `json:"handOff,omitempty"`  // it is a hand-off that failed
	Until    int64  `json:"until,omitempty"`    // Unix milliseconds

	// These are for operators, and a replay goes by neither.
	At     int64 `json:"at,omitempty"`     // when the handler learned it, in Unix milliseconds
	Signal bool  `json:"signal,omitempty"` // the Deadline is that of a wait for a signal

	// Try counts from 1, among those of the same step or question. A step's success
	// has none, since it stands for every try that did not fail.
	Try int `json:"try,omitempty"`

	// Value is JSON: a step's result, an answer or, if Failed, a [Failure].
	Value  json.RawMessage `json:"result,omitempty"`
	Failed bool            `json:"failed,omitempty"`
	// InBody says that Value is stored apart, as the entry's body.
	InBody bool `json:"inBody,omitempty"`
	// Answer, if set, is the number of the task's question whose answer is the value.
	Answer int `json:"answer,omitempty"`

	// What the try used up, which a replay that skips it must skip too: the task's
	// questions by number, and the tries inside it by [Entry.Key].
	Questions []int          `json:"questions,omitempty"`
	Inner     map[string]int `json:"inner,omitempty"`
}

// IsStep reports whether e is about a step.
func (e *Entry) IsStep() bool {
	return e.Question == "" && e.Wait == "" && e.Deadline == "" && !e.HandOff
}

// Key names what e is about.
func (e *Entry) Key() string {
	switch {
	case e.Question != "":
		return "question " + e.Question
	case e.Wait != "":
		return "wait " + e.Wait
	case e.HandOff:
		return "hand-off"
	case e.Deadline != "":
		return "deadline " + e.Deadline
	}
	return "step " + e.Step
}

// IsWaitKey reports whether key is that of a wait.
func IsWaitKey(key string) bool { return strings.HasPrefix(key, "wait ") }

// Digest identifies a question by its content.
func Digest(question []byte) string {
	sum := sha256.Sum256(question)
	return hex.EncodeToString(sum[:16])
}

// MaxHeadValue is the largest value that an entry's head holds. A replay reads every
// head, so a larger value goes in the body, which only a replay that reaches it reads.
const MaxHeadValue = 512

// Encode returns the entry as it is stored.
func (e Entry) Encode() (stored taskstore.Entry, err error) {
	if len(e.Value) > MaxHeadValue {
		stored.Body, e.Value, e.InBody = e.Value, nil, true
	}
	stored.Head, err = json.Marshal(&e)
	return stored, err
}

// DecodeEntry reads an entry's head.
func DecodeEntry(head []byte) (*Entry, error) {
	e := new(Entry)
	if err := json.Unmarshal(head, e); err != nil {
		return nil, fmt.Errorf("reading a journal entry: %w", err)
	}
	return e, nil
}
