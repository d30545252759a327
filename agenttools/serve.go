package agenttools

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools/internal/content"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

// AddTo adds the registry's present tools to server. Each name begins with its
// collection's Prefix or, if that has none, with the collection's name and "_".
//
// Progress and cancellation pass through. Approvals and questions go to the
// collection's own handlers, not to the server's client.
func (r *Registry) AddTo(ctx context.Context, server *mcp.Server) error {
	lists, err := gather(ctx, r, (*Collection).Tools)
	if err != nil {
		return err
	}
	tools := slices.Concat(lists...)
	for i, t := range tools {
		if t.collection.opts.Prefix == "" && t.builtin == nil { // those are named after the collection already
			tools[i] = new(*t)
			tools[i].Name = safeName(t.Server + "_" + t.Name)
		}
	}
	if err := checkClashes(tools); err != nil {
		return err
	}
	var errs []error
	for _, t := range tools {
		errs = append(errs, t.addTo(server))
	}
	return errors.Join(errs...)
}

func (t *Tool) addTo(server *mcp.Server) (err error) {
	defer func() {
		// The SDK panics on a definition that it finds invalid, and this one comes from another server.
		if p := recover(); p != nil {
			err = fmt.Errorf("tool %q of %q cannot be served, so leave it out with Options.Select: %v", t.Source.Name, t.Server, p)
		}
	}()
	served := &mcp.Tool{
		Name: t.Name, Title: t.Source.Title, Description: t.Description, Icons: t.Source.Icons,
		InputSchema: t.Schema, Annotations: &mcp.ToolAnnotations{},
	}
	if t.Source.Annotations != nil {
		*served.Annotations = *t.Source.Annotations
	}
	served.Annotations.ReadOnlyHint = t.Kind == KindRead
	if opts := t.collection.opts; opts.MaxResultBytes <= 0 && !opts.Background { // a result that is cut, or is a handle, would not match it
		served.OutputSchema = t.Source.OutputSchema
	}
	server.AddTool(served, t.serve)
	return nil
}

func (t *Tool) serve(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var forward func(*taskclient.Task)
	if token := req.Params.GetProgressToken(); token != nil {
		stream := wire.ProgressStream{Token: token}
		forward = func(task *taskclient.Task) {
			if note := stream.Next(task.Progress, task.Total, task.Message, task.Status == taskclient.Working); note != nil {
				_ = req.Session.NotifyProgress(ctx, note) // a client that has left ends ctx
			}
		}
	}
	res, err := t.call(ctx, req.Params.Arguments, forward)
	if err != nil {
		if ctx.Err() == nil {
			t.collection.log.WarnContext(ctx, "a served call failed", "tool", t.Source.Name, "error", err)
		}
		return errorResult(errors.New(content.Unavailable)), nil //nolint:staticcheck // a sentence for a model
	}
	// Other fields, such as _meta, are about the connection to the other server.
	return &mcp.CallToolResult{Content: res.Content, StructuredContent: res.StructuredContent, IsError: res.IsError}, nil
}
