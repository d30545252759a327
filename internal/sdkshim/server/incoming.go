package server

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// Dropped holds the fields of a request that the SDK's types have no place for.
// They travel beside the request, never inside it, so a client can forge nothing.
type Dropped struct {
	Task    []byte // params.task of a legacy tools/call
	TaskIDs []byte // params.notifications.taskIds of a subscriptions/listen
}

// Field returns a member of a JSON object as the SDK reads it: of two with one
// name, the last.
func Field(object gjson.Result, name string) (found gjson.Result) {
	object.ForEach(func(key, value gjson.Result) bool {
		if key.Str == name {
			found = value
		}
		return true
	})
	return found
}

// DroppedFrom reads them from a request.
func DroppedFrom(req *jsonrpc.Request) (d Dropped) {
	own := func(value []byte) []byte {
		if string(value) == "null" {
			return nil
		}
		return bytes.Clone(value)
	}
	switch {
	case req.Method == wire.MethodCallTool && wire.MayHoldWord(req.Params, `"task"`):
		d.Task = own(membersOf(req.Params).Task)
	case req.Method == wire.MethodListen:
		d.TaskIDs = own(membersOf(membersOf(req.Params).Notifications).TaskIDs)
	}
	return d
}

// members are those that this package reads, of a request or of an object in it.
type members struct {
	Params        json.RawMessage `json:"params"`
	Arguments     json.RawMessage `json:"arguments"`
	Task          json.RawMessage `json:"task"`
	TaskIDs       json.RawMessage `json:"taskIds"`
	Notifications json.RawMessage `json:"notifications"`
}

func membersOf(object []byte) members { return decodeInPlace[members](object) }

// decodeInPlace uses the SDK's own decoder, but leaves raw values as parts of object. It finds
// nothing if that is not one JSON object. It recurses, so the depth must have been checked.
func decodeInPlace[T any](object []byte) (decoded T) {
	if rest, err := fastjson.Parse(object, &decoded, fastjson.DontMatchCaseInsensitiveStructFields|fastjson.DontCopyRawMessage); err != nil || len(rest) > 0 {
		return *new(T)
	}
	return decoded
}

// usualCall returns what the SDK would decode from a call as clients write it, in one pass and
// with no copy of its params. For any other message it returns nil.
func usualCall(data []byte) *jsonrpc.Request {
	if !wire.IsShallow(data) {
		return nil
	}
	m := decodeInPlace[struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Method  json.RawMessage `json:"method"`
		Params  json.RawMessage `json:"params"`
		Error   json.RawMessage `json:"error"`
	}](data)
	method, id := gjson.ParseBytes(m.Method), gjson.ParseBytes(m.ID)
	if m.Version != "2.0" || !isPlainString(method) || !utf8.ValidString(method.Str) || m.Params == nil || m.Error != nil {
		return nil
	}
	var value any = json.Number(id.Raw)
	if isPlainString(id) && utf8.ValidString(id.Str) {
		value = id.Str
	}
	call := &jsonrpc.Request{Method: method.Str, Params: m.Params}
	var err error
	if call.ID, err = jsonrpc.MakeID(value); err != nil {
		return nil
	}
	return call
}

// isPlainString is false for a string with escapes, on some of which decoders differ.
func isPlainString(value gjson.Result) bool {
	return value.Type == gjson.String && len(value.Raw) == len(value.Str)+len(`""`)
}

// Trim takes white space and a byte order mark off a message.
func Trim(data []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))) }

func isBatch(data []byte) bool { return bytes.HasPrefix(data, []byte("[")) }

// Parse returns the calls in a trimmed message or batch on a protocol version. For
// what the SDK would answer in plain text, by hanging up, or as if it were whole,
// it returns a JSON-RPC error to send instead.
func Parse(data []byte, version string) (calls []*jsonrpc.Request, refusal []byte) {
	if call := usualCall(data); call != nil {
		return []*jsonrpc.Request{call}, nil
	}
	calls, refusal = decodeCalls(data, version)
	// The SDK stops at the end of the first value. The quicker check recurses, so it
	// comes only once the SDK has checked the depth.
	if (refusal != nil || !gjson.ValidBytes(data)) && !json.Valid(data) {
		return nil, Refusal(data, jsonrpc.CodeParseError, "the message is not valid JSON: %v", json.Unmarshal(data, new(json.RawMessage)))
	}
	return calls, refusal
}

