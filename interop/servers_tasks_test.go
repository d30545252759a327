package interop

import (
	"bufio"
	"context"
	"errors"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/taskclient"
)

// startServer runs a script in servers/, and returns its URL.
func startServer(t *testing.T, command []string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Stderr = t.Output()
	_, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it by then
	url, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("the server printed no URL: %v", err)
	}
	return strings.TrimSpace(url)
}

// Each server has the same four task tools: done, fail, ask, and busy, which reports
// progress and then waits to be cancelled.
func TestTaskServers(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]struct {
		runtime func(testing.TB, string) []string
		script  string
	}{
		"TypeScript SDK": {nodeScript, "servers/sdk.mjs"},
		"Python SDK":     {pythonScript, "servers/python_sdk.py"},
		"FastMCP":        {pythonScript, "servers/fastmcp_server.py"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := startServer(t, server.runtime(t, server.script))
			ctx := clientrig.Context(t)
			client := mcp.NewClient(&mcp.Implementation{Name: "interop", Version: "0"}, answering(map[string]any{"answer": "42"}))
			session, err := taskclient.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: url}, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer session.Close()

			for tool, want := range map[string]string{"done": "done", "fail": "Error: no such branch", "ask": "answer=42"} {
				var handle taskclient.Handle
				res, err := session.Call(ctx, &mcp.CallToolParams{Name: tool}, &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) { handle = task.Handle }})
				if err != nil {
					t.Errorf("%s: %v", tool, err)
				} else if got := agenttools.Text(res); !strings.Contains(got, want) || res.IsError != (tool == "fail") || handle.TaskID == "" {
					t.Errorf("%s gave %q and the handle %+v, want %q from a task", tool, got, handle, want)
				}
			}
			cancelOnProgress(ctx, t, session)
		})
	}
}

// cancelOnProgress calls the tool busy, and cancels its task once it has reported progress.
func cancelOnProgress(ctx context.Context, t *testing.T, session *taskclient.Session) {
	t.Helper()
	reported, cancelled := make(chan taskclient.Handle, 1), make(chan error, 1)
	go func() {
		select {
		case handle := <-reported:
			cancelled <- session.Cancel(ctx, handle)
		case <-ctx.Done():
			cancelled <- errors.New("no progress came")
		}
	}()
	var once sync.Once
	_, err := session.Call(ctx, &mcp.CallToolParams{Name: "busy"}, &taskclient.CallOptions{OnProgress: func(task *taskclient.Task) {
		if task.Message == "halfway" && task.Handle.TaskID != "" {
			once.Do(func() { reported <- task.Handle })
		}
	}})
	if !errors.Is(err, taskclient.ErrCancelled) {
		t.Fatalf("got %v, want progress and then ErrCancelled", err)
	}
	if err := <-cancelled; err != nil {
		t.Error(err)
	}
}
