package server

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
)

const (
	maxDirectBody  = 64 << 10
	maxDirectDepth = 32
	maxEnvelope    = 4 << 10

	// protocolPrefix starts the keys of _meta that are the protocol's own.
	protocolPrefix = "io.modelcontextprotocol/"
)

// checkedHeaders are those that the SDK reads, but for Mcp-Name and a tool's Mcp-Param-*.
var checkedHeaders = []string{"Content-Type", "Accept", "Origin", "Sec-Fetch-Site", "Last-Event-Id", wire.HeaderVersion, wire.HeaderMethod}

// A directRequest is a request that has been decoded without the SDK.
type directRequest struct {
	*jsonrpc.Request
	envelope []byte
	logLevel mcp.LoggingLevel

	// It has one of these.
	call *mcp.CallToolParamsRaw
	task *wire.TaskParams
}

// decodeDirect returns nil for anything unusual.
func decodeDirect(r *http.Request, body []byte, call *jsonrpc.Request) *directRequest {
	if r.Header.Get(wire.HeaderVersion) != wire.ExtensionVersion || len(body) > maxDirectBody || !utf8.Valid(body) {
		return nil
	}
	req := &directRequest{Request: call}
	switch call.Method {
	case wire.MethodCallTool:
		req.call = new(mcp.CallToolParamsRaw)
	case wire.MethodGet, wire.MethodUpdate, wire.MethodCancel:
		req.task = new(wire.TaskParams)
	default:
		return nil
	}
	req.envelope = make([]byte, 0, 512)
	req.coverHTTP(r)
	usual := eachMember(gjson.ParseBytes(body), func(key string, value gjson.Result) bool {
		return key == "jsonrpc" || key == "id" || key == "method" || key == "params" && eachMember(value, req.decodeParam)
	})
	if !usual || len(req.envelope) > maxEnvelope {
		return nil
	}
	return req
}

// cover adds a named part to the envelope, so that no two lists of parts look alike.
func (req *directRequest) cover(name, value string) {
	req.envelope = append(binary.AppendUvarint(req.envelope, uint64(len(name))), name...)
	req.envelope = append(binary.AppendUvarint(req.envelope, uint64(len(value))), value...)
}

func (req *directRequest) coverHTTP(r *http.Request) {
	req.cover(r.Method, r.URL.EscapedPath()) // cross-origin protection has patterns for these
	req.cover("Host", r.Host)
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok {
		req.cover("address", local.String())
	}
	for _, name := range checkedHeaders {
		for _, value := range r.Header[name] {
			req.cover(name, value)
		}
	}
	if req.cover("method", req.Method); req.call != nil { // a task's name is for CheckNameHeader
		for _, value := range r.Header[wire.HeaderName] {
			req.cover(wire.HeaderName, value)
		}
	}
}

func (req *directRequest) decodeParam(key string, value gjson.Result) (usual bool) {
	switch {
	case key == "_meta":
		return req.decodeMeta(value)
	case key == "taskId" && req.task != nil:
		req.task.ID = strings.Clone(value.Str)
		return isPlainString(value)
	case key == "inputResponses" && req.task != nil:
		req.task.InputResponses = map[string]json.RawMessage{}
		return eachMember(value, func(key string, answer gjson.Result) bool {
			req.task.InputResponses[strings.Clone(key)] = json.RawMessage(answer.Raw)
			return answer.IsObject()
		})
	case key == "name" && req.call != nil:
		req.call.Name = strings.Clone(value.Str)
		req.cover(key, value.Str)
		return isPlainString(value)
	case key == "arguments" && req.call != nil:
		req.call.Arguments = json.RawMessage(value.Raw)
		return value.IsObject() && fitsFloats(value, maxDirectDepth)
	}
	return false
}

func (req *directRequest) decodeMeta(object gjson.Result) (usual bool) {
	meta := mcp.Meta{}
	if req.call != nil {
		req.call.Meta = meta
	} else {
		req.task.Meta = meta
	}
	object.Raw = strings.Clone(object.Raw) // or each string would keep the whole body in memory
	usual = eachMember(object, func(key string, value gjson.Result) (usual bool) {
		if strings.HasPrefix(key, protocolPrefix) {
			req.cover(key, value.Raw)
		}
		meta[key], usual = decodeValue(value, maxDirectDepth)
		return usual
	})
	level, _ := meta[mcp.MetaKeyLogLevel].(string)
	req.logLevel = mcp.LoggingLevel(level)
	return usual
}

// on returns the request as the SDK would give it to middleware.
func (req *directRequest) on(session *mcp.ServerSession, extra *mcp.RequestExtra) mcp.Request {
	if req.call != nil {
		return &mcp.CallToolRequest{Session: session, Params: req.call, Extra: extra, ID: req.ID}
	}
	return &mcp.ServerRequest[*wire.TaskParams]{Session: session, Params: req.task, Extra: extra, ID: req.ID}
}

// eachMember reports whether object is one, of a few distinct keys, and visit took them all.
func eachMember(object gjson.Result, visit func(key string, value gjson.Result) bool) (usual bool) {
	const maxMembers = 32
	keys := make([]string, 0, maxMembers)
	if usual = object.IsObject(); usual {
		object.ForEach(func(key, value gjson.Result) bool {
			if usual = len(keys) < maxMembers && isPlainString(key) && !slices.Contains(keys, key.Str) && visit(key.Str, value); usual {
				keys = append(keys, key.Str)
			}
			return usual
		})
	}
	return usual
}

// isPlainString is false for a string with escapes, on some of which decoders differ.
func isPlainString(value gjson.Result) bool {
	return value.Type == gjson.String && len(value.Raw) == len(value.Str)+len(`""`)
}

func decodeValue(value gjson.Result, depth int) (decoded any, usual bool) {
	switch {
	case depth == 0:
		return nil, false
	case value.IsObject():
		object := map[string]any{}
		return object, eachMember(value, func(key string, member gjson.Result) (usual bool) {
			object[key], usual = decodeValue(member, depth-1)
			return usual
		})
	case value.IsArray():
		array := []any{}
		for _, item := range value.Array() {
			if decoded, usual = decodeValue(item, depth-1); !usual {
				return nil, false
			}
			array = append(array, decoded)
		}
		return array, true
	case value.Type == gjson.String:
		return value.Str, isPlainString(value)
	}
	return value.Value(), !math.IsInf(value.Num, 0)
}

// fitsFloats is false if value has a number that the SDK cannot decode.
func fitsFloats(value gjson.Result, depth int) (fits bool) {
	if fits = depth > 0 && !math.IsInf(value.Num, 0); fits && value.Type == gjson.JSON {
		value.ForEach(func(_, inner gjson.Result) bool {
			fits = fitsFloats(inner, depth-1)
			return fits
		})
	}
	return fits
}
