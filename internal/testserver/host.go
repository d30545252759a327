package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// eventLog returns the hook for the -events flag, or nil.
func eventLog(file string) func(context.Context, *taskserver.Event) error {
	if file == "" {
		return nil
	}
	return func(_ context.Context, e *taskserver.Event) error {
		if _, err := os.Stat(file + ".fail"); err == nil {
			return errors.New("the hook is set to fail")
		}
		return appendLine(file, e.Task.ID+" "+string(e.Status))
	}
}

// hostRoutes expose the host API, as the user of the request's token.
func hostRoutes(tasks *taskserver.Runtime) map[string]http.Handler {
	route := func(serve func(*http.Request, *taskserver.CallerTasks, json.RawMessage) (string, error)) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var caller taskserver.Caller
			if token := auth.TokenInfoFromContext(r.Context()); token != nil {
				caller = taskserver.Caller{UserID: token.UserID, Scopes: token.Scopes}
			}
			body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 32<<20))
			reply := ""
			if err == nil {
				reply, err = serve(r, tasks.As(caller), body)
			}
			if err != nil {
				http.Error(w, err.Error(), statusOf(err))
				return
			}
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			fmt.Fprint(w, reply)
		})
	}
	return map[string]http.Handler{
		"POST /submit/{tool}": route(submit),
		"GET /output/{id}":    route(readOutput),
		"POST /signal/{id}/{name}": route(func(r *http.Request, _ *taskserver.CallerTasks, body json.RawMessage) (string, error) {
			return "", tasks.Signal(r.Context(), r.PathValue("id"), r.PathValue("name"), body)
		}),
	}
}

func submit(r *http.Request, mine *taskserver.CallerTasks, body json.RawMessage) (string, error) {
	if len(body) == 0 {
		body = json.RawMessage("{}")
	}
	task, err := mine.Submit(r.Context(), r.PathValue("tool"), body, nil)
	if err != nil {
		return "", err
	}
	return task.ID, nil
}

func readOutput(r *http.Request, mine *taskserver.CallerTasks, _ json.RawMessage) (string, error) {
	var all []byte
	for cursor := 0; ; {
		lines, next, err := mine.Output(r.Context(), r.PathValue("id"), cursor)
		if err != nil || len(lines) == 0 {
			return string(all), err
		}
		for _, line := range lines {
			all = append(append(all, line...), '\n')
		}
		cursor = next
	}
}

func statusOf(err error) int {
	rpc, _ := errors.AsType[*jsonrpc.Error](err)
	switch {
	case errors.Is(err, taskserver.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, taskserver.ErrFinished), errors.Is(err, taskstore.ErrConflict):
		return http.StatusConflict
	case rpc != nil && rpc.Code == taskserver.CodeLimit:
		return http.StatusTooManyRequests
	case rpc != nil && rpc.Code == jsonrpc.CodeInternalError:
		return http.StatusInternalServerError
	}
	return http.StatusBadRequest
}
