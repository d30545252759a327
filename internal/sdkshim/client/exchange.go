package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// taskPlaceholder is what the SDK reads in place of a task. It would take the
// task itself for an empty success or, given inputRequests, repeat the call.
const taskPlaceholder = `{"content":[{"type":"text","text":"The call continues as a task."}]}`

// An Exchange says how to send a request, and records what came of it.
type Exchange struct {
	TaskID    string // the task that the request is about, for HTTP routing
	MayBeTask bool   // the result may be a task
	AsTask    bool   // ask for a legacy task
	KeepID    bool   // record the request's ID, which on HTTP costs a copy of the body

	handshake bool // the request opens a connection

	mu        sync.Mutex
	id        string
	waiting   bool // a request went out and no response has come
	status    int  // of the HTTP response, if there was one
	tooLarge  bool // the response was over the size limit
	sawOldSSE bool // the response was a stream of the 2024-11-05 transport
	result    json.RawMessage
	task      json.RawMessage
	release   []func()
}

// exchangeKey names the connection, because handlers pass contexts between sessions.
type exchangeKey struct{ conn *Conn }

// Track applies ex to the requests sent with the returned context. Call done
// when they have returned.
func (c *Conn) Track(ctx context.Context, ex *Exchange) (_ context.Context, done func()) {
	return context.WithValue(ctx, exchangeKey{c}, ex), func() {
		ex.update(func() {
			for _, release := range ex.release {
				release()
			}
			ex.release = nil
		})
	}
}

func (c *Conn) exchange(ctx context.Context) *Exchange {
	ex, _ := ctx.Value(exchangeKey{c}).(*Exchange)
	return ex
}

func (ex *Exchange) update(f func()) {
	ex.mu.Lock()
	defer ex.mu.Unlock()
	f()
}

// Result returns the last result, as the server wrote it.
func (ex *Exchange) Result() (result json.RawMessage) {
	ex.update(func() { result = ex.result })
	return result
}

// Task returns the task that a tool call became, or nil.
func (ex *Exchange) Task() (task json.RawMessage) {
	ex.update(func() { task = ex.task })
	return task
}

// RequestID returns the ID of the last request, if KeepID is set.
func (ex *Exchange) RequestID() (id string) {
	ex.update(func() { id = ex.id })
	return id
}

func (ex *Exchange) httpStatus() (status int) {
	ex.update(func() { status = ex.status })
	return status
}

// codeRejected marks the SDK's own error for a request that its transport could not deliver.
const codeRejected = -32005

// ServerError returns the JSON-RPC error in err, if the server sent one.
func ServerError(err error) *jsonrpc.Error {
	if e, ok := errors.AsType[*jsonrpc.Error](err); ok && e.Code != codeRejected {
		return e
	}
	return nil
}

// Lost reports whether err means that the request or its response went
// missing, on a connection that may yet carry another.
func (ex *Exchange) Lost(err error) (lost bool) {
	if err == nil || errors.Is(err, mcp.ErrConnectionClosed) || ServerError(err) != nil {
		return false
	}
	ex.update(func() {
		lost = !ex.tooLarge && !isLasting(ex.status) && (ex.waiting || errors.Is(err, &jsonrpc.Error{Code: codeRejected}))
	})
	return lost
}

// isLasting reports whether a repeat of the request would get the same HTTP error.
// A load balancer with no node up may answer 404.
func isLasting(status int) bool {
	temporary := []int{http.StatusNotFound, http.StatusRequestTimeout, http.StatusTooManyRequests}
	return status >= 300 && status < 500 && !slices.Contains(temporary, status)
}

// sending records that a request is going out. id is called only if KeepID is set.
func (ex *Exchange) sending(id func() any) {
	ex.update(func() {
		if ex.waiting, ex.status, ex.tooLarge = true, 0, false; ex.KeepID {
			ex.id = fmt.Sprint(id())
		}
	})
}

// asTask goes first in the params of a call, which always hold a name.
const asTask = `"task":{},`

// outgoing returns the request to send in place of req.
func (ex *Exchange) outgoing(req *jsonrpc.Request) *jsonrpc.Request {
	if !ex.AsTask || req.Method != wire.MethodCallTool {
		return req
	}
	c := *req
	c.Params = append([]byte("{"+asTask), req.Params[1:]...)
	return &c
}

// incoming records res, and returns the response that the SDK should read.
func (ex *Exchange) incoming(res *jsonrpc.Response) *jsonrpc.Response {
	var task json.RawMessage
	if ex.MayBeTask {
		task = wire.CreatedTask(res.Result)
	}
	ex.update(func() { ex.waiting, ex.result, ex.task = false, res.Result, task })
	if task == nil {
		return res
	}
	return &jsonrpc.Response{ID: res.ID, Result: json.RawMessage(taskPlaceholder)}
}
