package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/taskserver"
)

// addJobTools adds the tools for checks of waits, retries, output and limits.
func addJobTools(tasks *taskserver.Runtime, server *mcp.Server) {
	rerunnable := &taskserver.ToolOptions{Rerunnable: true}
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "nap", Description: "A step, a durable sleep and a step."}, nap, rerunnable)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "flaky", Description: "A step that fails at first, and is retried."}, flaky, rerunnable)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "gate", Description: "Awaits the signal go."}, gate, rerunnable)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "chatter", Description: "Writes numbered lines of output."}, chatter, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "exclusive", Description: "As mark, one at a time for each key."}, exclusive, &taskserver.ToolOptions{
		ClusterLimit: 1, ClusterLimitKey: func(_ context.Context, req *request) string { return gjson.GetBytes(req.Params.Arguments, "key").Str },
	})
}

func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 1e9) * float64(time.Second))
}

func nap(ctx context.Context, _ *request, in logged) (*result, any, error) {
	if err := loggedStep(ctx, in.File, "before", 0); err != nil {
		return nil, nil, err
	}
	if err := taskserver.Sleep(ctx, "nap", duration(in.Seconds)); err != nil {
		return nil, nil, err
	}
	if err := loggedStep(ctx, in.File, "after", 0); err != nil {
		return nil, nil, err
	}
	return text("done")
}

type failing struct {
	File     string `json:"file"`
	Failures int    `json:"failures,omitempty"`
}

func flaky(ctx context.Context, _ *request, in failing) (*result, any, error) {
	_, err := taskserver.Step(ctx, "try", func(context.Context, string) (done struct{}, _ error) {
		if err := appendLine(in.File, "try"); err != nil {
			return done, err
		}
		lines, err := os.ReadFile(in.File)
		if err == nil && bytes.Count(lines, []byte("\n")) <= in.Failures {
			err = errors.New("the flaky service failed")
		}
		return done, err
	}, taskserver.Retry{Tries: 5, Wait: time.Second, MaxWait: time.Second})
	if err != nil {
		return nil, nil, err
	}
	return text("done")
}

type timeout struct {
	Seconds float64 `json:"seconds"`
}

func gate(ctx context.Context, _ *request, in timeout) (*result, any, error) {
	value, err := taskserver.Await[string](ctx, "go", duration(in.Seconds))
	if errors.Is(err, taskserver.ErrSignalTimeout) {
		return text("timeout")
	} else if err != nil {
		return nil, nil, err
	}
	return text("signal=%s", value)
}

type length struct {
	Lines int `json:"lines"`
}

func chatter(ctx context.Context, _ *request, in length) (*result, any, error) {
	for n := range in.Lines {
		if err := taskserver.AppendOutput(ctx, strconv.Itoa(n+1)); err != nil {
			return nil, nil, err
		}
	}
	return text("done")
}

type keyed struct {
	logged
	Key string `json:"key"`
}

func exclusive(ctx context.Context, req *request, in keyed) (*result, any, error) {
	return mark(ctx, req, in.logged)
}
