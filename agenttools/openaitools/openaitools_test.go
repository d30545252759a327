package openaitools_test

import (
	"errors"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
	"github.com/mcptasks/mcptasks/agenttools/openaitools"
)

func setUp(t *testing.T, replies ...string) (agenttools.Tools, *fixture.Model, openai.Client) {
	t.Parallel()
	model := fixture.NewModel(t, replies...)
	c := agenttools.New("ci", &agenttools.HTTP{URL: fixture.NewServer(t).URL}, &agenttools.Options{
		Client: fixture.Person(), Approval: agenttools.Approval{Tools: []string{"slow"}},
	})
	t.Cleanup(func() { c.Close() })
	tools, err := c.Tools(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return tools, model, openai.NewClient(option.WithBaseURL(model.URL), option.WithAPIKey("test"), option.WithMaxRetries(0))
}

const unavailable = `"Error: The call did not finish, for a reason outside the tool. It may have run in part."`

func TestChat(t *testing.T) {
	tools, model, client := setUp(t, `{"choices":[{"message":{"role":"assistant","tool_calls":[
		{"id":"1","type":"function","function":{"name":"chart_draw","arguments":"{\"series\":[]}"}},
		{"id":"2","type":"function","function":{"name":"slow","arguments":"{}"}},
		{"id":"3","type":"function","function":{"name":"deploy","arguments":""}},
		{"id":"4","type":"function","function":{"name":"broken","arguments":"{}"}}]}}]}`,
		`{"choices":[{"message":{"role":"assistant","content":"Done."}}]}`)
	params := openai.ChatCompletionNewParams{Model: "m", Tools: openaitools.ChatTools(tools), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Go.")}}
	for _, wantErr := range []error{agenttools.ErrNotApproved, nil} {
		completion, err := client.Chat.Completions.New(t.Context(), params)
		if err != nil {
			t.Fatal(err)
		}
		reply := completion.Choices[0].Message
		results, err := openaitools.CallChat(t.Context(), tools, reply.ToolCalls)
		if !errors.Is(err, wantErr) {
			t.Errorf("got %v, want %v", err, wantErr)
		}
		params.Messages = append(append(params.Messages, reply.ToParam()), results...)
	}
	model.Expect(t, 0, `tools.#(function.name=="chart_draw")`,
		`{"type":"function","function":{"name":"chart_draw","description":"Draws.","strict":false,"parameters":`+fixture.ChartSchema+`}}`)
	model.Expect(t, 1, "[messages.2,messages.3,messages.4,messages.5,messages.6,messages.7]", `[
		{"role":"tool","tool_call_id":"1","content":"drawn\n[image/png, 3 bytes]\n{\"id\":9007199254740995}"},
		{"role":"tool","tool_call_id":"2","content":`+unavailable+`},
		{"role":"tool","tool_call_id":"3","content":"deployed to eu"},
		{"role":"tool","tool_call_id":"4","content":"Error: no such branch"},
		{"role":"user","content":[
			{"type":"text","text":"An image from tool call 1, not from the user:"},
			{"type":"image_url","image_url":{"url":"data:image/png;base64,cG5n"}}]}]`)
}

func TestResponses(t *testing.T) {
	tools, model, client := setUp(t, `{"id":"r1","output":[
		{"type":"reasoning","id":"r","summary":[]},
		{"type":"function_call","call_id":"1","name":"chart_draw","arguments":"{\"series\":[]}"},
		{"type":"function_call","call_id":"2","name":"slow","arguments":"{}"},
		{"type":"function_call","call_id":"3","name":"deploy","arguments":"{}"},
		{"type":"function_call","call_id":"4","name":"broken","arguments":"{}"}]}`,
		`{"id":"r2","output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Done."}]}]}`)
	params := responses.ResponseNewParams{Model: "m", Tools: openaitools.ResponseTools(tools)}
	params.Input.OfString = openai.String("Go.")
	for _, wantErr := range []error{agenttools.ErrNotApproved, nil} {
		response, err := client.Responses.New(t.Context(), params)
		if err != nil {
			t.Fatal(err)
		}
		input, err := openaitools.CallResponse(t.Context(), tools, response.Output)
		if !errors.Is(err, wantErr) {
			t.Errorf("got %v, want %v", err, wantErr)
		}
		params.PreviousResponseID, params.Input = openai.String(response.ID), responses.ResponseNewParamsInputUnion{OfInputItemList: input}
	}
	if n := len(params.Input.OfInputItemList); n != 0 {
		t.Errorf("the final answer gave %d more inputs", n)
	}
	model.Expect(t, 0, `tools.#(name=="chart_draw")`,
		`{"type":"function","name":"chart_draw","description":"Draws.","strict":false,"parameters":`+fixture.ChartSchema+`}`)
	model.Expect(t, 1, "input", `[
		{"type":"function_call_output","call_id":"1","output":[
			{"type":"input_text","text":"drawn"},
			{"type":"input_image","image_url":"data:image/png;base64,cG5n"},
			{"type":"input_text","text":"{\"id\":9007199254740995}"}]},
		{"type":"function_call_output","call_id":"2","output":`+unavailable+`},
		{"type":"function_call_output","call_id":"3","output":"deployed to eu"},
		{"type":"function_call_output","call_id":"4","output":"Error: no such branch"}]`)
}
