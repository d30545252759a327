package server

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// The SDK sends only the notifications that it knows. Any other is wrapped in the _meta
// of a progress notification, and unwrapped as the SDK writes that out.
const wrappedKey = "mcptasks_wrapped"

type notification struct {
	Version string `json:"jsonrpc"`
	Method  string `json:"method"`
	Params  any    `json:"params"`
}

// Notify sends any notification on a session whose output passes through this
// package.
func Notify(ctx context.Context, session *mcp.ServerSession, method string, params any) error {
	return session.NotifyProgress(ctx, wrap(method, params))
}

func wrap(method string, params any) *mcp.ProgressNotificationParams {
	return &mcp.ProgressNotificationParams{Meta: mcp.Meta{wrappedKey: notification{"2.0", method, params}}}
}

// isVerbatim reports whether value is JSON that can be sent as it is, on one line.
func isVerbatim(value []byte) bool {
	return bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 && wire.IsShallow(value) && fastjson.Valid(value)
}

var wrapperStart = []byte(`{"jsonrpc":"2.0","method":"` + wire.NotifyProgress + `","params":`)

// wrappedIn returns the notification that params wrap, or nil.
func wrappedIn(params []byte) []byte {
	found := gjson.GetManyBytes(params, "_meta."+wrappedKey, "progressToken")
	if !found[0].IsObject() || found[1].Type != gjson.Null { // a real progress notification has a token
		return nil
	}
	return []byte(found[0].Raw)
}

// unwrapped replaces such a wrapper with its notification, and a token with its result, in one
// write of the SDK's: a line of JSON, or a server-sent event, each of which ends in the whole
// message. It returns the pieces to send, or nil if frame has neither.
func unwrapped(frame []byte) [][]byte {
	start, end := bytes.IndexByte(frame, '{'), bytes.LastIndexByte(frame, '}')+1
	if start < 0 || end < start {
		return nil
	}
	message, wrapped := frame[start:end], false
	if params, ok := bytes.CutPrefix(message, wrapperStart); ok {
		if inner := wrappedIn(params); inner != nil {
			message, wrapped = inner, true
		}
	}
	pieces, hasToken := withResult(message)
	switch {
	case !hasToken && !wrapped:
		return nil
	case !hasToken:
		pieces = [][]byte{message}
	case pieces == nil:
		pieces = [][]byte{encodeError(json.RawMessage(gjson.GetBytes(message, "id").Raw), errResultGone.Code, errResultGone.Message)}
	}
	return slices.Concat([][]byte{frame[:start]}, pieces, [][]byte{frame[end:]})
}

// unwrap returns what to send for frame, in one piece.
func unwrap(frame []byte) []byte {
	if pieces := unwrapped(frame); pieces != nil {
		return slices.Concat(pieces...)
	}
	return frame
}

// Unwrapping returns a writer for the response to that many calls, through which [Notify] and
// [SetAsideResult] work.
func Unwrapping(w http.ResponseWriter, calls int) http.ResponseWriter {
	return &unwrappingWriter{ResponseWriter: w, oneCall: calls == 1}
}

type unwrappingWriter struct {
	http.ResponseWriter
	oneCall  bool // the HTTP request has only one call
	answered bool // the last write was its answer
}

// These surround a message in a server-sent event that has no event ID.
const eventStart, eventEnd = "event: message\ndata: ", "\n\n"

// isAnswer reports whether frame is such an event, and its message is a response.
func isAnswer(frame []byte) bool {
	rest, ok := bytes.CutPrefix(frame, []byte(eventStart+`{"jsonrpc":"2.0","id":`))
	rest = bytes.TrimLeft(rest, "0123456789")
	return ok && !bytes.HasPrefix(rest, []byte(`,"method"`)) // the server's own requests have numbers
}

