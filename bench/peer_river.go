package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
)

type riverArgs struct {
	Caller int    `json:"caller"`
	Text   string `json:"text"`
}

func (riverArgs) Kind() string { return "work" }

// newRiverPeer returns a round of lifecycles on River at its quickest: 1 ms fetch
// settings, and jobs completed in the worker, where its usual way waits on a timer.
func (l *lab) newRiverPeer(d dialect) (func() (float64, error), error) {
	database, err := l.newDatabase(d)
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	if d == onPostgres {
		pool, err := pgxpool.New(ctx, database.DSN+"&pool_max_conns=24")
		if err != nil {
			return nil, err
		}
		l.later(pool.Close)
		inTx := func(ctx context.Context, do func(pgx.Tx) error) error { return pgx.BeginFunc(ctx, pool, do) }
		return riverRounds[*riverpgxv5.Driver](riverpgxv5.New(pool), inTx)
	}

	pool, err := sql.Open("sqlite3", database.forPeer().DSN)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(1) // as River advises
	l.later(func() { _ = pool.Close() })
	return riverRounds[*riversqlite.Driver](riversqlite.New(pool), func(ctx context.Context, do func(*sql.Tx) error) error {
		tx, err := pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := do(tx); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	})
}

func riverRounds[Driver riverdriver.Driver[Tx], Tx any](driver Driver, inTx func(context.Context, func(Tx) error) error) (func() (float64, error), error) {
	ctx, quiet := context.Background(), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}

	var completed [callers]chan error
	for i := range completed {
		completed[i] = make(chan error, 1)
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverArgs]) error {
		err := errors.Join(river.RecordOutput(ctx, resultText), inTx(ctx, func(tx Tx) error {
			_, err := river.JobCompleteTx[Driver](ctx, tx, job)
			return err
		}))
		completed[job.Args.Caller] <- err
		return err
	}))
	client, err := river.NewClient(driver, &river.Config{
		Workers: workers, Logger: quiet, FetchCooldown: time.Millisecond, FetchPollInterval: time.Millisecond,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: callers}},
	})
	if err != nil {
		return nil, err
	}
	// Rows to start from, in a queue that nobody works.
	for left := *few; left > 0; left -= 500 {
		page := make([]river.InsertManyParams, min(left, 500))
		for i := range page {
			page[i] = river.InsertManyParams{Args: riverArgs{Text: argumentText}, InsertOpts: &river.InsertOpts{Queue: "earlier"}}
		}
		if _, err := client.InsertMany(ctx, page); err != nil {
			return nil, err
		}
	}

	lifecycle := func(ctx context.Context, caller int) error {
		inserted, err := client.Insert(ctx, riverArgs{caller, argumentText}, nil)
		if err != nil {
			return err
		}
		if err := <-completed[caller]; err != nil {
			return err
		}
		job, err := client.JobGet(ctx, inserted.Job.ID)
		if err != nil {
			return err
		}
		var output string
		if json.Unmarshal(job.Output(), &output) != nil || job.State != rivertype.JobStateCompleted || output != resultText {
			return errWrongResult
		}
		return nil
	}
	// It runs only in its own rounds: polling every millisecond would slow the others.
	return func() (float64, error) {
		if err := client.Start(ctx); err != nil {
			return 0, err
		}
		perSecond, err := rate("River", callers, lifecycle).round()
		return perSecond, errors.Join(err, client.Stop(ctx))
	}, nil
}
