package agenttools

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

// Output is [taskclient.Session.Output] for a task of this tool.
func (t *Tool) Output(ctx context.Context, h taskclient.Handle) (lines []string, next taskclient.Handle, err error) {
	next = h
	err = t.collection.useForTask(ctx, h, func(ctx context.Context, tasks *taskclient.Session) (err error) {
		lines, next, err = tasks.Output(ctx, h)
		return err
	})
	return lines, next, err
}

// modelOutputBytes is how much output one reply may put in a model's context.
const modelOutputBytes = 8 << 10

// unseenOutput is the end of what a job has written since the model last looked.
type unseenOutput struct {
	mu      sync.Mutex
	tail    string // each line ends in "\n"
	dropped int    // bytes before it
}

func (o *unseenOutput) add(_ taskclient.Handle, lines []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tail += strings.Join(lines, "\n") + "\n"
	o.keepLocked(modelOutputBytes)
}

// keepLocked drops whole lines from the front, or the start of a last line that is too long.
func (o *unseenOutput) keepLocked(limit int) {
	cut := len(o.tail) - limit
	if cut <= 0 {
		return
	}
	if i := strings.IndexByte(o.tail[cut-1:len(o.tail)-1], '\n'); i >= 0 {
		cut += i
	}
	o.tail, o.dropped = strings.Clone(strings.ToValidUTF8(o.tail[cut:], "")), o.dropped+cut
}

// appendTo returns res with the output after its content, and forgets that output. With
// a positive maxBytes, the output gets only the room that res leaves.
func (o *unseenOutput) appendTo(res *mcp.CallToolResult, maxBytes int) *mcp.CallToolResult {
	o.mu.Lock()
	defer o.mu.Unlock()
	if res == nil || o.tail == "" {
		return res
	}
	if maxBytes > 0 {
		o.keepLocked(max(maxBytes-len(Text(res)), 0))
	}
	text := "Its new output:\n"
	if o.dropped > 0 {
		text += fmt.Sprintf("[%d earlier bytes are left out]\n", o.dropped)
	}
	text += o.tail
	o.tail, o.dropped = "", 0
	with := *res // other waits may return it too
	with.Content = append(slices.Clip(res.Content), &mcp.TextContent{Text: strings.TrimSuffix(text, "\n")})
	return &with
}
