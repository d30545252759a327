package taskserver_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

var rightKey, wrongKey = bytes.Repeat([]byte{1}, taskstore.KeySize), bytes.Repeat([]byte{2}, taskstore.KeySize)

// storeWithKeys opens another store on the SQLite database at dsn.
func storeWithKeys(t *testing.T, dsn string, keys ...[]byte) *gormstore.Store {
	t.Helper()
	return storeAt(t, testdb.SQLite, dsn, gormstore.Options{PollInterval: 10 * time.Millisecond, Keys: keys})
}

// marker is in every text that a user or the tool writes. It repeats its word so that,
// whatever precedes it, one copy starts on a base64 boundary and can be searched for.
const marker = "private_private_private_"

// showsMarker reports whether any column of any task or part has it.
func showsMarker(t *testing.T, db *gorm.DB) bool {
	t.Helper()
	var stored strings.Builder
	for _, table := range []string{"mcp_tasks", "mcp_tasks_parts"} {
		var rows []map[string]any
		must.Succeed(t, db.Table(table).Find(&rows).Error)
		for _, row := range rows {
			fmt.Fprintf(&stored, "%s", row)
		}
	}
	return strings.Contains(stored.String(), "private") || strings.Contains(stored.String(), base64.StdEncoding.EncodeToString([]byte("privat")))
}

// writesEverywhere stores the marker in each way that a tool can.
func writesEverywhere(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	_, stepErr := taskserver.Step(ctx, marker, func(context.Context, string) (string, error) { return strings.Repeat(marker, 4000), nil })
	_, _ = taskserver.Step(ctx, "fails", func(context.Context, string) (int, error) { return 0, errors.New(marker) })
	signal, awaitErr := taskserver.Await[string](ctx, "go", time.Hour)
	progress := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Message: marker}
	if err := errors.Join(stepErr, awaitErr, taskserver.AppendOutput(ctx, marker), req.Session.NotifyProgress(ctx, progress)); err != nil {
		return nil, err
	}
	answer := req.Params.InputResponses[marker]
	if answer == nil {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{marker: form(marker)}, RequestState: marker}, nil
	}
	return nil, errors.New(signal + answerOf(answer) + req.Params.RequestState)
}

func TestWithKeysNothingThatUsersOrToolsWroteIsReadableInTheDatabase(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		for _, keys := range [][][]byte{{rightKey}, nil} { // with none, the check must find it
			dsn := d.Create(t)
			store, db := storeAt(t, d, dsn, gormstore.Options{PollInterval: 10 * time.Millisecond, Keys: keys}), d.Open(t, dsn)
			limited := &taskserver.ToolOptions{ClusterLimit: 1, ClusterLimitKey: func(context.Context, *mcp.CallToolRequest) string { return marker }}
			h := newHost(t, store, taskserver.Options{}).tool("write", limited, writesEverywhere).serve(nil)
			ctx, alice := t.Context(), h.tasks.As(taskserver.Caller{UserID: "alice", Scopes: []string{marker}, Value: marker})
			check := func(when string) {
				if shown := showsMarker(t, db); shown != (keys == nil) {
					t.Errorf("%s, with %d keys: readable is %v", when, len(keys), shown)
				}
			}

			var task *taskserver.Task
			must.Succeed(t, db.Transaction(func(tx *gorm.DB) (err error) {
				task, err = alice.Submit(ctx, "write", object{"text": marker}, &taskserver.SubmitOptions{Key: marker, Tx: store.In(tx)})
				return err
			}))
			must.Succeed(t, h.tasks.Signal(ctx, task.ID, "go", marker))
			task, err := alice.Wait(ctx, task.ID)
			must.Succeed(t, err)
			check("parked")

			h.as("alice").Answer(t, task.ID, object{"answer": marker})
			task, err = alice.Wait(ctx, task.ID)
			must.Succeed(t, err)
			must.FailWith(t, task.Err, marker+marker+marker)
			if lines, _, err := alice.Output(ctx, task.ID, 0); err != nil || len(lines) != 1 || lines[0] != marker {
				t.Errorf("the output is %q, %v", lines, err)
			}
			check("finished")
		}
	})
}

