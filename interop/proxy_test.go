package interop

import (
	"bufio"
	"encoding/json"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

// The slow tools take longer than the client without tasks waits, and the proxy gives a handle well before that.
const (
	slowSeconds   = 5
	hostTimeoutMs = 4000
	proxyAfter    = "500ms"
)

type object = testrig.Object

// A proxyPlan is what clients/proxy.mjs is to do.
type proxyPlan struct {
	Kind        string      `json:"kind"`
	URL         string      `json:"url,omitempty"`
	Command     []string    `json:"command,omitempty"`
	Timeout     int         `json:"timeout,omitempty"`
	Calls       []proxyCall `json:"calls"`
	Prompts     []object    `json:"prompts"`
	Reads       []object    `json:"reads"`
	Completions []object    `json:"completions"`
}

type proxyCall struct {
	Name      string `json:"name"`
	Arguments object `json:"arguments"`
	Slow      bool   `json:"slow"`
}

// A proxyTranscript is what it saw.
type proxyTranscript struct {
	Server         map[string]any
	Tools          []map[string]any
	Results        []map[string]any
	Questions      []any
	Logs, Progress []any
	Handles, Tasks []string // the tools that gave a handle, or a task
}

func (p proxyPlan) play(t *testing.T) (got proxyTranscript) {
	t.Helper()
	encoded, err := json.Marshal(p)
	must.Succeed(t, err)
	must.Succeed(t, json.Unmarshal(runScript(t, nodeScript(t, "clients/proxy.mjs"), string(encoded)), &got))
	return got
}

func proxyCommand(t *testing.T, upstream []string, flags ...string) []string {
	own := []string{testenv.BuildIn(t, "..", "github.com/mcptasks/mcptasks/cmd/mcptasks"), "proxy", "--after", proxyAfter, "--db", filepath.Join(t.TempDir(), "tasks.db")}
	return slices.Concat(own, flags, []string{"--"}, upstream)
}

// listeningProxy returns the URL of a proxy that runs until the test ends.
func listeningProxy(t *testing.T, upstream []string) string {
	command := proxyCommand(t, upstream, "--listen", "127.0.0.1:0")
	cmd := exec.Command(command[0], command[1:]...)
	stderr, err := cmd.StderrPipe()
	must.Succeed(t, err)
	must.Succeed(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() }) // its child ends with its input
	for lines := bufio.NewScanner(io.TeeReader(stderr, t.Output())); lines.Scan(); {
		if url, ok := strings.CutPrefix(lines.Text(), "Serving MCP at "); ok {
			go io.Copy(io.Discard, stderr) //nolint:errcheck // it ends with the process
			return url
		}
	}
	t.Fatal("the proxy did not start")
	return ""
}

// sameMeaning passes over what the protocol version and tasks add to a message, and flags that only state their default.
var sameMeaning = cmp.Options{cmpopts.EquateEmpty(), cmpopts.IgnoreMapEntries(func(key string, value any) bool {
	meta, _ := value.(map[string]any)
	for name := range meta {
		if key == "_meta" && !strings.HasPrefix(name, "io.modelcontextprotocol/") {
			return false
		}
	}
	return slices.Contains([]string{"_meta", "resultType", "ttlMs", "cacheScope", "execution"}, key) ||
		value == false && slices.Contains([]string{"readOnlyHint", "idempotentHint", "isError", "hasMore", "required"}, key)
})}

