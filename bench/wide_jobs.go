package main

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/mcptasks/mcptasks/taskserver"
)

const clusterLimit = 4

// addJobTools adds tools that use what long jobs do, n times, and return n.
func addJobTools(tasks *taskserver.Runtime, server *mcp.Server) {
	addCountTool(tasks, server, "sleeps", func(ctx context.Context, _ *mcp.ServerSession, i int) error {
		return taskserver.Sleep(ctx, strconv.Itoa(i), time.Millisecond)
	})
	addCountTool(tasks, server, "signals", func(ctx context.Context, _ *mcp.ServerSession, i int) error {
		var sender errgroup.Group
		sender.Go(func() error { return tasks.Signal(ctx, taskserver.TaskID(ctx), strconv.Itoa(i), signalText) })
		if err := expect(signalText)(taskserver.Await[string](ctx, strconv.Itoa(i), time.Minute)); err != nil {
			return err
		}
		return sender.Wait()
	})
	addCountTool(tasks, server, "output", func(ctx context.Context, _ *mcp.ServerSession, i int) error {
		return taskserver.AppendOutput(ctx, strconv.Itoa(i))
	})

	var underWay atomic.Int32
	taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: "limited", InputSchema: anyObject},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			defer underWay.Add(-1)
			if n := underWay.Add(1); n > clusterLimit {
				return nil, fmt.Errorf("%d tasks are under way", n)
			}
			time.Sleep(time.Millisecond)
			return textResult(resultText), nil
		}, &taskserver.ToolOptions{ClusterLimit: clusterLimit})
}

func (spec childSpec) serverOptions() *taskserver.Options {
	if !spec.Events {
		return nil
	}
	var delivered atomic.Int64
	http.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, delivered.Load()) })
	return &taskserver.Options{OnEvent: func(_ context.Context, e *taskserver.Event) error {
		if textOf(e.Task.Result) == resultText {
			delivered.Add(1)
		}
		return nil
	}}
}

func lifecyclesCase(w *wideRig, n int) (func() error, error) {
	connected, err := w.dial(w.server, extension, callers)
	return func() error {
		return repeat(n, callers, func(_ context.Context, i int) error { return connected[i%callers].lifecycle() })
	}, err
}

func eventsCase(w *wideRig, n int) (func() error, error) {
	lifecycles, err := lifecyclesCase(w, n)
	due := 0
	return func() error {
		due += n
		err := lifecycles()
		for start := time.Now(); err == nil; time.Sleep(time.Millisecond) {
			var delivered float64
			if delivered, err = w.server.gauge("events"); int(delivered) >= due {
				break
			} else if time.Since(start) > time.Minute {
				return fmt.Errorf("only %v of %d events came", delivered, due)
			}
		}
		return err
	}, err
}

func limitCase(w *wideRig, n int) (func() error, error) {
	connected, err := w.dial(w.server, legacy, callers) // which wait without polling
	return func() error {
		ids, err := startMany(connected, n, "limited")
		if err != nil {
			return err
		}
		return repeat(n, callers, func(_ context.Context, i int) error { return expect(resultText)(connected[i%callers].text(ids[i])) })
	}, err
}
