package einotools_test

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
	"time"

	"github.com/cloudwego/eino-ext/components/model/openai"
	"github.com/cloudwego/eino/compose"
	"github.com/cloudwego/eino/schema"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/einotools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskclient"
)

const done = `{"choices":[{"message":{"role":"assistant","content":"Done."}}]}`

func calling(names ...string) string {
	var calls []string
	for _, name := range names {
		calls = append(calls, fmt.Sprintf(`{"id":%q,"type":"function","function":{"name":%[1]q,"arguments":"{}"}}`, name))
	}
	return `{"choices":[{"message":{"role":"assistant","tool_calls":[` + strings.Join(calls, ",") + `]}}]}`
}

// fileStore keeps checkpoints in a directory.
type fileStore string

func (s fileStore) Get(_ context.Context, id string) ([]byte, bool, error) {
	data, err := os.ReadFile(filepath.Join(string(s), id))
	if errors.Is(err, os.ErrNotExist) {
		return nil, false, nil
	}
	return data, err == nil, err
}

func (s fileStore) Set(_ context.Context, id string, data []byte) error {
	return os.WriteFile(filepath.Join(string(s), id), data, 0o600)
}

// A run is one pass through a graph of model, tools and model.
type run struct {
	Server, Model, Store string
	Options              einotools.Options
	onProgress           func(context.Context, *agenttools.Tool, *taskclient.Task)
	onOutput             func(context.Context, *agenttools.Tool, taskclient.Handle, []string)
}

func (r run) invoke(ctx context.Context, t *testing.T) (*schema.Message, error) {
	c := agenttools.New("ci", &agenttools.HTTP{URL: r.Server}, &agenttools.Options{Client: fixture.Person(), OnProgress: r.onProgress, OnOutput: r.onOutput})
	defer c.Close()
	listed, err := c.Tools(ctx)
	must.Succeed(t, err)
	tools := einotools.Tools(listed, &r.Options)
	var infos []*schema.ToolInfo
	for _, tool := range tools {
		info, err := tool.Info(ctx)
		must.Succeed(t, err)
		infos = append(infos, info)
	}
	model, err := openai.NewChatModel(ctx, &openai.ChatModelConfig{BaseURL: r.Model, APIKey: "test", Model: "m"})
	must.Succeed(t, err)
	must.Succeed(t, model.BindTools(infos))
	node, err := compose.NewToolNode(ctx, &compose.ToolsNodeConfig{Tools: tools})
	must.Succeed(t, err)
	graph, err := compose.NewChain[[]*schema.Message, *schema.Message]().
		AppendChatModel(model).AppendToolsNode(node).AppendChatModel(model).
		Compile(ctx, compose.WithCheckPointStore(fileStore(r.Store)))
	must.Succeed(t, err)
	return graph.Invoke(ctx, []*schema.Message{schema.UserMessage("Go.")}, compose.WithCheckPointID("run"))
}

func TestGraph(t *testing.T) {
	t.Parallel()
	for _, patience := range []time.Duration{0, time.Minute} {
		model := fixture.NewModel(t, calling("chart_draw", "deploy", "broken"), done)
		r := run{Server: fixture.NewServer(t).URL, Model: model.URL, Store: t.TempDir(), Options: einotools.Options{InterruptAfter: patience}}
		if _, err := r.invoke(t.Context(), t); err != nil {
			t.Fatal(err)
		}
		model.Expect(t, 0, `tools.#(function.name=="chart_draw").function.parameters`, fixture.ChartSchema)
		model.Expect(t, 1, "messages.#.content", `["drawn\n[image/png, 33 bytes]\n{\"id\":9007199254740995}", "deployed to eu", "Error: no such branch"]`)
	}
}

