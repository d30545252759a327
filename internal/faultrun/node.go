package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

const (
	service          = "faultrun"
	settingsVariable = "FAULTRUN_NODE"
)

type nodeSettings struct {
	DatabaseKind                            databaseKind
	Database, Bus, BusDatabase, Worker, Dir string
	Keys                                    keyPair
	Lease                                   time.Duration
}

func (s nodeSettings) openStore(process string, log *slog.Logger) (store *gormstore.Store, db *gorm.DB, err error) {
	db, err = s.DatabaseKind.openAs(process, s.Database)
	if err != nil {
		return nil, nil, err
	}
	bus, err := dburl.OpenBus(s.Bus, "", s.BusDatabase, log)
	if err != nil {
		return nil, nil, err
	}
	store, err = gormstore.New(db, &gormstore.Options{Bus: bus, Keys: s.Keys.of(process), Logger: log})
	return store, db, err
}

// serveNode is a host like any other, on the store that wrap returns.
func serveNode(wrap func(*gormstore.Store) taskstore.TaskStore) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)).With("process", fleet.Name()))
	var s nodeSettings
	if err := json.Unmarshal([]byte(os.Getenv(settingsVariable)), &s); err != nil {
		return err
	}
	log, err := openToolLog(s.Dir, fleet.Name())
	if err != nil {
		return err
	}
	store, db, err := s.openStore(fleet.Name(), slog.Default())
	if err != nil {
		return err
	}

	tasks := taskserver.New(service, wrap(store), &taskserver.Options{Lease: s.Lease, OnEvent: log.onEvent, AcceptOnly: onlyAccepts(fleet.Name())})
	server := mcp.NewServer(&mcp.Implementation{Name: service, Version: "0"}, nil)
	(&toolbox{toolLog: log, workerURL: s.Worker}).addTo(tasks, server)
	if err := tasks.Start(ctx); err != nil {
		return err
	}
	listener, err := fleet.Listen()
	if err != nil {
		return err
	}
	handler := http.NewServeMux()
	handler.Handle("/", tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil))
	handler.Handle(hostPath, hostAPI{tasks, store, db})
	handler.Handle(fallbackPath, fallbackHandler(store, s.Lease))
	web := &http.Server{Handler: auth.RequireBearerToken(tokenIsUser, nil)(handler)}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	draining, cancel := context.WithTimeout(context.Background(), s.Lease/4) // too short for some tools
	defer cancel()
	err = tasks.Shutdown(draining)
	closing, cancel := context.WithTimeout(context.Background(), s.Lease/4)
	defer cancel()
	return errors.Join(err, web.Shutdown(closing))
}

const fallbackPath = "/fallback"

// fallbackHandler serves the wait tool, for reading output. It is apart from the node's own
// handler, whose clients without tasks would otherwise get handles in place of hidden tasks.
func fallbackHandler(store taskstore.TaskStore, patience time.Duration) http.Handler {
	tasks := taskserver.New(service, store, &taskserver.Options{FallbackAfter: patience})
	server := mcp.NewServer(&mcp.Implementation{Name: service, Version: "0"}, nil)
	new(toolbox).addTo(tasks, server) // which adds the wait tool
	return tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil)
}

func tokenIsUser(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	return &auth.TokenInfo{UserID: token, Expiration: time.Now().Add(time.Hour)}, nil
}
