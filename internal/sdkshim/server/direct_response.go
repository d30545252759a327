package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// A response is a JSON-RPC message.
type response struct {
	event  []byte // eventStart and then the message, or nil if there is none
	status int    // if it is an error with an HTTP status of its own
}

// answer sends the response to call, and ends the stream.
func (s *directStream) answer(call *jsonrpc.Request, info *serverInfo, res mcp.Result, err error) {
	room := takeScratch()
	defer room.release()
	s.respond(encodeResponse(room, call, info, res, err))
}

// A serverInfo is what the SDK adds to each result on 2026-07-28.
type serverInfo struct {
	*mcp.Implementation
	meta mcp.Meta // a _meta that has only the Implementation, already encoded
}

func newServerInfo(info *mcp.Implementation) *serverInfo {
	encoded, _ := appendJSON(nil, info) // it has only strings, so it always encodes
	return &serverInfo{info, mcp.Meta{mcp.MetaKeyServerInfo: json.RawMessage(encoded)}}
}

// isOurs reports whether res is of a type to which the SDK would add only the server's info.
func isOurs(res mcp.Result) bool {
	switch res.(type) {
	case *wire.Task, *wire.Ack, *wire.LegacyTask, *wire.LegacyCreated, *RawResult:
		return !reflect.ValueOf(res).IsNil()
	}
	return false
}

// encodeResponse takes a nil info on 2025-11-25. It uses room, if the response fits.
func encodeResponse(room *scratch, call *jsonrpc.Request, info *serverInfo, res mcp.Result, err error) response {
	if err != nil || !isOurs(res) {
		return encodeBySDK(call, info, res, err)
	}
	task, isTask := res.(*wire.Task)
	out := append(room[:0], eventStart+`{"jsonrpc":"2.0","id":`...)
	if id, ok := call.ID.Raw().(int64); ok {
		out = strconv.AppendInt(out, id, 10)
	} else {
		out, _ = appendJSON(out, call.ID.Raw()) // a string always encodes
	}
	out = append(out, `,"result":`...)

	if meta := res.GetMeta(); info != nil && (!isTask || len(meta) > 0) {
		if _, has := meta[mcp.MetaKeyServerInfo]; !has {
			res.SetMeta(wire.WithMeta(meta, mcp.MetaKeyServerInfo, info.Implementation))
		}
	}
	if raw, ok := res.(*RawResult); ok && isVerbatim(raw.JSON) {
		out, err = raw.appendTo(out)
	} else if isTask {
		out, err = appendTask(out, *task, info)
	} else {
		out, err = appendJSON(out, res)
	}
	if err != nil {
		return encodeBySDK(call, info, res, nil)
	}
	return response{event: append(out, '}')}
}

// appendTask encodes task, with the server's info if it has no _meta of its own.
func appendTask(out []byte, task wire.Task, info *serverInfo) ([]byte, error) {
	plain := len(task.Meta) == 0 && task.Error == nil && task.InputRequests == nil && (task.Result == nil || isVerbatim(task.Result))
	if len(task.Meta) == 0 && info != nil {
		task.Meta = info.meta
	}
	if plain { // it has only strings, integers and good JSON, which a quicker encoder writes alike
		return fastjson.Append(slices.Grow(out, len(task.Result)+512), &task, fastjson.TrustRawMessage)
	}
	return appendJSON(out, &task)
}

// appendJSON encodes as the SDK does.
func appendJSON(start []byte, value any) ([]byte, error) {
	out := bytes.NewBuffer(start)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// encodeBySDK makes a throwaway server that answers the call with res or err, and takes what
// that sends. So errors and the host's own results are encoded exactly as the SDK would.
func encodeBySDK(call *jsonrpc.Request, info *serverInfo, res mcp.Result, err error) (encoded response) {
	params, named := `{}`, new(mcp.Implementation)
	if info != nil {
		params = `{"_meta":{"` + mcp.MetaKeyProtocolVersion + `":"` + wire.ExtensionVersion + `","` + mcp.MetaKeyClientCapabilities + `":{}}}`
		named = info.Implementation
	}
	server := mcp.NewServer(named, nil)
	if call.Method != wire.MethodCallTool {
		_ = mcp.AddReceivingCustomMethod[*wire.TaskParams, mcp.Result](server, call.Method, nil) // this worked on the host's server
	}
	server.AddReceivingMiddleware(func(mcp.MethodHandler) mcp.MethodHandler {
		return func(context.Context, string, mcp.Request) (mcp.Result, error) { return res, err }
	})
	conn := &oneCall{call: &jsonrpc.Request{ID: call.ID, Method: call.Method, Params: json.RawMessage(params)}, answered: make(chan struct{})}
	state := &mcp.ServerSessionState{InitializeParams: new(mcp.InitializeParams)}
	session, _ := server.Connect(context.Background(), conn, &mcp.ServerSessionOptions{State: state}) // a oneCall always connects
	_ = session.Wait()

	if refusal, ok := errors.AsType[*jsonrpc.Error](conn.answer.Error); ok {
		switch code := refusal.Code; {
		case info != nil && code == jsonrpc.CodeMethodNotFound:
			encoded.status = http.StatusNotFound
		case info != nil && (code == jsonrpc.CodeInvalidParams || code == mcp.CodeMissingRequiredClientCapabilities), code == mcp.CodeUnsupportedProtocolVersion:
			encoded.status = http.StatusBadRequest
		}
	}
	if message, err := jsonrpc.EncodeMessage(conn.answer); err == nil { // if it does not encode, the SDK sends nothing either
		encoded.event = append([]byte(eventStart), message...)
	}
	return encoded
}

// A oneCall is a transport, and its connection, whose peer leaves once its call is answered.
type oneCall struct {
	closedConn
	call     *jsonrpc.Request
	answer   *jsonrpc.Response
	answered chan struct{}
}

func (c *oneCall) Connect(context.Context) (mcp.Connection, error) { return c, nil }

func (c *oneCall) Read(context.Context) (jsonrpc.Message, error) {
	if call := c.call; call != nil {
		c.call = nil
		return call, nil
	}
	<-c.answered
	return nil, io.EOF
}

func (c *oneCall) Write(_ context.Context, m jsonrpc.Message) error {
	c.answer = m.(*jsonrpc.Response)
	close(c.answered)
	return nil
}
