package taskserver_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// A replicatedDatabase is a primary behind a proxy, and its replica.
type replicatedDatabase struct {
	testdb.Database
	primary, replica *localserver.Server
	proxy            *localserver.Proxy
	holdBack         func() // lets the replica catch up, and keeps later commits from it
	promote          func()
}

func replicatedPostgres(t *testing.T) replicatedDatabase {
	primary := testenv.OwnPostgres(t)
	replica := testenv.PostgresReplica(t, primary)
	return replicatedDatabase{
		testdb.Postgres, primary, replica.Server, testenv.Proxy(t, primary.Addr),
		func() { must.Succeed(t, replica.HoldBack(t.Context())) },
		func() { must.Succeed(t, replica.Promote(t.Context())) },
	}
}

func replicatedMariaDB(t *testing.T) replicatedDatabase {
	d := testdb.MySQL
	primary, replica := testenv.OwnMariaDB(t, "server-id=1", "log-bin=commits"), testenv.OwnMariaDB(t, "server-id=2", "read-only=1")
	source, follower := d.Open(t, primary.URL), d.Open(t, replica.URL)
	host, port, _ := net.SplitHostPort(primary.Addr)
	testdb.Exec(t, follower, `CHANGE MASTER TO master_host = '`+host+`', master_port = `+port+`, master_user = 'root', master_use_gtid = no`, `START SLAVE`)
	holdBack := func() {
		var at struct {
			File     string
			Position int
		}
		must.Succeed(t, source.Raw(`SHOW MASTER STATUS`).Scan(&at).Error)
		if waited := testdb.Column[int](t, follower, `SELECT coalesce(MASTER_POS_WAIT(?, ?, 60), -1)`, at.File, at.Position); waited[0] < 0 {
			t.Fatal("the replica did not catch up")
		}
		testdb.Exec(t, follower, `STOP SLAVE`)
	}
	return replicatedDatabase{d, primary, replica, testenv.Proxy(t, primary.Addr), holdBack, func() { testdb.Exec(t, follower, `SET GLOBAL read_only = 0`) }}
}

// listen opens one listen on a task, and returns a function that reads on until a status.
func listen(t *testing.T, c testrig.Client, id string) (until func(status string) gjson.Result) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testrig.Patience)
	t.Cleanup(cancel)
	resp, err := c.Open(ctx, "subscriptions/listen", toTasks([]string{id})) //nolint:bodyclose // the stream closes it
	must.Succeed(t, err)
	stream := testrig.NewStream(resp)
	t.Cleanup(stream.Close)
	return func(status string) gjson.Result {
		t.Helper()
		for last := ""; ; {
			m, err := stream.Next()
			if err != nil {
				t.Fatalf("the listener never heard %q: %v; last: %s", status, err, last)
			}
			if last = m.Raw; m.Get("params.status").Str == status {
				return m.Get("params")
			}
		}
	}
}

// One failover serves every case, since a replica is slow to make.
func TestFailoverToAReplicaThatLags(t *testing.T) {
	t.Parallel()
	for name, replicated := range map[string]func(*testing.T) replicatedDatabase{"postgres": replicatedPostgres, "mariadb": replicatedMariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := replicated(t)
			store := storeAt(t, db.Database, db.proxy.Reroute(db.primary.URL), gormstore.Options{PollInterval: 50 * time.Millisecond})
			f := &failover{host: newHost(t, store, taskserver.Options{Lease: 8 * time.Second})}
			cases := []failoverCase{
				f.lostQuestion(safeToRerun), f.lostQuestion(nil), f.lostAnswer(), f.cancelWithAReusedRevision(), f.lostResult(), f.lostTask(),
			}
			f.alice = f.serve(nil).as("alice")
			for _, c := range cases {
				c.replicated()
			}
			db.holdBack()
			for _, c := range cases {
				c.lost()
			}

			// The database's address moves to the replica while that is still read-only.
			db.primary.Crash()
			db.proxy.PointAt(db.replica.Addr)
			pollUntil(t, "the node to say that its database is read-only", func() bool {
				err := f.tasks.Ready(t.Context())
				if err == nil {
					t.Fatal("the node is ready with no primary")
				}
				return strings.Contains(err.Error(), "read-only")
			})
			db.proxy.Cut()
			db.promote()
			f.beforeReconnecting(storeAt(t, db.Database, db.replica.URL, gormstore.Options{}))
			db.proxy.Restore()
			f.awaitReady()
			for _, c := range cases {
				c.check()
			}
		})
	}
}

type failover struct {
	*host
	alice              testrig.Client
	beforeReconnecting func(promoted taskstore.TaskStore)
}

// A failoverCase is what one task goes through, in three phases.
type failoverCase struct {
	replicated func() // its writes reach the replica
	lost       func() // its writes reach only the primary, which then crashes
	check      func() // the node is on the promoted replica
}

