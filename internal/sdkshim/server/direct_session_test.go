package server

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

var sessionMethods = []string{wire.MethodGet, wire.MethodCallTool, wire.MethodResult, wire.MethodCancel}

var protocolKeys = regexp.MustCompile(`,"io.modelcontextprotocol/protocolVersion".*`)

func legacyRequest(method, do string) string {
	text := protocolKeys.ReplaceAllString(request(method, do), "}}}")
	return strings.NewReplacer("2026-07-28", wire.LegacyVersion, `"name":"tool",`, `"name":"tool","task":{},`).Replace(text)
}

// sessionSite has one session, with a precedent for each method.
func sessionSite(t *testing.T, asJSON, alone bool) *site {
	s := newSite(mcp.StreamableHTTPOptions{}, alone)
	server := s.servers[""]
	opts := &mcp.StreamableHTTPOptions{JSONResponse: asJSON, CrossOriginProtection: http.NewCrossOriginProtection()} //nolint:staticcheck // hosts may still set it
	s.sdk = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, opts)
	s.onInitialize = func(ctx context.Context, session *mcp.ServerSession) {
		s.session, s.onInitialize = NewDirectSession(ctx, server, session, opts), nil
		t.Cleanup(func() { _ = session.Close() })
	}
	head, _, _ := strings.Cut(legacyRequest(wire.MethodInitialize, ""), "\n\n")
	s.send(head+"\n\n"+`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c"}}}`, false)
	for _, method := range sessionMethods {
		if s.compare(t, legacyRequest(method, "working")) {
			t.Fatalf("the first %s went direct", method)
		}
	}
	return s
}

func TestADirectSessionAnswersAsTheSDKDoes(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		s := sessionSite(t, asJSON, true)
		for _, method := range sessionMethods {
			s.compare(t, legacyRequest(method, "working")) // which may have been forgotten
			for _, do := range actions {
				if got, want := s.compare(t, legacyRequest(method, do)), do != "waits" || method != wire.MethodResult; got != want {
					t.Fatalf("%s of %q: direct is %v, want %v", method, do, got, want)
				}
			}
			for _, edit := range edits {
				s.compare(t, legacyRequest(method, "legacy")) // which may have been forgotten
				text := strings.Replace(legacyRequest(method, "legacy"), edit[0], edit[1], 1)
				s.compare(t, text)
				s.compare(t, text)
			}
		}
		if len(s.session.served) > maxSessionEnvelopes || len(s.session.inSDK) > 0 {
			t.Errorf("the session keeps %d envelopes and %d IDs", len(s.session.served), len(s.session.inSDK))
		}
	}
}

func TestASessionWithTheHostsMiddlewareGoesThroughTheSDK(t *testing.T) {
	if sessionSite(t, false, false).compare(t, legacyRequest(wire.MethodGet, "notify")) {
		t.Error("a request went direct")
	}
}

func FuzzDirectSession(f *testing.F) {
	for i, edit := range edits {
		f.Add(strings.Replace(legacyRequest(sessionMethods[i%4], actions[i%len(actions)]), edit[0], edit[1], 1), i%3 == 0)
	}
	f.Fuzz(func(t *testing.T, text string, asJSON bool) {
		if strings.Contains(text, "slow") {
			t.Skip()
		}
		s := sessionSite(t, asJSON, true)
		s.compare(t, text)
		s.compare(t, text)
	})
}