func (w *unwrappingWriter) Write(frame []byte) (int, error) {
	w.answered = w.oneCall && isAnswer(frame)
	pieces := unwrapped(frame)
	if pieces == nil {
		return w.ResponseWriter.Write(frame)
	}
	for _, piece := range pieces {
		if _, err := w.ResponseWriter.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(frame), nil
}

// FlushError holds back the last answer, so that it leaves together with the end of the response.
func (w *unwrappingWriter) FlushError() error {
	if w.answered {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Unwrap is for [http.ResponseController], as is FlushError.
func (w *unwrappingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// A RawResult is a result that is JSON already. Its Meta is added to the _meta in
// that JSON, and no other value is re-encoded.
type RawResult struct {
	mcp.ResultBase
	JSON []byte
	Omit string // a field to leave out, if any
}

// MarshalJSON implements [json.Marshaler].
func (r *RawResult) MarshalJSON() ([]byte, error) { return r.appendTo(nil) }

// verbatimMembers returns the members of r.JSON that are sent, without the braces, if they
// are in one piece and have no _meta to merge. They usually are.
func (r *RawResult) verbatimMembers() (members []byte, ok bool) {
	const first = `{"resultType":"complete",`
	if !bytes.HasPrefix(r.JSON, []byte(first)) || !bytes.HasSuffix(r.JSON, []byte("}")) || gjson.GetBytes(r.JSON, "_meta").Exists() {
		return nil, false
	}
	if r.Omit == "resultType" {
		return r.JSON[len(first) : len(r.JSON)-1], true
	}
	return r.JSON[1 : len(r.JSON)-1], r.Omit == ""
}

func (r *RawResult) appendTo(out []byte) ([]byte, error) {
	meta := r.Meta
	out = append(slices.Grow(out, len(r.JSON)+128), '{')
	if members, ok := r.verbatimMembers(); ok {
		out = append(append(out, members...), ',')
	} else {
		meta = maps.Clone(meta)
		gjson.ParseBytes(r.JSON).ForEach(func(key, value gjson.Result) bool {
			if key.Str == "_meta" && len(meta) > 0 {
				value.ForEach(func(key, value gjson.Result) bool {
					if key.Str != wire.MetaRelatedTask || meta[key.Str] == nil {
						meta[key.Str] = json.RawMessage(value.Raw)
					}
					return true
				})
			} else if key.Str != r.Omit {
				out = append(append(append(append(out, key.Raw...), ':'), value.Raw...), ',')
			}
			return true
		})
	}
	if len(meta) == 0 {
		return append(bytes.TrimSuffix(out, []byte(",")), '}'), nil
	}
	encoded, err := json.Marshal(meta)
	return append(append(append(out, `"_meta":`...), encoded...), '}'), err
}

type empty struct{}

type legacyCapabilities struct {
	*mcp.ServerCapabilities
	Tasks struct {
		List     *empty `json:"list,omitempty"`
		Cancel   empty  `json:"cancel"`
		Requests struct {
			Tools struct {
				Call empty `json:"call"`
			} `json:"tools"`
		} `json:"requests"`
	} `json:"tasks"`
}

// WithLegacyTasks adds capabilities.tasks to an initialize result.
func WithLegacyTasks(res *mcp.InitializeResult, list bool) mcp.Result {
	capabilities := legacyCapabilities{ServerCapabilities: res.Capabilities}
	if list {
		capabilities.Tasks.List = new(empty)
	}
	return &struct {
		*mcp.InitializeResult
		Capabilities legacyCapabilities `json:"capabilities"`
	}{res, capabilities}
}

// WithTaskSupport adds execution.taskSupport to each listed tool for which
// support gives one.
func WithTaskSupport(res *mcp.ListToolsResult, support func(tool string) string) mcp.Result {
	type execution struct {
		TaskSupport string `json:"taskSupport"`
	}
	type tool struct {
		*mcp.Tool
		Execution execution `json:"execution,omitzero"`
	}
	tools := make([]tool, len(res.Tools))
	for i, t := range res.Tools {
		tools[i] = tool{t, execution{support(t.Name)}}
	}
	return &struct {
		*mcp.ListToolsResult
		Tools []tool `json:"tools"`
	}{res, tools}
}
