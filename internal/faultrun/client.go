package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

const retryPause = 200 * time.Millisecond

var errNotFound = errors.New("task not found")

type object = testrig.Object

// A client sees one job through. It speaks plain JSON over HTTP, so that no
// library code stands between an acknowledgement and its record.
type client struct {
	job
	owner, other testrig.Client
	log          *clientLog
	id           string
}

// A taskAPI is how one kind of client starts, follows and cancels its task. Each method
// makes one try.
type taskAPI interface {
	// start returns no ID if the call finished inline.
	start(ctx context.Context) (id string, _ error)
	// follow answers the task's questions, and records its end.
	follow(ctx context.Context, listen bool) error
	// cancel may be called beside the others.
	cancel(ctx context.Context) error
}

// perform does r's job, and fills in r.Client. It gives up when ctx ends.
func perform(ctx context.Context, url string, r *record) {
	c := &client{job: r.Job, log: &r.Client, owner: testrig.Client{URL: url, Token: r.Job.user()}, other: testrig.Client{URL: url, Token: r.Job.stranger()}}
	if c.DeleteAfter > 0 {
		hostClient{c}.submitAndDelete(ctx)
		return
	}
	switch c.Client {
	case withExtension:
		c.useTask(ctx, extensionClient{c})
	case legacy:
		api := &legacyClient{client: c, place: c.Number}
		defer api.close(ctx)
		c.useTask(ctx, api)
	case hostCode:
		c.log.NotBefore = time.Now().Add(c.StartAfter)
		c.useTask(ctx, hostClient{c})
	case withoutTasks:
		c.callWithoutTasks(ctx)
	}
}

func (c *client) useTask(ctx context.Context, api taskAPI) {
	if c.call(ctx, api); len(c.log.TaskIDs) == 0 {
		return
	}
	c.id = c.log.TaskIDs[0]
	if c.Repeat {
		c.call(ctx, api)
	}
	var aside sync.WaitGroup // what the client does while it follows the task
	following, stopFollowing := context.WithCancel(ctx)
	if c.CancelAfter > 0 {
		aside.Go(func() { c.cancelLater(ctx, api) })
	}
	if c.Probe != "" {
		aside.Go(func() { c.probe(ctx) })
	}
	if c.Tool == toolAwait {
		aside.Go(func() { c.signal(ctx) })
	}
	if c.Tool.writesOutput() {
		aside.Go(func() { c.readOutput(ctx, following) })
	}
	err := keepTrying(ctx, func() error { return api.follow(ctx, c.Listen) })
	if err == nil && c.Repeat {
		err = keepTrying(ctx, func() error { return api.follow(ctx, false) })
	}
	c.noteLastError(err)
	stopFollowing()
	aside.Wait()
}

func (c *client) noteLastError(err error) {
	if c.log.Vanished = errors.Is(err, errNotFound); err != nil && !c.log.Vanished {
		c.log.GaveUp = err.Error()
	}
}

// keepTrying repeats try until it succeeds, the server says that there is no such task, or ctx ends.
func keepTrying(ctx context.Context, try func() error) error {
	for {
		if err := try(); err == nil || errors.Is(err, errNotFound) || sleep(ctx, retryPause) != nil {
			return err
		}
	}
}

// poll calls look, ever less often, until it is done or fails.
func poll(ctx context.Context, look func() (done bool, _ error)) error {
	for pause := 100 * time.Millisecond; sleep(ctx, pause) == nil; pause = min(2*pause, time.Second) {
		if done, err := look(); done || err != nil {
			return err
		}
	}
	return ctx.Err()
}

// A refusal is a JSON-RPC error, by its message.
type refusal string

func (r refusal) Error() string { return string(r) }

func request(ctx context.Context, as testrig.Client, method string, params object) (gjson.Result, error) {
	return resultOf(as.Do(ctx, method, params))
}

func resultOf(m testrig.Message, err error) (gjson.Result, error) {
	switch message := m.Get("error.message").Str; {
	case err != nil:
	case m.Code() == jsonrpc.CodeInvalidParams && message == errNotFound.Error():
		err = errNotFound
	case m.Code() != 0:
		err = refusal(message)
	case !m.Get("result").Exists():
		err = fmt.Errorf("HTTP %d: %s", m.Status, m.Raw)
	}
	return m.Get("result"), err
}

// call starts the task, and repeats a call with an idempotency key until it is acknowledged. One
// with no key is sent only once, since a failure leaves it unknown whether the tool ran.
func (c *client) call(ctx context.Context, api taskAPI) {
	_ = keepTrying(ctx, func() error {
		id, err := api.start(ctx)
		if id != "" {
			c.log.TaskIDs = append(c.log.TaskIDs, id)
		}
		if !c.Keyed {
			return nil
		}
		return err
	})
}

func (c *client) callParams() object {
	params := object{"name": string(c.Tool), "arguments": c.arguments()}
	if c.Keyed {
		params["_meta"] = object{wire.MetaIdempotencyKey: c.key()}
	}
	return params
}

func (c *client) noteInline(result gjson.Result) {
	c.log.Inline, c.log.InlineError = result.Get("content.0.text").Str, result.Get("isError").Bool()
}

func endingOf(status taskstore.Status, result gjson.Result, message string) ending {
	if status == taskstore.Completed {
		message = result.Get("content.0.text").Str
	}
	return ending{status, message}
}

