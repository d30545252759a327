package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// PooledTransport is the default transport with room to keep the connections
// of concurrent calls. The default keeps two, and would dial for the rest.
var PooledTransport = sync.OnceValue(func() http.RoundTripper {
	t, ok := http.DefaultTransport.(*http.Transport)
	if !ok {
		return http.DefaultTransport
	}
	t = t.Clone()
	t.MaxIdleConnsPerHost = 64
	return t
})

func (c *Conn) wrapHTTP(client *http.Client, maxEvent int) *http.Client {
	wrapped := *cmp.Or(client, http.DefaultClient)
	if wrapped.Transport == nil {
		wrapped.Transport = PooledTransport()
	}
	rt := &roundTripper{conn: c, next: wrapped.Transport, maxEvent: maxEvent}
	c.renewer.http, wrapped.Transport = rt, rt
	return &wrapped
}

// A roundTripper intercepts the messages of streamable HTTP.
type roundTripper struct {
	conn     *Conn
	next     http.RoundTripper
	maxEvent int
}

func (rt *roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	r := &reply{conn: rt.conn, ex: rt.conn.exchange(req.Context())}
	if r.ex == nil && postsNoReply(req) {
		req.Body.Close()
		return emptyReply(req, http.StatusAccepted), nil
	}
	resp, err := r.fetch(req.WithContext(r.requestContext(req.Context())))
	if err != nil {
		r.finish()
		return nil, err
	}
	return rt.filterBody(resp, r)
}

// send puts a request on the network.
func (rt *roundTripper) send(req *http.Request) (*http.Response, error) {
	rt.conn.logMessage("sent", func() []byte { return postedBody(req) })
	resp, err := rt.next.RoundTrip(req)
	switch log := rt.conn.opts.MessageLog; {
	case log == nil:
	case err != nil:
		log.Info("no HTTP response", "method", req.Method, "error", err)
	case resp.StatusCode/100 != 2:
		log.Info("HTTP status", "method", req.Method, "status", resp.StatusCode)
	}
	return resp, err
}

// filterBody passes each message in resp through r.
func (rt *roundTripper) filterBody(resp *http.Response, r *reply) (*http.Response, error) {
	body := resp.Body
	switch kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); {
	case resp.StatusCode/100 == 2 && kind == "text/event-stream":
		events := &eventFilter{lines: bufio.NewReaderSize(body, 1024), reply: r, maxEvent: rt.maxEvent}
		resp.Body = replyBody{&chunkReader{next: events.nextEvent}, body, r}
	case kind == "application/json":
		// A body that is cut short fails only this request if it is read here. If the
		// SDK read it, it would end a legacy session.
		defer r.finish()
		defer body.Close()
		data, err := io.ReadAll(body)
		if err != nil {
			return nil, err
		}
		if resp.StatusCode/100 != 2 {
			rt.conn.logMessage("received", func() []byte { return data })
		} else if replacement, replace := r.filter(data); replace {
			data = replacement
		}
		resp.Body = io.NopCloser(bytes.NewReader(data))
	default:
		resp.Body = replyBody{body, body, r}
	}
	resp.ContentLength = -1
	return resp, nil
}

// A reply is the HTTP response to one request.
type reply struct {
	conn     *Conn
	ex       *Exchange    // nil for a request that nobody tracks
	session  *httpSession // nil unless the renewer sent the request
	answered atomic.Bool
	finish   func()
}

// requestContext returns a context that ends with ctx or, once the JSON-RPC response
// has come, a little later. Callers cancel as soon as they have the response,
// and cancelling before the end of the body would close the connection.
func (r *reply) requestContext(ctx context.Context) context.Context {
	inner, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if r.answered.Load() {
			chans.Sleep(inner, time.Second)
		}
		cancel(context.Cause(ctx))
	})
	r.finish = func() {
		stop()
		cancel(nil)
	}
	return inner
}

