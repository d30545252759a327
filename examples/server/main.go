// Command server is an MCP server whose long tools are durable tasks. Copy this
// directory to start your own.
//
//	go run ./examples/server         # SQLite, loopback; prints a request to paste
//	go run ./examples/server -stdio
//	go run ./examples/server -db postgres://localhost/app -addr :8080 \
//		-jwks https://login.example.com/jwks.json \
//		-issuer https://login.example.com -audience https://mcp.example.com/mcp
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

var (
	addr     = flag.String("addr", "127.0.0.1:8080", "listen address; any but loopback needs -jwks")
	database = flag.String("db", "tasks.db", "a SQLite file or a postgres:// URL")
	stdio    = flag.Bool("stdio", false, "serve one local user on standard input and output")
	jwksURL  = flag.String("jwks", "", "URL of the keys that sign users' JWTs; without it, a random try-out token is printed")
	issuer   = flag.String("issuer", "", "the iss that a JWT must have")
	audience = flag.String("audience", "", "the aud that a JWT must have")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "server:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store, err := openStore(ctx, *database)
	if err != nil {
		return err
	}
	tasks := taskserver.New("example", store, nil)
	server := mcp.NewServer(&mcp.Implementation{Name: "example", Version: "1.0.0"}, nil)
	addTools(tasks, server)

	if *stdio {
		return serveStdio(ctx, tasks, server)
	}
	return serveHTTP(ctx, tasks, server)
}

func openStore(ctx context.Context, name string) (*gormstore.Store, error) {
	dialector := sqlite.Open(name)
	if strings.HasPrefix(name, "postgres://") || strings.HasPrefix(name, "postgresql://") {
		dialector = postgres.Open(name)
	}
	// GORM logs to standard output by default, where -stdio needs only MCP.
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, fmt.Errorf("opening -db: %w", err)
	}
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(10) // unlimited by default, which a burst would turn into refused connections
	pool.SetMaxIdleConns(10)
	if err := migrations.Up(ctx, db, nil); err != nil {
		return nil, err
	}
	return gormstore.New(db, nil)
}

func serveStdio(ctx context.Context, tasks *taskserver.Runtime, server *mcp.Server) error {
	if err := tasks.Start(ctx); err != nil {
		return err
	}
	err := tasks.Run(ctx, server, &mcp.StdioTransport{})
	if ctx.Err() != nil {
		err = nil // asked to stop
	}
	return errors.Join(err, drain(tasks))
}

func serveHTTP(ctx context.Context, tasks *taskserver.Runtime, server *mcp.Server) error {
	address, err := net.ResolveTCPAddr("tcp", *addr)
	if err != nil {
		return fmt.Errorf("-addr: %w", err)
	}
	verify, tryOutToken, err := newVerifier(ctx, address.IP)
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -addr", err)
	}
	defer listener.Close()
	if err := tasks.Start(ctx); err != nil {
		return err
	}

	handler := tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil)
	mux := http.NewServeMux()
	mux.Handle("/mcp", auth.RequireBearerToken(verify, nil)(handler))
	web := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer web.Close() // after the drain, so that clients can follow their tasks through it
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	printRequests(fmt.Sprintf("http://%s/mcp", listener.Addr()), tryOutToken)

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	return errors.Join(err, drain(tasks))
}

// drain gives running tools time to finish. Those that are safe to run again are
// then left for the next process.
func drain(tasks *taskserver.Runtime) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return tasks.Shutdown(ctx)
}
