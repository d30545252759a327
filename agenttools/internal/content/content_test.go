package content

import (
	"encoding/json"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func result(structured string, content ...mcp.Content) *mcp.CallToolResult {
	res := &mcp.CallToolResult{Content: content}
	if structured != "" {
		res.StructuredContent = json.RawMessage(structured)
	}
	return res
}

func text(s string) mcp.Content { return &mcp.TextContent{Text: s} }

func image(size int) mcp.Content {
	return &mcp.ImageContent{Data: make([]byte, size), MIMEType: "image/png"}
}

func TestParts(t *testing.T) {
	for want, res := range map[string]*mcp.CallToolResult{
		"(no output)":                result("", text(" ")),
		`{"a":1}`:                    result(`{"a":1}`),
		`{ "b": 2, "a": 1 }`:         result(`{"a":1,"b":2}`, text(`{ "b": 2, "a": 1 }`)),
		"wrapped":                    result(`{"content":"wrapped"}`, text("wrapped")),
		"summary\n{\"rows\":[1]}":    result(`{"rows":[1]}`, text("summary")),
		"[audio/wav, 1 bytes]":       result("", &mcp.AudioContent{Data: []byte{0}, MIMEType: "audio/wav"}),
		`[resource "n" at file:///]`: result("", &mcp.ResourceLink{Name: "n", URI: "file:///"}),
		"a,b":                        result("", &mcp.EmbeddedResource{}, &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{Blob: []byte("a,b"), MIMEType: "text/csv"}}),
	} {
		if got := Join(Parts(res)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCap(t *testing.T) {
	for _, c := range []struct {
		res   *mcp.CallToolResult
		limit int
		want  string
	}{
		{result("", text("abc")), 3, "abc"},
		{result("", text("aé"), text("z")), 2, "a\n[cut here: the result has 4 bytes and the limit is 2]"},
		{result(`{"k":"long"}`, text("ab")), 5, "ab\n{\"k\n[cut here: the result has 14 bytes and the limit is 5]"},
		{result("", image(100), text("after")), 50, "[cut: image/png, 100 bytes]\nafter\n[cut here: the result has 105 bytes and the limit is 50]"},
		{result("", image(4), text("after")), 5, "[image/png, 4 bytes]\na\n[cut here: the result has 9 bytes and the limit is 5]"},
	} {
		if got := Join(Parts(Cap(c.res, c.limit))); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