// compareWithProxy plays a plan straight against a server, with a client that can call all its
// tools, and through the proxy with each kind of client.
func compareWithProxy(t *testing.T, upstream []string, plan proxyPlan) {
	plan.Kind, plan.Command = "legacy", upstream
	want := plan.play(t)
	slow := slices.DeleteFunc(slices.Clone(plan.Calls), func(c proxyCall) bool { return !c.Slow })
	if len(want.Tools) == 0 || len(want.Questions) == 0 || len(slow) == 0 {
		t.Fatalf("there is too little to compare: %+v", want)
	}

	t.Run("the slow tool times out without the proxy", func(t *testing.T) {
		t.Parallel()
		got := proxyPlan{Kind: "plain", Command: upstream, Timeout: hostTimeoutMs, Calls: slow[:1]}.play(t)
		if got.Results[0]["message"] != "Request timed out" {
			t.Errorf("got %v", got.Results[0])
		}
	})
	for _, kind := range []string{"plain", "legacy", "extension"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			plan := plan
			plan.Kind, plan.Command, plan.Timeout = kind, proxyCommand(t, upstream), hostTimeoutMs
			if kind == "extension" {
				plan.URL = listeningProxy(t, upstream)
			}
			got := plan.play(t)

			tools := slices.DeleteFunc(got.Tools, func(tool map[string]any) bool {
				return slices.Contains([]any{"wait_for_task", "cancel_task", "list_task_handles"}, tool["name"])
			})
			// A handle would not match a tool's output schema, so a client that may get one is shown none.
			outputSchemas := cmpopts.IgnoreMapEntries(func(key string, _ any) bool { return key == "outputSchema" && kind != "extension" })
			for what, diff := range map[string]string{
				"server":    cmp.Diff(want.Server, got.Server, sameMeaning),
				"tools":     cmp.Diff(want.Tools, tools, sameMeaning, outputSchemas),
				"results":   cmp.Diff(want.Results, got.Results, sameMeaning),
				"questions": cmp.Diff(want.Questions, got.Questions, sameMeaning),
			} {
				if diff != "" {
					t.Errorf("%s (-without the proxy +with it):\n%s", what, diff)
				}
			}
			followed := got.Tasks
			if kind == "plain" {
				followed = got.Handles
				if len(got.Progress) == 0 || len(got.Logs) == 0 {
					t.Errorf("progress %v, logs %v", got.Progress, got.Logs)
				}
			}
			for _, call := range slow {
				if !slices.Contains(followed, call.Name) {
					t.Errorf("%s did not become a task or a handle; these did: %q", call.Name, followed)
				}
			}
		})
	}
}

func TestProxyForServerEverything(t *testing.T) {
	t.Parallel()
	compareWithProxy(t, []string{node(t), npmProgram(t, "mcp-server-everything"), "stdio"}, proxyPlan{
		Calls: []proxyCall{
			{Name: "trigger-long-running-operation", Arguments: object{"duration": slowSeconds, "steps": 5}, Slow: true},
			{Name: "simulate-research-query", Arguments: object{"topic": "python", "ambiguous": true}, Slow: true}, // a task of its own
			{Name: "echo", Arguments: object{"message": "h\u00e9llo <&> \U0001F600"}},
			{Name: "get-sum", Arguments: object{"a": "not a number"}},
			{Name: "get-tiny-image", Arguments: object{}},
			{Name: "get-annotated-message", Arguments: object{"messageType": "error", "includeImage": true}},
			{Name: "get-structured-content", Arguments: object{"location": "Chicago"}},
			{Name: "get-resource-links", Arguments: object{"count": 2}},
			{Name: "trigger-elicitation-request", Arguments: object{}},
			{Name: "trigger-sampling-request", Arguments: object{"prompt": "hi", "maxTokens": 5}},
			{Name: "get-roots-list", Arguments: object{}},
		},
		Prompts: []object{{"name": "args-prompt", "arguments": object{"city": "Oslo"}}, {"name": "no-such-prompt"}},
		Reads:   []object{{"uri": "demo://resource/static/document/features.md"}, {"uri": "demo://nowhere"}},
		Completions: []object{
			{"ref": object{"type": "ref/prompt", "name": "completable-prompt"}, "argument": object{"name": "department", "value": "E"}},
			{"ref": object{"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"}, "argument": object{"name": "resourceId", "value": "1"}},
		},
	})
}

func TestProxyForFastMCP(t *testing.T) {
	t.Parallel()
	compareWithProxy(t, pythonScript(t, "servers/fastmcp_stdio.py"), proxyPlan{
		Calls: []proxyCall{
			{Name: "build", Arguments: object{"seconds": slowSeconds}, Slow: true},
			{Name: "ship", Arguments: object{"seconds": 1}, Slow: true}, // a task of its own
			{Name: "ask", Arguments: object{"after": 1}, Slow: true},
			{Name: "ask", Arguments: object{"after": 0}},
			{Name: "weather", Arguments: object{"zone": "north", "city": "Oslo"}},
			{Name: "fail", Arguments: object{}},
			{Name: "no_such_tool", Arguments: object{}},
		},
		Prompts: []object{{"name": "review", "arguments": object{"code": "x = 1"}}},
		Reads:   []object{{"uri": "config://app"}, {"uri": "users://ada"}},
	})
}
