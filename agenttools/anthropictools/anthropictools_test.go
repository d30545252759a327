package anthropictools_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	bridge "github.com/anthropics/anthropic-sdk-go/v2/mcp"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/anthropictools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
	"github.com/mcptasks/mcptasks/taskclient"
)

// converse runs the SDK's runner against a model that calls the named tools and then stops.
func converse(t *testing.T, tools []anthropic.BetaTool, names ...string) *fixture.Model {
	var uses []string
	for _, name := range names {
		uses = append(uses, fmt.Sprintf(`{"type":"tool_use","id":%q,"name":%[1]q,"input":{}}`, name))
	}
	model := fixture.NewModel(t,
		`{"id":"m1","type":"message","role":"assistant","stop_reason":"tool_use","content":[`+strings.Join(uses, ",")+`]}`,
		`{"id":"m2","type":"message","role":"assistant","stop_reason":"end_turn","content":[{"type":"text","text":"Done."}]}`)
	client := anthropic.NewClient(option.WithBaseURL(model.URL), option.WithAPIKey("test"), option.WithMaxRetries(0))
	runner := client.Beta.Messages.NewToolRunner(tools, anthropic.BetaToolRunnerParams{BetaMessageNewParams: anthropic.BetaMessageNewParams{
		Model: "m", MaxTokens: 100, Messages: []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock("Go."))},
	}})
	if _, err := runner.RunToCompletion(t.Context()); err != nil {
		t.Fatal(err)
	}
	return model
}

const lastResults = "messages.@reverse.0.content.#.{tool_use_id,is_error,content}"

func TestRunner(t *testing.T) {
	t.Parallel()
	c := agenttools.New("ci", &agenttools.HTTP{URL: fixture.NewServer(t).URL}, &agenttools.Options{
		Client: fixture.Person(), Approval: agenttools.Approval{Tools: []string{"slow"}},
	})
	defer c.Close()
	tools, err := c.Tools(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var reported error
	opts := &anthropictools.Options{OnError: func(_ context.Context, _ *agenttools.Tool, err error) { reported = err }}
	model := converse(t, anthropictools.Tools(tools, opts), "chart_draw", "deploy", "broken", "slow")

	model.Expect(t, 0, `tools.#(name=="chart_draw").input_schema`, fixture.ChartSchema)
	model.Expect(t, 1, lastResults, `[
		{"tool_use_id":"chart_draw","content":[
			{"type":"text","text":"drawn"},
			{"type":"image","source":{"type":"base64","media_type":"image/png","data":"`+fixture.PictureBase64+`"}},
			{"type":"text","text":"{\"id\":9007199254740995}"}]},
		{"tool_use_id":"deploy","content":[{"type":"text","text":"deployed to eu"}]},
		{"tool_use_id":"broken","is_error":true,"content":[{"type":"text","text":"Error: no such branch"}]},
		{"tool_use_id":"slow","is_error":true,"content":[{"type":"text","text":"Error: The call did not finish, for a reason outside the tool. It may have run in part."}]}]`)
	if !errors.Is(reported, agenttools.ErrNotApproved) {
		t.Errorf("OnError got %v, want ErrNotApproved", reported)
	}
}

// This uses taskclient alone, and neither agenttools nor this adapter.
func TestTheSDKsOwnBridgeGetsTasks(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2026-07-28", "2025-11-25"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			var last taskclient.Task
			client := mcp.NewClient(&mcp.Implementation{Name: "host"}, fixture.Person())
			session, err := taskclient.Connect(t.Context(), client, &mcp.StreamableClientTransport{Endpoint: fixture.NewServer(t).URL}, &taskclient.Options{
				Session: &mcp.ClientSessionOptions{ProtocolVersion: version},
				Call:    taskclient.CallOptions{OnProgress: func(task *taskclient.Task) { last = *task }},
			})
			if err != nil {
				t.Fatal(err)
			}
			defer session.Close()
			listed, err := session.ListTools(t.Context(), nil)
			if err != nil {
				t.Fatal(err)
			}
			tools, err := bridge.NewBetaTools(listed.Tools, session.ClientSession)
			if err != nil {
				t.Fatal(err)
			}
			converse(t, tools, "deploy").Expect(t, 1, lastResults, `[{"tool_use_id":"deploy","content":[{"type":"text","text":"deployed to eu"}]}]`)
			if last.Handle.TaskID == "" || last.Status != taskclient.Completed {
				t.Errorf("the call did not run as a task: %+v", last)
			}
		})
	}
}

func TestRunnerCallsInParallelAndRepliesInOrder(t *testing.T) {
	t.Parallel()
	converse(t, anthropictools.Tools(fixture.Overlapping(t), nil), "first", "second").Expect(t, 1, lastResults, `[
		{"tool_use_id":"first","content":[{"type":"text","text":"first"}]},
		{"tool_use_id":"second","content":[{"type":"text","text":"second"}]}]`)
}
