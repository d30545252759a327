package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

// addProjectTools adds the tools for the project's own checks.
func addProjectTools(tasks *taskserver.Runtime, server *mcp.Server) {
	rerunnable := &taskserver.ToolOptions{Rerunnable: true}
	taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: "echo", Description: "Returns its arguments, unparsed.", InputSchema: &jsonschema.Schema{Type: "object"}}, echo, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "big", Description: "Returns a text of that many bytes."}, big, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "status", Description: "Reports progress, and sleeps."}, status, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "ask_blocking", Description: "Asks, and waits for the answer."}, askBlocking, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "ask_parked", Description: "Asks by returning the question."}, askParked, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "mark", Description: "Logs its start and end to a file."}, mark, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "mark_resumable", Description: "As mark, and safe to run again."}, mark, rerunnable)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "steps", Description: "A step, a question and a step."}, steps, rerunnable)
}

func echo(_ context.Context, req *request) (*result, error) {
	if len(req.Params.Arguments) == 0 {
		return &result{StructuredContent: struct{}{}}, nil
	}
	return &result{StructuredContent: req.Params.Arguments}, nil
}

type size struct {
	Bytes int `json:"bytes"`
}

func big(_ context.Context, _ *request, in size) (*result, any, error) {
	if in.Bytes < 0 || in.Bytes > 1<<30 {
		return nil, nil, errors.New("bytes must be between 0 and 1 GiB")
	}
	return &result{Content: []mcp.Content{&mcp.TextContent{Text: strings.Repeat("x", in.Bytes)}}}, nil, nil
}

type report struct {
	Message string  `json:"message"`
	Seconds float64 `json:"seconds,omitempty"`
}

// reportHalfway reports progress, if the client wants it.
func reportHalfway(ctx context.Context, req *request, message string) error {
	token := req.Params.GetProgressToken()
	if token == nil {
		return nil
	}
	return req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Message: message, Progress: 1, Total: 2})
}

func status(ctx context.Context, req *request, in report) (*result, any, error) {
	if err := reportHalfway(ctx, req, in.Message); err != nil {
		return nil, nil, err
	}
	if err := sleep(ctx, in.Seconds); err != nil {
		return nil, nil, err
	}
	return text("done")
}

func question() *mcp.ElicitParams { return form("What is the answer?", "answer", "string") }

func answerAndOwner(ctx context.Context, answer mcp.InputResponse) (*result, any, error) {
	given, _ := field(answer, "answer").(string)
	return text("answer=%s owner=%s", given, taskserver.CallerFrom(ctx).UserID)
}

func askBlocking(ctx context.Context, req *request, _ any) (*result, any, error) {
	answer, err := req.Session.Elicit(ctx, question())
	if err != nil {
		return nil, nil, err
	}
	return answerAndOwner(ctx, answer)
}

func askParked(ctx context.Context, req *request, _ any) (*result, any, error) {
	answer := req.Params.InputResponses["answer"]
	if answer == nil {
		return &result{InputRequests: mcp.InputRequestMap{"answer": question()}}, nil, nil
	}
	return answerAndOwner(ctx, answer)
}

// logged is the arguments of the tools that log what they do to a file.
type logged struct {
	File    string  `json:"file"`
	Seconds float64 `json:"seconds,omitempty"`
	Message string  `json:"message,omitempty"` // for mark to report once it has started
}

func appendLine(file, line string) error {
	f, err := os.OpenFile(file, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return errors.Join(err, f.Close())
}

func mark(ctx context.Context, req *request, in logged) (*result, any, error) {
	if err := appendLine(in.File, "start"); err != nil {
		return nil, nil, err
	}
	if in.Message != "" {
		if err := reportHalfway(ctx, req, in.Message); err != nil {
			return nil, nil, errors.Join(err, appendLine(in.File, "stopped"))
		}
	}
	if err := sleep(ctx, in.Seconds); err != nil {
		return nil, nil, errors.Join(err, appendLine(in.File, "stopped"))
	}
	if err := appendLine(in.File, "end"); err != nil {
		return nil, nil, err
	}
	return text("done")
}

// loggedStep takes a step that sleeps, and then appends its name to the file.
func loggedStep(ctx context.Context, file, name string, seconds float64) error {
	_, err := taskserver.Step(ctx, name, func(ctx context.Context, _ string) (done struct{}, _ error) {
		if err := sleep(ctx, seconds); err != nil {
			return done, err
		}
		return done, appendLine(file, name)
	})
	return err
}

func steps(ctx context.Context, req *request, in logged) (*result, any, error) {
	if err := loggedStep(ctx, in.File, "one", 0); err != nil {
		return nil, nil, err
	}
	answer, err := req.Session.Elicit(ctx, question())
	if err != nil {
		return nil, nil, err
	}
	if err := loggedStep(ctx, in.File, "two", in.Seconds); err != nil {
		return nil, nil, err
	}
	given, _ := field(answer, "answer").(string)
	return text("answer=%s", given)
}
