package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

type toolName string

const (
	toolOnce               toolName = "once"
	toolRerunnable         toolName = "rerunnable"
	toolLazy               toolName = "lazy"
	toolBlocking           toolName = "blocking"
	toolBlockingRerunnable toolName = "blocking_rerunnable"
	toolParked             toolName = "parked"
	toolSteps              toolName = "steps"
	toolHandOff            toolName = "hand_off"
)

const lazyAfter = 10 * time.Millisecond

var stepNames = []string{"before", "after"}

func (t toolName) rerunnable() bool {
	return t == toolRerunnable || t == toolBlockingRerunnable || t == toolSteps || t == toolHandOff
}

// questions lists what the tool asks, in order.
func (t toolName) questions() []string {
	switch t {
	case toolBlockingRerunnable:
		return []string{"first", "second"}
	case toolBlocking, toolParked, toolSteps:
		return []string{"first"}
	}
	return nil
}

type arguments struct {
	Job  int           `json:"job"`
	Work time.Duration `json:"work"`
}

// A toolbox is one node's tools.
type toolbox struct {
	process   string
	log       *os.File
	workerURL string
	runs      atomic.Int64
}

// An execution is one run of a handler.
type execution struct {
	*toolbox
	tool toolName
	req  *mcp.CallToolRequest
	work time.Duration
	out  output
}

func (b *toolbox) addTo(tasks *taskserver.Runtime, server *mcp.Server) {
	for name, body := range map[toolName]func(*execution, context.Context) (*mcp.CallToolResult, error){
		toolOnce: (*execution).askAndWork, toolRerunnable: (*execution).askAndWork, toolLazy: (*execution).askAndWork,
		toolBlocking: (*execution).askAndWork, toolBlockingRerunnable: (*execution).askAndWork,
		toolParked: (*execution).park, toolSteps: (*execution).takeSteps, toolHandOff: (*execution).handOff,
	} {
		opts := &taskserver.ToolOptions{Rerunnable: name.rerunnable()}
		if name == toolLazy {
			opts.After = lazyAfter
		}
		taskserver.AddTool(tasks, server, &mcp.Tool{Name: string(name)}, func(ctx context.Context, req *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, any, error) {
			e := &execution{toolbox: b, tool: name, req: req, work: in.Work}
			e.out = output{Job: in.Job, User: taskserver.CallerFrom(ctx).UserID, Run: fmt.Sprintf("%s/%d", b.process, b.runs.Add(1))}
			e.note(started, req.Params.RequestState, "")
			res, err := body(e, ctx)
			return res, nil, err
		}, opts)
	}
}

// note writes with no buffer, so that the line outlives a kill.
func (e *execution) note(kind eventKind, name, text string) {
	if _, err := e.log.WriteString(encode(event{e.out.Job, kind, e.out.Run, name, text, time.Now()}) + "\n"); err != nil {
		fmt.Fprintln(os.Stderr, "faultrun: writing the tools' log:", err)
		os.Exit(2) // a panic would be contained
	}
}

func (e *execution) result() *mcp.CallToolResult {
	text := encode(e.out)
	e.note(returned, "", text)
	return textResult(text)
}

func (e *execution) askAndWork(ctx context.Context) (*mcp.CallToolResult, error) {
	if err := e.ask(ctx); err != nil {
		return nil, err
	}
	if err := e.labour(ctx); err != nil {
		return nil, err
	}
	return e.result(), nil
}

func (e *execution) labour(ctx context.Context) error {
	if token := e.req.Params.GetProgressToken(); token != nil && e.work > 100*time.Millisecond {
		progress := &mcp.ProgressNotificationParams{ProgressToken: token, Progress: float64(e.runs.Load())}
		if err := e.req.Session.NotifyProgress(ctx, progress); err != nil {
			return err
		}
	}
	return sleep(ctx, e.work)
}

func (e *execution) ask(ctx context.Context) error {
	for _, question := range e.tool.questions() {
		given, err := e.req.Session.Elicit(ctx, form(question))
		if err != nil {
			return err
		}
		e.hear(given)
	}
	return nil
}

func (e *execution) hear(given *mcp.ElicitResult) {
	e.out.Answers = append(e.out.Answers, fmt.Sprint(given.Content["value"]))
}

func (e *execution) park(ctx context.Context) (*mcp.CallToolResult, error) {
	given, ok := e.req.Params.InputResponses["only"].(*mcp.ElicitResult)
	if !ok {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"only": form(e.tool.questions()[0])}, RequestState: "asked"}, nil
	}
	e.hear(given)
	if err := e.labour(ctx); err != nil {
		return nil, err
	}
	return e.result(), nil
}

func (e *execution) takeSteps(ctx context.Context) (*mcp.CallToolResult, error) {
	for i, name := range stepNames {
		doer, err := taskserver.Step(ctx, name, func(ctx context.Context, key string) (string, error) {
			e.note(stepped, name, key)
			return e.out.Run, sleep(ctx, e.work/2)
		})
		if err == nil && i == 0 {
			err = e.ask(ctx)
		}
		if err != nil {
			return nil, err
		}
		e.out.Steps = append(e.out.Steps, doer)
	}
	return e.result(), nil
}

func (e *execution) handOff(ctx context.Context) (*mcp.CallToolResult, error) {
	return nil, taskserver.HandOff(ctx, func(ctx context.Context, taskID, key string) error {
		e.note(handedOff, "", key)
		if err := (order{TaskID: taskID, Key: key, Work: e.work, Output: e.out}).send(ctx, e.workerURL); err != nil {
			return err
		}
		return sleep(ctx, e.work/2) // so that faults also find it enqueued and not yet let go
	})
}

func form(message string) *mcp.ElicitParams {
	return &mcp.ElicitParams{Message: message, RequestedSchema: &jsonschema.Schema{
		Type: "object", Properties: map[string]*jsonschema.Schema{"value": {Type: "string"}},
	}}
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// encode is for this program's own plain types, which always have a JSON form.
func encode[T any](v T) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
