package interop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/taskclient"
)

// A foreignServer is a collection of the tools of someone else's server.
type foreignServer struct {
	*agenttools.Collection
	t     *testing.T
	ctx   context.Context
	tools agenttools.Tools
}

func openForeign(t *testing.T, server agenttools.Server, opts *agenttools.Options) foreignServer {
	t.Helper()
	s := foreignServer{Collection: agenttools.New("foreign", server, opts), t: t, ctx: clientrig.Context(t)}
	t.Cleanup(func() { s.Close() })
	var err error
	if s.tools, err = s.Tools(s.ctx); err != nil {
		t.Fatal(err)
	}
	return s
}

// expect calls a tool, and checks that the text of its result has want in it.
func (s foreignServer) expect(tool, arguments, want string) *mcp.CallToolResult {
	s.t.Helper()
	res, err := s.tools.Call(s.ctx, tool, json.RawMessage(arguments))
	if err != nil {
		s.t.Fatal(err)
	}
	if got := agenttools.Text(res); !strings.Contains(got, want) {
		s.t.Errorf("%s gave %q, want %q in it", tool, got, want)
	}
	return res
}

// answering returns options for a client that gives every form the same content.
func answering(content map[string]any) *mcp.ClientOptions {
	return &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		return &mcp.ElicitResult{Action: "accept", Content: content}, nil
	}}
}

func TestServerEverything(t *testing.T) {
	t.Parallel()
	var seen []string
	command := &agenttools.Command{Path: node(t), Args: []string{npmProgram(t, "mcp-server-everything"), "stdio"}, Env: map[string]string{"GIVEN": "yes"}}
	s := openForeign(t, command, &agenttools.Options{
		Client: answering(map[string]any{"interpretation": "snake"}),
		Prompt: agenttools.Prompt{Context: []agenttools.ContextFunc{agenttools.Resource("demo://resource/dynamic/text/7")}},
		OnProgress: func(_ context.Context, _ *agenttools.Tool, task *taskclient.Task) {
			if task.Handle.TaskID != "" {
				seen = append(seen, string(task.Status))
			}
		},
	})
	s.expect("simulate-research-query", `{"topic":"python","ambiguous":true}`, "# Research Report: python (snake)")
	if !slices.Contains(seen, "working") || seen[len(seen)-1] != "completed" {
		t.Errorf("the task went through %q", seen)
	}
	s.expect("get-sum", `{"a":2,"b":3}`, "is 5")
	s.expect("get-sum", `{"a":"two"}`, "Error: ")
	s.expect("get-tiny-image", "", "[image/png, ")
	s.expect("get-structured-content", `{"location":"Chicago"}`, `"temperature"`)
	if env := agenttools.Text(s.expect("get-env", "", `"GIVEN": "yes"`)); strings.Contains(env, `"PWD"`) {
		t.Errorf("the server inherited the environment: %s", env)
	}
	prompt, err := s.Prompt(s.ctx)
	if err != nil || !strings.Contains(prompt, "> # Everything Server") || !strings.Contains(prompt, "> Resource 7") {
		t.Errorf("the prompt is %q, %v", prompt, err)
	}
}

func TestServerFilesystemFromAConfiguration(t *testing.T) {
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	config := fmt.Sprintf(`{"mcpServers": {"files": {"command": %q, "args": [%q, %q]}}}`, node(t), npmProgram(t, "mcp-server-filesystem"), dir)
	servers, err := agenttools.ParseConfig([]byte(config), nil)
	if err != nil {
		t.Fatal(err)
	}
	var approved []string
	s := openForeign(t, servers["files"], &agenttools.Options{Approval: agenttools.Approval{
		Destructive: true,
		Ask: func(_ context.Context, tool *agenttools.Tool, _ json.RawMessage) (bool, error) {
			approved = append(approved, tool.Name)
			return true, nil
		},
	}})
	note := filepath.Join(dir, "note.txt")
	s.expect("write_file", fmt.Sprintf(`{"path":%q,"content":"héllo"}`, note), "wrote")
	if written, err := os.ReadFile(note); string(written) != "héllo" {
		t.Errorf("the file has %q, %v", written, err)
	}
	s.expect("read_text_file", fmt.Sprintf(`{"path":%q}`, note+".missing"), "Error: ")

	// The next call after a crash starts the server again.
	process, err := os.FindProcess(s.PID())
	if err != nil {
		t.Fatal(err)
	}
	if err := process.Kill(); err != nil {
		t.Fatal(err)
	}
	if _, ok := errors.AsType[*exec.ExitError](s.Wait(s.ctx)); !ok {
		t.Error("Wait did not report the crash")
	}
	if got := agenttools.Text(s.expect("read_text_file", fmt.Sprintf(`{"path":%q}`, note), "héllo")); got != "héllo" {
		t.Errorf("the text is repeated: %q", got)
	}
	if !slices.Equal(approved, []string{"write_file"}) {
		t.Errorf("approval was asked for %q", approved)
	}
}

func TestTasksOnTheTypeScriptSDKOutliveTheirSession(t *testing.T) {
	t.Parallel()
	server := &agenttools.HTTP{URL: startServer(t, nodeScript(t, "servers/sdk.mjs"))}
	first := openForeign(t, server, nil)
	var handles [2]taskclient.Handle
	for i := range handles {
		task, err := first.tools.Find("held").Start(first.ctx, nil)
		if err != nil || task.Done() {
			t.Fatalf("got %+v, %v, want a running task", task, err)
		}
		handles[i] = task.Handle
	}
	first.Close()

	second := openForeign(t, server, nil)
	held := second.tools.Find("held")
	if err := held.Cancel(second.ctx, handles[0]); err != nil {
		t.Fatal(err)
	}
	second.expect("release", "", "ok")
	for handle, want := range map[taskclient.Handle]error{handles[0]: taskclient.ErrCancelled, handles[1]: nil, {TaskID: "unknown"}: taskclient.ErrNotFound} {
		res, err := held.Wait(second.ctx, handle)
		if err != nil {
			t.Fatal(err)
		}
		if !errors.Is(res.GetError(), want) || want == nil && agenttools.Text(res) != "released" {
			t.Errorf("got %q, want the outcome %v", agenttools.Text(res), want)
		}
	}
	second.expect("runs", "", "2")
}
