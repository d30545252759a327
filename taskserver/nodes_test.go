package taskserver_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/redis/go-redis/v9"

	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/pgbus"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func redisBusAt(t *testing.T, url, prefix string) signalbus.Bus {
	opts, err := redis.ParseURL(url)
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(opts)
	t.Cleanup(func() { _ = client.Close() })
	return redisbus.New(client, &redisbus.Options{Prefix: prefix, Logger: discardLogger})
}

// A nodePair is a node that runs tools and one that only takes requests.
type nodePair struct {
	worker, front testrig.Client
	tool          *gatedTool
}

func newNodePair(t *testing.T, dsn string, worker, front gormstore.Options) nodePair {
	p := nodePair{tool: newGatedTool()}
	h := newHost(t, storeAt(t, testdb.Postgres, dsn, worker), taskserver.Options{})
	p.worker = h.tool("blocking", nil, askBlocking).tool("parked", nil, askParked).tool("work", nil, p.tool.run).serve(nil).as("alice~1")
	p.front = newHost(t, storeAt(t, testdb.Postgres, dsn, front), taskserver.Options{}).serve(nil).as("alice~2")
	return p
}

func (p nodePair) checkWakeUps(t *testing.T) {
	t.Helper()
	for _, tool := range []string{"blocking", "parked"} {
		id := p.worker.Start(t, tool, nil)
		p.front.Answer(t, id, object{"answer": "yes"})
		wantText(t, p.front, id, "yes for alice")
	}
	id := p.worker.Start(t, "work", nil)
	receive(t, p.tool.started)
	p.front.Cancel(t, id)
	if cause := receive(t, p.tool.stopped); !errors.Is(cause, taskserver.ErrStopped) {
		t.Errorf("stopped by %v", cause)
	}
	if task := p.worker.Get(t, id); task.Get("status").Str != "cancelled" || task.Get("result").Exists() {
		t.Errorf("got %s", task.Raw)
	}
}

func TestAnswersAndCancelsCrossNodes(t *testing.T) {
	t.Parallel()
	// With a bus the poll never comes, so only a signal can pass the test.
	const never, soon = time.Hour, 50 * time.Millisecond
	for name, options := range map[string]func(t *testing.T, dsn string) gormstore.Options{
		"redis": func(t *testing.T, dsn string) gormstore.Options {
			return gormstore.Options{Bus: redisBusAt(t, testenv.Redis(t), filepath.Base(dsn)), PollInterval: never}
		},
		"pgbus": func(t *testing.T, dsn string) gormstore.Options {
			bus, err := pgbus.New(dsn, nil)
			if err != nil {
				t.Fatal(err)
			}
			return gormstore.Options{Bus: bus, PollInterval: never}
		},
		"no bus": func(*testing.T, string) gormstore.Options { return gormstore.Options{PollInterval: soon} },
		"dead bus": func(t *testing.T, _ string) gormstore.Options {
			proxy := testenv.Proxy(t, testenv.Redis(t))
			proxy.Cut()
			return gormstore.Options{Bus: redisBusAt(t, proxy.Reroute(testenv.Redis(t)), ""), PollInterval: soon}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dsn := testenv.Postgres(t)
			newNodePair(t, dsn, options(t, dsn), options(t, dsn)).checkWakeUps(t)
		})
	}
}

func TestAnswerGivenWhileTheSubscriberIsCutArrives(t *testing.T) {
	t.Parallel()
	url, prefix := testenv.Redis(t), rand.Text()
	proxy := testenv.Proxy(t, url)
	p := newNodePair(t, testenv.Postgres(t),
		gormstore.Options{Bus: redisBusAt(t, proxy.Reroute(url), prefix), PollInterval: time.Hour},
		gormstore.Options{Bus: redisBusAt(t, url, prefix), PollInterval: 50 * time.Millisecond})
	id := p.worker.Start(t, "blocking", nil)
	key := awaitQuestion(t, p.front, id, "Well?")
	proxy.Cut()
	answerKey(t, p.front, id, key, "while cut")
	proxy.Restore()
	wantText(t, p.front, id, "while cut for alice")
	p.checkWakeUps(t)
}

