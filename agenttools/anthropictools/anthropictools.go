// Package anthropictools fits [agenttools.Tools] to the Anthropic SDK's tool runner:
//
//	runner := client.Beta.Messages.NewToolRunner(anthropictools.Tools(tools, nil), params)
//
// The SDK's own MCP bridge also gets tasks, from the ClientSession of a
// taskclient.Session. This package adds the rest of agenttools: approval, safe
// names and schemas, reconnects and several servers.
package anthropictools

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/content"
)

// Options configures [Tools].
type Options struct {
	// OnError gets each error that [agenttools.Tool.Call] returns, such as a lost
	// connection. Those are for your program to handle and not for the model, which
	// is told only that the call did not finish. The runner cannot return them and
	// carries on, so cancel its context to stop it. By default they are logged to
	// [slog.Default].
	OnError func(ctx context.Context, tool *agenttools.Tool, err error)
}

// Tools returns the tools for a runner. The runner makes all the calls of one
// model turn at the same time. opts may be nil.
func Tools(tools agenttools.Tools, opts *Options) []anthropic.BetaTool {
	onError := func(ctx context.Context, tool *agenttools.Tool, err error) {
		slog.WarnContext(ctx, "a tool call failed", "tool", tool.Name, "error", err)
	}
	if opts != nil && opts.OnError != nil {
		onError = opts.OnError
	}
	var adapted []anthropic.BetaTool
	for _, t := range tools {
		adapted = append(adapted, &betaTool{t, onError})
	}
	return adapted
}

type betaTool struct {
	tool    *agenttools.Tool
	onError func(context.Context, *agenttools.Tool, error)
}

func (b *betaTool) Name() string        { return b.tool.Name }
func (b *betaTool) Description() string { return b.tool.Description }

func (b *betaTool) InputSchema() anthropic.BetaToolInputSchemaParam {
	rest := maps.Clone(b.tool.Schema)
	required, _ := rest["required"].([]string)
	schema := anthropic.BetaToolInputSchemaParam{Properties: rest["properties"], Required: required, ExtraFields: rest}
	for _, key := range []string{"type", "properties", "required"} {
		delete(rest, key)
	}
	return schema
}

// Execute returns a tool's error as an error, which the runner turns into a result with is_error.
func (b *betaTool) Execute(ctx context.Context, input json.RawMessage) ([]anthropic.BetaToolResultBlockParamContentUnion, error) {
	res, err := b.tool.Call(ctx, input)
	if err != nil {
		b.onError(ctx, b.tool, err)
		return nil, errors.New(content.Unavailable) //nolint:staticcheck // a sentence for a model
	}
	parts := content.Parts(res)
	if res.IsError {
		return nil, errors.New(content.Join(parts))
	}
	blocks := make([]anthropic.BetaToolResultBlockParamContentUnion, len(parts))
	for i, p := range parts {
		if p.Image == nil {
			blocks[i].OfText = &anthropic.BetaTextBlockParam{Text: p.Text}
			continue
		}
		blocks[i].OfImage = &anthropic.BetaImageBlockParam{Source: anthropic.BetaImageBlockParamSourceUnion{
			OfBase64: &anthropic.BetaBase64ImageSourceParam{Data: p.Base64(), MediaType: anthropic.BetaBase64ImageSourceMediaType(p.MIMEType)},
		}}
	}
	return blocks, nil
}
