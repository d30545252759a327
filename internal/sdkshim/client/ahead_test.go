package client

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

func TestLongAndShortLinesKeepTheirOrder(t *testing.T) {
	var output strings.Builder
	var results []string
	for i, size := range []int{longLine, 1, longLine, 2 * longLine, longLine, longLine, 2, longLine} {
		results = append(results, fmt.Sprintf("%q", strings.Repeat(fmt.Sprint(i), size)))
		fmt.Fprintf(&output, `{"jsonrpc":"2.0","id":%d,"result":%s}`+"\n", i, results[i])
	}
	fmt.Fprintf(&output, `{"jsonrpc":"2.0","id":9,"result":%s`+"\n", results[0])
	c := &Conn{opts: &Options{Logger: slog.New(slog.DiscardHandler)}}
	_, input := io.Pipe()
	conn, err := c.pipes(io.NopCloser(strings.NewReader(output.String())), input, 0).Connect(t.Context())
	must.Succeed(t, err)
	defer conn.Close()
	for i, want := range results {
		msg, err := conn.Read(t.Context())
		must.Succeed(t, err)
		if res := msg.(*jsonrpc.Response); fmt.Sprint(res.ID.Raw()) != fmt.Sprint(i) || string(res.Result) != want {
			t.Errorf("message %d is %v with %.20s", i, res.ID.Raw(), res.Result)
		}
	}
	if msg, err := conn.Read(t.Context()); err == nil {
		t.Errorf("a line that was cut short gave %v", msg)
	}
}
