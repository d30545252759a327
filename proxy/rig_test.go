package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskclient"
)

const (
	older     = "2025-06-18"
	legacy    = "2025-11-25"
	stateless = "2026-07-28"

	// When a call becomes a task.
	soon  = "--after=50ms"
	never = "--after=1h"
)

// A rig runs the built command, as one user with an empty home.
type rig struct {
	*testing.T
	folder
	ctx  context.Context
	home string
	env  []string
	dir  string
}

func newRig(t *testing.T) rig {
	t.Parallel()
	command(t) // before the time starts
	ctx, cancel := context.WithTimeout(t.Context(), 2*testrig.Patience)
	t.Cleanup(cancel)
	return rig{T: t, folder: folder(t.TempDir()), ctx: ctx, home: t.TempDir()}
}

func command(t *testing.T) string {
	return testenv.Build(t, "github.com/mcptasks/mcptasks/cmd/mcptasks")
}

func (r rig) with(env ...string) rig {
	r.env = slices.Concat(r.env, env)
	return r
}

// child returns the flags followed by the upstream's command.
func (r rig) child(flags ...string) []string {
	return append(flags, "--", self(), asUpstream, string(r.folder))
}

func self() string {
	path, _ := os.Executable() // or else the child does not start, and the test fails
	return path
}

func (r rig) database() string { return filepath.Join(r.home, "mcptasks", "proxy.db") }

func (r rig) release(job string) { r.note("release " + job) }

// sees waits until the upstream has noted an event that many times.
func (r rig) sees(event string, times int) {
	r.Helper()
	if !r.await(r.ctx, event, times) {
		r.Fatalf("the upstream never came to %q %d times", event, times)
	}
}

// until polls for a state that no event announces.
func (r rig) until(what string, reached func() bool) {
	r.Helper()
	for !reached() {
		if !chans.Sleep(r.ctx, 20*time.Millisecond) {
			r.Fatalf("waited in vain for %s", what)
		}
	}
}

// awaitIn waits for a log to match, and returns the match and its groups.
func (r rig) awaitIn(l *testlog.Buffer, pattern string) []string {
	r.Helper()
	for {
		if found := regexp.MustCompile(pattern).FindStringSubmatch(l.String()); found != nil {
			return found
		}
		if !chans.Sleep(r.ctx, 5*time.Millisecond) {
			r.Fatalf("never saw %q in:\n%s", pattern, l)
		}
	}
}

type process struct {
	*exec.Cmd
	stdin  io.WriteCloser
	stdout io.ReadCloser
	stderr *testlog.Buffer
}

func (r rig) start(args ...string) *process {
	r.Helper()
	p := &process{Cmd: exec.CommandContext(r.ctx, command(r.T), append([]string{"proxy"}, args...)...), stderr: new(testlog.Buffer)}
	p.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MCPTASKS_") })
	p.Env, p.Dir = slices.Concat(p.Env, []string{"XDG_DATA_HOME=" + r.home}, r.env), r.dir
	p.Stderr, p.WaitDelay = p.stderr, time.Second
	var err error
	p.stdin, err = p.StdinPipe()
	must.Succeed(r, err)
	p.stdout, err = p.StdoutPipe()
	must.Succeed(r, err)
	must.Succeed(r, p.Start())
	r.Cleanup(func() {
		if p.kill(); r.Failed() {
			r.Logf("the proxy's standard error:\n%s", p.stderr)
		}
	})
	return p
}

func (p *process) transport() mcp.Transport {
	return &mcp.IOTransport{Reader: p.stdout, Writer: p.stdin}
}

func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

// listen starts a proxy on HTTP, and returns its URL.
func (r rig) listen(args ...string) (*process, string) {
	r.Helper()
	p := r.start(append([]string{"--listen=127.0.0.1:0"}, args...)...)
	return p, r.awaitIn(p.stderr, `Serving MCP at (\S+)\n`)[1]
}

// A host is a client of the SDK, which has no tasks, unless it was connected through taskclient.
type host struct {
	rig
	*mcp.ClientSession
	client *mcp.Client
	heard  *testlog.Buffer // notifications and questions
	proxy  *process
}

