package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"sync"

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
	return session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{Meta: mcp.Meta{wrappedKey: notification{"2.0", method, params}}})
}

// The SDK copies a message five times on its way out. So a large value goes round it: the
// wrapper has a random token in the value's place, and names that token under this key.
const tokenKey = "mcptasks_token"

var bypassing sync.Map // a token, as JSON, to the value that it stands for

// NotifyTask is [Notify] for a task, whose result may be large. It is only for protocol
// 2026-07-28, on which the SDK keeps no message to send again.
func NotifyTask(ctx context.Context, session *mcp.ServerSession, task wire.Task) error {
	const large = 64 << 10
	if len(task.Result) <= large || !isVerbatim(task.Result) {
		return Notify(ctx, session, wire.NotifyTask, &task)
	}
	token := `"` + rand.Text() + `"`
	bypassing.Store(token, []byte(task.Result))
	defer bypassing.Delete(token)
	task.Result = json.RawMessage(token)
	return session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{Meta: mcp.Meta{
		wrappedKey: notification{"2.0", wire.NotifyTask, &task}, tokenKey: task.Result,
	}})
}

// isVerbatim reports whether value is JSON that can be sent as it is, on one line.
func isVerbatim(value []byte) bool {
	return bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 && isJSON(value)
}

// isJSON is [json.Valid], only quicker. The quick check recurses, so it is not for what may be deep.
func isJSON(value []byte) bool {
	if nesting(value) > 10_000 {
		return json.Valid(value)
	}
	return fastjson.Valid(value)
}

var wrapperStart = []byte(`{"jsonrpc":"2.0","method":"` + wire.NotifyProgress + `","params":`)

// wrappedIn returns the pieces of the notification that params wrap, or nil.
func wrappedIn(params []byte) [][]byte {
	found := gjson.GetManyBytes(params, "_meta."+wrappedKey, "progressToken", "_meta."+tokenKey)
	if !found[0].IsObject() || found[1].Type != gjson.Null { // a real progress notification has a token
		return nil
	}
	message := []byte(found[0].Raw)
	if value, ok := bypassing.Load(found[2].Raw); ok {
		before, after, _ := bytes.Cut(message, []byte(found[2].Raw))
		return [][]byte{before, value.([]byte), after}
	}
	return [][]byte{message}
}

// unwrapped replaces such a wrapper with its notification in one write of the SDK's: a line of
// JSON, or a server-sent event, each of which ends in the whole message. It returns the pieces
// to send, or nil if frame is no wrapper.
func unwrapped(frame []byte) [][]byte {
	start := bytes.IndexByte(frame, '{')
	if start < 0 || !bytes.HasPrefix(frame[start:], wrapperStart) {
		return nil
	}
	message := wrappedIn(frame[start+len(wrapperStart):])
	if message == nil {
		return nil
	}
	return slices.Concat([][]byte{frame[:start]}, message, [][]byte{frame[bytes.LastIndexByte(frame, '}')+1:]})
}

// unwrap returns what to send for frame, in one piece.
func unwrap(frame []byte) []byte {
	if pieces := unwrapped(frame); pieces != nil {
		return slices.Concat(pieces...)
	}
	return frame
}

// Unwrapping returns a writer for the SDK's HTTP handler through which [Notify] works.
func Unwrapping(w http.ResponseWriter) http.ResponseWriter { return unwrappingWriter{w} }

type unwrappingWriter struct{ http.ResponseWriter }

func (w unwrappingWriter) Write(frame []byte) (int, error) {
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

// Unwrap lets the SDK flush.
func (w unwrappingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// A RawResult is a result that is JSON already. Its Meta is added to the _meta in
// that JSON, and no other value is re-encoded.
type RawResult struct {
	mcp.ResultBase
	JSON []byte
	Omit string // a field to leave out, if any
}

// MarshalJSON implements [json.Marshaler].
func (r *RawResult) MarshalJSON() ([]byte, error) {
	meta := maps.Clone(r.Meta)
	out := append(make([]byte, 0, len(r.JSON)+256), '{')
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
