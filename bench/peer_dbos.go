package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

// launchDBOS starts DBOS Transact on its defaults, but for the log.
func launchDBOS(db database) (dbos.Context, error) {
	ctx, err := dbos.NewContext(context.Background(), dbos.Config{AppName: service, DatabaseURL: db.DSN, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	dbos.RegisterWorkflow(ctx, dbosJob)
	dbos.RegisterWorkflow(ctx, dbosAwait)
	return ctx, dbos.Launch(ctx)
}

func dbosJob(ctx dbos.Context, in job) (string, error) {
	for i := range in.Steps {
		got, err := dbos.RunAsStep(ctx, func(context.Context) (string, error) { return stepText, nil }, dbos.WithStepName(strconv.Itoa(i)))
		if err := expect(stepText)(got, err); err != nil {
			return "", err
		}
	}
	return resultText, nil
}

// newDBOSPeer runs each job as a workflow in this process, with no queue: DBOS's quickest way.
func (l *lab) newDBOSPeer() (jobRunner, error) {
	db, err := l.newDatabase(onPostgres)
	if err != nil {
		return nil, err
	}
	ctx, err := launchDBOS(db)
	if err != nil {
		return nil, err
	}
	l.later(func() { _ = dbos.Shutdown(ctx, 5*time.Second) })
	return func(_ context.Context, _ int, in job) (string, error) {
		handle, err := dbos.RunWorkflow(ctx, dbosJob, in)
		if err != nil {
			return "", err
		}
		return handle.GetResult()
	}, nil
}

// dbosAwait returns when its message came, in Unix nanoseconds.
func dbosAwait(ctx dbos.Context, _ string) (string, error) {
	got, err := dbos.Recv[string](ctx, signalName, time.Hour)
	woken := time.Now()
	return strconv.FormatInt(woken.UnixNano(), 10), expect(signalText)(got, err)
}

// dbosServer starts a dbosAwait for each request, and replies with its ID.
func dbosServer(spec childSpec) (http.Handler, error) {
	ctx, err := launchDBOS(spec.Database)
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		handle, err := dbos.RunWorkflow(ctx, dbosAwait, "")
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, handle.GetWorkflowID())
	}), err
}

// dbosSignals sends from this process to workflows in another.
func (l *lab) dbosSignals() (*wakeSide, error) {
	db, err := l.newDatabase(onPostgres)
	if err != nil {
		return nil, err
	}
	node, err := l.startChild(childSpec{Server: "dbos", Database: db})
	if err != nil {
		return nil, err
	}
	connected, err := l.dial(node, extension, 1)
	if err != nil {
		return nil, err
	}
	client, err := dbos.NewClient(context.Background(), dbos.ClientConfig{AppName: service, DatabaseURL: db.DSN, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	l.later(func() { _ = dbos.Shutdown(client, 5*time.Second) })
	return &wakeSide{
		series: series{name: "DBOS's Send to Recv", unit: " ms"},
		begin: func() (string, error) {
			_, err := connected[0].post("", "")
			return connected[0].body.String(), err
		},
		wake: func(id string) error { return dbos.Send(client, id, signalText, signalName) },
		wokenAt: func(id string) (string, error) {
			handle, err := dbos.RetrieveWorkflow[string](client, id)
			if err != nil {
				return "", fmt.Errorf("workflow %q: %w", id, err)
			}
			return handle.GetResult()
		},
	}, nil
}