func (r rig) newHost(name string) *host {
	h := &host{rig: r, heard: new(testlog.Buffer)}
	hear := func(format string, args ...any) { fmt.Fprintf(h.heard, format+"\n", args...) }
	h.client = mcp.NewClient(&mcp.Implementation{Name: "host-of-" + name, Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			hear("asked %s", req.Params.Message)
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": name}}, nil
		},
		CreateMessageHandler: func(context.Context, *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
			return nil, &jsonrpc.Error{Code: -1, Message: "the user said no"}
		},
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			hear("progress %v: %v of %v, %s", req.Params.ProgressToken, req.Params.Progress, req.Params.Total, req.Params.Message)
		},
		LoggingMessageHandler:      func(_ context.Context, req *mcp.LoggingMessageRequest) { hear("log %v", req.Params.Data) },
		ToolListChangedHandler:     func(context.Context, *mcp.ToolListChangedRequest) { hear("tools changed") },
		PromptListChangedHandler:   func(context.Context, *mcp.PromptListChangedRequest) { hear("prompts changed") },
		ResourceListChangedHandler: func(context.Context, *mcp.ResourceListChangedRequest) { hear("resources changed") },
		ResourceUpdatedHandler: func(_ context.Context, req *mcp.ResourceUpdatedNotificationRequest) {
			hear("updated %s", req.Params.URI)
		},
	})
	h.client.AddRoots(&mcp.Root{URI: "file:///" + name})
	return h
}

func (h *host) connect(t mcp.Transport, version string) (err error) {
	if h.ClientSession, err = h.client.Connect(h.ctx, t, &mcp.ClientSessionOptions{ProtocolVersion: version}); err == nil {
		h.Cleanup(func() { _ = h.Close() })
	}
	return err
}

// stdio starts a proxy as a host would. The SDK ends a session at anything on standard output that is not MCP.
func (r rig) stdio(version string, args ...string) *host {
	r.Helper()
	h := r.newHost("ada")
	h.proxy = r.start(args...)
	must.Succeed(r, h.connect(h.proxy.transport(), version))
	return h
}

// withTasks is stdio for a host that has the tasks of that version.
func (r rig) withTasks(version string, args ...string) (*host, *taskclient.Session) {
	r.Helper()
	h := r.newHost("ada")
	h.proxy = r.start(args...)
	session, err := taskclient.Connect(r.ctx, h.client, h.proxy.transport(), &taskclient.Options{Protocol: version})
	must.Succeed(r, err)
	r.Cleanup(func() { _ = session.Close() })
	h.ClientSession = session.ClientSession
	return h, session
}

// quit closes the proxy's input, as a host does, and waits for it to exit.
func (h *host) quit() {
	h.Helper()
	must.Succeed(h, h.proxy.stdin.Close())
	must.Succeed(h, h.proxy.Wait())
}

// ownTransport is not the default one, whose connections every httptest.Server closes as it ends.
// That can fail a request of another test.
var ownTransport = new(http.Transport)

type bearer string

func (b bearer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req = req.Clone(req.Context()); b != "" {
		req.Header.Set("Authorization", "Bearer "+string(b))
	}
	return ownTransport.RoundTrip(req)
}

func overHTTP(url, token string) mcp.Transport {
	return &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: bearer(token)}, MaxRetries: -1}
}

func (r rig) http(version, url, name, token string) *host {
	r.Helper()
	h := r.newHost(name)
	must.Succeed(r, h.connect(overHTTP(url, token), version))
	return h
}

// try returns the text of a result or an error.
func (h *host) try(tool string, arguments any) string {
	res, err := h.CallTool(h.ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return "Failed: " + err.Error()
	}
	return agenttools.Text(res)
}

var handleIn = regexp.MustCompile(`still running.* handle is (\w+)`)

type handle struct {
	Handle string `json:"handle"`
}

// begin calls a tool that does not end yet.
func (h *host) begin(tool, name string) handle {
	h.Helper()
	reply := h.try(tool, job{name})
	found := handleIn.FindStringSubmatch(reply)
	if found == nil {
		h.Fatalf("%s gave no handle, but %q", tool, reply)
	}
	return handle{found[1]}
}

// call calls a tool, and waits for its end as a model would.
func (h *host) call(tool string, arguments any) string {
	reply := h.try(tool, arguments)
	for found := handleIn.FindStringSubmatch(reply); found != nil; found = handleIn.FindStringSubmatch(reply) {
		reply = h.try("wait_for_task", handle{found[1]})
	}
	return reply
}

func (h *host) expect(tool string, arguments any, want string) {
	h.Helper()
	if got := h.call(tool, arguments); !strings.Contains(got, want) {
		h.Errorf("%s gave %q, want %q in it", tool, got, want)
	}
}

func (h *host) childPID() int {
	h.Helper()
	pid, err := strconv.Atoi(h.call("pid", nil))
	must.Succeed(h, err)
	return pid
}

func (h *host) hears(pattern string) {
	h.Helper()
	h.awaitIn(h.heard, pattern)
}

func (h *host) toolNames() (names []string) {
	h.Helper()
	for tool, err := range h.Tools(h.ctx, nil) {
		must.Succeed(h, err)
		names = append(names, tool.Name)
	}
	return names
}

// eachCase runs test in parallel for each name, which is most often a protocol version.
func eachCase(t *testing.T, names []string, test func(r rig, name string)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(newRig(t), name) })
	}
}

var allVersions = []string{older, legacy, stateless}
