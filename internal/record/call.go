package record

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// The sizes that a host allows unless it says otherwise.
const (
	DefaultMaxInput  = 4 << 20
	DefaultMaxResult = 16 << 20
)

const (
	maxCallerValue  = 4 << 10
	maxCallerSecret = 16 << 10
)

// A Call is all that a later run knows of the request that started its task. It has
// no token, header or TokenInfo.Extra. Stored, it is one line of JSON and then the
// arguments byte for byte.
type Call struct {
	Arguments      json.RawMessage      `json:"-"`
	Meta           mcp.Meta             `json:"meta,omitempty"`
	InputResponses mcp.InputResponseMap `json:"inputResponses,omitempty"`
	RequestState   string               `json:"requestState,omitempty"`

	// Reached is set if the handler had gone on to a later round before it had a task.
	Reached *Reached `json:"reached,omitempty"`

	// Of the caller. Some are bytes, because a JSON string cannot hold every Go string.
	Value       []byte   `json:"value,omitempty"`
	Scopes      []string `json:"scopes,omitempty"`
	HasToken    bool     `json:"hasToken,omitempty"`
	TokenUser   []byte   `json:"tokenUser,omitempty"`
	TokenScopes []string `json:"tokenScopes,omitempty"`

	// Submitted says that the call came from the host's own code, and never had a request.
	Submitted bool `json:"submitted,omitempty"`
	// Secret is stored only in a store that encrypts.
	Secret []byte `json:"secret,omitempty"`

	Trace map[string]string `json:"trace,omitempty"`

	// For a client before 2026-07-28, whose requests do not describe it.
	Client      *mcp.InitializeParams `json:"client,omitempty"`
	Roots       *mcp.RootCapabilities `json:"roots,omitempty"` // the SDK leaves this out of Client
	Unreachable bool                  `json:"mute,omitempty"`  // no question can be sent to it

	// Limits are the host's, for outside work, which has no options of its own.
	Limits Limits `json:"limits,omitzero"`
}

// Limits are sizes in bytes.
type Limits struct {
	Input  int `json:"input"`
	Result int `json:"result"`
}

var defaultLimits = Limits{DefaultMaxInput, DefaultMaxResult}

// Reached is a round that a call went on to in memory, with what its handler is then given.
type Reached struct {
	State   []byte               `json:"state,omitempty"`
	Answers mcp.InputResponseMap `json:"answers,omitempty"`
	// Pauses counts the rounds in a row, up to the one before, that asked nothing.
	Pauses int `json:"pauses,omitempty"`
}

// Encode returns the call as it is stored, or an error that its client can be given.
func (c Call) Encode() ([]byte, error) {
	if len(c.Value) > maxCallerValue || len(c.Secret) > maxCallerSecret {
		return nil, wire.InternalError("the server's Options.Identify gave a Caller.Value larger than the limit of %d bytes, or a Secret larger than %d", maxCallerValue, maxCallerSecret)
	}
	limit := c.Limits.Input
	if c.Limits == defaultLimits {
		c.Limits = Limits{}
	}
	if c.Client != nil && c.Client.Capabilities != nil {
		c.Roots = c.Client.Capabilities.RootsV2
	}
	line, err := json.Marshal(&c)
	if err != nil {
		return nil, wire.InvalidParams("the call cannot be stored: %v", err)
	}
	if max(len(line), len(c.Arguments)) > limit {
		return nil, wire.InvalidParams("the call is larger than the limit of %d bytes for a task's arguments", limit)
	}
	return slices.Concat(line, []byte("\n"), c.Arguments), nil
}

// DecodeCall is the inverse of [Call.Encode].
func DecodeCall(stored []byte) (*Call, error) {
	line, _, _ := bytes.Cut(stored, []byte("\n"))
	c := &Call{Arguments: bytes.Clone(Arguments(stored))} // a copy, since a handler may change it
	if err := json.Unmarshal(line, c); err != nil {
		return nil, fmt.Errorf("reading the stored call: %w", err)
	}
	if c.Client != nil && c.Client.Capabilities != nil {
		c.Client.Capabilities.RootsV2 = c.Roots
	}
	c.Limits = cmp.Or(c.Limits, defaultLimits)
	return c, nil
}

// Arguments returns those of a stored call, or nil if it has none.
func Arguments(stored []byte) json.RawMessage {
	if _, arguments, _ := bytes.Cut(stored, []byte("\n")); len(arguments) > 0 {
		return arguments
	}
	return nil
}

// DescribeClient returns what a session would say of the client that made the call.
// Its capabilities are never nil. decoded is as for [shim.ClientOf].
func (c *Call) DescribeClient(decoded *mcp.InitializeParams) *mcp.InitializeParams {
	client := c.Client
	switch {
	case client != nil:
	case c.Submitted:
		client = hostAsClient()
	default:
		client = shim.ClientOf(c.Meta, decoded)
	}
	if client.Capabilities == nil {
		client = &mcp.InitializeParams{ProtocolVersion: client.ProtocolVersion, Capabilities: new(mcp.ClientCapabilities), ClientInfo: client.ClientInfo}
	}
	return client
}

// hostAsClient describes the host's own code, which can answer every kind of question.
func hostAsClient() *mcp.InitializeParams {
	return &mcp.InitializeParams{ProtocolVersion: wire.ExtensionVersion, Capabilities: &mcp.ClientCapabilities{
		Elicitation: &mcp.ElicitationCapabilities{Form: new(mcp.FormElicitationCapabilities), URL: new(mcp.URLElicitationCapabilities)},
		Sampling:    &mcp.SamplingCapabilities{Tools: new(mcp.SamplingToolsCapabilities)},
		RootsV2:     new(mcp.RootCapabilities),
	}}
}

// A Round is what a handler left when it parked.
type Round struct {
	State []byte `json:"state,omitempty"`
	// Keys are the handler's own, in the order of the round's questions. Handlers
	// reuse keys between rounds, and the protocol forbids that on the wire.
	Keys []string `json:"keys,omitempty"`
	// Pauses counts the rounds in a row, up to this one, that asked nothing.
	Pauses int `json:"pauses,omitempty"`
}

// Encode returns the round as it is stored.
func (r Round) Encode() ([]byte, error) { return json.Marshal(r) }

// DecodeRound is the inverse of [Round.Encode].
func DecodeRound(stored []byte) (r Round, _ error) {
	if err := json.Unmarshal(stored, &r); err != nil {
		return r, fmt.Errorf("reading the stored state: %w", err)
	}
	return r, nil
}
