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

// sessionSite has one session, with a precedent for each of the methods.
func sessionSite(t *testing.T, asJSON, alone bool, methods ...string) *site {
	s := newSite(mcp.StreamableHTTPOptions{}, alone)
	server := s.servers[""]
	opts := new(protected(asJSON))
	s.sdk = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, opts)
	s.onInitialize = func(ctx context.Context, session *mcp.ServerSession) {
		s.session, s.onInitialize = NewDirectSession(ctx, server, session, opts), nil
		t.Cleanup(func() { _ = session.Close() })
	}
	head, _, _ := strings.Cut(legacyRequest(wire.MethodInitialize, ""), "\n\n")
	s.send(head+"\n\n"+`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c"}}}`, false)
	for _, method := range methods {
		if s.compare(t, legacyRequest(method, "working")) {
			t.Fatalf("the first %s went direct", method)
		}
	}
	return s
}

func TestADirectSessionAnswersAsTheSDKDoes(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		s := sessionSite(t, asJSON, true, sessionMethods...)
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
	if sessionSite(t, false, false, wire.MethodGet).compare(t, legacyRequest(wire.MethodGet, "notify")) {
		t.Error("a request went direct")
	}
}

func FuzzDirectSession(f *testing.F) {
	addEdits(f)
	f.Fuzz(func(t *testing.T, mode, action uint8, choices []byte, at uint16, insert string) {
		method := sessionMethods[mode&3]
		s := sessionSite(t, mode&4 != 0, true, method)
		s.send(edited(legacyRequest(method, "working"), choices, 0, ""), true)
		s.send(edited(legacyRequest(method, "working"), choices[min(1, len(choices)):], at, insert), true)
		s.compare(t, edited(legacyRequest(method, actions[int(action)%len(actions)]), choices, at, insert))
	})
}
