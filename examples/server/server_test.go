package main

import (
	"bufio"
	"context"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskclient"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// command returns the built example, to be run in dir.
func command(t *testing.T, dir string, flags ...string) *exec.Cmd {
	program := testenv.Build(t, "github.com/mcptasks/mcptasks/examples/server")
	ctx, cancel := context.WithTimeout(context.Background(), 2*testrig.Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, flags...)
	cmd.Dir = dir
	return cmd
}

// A process is the example serving HTTP, with what it printed.
type process struct {
	testrig.Client
	cmd           *exec.Cmd
	start, follow string // the requests to paste
}

var greeting = regexp.MustCompile(`(?s)^Serving MCP at (\S+)\n.*?\n\n(curl [^\n]*Bearer ([^"]+)".*?)\n\n.*?\n\n(curl .*?)\n\nOr .*\n\nStop `)

func serve(t *testing.T, dir string, flags ...string) *process {
	t.Helper()
	cmd := command(t, dir, append([]string{"-addr", "127.0.0.1:0"}, flags...)...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	var printed string
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		printed += lines.Text() + "\n"
		if m := greeting.FindStringSubmatch(printed); m != nil {
			return &process{Client: testrig.Client{URL: m[1], Token: m[3]}, cmd: cmd, start: m[2], follow: m[4]}
		}
	}
	t.Fatalf("the server printed no requests:\n%s", printed)
	return nil
}

// interrupt presses Ctrl-C, and waits for a clean exit.
func (p *process) interrupt(t *testing.T) {
	t.Helper()
	if err := p.cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := p.cmd.Wait(); err != nil {
		t.Fatalf("after Ctrl-C: %v", err)
	}
}

// paste runs a printed request in a shell, and returns the result in its reply.
func paste(t *testing.T, request string, variables ...string) gjson.Result {
	t.Helper()
	testenv.Need(t, "curl", "install curl")
	shell := exec.CommandContext(t.Context(), testenv.Need(t, "sh", "install a POSIX shell"), "-c", request)
	shell.Env = append(append(os.Environ(), "no_proxy=127.0.0.1"), variables...)
	reply, err := shell.CombinedOutput()
	_, message, _ := strings.Cut(string(reply), "{") // it may be framed as an event
	result := gjson.Get("{"+message, "result")
	if err != nil || !result.Exists() {
		t.Fatalf("%s\nended with %v, and printed:\n%s", request, err, reply)
	}
	return result
}

// Another module cannot import this one's internal packages.
func TestTheExampleCanBeCopied(t *testing.T) {
	t.Parallel()
	example, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range example.Imports {
		if strings.Contains(path, "/internal/") {
			t.Errorf("it imports %s, so a copy of it would not build", path)
		}
	}
}

func TestPrintedRequests(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := serve(t, dir)
	id := paste(t, server.start).Get("taskId").String()
	server.Until(t, id, func(task gjson.Result) bool {
		return strings.HasPrefix(task.Get("statusMessage").String(), "Exporting ")
	})
	server.Await(t, id, "completed")

	csv := paste(t, server.follow, "ID="+id).Get("result.content.0.text").String()
	if !strings.HasPrefix(csv, "month,orders\n2026-01,") || strings.Count(csv, "\n") != 13 {
		t.Errorf("the report is:\n%s", csv)
	}
	if _, err := os.Stat(filepath.Join(dir, "tasks.db")); err != nil {
		t.Error(err)
	}
}

var release = testrig.Object{"service": "billing", "version": "v2"}

func TestApprovalOutlivesRestart(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]func(*testing.T) []string{
		"sqlite":   func(*testing.T) []string { return nil },
		"postgres": func(t *testing.T) []string { return []string{"-db", testenv.Postgres(t)} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, flags := t.TempDir(), flags(t)
			first := serve(t, dir, flags...)
			approved, refused := first.Start(t, "deploy", release), first.Start(t, "deploy", release)
			first.Await(t, approved, "input_required")
			first.Await(t, refused, "input_required")
			first.interrupt(t)

			if flags != nil {
				dir = t.TempDir() // only the database is shared
			}
			second := serve(t, dir, flags...)
			second.Answer(t, approved, testrig.Object{"approve": true})
			second.Answer(t, refused, testrig.Object{"approve": false})
			for id, want := range map[string]string{approved: "Deployed billing v2.", refused: "Did not deploy billing v2: not approved."} {
				if got := second.Text(t, id); got != want {
					t.Errorf("got %q, want %q", got, want)
				}
			}
		})
	}
}

func TestCtrlCDrainsUntilTheDeadline(t *testing.T) {
	t.Parallel()
	for drain, want := range map[string]string{"1h": "completed", "0s": "working"} {
		t.Run(drain, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			server := serve(t, dir, "-drain", drain)
			id := server.Start(t, "export_report", testrig.Object{"year": 2026})
			server.Until(t, id, func(task gjson.Result) bool { return task.Get("statusMessage").String() != "" })
			server.interrupt(t)

			// The stored row, since a second server would run the task again.
			db, err := dburl.OpenExisting(filepath.Join(dir, "tasks.db"))
			if err != nil {
				t.Fatal(err)
			}
			pool, _ := db.DB()
			defer pool.Close()
			var status string
			if err := pool.QueryRow("SELECT status FROM mcp_tasks").Scan(&status); err != nil || status != want {
				t.Errorf("the task was left %q (%v), want %s", status, err, want)
			}
		})
	}
}

// approver returns a client that approves every deployment.
func approver() *mcp.Client {
	return mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: testrig.Object{"approve": true}}, nil
		},
	})
}

func TestStdio(t *testing.T) {
	t.Parallel()
	transport := &mcp.CommandTransport{Command: command(t, t.TempDir(), "-stdio"), TerminateDuration: testrig.Patience}
	session, err := taskclient.Connect(t.Context(), approver(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := session.Close(); err != nil {
			t.Errorf("after its input closed: %v", err)
		}
	}()
	wantDeployed(t, session)
}

func wantDeployed(t *testing.T, session *taskclient.Session) {
	t.Helper()
	task, err := session.Start(t.Context(), &mcp.CallToolParams{Name: "deploy", Arguments: release})
	if err != nil {
		t.Fatal(err)
	}
	result, err := session.Wait(t.Context(), task.Handle, nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := result.Content[0].(*mcp.TextContent).Text; got != "Deployed billing v2." {
		t.Errorf("got %q", got)
	}
}
