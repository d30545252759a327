package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/dburl"
	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func asAlice(t *testing.T) (shell, *node) {
	t.Parallel()
	return shell{t: t, env: []string{envToken + "=alice"}}, startNode(t, memstore.New())
}

func TestTools(t *testing.T) {
	sh, n := asAlice(t)
	sh.run(exitOK, "tools", n.url).prints("ask_many", "[schema] [text] [url]", `\u001b[2J`).hides("\nforged")
	equal(t, sh.json("tools", n.url).Get(`#(name=="direct").description`).Str, hostile)
	sh.run(exitFailure, "tools", n.url, "--token", "mallory").says("refused the token").hides("mallory")
	sh.run(exitOK, "tools", n.url, "--token", "Bearer bob\n")
	sh.run(exitFailure, "tools", strings.TrimSuffix(n.url, "/mcp")).says("no MCP server at that path")
	shell{t: t}.run(exitFailure, "tools", n.url).says("--token", envToken)
}

func TestResultsAndExitCodes(t *testing.T) {
	sh, n := asAlice(t)
	sh.run(exitOK, "call", n.url, "say", script{Text: "a,b\r\n1,\t2"}.String()).printsOnly("a,b\r\n1,\t2\n").says("task ")
	sh.run(exitOK, "call", n.url, "direct").printsOnly("\n")
	sh.run(exitOK, "call", n.url, "direct", `{"text":"now"}`, "--detach").printsOnly("now\n").says("not a handle")
	sh.run(exitFailure, "call", n.url, "absent").says(`refused the call: unknown tool "absent"`)

	arguments := script{Text: hostile}.String()
	sh.run(exitOK, "call", n.url, "say", arguments).prints(`\u001b[2J`)
	equal(t, sh.json("call", n.url, "say", arguments).Get("content.0.text").Str, hostile)
	sh.run(exitTaskFailed, "call", n.url, "err", arguments).prints(`\u001b[2J`).says("reported an error")
	sh.run(exitTaskFailed, "call", n.url, "fail", arguments).says(`\u001b[2J`).printsOnly("")
	sh.piping("y\n").run(exitOK, "call", n.url, "ask", script{Text: hostile, URL: "https://x.example/" + hostile}.String()).says(`\u001b[2J`, "x.example").prints("accept")
}

func TestOutputIsShownAsText(t *testing.T) {
	sh, n := asAlice(t)
	arguments := script{Text: "one\x1b[2J\rtwo\nmcptasks: forged"}.String()
	const first = `| one\u001b[2J\u000dtwo` + "\n| mcptasks: forged\n"
	for _, version := range clientrig.Versions {
		sh.piping("ann\n").run(exitOK, "call", n.url, "log", arguments, "--protocol", version).printsOnly("logged\n").says(first, "| last\n")
	}
	handle := sh.json("call", n.url, "log", arguments, "--detach").Get("handle").Str
	sh.piping("ann\n").run(exitOK, "wait", handle).says(first, "| last\n")
	sh.run(exitOK, "wait", handle).printsOnly("logged\n").says(first + "| last\n")
}

func TestPipedAnswers(t *testing.T) {
	sh, n := asAlice(t)
	everyKind := script{Text: "Settings?", Schema: form(`
		"size": {"type": "integer", "minimum": 1}, "go": {"type": "boolean"}, "a": {"type": "number"}, "b": {"type": "string"},
		"c": {"type": "string", "default": "eu"}, "d": {"type": "string", "oneOf": [{"const": "p", "title": "Production"}]},
		"e": {"type": "array", "items": {"type": "string", "enum": ["x", "y", "z"]}}`, "size", "go")}.String()
	ask := func(want exitCode, input string) *process {
		return sh.piping(input).run(want, "call", n.url, "ask", everyKind)
	}
	ask(exitOK, "\ufeff3\r\n Yes \r\n1.5\r\n\r\n\r\nproduction\r\nx, Z").
		printsOnly(`accept {"a":1.5,"c":"eu","d":"p","e":["x","z"],"go":true,"size":3}`+"\n").says("? Settings?", "p (Production)")
	ask(exitOK, "3\n/decline\n").prints("decline")
	ask(exitOK, "/cancel\n").prints("cancel")
	ask(exitUnanswered, "0\n3\n").says("size: ", "minimum", "mcptasks wait")
	ask(exitUnanswered, "3\ny\nNaN\n").says("give a number")
	ask(exitUnanswered, "\n").says("required")

	sh.piping("n\n").run(exitOK, "call", n.url, "ask", script{Text: "Go?", Schema: form("")}.String()).prints("decline")
	sh.piping("a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nk\nl\n").run(exitOK, "call", n.url, "ask_many", `{"text":"ABCDEFGHIJKL"}`).printsOnly("abcdefghijkl\n")
}

