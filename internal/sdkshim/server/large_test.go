package server

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
)

var longText = `"` + strings.Repeat(`a\"\\`, large/4) + `"`

func TestLargeArgumentsGoRoundTheSDKAndItsChecksStillHold(t *testing.T) {
	s := newSite(mcp.StreamableHTTPOptions{}, false)
	routed := strings.NewReplacer("Name: tool", "Name: routed", `"tool"`, `"routed"`)
	for _, c := range []struct {
		old, new string
		routed   bool
		status   int
	}{
		{`"n":`, `"long" : ` + longText + `,"n":`, false, http.StatusOK},
		{`"n":[1`, `"n":[` + longText + `,1e999`, false, http.StatusBadRequest},
		{`"do":"working"`, `"other":` + longText, true, http.StatusOK},
		{`"working"`, longText, true, http.StatusBadRequest}, // which needs a header
	} {
		text := strings.Replace(request(wire.MethodCallTool, "working"), c.old, c.new, 1)
		if c.routed {
			text = routed.Replace(text)
		}
		head, body, _ := strings.Cut(text, "\n\n")
		message := []byte(body)
		calls, _ := Parse(message, wire.ExtensionVersion)
		short, token := SetAsideArguments(message, calls[0], true)
		want, got := s.send(text, false), s.send(head+"\n\n"+string(short), false)
		if token.Release(); len(short) > 1000 || got.Status != c.status || token.pending() {
			t.Errorf("%.20s: the SDK was given %d bytes, and answered %d", c.new, len(short), got.Status)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%.20s: %.2000s", c.new, diff)
		}
		if late := s.send(head+"\n\n"+string(short), false); late.Status == http.StatusOK {
			t.Errorf("%.20s: a call ran without its arguments", c.new)
		}
	}
}

func TestALargeResultGoesRoundTheSDK(t *testing.T) {
	stored := []byte(`{"resultType":"complete","content":[` + longText + `]}`)
	related := mcp.ResultBase{Meta: mcp.Meta{wire.MetaRelatedTask: 1}}
	frame := func(res mcp.Result) []byte {
		encoded, err := appendJSON(nil, res)
		message, _ := jsonrpc.EncodeMessage(&jsonrpc.Response{ID: mustID(t), Result: encoded})
		if err != nil {
			t.Fatal(err)
		}
		return []byte(eventStart + string(message) + eventEnd)
	}
	for _, res := range []mcp.Result{&wire.Task{Result: stored}, &RawResult{JSON: stored}, &RawResult{ResultBase: related, JSON: stored, Omit: "resultType"}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			short := frame(SetAsideResult(ctx, res))
			if len(short) > 1000 || !bytes.Equal(unwrap(short), frame(res)) {
				t.Errorf("the SDK wrote %d bytes, which became %.200s", len(short), unwrap(short))
			}
			cancel()
			synctest.Wait()
			if late := unwrap(short)[len(eventStart):]; !json.Valid(late) || gjson.GetBytes(late, "[id,error.code]").Raw != "[7,-32603]" {
				t.Errorf("once its request was cancelled, the answer is %.200s", late)
			}
		})
	}
}

func TestALargePushedResultGoesRoundTheSDK(t *testing.T) {
	stored := []byte(`{"content":[` + longText + `]}`)
	var short, sent []byte
	server := mcp.NewServer(new(mcp.Implementation), nil)
	server.AddSendingMiddleware(func(mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			return SendSettingAside(ctx, method, req, func(_ context.Context, _ string, req mcp.Request) (_ mcp.Result, err error) {
				short, err = json.Marshal(req.GetParams())
				sent = unwrap(short)
				return nil, err
			})
		}
	})
	session := Detach(server, "", wire.ExtensionVersion, new(mcp.InitializeParams))
	if err := Notify(t.Context(), session, wire.NotifyTask, &wire.Task{Result: stored}); err != nil || len(short) > 1000 || !bytes.Contains(sent, stored) {
		t.Errorf("the SDK was given %d bytes, which became %.200s, with error %v", len(short), sent, err)
	}
}

func mustID(t *testing.T) jsonrpc.ID {
	id, err := jsonrpc.MakeID(7.0)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestOnlyTheLastAnswerIsNotFlushed(t *testing.T) {
	for _, c := range []struct {
		message string
		calls   int
		flushed bool
	}{
		{`"id":1,"result":{}`, 1, false}, {`"id":"a","error":{}`, 1, false}, {`"id":1,"result":{}`, 2, true},
		{`"id":12,"method":"ping"`, 1, true}, {`"method":"notifications/progress"`, 1, true},
	} {
		recorder := httptest.NewRecorder()
		w := Unwrapping(recorder, c.calls)
		_, _ = w.Write([]byte(eventStart + `{"jsonrpc":"2.0",` + c.message + "}" + eventEnd))
		if err := http.NewResponseController(w).Flush(); err != nil || recorder.Flushed != c.flushed {
			t.Errorf("%+v: flushed is %v, with error %v", c, recorder.Flushed, err)
		}
	}
}
