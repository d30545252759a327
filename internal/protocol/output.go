package protocol

import (
	"context"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// getOutput serves a tasks/get that has an output cursor. It leaves out the result and the
// questions, which would otherwise come again with every page.
func (q *request) getOutput(ctx context.Context, id string) (mcp.Result, error) {
	t, err := q.get(ctx, id)
	if err != nil {
		return nil, err
	}
	view := q.view(t)
	view.ResultType = wire.ResultComplete
	return view, q.addOutput(ctx, t, &view.TaskCore)
}

// addOutput answers the output cursor of a tasks/get, if it has one.
func (q *request) addOutput(ctx context.Context, t *taskstore.Task, view *wire.TaskCore) error {
	asked := q.meta[wire.MetaOutputCursor]
	if asked == nil {
		return nil
	}
	cursor, ok := asked.(float64)
	if !ok || cursor != float64(int(cursor)) {
		return wire.InvalidParams("_meta[%q] must be a whole number", wire.MetaOutputCursor)
	}
	out, err := q.loadOutput(ctx, t, int(cursor), service.OutputPage)
	view.Meta = wire.WithMeta(view.Meta, wire.MetaOutput, out)
	return err
}

// loadOutput waits for room, since even a small page has at least one line, of any length.
func (q *request) loadOutput(ctx context.Context, t *taskstore.Task, cursor, page int) (wire.Output, error) {
	return budget.Load(ctx, q.reply, func() (wire.Output, int, error) {
		out, err := q.tasks().Output(ctx, t, cursor, page)
		return out, budget.SizeOf(out.Lines), err
	})
}

// modelOutputPage is small, since it goes into a model's context.
const modelOutputPage = 8 << 10

// outputCursor returns the one that a call of the wait tool gives, or nil.
func (q *request) outputCursor(req *mcp.CallToolRequest) *int {
	if cursor := gjson.GetBytes(req.Params.Arguments, "cursor"); q.callsWaitTool(req) && cursor.Type != gjson.Null {
		return new(int(cursor.Int())) // a model may quote the number
	}
	return nil
}

// outputForModel returns a page of t's output as content of its own, or nothing if it has none.
func (q *request) outputForModel(ctx context.Context, t *taskstore.Task, cursor int) ([]mcp.Content, error) {
	out, err := q.loadOutput(ctx, t, cursor, modelOutputPage)
	if err != nil || out.End == 0 || t.Finished() && len(out.Lines) == 0 {
		return nil, err
	}
	var text strings.Builder
	switch {
	case out.Next < out.End:
		fmt.Fprintf(&text, "It has more output: pass cursor %d to %s. ", out.Next, waitTool)
	case !t.Finished():
		fmt.Fprintf(&text, "For its later output, pass cursor %d to %s. ", out.Next, waitTool)
	}
	if len(out.Lines) > 0 {
		text.WriteString("Its output:")
	}
	for _, line := range out.Lines {
		if len(line) > modelOutputPage {
			line = strings.ToValidUTF8(line[:modelOutputPage], "") + "… (the rest of this line is left out)"
		}
		text.WriteString("\n" + line)
	}
	return []mcp.Content{&mcp.TextContent{Text: strings.TrimSpace(text.String())}}, nil
}
