// Command river hands tasks to the River job queue. The server's tool only
// enqueues (server.go). A worker with nothing but the store asks the user, reports
// progress, completes the task, and stops when it is cancelled (worker.go).
//
//	cd examples/river && go run .
//
// It starts a throwaway Postgres from the installed programs. The server and the
// worker share only that database, so each can be a program of its own.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/riverqueue/river"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "river:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	postgres, err := localserver.Postgres(ctx)
	if err != nil {
		return err
	}
	defer postgres.Stop()
	return demo(ctx, os.Stdout, postgres.URL)
}

func demo(ctx context.Context, out io.Writer, databaseURL string) error {
	forWorker, err := openBackend(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer forWorker.close()
	worker, err := forWorker.worker(20 * time.Second)
	if err != nil {
		return err
	}
	cancelled, unsubscribe := worker.Subscribe(river.EventKindJobCancelled)
	defer unsubscribe()
	if err := worker.Start(ctx); err != nil {
		return err
	}
	defer worker.StopAndCancel(context.Background()) //nolint:errcheck // fails only if its context ends

	forServer, err := openBackend(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer forServer.close()
	queue, err := forServer.inserter()
	if err != nil {
		return err
	}
	tasks := taskserver.New(service, forServer.store, nil)
	defer func() {
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = tasks.Shutdown(drain) // the database is thrown away next
	}()
	session, err := connect(ctx, out, tasks, newServer(tasks, queue.Insert))
	if err != nil {
		return err
	}
	defer session.Close()

	if err := exportAll(ctx, out, session); err != nil {
		return err
	}
	return cancelMidway(ctx, out, session, cancelled)
}

// connect starts the runtime, and returns a client of it that asks for CSV.
func connect(ctx context.Context, out io.Writer, tasks *taskserver.Runtime, server *mcp.Server) (*taskclient.Session, error) {
	if err := tasks.Start(ctx); err != nil {
		return nil, err
	}
	serverEnd, clientEnd := mcp.NewInMemoryTransports()
	if _, err := tasks.Connect(ctx, server, serverEnd); err != nil {
		return nil, err
	}
	client := mcp.NewClient(&mcp.Implementation{Name: "demo", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			fmt.Fprintf(out, "  %s csv\n", req.Params.Message)
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"format": "csv"}}, nil
		},
	})
	return taskclient.Connect(ctx, client, clientEnd, nil)
}

func export(pages int) *mcp.CallToolParams {
	return &mcp.CallToolParams{Name: "export", Arguments: exportInput{Pages: pages}}
}

func exportAll(ctx context.Context, out io.Writer, session *taskclient.Session) error {
	fmt.Fprintln(out, "Exporting 3 pages:")
	result, err := session.Call(ctx, export(3), &taskclient.CallOptions{OnProgress: func(t *taskclient.Task) {
		if t.Progress > 0 && !t.Done() {
			fmt.Fprintf(out, "  %s of %v\n", t.Message, t.Total)
		}
	}})
	if err == nil {
		fmt.Fprintf(out, "  %s\n", result.Content[0].(*mcp.TextContent).Text)
	}
	return err
}

func cancelMidway(ctx context.Context, out io.Writer, session *taskclient.Session, cancelled <-chan *river.Event) error {
	fmt.Fprintln(out, "Exporting 1000 pages, and cancelling at the first:")
	calling, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := session.Call(calling, export(1000), &taskclient.CallOptions{OnProgress: func(t *taskclient.Task) {
		if t.Progress > 0 {
			cancel()
		}
	}})
	if calling.Err() == nil {
		return errors.Join(errors.New("the export ended before it was cancelled"), err)
	}
	select {
	case event := <-cancelled:
		fmt.Fprintf(out, "  the worker stopped, and River's job is %s\n", event.Job.State)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
