package wire

import (
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// CodeLimit is the error code for a caller who has too many unfinished tasks.
const CodeLimit = 429

// Errorf returns a JSON-RPC error.
func Errorf(code int64, format string, args ...any) *jsonrpc.Error {
	return &jsonrpc.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// InvalidParams returns error -32602.
func InvalidParams(format string, args ...any) *jsonrpc.Error {
	return Errorf(jsonrpc.CodeInvalidParams, format, args...)
}

// InternalError returns error -32603.
func InternalError(format string, args ...any) *jsonrpc.Error {
	return Errorf(jsonrpc.CodeInternalError, format, args...)
}

// missingCapability returns error -32021. required is the JSON of the capabilities
// that the client would have to declare.
func missingCapability(message, required string) *jsonrpc.Error {
	return &jsonrpc.Error{
		Code: mcp.CodeMissingRequiredClientCapabilities, Message: message,
		Data: json.RawMessage(`{"requiredCapabilities":` + required + `}`),
	}
}

// MissingExtension returns error -32021 for the tasks extension.
func MissingExtension(message string) *jsonrpc.Error {
	return missingCapability(message, `{"extensions":{"`+Extension+`":{}}}`)
}

// TaskNotFound is the message of the invalid-params error for a task that the server does not
// have. A notification can carry no error, so it gives such a task as failed with this one.
const TaskNotFound = "task not found"
