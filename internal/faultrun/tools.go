package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/taskserver"
)

type toolName string

const (
	toolOnce               toolName = "once"
	toolRerunnable         toolName = "rerunnable"
	toolLazy               toolName = "lazy" // it has ToolOptions.After, so a quick call is never stored
	toolBlocking           toolName = "blocking"
	toolBlockingRerunnable toolName = "blocking_rerunnable"
	toolParked             toolName = "parked"
	toolSteps              toolName = "steps"
	toolHandOff            toolName = "hand_off"
	toolParkedSteps        toolName = "parked_steps"
	toolNarrow             toolName = "narrow" // its calls wait for a slot
	toolLimited            toolName = "limited"
	toolSleep              toolName = "sleep"
	toolSleepInPlace       toolName = "sleep_in_place" // it is not re-runnable, so it is never suspended
	toolAwait              toolName = "await"
	toolRetry              toolName = "retry"
	toolPoison             toolName = "poison" // it ends the process that runs it
)

const (
	lazyAfter = 10 * time.Millisecond

	// Each of the tenants may have tenantLimit tasks of the limited tool under way.
	tenants, tenantLimit = 4, 2

	// poisonedStatus is the exit status of a process that ran the poison tool.
	poisonedStatus = 99
)

var stepNames = []string{"before", "after"}

func tenantOf(job int) string { return "tenant" + strconv.Itoa(job%tenants) }

func (t toolName) rerunnable() bool {
	return slices.Contains([]toolName{toolRerunnable, toolBlockingRerunnable, toolSteps, toolHandOff, toolLimited, toolSleep, toolAwait, toolRetry, toolPoison}, t)
}

func (t toolName) options() *taskserver.ToolOptions {
	opts := &taskserver.ToolOptions{Rerunnable: t.rerunnable()}
	switch t {
	case toolLazy:
		opts.After = lazyAfter
	case toolNarrow:
		opts.Concurrency = 2
	case toolLimited:
		opts.ClusterLimit = tenantLimit
		opts.ClusterLimitKey = func(_ context.Context, req *mcp.CallToolRequest) string {
			return tenantOf(int(gjson.GetBytes(req.Params.Arguments, "job").Int()))
		}
	}
	return opts
}

// questions lists what the tool asks, in order.
func (t toolName) questions() []string {
	switch t {
	case toolBlockingRerunnable:
		return []string{"first", "second"}
	case toolBlocking, toolParked, toolSteps, toolParkedSteps:
		return []string{"first"}
	}
	return nil
}

type arguments struct {
	Job       int           `json:"job"`
	Work      time.Duration `json:"work"`
	Wait      time.Duration `json:"wait"`
	HookFails bool          `json:"hookFails"`
}

// A toolbox is one node's tools.
type toolbox struct {
	*toolLog
	workerURL string
	runs      atomic.Int64
}

// An execution is one run of a handler.
type execution struct {
	*toolbox
	arguments
	tool toolName
	req  *mcp.CallToolRequest
	out  output
}

func (b *toolbox) addTo(tasks *taskserver.Runtime, server *mcp.Server) {
	for name, body := range map[toolName]func(*execution, context.Context) (*mcp.CallToolResult, error){
		toolOnce: (*execution).finish, toolRerunnable: (*execution).finish, toolLazy: (*execution).finish,
		toolNarrow: (*execution).finish, toolLimited: (*execution).finish,
		toolBlocking: (*execution).askAndWork, toolBlockingRerunnable: (*execution).askAndWork,
		toolParked: (*execution).park, toolSteps: (*execution).takeSteps, toolParkedSteps: (*execution).parkBetweenSteps,
		toolSleep: (*execution).sleepAndWrite, toolSleepInPlace: (*execution).sleepAndWrite,
		toolAwait: (*execution).awaitSignal, toolRetry: (*execution).retry,
		toolHandOff: (*execution).handOff, toolPoison: (*execution).endProcess,
	} {
		taskserver.AddTool(tasks, server, &mcp.Tool{Name: string(name)}, func(ctx context.Context, req *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, any, error) {
			e := &execution{toolbox: b, arguments: in, tool: name, req: req}
			e.out = output{Job: in.Job, User: taskserver.CallerFrom(ctx).UserID, Run: fmt.Sprintf("%s/%d", fleet.Name(), b.runs.Add(1))}
			e.note(started, req.Params.RequestState, "")
			res, err := body(e, ctx)
			return res, nil, err
		}, name.options())
	}
}

