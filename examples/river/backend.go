package main

import (
	"context"
	"database/sql"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/signalbus/pgbus"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// A backend is one process's connections. Tasks and River's jobs share a
// database and a pool.
type backend struct {
	pool  *pgxpool.Pool
	sql   *sql.DB
	bus   *pgbus.Bus
	store *gormstore.Store
}

func openBackend(ctx context.Context, url string) (b *backend, err error) {
	b = new(backend)
	if b.bus, err = pgbus.New(url, nil); err != nil {
		return nil, err
	}
	if b.pool, err = pgxpool.New(ctx, url); err != nil {
		return nil, err
	}
	b.sql = stdlib.OpenDBFromPool(b.pool)
	if err := b.prepare(ctx); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *backend) prepare(ctx context.Context) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(b.pool), &rivermigrate.Config{Logger: warnings})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: b.sql}))
	if err != nil {
		return err
	}
	if err := migrations.Up(ctx, db, nil); err != nil {
		return err
	}
	b.store, err = gormstore.New(db, &gormstore.Options{Bus: b.bus})
	return err
}

func (b *backend) close() {
	b.bus.Close()
	b.sql.Close()
	b.pool.Close()
}

var warnings = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

// inserter returns the server's River client, which works no jobs.
func (b *backend) inserter() (*river.Client[pgx.Tx], error) {
	return river.NewClient(riverpgxv5.New(b.pool), &river.Config{Logger: warnings})
}

// worker returns a River client that works exports once it is started.
func (b *backend) worker(patience time.Duration) (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, &exportWorker{store: b.store, patience: patience})
	return river.NewClient(riverpgxv5.New(b.pool), &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}}, Logger: warnings,
	})
}