func TestDetachAndWait(t *testing.T) {
	sh, n := asAlice(t)
	handle := strings.TrimSpace(sh.run(exitOK, "call", "--detach", n.url, "ask", nameForm.String()).out.String())
	sh.run(exitUnanswered, "wait", handle).says("standard input has ended", "mcptasks wait '"+handle+"'").printsOnly("")
	sh.run(exitNotFound, "wait", handle, "--token", "bob")
	sh.piping("Ada\n").run(exitOK, "wait", handle).printsOnly(`accept {"name":"Ada"}` + "\n")
	equal(t, sh.json("wait", handle).Get("content.0.text").Str, `accept {"name":"Ada"}`)

	withSecrets := strings.Replace(n.url, "//", "//u:hunter2@", 1) + "?region=eu&access_token=hunter2"
	sh.run(exitOK, "call", "--detach", "--json", withSecrets, "say").prints(n.url + "?region=eu#").says("credentials").hides("hunter2")
}

func TestInterruptCancelsACallButNotAWait(t *testing.T) {
	sh, n := asAlice(t)
	interrupt := func(args ...string) *process {
		p := sh.start(args...)
		p.log.await(t, `25% · A\u001b[2J`) // while the tool runs
		must.Succeed(t, p.Process.Signal(os.Interrupt))
		return p.exits(exitInterrupted)
	}
	arguments := script{Text: hostile}.String()
	interrupt("call", n.url, "hold", arguments).says("is cancelled")
	n.awaitStop(t)

	handle := sh.json("call", "--detach", n.url, "hold", arguments).Get("handle").Str
	for range 2 { // the second finds it still running
		interrupt("wait", handle).says("not cancelled", handle)
	}
}

func TestAnInterruptDoesNotClaimACancelThatFailed(t *testing.T) {
	sh, n := asAlice(t)
	p := sh.start("call", n.url, "hold")
	p.log.await(t, "25%")
	n.down.Store(true)
	must.Succeed(t, p.Process.Signal(os.Interrupt))
	p.exits(exitInterrupted).says("may still be running", "mcptasks wait '"+n.url+"#").hides("is cancelled")
}

