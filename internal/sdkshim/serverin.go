package sdkshim

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// Dropped holds the fields of a request that the SDK's types have no place for.
// They travel beside the request, never inside it, so a client can forge nothing.
type Dropped struct {
	Task    []byte // params.task of a legacy tools/call
	TaskIDs []byte // params.notifications.taskIds of a subscriptions/listen
}

// DroppedFrom reads them from a request.
func DroppedFrom(req *jsonrpc.Request) (d Dropped) {
	field := func(path string) []byte {
		if value := gjson.GetBytes(req.Params, path); value.Type != gjson.Null {
			return []byte(value.Raw)
		}
		return nil
	}
	switch req.Method {
	case wire.MethodCallTool:
		d.Task = field("task")
	case wire.MethodListen:
		d.TaskIDs = field("notifications.taskIds")
	}
	return d
}

// Parse decodes a message or batch as the SDK will. For what the SDK would answer
// in plain text, or by hanging up, it returns a JSON-RPC error to send instead.
func Parse(data []byte) (messages []jsonrpc.Message, batch bool, refusal []byte) {
	items := []json.RawMessage{data}
	if batch = bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")); batch {
		if err := json.Unmarshal(data, &items); err != nil {
			return nil, true, Refusal(nil, jsonrpc.CodeParseError, "the message is not valid JSON: %v", err)
		}
		if len(items) == 0 {
			return nil, true, Refusal(nil, jsonrpc.CodeInvalidRequest, "the batch is empty")
		}
	}
	for _, item := range items {
		message, err := jsonrpc.DecodeMessage(item)
		if err != nil {
			code := int64(jsonrpc.CodeInvalidRequest)
			if !json.Valid(item) {
				code = jsonrpc.CodeParseError
			}
			return nil, batch, Refusal(item, code, "the message is not valid JSON-RPC: %.200s", err.Error())
		}
		messages = append(messages, message)
	}
	return messages, batch, nil
}

// Refusal returns a JSON-RPC error that answers message, which may be malformed
// or cut short: its ID is used if it can be found.
func Refusal(message []byte, code int64, format string, args ...any) []byte {
	id := json.RawMessage("null")
	if found := gjson.GetBytes(message, "id"); found.Type == gjson.String || found.Type == gjson.Number {
		if json.Valid([]byte(found.Raw)) {
			id = json.RawMessage(found.Raw)
		}
	}
	encoded, _ := json.Marshal(struct { // every field always encodes
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Error   jsonrpc.Error   `json:"error"`
	}{"2.0", id, jsonrpc.Error{Code: code, Message: fmt.Sprintf(format, args...)}})
	return encoded
}

// TooLarge refuses a message of which only a start was read.
func TooLarge(start []byte, limit int64) []byte {
	return Refusal(start, jsonrpc.CodeInvalidRequest, "the message is larger than the limit of %d bytes", limit)
}

// CheckNameHeader returns a refusal unless a request about a task names it in
// Mcp-Name. The SDK checks that header for its own methods only.
func CheckNameHeader(header http.Header, req *jsonrpc.Request, message []byte) (refusal []byte) {
	if req.Method != wire.MethodGet && req.Method != wire.MethodUpdate && req.Method != wire.MethodCancel {
		return nil
	}
	id := gjson.GetBytes(req.Params, "taskId")
	if id.Type != gjson.String {
		return nil // the method's own check says more
	}
	if names := header.Values(wire.HeaderName); len(names) != 1 || decodeNameHeader(names[0]) != id.Str {
		return Refusal(message, mcp.CodeHeaderMismatch, "header mismatch: %s needs one %s header, equal to params.taskId", req.Method, wire.HeaderName)
	}
	return nil
}

func decodeNameHeader(value string) string {
	inner, starts := strings.CutPrefix(value, "=?base64?")
	inner, ends := strings.CutSuffix(inner, "?=")
	if decoded, err := base64.StdEncoding.DecodeString(inner); starts && ends && err == nil {
		return string(decoded)
	}
	return value
}