func (e *execution) note(kind eventKind, name, text string) {
	e.write(event{Job: e.Job, Kind: kind, Run: e.out.Run, Name: name, Text: text})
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
	return e.finish(ctx)
}

// finish works for the job's time, and returns the result.
func (e *execution) finish(ctx context.Context) (*mcp.CallToolResult, error) {
	if token := e.req.Params.GetProgressToken(); token != nil && e.Work > 100*time.Millisecond {
		progress := &mcp.ProgressNotificationParams{ProgressToken: token, Progress: float64(e.runs.Load())}
		if err := e.req.Session.NotifyProgress(ctx, progress); err != nil {
			return nil, err
		}
	}
	if err := sleep(ctx, e.Work); err != nil {
		return nil, err
	}
	return e.result(), nil
}

func (e *execution) endProcess(context.Context) (*mcp.CallToolResult, error) {
	time.Sleep(e.Work)
	os.Exit(poisonedStatus)
	return nil, nil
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

// askByParking returns the tool's question, unless the request has the answer.
func (e *execution) askByParking() *mcp.CallToolResult {
	given, ok := e.req.Params.InputResponses["only"].(*mcp.ElicitResult)
	if !ok {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"only": form(e.tool.questions()[0])}, RequestState: "asked"}
	}
	e.hear(given)
	return nil
}

func (e *execution) park(ctx context.Context) (*mcp.CallToolResult, error) {
	if question := e.askByParking(); question != nil {
		return question, nil
	}
	return e.finish(ctx)
}

// step does its work as a step, whose result says which run did it.
func (e *execution) step(ctx context.Context, name string, work func(context.Context) error, retry ...taskserver.Retry) error {
	doer, err := taskserver.Step(ctx, name, func(ctx context.Context, key string) (string, error) {
		e.note(stepped, name, key)
		return e.out.Run, work(ctx)
	}, retry...)
	e.out.Steps = append(e.out.Steps, doer)
	return err
}

func (e *execution) halfTheWork(ctx context.Context) error { return sleep(ctx, e.Work/2) }

func (e *execution) takeSteps(ctx context.Context) (*mcp.CallToolResult, error) {
	if err := e.step(ctx, stepNames[0], e.halfTheWork); err != nil {
		return nil, err
	}
	if err := e.ask(ctx); err != nil {
		return nil, err
	}
	return e.takeLastStep(ctx)
}

func (e *execution) parkBetweenSteps(ctx context.Context) (*mcp.CallToolResult, error) {
	if err := e.step(ctx, stepNames[0], e.halfTheWork); err != nil {
		return nil, err
	}
	if question := e.askByParking(); question != nil {
		return question, nil
	}
	return e.takeLastStep(ctx)
}

func (e *execution) takeLastStep(ctx context.Context) (*mcp.CallToolResult, error) {
	if err := e.step(ctx, stepNames[1], e.halfTheWork); err != nil {
		return nil, err
	}
	return e.result(), nil
}

func (e *execution) handOff(ctx context.Context) (*mcp.CallToolResult, error) {
	return nil, taskserver.HandOff(ctx, func(ctx context.Context, taskID, key string) error {
		e.note(handedOff, "", key)
		if err := (order{TaskID: taskID, Key: key, Work: e.Work, Output: e.out}).send(ctx, e.workerURL); err != nil {
			return err
		}
		return e.halfTheWork(ctx) // so that some faults come after the work is enqueued, and before the node lets the task go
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
	if !chans.Sleep(ctx, d) {
		return ctx.Err()
	}
	return nil
}