func TestWorkWaitsOutAnOutageOfPostgres(t *testing.T) {
	t.Parallel()
	dsn := testenv.Postgres(t)
	proxy, tool := testenv.Proxy(t, dsn), newGatedTool()
	tap := tapStore(t, storeAt(t, testdb.Postgres, proxy.Reroute(dsn), gormstore.Options{}))
	after := func(f toolFunc) toolFunc {
		return func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_, _ = tool.run(ctx, req)
			return f(ctx, req)
		}
	}
	h := newHost(t, tap, taskserver.Options{Lease: time.Second}).tool("result", nil, tool.run).tool("question", nil, after(askBlocking))
	alice := h.tool("step", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_, err := taskserver.Step(ctx, "one", func(ctx context.Context, _ string) (int, error) { _, err := tool.run(ctx, req); return 1, err })
		return text("done"), err
	}).serve(nil).as("alice")
	result, question, step := alice.Start(t, "result", nil), alice.Start(t, "question", nil), alice.Start(t, "step", nil)
	for range 3 {
		receive(t, tool.started)
	}

	proxy.Cut()
	close(tool.proceed)
	if m := alice.Send(t, "tools/call", callTo("result")); !strings.Contains(m.Get("error.message").Str, "unreachable") {
		t.Errorf("a call in the outage got %s", m.Raw)
	}
	tap.awaitMore("Renew", 20) // over a lease
	proxy.Restore()
	alice.Answer(t, question, object{"answer": "yes"})
	wantText(t, alice, question, "yes for alice")
	wantText(t, alice, result, "done")
	wantText(t, alice, step, "done")
	if runs := tool.runs.Load(); runs != 3 {
		t.Errorf("%d runs", runs)
	}
}

// A markFile is where a tool of the test server logs.
type markFile string

func newMarkFile(t *testing.T) markFile { return markFile(filepath.Join(t.TempDir(), "log")) }

func (f markFile) arguments(seconds float64) object { return object{"file": f, "seconds": seconds} }

func (f markFile) lines() string {
	data, _ := os.ReadFile(string(f)) // empty until the first line
	return string(bytes.Join(bytes.Fields(data), []byte(" ")))
}

func (f markFile) await(t *testing.T, want string) {
	t.Helper()
	pollUntil(t, "the lines "+want, func() bool { return f.lines() == want })
}

func TestProcessIsKilled(t *testing.T) {
	testdb.Each(t, sqliteAndPostgres, func(t *testing.T, d testdb.Database) {
		flags := []string{"-db", d.Create(t), "-lease", "500ms"}
		first := testrig.StartServer(t, flags...)
		alice := first.As("alice~1")
		unsafeLog, safeLog, stepLog := newMarkFile(t), newMarkFile(t), newMarkFile(t)
		unsafe, safe := alice.Start(t, "mark", unsafeLog.arguments(600)), alice.Start(t, "mark_resumable", safeLog.arguments(600))
		steps, parked := alice.Start(t, "steps", stepLog.arguments(0)), alice.Start(t, "ask_parked", nil)
		key := awaitQuestion(t, alice, steps, "What is the answer?")
		alice.Await(t, parked, "input_required")
		unsafeLog.await(t, "start")
		safeLog.await(t, "start")
		first.Kill()

		alice = testrig.StartServer(t, flags...).As("alice~2")
		answerKey(t, alice, steps, key, "42")
		alice.Answer(t, parked, object{"answer": "43"})
		wantText(t, alice, steps, "answer=42")
		wantText(t, alice, parked, "answer=43 owner=alice")
		wantFailure(t, alice, unsafe, "may have run in part")
		safeLog.await(t, "start start")
		alice.Cancel(t, safe)
		safeLog.await(t, "start start stopped")
		if unsafeLog.lines() != "start" || stepLog.lines() != "one two" {
			t.Errorf("the tools logged %q and %q", unsafeLog.lines(), stepLog.lines())
		}
	})
}

func TestProcessIsTerminated(t *testing.T) {
	t.Parallel()
	flags := []string{"-db", testdb.SQLite.Create(t), "-drain", "1ms", "-lease", "1h"}
	first, log := testrig.StartServer(t, flags...), newMarkFile(t)
	first.As("alice").Start(t, "mark_resumable", log.arguments(600))
	log.await(t, "start")
	if err := errors.Join(first.Signal(syscall.SIGTERM), first.Wait()); err != nil {
		t.Fatal(err)
	}
	testrig.StartServer(t, flags...)
	log.await(t, "start stopped start")
}