func (r *reply) fetch(req *http.Request) (*http.Response, error) {
	ex := r.ex
	if ex == nil || req.Method != http.MethodPost {
		return r.conn.renewer.roundTrip(req, r)
	}
	if ex.TaskID != "" && strings.HasPrefix(req.Header.Get(wire.HeaderMethod), "tasks/") {
		req.Header = req.Header.Clone()
		req.Header.Set(wire.HeaderName, encodeNameHeader(ex.TaskID))
	}
	if ex.AsTask {
		// The SDK writes only a numeric ID before this.
		const start = `,"method":"` + wire.MethodCallTool + `","params":{`
		if before, params, ok := bytes.Cut(postedBody(req), []byte(start)); ok {
			req.Body.Close()
			setPostBody(req, slices.Concat(before, []byte(start+asTask), params))
		}
	}
	ex.sending(func() any { return gjson.GetBytes(postedBody(req), "id").String() })
	resp, err := r.conn.renewer.roundTrip(req, r)
	if err == nil {
		ex.update(func() { ex.status = resp.StatusCode })
	}
	return resp, err
}

// filter reports whether the SDK should read a replacement in place of a message. A
// nil replacement drops the message. A malformed message is left for the SDK to report.
func (r *reply) filter(data []byte) (replacement []byte, replace bool) {
	r.conn.logMessage("received", func() []byte { return data })
	if (r.ex == nil || r.ex.MayBeTask) && bytes.HasSuffix(data, []byte("}")) && !wire.MayHoldWord(data, `"task"`, `"taskId"`, `"method"`) {
		// An ordinary result, which only the SDK needs to parse.
		if r.answered.Store(true); r.ex != nil {
			r.ex.incoming(&jsonrpc.Response{})
		}
		return nil, false
	}
	envelope, err := wire.Unmarshal[struct {
		ID     json.RawMessage `json:"id"`
		Method string          `json:"method"`
		Params json.RawMessage `json:"params"`
		Result json.RawMessage `json:"result"`
	}](data)
	if err != nil {
		return nil, false
	}
	if envelope.ID == nil && r.conn.takeNotification(&jsonrpc.Request{Method: envelope.Method, Params: envelope.Params}) {
		return nil, true
	}
	if envelope.Method != "" {
		data, replace = r.session.qualifyID(data, envelope.Method)
		if envelope.Method == wire.MethodElicit {
			msg, _ := jsonrpc.DecodeMessage(data)
			r.conn.keepForm(msg)
		}
		return data, replace
	}
	r.answered.Store(true)
	if r.ex == nil || envelope.ID == nil {
		return nil, false
	}
	res := &jsonrpc.Response{Result: envelope.Result}
	if shown := r.ex.incoming(res); shown != res {
		return []byte(`{"jsonrpc":"2.0","id":` + string(envelope.ID) + `,"result":` + string(shown.Result) + `}`), true
	}
	return nil, false
}

type replyBody struct {
	io.Reader
	body  io.Closer
	reply *reply
}

func (b replyBody) Close() error {
	defer b.reply.finish()
	return b.body.Close()
}

// encodeNameHeader wraps in Base64 a name that a header cannot carry as it is.
func encodeNameHeader(name string) string {
	unsafe := strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' })
	if unsafe || strings.TrimSpace(name) != name || strings.HasPrefix(name, "=?base64?") {
		return "=?base64?" + base64.StdEncoding.EncodeToString([]byte(name)) + "?="
	}
	return name
}

// postedBody returns a copy of the body of one of the SDK's requests.
func postedBody(req *http.Request) []byte {
	if req.GetBody == nil {
		return nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil
	}
	defer body.Close()
	data, _ := io.ReadAll(body) // from memory
	return data
}

// postedCall returns the JSON-RPC call in req, or nil if it holds something else.
func postedCall(req *http.Request) *jsonrpc.Request {
	msg, _ := jsonrpc.DecodeMessage(postedBody(req))
	if call, ok := msg.(*jsonrpc.Request); ok && call.IsCall() {
		return call
	}
	return nil
}

func setPostBody(req *http.Request, data []byte) {
	req.ContentLength = int64(len(data))
	req.Body = io.NopCloser(bytes.NewReader(data))
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
}

// postsNoReply reports whether req carries the response made of [ErrNoReply].
func postsNoReply(req *http.Request) bool {
	const longest = 512 // the request's ID is all that varies
	if req.ContentLength > longest {
		return false
	}
	body := postedBody(req)
	if !bytes.Contains(body, []byte(noReplyText)) {
		return false
	}
	msg, _ := jsonrpc.DecodeMessage(body) // the SDK has just encoded it
	return isNoReply(msg)
}

func emptyReply(req *http.Request, status int) *http.Response {
	return &http.Response{
		StatusCode: status,
		Header:     http.Header{"Content-Type": {"text/event-stream"}},
		Body:       http.NoBody,
		Request:    req,
	}
}