func decodeCalls(data []byte, version string) (calls []*jsonrpc.Request, refusal []byte) {
	items := []json.RawMessage{data}
	if isBatch(data) {
		var err error
		if items, err = splitBatch(data, version); err != nil {
			return nil, Refusal(nil, jsonrpc.CodeInvalidRequest, "the batch is refused: %v", err)
		}
	}
	for _, item := range items {
		message, err := jsonrpc.DecodeMessage(item)
		if err != nil {
			return nil, Refusal(data, jsonrpc.CodeInvalidRequest, "the message is not valid JSON-RPC: %.200s", err.Error())
		}
		if req, ok := message.(*jsonrpc.Request); ok && req.IsCall() {
			if req.Params == nil && (req.Method == wire.MethodCallTool || req.Method == wire.MethodListen) {
				return nil, Refusal(data, jsonrpc.CodeInvalidRequest, "%s needs params", req.Method)
			}
			calls = append(calls, req)
		}
	}
	return calls, nil
}

func splitBatch(data []byte, version string) (items []json.RawMessage, err error) {
	const firstWithout = "2025-06-18"
	if version >= firstWithout {
		return nil, errors.New("this protocol version has none")
	}
	// The SDK's limit on depth holds for the batch as a whole, and only this applies it.
	if _, err := jsonrpc.DecodeMessage(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":0,"result":%s}`, data)); err != nil {
		return nil, err
	}
	if err = json.Unmarshal(data, &items); err == nil && len(items) == 0 {
		err = errors.New("it is empty")
	}
	return items, err
}

// lastID finds an ID that follows the params, where the TypeScript SDK puts it.
var lastID = regexp.MustCompile(`,\s*"id"\s*:\s*(-?\d+|"[^"\\]*")(?:\s*,\s*"\w+"\s*:\s*"[^"\\]*")*\s*}\s*$`)

// requestID returns the ID of a request that may be malformed or cut short, or null.
// That of a response is the server's own, and would fail an unrelated request.
func requestID(start, end []byte) json.RawMessage {
	found := gjson.GetManyBytes(start, "id", "result", "error")
	id := found[0]
	if match := lastID.FindSubmatch(end); match != nil {
		id = gjson.ParseBytes(match[1])
	}
	if found[1].Exists() || found[2].Exists() || id.Type != gjson.String && id.Type != gjson.Number || !json.Valid([]byte(id.Raw)) {
		return json.RawMessage("null")
	}
	return json.RawMessage(id.Raw)
}

func encodeError(id json.RawMessage, code int64, message string) []byte {
	encoded, _ := json.Marshal(struct { // every field always encodes
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Error   jsonrpc.Error   `json:"error"`
	}{"2.0", id, jsonrpc.Error{Code: code, Message: message}})
	return encoded
}

// Refusal returns a JSON-RPC error that answers message, under its ID if that can
// be found.
func Refusal(message []byte, code int64, format string, args ...any) []byte {
	return encodeError(requestID(message, nil), code, fmt.Sprintf(format, args...))
}

// TooLarge refuses a message of which only the start, and perhaps the end, was kept.
func TooLarge(start, end []byte, limit int64) []byte {
	return encodeError(requestID(start, end), jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is larger than the limit of %d bytes", limit))
}

// IDInUse refuses a message with the ID of a request that is not yet answered. It
// has no ID, which would seem to answer that request.
func IDInUse() []byte {
	return Refusal(nil, jsonrpc.CodeInvalidRequest, "a request with this ID is already in flight")
}

// CheckNameHeader returns a refusal if a request about a task names another in Mcp-Name.
// The SDK checks that header for its own methods only. A client must send it, but FastMCP 4
// does not, and it serves only for routing, which no node needs.
func CheckNameHeader(header http.Header, req *jsonrpc.Request, message []byte) (refusal []byte) {
	if req.Method != wire.MethodGet && req.Method != wire.MethodUpdate && req.Method != wire.MethodCancel {
		return nil
	}
	id := gjson.ParseBytes(decodeInPlace[struct {
		TaskID json.RawMessage `json:"taskId"`
	}](req.Params).TaskID)
	if id.Type != gjson.String {
		return nil // the method's own check says more
	}
	if names := header.Values(wire.HeaderName); len(names) > 1 || len(names) == 1 && decodeNameHeader(names[0]) != id.Str {
		return Refusal(message, mcp.CodeHeaderMismatch, "header mismatch: %s needs one %s header, equal to params.taskId", req.Method, wire.HeaderName)
	}
	return nil
}

func decodeNameHeader(value string) string {
	inner, starts := strings.CutPrefix(value, "=?base64?")
	if inner, ends := strings.CutSuffix(inner, "?="); starts && ends {
		if decoded, err := base64.StdEncoding.DecodeString(inner); err == nil {
			return string(decoded)
		}
	}
	return value
}
