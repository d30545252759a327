package agenttools

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Funcs is a [Server] made of Go functions, so that they take the same options
// as any other tools. Each runs with its caller's context.
type Funcs []*Function

// A Function is a Go function as a tool. Make one with [Func].
type Function struct {
	tool *mcp.Tool
	run  func(context.Context, json.RawMessage) (*mcp.CallToolResult, error)
}

// Func makes a tool of fn. Unless tool has an input schema, it is inferred from
// In, and arguments are checked against it. A string from fn is the result's
// text, a [*mcp.CallToolResult] is the result, and anything else is its
// structured content. An error from fn is shown to the model.
//
// Like [mcp.AddTool], it panics on a tool that is wrongly defined.
func Func[In, Out any](tool *mcp.Tool, fn func(context.Context, In) (Out, error)) *Function {
	tool = new(*tool)
	rules, err := resolveInput[In](tool)
	if err != nil {
		panic(fmt.Errorf("agenttools.Func %q: input schema: %w", tool.Name, err))
	}
	return &Function{tool, func(ctx context.Context, arguments json.RawMessage) (*mcp.CallToolResult, error) {
		var (
			fields map[string]any
			in     In
		)
		err := json.Unmarshal(arguments, &fields)
		if err == nil {
			err = rules.Validate(fields)
		}
		if err == nil {
			err = json.Unmarshal(arguments, &in)
		}
		if err != nil {
			return nil, fmt.Errorf("invalid arguments: %w", err)
		}
		out, err := fn(ctx, in)
		if err != nil {
			return nil, err
		}
		return resultOf(out)
	}}
}

func resolveInput[In any](tool *mcp.Tool) (*jsonschema.Resolved, error) {
	if tool.InputSchema == nil {
		inferred, err := jsonschema.For[In](nil)
		if err != nil {
			return nil, err
		}
		if inferred.Type != "object" && !slices.Contains(inferred.Types, "object") {
			return nil, fmt.Errorf("the input is a %T, and must be a struct or a map", *new(In))
		}
		tool.InputSchema = inferred
	}
	data, err := json.Marshal(tool.InputSchema)
	if err != nil {
		return nil, err
	}
	var rules jsonschema.Schema
	if err := json.Unmarshal(data, &rules); err != nil {
		return nil, err
	}
	return rules.Resolve(nil)
}

func resultOf(out any) (*mcp.CallToolResult, error) {
	switch out := out.(type) {
	case string:
		return textResult(out), nil
	case *mcp.CallToolResult:
		if out == nil {
			return new(mcp.CallToolResult), nil
		}
		return out, nil
	}
	data, err := json.Marshal(out)
	if err != nil {
		return nil, fmt.Errorf("encoding the result: %w", err)
	}
	res := textResult(string(data))
	res.StructuredContent = json.RawMessage(data)
	return res, nil
}

func (fs Funcs) open(string) (*backend, error) {
	seen := map[string]bool{}
	for _, f := range fs {
		if seen[f.tool.Name] {
			return nil, fmt.Errorf("two functions are named %q", f.tool.Name)
		}
		seen[f.tool.Name] = true
	}
	return &backend{funcs: fs}, nil
}

func (Funcs) advise(*ServerError, int) {}

func (fs Funcs) list() (tools []*mcp.Tool) {
	for _, f := range fs {
		tools = append(tools, f.tool)
	}
	return tools
}

func (fs Funcs) call(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	i := slices.IndexFunc(fs, func(f *Function) bool { return f.tool.Name == params.Name })
	if i < 0 {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf("unknown tool %q", params.Name)}
	}
	arguments := []byte("{}")
	if params.Arguments != nil {
		var err error
		if arguments, err = json.Marshal(params.Arguments); err != nil {
			return nil, fmt.Errorf("encoding the arguments: %w", err)
		}
	}
	res, err := fs[i].run(ctx, arguments)
	if err != nil && ctx.Err() == nil {
		return errorResult(err), nil
	}
	return res, err
}
