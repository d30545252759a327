package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

// A caller is one user on one connection. It writes HTTP by hand, so that the load
// takes as little as it can of the cores that it shares with the server.
type caller struct {
	conn    net.Conn
	in      *bufio.Reader
	user    string
	headers string
	legacy  bool
	traced  bool // each request has a trace context of its own
	lastID  int
	out     []byte
	body    bytes.Buffer
}

type protocol bool

const (
	extension protocol = false
	legacy    protocol = true
)

// dial connects n callers, each a different user.
func (l *lab) dial(server *child, p protocol, n int) ([]*caller, error) {
	callers := make([]*caller, n)
	for i := range callers {
		conn, err := net.Dial("tcp", server.addr)
		if err != nil {
			return nil, err
		}
		l.later(func() { _ = conn.Close() })
		c := &caller{conn: conn, in: bufio.NewReader(conn), legacy: bool(p), user: userName(i), headers: "Host: " + server.addr +
			"\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"}
		if callers[i] = c; p == extension {
			c.headers += "Mcp-Protocol-Version: 2026-07-28\r\n"
		} else if err := c.initialize(); err != nil {
			return nil, err
		}
	}
	return callers, nil
}

func (c *caller) initialize() error {
	header, err := c.post("", `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25",`+
		`"capabilities":{"elicitation":{}},"clientInfo":{"name":"bench","version":"1"}}}`)
	if err != nil {
		return err
	}
	c.headers += "Mcp-Protocol-Version: 2025-11-25\r\nMcp-Session-Id: " + header.Get("Mcp-Session-Id") + "\r\n"
	_, err = c.post("", `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return err
}

func (c *caller) open(headers, body string) (*http.Response, error) {
	c.out = fmt.Appendf(c.out[:0], "POST /mcp HTTP/1.1\r\nAuthorization: Bearer %s\r\n%s%sContent-Length: %d\r\n\r\n%s", c.user, c.headers, headers, len(body), body)
	if _, err := c.conn.Write(c.out); err != nil {
		return nil, err
	}
	return http.ReadResponse(c.in, nil)
}

func (c *caller) post(headers, body string) (http.Header, error) {
	resp, err := c.open(headers, body)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	c.body.Reset()
	_, err = io.Copy(&c.body, resp.Body)
	return resp.Header, err
}

const extensionMeta = `,"_meta":{` + extensionKeys + "}"

const extensionKeys = `"io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
	`"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}`

// request returns the headers and body of a call. fields are its parameters as
// JSON, without the braces.
func (c *caller) request(method, name, fields string) (headers, body string) {
	meta := make([]string, 0, 2)
	if !c.legacy {
		headers, meta = "Mcp-Method: "+method+"\r\nMcp-Name: "+name+"\r\n", append(meta, extensionKeys)
	}
	if c.traced {
		meta = append(meta, fmt.Sprintf(`"traceparent":"00-%016x%016x-%016x-01"`, rand.Uint64(), rand.Uint64(), rand.Uint64()))
	}
	if len(meta) > 0 {
		fields += `,"_meta":{` + strings.Join(meta, ",") + "}"
	}
	c.lastID++
	return headers, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":{%s}}`, c.lastID, method, fields)
}

func (c *caller) send(method, name, fields string) (gjson.Result, error) {
	if _, err := c.post(c.request(method, name, fields)); err != nil {
		return gjson.Result{}, err
	}
	response := c.body.Bytes()
	if last := bytes.LastIndex(response, []byte("data: ")); last >= 0 && response[0] != '{' {
		response = response[last+len("data: "):] // the answer is a stream's last event
	}
	result := gjson.GetBytes(response, "result")
	if !result.Exists() {
		return result, fmt.Errorf("%s: %.300s", method, c.body.Bytes())
	}
	return result, nil
}

func (c *caller) about(method, id string) (gjson.Result, error) {
	return c.send(method, id, `"taskId":"`+id+`"`)
}

var usualArguments = `{"text":"` + argumentText + `"}`

// start calls a tool as a task, and returns its ID.
func (c *caller) start(tool, arguments string) (string, error) {
	fields, path := `"name":"`+tool+`","arguments":`+arguments, "taskId"
	if c.legacy {
		fields, path = fields+`,"task":{}`, "task.taskId"
	}
	created, err := c.send("tools/call", tool, fields)
	if id := created.Get(path).Str; id != "" || err != nil {
		return id, err
	}
	return "", fmt.Errorf("no task: %.300s", created.Raw)
}

// await polls, with no pause, until the task is no longer working.
func (c *caller) await(id string) (gjson.Result, error) {
	for {
		if task, err := c.about("tasks/get", id); err != nil || task.Get("status").Str != "working" {
			return task, err
		}
	}
}

// text waits for a task's result, and returns its text.
func (c *caller) text(id string) (string, error) {
	if c.legacy {
		result, err := c.about("tasks/result", id)
		return result.Get("content.0.text").Str, err
	}
	task, err := c.await(id)
	return task.Get("result.content.0.text").Str, err
}

func (c *caller) lifecycle() error {
	id, err := c.start("work", usualArguments)
	if err != nil {
		return err
	}
	text, err := c.text(id)
	if err == nil && text != resultText {
		return errWrongResult
	}
	return err
}
