// Package openaitools fits [agenttools.Tools] to the OpenAI SDK, for the Chat
// Completions and Responses APIs.
//
// Calls run one after another, in the model's order, so that a person is asked
// one thing at a time. Every call gets a reply, as both APIs require. After an
// error, which is one for the program as [agenttools.Tool.Call] defines it, the
// replies are still valid, and you may go on or stop.
package openaitools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/shared"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/content"
)

// ChatTools returns the Tools of a chat completion request.
func ChatTools(tools agenttools.Tools) []openai.ChatCompletionToolUnionParam {
	var params []openai.ChatCompletionToolUnionParam
	for _, t := range tools {
		params = append(params, openai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{
			Name: t.Name, Description: openai.String(t.Description), Parameters: t.Schema,
			Strict: openai.Bool(false), // strict mode refuses optional properties
		}))
	}
	return params
}

// CallChat runs the function calls of an assistant's message, and returns the
// messages to append after it. A tool message holds only text, so any images
// follow in one user message.
func CallChat(ctx context.Context, tools agenttools.Tools, calls []openai.ChatCompletionMessageToolCallUnion) ([]openai.ChatCompletionMessageParamUnion, error) {
	var (
		messages []openai.ChatCompletionMessageParamUnion
		images   []openai.ChatCompletionContentPartUnionParam
		errs     []error
	)
	for _, call := range calls {
		if call.Type == "custom" { // the program's own
			continue
		}
		parts, err := run(ctx, tools, call.Function.Name, call.Function.Arguments)
		errs = append(errs, err)
		messages = append(messages, openai.ToolMessage(content.Join(parts), call.ID))
		for _, p := range parts {
			if p.Image != nil {
				images = append(images,
					openai.TextContentPart(fmt.Sprintf("An image from tool call %s, not from the user:", call.ID)),
					openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: p.DataURL()}))
			}
		}
	}
	if images != nil {
		messages = append(messages, openai.UserMessage(images))
	}
	return messages, errors.Join(errs...)
}

func run(ctx context.Context, tools agenttools.Tools, name, arguments string) ([]content.Part, error) {
	res, err := tools.Call(ctx, name, json.RawMessage(arguments))
	if err != nil {
		return []content.Part{{Text: "Error: " + content.Unavailable}}, fmt.Errorf("calling %s: %w", name, err)
	}
	return content.Marked(res), nil
}
