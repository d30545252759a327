// Command server is an MCP server whose long tools are durable tasks. Copy this
// directory to start your own.
//
//	go run ./examples/server         # SQLite, loopback; prints a request to paste
//	go run ./examples/server -stdio
//	go run ./examples/server -db postgres://localhost/app -addr :8080 \
//		-jwks https://login.example.com/jwks.json \
//		-issuer https://login.example.com -audience https://mcp.example.com/mcp
//
// With -jwks, a host needs only the server's URL: it is sent to -issuer to sign
// in. Serve HTTPS from a proxy in front.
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
	"regexp"
	"strings"
	"syscall"
	"time"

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
	issuer   = flag.String("issuer", "", "the iss that a JWT must have, which is where hosts sign in")
	audience = flag.String("audience", "", "the aud that a JWT must have")
	scopes   = flag.String("scopes", "", "the scopes that a JWT must have, with spaces between")
	public   = flag.String("url", "", "the URL that hosts connect to (default -audience if that is a URL, or else -addr's)")
	grace    = flag.Duration("drain", 10*time.Second, "how long running tasks get to finish after Ctrl-C or SIGTERM")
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
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once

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

// connectionString matches the address of some other database. Taken for a SQLite path, it
// would become a file, perhaps with a password in its name.
var connectionString = regexp.MustCompile(`^(\w+://|(sqlite3?|jdbc):|[\w ]+=|\w+:.*@)`)

func openStore(ctx context.Context, name string) (*gormstore.Store, error) {
	dialector := sqlite.Open(name)
	if strings.HasPrefix(name, "postgres://") || strings.HasPrefix(name, "postgresql://") {
		dialector = postgres.Open(name)
	} else if connectionString.MatchString(name) && !strings.HasPrefix(name, "file:") {
		return nil, errors.New("-db must be a SQLite file's path or a postgres:// URL")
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
	local := fmt.Sprintf("http://%s/mcp", listener.Addr())
	resource, err := publicURL(local)
	if err != nil {
		return err
	}
	if err := tasks.Start(ctx); err != nil {
		return err
	}

	handler := tasks.Handler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
		// The SDK would refuse the public Host that a proxy on this machine passes on.
		// The check of Origin stops DNS rebinding in its place.
		DisableLocalhostProtection: resource.String() != local,
	})
	web := &http.Server{Handler: routes(handler, resource, verify), ReadHeaderTimeout: 10 * time.Second}
	defer closeWeb(web) // after the drain, so that clients can follow their tasks through it
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	printRequests(local, tryOutToken)

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	return errors.Join(err, drain(tasks))
}

// drain gives running tools time to finish. Those that are safe to run again are
// then left for the next process.
func drain(tasks *taskserver.Runtime) error {
	fmt.Fprintf(os.Stderr, "Stopping. Running tasks have %s to finish.\n", *grace)
	ctx, cancel := context.WithTimeout(context.Background(), *grace) // not the signal's context, which has ended
	defer cancel()
	return tasks.Shutdown(ctx)
}

// closeWeb lets the last replies go out, and then cuts the streams that clients keep open.
func closeWeb(web *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if web.Shutdown(ctx) != nil {
		web.Close()
	}
}
