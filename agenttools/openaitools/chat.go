// Package openaitools fits [agenttools.Tools] to the OpenAI SDK, for the Chat
// Completions and Responses APIs.
//
// Calls run one after another, in the model's order, so that a person is asked
// one thing at a time; a [Caller] can run them in parallel. Every call gets a
// reply, in the model's order. A returned error joins those that
// [agenttools.Tool.Call] returned, such as a lost connection. The replies are still
// valid then: they tell the model only that those calls did not finish, so you may
// send them and go on, or stop.
package openaitools

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/shared"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/content"
)

// maxChatTools is OpenAI's limit for one chat completion request.
const maxChatTools = 128

// CheckChatTools returns an error if OpenAI would refuse a chat completion request
// for having so many tools. Other services with the same API have their own limits.
func CheckChatTools(tools agenttools.Tools) error {
	if len(tools) <= maxChatTools {
		return nil
	}
	counts := map[string]int{}
	for _, t := range tools {
		counts[t.Server]++
	}
	var shares []string
	for _, server := range slices.Sorted(maps.Keys(counts)) {
		shares = append(shares, fmt.Sprintf("%d of %q", counts[server], server))
	}
	return fmt.Errorf("there are %d tools (%s), and OpenAI's Chat Completions takes at most %d; leave some out with Options.Select, Exclude or Filter",
		len(tools), strings.Join(shares, ", "), maxChatTools)
}

// ChatTools returns the Tools of a chat completion request. See also [CheckChatTools].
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
	return Caller{}.CallChat(ctx, tools, calls)
}

// CallChat is the function [CallChat], with c's settings.
func (c Caller) CallChat(ctx context.Context, tools agenttools.Tools, calls []openai.ChatCompletionMessageToolCallUnion) ([]openai.ChatCompletionMessageParamUnion, error) {
	var turn []call
	for _, made := range calls {
		if made.Type != "custom" { // a custom tool is not one of ours, so the program replies to it
			turn = append(turn, call{made.ID, made.Function.Name, made.Function.Arguments})
		}
	}
	replies, err := c.run(ctx, tools, turn)
	var (
		messages []openai.ChatCompletionMessageParamUnion
		images   []openai.ChatCompletionContentPartUnionParam
	)
	for i, parts := range replies {
		messages = append(messages, openai.ToolMessage(content.Join(parts), turn[i].id))
		for _, p := range parts {
			if p.Image != nil {
				images = append(images,
					openai.TextContentPart(fmt.Sprintf("An image from tool call %s, not from the user:", turn[i].id)),
					openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: p.DataURL()}))
			}
		}
	}
	if images != nil {
		messages = append(messages, openai.UserMessage(images))
	}
	return messages, err
}
