package proxy_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

func (r rig) uri(path string) string { return "test://" + filepath.Base(string(r.folder)) + path }

func TestQuickCallsPassThroughAndWriteNothing(t *testing.T) {
	eachCase(t, allVersions, func(r rig, version string) {
		h := r.stdio(version, r.child(never)...)
		if got := h.InitializeResult(); got.Instructions != "Be brief." || got.ServerInfo.Name != "upstream" || got.Capabilities.Completions == nil {
			r.Errorf("the handshake gave %+v", got)
		}
		const arguments = `{"z":9007199254740993,"a":"é"}`
		res, err := h.CallTool(r.ctx, &mcp.CallToolParams{Name: "echo", Arguments: json.RawMessage(arguments), Meta: mcp.Meta{"example.com/given": "this"}})
		must.Succeed(r, err)
		if z := res.StructuredContent.(map[string]any)["z"]; fmt.Sprint(z) != "9007199254740993" || res.Meta["example.com/echo"] != "this" || res.Content[0].(*mcp.TextContent).Text != arguments {
			r.Errorf("echo gave %v and %v", res.StructuredContent, res.Meta)
		}
		_, err = h.CallTool(r.ctx, &mcp.CallToolParams{Name: "refuse"})
		got, _ := errors.AsType[*jsonrpc.Error](err)
		if diff := cmp.Diff(&jsonrpc.Error{Code: 4001, Message: "not today", Data: json.RawMessage(`{"try":"tomorrow"}`)}, got); diff != "" {
			r.Errorf("the error (-want +got):\n%s", diff)
		}
		h.expect("missing", nil, `unknown tool "missing"`)
		h.expect("surroundings", nil, "host-of-ada")
		h.expect("upstream_cancel_task", nil, "the upstream's")
		if version != stateless {
			h.expect("ask", nil, "hello ada")
			h.expect("roots", nil, "1 roots, the first file:///ada")
			h.expect("sample", nil, "the user said no")
			h.client.AddRoots(&mcp.Root{URI: "file:///more"})
			r.sees("roots changed", 1)
		}
		h.expect("list_task_handles", nil, "no long calls")
		if h.heard.Has("changed") {
			r.Errorf("nothing has changed, and the host heard:\n%s", h.heard)
		}
	})
}

func TestToolsAreListedAsTheUpstreamWroteThem(t *testing.T) {
	eachCase(t, []string{legacy, stateless}, func(r rig, version string) {
		h, session := r.withTasks(version, r.child()...)
		page, err := session.ListToolsRaw(r.ctx, nil)
		must.Succeed(r, err)
		echo := page.Tools[slices.IndexFunc(page.Tools, func(tool *mcp.Tool) bool { return tool.Name == "echo" })]
		if got := string(echo.InputSchema.(json.RawMessage)); got != exactSchema {
			r.Errorf("the schema is %s", got)
		}
		want := strings.Fields("ask upstream_cancel_task change crash echo log pid read refuse roots safe sample surroundings write")
		if version == legacy { // on which only a call shows whether its host has tasks
			want = append(want, "cancel_task", "list_task_handles", "wait_for_task")
		}
		if diff := cmp.Diff(want, h.toolNames()); diff != "" {
			r.Errorf("the tools (-want +got):\n%s", diff)
		}
	})
}

// The upstream has one protocol version, and the host the same or another.
func TestResourcesPromptsAndNotificationsPassBetweenVersions(t *testing.T) {
	eachCase(t, []string{legacy + " " + legacy, legacy + " " + stateless, stateless + " " + legacy, stateless + " " + stateless}, func(r rig, versions string) {
		version, upstream, _ := strings.Cut(versions, " ")
		h := r.stdio(version, append(r.child(never), upstream)...)

		read, err := h.ReadResource(r.ctx, &mcp.ReadResourceParams{URI: r.uri("/items/7")})
		must.Succeed(r, err)
		completed, err := h.Complete(r.ctx, &mcp.CompleteParams{Ref: &mcp.CompleteReference{Type: "ref/prompt", Name: "greet"}, Argument: mcp.CompleteParamsArgument{Name: "a"}})
		must.Succeed(r, err)
		if read.Contents[0].Text != "from "+r.uri("") || completed.Completion.Values[0] != "greet" {
			r.Errorf("got %v and %v", read.Contents[0], completed.Completion)
		}
		h.expect("ask", nil, "hello ada")
		if prompt, err := h.GetPrompt(r.ctx, &mcp.GetPromptParams{Name: "greet"}); version == stateless && upstream == legacy {
			must.FailWith(r, err, "no host that can answer")
		} else if err != nil || prompt.Description != "greet ada" {
			r.Errorf("the prompt is %v, %v", prompt, err)
		}

		logging := &mcp.CallToolParams{Name: "log", Arguments: job{"log"}}
		if version == stateless {
			logging.Meta = mcp.Meta{mcp.MetaKeyLogLevel: "warning"}
		} else {
			must.Succeed(r, h.SetLoggingLevel(r.ctx, &mcp.SetLoggingLevelParams{Level: "warning"}))
		}
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		go h.CallTool(ctx, logging) //nolint:errcheck // it is cancelled
		if h.hears("log at error"); h.heard.Has("debug") {
			r.Errorf("the host heard:\n%s", h.heard)
		}

		go h.CallTool(ctx, &mcp.CallToolParams{Name: "write", Arguments: job{"a"}, Meta: mcp.Meta{"progressToken": "mine"}}) //nolint:errcheck // it is cancelled
		h.hears("progress mine: 1 of 2, halfway")
		cancel()
		r.sees("stop a", 1)

		must.Succeed(r, h.Subscribe(r.ctx, &mcp.SubscribeParams{URI: r.uri("/doc")}))
		r.sees("subscribe "+r.uri("/doc"), 1)
		r.until("an update of the resource", func() bool { // on 2026-07-28 Subscribe does not wait
			h.expect("change", nil, "changed")
			return h.heard.Has("updated " + r.uri("/doc"))
		})
		for _, list := range []string{"tools", "prompts", "resources"} {
			h.hears(list + " changed")
		}
		h.expect("added", nil, "new")
		must.Succeed(r, h.Unsubscribe(r.ctx, &mcp.UnsubscribeParams{URI: r.uri("/doc")}))
		r.sees("drop "+r.uri("/doc"), 1)
	})
}

