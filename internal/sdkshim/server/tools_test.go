package server

import (
	"context"
	"encoding/json"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

func addEmptyTool(s *mcp.Server, name string) {
	s.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return nil, nil })
}

// If this fails after an upgrade of the SDK, toolsField no longer finds its table of tools.
func TestARegistrationEndsWhenItsToolIsRemovedOrReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*mcp.Server)
		current bool
	}{
		"untouched":            {func(*mcp.Server) {}, true},
		"another tool changes": {func(s *mcp.Server) { addEmptyTool(s, "other"); s.RemoveTools("other") }, true},
		"removed":              {func(s *mcp.Server) { s.RemoveTools("tool") }, false},
		"replaced":             {func(s *mcp.Server) { addEmptyTool(s, "tool") }, false},
		"removed and added":    {func(s *mcp.Server) { s.RemoveTools("tool"); addEmptyTool(s, "tool") }, false},
	} {
		s := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
		addEmptyTool(s, "tool")
		r := Registered(s, &mcp.Tool{Name: "tool"})
		if c.change(s); r.Current() != c.current {
			t.Errorf("%s: Current is not %t", name, c.current)
		}
	}
}

// The race detector checks that the SDK's lock round middleware also guards its tools.
func TestARegistrationIsReadUnderTheSDKsLock(t *testing.T) {
	s := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	addEmptyTool(s, "tool")
	r := Registered(s, &mcp.Tool{Name: "tool"})
	var changing sync.WaitGroup
	defer changing.Wait()
	changing.Go(func() {
		for range 500 {
			addEmptyTool(s, "other")
			s.RemoveTools("other")
		}
	})
	for range 500 {
		if !r.Current() {
			t.Fatal("the registration ended")
		}
	}
}

type order struct {
	Item  string `json:"item"`
	Count int64  `json:"count,omitempty"`
}

var orderSchema = json.RawMessage(`{"type":"object","required":["item"],"properties":{"item":{"type":"string"},"count":{"type":"integer","default":3,"minimum":1}}}`)

func TestArgumentsAreDecodedWithTheSchemasDefaults(t *testing.T) {
	tool := &mcp.Tool{Name: "order", InputSchema: orderSchema}
	got, err := DecodeArguments[*order](tool, json.RawMessage(`{"item":"tea"}`))
	must.Succeed(t, err)
	if diff := cmp.Diff(&order{"tea", 3}, got); diff != "" {
		t.Error(diff)
	}
	_, err = DecodeArguments[order](tool, json.RawMessage(`{"item":"tea","count":0}`))
	must.FailWith(t, err, "minimum")
}

func TestOutputIsCheckedBeforeItIsDecoded(t *testing.T) {
	inferred, declared := &mcp.Tool{Name: "order"}, &mcp.Tool{Name: "order", OutputSchema: orderSchema}
	for _, tool := range []*mcp.Tool{inferred, declared} {
		got, err := DecodeOutput[*order](tool, json.RawMessage(`{"item":"tea","count":9007199254740993}`))
		must.Succeed(t, err)
		if diff := cmp.Diff(&order{"tea", 9007199254740993}, got); diff != "" {
			t.Error(diff)
		}
		for _, bad := range []json.RawMessage{nil, []byte(`{"count":1}`), []byte(`{"item":1}`), []byte(`[]`)} {
			_, err = DecodeOutput[order](tool, bad)
			must.FailWith(t, err, "validating tool output")
		}
	}
	_, err := DecodeOutput[order](declared, json.RawMessage(`{"item":"tea","count":0}`))
	must.FailWith(t, err, "minimum")
	if got, err := DecodeOutput[any](inferred, nil); got != nil || err != nil {
		t.Errorf("a tool with no output type got %v and %v", got, err)
	}
}
