package sameoutcome

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// A client follows one call to its result, in plain JSON, and shows its questions
// to the person. transport_test.go has how it sends requests.
type client struct {
	*cluster
	kind         clientKind
	user, region string
	stamp        int // how many sets of parked questions it has answered; see valueHeader
	scope        string

	lastID   int
	sessions map[*node]string
	answers  map[string]string // to questions that may be seen again, by key or message
	idle     time.Duration     // its latest rest

	readsOutput bool // it has a fallback handle, and passes cursors to the wait tool
	cursor      int
	output      []string

	// gotHandle tells the cluster that the task can now move.
	gotHandle func()
}

func newClient(c *cluster, kind clientKind, user, region string) *client {
	return &client{
		cluster: c, kind: kind, user: user, region: region, scope: "run",
		sessions: map[*node]string{}, answers: map[string]string{},
		gotHandle: sync.OnceFunc(func() { close(c.hasHandle) }),
	}
}

// arguments are those of every call of the program.
var arguments = object{"order": "plain words"}

func (c *client) call() (string, error) {
	if c.kind.host {
		return c.submit()
	}
	params := object{"name": toolName, "arguments": arguments}
	if c.kind.tasks && c.kind.hasSession() {
		params["task"] = object{}
	}
	res, err := c.request(c.front, "tools/call", params)
	switch {
	case err != nil:
	case c.kind.tasks && c.kind.hasSession():
		res, err = c.followLegacyTask(res.Get("task.taskId").Str)
	case c.kind.tasks && res.Get("resultType").Str == "task":
		res, err = c.followTask(res.Get("taskId").Str)
	default:
		res, err = c.followCall(params, res)
	}
	if text := res.Get("content.0.text").Str; res.Get("isError").Bool() {
		return toolErrorPrefix + text, err
	}
	return res.Get("content.0.text").Str, err
}

// next returns the node for a request after the first.
func (c *client) next() *node {
	if c.path.acceptOnly {
		return c.front
	}
	if gone := c.leaving.Load(); gone != nil {
		return c.other(gone)
	}
	switch {
	case !c.path.elsewhere:
		return c.nodes[0]
	case c.kind.hasSession():
		return c.nodes[1]
	}
	return c.other(c.running.Load())
}

// rest waits before the client looks again, longer each time that nothing happens.
func (c *client) rest() {
	c.idle = min(max(4*c.idle, c.pace.poll/64), c.pace.poll)
	chans.Sleep(c.ctx, c.idle)
}

func (c *client) followLegacyTask(id string) (gjson.Result, error) {
	c.gotHandle()
	for {
		if res, err := c.request(c.next(), "tasks/result", object{"taskId": id}); !errors.Is(err, errMoved) {
			return res, err
		}
	}
}

func (c *client) followTask(id string) (gjson.Result, error) {
	c.gotHandle()
	for {
		task, err := c.request(c.next(), "tasks/get", object{"taskId": id})
		switch status := task.Get("status").Str; {
		case err != nil:
		case status == "completed":
			return task.Get("result"), nil
		case status == "failed" || status == "cancelled":
			err = fmt.Errorf("the task is %s: %s", status, task.Get("error").Raw)
		default:
			messages := map[string]string{}
			for key, question := range task.Get("inputRequests").Map() {
				messages[key] = question.Get("params.message").Str
			}
			err = c.answerOne(messages, func(key, answer string) error {
				_, err := c.request(c.next(), "tasks/update", object{"taskId": id, "inputResponses": object{key: accept(answer)}})
				return err
			})
		}
		if err != nil && !errors.Is(err, errMoved) {
			return task, err
		}
	}
}

// answerOne answers one of the open questions. It takes one at a time so that only the last
// answer of a set, whose request resumes the task, has the new stamp. If there is none to
// answer, it rests.
func (c *client) answerOne(open map[string]string, send func(key, answer string) error) error {
	for key, message := range open {
		answer, seen := c.answers[key]
		if !seen {
			answer = c.show(message)
			c.answers[key] = answer
			if len(open) == 1 && strings.HasPrefix(message, parkedWord) {
				c.stamp++
			}
		}
		if answer != "" {
			if c.path.otherCaller {
				c.scope = "answer"
			}
			return send(key, answer)
		}
	}
	c.rest()
	return nil
}