func TestANodeWithoutTheKeySaysSoAndFailsNoTask(t *testing.T) {
	for name, keys := range map[string][][]byte{"no key": nil, "another key": {wrongKey}} {
		t.Run(name, func(t *testing.T) {
			dsn := testdb.SQLite.Create(t)
			front := newHost(t, storeWithKeys(t, dsn, rightKey), taskserver.Options{AcceptOnly: true}).tool("ask", nil, askParked).serve(nil)
			id := front.as("alice").Start(t, "ask", nil)

			// Its own task is behind the one that it cannot read.
			unable := newHost(t, storeWithKeys(t, dsn, keys...), taskserver.Options{}).tool("ask", nil, askParked).serve(nil)
			own, err := unable.tasks.As(taskserver.Caller{UserID: "alice"}).Submit(t.Context(), "ask", nil, nil)
			must.Succeed(t, err)
			unable.as("alice").Await(t, own.ID, "input_required")
			if m := unable.as("alice").Send(t, "tasks/get", object{"taskId": id}); !strings.Contains(m.Get("error.message").Str, "encrypted with a key") {
				t.Errorf("got %s", m.Raw)
			}
			if err := unable.tasks.Signal(t.Context(), id, "go", 1); !errors.Is(err, taskstore.ErrNoKey) {
				t.Errorf("a signal got %v", err)
			}

			newHost(t, storeWithKeys(t, dsn, rightKey), taskserver.Options{}).tool("ask", nil, askParked).serve(nil)
			front.as("alice").Await(t, id, "input_required")
			front.as("alice").Answer(t, id, object{"answer": "yes"})
			if got := front.as("alice").Text(t, id); got != "yes for alice" {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestACallersSecretReachesRestoreAndNeedsKeys(t *testing.T) {
	dsn := testdb.SQLite.Create(t)
	caller, restored := taskserver.Caller{UserID: "alice", Secret: marker}, make(chan string, 1)

	plain := newHost(t, storeWithKeys(t, dsn), taskserver.Options{AcceptOnly: true}).tool("ask", nil, askParked).serve(nil)
	_, err := plain.tasks.As(caller).Submit(t.Context(), "ask", nil, nil)
	must.FailWith(t, err, "keys")

	h := newHost(t, storeWithKeys(t, dsn, rightKey), taskserver.Options{
		Restore: func(ctx context.Context, c taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
			restored <- c.Secret
			return ctx, nil
		},
	}).tool("ask", nil, askParked).serve(nil)
	_, err = h.tasks.As(caller).Submit(t.Context(), "ask", nil, nil)
	must.Succeed(t, err)
	db := testdb.SQLite.Open(t, dsn)
	if got := receive(t, restored); got != marker || showsMarker(t, db) {
		t.Errorf("Restore got %q; readable in the database: %v", got, showsMarker(t, db))
	}
}

func TestTasksUnderAnUnknownKeyHoldUpNeitherEventsNorALimit(t *testing.T) {
	dsn, ctx := testdb.SQLite.Create(t), t.Context()
	limited, events := &taskserver.ToolOptions{ClusterLimit: 1}, make(chan string, 1)
	hooked := newHost(t, storeWithKeys(t, dsn), taskserver.Options{OnEvent: func(_ context.Context, e *taskserver.Event) error {
		events <- e.Task.ID
		return nil
	}}).tool("work", limited, saysDone).serve(nil)
	keyed := newHost(t, storeWithKeys(t, dsn, rightKey), taskserver.Options{AcceptOnly: true}).tool("work", limited, saysDone).serve(nil).tasks.As(alice)
	for i := range 140 { // more than a page of events, and then one task that stays queued
		task, err := keyed.Submit(ctx, "work", nil, nil)
		if must.Succeed(t, err); i < 139 {
			must.Succeed(t, keyed.Cancel(ctx, task.ID))
		}
	}
	task, err := hooked.tasks.As(alice).Submit(ctx, "work", nil, nil)
	must.Succeed(t, err)
	expectEqual(t, "the task whose event came", receive(t, events), task.ID)
}

func TestAnUnencryptedTaskStaysSoWhileItWaitsForItsNode(t *testing.T) {
	dsn, open := testdb.SQLite.Create(t), make(chan struct{})
	client := newHost(t, storeWithKeys(t, dsn), taskserver.Options{}).
		tool("work", &taskserver.ToolOptions{Concurrency: 1}, saying(func(context.Context) (string, error) { <-open; return "done", nil })).
		serve(nil).as("alice")
	client.Start(t, "work", nil)
	waiting := client.Start(t, "work", nil)
	must.Succeed(t, taskserver.New("test", storeWithKeys(t, dsn, rightKey), nil).Signal(t.Context(), waiting, "go", 1))
	close(open)
	expectEqual(t, "its result", client.Text(t, waiting), "done")
}
