package proxy

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/retry"
	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
)

// A call is one run of a host's tool call.
type call struct {
	*request
	req   *mcp.CallToolRequest
	tool  string // the upstream's name for it
	began time.Time

	// Each has its own numbers, since a question may come at any time and never be answered. In
	// one series it could take a handle's number in a later run, or leave a gap before it.
	handles   stepSeries[taskclient.Handle]
	questions stepSeries[struct{}]

	handle   atomic.Pointer[taskclient.Handle] // of the upstream's own task, if there is one
	storing  sync.Mutex
	storedID string // of the last handle that was stored
}

type resumedKey struct{}

// markResumed is the runtime's Restore. The runs that it sees are those that may have begun before.
func markResumed(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
	return context.WithValue(ctx, resumedKey{}, true), nil
}

// maxSends is how often one run sends a call that is safe to repeat, since it may be what kills the upstream.
const maxSends = 3

var errRestarted = errors.New("the proxy stopped while it ran, as it does when the host that started it quits")

// callTool is the handler of every upstream's tools.
func (u *user) callTool(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	links, release, err := u.use(req, false)
	if err != nil {
		return nil, err
	}
	defer release()
	l, tool := routeTool(links, req.Params.Name)
	if l == nil {
		return nil, errorf(jsonrpc.CodeInvalidParams, "unknown tool %.200q", req.Params.Name)
	}
	c := &call{req: req, tool: tool, began: time.Now()}
	c.handles.name, c.questions.name = "handle", "question"
	r, end := l.begin(ctx, req, c)
	defer end()
	c.request = r

	res, err := c.run(ctx.Value(resumedKey{}) != nil)
	if err != nil {
		c.cancelAbandoned(context.Cause(ctx), err)
		return nil, l.forHost(ctx, err)
	}
	return &mcp.CallToolResult{Meta: passedOn(res.Meta), Content: res.Content, StructuredContent: res.StructuredContent, IsError: res.IsError}, nil
}

// run takes the call to its end, and sends it again after an interruption only if that is safe.
func (c *call) run(resumed bool) (res *mcp.CallToolResult, err error) {
	l := c.link
	if resumed {
		res, err = c.resume()
	} else if _, err = l.connect(c.ctx); err != nil {
		return nil, err // and it has not been sent
	} else {
		res, err = c.send()
	}
	for sends := 1; c.ctx.Err() == nil && isInterruption(err); sends++ {
		if sends == maxSends || !c.mayRerun() {
			return nil, l.explain("The call was interrupted. It may have run in part, and was not run again.", err)
		}
		res, err = c.send()
	}
	return res, err
}

// isInterruption reports whether the call was cut off, so that nobody knows what it has done.
func isInterruption(err error) bool {
	return isOutage(err) || errors.Is(err, errRestarted) || errors.Is(err, taskclient.ErrNotFound) || errors.Is(err, taskclient.ErrExpired)
}

func (c *call) mayRerun() bool {
	u := c.link.user
	if slices.Contains(u.opts.Rerun, c.req.Params.Name) {
		return true
	}
	readOnly, err := c.link.isReadOnly(c.request, c.tool)
	if err != nil {
		u.opts.Logger.Warn("mcptasks: an upstream cannot say whether an interrupted tool is read-only", "server", c.link.name, "tool", c.tool, "error", err)
	}
	return readOnly
}