func TestAServerWithoutTasks(t *testing.T) {
	t.Parallel()
	server := mcp.NewServer(&mcp.Implementation{Name: "plain"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "draw"}, func(ctx context.Context, req *request, _ script) (*result, any, error) {
		answer, ok := req.Params.InputResponses["who"].(*mcp.ElicitResult)
		if !ok {
			return &result{InputRequests: mcp.InputRequestMap{"who": &mcp.ElicitParams{Message: "Who?", RequestedSchema: nameForm.Schema}}}, nil, nil
		}
		return &result{Content: []mcp.Content{&mcp.TextContent{Text: describeAnswer(answer)}, &mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")}}}, nil, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	var requests atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if user, password, _ := r.BasicAuth(); user != "u" || password != "p@ss" {
			http.Error(w, "", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	defer web.Close()
	moved := httptest.NewServer(http.RedirectHandler(web.URL, http.StatusTemporaryRedirect))
	defer moved.Close()

	shell{t: t}.run(exitFailure, "tools", moved.URL, "--token", "alice").says("redirect")
	if requests.Load() > 0 {
		t.Error("the token followed a redirect to another server")
	}
	shell{t: t, input: "Ada\n"}.run(exitOK, "call", strings.Replace(web.URL, "//", "//u:p%40ss@", 1), "draw").
		prints(`accept {"name":"Ada"}`, "[image/png, 3 bytes")
}

// The node never polls, so only the command's signal can stop its tool.
func TestTheBusStopsARunningToolAtOnce(t *testing.T) {
	for name, open := range map[string]func(testing.TB) string{"redis": testenv.Redis, "postgres": func(testing.TB) string { return "postgres" }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, address := seed.Open(t, testdb.Postgres)
			busURL := open(t)
			bus, err := dburl.OpenBus(busURL, "staging", address, slog.New(slog.DiscardHandler))
			must.Succeed(t, err)
			store, err := gormstore.New(testdb.Postgres.Open(t, address), &gormstore.Options{Bus: bus, PollInterval: time.Hour})
			must.Succeed(t, err)
			n := startNode(t, store)
			sh := shell{t: t, env: []string{envToken + "=alice", envDB + "=" + address, envBusPrefix + "=staging"}}

			p := sh.start("call", n.url, "hold")
			id := strings.TrimPrefix(p.log.await(t, "\n"), "task ")
			p.log.await(t, "25%")
			sh.run(exitOK, "list").prints("running on live node")
			sh.run(exitOK, "cancel", id, "--bus", busURL)
			n.awaitStop(t)
			p.exits(exitTaskFailed).says("cancelled")

			p = sh.start("call", n.url, "hold")
			p.log.await(t, "25%")
			sh.run(exitOK, "purge", "--owner", "alice", "--yes", "--bus", busURL)
			n.awaitStop(t)
			p.exits(exitNotFound)
		})
	}
}

func TestADeadBusDoesNotStopACancel(t *testing.T) {
	t.Parallel()
	sh, store := onDatabase(t, testdb.SQLite)
	sh.run(exitOK, "cancel", seed.Add(t, store, seed.Task{}), "--bus", "redis://u:hunter2@127.0.0.1:0").
		prints("is cancelled").says("by polling").hides("hunter2")
}

// The other tests of show read seeded tasks.
func TestShowReadsWhatAServerStores(t *testing.T) {
	t.Parallel()
	sh, store := onDatabase(t, testdb.SQLite)
	sh.env = append(sh.env, envToken+"=alice")
	n := startNode(t, store)
	handle := sh.json("call", "--detach", n.url, "ask", nameForm.String()).Get("handle").Str
	sh.run(exitUnanswered, "wait", handle)
	sh.run(exitOK, "show", handle).prints("waiting for 1 answer on live node", "Asked question 1: Who?", `Step "prepare" finished`)
	sh.piping("Ada\n").run(exitOK, "wait", handle)
	equal(t, sh.json("show", handle, "--payloads").Get("[arguments.text,steps.0.result,questions.0.answer.content.name,result.content.0.type]").Raw, `["Who?",7,"Ada","text"]`)

	failed := sh.json("call", "--detach", n.url, "fail", `{"text":"No."}`).Get("handle").Str
	sh.run(exitTaskFailed, "wait", failed)
	equal(t, sh.json("show", failed).Get("error|@ugly").Raw, `{"code":7,"message":"No."}`)
}

func TestDetachOnTheOlderProtocol(t *testing.T) {
	sh, n := asAlice(t)
	target, err := url.Parse(n.url)
	must.Succeed(t, err)
	target.Path = ""
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = ownTransport
	// forgetting fronts the node with a server that denies a task when lost says so.
	forgetting := func(lost func(otherSession, closed bool) bool) string {
		var (
			owner  atomic.Value
			closed atomic.Bool
		)
		return clientrig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			switch session, method := r.Header.Get(wire.HeaderSession), gjson.GetBytes(body, "method").Str; {
			case method == wire.MethodCallTool:
				owner.Store(session)
			case r.Method == http.MethodDelete && owner.Load() == session:
				closed.Store(true)
			case method == wire.MethodGet && lost(owner.Load() != session, closed.Load()):
				w.Header().Set("Content-Type", "application/json")
				fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32602,"message":"task not found"}}`, gjson.GetBytes(body, "id").Raw)
				return
			}
			proxy.ServeHTTP(w, r)
		})) + "/mcp"
	}
	detach := func(want exitCode, server string) *process {
		return sh.run(want, "call", "--detach", "--protocol", wire.LegacyVersion, server, "say", `{"text":"hello"}`)
	}
	sh.run(exitOK, "wait", strings.TrimSpace(detach(exitOK, n.url).out.String())).printsOnly("hello\n")
	detach(exitOK, forgetting(func(other, _ bool) bool { return other })).says("can be no handle").printsOnly("hello\n")
	sh.run(exitTimedOut, "call", "--detach", "--protocol", wire.LegacyVersion, forgetting(func(other, _ bool) bool { return other }), "hold", "--timeout", "5")
	detach(exitFailure, forgetting(func(_, closed bool) bool { return closed })).says("ended the task with the session").printsOnly("")
}

func TestLogMessages(t *testing.T) {
	sh, n := asAlice(t)
	sh.run(exitOK, "tools", n.url).hides("tools/list")
	sh.run(exitOK, "tools", n.url, "--log-messages").says("msg=sent", "tools/list", "msg=received").hides("alice")
}
