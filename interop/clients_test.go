package interop

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

// Every client plays one scenario against the test server, as the user alice. It
// calls each of askingTools and answers "42", and calls big so that it fails. Then it
// starts the tool mark, and cancels it once it has reported progress.
var (
	askingTools      = []string{"ask_blocking", "ask_parked"}
	failingArguments = testrig.Object{"bytes": -1}
)

// A transcript is what a client saw of the scenario.
type transcript struct {
	Questions         []string
	Results           []string
	ToolError         string
	Progress          string
	StatusAfterCancel string
	Log               string // what mark wrote, read while the client was still connected
}

func wantTranscript(owner string) transcript {
	return transcript{
		Questions:         []string{"What is the answer?", "What is the answer?"},
		Results:           []string{"answer=42 owner=" + owner, "answer=42 owner=" + owner},
		ToolError:         "bytes must be between 0 and 1 GiB",
		Progress:          "halfway",
		StatusAfterCancel: "cancelled",
		Log:               "start\nstopped\n",
	}
}

func (got transcript) check(t *testing.T, want transcript) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the client saw (-want +got):\n%s", diff)
	}
}

func TestTaskClients(t *testing.T) {
	t.Parallel()
	for name, client := range map[string]struct {
		runtime func(testing.TB, string) []string
		script  string
		stdio   bool
	}{
		"TypeScript SDK":          {nodeScript, "clients/sdk.mjs", false},
		"TypeScript SDK, stdio":   {nodeScript, "clients/sdk.mjs", true},
		"TypeScript ext-tasks":    {nodeScript, "clients/ext-tasks.mjs", false},
		"VS Code's habits":        {nodeScript, "clients/vscode-habits.mjs", false},
		"VS Code's habits, stdio": {nodeScript, "clients/vscode-habits.mjs", true},
		"Python SDK":              {pythonScript, "clients/python_sdk.py", false},
		"FastMCP":                 {pythonScript, "clients/fastmcp_client.py", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := append(client.runtime(t, client.script), markLog(t))
			var output []byte
			want := wantTranscript("alice")
			if client.stdio {
				output, want = runScript(t, command, testrig.TestServer(t), "-stdio", "-db", sqliteFile(t)), wantTranscript("")
			} else {
				output = runScript(t, command, serve(t))
			}
			var got transcript
			if err := json.Unmarshal(output, &got); err != nil {
				t.Fatalf("%v in %q", err, output)
			}
			got.check(t, want)
		})
	}
}

// serve starts a test server on SQLite, and returns its URL.
func serve(t *testing.T) string { return testrig.StartServer(t, "-db", sqliteFile(t)).URL }

func markLog(t *testing.T) string { return filepath.Join(t.TempDir(), "mark.log") }

func markArguments(log string) testrig.Object {
	return testrig.Object{"file": log, "seconds": 600, "message": "halfway"}
}

// awaitLine returns the file's content once it has the line, or when ctx ends.
func awaitLine(ctx context.Context, file, line string) string {
	for tick := time.Tick(10 * time.Millisecond); ; <-tick {
		content, _ := os.ReadFile(file) // missing until the tool starts
		if strings.Contains(string(content), line+"\n") || ctx.Err() != nil {
			return string(content)
		}
	}
}

// A person answers the questions of a client in Go, and remembers them.
type person struct {
	mu        sync.Mutex
	questions []string
}

func (p *person) answer(question string) testrig.Object {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.questions = append(p.questions, question)
	return testrig.Object{"answer": "42"}
}

func (p *person) asked() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.questions
}
