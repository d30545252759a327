// Package clientrig has what the tests of the client packages share.
package clientrig

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// Versions are the protocol versions that have tasks.
var Versions = []string{wire.ExtensionVersion, wire.LegacyVersion}

// EachVersion runs test in parallel for each of [Versions].
func EachVersion(t *testing.T, test func(t *testing.T, ctx context.Context, version string)) {
	t.Parallel()
	for _, version := range Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, Context(t), version)
		})
	}
}

// Context returns a context that ends if the test hangs.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testrig.Patience)
	t.Cleanup(cancel)
	return ctx
}

// Receive returns the next value of c, or marks the test as failed if none comes. Any
// goroutine may call it.
func Receive[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(testrig.Patience):
		t.Error("nothing arrived")
	}
	return v
}

// Serve serves h until the test ends, and returns its URL.
func Serve(t testing.TB, h http.Handler) string {
	web := httptest.NewServer(h)
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Close()
	})
	return web.URL
}

// A RoundTripFunc is an HTTP transport.
type RoundTripFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Accept answers any question with {"answer": "yes"}.
func Accept(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "yes"}}, nil
}

// Result returns a result that is one text.
func Result(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// Text returns the one text of res, or else a description of res.
func Text(res *mcp.CallToolResult) string {
	if res != nil && len(res.Content) == 1 {
		if text, ok := res.Content[0].(*mcp.TextContent); ok {
			return text.Text
		}
	}
	return fmt.Sprintf("not one text: %+v", res)
}
