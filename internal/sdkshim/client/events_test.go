package client

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

// filterEvents filters a stream that came in session, which may be nil.
func filterEvents(t *testing.T, session *httpSession, stream io.Reader) (out string, notified []string) {
	t.Helper()
	conn := &Conn{opts: &Options{OnTask: func(params json.RawMessage) { notified = append(notified, string(params)) }}}
	events := &eventFilter{lines: bufio.NewReaderSize(stream, 16), reply: &reply{conn: conn, ex: &Exchange{MayBeTask: true}, session: session}, maxEvent: -1}
	data, err := io.ReadAll(&chunkReader{next: events.nextEvent})
	if err != nil {
		t.Fatal(err)
	}
	return string(data), notified
}

func TestEventFilterKeepsEventIDs(t *testing.T) {
	out, notified := filterEvents(t, nil, strings.NewReader(
		"id: 1\r\ndata: {\"method\":\"notifications/tasks\",\r\ndata: \"params\":{}}\r\n\r\n"+
			"id: 2\ndata: {\"id\":7,\"result\":{\"resultType\":\"task\"}}\n\n"))
	want := "id: 1\n\nid: 2\ndata: {\"jsonrpc\":\"2.0\",\"id\":7,\"result\":" + taskPlaceholder + "}\n\n"
	if out != want || len(notified) != 1 || notified[0] != "{}" {
		t.Errorf("got %q and notifications %q, want %q and one notification", out, notified, want)
	}
}

func TestRequestIDsOfARenewedSessionAreQualified(t *testing.T) {
	for _, c := range []struct{ name, event, want string }{
		{"a request", `data: {"id":7,"method":"ping"}`, `data: {"id":"mcptasks-2:7","method":"ping"}`},
		{"a request on two lines", "data: {\"id\":7,\ndata: \"method\":\"ping\"}", "data: {\"id\":\"mcptasks-2:7\",\ndata: \"method\":\"ping\"}"},
		{
			"a cancellation", `data: {"method":"notifications/cancelled","params":{"requestId":"a"}}`,
			`data: {"method":"notifications/cancelled","params":{"requestId":"mcptasks-2:\"a\""}}`,
		},
		{"a notification with a null ID", `data: {"id":null,"method":"notifications/progress"}`, `data: {"id":null,"method":"notifications/progress"}`},
		{"a response", `data: {"id":7,"result":{"method":1}}`, `data: {"id":7,"result":{"method":1}}`},
	} {
		if got, _ := filterEvents(t, &httpSession{renewals: 2}, strings.NewReader(c.event+"\n\n")); got != c.want+"\n\n" {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func FuzzEventFilter(f *testing.F) {
	f.Add("data: {\"id\":1,\"result\":{}}\n\n: ping\r\n\r\n")
	f.Add("event: other\ndata\ndata:\ndata: x")
	f.Add("data: {\"id\":1,\"result\":{\"task\":{\"taskId\":\"a\"}}}\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		whole, _ := filterEvents(t, nil, strings.NewReader(stream))
		if bytewise, _ := filterEvents(t, nil, iotest.OneByteReader(strings.NewReader(stream))); bytewise != whole {
			t.Errorf("read whole: %q; read a byte at a time: %q", whole, bytewise)
		}
		if !strings.Contains(stream, "task") && !strings.Contains(stream, `\u`) && whole != stream {
			t.Errorf("a stream with no task became %q", whole)
		}
	})
}