func TestALoneUpstreamsPagesPassThrough(t *testing.T) {
	r := newRig(t)
	server := newUpstream(r.folder) // whose pages hold three
	for _, name := range []string{"x", "y", "z"} {
		server.AddPrompt(&mcp.Prompt{Name: name}, nil)
	}
	h := r.stdio(legacy, clientrig.Serve(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)))
	first, err := h.ListPrompts(r.ctx, nil)
	must.Succeed(t, err)
	second, err := h.ListPrompts(r.ctx, &mcp.ListPromptsParams{Cursor: first.NextCursor})
	if must.Succeed(t, err); len(first.Prompts) != 3 || len(second.Prompts) != 1 || second.Prompts[0].Name != "z" {
		t.Errorf("the pages are %v and %v", first.Prompts, second.Prompts)
	}
}

func TestAnUpstreamMayAskBeforeTheHostIsReady(t *testing.T) {
	r := newRig(t)
	r.stdio(legacy, r.child()...)
	r.sees("began with file:///ada", 1)
	_, url := r.listen(r.child()...)
	h := r.http(legacy, url, "bo", "")
	h.expect("roots", nil, "file:///bo")
	r.sees("began with file:///bo", 1)
}

func TestAHostThatCanDoMoreGetsANewChild(t *testing.T) {
	r := newRig(t)
	_, url := r.listen(r.child(never)...)
	unaskable := r.newHost("ada")
	unaskable.client = mcp.NewClient(&mcp.Implementation{Name: "unaskable"}, &mcp.ClientOptions{Capabilities: new(mcp.ClientCapabilities)})
	must.Succeed(t, unaskable.connect(overHTTP(url, ""), legacy))
	unaskable.expect("ask", nil, "does not support elicitation")
	r.http(legacy, url, "ada", "").expect("ask", nil, "hello ada")
}

func TestServersOfAConfiguration(t *testing.T) {
	r := newRig(t)
	other := r
	other.folder = folder(t.TempDir())
	config := filepath.Join(t.TempDir(), "mcp"+string(filepath.ListSeparator)+"1.json")
	type entry = map[string]any
	encoded, err := json.Marshal(entry{"mcpServers": entry{
		"git":    entry{"command": self(), "args": []any{asUpstream, r.folder}, "disabledTools": []string{"crash"}},
		"git_ci": entry{"command": self(), "args": []any{asUpstream, other.folder}, "env": entry{"GIVEN": "yes"}},
		"broken": entry{"command": filepath.Join(r.home, "missing")},
		"itself": entry{"command": command(t), "args": []string{"proxy", "--config", config}},
	}})
	must.Succeed(t, errors.Join(err, os.WriteFile(config, encoded, 0o600)))
	h := r.stdio(legacy, soon, "--config", config)

	if names := h.toolNames(); !slices.Contains(names, "git_cancel_task") || !slices.Contains(names, "git-ci_crash") || slices.Contains(names, "git_crash") || len(names) != 13+14+3 {
		t.Errorf("the tools are %q", names)
	}
	if got := h.InitializeResult().Instructions; !strings.Contains(got, "git-ci_:\n\nBe brief.") {
		t.Errorf("the instructions are %q", got)
	}
	h.expect("git_crash", nil, "unknown tool")
	h.expect("git-ci_surroundings", nil, "GIVEN=yes")
	h.expect("broken_tool", nil, "not available")
	r.awaitIn(h.proxy.stderr, "is the proxy that fronts it")
	long := h.begin("git-ci_write", "a")
	other.release("a")
	h.expect("wait_for_task", long, "did a")

	for _, uri := range []string{other.uri("/doc"), other.uri("/items/1")} {
		read, err := h.ReadResource(r.ctx, &mcp.ReadResourceParams{URI: uri})
		if must.Succeed(t, err); read.Contents[0].Text != "from "+other.uri("") {
			t.Errorf("%s is %q", uri, read.Contents[0].Text)
		}
	}
	if n := r.count("resources/read"); n != 0 {
		t.Errorf("the server that lists neither was asked %d times", n)
	}
	prompts, err := h.ListPrompts(r.ctx, nil)
	must.Succeed(t, err)
	resources, err := h.ListResources(r.ctx, nil)
	must.Succeed(t, err)
	templates, err := h.ListResourceTemplates(r.ctx, nil)
	if must.Succeed(t, err); len(templates.ResourceTemplates) != 2 {
		t.Errorf("the templates are %v", templates.ResourceTemplates)
	}
	prompt, err := h.GetPrompt(r.ctx, &mcp.GetPromptParams{Name: prompts.Prompts[1].Name})
	if must.Succeed(t, err); prompts.Prompts[1].Name != "git-ci_greet" || prompt.Description != "greet ada" || len(resources.Resources) != 2 {
		t.Errorf("got %v, %v and %v", prompts.Prompts, prompt, resources.Resources)
	}
}