// resume follows the upstream's own task, if an earlier run has stored its handle.
func (c *call) resume() (res *mcp.CallToolResult, err error) {
	h, err := c.handles.next(c.ctx, func(context.Context) taskclient.Handle { return taskclient.Handle{} })
	if err != nil {
		return nil, err
	}
	if h.TaskID != "" {
		c.storedID = h.TaskID
		c.handle.Store(&h)
	}
	// This passes over the earlier questions too, or the runtime would warn that they were skipped.
	if _, err := c.questions.next(c.ctx, func(context.Context) (none struct{}) { return none }); err != nil {
		return nil, err
	}
	if h.TaskID == "" {
		return nil, errRestarted
	}
	// The upstream may have gone down with the proxy, and be slower to come back.
	if err := (retry.Policy{}).Do(c.ctx, func() error {
		if _, err := c.link.connect(c.ctx); err != nil {
			return retry.Temporary(err)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return c.link.collection.Load().WaitTask(c.ctx, h, c.options(func() {}))
}

// send sends the call and waits for its result, through its rounds and the upstream's task.
func (c *call) send() (res *mcp.CallToolResult, err error) {
	var storing sync.WaitGroup
	defer storing.Wait()
	sending, stop := context.WithCancel(c.ctx)
	defer stop()
	c.handle.Store(nil)
	opts := c.options(func() { storing.Go(func() { c.storeHandleWhenLasting(sending) }) })

	params := &mcp.CallToolParams{Name: c.tool}
	if len(c.req.Params.Arguments) > 0 {
		params.Arguments = c.req.Params.Arguments
	}
	err = c.inRounds(&params.InputResponses, &params.RequestState, func() (round, error) {
		err := c.link.with(c.ctx, func(ctx context.Context, s *taskclient.Session) error {
			params.Meta = c.prepare(ctx, s)
			return nil
		})
		if err == nil {
			res, err = c.link.collection.Load().CallTool(c.ctx, params, opts)
		}
		if err != nil {
			return round{}, err
		}
		return round{res.InputRequests, res.RequestState}, nil
	})
	return res, err
}

// options passes on the state and output of the upstream's task, and calls onTask when it is first seen.
func (c *call) options(onTask func()) *taskclient.CallOptions {
	return &taskclient.CallOptions{
		KeepOnCancel: true, // see cancelAbandoned
		OnProgress: func(t *taskclient.Task) {
			if t.Handle.TaskID == "" { // a notification, which fromUpstream passes on
				return
			}
			if c.handle.CompareAndSwap(nil, new(t.Handle)) {
				onTask()
			}
			if !t.Done() && (t.Message != "" || t.Progress != 0) && taskserver.TaskID(c.ctx) != "" {
				c.progress(&mcp.ProgressNotificationParams{Message: t.Message, Progress: t.Progress, Total: t.Total})
			}
		},
		OnOutput: func(_ taskclient.Handle, lines []string) {
			for _, line := range lines {
				if err := taskserver.AppendOutput(c.ctx, line); err != nil {
					c.link.user.opts.Logger.Debug("mcptasks: an upstream's output is dropped", "tool", c.tool, "error", err)
					return
				}
			}
		},
	}
}

// storeHandleWhenLasting waits until the call is to become a task, since a quick one must write nothing.
func (c *call) storeHandleWhenLasting(sending context.Context) {
	if u := c.link.user; taskserver.TaskID(c.ctx) == "" {
		select {
		case <-sending.Done():
			return
		case <-u.serving.Done():
		case <-time.After(u.opts.After - time.Since(c.began)):
		}
	}
	c.storeHandle()
}

// storeHandle records the handle of the upstream's task, if there is a new one.
func (c *call) storeHandle() {
	c.storing.Lock()
	defer c.storing.Unlock()
	h := c.handle.Load()
	if h == nil || h.TaskID == c.storedID {
		return
	}
	if _, err := c.handles.next(c.ctx, func(context.Context) taskclient.Handle { return *h }); err == nil {
		c.storedID = h.TaskID
	} else if c.ctx.Err() == nil {
		c.link.user.opts.Logger.Warn("mcptasks: an upstream's task will not be followed after a restart", "tool", c.tool, "error", err)
	}
}

// cancelAbandoned cancels the upstream's task, unless it has ended or another run will follow it.
func (c *call) cancelAbandoned(stopped, err error) {
	h := c.handle.Load()
	if task, ok := errors.AsType[*taskclient.Error](err); ok {
		h = &task.Handle
	}
	if h == nil || !errors.Is(stopped, taskserver.ErrCancelled) && !errors.Is(stopped, taskserver.ErrMaxAge) && !errors.Is(err, taskclient.ErrUnanswered) {
		return
	}
	ctx, cancel := context.WithTimeout(c.link.open, sideRequestTimeout)
	defer cancel()
	if err := c.link.with(ctx, func(ctx context.Context, s *taskclient.Session) error { return s.Cancel(ctx, *h) }); err != nil {
		c.link.user.opts.Logger.Warn("mcptasks: an upstream's task may still be running, as it could not be cancelled", "tool", c.tool, "error", err)
	}
}
