package ops

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// How much history a detail holds, since each part may be megabytes.
const (
	shownEntries  = 50
	shownAnswered = 10
	shownChunks   = 200
	shownLines    = 200
)

// A Detail is all that an operator sees of one task. Its [json.RawMessage] fields,
// and those of its parts, are payloads: nil unless they were asked for.
type Detail struct {
	*Task
	Read       time.Time `json:"readAt"`
	Reported   bool      `json:"reported,omitempty"` // its outside work has ended, so it cannot be cancelled
	Rerunnable bool      `json:"rerunnable"`

	Timeline   []Event  `json:"timeline"`
	WaitingFor []string `json:"waitingFor,omitempty"`

	Asked     int        `json:"asked"`
	Questions []Question `json:"questions"` // the open ones, and the last few others
	StepsDone int        `json:"stepsDone"`
	Steps     []Step     `json:"steps"` // the last few
	Error     *Failure   `json:"error,omitempty"`

	// Encrypted says that the store lacks its key, so that none of its parts is here.
	Encrypted bool `json:"encrypted,omitempty"`

	PayloadsHidden bool            `json:"payloadsHidden"`
	Arguments      json.RawMessage `json:"arguments,omitempty"`
	Result         json.RawMessage `json:"result,omitempty"`
	Output         []string        `json:"output,omitempty"` // its last lines, which are a payload too
	OutputCut      bool            `json:"outputCut,omitempty"`
}

// A Question is one that a task asked.
type Question struct {
	Key     string          `json:"key"`
	Open    bool            `json:"open"`
	Method  string          `json:"method"`
	Message string          `json:"message,omitempty"` // of an elicitation
	Params  json.RawMessage `json:"params,omitempty"`
	Answer  json.RawMessage `json:"answer,omitempty"`

	number int
}

// A Step is one that a task finished, or a try of one whose failure it recorded.
type Step struct {
	Number int             `json:"number"`
	Name   string          `json:"name"`
	Failed bool            `json:"failed,omitempty"`
	Result json.RawMessage `json:"result,omitempty"` // if it failed, the error's text
}

// A Failure is the error of a failed task, or a tool error.
type Failure struct {
	Code    int64           `json:"code,omitempty"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// Describe returns a task's detail, or [taskstore.ErrNotFound].
func Describe(ctx context.Context, store taskstore.TaskStore, id string, payloads bool) (*Detail, error) {
	t, err := store.Get(ctx, taskstore.Everything(), id)
	if err != nil {
		return nil, err
	}
	nodes, err := readCluster(ctx, store)
	if err != nil {
		return nil, err
	}
	d := &Detail{
		Task: nodes.explain(t), Read: t.ReadAt.UTC(), Reported: t.Reported, Rerunnable: t.Rerunnable, PayloadsHidden: !payloads, Encrypted: t.Locked,
		Asked: t.Asked, Questions: []Question{}, StepsDone: t.Entries, Steps: []Step{},
	}
	var questions, entries, output []int
	p := parts{payloads: payloads}
	if !t.Locked {
		questions, entries = lastNumbers(t.Asked, shownAnswered, t.Open), lastNumbers(t.Entries, shownEntries, nil)
		if payloads {
			output = lastNumbers(t.Output, shownChunks, nil)
		}
		if err := p.read(ctx, store, t, questions, entries, output); err != nil {
			return nil, err
		}
	}

	d.Arguments = p.arguments()
	for _, n := range questions {
		d.Questions = append(d.Questions, p.question(n, slices.Contains(t.Open, n)))
	}
	for _, n := range entries {
		if step, ok := p.step(n); ok {
			d.Steps = append(d.Steps, step)
		} else {
			d.StepsDone--
		}
	}
	d.Timeline, d.WaitingFor = p.timeline(t, entries, d.Questions), waitingFor(t, d.Task, d.Questions)
	lines := p.output(output)
	d.Output = lines[max(len(lines)-shownLines, 0):]
	d.OutputCut = len(d.Output) > 0 && (len(output) < t.Output || len(d.Output) < len(lines))
	if erred(t) {
		d.Error = p.failure(t)
	}
	if t.Status != taskstore.Failed {
		d.Result = p.payload(t.Outcome)
	}
	return d, nil
}

// read loads what a detail shows of those questions, journal entries and chunks of output.
func (p *parts) read(ctx context.Context, store taskstore.TaskStore, t *taskstore.Task, questions, entries, output []int) (err error) {
	named := func(name func(int) string, numbers []int) (names []string) {
		for _, n := range numbers {
			names = append(names, name(n))
		}
		return names
	}
	names := slices.Concat(named(taskstore.QuestionPart, questions), named(taskstore.EntryPart, entries))
	if p.payloads {
		names = slices.Concat(names, []string{taskstore.CallPart}, named(taskstore.AnswerPart, questions), named(taskstore.OutputPart, output))
		for _, m := range t.History {
			if m.Kind == taskstore.SignalCame {
				names = append(names, m.Part)
			}
		}
	}
	if p.stored, err = store.Parts(ctx, t, names...); err != nil {
		return err
	}
	bodies, err := store.Parts(ctx, t, named(taskstore.BodyPart, slices.DeleteFunc(slices.Clone(entries), func(n int) bool {
		e, _ := p.entry(n)
		return !e.InBody || !e.Failed && !p.payloads // the text of an error is no payload
	}))...)
	maps.Copy(p.stored, bodies)
	return err
}

// lastNumbers returns the last count of 1 to n, and also, in order.
func lastNumbers(n, count int, also []int) []int {
	numbers := slices.Clone(also)
	for i := max(n-count, 0); i < n; i++ {
		numbers = append(numbers, i+1)
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// A Fact is one line of a detail, for people.
type Fact struct{ Name, Value string }

// Facts words d's header.
func (d *Detail) Facts() []Fact {
	attempts := Number(d.Attempts)
	if d.Crashes > 0 {
		attempts += ", of which " + Number(d.Crashes) + " died with a node"
	}
	facts := []Fact{
		{"Service", d.Service}, {"Owner", d.OwnerName}, {"Where", d.Where}, {"Attempts", attempts},
		{"Created", Time(d.CreatedAt) + ", " + d.Age.String() + " ago"},
	}
	if d.Error == nil {
		facts = slices.Insert(facts, 3, Fact{"Message", d.Remark()})
	}
	if d.Encrypted {
		facts = append(facts, Fact{"Content", "encrypted, with a key that was not given"})
	}
	if d.Finished() {
		facts = append(facts, Fact{"Finished", Time(d.UpdatedAt) + ", after " + d.Took.String()}, Fact{"Kept until", Time(d.ExpiresAt)})
	} else {
		facts = append(facts, Fact{"Last change", Time(d.UpdatedAt) + ", " + d.Idle.String() + " ago"}, Fact{"Deadline", Time(d.ExpiresAt)})
	}
	return slices.DeleteFunc(facts, func(f Fact) bool { return f.Value == "" })
}
