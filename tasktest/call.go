package tasktest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Call is one call of a tool. A method that waits for something advances the fake clock until
// that happens, and fails the test if the call ends first or 8 days go by.
type Call struct {
	server *Server
	tool   string
	marker string // random text in its _meta, which finds its task even if the client is never told the ID
	cancel context.CancelFunc
	hangUp func()

	// Guarded by Server.mu.
	taskID    string
	questions []*question // those that are open
	result    *Result
	refused   bool // the tool requires tasks, and the client has none
}

// A Result is how a call ended, in a form that is the same for every client.
type Result struct {
	// Text is the content, one item a line, with any that is not text as JSON. For a call
	// that was refused or failed, it is the error's message, and after [Call.Cancel], "cancelled".
	Text string
	// Structured is the structured content as JSON, or "".
	Structured string
	// IsError says that the tool reported an error, or that the call had no result.
	IsError bool
}

type question struct {
	params *mcp.ElicitParams
	answer chan *mcp.ElicitResult
	from   *node
}

const metaMarker = "io.github.mcptasks/testCall"

// Call calls a tool, and returns once it can get no further without time passing. arguments
// are encoded as JSON.
//
// user is sent as the bearer token, unless it is "". It is also the caller's UserID, unless
// the host's own authentication or Options.Identify says otherwise.
func (s *Server) Call(user, tool string, arguments any) *Call {
	s.t.Helper()
	s.settle()
	c := &Call{server: s, tool: tool, marker: rand.Text()}
	client, err := c.connect(user)
	if err != nil {
		s.t.Fatalf("tasktest: connecting to %s as %q: %v", mcpPath, user, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.cancel, c.hangUp = cancel, func() {
		cancel()
		s.workers.Go(client.close)
	}
	s.update(func() { s.calls = append(s.calls, c) })

	if n := s.current(); n.blocker != nil {
		free, err := n.blocker.block()
		if err != nil {
			s.t.Fatal(err)
		}
		defer func() { // by now the call is waiting for a slot
			n.reach(whileQueued)
			free()
			s.settle()
		}()
	}
	s.workers.Go(func() {
		res, err := client.call(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments, Meta: mcp.Meta{metaMarker: c.marker}})
		result := describe(res, err)
		s.checkNames(result.Text)
		s.update(func() { c.result, c.refused = &result, !s.path.client.tasks && requiresTasks(err) })
	})
	c.await("start", func() bool { return true })
	return c
}

func (c *Call) isStoredAs(call []byte) bool { return bytes.Contains(call, []byte(c.marker)) }

// ask is the client's elicitation handler.
func (c *Call) ask(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	q := &question{req.Params, make(chan *mcp.ElicitResult, 1), c.server.current()}
	c.server.update(func() { c.questions = append(c.questions, q) })
	select {
	case answer := <-q.answer:
		return answer, nil
	case <-ctx.Done():
		c.server.update(func() { c.closeLocked(q) })
		return nil, ctx.Err()
	}
}

func (c *Call) closeLocked(q *question) {
	c.questions = slices.DeleteFunc(c.questions, func(open *question) bool { return open == q })
}

// Answer waits for a question whose message contains text, answers it, and returns it.
func (c *Call) Answer(text string, answer *mcp.ElicitResult) *mcp.ElicitParams {
	c.server.t.Helper()
	var asked *question
	c.await(fmt.Sprintf("ask %q", text), func() bool {
		for _, q := range c.questions {
			// A question that came in a session is lost with its node, and will come again.
			lost := q.from != c.server.node && c.server.path.client.version != wire.ExtensionVersion
			if !lost && strings.Contains(q.params.Message, text) {
				asked = q
				c.closeLocked(q)
				return true
			}
		}
		return false
	})
	asked.answer <- answer
	c.server.settle()
	return asked.params
}

// Signal waits until the tool is in taskserver.Await for the named signal, and sends it. To
// send a signal before that, call Signal on [Server.Runtime].
func (c *Call) Signal(name string, value any) {
	s := c.server
	s.t.Helper()
	var deadline time.Time
	c.await(fmt.Sprintf("await the signal %q", name), func() bool {
		if t := s.tasks[c.taskID]; t != nil {
			for _, w := range t.Waits {
				if w.Signal && w.Name == name {
					deadline = time.UnixMilli(w.Until)
				}
			}
		}
		return !deadline.IsZero()
	})
	if time.Until(deadline) > runner.SuspendAfter {
		s.Advance(time.Second) // so that a re-runnable tool is suspended first, as it would be in production
	}
	if err := s.Runtime().Signal(context.Background(), c.TaskID(), name, value); err != nil {
		s.t.Fatalf("tasktest: sending the signal %q: %v", name, err)
	}
	s.settle()
}

// Cancel cancels the call, as its client would.
func (c *Call) Cancel() {
	c.server.t.Helper()
	c.server.settle()
	c.cancel()
	c.Result()
}

// Result waits for the call to end.
func (c *Call) Result() (result Result) {
	c.server.t.Helper()
	c.await("end", func() bool {
		if c.result != nil {
			result = *c.result
		}
		return c.result != nil
	})
	return result
}

// TaskID waits until the call has a task, and returns its ID.
func (c *Call) TaskID() (id string) {
	c.server.t.Helper()
	c.await("become a task", func() bool {
		id = c.taskID
		return id != ""
	})
	return id
}

// Output returns the lines that the tool has written so far. kept is false if the call has
// no task to keep them, as when its client has no tasks and nothing else has needed one.
func (c *Call) Output() (lines []string, kept bool) {
	s := c.server
	s.t.Helper()
	s.Advance(outputBatch)
	var t *taskstore.Task
	s.update(func() { t = s.tasks[c.taskID] })
	for n := 1; t != nil && n <= t.Output; n++ {
		parts, err := s.store.Parts(context.Background(), t, taskstore.OutputPart(n))
		var chunk []record.Lines
		if err == nil {
			chunk, err = record.DecodeOutput(parts[taskstore.OutputPart(n)])
		}
		if err != nil {
			s.t.Fatalf("tasktest: reading the output of a task that may have been deleted: %v", err)
		}
		for _, written := range chunk {
			lines = append(lines, written.Text...)
		}
	}
	return lines, t != nil
}

// outputBatch is the longest that the runner keeps a line before it writes it to the store.
const outputBatch = 100 * time.Millisecond

// await lets time pass until ready is true, and fails the test if it never will be. what
// completes the failure's sentence "the call did not ...".
func (c *Call) await(what string, ready func() bool) {
	s := c.server
	s.t.Helper()
	var isReady, refused bool
	var state string
	s.await(func() bool {
		isReady, refused, state = ready(), c.refused, c.stateLocked()
		return isReady || c.result != nil
	})
	if refused {
		s.t.Skip("the tool requires a client with tasks")
	}
	if !isReady {
		s.t.Fatalf("tasktest: the call of %q did not %s: %s", c.tool, what, state)
	}
}

func (c *Call) stateLocked() string {
	if c.result != nil {
		return fmt.Sprintf("it ended with %+v", *c.result)
	}
	state := fmt.Sprintf("it is still running after %v", maxWait)
	for _, q := range c.questions {
		state += fmt.Sprintf(", and asks %q", q.params.Message)
	}
	return state
}
