package taskserver_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func TestAnotherUsersTaskIsLikeAnUnknownOne(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("ask", nil, askParked).serve(nil)
	id := h.as("alice").Start(t, "ask", nil)
	key := awaitQuestion(t, h.as("alice"), id, "Well?")
	before := h.stored(id).Revision
	for _, stranger := range []string{"bob", "Alice"} {
		for _, method := range []string{"tasks/get", "tasks/update", "tasks/cancel"} {
			send := func(id string) string {
				answers := object{key: object{"action": "decline"}}
				m := h.as(stranger).Send(t, method, object{"taskId": id, "inputResponses": answers})
				return fmt.Sprint(m.Status, m.Get("error").Raw, m.Get("result").Raw)
			}
			if got, want := send(id), send(taskstore.NewID()); got != want || !strings.Contains(got, "not found") {
				t.Errorf("%s by %s: got %s, and for an unknown ID %s", method, stranger, got, want)
			}
		}
	}
	if h.stored(id).Revision != before {
		t.Error("the task changed")
	}
}

func TestServicesOnOneStoreKeepApart(t *testing.T) {
	t.Parallel()
	ours := newHost(t, nil, taskserver.Options{}).tool("ask", nil, askParked).serve(nil)
	tap := tapStore(t, ours.store)
	theirs := newHost(t, tap, taskserver.Options{})
	theirs.tasks = taskserver.New("other", tap, nil)
	theirs.tool("ask", nil, saysDone).serve(nil)

	id := ours.as("alice").Start(t, "ask", nil)
	key := awaitQuestion(t, ours.as("alice"), id, "Well?")
	if m := theirs.as("alice").Send(t, "tasks/get", object{"taskId": id}); m.Code() != jsonrpc.CodeInvalidParams {
		t.Errorf("the other service sees the task: %s", m.Raw)
	}
	if err := ours.stopNow(); err != nil {
		t.Fatal(err)
	}
	answerKey(t, ours.as("alice"), id, key, "yes")
	tap.awaitMore("Queued", 2)
	if !ours.stored(id).Queued() {
		t.Error("the other service took the task")
	}
}

func TestCallerWithNoIdentity(t *testing.T) {
	t.Parallel()
	strict := newHost(t, nil, taskserver.Options{}).tool("work", nil, saysDone).serve(nil)
	if m := strict.as("~1").Send(t, "tools/call", callTo("work")); !strings.Contains(m.Get("error.message").Str, "Options.Identify") {
		t.Errorf("the refusal does not name the fix: %s", m.Raw)
	}
	if tasks := allStored(t, strict.store); len(tasks) > 0 {
		t.Errorf("%d tasks were made", len(tasks))
	}

	open := newHost(t, nil, taskserver.Options{Anonymous: true}).tool("work", nil, saysDone).serve(nil)
	id := open.as("~1").Start(t, "work", nil)
	wantText(t, open.as("~2"), id, "done")
	for _, user := range []string{"anonymous", "local", taskstore.Anonymous().String()} {
		if m := open.as(user).Send(t, "tasks/get", object{"taskId": id}); m.Code() != jsonrpc.CodeInvalidParams {
			t.Errorf("user %q reaches an anonymous task: %s", user, m.Raw)
		}
	}
}

func TestLocalUserIsNoHTTPCaller(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{Anonymous: true}).tool("work", nil, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if req.Params.RequestState == "" {
			return &mcp.CallToolResult{RequestState: "again"}, nil
		}
		return &mcp.CallToolResult{IsError: req.Extra != nil}, nil // as the SDK gives none on stdio
	}).serve(nil)
	session, err := taskclient.Connect(t.Context(), mcp.NewClient(&mcp.Implementation{Name: "test"}, nil), inMemory(h.tasks, h.server), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	if res, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "work"}); err != nil || res.IsError {
		t.Fatalf("got %+v, %v", res, err)
	}
	id := allStored(t, h.store)[0].ID
	for _, token := range []string{"~anonymous", "local", taskstore.Local().String()} {
		if m := h.as(token).Send(t, "tasks/get", object{"taskId": id}); m.Code() != jsonrpc.CodeInvalidParams {
			t.Errorf("%q reaches the local user's task: %s", token, m.Raw)
		}
	}
}