var (
	handlePattern = regexp.MustCompile(`Its handle is (\w+)`)
	cursorPattern = regexp.MustCompile(`pass cursor (\d+)`)
)

// noteOutput takes the output that follows a fallback's handle or result.
func (c *client) noteOutput(res gjson.Result) {
	text := res.Get("content.1.text").Str
	if match := cursorPattern.FindStringSubmatch(text); match != nil {
		c.cursor = int(gjson.Parse(match[1]).Int())
	}
	if _, lines, found := strings.Cut(text, "Its output:\n"); found {
		c.output = append(c.output, strings.Split(lines, "\n")...)
	}
}

// followCall repeats a call that asks for it, and waits on a fallback handle.
func (c *client) followCall(params object, res gjson.Result) (_ gjson.Result, err error) {
	hasHandle, at := false, c.front
	for {
		sent := maps.Clone(params)
		c.noteOutput(res)
		if match := handlePattern.FindStringSubmatch(res.Get("content.0.text").Str); match != nil && c.kind.fallback {
			c.gotHandle()
			params, hasHandle = object{"name": "wait_for_task", "arguments": object{"handle": match[1]}}, true
			// In a session, a wait that returned early for output could lose a question on its way.
			if c.readsOutput = !c.kind.hasSession(); c.readsOutput {
				params["arguments"] = object{"handle": match[1], "cursor": c.cursor}
			}
			sent = params
		} else if res.Get("resultType").Str == "input_required" {
			sent["requestState"] = res.Get("requestState").Str
			sent["inputResponses"] = c.answerAll(res.Get("inputRequests").Map())
		} else {
			return res, nil
		}
		// A client keeps to the session that has its open question, since a second session would
		// be sent the question again.
		if !strings.Contains(res.Get("content.0.text").Str, "waiting for the user") || c.leaving.Load() == at {
			at = c.next()
		}
		res, err = c.request(at, "tools/call", sent)
		if errors.Is(err, errMoved) && hasHandle {
			at = c.next()
			res, err = c.request(at, "tools/call", params)
		}
		if err != nil {
			return res, err
		}
	}
}

// answerAll returns the answers for a retry. While the person ignores a question,
// the client retries without an answer now and then, to learn what came of the call.
func (c *client) answerAll(open map[string]gjson.Result) object {
	responses, parked := object{}, false
	for key, question := range open {
		message := question.Get("params.message").Str
		if _, ignored := c.answers[key+message]; ignored { // a handler's own keys can repeat
			continue
		}
		parked = parked || strings.HasPrefix(message, parkedWord)
		if answer := c.show(message); answer != "" {
			responses[key] = accept(answer)
		} else {
			c.answers[key+message] = ""
		}
	}
	if parked {
		c.stamp++
	}
	if len(responses) == 0 {
		c.rest()
	}
	return responses
}

// answerInSession answers a question that came as a request from n. If the task
// moves first, the other node sends it again, which is not asking twice.
func (c *client) answerInSession(n *node, request gjson.Result) error {
	message := request.Get("params.message").Str
	answer, seen := c.answers[message]
	delete(c.answers, message)
	if !seen {
		answer = c.show(message)
	}
	if c.leaving.Load() == n {
		c.answers[message] = answer
		return errMoved
	}
	if answer == "" {
		return nil
	}
	return c.send(n, object{"id": request.Get("id").Value(), "result": accept(answer)})
}

// show returns the person's answer, after the move if that is due now.
func (c *client) show(message string) string {
	c.idle = 0
	answer, open := c.world.show(message)
	if c.claimMove(open) {
		c.move(c.running.Load())
	}
	return answer
}

func accept(answer string) object {
	return object{"action": "accept", "content": object{"answer": answer}}
}
