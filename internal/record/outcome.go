package record

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// EncodeResult returns the outcome of a completed task, which is the result as
// protocol 2026-07-28 sends it.
func EncodeResult(res *mcp.CallToolResult) ([]byte, error) {
	var errs []error
	raw := func(encoded []byte, err error) json.RawMessage {
		errs = append(errs, err)
		return encoded
	}
	stored := struct {
		ResultType string            `json:"resultType"`
		Meta       json.RawMessage   `json:"_meta,omitempty"`
		Content    []json.RawMessage `json:"content"`
		Structured json.RawMessage   `json:"structuredContent,omitempty"`
		IsError    bool              `json:"isError,omitempty"`
	}{ResultType: wire.ResultComplete, Content: make([]json.RawMessage, len(res.Content)), IsError: res.IsError}
	if len(res.Meta) > 0 {
		stored.Meta = raw(json.Marshal(res.Meta))
	}
	if res.StructuredContent != nil {
		stored.Structured = raw(json.Marshal(res.StructuredContent))
	}
	size := len(stored.Meta) + len(stored.Structured) + 96
	for i, content := range res.Content {
		stored.Content[i] = raw(encodeContent(content))
		size += len(stored.Content[i]) + 1
	}
	if err := cmp.Or(errs...); err != nil {
		return nil, fmt.Errorf("the result cannot be encoded: %w", err)
	}
	return fastjson.Append(make([]byte, 0, size), &stored, fastjson.TrustRawMessage)
}

// encodeContent calls the SDK's own encoders directly, since [json.Marshal] would take longer to
// check their output than they take to make it.
func encodeContent(content mcp.Content) ([]byte, error) {
	switch content.(type) {
	case *mcp.TextContent, *mcp.ImageContent, *mcp.AudioContent, *mcp.EmbeddedResource:
		if !reflect.ValueOf(content).IsNil() {
			return content.MarshalJSON()
		}
	}
	return json.Marshal(content)
}

// DecodeResult is the inverse of [EncodeResult]. Structured content stays a
// [json.RawMessage], so that its large numbers stay exact.
func DecodeResult(stored []byte) (*mcp.CallToolResult, error) {
	var decoded mcp.CallToolResult
	if err := decoded.UnmarshalJSON(stored); err != nil {
		return nil, fmt.Errorf("reading the stored result: %w", err)
	}
	res := &mcp.CallToolResult{Meta: decoded.Meta, IsError: decoded.IsError}
	if len(decoded.Content) > 0 {
		res.Content = decoded.Content
	}
	if structured := gjson.GetBytes(stored, "structuredContent"); structured.Exists() {
		res.StructuredContent = json.RawMessage(structured.Raw)
	}
	return res, nil
}

// ErrorText returns the text of a stored result that reports an error.
func ErrorText(result []byte) string {
	var texts []string
	for _, text := range gjson.GetBytes(result, `content.#(type=="text")#.text`).Array() {
		texts = append(texts, text.Str)
	}
	return strings.TrimSpace(strings.Join(texts, "\n"))
}

// Abridge cuts the middle out of a text of more than size bytes. An error that wraps others
// has its cause at the end.
func Abridge(text string, size int) string {
	const mark = " … "
	if len(text) <= size {
		return text
	}
	half := (size - len(mark)) / 2
	return strings.ToValidUTF8(text[:half], "") + mark + strings.ToValidUTF8(text[len(text)-half:], "")
}

// EncodeError returns the outcome of a task that failed with err, which is the error
// as the SDK would have sent it, and that error's message.
func EncodeError(err error) (stored []byte, message string) {
	sent, same := err.(*jsonrpc.Error) //nolint:errorlint // a wrapped one keeps only its code
	switch {
	case !same:
		sent = wire.InternalError("%s", err.Error())
		if wrapped, ok := errors.AsType[*jsonrpc.Error](err); ok {
			sent.Code = wrapped.Code
		}
	case sent == nil:
		sent = wire.InternalError("internal error")
	}
	if stored, err = json.Marshal(sent); err != nil { // its data is not JSON
		return EncodeError(wire.Errorf(sent.Code, "%s", sent.Message))
	}
	return stored, sent.Message
}

// ErrorOf returns the error that a failed or cancelled task stands for. The task must
// have been read with its outcome.
func ErrorOf(t *taskstore.Task) *jsonrpc.Error {
	stored := new(jsonrpc.Error)
	if json.Unmarshal(t.Outcome, stored) == nil {
		return stored
	}
	if t.Status == taskstore.Cancelled {
		return wire.InternalError("The task was cancelled.")
	}
	return wire.InternalError("%s", t.Message) // the library failed it, and stored no outcome
}

// A report is what outside work came to: {"result": ...} or {"error": ...}.

// ReportResult returns the report of a result from [EncodeResult].
func ReportResult(result []byte) []byte {
	return slices.Concat([]byte(`{"result":`), result, []byte(`}`))
}

// ReportError returns the report of a failure.
func ReportError(err error) []byte {
	stored, _ := EncodeError(err)
	return slices.Concat([]byte(`{"error":`), stored, []byte(`}`))
}

// DecodeReport returns what a handler would have returned in place of the report.
func DecodeReport(stored []byte) (*mcp.CallToolResult, error) {
	var report struct {
		Result json.RawMessage `json:"result"`
		Error  *jsonrpc.Error  `json:"error"`
	}
	if err := json.Unmarshal(stored, &report); err != nil {
		return nil, wire.InternalError("the stored report of the outside work is damaged")
	}
	if report.Error != nil {
		return nil, report.Error
	}
	return DecodeResult(report.Result)
}
