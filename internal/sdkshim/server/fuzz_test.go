package server

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
)

func addMessages(f *testing.F) {
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	for _, seed := range []string{
		ping, ping + ping, ping + "x", "\uFEFF" + ping + "\r", "[" + ping + "]", "[" + ping + "," + ping + "]", "[" + ping + "]\n[" + ping + "]",
		`{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"t","t\u0061sk":{"ttl":1},"task":{"ttl":2}}}`,
		`{"method":"subscriptions/listen","params":{"notifications":{"taskIds":["a"]}},"jsonrpc":"2.0","id":1e3}`,
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":null}`, `{"jsonrpc":"2.0","id":null,"method":"a","params":{},"error":1}`,
		`{"jsonrpc":1,"jsonrpc":"2.0","id":1,"method":"a","params":{}}`, `{"jsonrpc":"2.0","id":1,"method":"a","params":{"a":"\u+123"}}`,
		`{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":""}}`,
		`{"jsonrpc":"2.0","id":1,"method":"ping","x":` + strings.Repeat("[", 1000) + strings.Repeat("]", 1000) + `}`,
		`{"params":"` + strings.Repeat("x", 3000) + `","id":7}`,
		"", "null", "[]", "[null]", "{", `{"id":-`, `{"id":"\`, "\x00\xff",
	} {
		f.Add([]byte(seed))
	}
}

// Whatever the SDK is given, it goes on to answer the next line, and all output is JSON.
func FuzzNoInputEndsAConnection(f *testing.F) {
	addMessages(f)
	f.Fuzz(func(t *testing.T, input []byte) {
		const last = "the last of all"
		if bytes.Contains(input, []byte(last)) {
			t.Skip()
		}
		for _, version := range []string{"2025-03-26", wire.LegacyVersion} {
			w, r := connectLines(t, bareServer(), version, 2500)
			go func() {
				_, _ = io.WriteString(w, string(input)+"\n"+`{"jsonrpc":"2.0","id":"`+last+`","method":"ping"}`+"\n")
			}()
			watchdog := time.AfterFunc(time.Minute, func() { panic("no answer") })
			for line := ""; gjson.Get(line, "id").Str != last; {
				var err error
				if line, err = r.ReadString('\n'); err != nil || !json.Valid([]byte(line)) {
					t.Fatalf("on %s: read %q: %v", version, line, err)
				}
			}
			watchdog.Stop()
		}
	})
}

// What Parse lets through is unchanged, and what is read from it is what a decoder reads.
func FuzzParse(f *testing.F) {
	addMessages(f)
	f.Fuzz(func(t *testing.T, input []byte) {
		data := bytes.Clone(input)
		calls, refusal := Parse(Trim(data), "")
		if !bytes.Equal(data, input) {
			t.Fatalf("the message became %q", data)
		}
		for _, refusal := range [][]byte{refusal, TooLarge(data[:len(data)/2], data, 1)} {
			if refusal != nil && (!json.Valid(refusal) || bytes.ContainsRune(refusal, '\n') || gjson.GetBytes(refusal, "error.code").Int() == 0) {
				t.Fatalf("the refusal is %q", refusal)
			}
		}
		if quick := usualCall(Trim(data)); quick != nil {
			want, err := jsonrpc.DecodeMessage(Trim(data))
			if diff := cmp.Diff(want, jsonrpc.Message(quick), cmp.AllowUnexported(jsonrpc.ID{})); err != nil || diff != "" || !json.Valid(Trim(data)) {
				t.Fatalf("the SDK decodes it otherwise, or it is not JSON: %v %s", err, diff)
			}
		}
		for _, call := range calls {
			var params map[string]json.RawMessage
			if call.Method != wire.MethodCallTool || json.Unmarshal(call.Params, &params) != nil {
				continue
			}
			if got, want := string(DroppedFrom(call).Task), string(params["task"]); got != want && (got != "" || want != "null") {
				t.Fatalf("params.task is %q, want %q", got, want)
			}
		}
	})
}

// A carrier is unloaded whatever it holds, and no other message is touched.
func FuzzUnload(f *testing.F) {
	f.Add("text")
	f.Add("}\n\ndata: " + string(wrapperStart) + `{"_meta":{"mcptasks_wrapped":{}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		frame := func(method string, params any) []byte {
			encoded, _ := json.Marshal(params)
			message, err := jsonrpc.EncodeMessage(&jsonrpc.Request{Method: method, Params: encoded})
			if err != nil {
				t.Fatal(err)
			}
			return []byte("event: message\nid: a_1\ndata: " + string(message) + "\n\n")
		}
		load := mcp.Meta{wrappedKey: notification{"2.0", "ours", text}}
		progress := frame(wire.NotifyProgress, &mcp.ProgressNotificationParams{Meta: load, ProgressToken: text, Message: text})
		if diff := cmp.Diff(progress, unwrap(progress)); diff != "" {
			t.Error(diff)
		}
		if diff := cmp.Diff(frame("ours", text), unwrap(frame(wire.NotifyProgress, &mcp.ProgressNotificationParams{Meta: load}))); diff != "" {
			t.Error(diff)
		}
		unwrap([]byte(text))
	})
}