func TestResumedRunKnowsItsCallerAndNoSecretIsStored(t *testing.T) {
	t.Parallel()
	const token, cookie = "alice~s3cret-token", "s3cret-cookie"
	file := testdb.SQLite.Create(t)
	describe := func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if req.Params.InputResponses == nil {
			return askParked(ctx, req)
		}
		info := auth.TokenInfoFromContext(ctx)
		return text(fmt.Sprintln(taskserver.CallerFrom(ctx).UserID, info.UserID, info.Scopes, info.Extra, req.Extra.Header, string(req.Params.Arguments))), nil
	}
	node := func() *host {
		return newHost(t, storeAt(t, testdb.SQLite, file, gormstore.Options{}), taskserver.Options{}).tool("describe", nil, describe).serve(nil)
	}
	first := node()
	client := first.as(token)
	client.Header = http.Header{"Cookie": {cookie}}
	id := client.Start(t, "describe", object{"region": "visible-argument"})
	client.Await(t, id, "input_required")
	if err := first.stopNow(); err != nil {
		t.Fatal(err)
	}

	// The answer goes to a node that lacks the tool, so the next run has no request.
	client = newHost(t, storeAt(t, testdb.SQLite, file, gormstore.Options{}), taskserver.Options{}).serve(nil).as("alice~s3cret-again")
	client.Answer(t, id, object{"answer": "yes"})
	client = node().as("alice~s3cret-again")
	wantText(t, client, id, `alice alice [run] map[] map[] {"region":"visible-argument"}`+"\n")

	var disk []byte
	for _, name := range []string{file, file + "-wal"} {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		disk = append(disk, data...)
	}
	if !bytes.Contains(disk, []byte("visible-argument")) || bytes.Contains(disk, []byte("s3cret")) {
		t.Error("the database must hold the arguments, and no token or header")
	}
}

// A tenantHost builds a server for each request, and authenticates by its own headers.
// It needs a fake clock.
type tenantHost struct {
	*host
	built  notebook[weak.Pointer[mcp.Server]]
	refuse sync.Map // Caller.Value to "server" or "credentials"
}

type credentialKey struct{}

func newTenantHost(t *testing.T, store taskstore.TaskStore, opts taskserver.Options) *tenantHost {
	h := new(tenantHost)
	opts.Identify = func(r *http.Request) taskserver.Caller {
		return taskserver.Caller{UserID: r.Header.Get("X-Tenant") + "/" + r.Header.Get("X-User"), Value: r.Header.Get("X-Tenant")}
	}
	opts.ServerFor = func(_ context.Context, caller taskserver.Caller, _ string) (*mcp.Server, error) {
		if what, _ := h.refuse.Load(caller.Value); what == "server" {
			return nil, errors.New("the directory is down")
		}
		return h.build(caller.Value), nil
	}
	opts.Restore = func(ctx context.Context, caller taskserver.Caller, extra *mcp.RequestExtra) (context.Context, error) {
		if what, _ := h.refuse.Load(caller.Value); what == "credentials" {
			return nil, taskserver.Refuse("your access was revoked")
		}
		extra.Header.Set("X-Tenant", caller.Value)
		return context.WithValue(ctx, credentialKey{}, "key of "+caller.UserID), nil
	}
	h.host = newHost(t, store, opts)
	h.serveHandlerInMemory(h.tasks.Handler(func(r *http.Request) *mcp.Server { return h.build(r.Header.Get("X-Tenant")) }, nil))
	return h
}

func (h *tenantHost) build(tenant string) *mcp.Server {
	built := &host{tasks: h.tasks, server: newServer()}
	built.tool("blocking", nil, askBlocking).tool("whoami", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if req.Params.InputResponses == nil {
			return askParked(ctx, req)
		}
		return text(fmt.Sprint(tenant, ", ", req.Extra.Header.Get("X-Tenant"), ", ", ctx.Value(credentialKey{}))), nil
	})
	h.built.note(weak.Make(built.server))
	return built.server
}

func (h *tenantHost) in(tenant string) testrig.Client {
	return testrig.Client{URL: h.url, HTTP: h.client, Header: http.Header{"X-Tenant": {tenant}, "X-User": {"alice"}}}
}

