package taskserver_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

const (
	extensionVersion = "2026-07-28"
	legacyVersion    = "2025-11-25"
	extensionName    = "io.modelcontextprotocol/tasks"
	relatedTaskPath  = `_meta.io\.modelcontextprotocol/related-task.taskId`
)

// A link is a way for a client to reach a server.
type link string

const (
	overSSE    link = "sse"
	overJSON   link = "json"
	overStdio  link = "stdio"
	overMemory link = "memory"
)

var (
	httpLinks = []link{overSSE, overJSON}
	allLinks  = []link{overSSE, overJSON, overStdio, overMemory}
)

// A peer is a client of any protocol version, on any link, that uses no SDK client.
type peer struct {
	t            *testing.T
	version      string
	capabilities object

	web   testrig.Client // if it is on HTTP
	write func([]byte)   // if it is not
	leave func()         // closes the connection, if it is not

	inbox   chan testrig.Message // all but the responses that a call awaits
	lastID  atomic.Int64
	pending sync.Map // ID to chan testrig.Message
}

func newPeer(t *testing.T) *peer { return &peer{t: t, inbox: make(chan testrig.Message, 4096)} }

func webPeer(t *testing.T, c testrig.Client) *peer {
	p := newPeer(t)
	if p.web = c; c.Header == nil {
		p.web.Header = http.Header{}
	}
	return p
}

func linePeer(t *testing.T, r io.Reader, w io.WriteCloser) *peer {
	p := newPeer(t)
	p.write = func(message []byte) { _, _ = w.Write(append(message, '\n')) }
	p.leave = func() { _ = w.Close() }
	go func() {
		for lines := bufio.NewReader(r); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			p.deliver(testrig.Message{Result: gjson.Parse(line)})
		}
	}()
	return p
}

// dial connects to h: on HTTP as alice, and otherwise as the local user.
func (h *host) dial(l link) (p *peer) {
	var transport mcp.Transport
	switch l {
	case overStdio:
		serverIn, clientOut := io.Pipe()
		clientIn, serverOut := io.Pipe()
		transport, p = &mcp.IOTransport{Reader: serverIn, Writer: serverOut}, linePeer(h.t, clientIn, clientOut)
	case overMemory:
		serverEnd, clientEnd := mcp.NewInMemoryTransports()
		transport, p = serverEnd, memoryPeer(h.t, clientEnd)
	default:
		return webPeer(h.t, h.as("alice"))
	}
	session, err := h.tasks.Connect(context.Background(), h.server, transport)
	if err != nil {
		h.t.Fatal(err)
	}
	hangUp := p.leave
	p.leave = func() {
		hangUp()
		ended := make(chan error, 1)
		go func() { ended <- session.Wait() }()
		_ = receive(h.t, ended)
	}
	h.t.Cleanup(p.leave)
	return p
}

func memoryPeer(t *testing.T, transport mcp.Transport) *peer {
	ctx := context.Background()
	conn, err := transport.Connect(ctx)
	if err != nil {
		t.Fatal(err)
	}
	p := newPeer(t)
	p.leave = func() { _ = conn.Close() }
	p.write = func(data []byte) {
		message, err := jsonrpc.DecodeMessage(data)
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Write(ctx, message)
	}
	go func() {
		for {
			message, err := conn.Read(ctx)
			if err != nil {
				return
			}
			data, _ := jsonrpc.EncodeMessage(message)
			p.deliver(testrig.Message{Result: gjson.ParseBytes(data)})
		}
	}()
	return p
}

func (p *peer) deliver(m testrig.Message) {
	if !m.Get("method").Exists() {
		if waiter, ok := p.pending.LoadAndDelete(m.Get("id").Int()); ok {
			waiter.(chan testrig.Message) <- m
			return
		}
	}
	p.inbox <- m
}

// withTasks and withoutTasks make p a client of 2026-07-28.
func (p *peer) withTasks() *peer {
	p.withoutTasks().capabilities["extensions"] = object{extensionName: object{}}
	return p
}

func (p *peer) withoutTasks() *peer {
	p.version, p.capabilities = extensionVersion, everyQuestion()
	return p
}

func everyQuestion() object {
	return object{"elicitation": object{}, "sampling": object{}, "roots": object{}}
}

// initialize opens a session of an earlier protocol.
func (p *peer) initialize(version string) gjson.Result {
	p.t.Helper()
	result := p.result("initialize", object{
		"protocolVersion": version, "capabilities": everyQuestion(), "clientInfo": object{"name": "peer", "version": "1"},
	})
	p.version = version
	p.notify("notifications/initialized", object{})
	return result
}

func (p *peer) legacy() *peer {
	p.t.Helper()
	p.initialize(legacyVersion)
	if p.web.Header.Get("Mcp-Session-Id") != "" {
		p.openStream()
	}
	return p
}

// openStream opens the session's GET stream, which stays open until hangUp.
func (p *peer) openStream() (hangUp func()) {
	p.t.Helper()
	resp := p.sendWithoutBody(http.MethodGet) //nolint:bodyclose // read closes it
	if resp.StatusCode != http.StatusOK {
		p.t.Fatalf("GET: %s", resp.Status)
	}
	go p.read(resp)
	return func() { _ = resp.Body.Close() }
}

