package openaitools

import (
	"context"
	"slices"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/content"
)

// ResponseTools returns the Tools of a Responses request.
func ResponseTools(tools agenttools.Tools) []responses.ToolUnionParam {
	var params []responses.ToolUnionParam
	for _, t := range tools {
		params = append(params, responses.ToolUnionParam{OfFunction: &responses.FunctionToolParam{
			Name: t.Name, Description: openai.String(t.Description), Parameters: t.Schema,
			Strict: openai.Bool(false), // strict mode refuses optional properties
		}})
	}
	return params
}

// CallResponse runs the function calls in a response's output, and returns the
// input for the next request. That is empty when the model has finished.
func CallResponse(ctx context.Context, tools agenttools.Tools, output []responses.ResponseOutputItemUnion) (responses.ResponseInputParam, error) {
	return Caller{}.CallResponse(ctx, tools, output)
}

// CallResponse is the function [CallResponse], with c's settings.
func (c Caller) CallResponse(ctx context.Context, tools agenttools.Tools, output []responses.ResponseOutputItemUnion) (responses.ResponseInputParam, error) {
	var turn []call
	for _, item := range output {
		if item.Type == "function_call" {
			made := item.AsFunctionCall()
			turn = append(turn, call{made.CallID, made.Name, made.Arguments})
		}
	}
	replies, err := c.run(ctx, tools, turn)
	var input responses.ResponseInputParam
	for i, parts := range replies {
		input = append(input, responses.ResponseInputItemUnionParam{OfFunctionCallOutput: &responses.ResponseInputItemFunctionCallOutputParam{
			CallID: openai.String(turn[i].id), Output: callOutput(parts),
		}})
	}
	return input, err
}

// callOutput gives a result with no image as a plain string, since some OpenAI-compatible
// servers accept no list of parts.
func callOutput(parts []content.Part) (output responses.ResponseInputItemFunctionCallOutputOutputUnionParam) {
	if !slices.ContainsFunc(parts, func(p content.Part) bool { return p.Image != nil }) {
		output.OfString = openai.String(content.Join(parts))
		return output
	}
	for _, p := range parts {
		var item responses.ResponseFunctionCallOutputItemUnionParam
		if p.Image != nil {
			item.OfInputImage = &responses.ResponseInputImageContentParam{ImageURL: openai.String(p.DataURL())}
		} else {
			item.OfInputText = &responses.ResponseInputTextContentParam{Text: p.Text}
		}
		output.OfResponseFunctionCallOutputItemArray = append(output.OfResponseFunctionCallOutputItemArray, item)
	}
	return output
}
