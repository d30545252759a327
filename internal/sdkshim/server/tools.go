package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// A Registration is one addition of a tool to a server.
//
// The SDK cannot be asked whether a tool has since been removed or replaced, except by
// a request that the host's middleware would see and might filter. So this reads the
// server's table of tools by reflection, which is the one place where this module looks
// past the SDK's public API. It writes nothing. If a later SDK keeps its tools
// otherwise, every registration stays current, and a test fails.
type Registration struct {
	server *mcp.Server
	name   reflect.Value
	entry  reflect.Value
	schema any
	number uint64
}

var registrations atomic.Uint64

// Registered returns the registration of a tool that has just been added to the server.
func Registered(server *mcp.Server, tool *mcp.Tool) Registration {
	r := Registration{server: server, name: reflect.ValueOf(tool.Name), schema: tool.InputSchema, number: registrations.Add(1)}
	r.entry = r.lookUp()
	return r
}

// serial tells registrations apart, and is 0 if r is nil.
func (r *Registration) serial() uint64 {
	if r == nil {
		return 0
	}
	return r.number
}

// hasHeaderParams reports whether the tool may have arguments that must also come as headers.
func (r *Registration) hasHeaderParams() bool {
	var schema any
	encoded, err := json.Marshal(r.schema)
	if err == nil {
		err = json.Unmarshal(encoded, &schema) // which undoes any escapes
	}
	return err != nil || strings.Contains(fmt.Sprint(schema), "x-mcp-header")
}

// Current reports whether the server still has this registration.
func (r Registration) Current() bool {
	if !r.entry.IsValid() {
		return true
	}
	entry := r.lookUp()
	return entry.IsValid() && entry.Pointer() == r.entry.Pointer()
}

// toolsField leads from an mcp.Server to its map of tools by name, or is nil.
var toolsField = func() []int {
	set, ok := reflect.TypeFor[mcp.Server]().FieldByName("tools")
	if !ok || set.Type.Kind() != reflect.Pointer || set.Type.Elem().Kind() != reflect.Struct {
		return nil
	}
	byName, ok := set.Type.Elem().FieldByName("features")
	if t := byName.Type; !ok || t.Kind() != reflect.Map || t.Key() != reflect.TypeFor[string]() || t.Elem().Kind() != reflect.Pointer {
		return nil
	}
	return append(set.Index, byName.Index...)
}()

func (r Registration) lookUp() (entry reflect.Value) {
	if toolsField != nil {
		// The SDK calls this under the lock that guards its tools.
		r.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			entry = reflect.ValueOf(r.server).Elem().FieldByIndex(toolsField).MapIndex(r.name)
			return next
		})
	}
	return entry
}

// DecodeArguments returns what the SDK would give a typed handler of the tool.
func DecodeArguments[In any](t *mcp.Tool, arguments json.RawMessage) (decoded In, err error) {
	err = callTyped(&mcp.Tool{Name: t.Name, InputSchema: t.InputSchema}, arguments, func(in In) any {
		decoded = in
		return nil
	})
	return decoded, err
}

// DecodeOutput returns structured content as a typed handler of the tool would return
// it. It checks the JSON against the output schema first, since decoding would hide a
// missing field.
func DecodeOutput[Out any](t *mcp.Tool, structured json.RawMessage) (out Out, err error) {
	if anything, ok := any(&out).(*any); ok {
		if structured != nil {
			*anything = structured // which the SDK checks
		}
		return out, nil
	}
	if structured == nil {
		return out, errors.New("validating tool output: the tool has an output schema, and the result has no structured content")
	}
	schema := t.OutputSchema
	if schema == nil {
		outType := reflect.TypeFor[Out]()
		if outType.Kind() == reflect.Pointer {
			outType = outType.Elem()
		}
		if schema, err = jsonschema.ForType(outType, nil); err != nil {
			return out, err
		}
	}
	if err := callTyped(&mcp.Tool{Name: t.Name, OutputSchema: schema}, nil, func(any) any { return structured }); err != nil {
		return out, err
	}
	err = json.Unmarshal(structured, &out)
	return out, err
}

// callTyped calls handle as a typed tool of a server of its own, so that the SDK
// applies the tool's schemas exactly as it does for the host's server.
func callTyped[In any](t *mcp.Tool, arguments json.RawMessage, handle func(In) (out any)) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "schemas"}, nil)
	mcp.AddTool(server, t, func(_ context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		return nil, handle(in), nil
	})
	res, err := Chain(server)(context.Background(), wire.MethodCallTool, &mcp.CallToolRequest{
		Session: Detach(server, "", wire.ExtensionVersion, new(mcp.InitializeParams)),
		Params:  &mcp.CallToolParamsRaw{Name: t.Name, Arguments: arguments},
	})
	if err != nil {
		return err
	}
	return res.(*mcp.CallToolResult).GetError()
}