// answerTo is what the owner says to a question.
func (j job) answerTo(question string) string { return fmt.Sprintf("%s of %d", question, j.Number) }

func accepting(value string) object {
	return object{"action": "accept", "content": object{"value": value}}
}

// answer answers a question, unless that has been done. It repeats send until it is acknowledged.
func (c *client) answer(ctx context.Context, key, question string, send func(value string) error) error {
	if slices.ContainsFunc(c.log.Answers, func(a answer) bool { return a.Key == key }) {
		return nil
	}
	give := func(value string) error {
		err := keepTrying(ctx, func() error { return send(value) })
		if err == nil {
			c.log.Answers = append(c.log.Answers, answer{key, question, value, time.Now()})
		}
		return err
	}
	err := errors.Join(sleep(ctx, c.Think), give(c.answerTo(question)))
	if err == nil && c.Repeat {
		err = give("too late")
	}
	return err
}

// reply returns the answer for a client whose answers get no acknowledgement: one on 2025-11-25,
// or without tasks. Such a client may be asked the same question again.
func (c *client) reply(ctx context.Context, question string) (object, error) {
	if !slices.Contains(c.log.Replies, c.answerTo(question)) {
		c.log.Replies = append(c.log.Replies, c.answerTo(question))
	}
	return accepting(c.answerTo(question)), sleep(ctx, c.Think)
}

func (c *client) cancelLater(ctx context.Context, api taskAPI) {
	if sleep(ctx, c.CancelAfter) != nil {
		return
	}
	c.log.Cancelled = true
	if keepTrying(ctx, func() error { return api.cancel(ctx) }) == nil {
		c.log.CancelAck = time.Now()
	}
}

// signal sends the task's signal as a webhook would, until it is accepted or refused.
func (c *client) signal(ctx context.Context) {
	if sleep(ctx, c.Think) != nil {
		return
	}
	c.log.Signal = c.answerTo(signalName)
	_ = keepTrying(ctx, func() error {
		reply, err := askHost(ctx, c.owner, hostSignal, hostRequest{ID: c.id, Value: c.log.Signal})
		// A finished task does not say whether an earlier try got through.
		c.log.SignalAck, c.log.SignalLate = err == nil && !reply.Finished && !reply.SignalLate, reply.SignalLate
		return err
	})
}

// readOutput reads while the task is being followed, and then all that is left.
func (c *client) readOutput(ctx, following context.Context) {
	cursor := 0
	read := func() error {
		for {
			lines, next, err := c.outputFrom(ctx, cursor)
			if err != nil || len(lines) == 0 {
				return err
			}
			c.log.Output, cursor = append(c.log.Output, lines...), next
		}
	}
	_ = poll(following, func() (bool, error) { _ = read(); return false, nil }) // the last read makes up for one that fails
	_ = keepTrying(ctx, read)                                                   // if it fails, the checker finds lines missing
}

func (c *client) outputFrom(ctx context.Context, cursor int) (lines []string, next int, _ error) {
	if c.Client == hostCode {
		reply, err := askHost(ctx, c.owner, hostOutput, hostRequest{ID: c.id, Cursor: cursor})
		return reply.Lines, reply.Next, err
	}
	task, err := request(ctx, c.owner, wire.MethodGet, object{"taskId": c.id, "_meta": object{wire.MetaOutputCursor: cursor}})
	output := task.Get("_meta." + gjson.Escape(wire.MetaOutput))
	for _, line := range output.Get("lines").Array() {
		lines = append(lines, line.Str)
	}
	if len(lines) > 0 && c.readsAsModel() {
		lines, err = c.outputAsModel(ctx, cursor, len(lines))
	}
	return lines, int(output.Get("next").Int()), err
}

// outputAsModel reads n lines, which are known to be there, through the fallback's wait tool.
func (c *client) outputAsModel(ctx context.Context, cursor, n int) ([]string, error) {
	model := testrig.Client{URL: c.owner.URL + fallbackPath, Token: c.owner.Token, Capabilities: object{}}
	result, err := request(ctx, model, wire.MethodCallTool, object{"name": "wait_for_task", "arguments": object{"handle": c.id, "cursor": cursor}})
	_, text, found := strings.Cut(result.Get("content.@reverse.0.text").Str, "Its output:\n")
	if !found {
		return nil, cmp.Or(err, error(refusal(result.Raw))) // the tool reports an outage in its result
	}
	lines := strings.Split(text, "\n")
	return lines[:min(n, len(lines))], nil
}

// probe tries the task as another user, who must be told that there is none.
func (c *client) probe(ctx context.Context) {
	err := keepTrying(ctx, func() (err error) {
		switch c.Probe {
		case wire.MethodListen:
			err = c.subscribe(ctx, c.other, func(*testrig.Stream) error { return nil })
		case wire.MethodUpdate:
			_, err = request(ctx, c.other, c.Probe, c.answering(wire.QuestionKey(1), "from another user"))
		case wire.MethodGet, wire.MethodCancel:
			_, err = request(ctx, c.other, c.Probe, object{"taskId": c.id})
		default:
			_, err = askHost(ctx, c.other, c.Probe, hostRequest{ID: c.id})
		}
		return err
	})
	if err == nil {
		c.log.Leaks = append(c.log.Leaks, c.Probe)
	}
	if err == nil || errors.Is(err, errNotFound) {
		c.log.Probes++
	}
}
