// Command testserver is the server that black-box checks drive: the conformance
// suite, the multi-process tests and the benchmarks. It uses only the library's
// public API, and its defaults unless a flag says otherwise.
//
// It trusts any bearer token, and has tools that write to any file. Never expose it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

var (
	addr        = flag.String("addr", "127.0.0.1:8080", "listen address; the one in use is printed")
	database    = flag.String("db", "memory", "memory, a SQLite file, or a database URL")
	bus         = flag.String("bus", "", "a redis:// URL, or postgres for LISTEN/NOTIFY on -db")
	lease       = flag.Duration("lease", 0, "how long a silent node keeps its tasks")
	retention   = flag.Duration("retention", 0, "how long a finished task is kept")
	maxActive   = flag.Int("max-active", 0, "unfinished tasks per owner")
	fallback    = flag.Duration("fallback", 0, "how long a client without tasks waits before it gets a handle")
	drain       = flag.Duration("drain", 5*time.Second, "how long running tools get after SIGTERM")
	enqueueOnly = flag.Bool("enqueue-only", false, "store calls for other nodes, and run none")
	events      = flag.String("events", "", "a file to which each event is appended; delivery fails while FILE.fail exists")
	keyList     = flag.String("keys", "", "encryption keys in hexadecimal, separated by commas; the first seals, and all open")
	anonymous   = flag.Bool("anonymous", false, "no authentication")
	stateless   = flag.Bool("stateless", false, "no sessions for clients before 2026-07-28")
	stdio       = flag.Bool("stdio", false, "serve on standard input and output")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "testserver:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	store, err := openStore(ctx)
	if err != nil {
		return err
	}
	tasks := taskserver.New("testserver", store, &taskserver.Options{
		Anonymous: *anonymous, Lease: *lease, Retention: *retention, MaxUnfinished: *maxActive, FallbackAfter: *fallback,
		AcceptOnly: *enqueueOnly, OnEvent: eventLog(*events),
	})
	server := mcp.NewServer(&mcp.Implementation{Name: "testserver", Version: "0"}, nil)
	addConformanceTools(tasks, server)
	addProjectTools(tasks, server)
	addJobTools(tasks, server)
	if err := tasks.Start(ctx); err != nil {
		return err
	}
	if *stdio {
		return serveStdio(ctx, tasks, server)
	}
	return serveHTTP(ctx, tasks, server)
}

func openStore(ctx context.Context) (taskstore.TaskStore, error) {
	if *database == "memory" {
		return memstore.New(), nil
	}
	db, err := dburl.Open(*database)
	if err != nil {
		return nil, err
	}
	if err := migrations.Up(ctx, db, nil); err != nil {
		return nil, err
	}
	signals, err := dburl.OpenBus(*bus, "", *database, slog.Default())
	if err != nil {
		return nil, err
	}
	keys, err := dburl.ParseKeys(*keyList)
	if err != nil {
		return nil, err
	}
	return gormstore.New(db, &gormstore.Options{Bus: signals, Keys: keys})
}

func shutDown(tasks *taskserver.Runtime) error {
	ctx, cancel := context.WithTimeout(context.Background(), *drain)
	defer cancel()
	return tasks.Shutdown(ctx)
}

func serveStdio(ctx context.Context, tasks *taskserver.Runtime, server *mcp.Server) error {
	err := tasks.Run(ctx, server, &mcp.StdioTransport{})
	if ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, shutDown(tasks))
}

func serveHTTP(ctx context.Context, tasks *taskserver.Runtime, server *mcp.Server) error {
	routes := hostRoutes(tasks)
	routes["/mcp"] = tasks.Handler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: *stateless})
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		if !*anonymous {
			handler = auth.RequireBearerToken(verify, nil)(handler)
		}
		mux.Handle(pattern, handler)
	}
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})

	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return errors.Join(err, shutDown(tasks))
	}
	fmt.Printf("http://%s/mcp\n", listener.Addr())
	web := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	err = errors.Join(err, shutDown(tasks))
	closing, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = web.Shutdown(closing) // plain calls that are still running are cut off
	return err
}

// verify takes the token up to its first ~ as the percent-encoded user ID.
func verify(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	encoded, _, _ := strings.Cut(token, "~")
	user, err := url.PathUnescape(encoded)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", auth.ErrInvalidToken, err)
	}
	return &auth.TokenInfo{UserID: user, Expiration: time.Now().Add(time.Hour), Extra: map[string]any{"token": token}}, nil
}
