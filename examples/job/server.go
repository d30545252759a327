package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

const (
	service      = "releases"
	approveScope = "approve"
)

func (r *releaser) options() *taskserver.Options {
	return &taskserver.Options{
		OnEvent: r.onEvent,
		// The tool calls other services as the server, so there is nothing of the user's to rebuild.
		Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
			return ctx, nil
		},
	}
}

// routes adds the tool to tasks, and serves it beside the two routes by which managers decide.
func (r *releaser) routes(tasks *taskserver.Runtime, verify auth.TokenVerifier) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: service, Version: "1.0.0"}, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "release", Description: "Builds a version and, once a manager approves, publishes it."},
		r.release, &taskserver.ToolOptions{
			Rerunnable: true, // so it survives a crash, and holds nothing while it waits
			Required:   true, // no client keeps a request open for two days
		})

	anyUser := auth.RequireBearerToken(verify, nil)
	managers := auth.RequireBearerToken(verify, &auth.RequireBearerTokenOptions{Scopes: []string{approveScope}})
	mux := http.NewServeMux()
	mux.Handle("/mcp", anyUser(tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil)))
	mux.Handle("POST /releases/{task}/approve", managers(decide(tasks, true)))
	mux.Handle("POST /releases/{task}/reject", managers(decide(tasks, false)))
	return mux
}

// decide must be behind the check for managers, since Signal reaches anyone's task.
func decide(tasks *taskserver.Runtime, approved bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		manager := auth.TokenInfoFromContext(r.Context()).UserID
		switch err := tasks.Signal(r.Context(), r.PathValue("task"), managerSignal, decision{manager, approved}); {
		case err == nil:
			w.WriteHeader(http.StatusNoContent)
		case errors.Is(err, taskserver.ErrNotFound):
			http.Error(w, "There is no such release.", http.StatusNotFound)
		case errors.Is(err, taskserver.ErrDuplicateSignal), errors.Is(err, taskserver.ErrSignalLate), errors.Is(err, taskserver.ErrFinished):
			http.Error(w, "This release has been decided or has ended.", http.StatusConflict)
		default:
			slog.Error("cannot store a decision", "error", err)
			http.Error(w, "The decision may not have been stored. Try again.", http.StatusServiceUnavailable)
		}
	}
}