func TestImages(t *testing.T) {
	t.Parallel()
	c := agenttools.New("ci", &agenttools.HTTP{URL: fixture.NewServer(t).URL}, nil)
	defer c.Close()
	tools, err := c.Tools(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	node, err := compose.NewToolNode(t.Context(), &compose.ToolsNodeConfig{Tools: einotools.Tools(tools, &einotools.Options{Images: true})})
	if err != nil {
		t.Fatal(err)
	}
	results, err := node.Invoke(t.Context(), schema.AssistantMessage("", []schema.ToolCall{{ID: "1", Function: schema.FunctionCall{Name: "chart_draw"}}}))
	if err != nil {
		t.Fatal(err)
	}
	parts, err := json.Marshal(results[0].UserInputMultiContent)
	if err != nil {
		t.Fatal(err)
	}
	fixture.SameJSON(t, string(parts), `[
		{"type":"text","text":"drawn"},
		{"type":"image_url","image":{"base64data":"`+fixture.PictureBase64+`","mime_type":"image/png"}},
		{"type":"text","text":"{\"id\":9007199254740995}"}]`)
}

func TestCancelledRunCancelsItsTask(t *testing.T) {
	t.Parallel()
	server := fixture.NewServer(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := run{Server: server.URL, Model: fixture.NewModel(t, calling("slow")).URL, Store: t.TempDir(), Options: einotools.Options{InterruptAfter: time.Minute}}
	r.onProgress = func(context.Context, *agenttools.Tool, *taskclient.Task) {
		if ctx.Err() == nil {
			<-server.Started
			cancel()
		}
	}
	if _, err := r.invoke(ctx, t); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	select {
	case <-server.Stopped:
	case <-time.After(time.Minute):
		t.Error("the task is still running")
	}
}

func TestInterruptResumesInAnotherProcess(t *testing.T) {
	t.Parallel()
	const variable = "EINOTOOLS_RESUME"
	if saved := os.Getenv(variable); saved != "" {
		var r run
		if err := json.Unmarshal([]byte(saved), &r); err != nil {
			t.Fatal(err)
		}
		if answer, err := r.invoke(t.Context(), t); err != nil || answer.Content != "Done." {
			t.Fatalf("got %v, %v", answer, err)
		}
		return
	}

	server, model := fixture.NewServer(t), fixture.NewModel(t, calling("slow"), done)
	r := run{Server: server.URL, Model: model.URL, Store: t.TempDir(), Options: einotools.Options{InterruptAfter: time.Millisecond}}
	for range 2 { // resuming too soon interrupts again
		_, err := r.invoke(t.Context(), t)
		info, ok := compose.ExtractInterruptInfo(err)
		if !ok {
			t.Fatalf("got %v, want an interrupt", err)
		}
		if pending := info.InterruptContexts[0].Info.(*einotools.Pending); pending.Tool != "slow" || pending.TaskID == "" {
			t.Errorf("the interrupt has %+v", pending)
		}
	}

	close(server.Finish)
	r.Options.InterruptAfter = time.Minute
	saved, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+string(saved))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	model.Expect(t, 1, "messages.#.content", `["finished"]`)
	if runs := server.Runs.Load(); runs != 1 {
		t.Errorf("the tool ran %d times", runs)
	}
}

func TestResumingRepeatsNoOutput(t *testing.T) {
	t.Parallel()
	server, model := fixture.NewServer(t), fixture.NewModel(t, calling("slow"), done)
	server.Verbose.Store(true)
	var lines []string
	r := run{Server: server.URL, Model: model.URL, Store: t.TempDir()}
	r.onOutput = func(_ context.Context, _ *agenttools.Tool, _ taskclient.Handle, more []string) {
		lines = append(lines, more...)
	}
	for r.Options.InterruptAfter = 100 * time.Millisecond; len(lines) == 0; r.Options.InterruptAfter *= 2 {
		_, err := r.invoke(t.Context(), t)
		if _, interrupted := compose.ExtractInterruptInfo(err); !interrupted || r.Options.InterruptAfter > time.Minute {
			t.Fatalf("got %v and the lines %q, want an interrupt after the first line", err, lines)
		}
	}

	close(server.Finish)
	r.Options.InterruptAfter = time.Minute
	if _, err := r.invoke(t.Context(), t); err != nil {
		t.Fatal(err)
	}
	if want := []string{"started"}; !slices.Equal(lines, want) {
		t.Errorf("the lines are %q, want %q", lines, want)
	}
}

func TestEmptySchemasStayObjects(t *testing.T) {
	t.Parallel()
	const want = `{"type":"object","properties":{
		"any":{},
		"list":{"items":{},"prefixItems":[{}],"contains":{}},
		"map":{"additionalProperties":{},"patternProperties":{"^x":{}},"dependentSchemas":{"x":{}},"propertyNames":{}},
		"logic":{"allOf":[{}],"anyOf":[{}],"oneOf":[{}],"not":{},"if":{},"then":{},"else":{}}},
		"$defs":{"any":{}}}`
	tool := new(agenttools.Tool)
	must.Succeed(t, json.Unmarshal([]byte(want), &tool.Schema))
	info, err := einotools.Tools(agenttools.Tools{tool}, nil)[0].Info(t.Context())
	must.Succeed(t, err)
	params, err := info.ToJSONSchema()
	must.Succeed(t, err)
	got, err := json.Marshal(params)
	must.Succeed(t, err)
	fixture.SameJSON(t, string(got), want)
}

func TestNodeCallsInParallelAndRepliesInOrder(t *testing.T) {
	t.Parallel()
	node, err := compose.NewToolNode(t.Context(), &compose.ToolsNodeConfig{Tools: einotools.Tools(fixture.Overlapping(t), nil)})
	if err != nil {
		t.Fatal(err)
	}
	replies, err := node.Invoke(t.Context(), schema.AssistantMessage("", []schema.ToolCall{
		{ID: "1", Function: schema.FunctionCall{Name: "first"}}, {ID: "2", Function: schema.FunctionCall{Name: "second"}},
	}))
	if err != nil || len(replies) != 2 || replies[0].Content != "first" || replies[1].Content != "second" {
		t.Errorf("got %v, %v", replies, err)
	}
}
