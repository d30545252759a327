package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
)

// A job takes that many steps, each of which records stepText, and returns resultText.
type job struct {
	Text  string `json:"text"`
	Steps int    `json:"steps"`
}

var stepText = strings.Repeat("s", 100)

// A jobRunner submits a job for the numbered caller, and waits for its result.
type jobRunner func(ctx context.Context, caller int, in job) (string, error)

func (run jobRunner) rate(name string, callers, steps int) *contender {
	return rate(name, callers, func(ctx context.Context, caller int) error {
		return expect(resultText)(run(ctx, caller, job{argumentText, steps}))
	})
}

func ourJob(ctx context.Context, _ *mcp.CallToolRequest, in job) (*mcp.CallToolResult, any, error) {
	for i := range in.Steps {
		got, err := taskserver.Step(ctx, strconv.Itoa(i), func(context.Context, string) (string, error) { return stepText, nil })
		if err := expect(stepText)(got, err); err != nil {
			return nil, nil, err
		}
	}
	return textResult(resultText), nil, nil
}

func textOf(res *mcp.CallToolResult) string {
	if res != nil && len(res.Content) == 1 {
		if text, ok := res.Content[0].(*mcp.TextContent); ok {
			return text.Text
		}
	}
	return ""
}

// newJobNode starts a node in this process, on its own Postgres database.
func (l *lab) newJobNode() (*taskserver.Runtime, *mcp.Server, error) {
	store, err := l.newStore(onPostgres)
	if err != nil {
		return nil, nil, err
	}
	tasks, server := taskserver.New(service, store.TaskStore, nil), mcp.NewServer(implementation, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "job"}, ourJob, &taskserver.ToolOptions{Rerunnable: true})
	l.later(func() { _ = tasks.Shutdown(context.Background()) })
	return tasks, server, tasks.Start(context.Background())
}

func (l *lab) newHostJobs() (jobRunner, error) {
	tasks, _, err := l.newJobNode()
	return func(ctx context.Context, caller int, in job) (string, error) {
		mine := tasks.As(taskserver.Caller{UserID: userName(caller)})
		task, err := mine.Submit(ctx, "job", in, nil)
		if err == nil {
			task, err = mine.Wait(ctx, task.ID)
		}
		if err != nil {
			return "", err
		}
		return textOf(task.Result), task.Err
	}, err
}

func (l *lab) newClientJobs() (jobRunner, error) {
	tasks, server, err := l.newJobNode()
	if err != nil {
		return nil, err
	}
	near, far := mcp.NewInMemoryTransports()
	if _, err := tasks.Connect(context.Background(), server, far); err != nil {
		return nil, err
	}
	session, err := taskclient.Connect(context.Background(), mcp.NewClient(implementation, nil), near, nil)
	if err != nil {
		return nil, err
	}
	l.later(func() { _ = session.Close() })
	return func(ctx context.Context, _ int, in job) (string, error) {
		res, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "job", Arguments: in})
		return textOf(res), err
	}, nil
}

// submitSuite compares durable work that is submitted, run and awaited in one process.
func submitSuite(l *lab) (rows []row, err error) {
	var runners [3]jobRunner
	for i, start := range []func() (jobRunner, error){l.newHostJobs, l.newClientJobs, l.newDBOSPeer} {
		if runners[i], err = start(); err != nil {
			return nil, err
		}
	}
	for _, c := range []struct {
		what           string
		callers, steps int
		must, goal     float64
	}{
		{"64 callers, no steps", callers, 0, 3, 6},
		{"64 callers, ten steps", callers, 10, 4, 8},
		{"1 caller, no steps", 1, 0, 1, 2},
		{"1 caller, ten steps", 1, 10, 1.2, 2},
	} {
		host, client, peer := runners[0].rate("ours", c.callers, c.steps), runners[1].rate("ours", c.callers, c.steps), runners[2].rate("DBOS", c.callers, c.steps)
		if err := interleave(host, client, peer); err != nil {
			return rows, err
		}
		rows = append(rows,
			row{work: fmt.Sprintf("Submit and wait, %s, Postgres", c.what), ours: &host.series, theirs: &peer.series, must: c.must, goal: c.goal, peer: true},
			row{work: "The same through taskclient, in memory", ours: &client.series, theirs: &peer.series})
	}
	return rows, nil
}
