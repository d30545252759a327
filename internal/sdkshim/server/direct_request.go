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

	"github.com/modelcontextprotocol/go-sdk/auth"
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

// checkedHeaders are those that the SDK checks, except Mcp-Name and a tool's Mcp-Param-*.
var checkedHeaders = []string{"Content-Type", "Accept", "Origin", "Sec-Fetch-Site", "Last-Event-Id", wire.HeaderVersion, wire.HeaderMethod}

// A directRequest is a request that has been decoded without the SDK.
type directRequest struct {
	*jsonrpc.Request
	modern   bool // it is on 2026-07-28
	envelope []byte
	meta     mcp.Meta // on 2026-07-28, without the protocol's own keys, which its precedent has

	// It has one of these.
	call *mcp.CallToolParamsRaw
	task *wire.TaskParams

	asTask bool // the call has params.task
}

// decodeDirect returns nil for anything unusual. The envelope uses room, if it fits.
func decodeDirect(room *scratch, r *http.Request, body []byte, call *jsonrpc.Request, version string) *directRequest {
	if r.Header.Get(wire.HeaderVersion) != version || len(body) > maxDirectBody || !utf8.Valid(body) {
		return nil
	}
	req := &directRequest{Request: call, modern: version == wire.ExtensionVersion}
	switch method := call.Method; {
	case method == wire.MethodCallTool:
		req.call = new(mcp.CallToolParamsRaw)
	case method == wire.MethodGet, method == wire.MethodCancel, method == wire.MethodUpdate && req.modern, method == wire.MethodResult && !req.modern:
		req.task = new(wire.TaskParams)
	default:
		return nil
	}
	req.envelope = room[:0]
	req.coverHTTP(r)
	usual := eachMember(gjson.ParseBytes(body), func(key string, value gjson.Result) bool {
		return key == "jsonrpc" || key == "id" || key == "method" || key == "params" && eachMember(value, req.decodeParam)
	})
	if !usual || call.Params == nil || len(req.envelope) > maxEnvelope || req.call != nil && !req.modern && !req.asTask {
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
	switch local := r.Context().Value(http.LocalAddrContextKey).(type) {
	case *net.TCPAddr:
		req.cover("IP", string(local.IP))
		req.cover("zone", local.Zone)
	case net.Addr:
		req.cover("address", local.String())
	}
	for _, name := range checkedHeaders {
		for _, value := range r.Header[name] {
			req.cover(name, value)
		}
	}
	req.cover("method", req.Method)
	if req.call != nil { // otherwise Mcp-Name is a task's ID, which CheckNameHeader checks every time
		for _, value := range r.Header[wire.HeaderName] {
			req.cover(wire.HeaderName, value)
		}
	}
}

func (req *directRequest) decodeParam(key string, value gjson.Result) (usual bool) {
	switch {
	case key == "_meta":
		return req.decodeMeta(value)
	case key == "task" && req.call != nil && !req.modern: // DroppedFrom reads its value
		req.asTask = true
		return value.IsObject()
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
	req.meta = mcp.Meta{}
	return eachMember(object, func(key string, value gjson.Result) (usual bool) {
		if strings.HasPrefix(key, protocolPrefix) {
			if req.cover(key, value.Raw); req.modern {
				return true
			}
		}
		req.meta[strings.Clone(key)], usual = decodeValue(value, maxDirectDepth)
		return usual
	})
}

// on returns the request as the SDK would give it to middleware.
func (req *directRequest) on(session *mcp.ServerSession, meta mcp.Meta, r *http.Request) mcp.Request {
	extra := &mcp.RequestExtra{TokenInfo: auth.TokenInfoFromContext(r.Context()), Header: r.Header, CloseSSEStream: func(mcp.CloseSSEStreamArgs) {}}
	if req.call != nil {
		req.call.Meta = meta
		return &mcp.CallToolRequest{Session: session, Params: req.call, Extra: extra, ID: req.ID}
	}
	req.task.Meta = meta
	return &mcp.ServerRequest[*wire.TaskParams]{Session: session, Params: req.task, Extra: extra, ID: req.ID}
}

// eachMember visits the members of a JSON object. It returns false if visit does, or if the object
// is unusual: it is not an object, or has many keys, a repeated key or a key with escapes.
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

// decodeValue decodes as the SDK does into an any. It copies strings, each of which would
// otherwise keep the whole body in memory.
func decodeValue(value gjson.Result, depth int) (decoded any, usual bool) {
	switch {
	case depth == 0:
		return nil, false
	case value.IsObject():
		object := map[string]any{}
		return object, eachMember(value, func(key string, member gjson.Result) (usual bool) {
			object[strings.Clone(key)], usual = decodeValue(member, depth-1)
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
		return strings.Clone(value.Str), isPlainString(value)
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
