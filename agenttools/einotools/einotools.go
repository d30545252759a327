// Package einotools fits [agenttools.Tools] to Eino.
//
// With [Options.InterruptAfter], a long task interrupts the graph, and its handle
// goes in the checkpoint. Resuming, in any process, waits for the same task.
package einotools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cloudwego/eino/components/tool"
	"github.com/cloudwego/eino/schema"
	"github.com/eino-contrib/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/content"
	"github.com/mcptasks/mcptasks/taskclient"
)

// cancelTimeout is how long a cancelled run may still take to cancel its task.
const cancelTimeout = 3 * time.Second

// Options configures [Tools].
type Options struct {
	// InterruptAfter is how long each run of the graph waits for a task before it
	// interrupts the graph with a [*Pending]. With it set, a question that no handler
	// answers interrupts the graph too, and the graph needs a checkpoint store. By
	// default a run waits for as long as the task takes.
	InterruptAfter time.Duration
	// Images makes each tool a [tool.EnhancedInvokableTool], whose results keep
	// their images, for a model that takes those from tools. Eino's OpenAI chat
	// model does not. By default it is a [tool.InvokableTool], with a note in
	// place of each image.
	Images bool
}

// Pending is the Info of an interrupt: a task that is still running.
type Pending struct {
	// Tool is the name that the model called.
	Tool   string
	TaskID string
}

// Checkpoints store a value under its registered name.
func init() { schema.RegisterName[*Pending]("mcptasks_einotools_pending") }

// Tools returns the tools for a ToolsNode or an agent. opts may be nil.
func Tools(tools agenttools.Tools, opts *Options) []tool.BaseTool {
	if opts == nil {
		opts = &Options{}
	}
	var adapted []tool.BaseTool
	for _, t := range tools {
		if b := (base{t, opts.InterruptAfter}); opts.Images {
			adapted = append(adapted, imageTool{b})
		} else {
			adapted = append(adapted, textTool{b})
		}
	}
	return adapted
}

// base is what textTool and imageTool share.
type base struct {
	tool           *agenttools.Tool
	interruptAfter time.Duration
}

func (b base) Info(context.Context) (*schema.ToolInfo, error) {
	var params jsonschema.Schema
	data, err := json.Marshal(b.tool.Schema)
	if err == nil {
		err = json.Unmarshal(data, &params)
	}
	if err != nil {
		return nil, fmt.Errorf("the schema of tool %q of %q does not fit Eino, so leave it out with Options.Select: %w", b.tool.Source.Name, b.tool.Server, err)
	}
	keepObjects(&params)
	return &schema.ToolInfo{Name: b.tool.Name, Desc: b.tool.Description, ParamsOneOf: schema.NewParamsOneOfByJSONSchema(&params)}, nil
}

// keepObjects makes Eino write each empty schema in s as {}. It writes one that equals the
// zero value as true, which some providers refuse, and an empty Extras makes it differ.
func keepObjects(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	s.Extras = map[string]any{}
	subs := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems, []*jsonschema.Schema{
		s.Items, s.Contains, s.AdditionalProperties, s.PropertyNames, s.Not, s.If, s.Then, s.Else,
	})
	for property := s.Properties.Oldest(); property != nil; property = property.Next() {
		subs = append(subs, property.Value)
	}
	for _, byName := range []map[string]*jsonschema.Schema{s.Definitions, s.PatternProperties, s.DependentSchemas} {
		subs = slices.AppendSeq(subs, maps.Values(byName))
	}
	for _, sub := range subs {
		keepObjects(sub)
	}
}

// run starts the call or, in a graph that has been resumed, waits for the task in the checkpoint.
func (b base) run(ctx context.Context, arguments string) (*mcp.CallToolResult, error) {
	if _, resumed, saved := tool.GetInterruptState[string](ctx); resumed {
		var handle taskclient.Handle
		if err := json.Unmarshal([]byte(saved), &handle); err != nil {
			return nil, fmt.Errorf("reading the task's handle from the checkpoint: %w", err)
		}
		return b.wait(ctx, handle)
	}
	if b.interruptAfter <= 0 {
		return b.tool.Call(ctx, json.RawMessage(arguments))
	}
	task, err := b.tool.Start(ctx, json.RawMessage(arguments))
	if err != nil {
		return nil, err
	}
	if task.Done() {
		return task.Result, nil
	}
	res, err := b.wait(ctx, task.Handle)
	if errors.Is(err, context.Canceled) { // no checkpoint has the handle, so nobody could resume the task
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer stop()
		err = errors.Join(err, b.tool.Cancel(ctx, task.Handle))
	}
	return res, err
}

// wait returns the task's result, or an interrupt that saves its handle. The handle is saved as
// JSON text, which every checkpoint serializer can store.
func (b base) wait(ctx context.Context, handle taskclient.Handle) (*mcp.CallToolResult, error) {
	if b.interruptAfter <= 0 {
		return b.tool.Wait(ctx, handle)
	}
	timed, stop := context.WithTimeout(ctx, b.interruptAfter)
	defer stop()
	res, err := b.tool.Wait(timed, handle)
	stillRunning := err != nil && (timed.Err() != nil || errors.Is(err, taskclient.ErrUnanswered))
	if !stillRunning || ctx.Err() != nil {
		return res, err
	}
	if interrupted, ok := errors.AsType[*taskclient.Error](err); ok {
		handle = interrupted.Handle // its cursor is after the output that was read, so no line comes twice
	}
	saved, err := json.Marshal(handle)
	if err != nil {
		return nil, err
	}
	return nil, tool.StatefulInterrupt(ctx, &Pending{Tool: b.tool.Name, TaskID: handle.TaskID}, string(saved))
}

type textTool struct{ base }

func (t textTool) InvokableRun(ctx context.Context, arguments string, _ ...tool.Option) (string, error) {
	res, err := t.run(ctx, arguments)
	if err != nil {
		return "", err
	}
	return agenttools.Text(res), nil
}

type imageTool struct{ base }

func (t imageTool) InvokableRun(ctx context.Context, arguments *schema.ToolArgument, _ ...tool.Option) (*schema.ToolResult, error) {
	res, err := t.run(ctx, arguments.Text)
	if err != nil {
		return nil, err
	}
	var result schema.ToolResult
	for _, p := range content.Marked(res) {
		part := schema.ToolOutputPart{Type: schema.ToolPartTypeText, Text: p.Text}
		if p.Image != nil {
			image := schema.MessagePartCommon{Base64Data: new(p.Base64()), MIMEType: p.MIMEType}
			part = schema.ToolOutputPart{Type: schema.ToolPartTypeImage, Image: &schema.ToolOutputImage{MessagePartCommon: image}}
		}
		result.Parts = append(result.Parts, part)
	}
	return &result, nil
}
