package main

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

const (
	signalName = "approval"
	timedOut   = "no signal came"
	flakyStep  = "flaky"
)

// outputLines are what a sleeping tool writes: before its step, in it, and after its sleep.
// Two are alike, since a replay matches lines by their text.
var outputLines = []string{"tick", "in the step", "tick"}

func (t toolName) writesOutput() bool { return t == toolSleep || t == toolSleepInPlace }

func (e *execution) sleepAndWrite(ctx context.Context) (*mcp.CallToolResult, error) {
	if err := taskserver.AppendOutput(ctx, outputLines[0]); err != nil {
		return nil, err
	}
	if err := e.step(ctx, stepNames[0], func(ctx context.Context) error { return taskserver.AppendOutput(ctx, outputLines[1]) }); err != nil {
		return nil, err
	}
	e.note(waitBegan, "", "")
	if err := taskserver.Sleep(ctx, "nap", e.Wait); err != nil {
		return nil, err
	}
	e.note(waitRanOut, "", "")
	if err := taskserver.AppendOutput(ctx, outputLines[2]); err != nil {
		return nil, err
	}
	return e.finish(ctx)
}

func (e *execution) awaitSignal(ctx context.Context) (_ *mcp.CallToolResult, err error) {
	e.note(waitBegan, "", "")
	e.out.Signal, err = taskserver.Await[string](ctx, signalName, e.Wait)
	if errors.Is(err, taskserver.ErrSignalTimeout) {
		e.note(waitRanOut, "", "")
		e.out.Signal = timedOut
	} else if err != nil {
		return nil, err
	}
	return e.finish(ctx)
}

// retry has a step that fails the first time that it is tried, on whichever node.
func (e *execution) retry(ctx context.Context) (*mcp.CallToolResult, error) {
	flaky := func(context.Context) error {
		if e.firstTime(flakyStep, e.Job) {
			return errors.New("the outside service is busy")
		}
		return nil
	}
	if err := e.step(ctx, flakyStep, flaky, taskserver.Retry{Tries: 2, Wait: e.Wait}); err != nil {
		return nil, err
	}
	return e.result(), nil
}
