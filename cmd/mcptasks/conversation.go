package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/taskclient"
)

// A conversation shares the terminal between a call's progress, output and questions.
// Questions that are open together reach it at once. It asks them one at a time in
// the order of their keys, so that piped answers always meet the same questions.
type conversation struct {
	*app
	questions    context.Context // ends when no more are to be asked
	endQuestions context.CancelFunc

	mu      sync.Mutex
	changed *sync.Cond
	asking  bool
	failed  error           // after one question fails, the next must not take its input
	seen    map[string]bool // question keys
	queue   []openQuestion
	named   bool     // the task's ID has been shown
	shown   string   // the last progress line
	held    []string // output that came while a question had the terminal
}

type openQuestion struct{ key, message string }

func (a *app) newConversation() *conversation {
	c := &conversation{app: a, seen: map[string]bool{}}
	c.changed = sync.NewCond(&c.mu)
	c.questions, c.endQuestions = context.WithCancel(context.Background())
	return c
}

func (c *conversation) clientOptions() *mcp.ClientOptions {
	return &mcp.ClientOptions{
		ElicitationHandler: c.elicit,
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{
			Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{},
		}},
	}
}

func (c *conversation) callOptions() *taskclient.CallOptions {
	return &taskclient.CallOptions{OnProgress: c.progress, OnOutput: c.output, KeepOnCancel: true}
}

func (c *conversation) name(h taskclient.Handle) {
	if !c.named && h.TaskID != "" {
		c.named = true
		c.notef("task %s", oneLine(h.TaskID))
	}
}

func (c *conversation) output(h taskclient.Handle, lines []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.name(h)
	c.held = append(c.held, lines...)
	if !c.asking {
		c.showOutput()
	}
}

// showOutput marks every line, so that none can pass for a question or for the command's own words.
func (c *conversation) showOutput() {
	if len(c.held) == 0 {
		return
	}
	var text strings.Builder
	for _, written := range c.held {
		for line := range strings.SplitSeq(strings.TrimSuffix(written, "\n"), "\n") {
			text.WriteString("| " + strings.TrimSuffix(line, "\r") + "\n")
		}
	}
	c.held = nil
	c.notef("%s", strings.TrimSuffix(text.String(), "\n"))
}

func (c *conversation) progress(t *taskclient.Task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enqueue(t.Questions)
	c.name(t.Handle)
	line := ops.Remark(t.Progress, t.Total, oneLine(t.Message))
	if t.Status == taskclient.Working && line != "" && line != c.shown && !c.asking {
		c.shown = line
		c.notef("  %s", line)
	}
}

func (c *conversation) enqueue(open mcp.InputRequestMap) {
	c.queue = slices.DeleteFunc(c.queue, func(q openQuestion) bool { return open[q.key] == nil })
	// Shorter first, so that q9 comes before q10.
	byNumber := func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
	for _, key := range slices.SortedFunc(maps.Keys(open), byNumber) {
		if question, ok := open[key].(*mcp.ElicitParams); ok && !c.seen[key] {
			c.seen[key] = true
			c.queue = append(c.queue, openQuestion{key, question.Message})
		}
	}
	c.changed.Broadcast()
}

// takeTurn waits until the question may use the terminal.
func (c *conversation) takeTurn(ctx context.Context, message string) error {
	defer context.AfterFunc(ctx, func() { c.update(func() {}) })()
	place := func() int {
		return slices.IndexFunc(c.queue, func(q openQuestion) bool { return q.message == message })
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for ctx.Err() == nil && c.failed == nil && (c.asking || place() > 0) {
		c.changed.Wait()
	}
	if err := cmp.Or(c.failed, ctx.Err()); err != nil {
		return err
	}
	if place() == 0 { // a call without a task has no queue
		c.queue = c.queue[1:]
	}
	c.asking = true
	return nil
}

func (c *conversation) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

// end waits for a question that the end of the call has withdrawn to leave the terminal.
func (c *conversation) end() {
	c.endQuestions()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.asking {
		c.changed.Wait()
	}
}

// An answerError is why a question got no answer.
type answerError struct{ error }

func (c *conversation) elicit(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.questions, cancel)()
	if err := c.takeTurn(ctx, req.Params.Message); err != nil {
		return nil, err
	}
	defer c.update(func() {
		c.asking = false
		c.showOutput()
	})
	answer, err := c.ask(ctx, req.Params)
	switch {
	case ctx.Err() != nil:
		c.notef("No longer waiting for this answer.")
		return nil, ctx.Err()
	case err != nil:
		err = answerError{fmt.Errorf("the question was not answered: %w", err)}
		c.update(func() { c.failed = err })
		return nil, err
	}
	return answer, nil
}