func TestServerPerRequest(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		h := newTenantHost(t, nil, taskserver.Options{})
		for _, tenant := range []string{"north", "south"} {
			id := h.in(tenant).Start(t, "whoami", nil)
			if m := h.in("west").Send(t, "tasks/get", object{"taskId": id}); m.Code() != jsonrpc.CodeInvalidParams {
				t.Errorf("another tenant's alice sees the task: %s", m.Raw)
			}
			h.in(tenant).Answer(t, id, object{"answer": "yes"})
			wantText(t, h.in(tenant), id, fmt.Sprintf("%[1]s, %[1]s, key of %[1]s/alice", tenant))
		}

		id := h.in("north").Start(t, "blocking", nil)
		h.in("north").Answer(t, id, object{"answer": "yes"})
		wantText(t, h.in("north"), id, "yes for north/alice")

		h.refuse.Store("gone", "credentials")
		id = h.in("gone").Start(t, "whoami", nil)
		h.in("gone").Answer(t, id, object{"answer": "yes"})
		wantFailure(t, h.in("gone"), id, "your access was revoked")

		// Every server is freed, even that of a task that is still parked.
		h.in("north").Await(t, h.in("north").Start(t, "whoami", nil), "input_required")
		// Go may keep a stopped timer, and the context that it was for, until the timer would have fired.
		pass(3 * defaultLease)
		for range 3 { // a sync.Pool lets go at the second
			runtime.GC()
		}
		if kept := slices.DeleteFunc(h.built.all(), func(server weak.Pointer[mcp.Server]) bool { return server.Value() == nil }); len(kept) > 0 {
			t.Errorf("%d of %d servers are still in memory", len(kept), len(h.built.all()))
		}
	})
}

func TestTaskWithNoServerWaitsForOne(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var log testlog.Buffer
		h := newTenantHost(t, nil, taskserver.Options{Lease: briefLease.Lease, Logger: log.Logger()})
		h.refuse.Store("north", "server")
		id := queueTask(t, h.store, "north/alice", "whoami", "north")
		pollUntil(t, "the refusal in the log", func() bool { return log.Has("the directory is down") })
		h.refuse.Delete("north")
		h.in("north").Answer(t, id, object{"answer": "yes"})
		wantText(t, h.in("north"), id, "north, north, key of north/alice")
	})
}

// queueTask stores a task that no node has begun, for a caller with that Value.
func queueTask(t *testing.T, store taskstore.TaskStore, user, tool, value string) string {
	t.Helper()
	owner, err := taskstore.User(user)
	if err != nil {
		t.Fatal(err)
	}
	task, err := store.Create(t.Context(), taskstore.NewTask{
		ID: taskstore.NewID(), Service: "test", Owner: owner, Tool: tool, Call: storedCall(t, value),
		Retention: time.Hour, MaxAge: 9 * time.Minute, MaxUnfinished: 1 << 20,
	})
	if err != nil {
		t.Fatal(err)
	}
	return task.ID
}

// storedCall is a call in the storage format, which later versions must still read.
func storedCall(t *testing.T, value string) []byte {
	t.Helper()
	line, err := json.Marshal(object{"value": []byte(value), "client": object{"capabilities": object{"elicitation": object{}}}})
	if err != nil {
		t.Fatal(err)
	}
	return append(line, "\n{}"...)
}

func TestTasksWithNoServerDoNotHoldUpTheirOwnersOthers(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		h := newTenantHost(t, nil, taskserver.Options{Logger: discardLogger})
		h.refuse.Store("closed project", "server")
		for range 200 {
			queueTask(t, h.store, "north/alice", "whoami", "closed project")
		}
		h.in("north").Await(t, queueTask(t, h.store, "north/alice", "whoami", "north"), "input_required")
	})
}

func TestServerBuiltAfterStartNeedsServerFor(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{Anonymous: true})
	h.serveHandler(h.tasks.Handler(func(*http.Request) *mcp.Server {
		return (&host{tasks: h.tasks, server: newServer()}).tool("work", nil, saysDone).server
	}, nil))
	if m := h.as("").Send(t, "tools/call", callTo("work")); !strings.Contains(m.Get("error.message").Str, "Options.ServerFor") {
		t.Errorf("the refusal does not name the fix: %s", m.Raw)
	}
}