// The tool waits for the answer to a question that the database no longer has.
func (f *failover) lostQuestion(opts *taskserver.ToolOptions) failoverCase {
	t, name, ask := f.t, "question", make(chan struct{})
	if opts != nil {
		name = "rerunnable_question"
	}
	var runs atomic.Int32
	f.tool(name, opts, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		runs.Add(1)
		<-ask
		return askBlocking(ctx, req)
	})
	var id string
	var hears func(status string) gjson.Result
	return failoverCase{
		replicated: func() {
			id = f.alice.Start(t, name, nil)
			hears = listen(t, f.alice, id)
		},
		lost: func() {
			close(ask)
			hears("input_required")
		},
		check: func() {
			if opts == nil {
				if reason := hears("failed").Get("error.message").Str; !strings.Contains(reason, "not safe to run again") || runs.Load() != 1 {
					t.Errorf("after %d runs it failed with %q", runs.Load(), reason)
				}
				return
			}
			hears("working")
			hears("input_required")
			f.alice.Answer(t, id, object{"answer": "yes"})
			expect(t, hears("completed"), object{"result.content.0.text": "yes for alice"})
		},
	}
}

// The tool has had one answer, and waits for a second.
func (f *failover) lostAnswer() failoverCase {
	t := f.t
	f.tool("answer", safeToRerun, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return text(elicitText(ctx, req, "First?") + " " + elicitText(ctx, req, "Second?")), nil
	})
	var id string
	return failoverCase{
		replicated: func() {
			id = f.alice.Start(t, "answer", nil)
			awaitQuestion(t, f.alice, id, "First?")
		},
		lost: func() {
			answerQuestion(t, f.alice, id, "First?", "lost")
			awaitQuestion(t, f.alice, id, "Second?")
		},
		check: func() {
			answerQuestion(t, f.alice, id, "First?", "one")
			answerQuestion(t, f.alice, id, "Second?", "two")
			wantText(t, f.alice, id, "one two")
		},
	}
}

func (f *failover) cancelWithAReusedRevision() failoverCase {
	t, ask, stopped := f.t, make(chan struct{}), make(chan error, 1)
	f.tool("cancel", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		<-ask
		defer func() { stopped <- context.Cause(ctx) }()
		return askBlocking(ctx, req)
	})
	var id string
	var hears func(status string) gjson.Result
	return failoverCase{
		replicated: func() {
			id = f.alice.Start(t, "cancel", nil)
			hears = listen(t, f.alice, id)
		},
		lost: func() {
			close(ask)
			hears("input_required")
			lost := f.stored(id).Revision
			f.beforeReconnecting = func(promoted taskstore.TaskStore) {
				cancelled, err := promoted.Update(t.Context(), taskstore.Everything(), id, taskstore.Cancel{})
				if must.Succeed(t, err); cancelled.Revision != lost {
					t.Fatalf("the cancel is revision %d, and the lost question was %d", cancelled.Revision, lost)
				}
			}
		},
		check: func() {
			hears("cancelled")
			if cause := receive(t, stopped); !errors.Is(cause, taskserver.ErrCancelled) {
				t.Errorf("the handler was stopped with %v", cause)
			}
		},
	}
}

func (f *failover) lostResult() failoverCase {
	t, g := f.t, newGatedTool()
	f.tool("result", nil, g.run)
	var id string
	return failoverCase{
		replicated: func() {
			id = f.alice.Start(t, "result", nil)
		},
		lost: func() {
			g.finishesOnce(t, f.alice, id)
		},
		check: func() {
			if wantFailure(t, f.alice, id, "not safe to run again"); g.runs.Load() != 1 {
				t.Errorf("the tool ran %d times", g.runs.Load())
			}
		},
	}
}

func (f *failover) lostTask() failoverCase {
	t, g := f.t, newGatedTool()
	f.tool("task", nil, g.run)
	var hears func(status string) gjson.Result
	return failoverCase{
		replicated: func() {},
		lost: func() {
			hears = listen(t, f.alice, f.alice.Start(t, "task", nil))
			hears("working")
		},
		check: func() {
			expect(t, hears("failed"), object{"error.message": "task not found"})
			if cause := receive(t, g.stopped); !errors.Is(cause, taskserver.ErrStopped) {
				t.Errorf("the handler was stopped with %v", cause)
			}
		},
	}
}

// The run learns of the loss from its own next write, since nothing polls.
func TestARunThatWritesAfterALostStepIsRecovered(t *testing.T) {
	t.Parallel()
	db := replicatedPostgres(t)
	h := newHost(t, storeAt(t, db.Database, db.proxy.Reroute(db.primary.URL), gormstore.Options{PollInterval: time.Hour}), taskserver.Options{})
	stepDone, proceed := make(chan struct{}, 8), make(chan struct{})
	h.tool("steps", safeToRerun, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		for _, name := range []string{"first", "second"} {
			<-proceed
			if _, err := taskserver.Step(ctx, name, func(context.Context, string) (int, error) { return 1, nil }); err != nil {
				return nil, err
			}
			stepDone <- struct{}{}
		}
		return text("done"), nil
	})
	alice := h.serve(nil).as("alice")
	id := alice.Start(t, "steps", nil)
	db.holdBack()
	proceed <- struct{}{}
	receive(t, stepDone)
	db.primary.Crash()
	db.promote()
	db.proxy.PointAt(db.replica.Addr)
	close(proceed)
	pollUntil(t, "the database", func() bool { return alice.Send(t, "tasks/get", byID(id)).Code() == 0 })
	wantText(t, alice, id, "done")
}