func (p *peer) sendWithoutBody(method string) *http.Response {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testrig.Patience)
	p.t.Cleanup(cancel)
	req, _ := http.NewRequestWithContext(ctx, method, p.web.URL, nil)
	req.Header = http.Header{"Accept": {"text/event-stream"}, "Authorization": {"Bearer " + p.web.Token}, "Mcp-Protocol-Version": {p.version}}
	maps.Copy(req.Header, p.web.Header)
	resp, err := testrig.HTTPClient.Do(req)
	if err != nil {
		p.t.Fatal(err)
	}
	return resp
}

// status sends a GET or DELETE, and returns its HTTP status.
func (p *peer) status(method string) int {
	p.t.Helper()
	resp := p.sendWithoutBody(method)
	defer resp.Body.Close()
	return resp.StatusCode
}

func (p *peer) read(resp *http.Response) {
	defer resp.Body.Close()
	for stream := testrig.NewStream(resp); ; {
		m, err := stream.Next()
		if err != nil {
			return
		}
		p.deliver(m)
	}
}

// headersFor returns the headers that a correct client sends with a message.
func (p *peer) headersFor(message []byte) http.Header {
	header := http.Header{}
	if p.version != "" {
		header.Set("Mcp-Protocol-Version", p.version)
	}
	if p.version == extensionVersion {
		header.Set("Mcp-Method", gjson.GetBytes(message, "method").Str)
		for _, name := range gjson.GetManyBytes(message, "params.name", "params.taskId") {
			if name.Type == gjson.String {
				header.Set("Mcp-Name", headerValue(name.Str))
			}
		}
	}
	return header
}

// sendRaw sends any bytes. What comes back goes to the inbox, unless a call awaits it.
func (p *peer) sendRaw(ctx context.Context, message []byte) {
	if p.write != nil {
		p.write(message)
		return
	}
	resp, err := p.web.Post(ctx, p.headersFor(message), message)
	if err != nil {
		return // the test has hung up, or will fail for want of a reply
	}
	if id := resp.Header.Get("Mcp-Session-Id"); id != "" {
		p.web.Header.Set("Mcp-Session-Id", id)
	}
	if resp.StatusCode >= 400 && resp.Header.Get("Content-Type") != "application/json" {
		defer resp.Body.Close()
		plain, _ := io.ReadAll(resp.Body)
		p.deliver(testrig.Message{Status: resp.StatusCode, Result: gjson.ParseBytes(encodeJSON(object{"id": gjson.GetBytes(message, "id").Value(), "plain": string(plain)}))})
		return
	}
	go p.read(resp)
}

func encodeJSON(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func (p *peer) notify(method string, params object) {
	p.sendRaw(p.t.Context(), encodeJSON(object{"jsonrpc": "2.0", "method": method, "params": params}))
}

// meta returns what every request of p's has in _meta.
func (p *peer) meta() object {
	if p.version != extensionVersion {
		return object{}
	}
	return object{mcp.MetaKeyProtocolVersion: p.version, mcp.MetaKeyClientCapabilities: p.capabilities}
}

// An exchange is a request in flight.
type exchange struct {
	t        *testing.T
	id       int64
	response chan testrig.Message
	giveUp   func() // hangs up on HTTP, and otherwise cancels the request
}

func (e exchange) wait() testrig.Message {
	e.t.Helper()
	return receive(e.t, e.response)
}

func (p *peer) begin(method string, params object) exchange {
	sent, meta := object{}, p.meta()
	maps.Copy(sent, params)
	extra, _ := params["_meta"].(object)
	maps.Copy(meta, extra)
	sent["_meta"] = meta
	return p.beginRaw(func(id int64) []byte {
		return encodeJSON(object{"jsonrpc": "2.0", "id": id, "method": method, "params": sent})
	})
}

func (p *peer) beginRaw(message func(id int64) []byte) exchange {
	e := exchange{t: p.t, id: 1000 + p.lastID.Add(1), response: make(chan testrig.Message, 1)}
	p.pending.Store(e.id, e.response)
	if p.write != nil {
		e.giveUp = func() { p.notify("notifications/cancelled", object{"requestId": e.id}) }
		p.write(message(e.id))
		return e
	}
	var ctx context.Context
	ctx, e.giveUp = context.WithCancel(p.t.Context())
	go p.sendRaw(ctx, message(e.id))
	return e
}

func (p *peer) send(method string, params object) testrig.Message {
	p.t.Helper()
	return p.begin(method, params).wait()
}

func (p *peer) result(method string, params object) gjson.Result {
	p.t.Helper()
	return resultIn(p.t, p.send(method, params))
}

// next returns the next request or notification of a method, dropping others.
func (p *peer) next(method string) testrig.Message {
	p.t.Helper()
	for {
		if m := receive(p.t, p.inbox); m.Get("method").Str == method {
			return m
		}
	}
}

func (p *peer) reply(to testrig.Message, result any) {
	p.sendRaw(p.t.Context(), fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":%s}`, to.Get("id").Raw, encodeJSON(result)))
}
