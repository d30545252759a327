package ops

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// unreadable stands for a part that is damaged or from a later version. The rest
// of the task is still worth showing.
const unreadable = "(unreadable)"

// parts shows a task's stored parts. Every payload leaves it through one method.
type parts struct {
	stored   map[string][]byte
	payloads bool
}

func (p parts) payload(data []byte) json.RawMessage {
	switch {
	case !p.payloads || len(data) == 0:
		return nil
	case json.Valid(data):
		return data
	}
	quoted, _ := json.Marshal(string(data)) // cannot fail
	return quoted
}

func (p parts) arguments() json.RawMessage {
	return p.payload(record.Arguments(p.stored[taskstore.CallPart]))
}

func (p parts) question(n int, open bool) Question {
	var request struct {
		Method string          `json:"method"`
		Params json.RawMessage `json:"params"`
	}
	if json.Unmarshal(p.stored[taskstore.QuestionPart(n)], &request) != nil {
		request.Method = unreadable
	}
	var form struct {
		Message string `json:"message"`
	}
	if request.Method == wire.MethodElicit && json.Unmarshal(request.Params, &form) != nil {
		form.Message = unreadable
	}
	return Question{
		number: n, Key: wire.QuestionKey(n), Open: open, Method: request.Method, Message: form.Message,
		Params: p.payload(request.Params), Answer: p.payload(p.stored[taskstore.AnswerPart(n)]),
	}
}

// entry returns a journal entry, with its value if that was read. A damaged one is given as a step.
func (p parts) entry(n int) (_ *record.Entry, value []byte) {
	e, err := record.DecodeEntry(p.stored[taskstore.EntryPart(n)])
	switch {
	case err != nil:
		return &record.Entry{Step: unreadable}, nil
	case e.InBody:
		return e, p.stored[taskstore.BodyPart(n)]
	}
	return e, e.Value
}

// step reports false for a journal entry that is about no step.
func (p parts) step(n int) (_ Step, ok bool) {
	e, value := p.entry(n)
	if e.Failed {
		value, _ = json.Marshal(failureText(value)) // cannot fail
	}
	return Step{Number: n, Name: e.Step, Failed: e.Failed, Result: p.payload(value)}, e.IsStep()
}

func failureText(stored []byte) string {
	failure, err := record.DecodeFailure(stored)
	if err != nil {
		return unreadable
	}
	return record.Abridge(failure.Text, taskstore.MaxMessage)
}

// shownError is the most bytes of a task's error that are shown.
const shownError = 64 << 10

// failure takes the text from the outcome, since the header may have only a part of it.
func (p parts) failure(t *taskstore.Task) *Failure {
	var sent Failure
	if t.ToolError {
		sent.Message = record.ErrorText(t.Outcome)
	} else {
		_ = json.Unmarshal(t.Outcome, &sent) // a task that the library failed has no outcome
	}
	return &Failure{sent.Code, record.Abridge(cmp.Or(sent.Message, message(t)), shownError), p.payload(sent.Data)}
}

// output returns the lines of those chunks.
func (p parts) output(chunks []int) (lines []string) {
	for _, n := range chunks {
		chunk, err := record.DecodeOutput(p.stored[taskstore.OutputPart(n)])
		if err != nil {
			lines = append(lines, unreadable)
		}
		for _, stretch := range chunk {
			lines = append(lines, stretch.Text...)
		}
	}
	return lines
}

// Pretty indents a payload for people.
func Pretty(payload json.RawMessage) string {
	// Indenting deep nesting takes the square of its size.
	const largest = 16 << 10
	var b bytes.Buffer
	if len(payload) > largest || bytes.Count(payload, []byte("["))+bytes.Count(payload, []byte("{")) > 500 || json.Indent(&b, payload, "", "  ") != nil {
		return string(payload)
	}
	return b.String()
}
