package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// lease is how long a silent node is taken to be alive. It is short here so that the example
// ends soon. Keep the default of 30 s in production.
const lease = 3 * time.Second

func openStore(ctx context.Context, databaseURL, redisURL string) (*gormstore.Store, error) {
	db, err := gorm.Open(postgres.Open(databaseURL))
	if err != nil {
		return nil, err
	}
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(8)
	pool.SetMaxIdleConns(8)
	if err := migrations.Up(ctx, db, nil); err != nil {
		return nil, err
	}
	redisOptions, err := redis.ParseURL(redisURL)
	if err != nil {
		return nil, err
	}
	return gormstore.New(db, &gormstore.Options{Bus: redisbus.New(redis.NewClient(redisOptions), nil)})
}

// serveNode serves until ctx ends. It calls listen once it is ready for requests.
func serveNode(ctx context.Context, name, databaseURL, redisURL string, listen func() (net.Listener, error)) error {
	store, err := openStore(ctx, databaseURL, redisURL)
	if err != nil {
		return err
	}
	tasks := taskserver.New("deployer", store, &taskserver.Options{
		Lease:     lease,
		Anonymous: true, // a real host authenticates its users
		Logger:    slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	server := mcp.NewServer(&mcp.Implementation{Name: "deployer", Version: "1"}, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "deploy"}, tools{name}.deploy, &taskserver.ToolOptions{Rerunnable: true})
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "charge"}, tools{name}.charge, nil)
	if err := tasks.Start(ctx); err != nil {
		return err
	}

	web := &http.Server{Handler: tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil), ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() {
		listener, err := listen()
		if err == nil {
			err = web.Serve(listener)
		}
		failed <- err
	}()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// Tasks first: that ends the clients' notification streams, for which the HTTP server would wait.
	draining, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	err = errors.Join(err, tasks.Shutdown(draining))
	closing, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	return errors.Join(err, web.Shutdown(closing))
}

type tools struct{ node string }

// deploy is safe to run again: its build is a step, which a re-run skips.
func (t tools) deploy(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
	builder, err := taskserver.Step(ctx, "build", func(context.Context, string) (string, error) { return t.node, nil })
	if err != nil {
		return nil, nil, err
	}
	if err := confirm(ctx, req, "Deploy the build from "+builder+"?"); err != nil {
		return nil, nil, err
	}
	return text("built on %s, deployed on %s", builder, t.node), nil, nil
}

// charge is not declared safe to run again, so it never is.
func (t tools) charge(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
	if err := confirm(ctx, req, "Charge the card from "+t.node+"?"); err != nil {
		return nil, nil, err
	}
	return text("charged on %s", t.node), nil, nil
}

func confirm(ctx context.Context, req *mcp.CallToolRequest, question string) error {
	answer, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: question, RequestedSchema: &jsonschema.Schema{Type: "object"}})
	if err == nil && answer.Action != "accept" {
		return errors.New("the user said no")
	}
	return err
}

func text(format string, args ...any) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}
}
