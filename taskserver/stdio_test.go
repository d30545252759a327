package taskserver_test

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
)

func TestAStdioProcessSurvivesBadLinesAndItsTasksSurviveIt(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "tasks.db")
	launch := func() (*peer, *exec.Cmd) {
		cmd := exec.CommandContext(t.Context(), testrig.TestServer(t), "-stdio", "-db", db)
		in, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return linePeer(t, out, in), cmd
	}
	finish := func(p *peer, cmd *exec.Cmd) {
		if p.leave(); cmd.Wait() != nil {
			t.Errorf("at the end of its input: %v", cmd.ProcessState)
		}
	}
	p, cmd := launch()
	for _, line := range []string{
		"", " \r", "nonsense", `{"jsonrpc":"2.0","id":99,"result":{}}`, `{"jsonrpc":"2.0","method":"tasks/cancel"}`,
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":7}`, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":{}}}`,
		`{"jsonrpc":"2.0","id":1,"method":"initialize","params":null}`, `{"jsonrpc":"2.0","id":2,"method":"tasks/list"}`,
	} {
		p.write([]byte(line))
	}
	id := p.legacy().start("ask_parked")
	p.begin("tasks/result", byID(id))
	p.next("elicitation/create")
	finish(p, cmd)

	p, cmd = launch()
	resultIn(t, p.withTasks().update(id, answersTo(p.get(id))))
	expect(t, p.poll(id, "completed"), object{"result.content.0.text": "answer=yes owner="})
	finish(p, cmd)
}

func TestABadBatchDoesNotEndAStdioConnection(t *testing.T) {
	overEach(t, []link{overStdio}, func(t *testing.T, s *stage, p *peer) {
		p.initialize("2025-03-26")
		ping := func(id int) string { return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"ping"}`, id) }
		p.write([]byte(`[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"held"}}]`))
		receive(t, s.holding)
		for _, batch := range []string{
			ping(2) + "," + ping(2), ping(3) + "," + ping(1),
			`{"jsonrpc":"2.0","id":4,"method":"ping","x":` + nested(999) + `}`, // too deep only as part of a batch
		} {
			p.write([]byte("[" + batch + "]"))
			expectError(t, receive(t, p.inbox), jsonrpc.CodeInvalidRequest)
		}
		s.release()
		expect(t, receive(t, p.inbox).Result, object{"0.result.content.0.text": "released"})
		p.write([]byte("[" + ping(1) + "," + ping(2) + "," + ping(3) + "]"))
		expect(t, receive(t, p.inbox).Result, object{"#.id": []int{1, 2, 3}})
	})
}

func TestALineThatIsTooLongIsRefusedUnderItsIDInAnyKeyOrder(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{}).serve(nil)
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	returned := make(chan error, 1)
	go func() {
		returned <- s.tasks.Run(ctx, s.server, &mcp.IOTransport{Reader: serverIn, Writer: serverOut, MaxLineLength: 1000})
	}()
	p := linePeer(t, clientIn, clientOut).legacy()
	params := `"params":{"name":"echo","arguments":{"a":"` + strings.Repeat("x", 200_000) + `","id":5}}`
	for _, line := range []string{
		`{"jsonrpc":"2.0","id":$ID,"method":"tools/call",` + params + `}`,
		`{"method":"tools/call",` + params + `,"jsonrpc":"2.0","id":$ID}`,
		`{` + params + `, "id": $ID, "method": "tools/call", "jsonrpc": "2.0"}` + "\r",
	} {
		expectError(t, p.beginVerbatim(line).wait(), jsonrpc.CodeInvalidRequest, "limit of 1000 bytes")
	}

	// The ID of a response is the server's own, and may also be that of a client's request.
	p.write([]byte(`{"jsonrpc":"2.0","id":1,"result":{` + params + `}}`))
	expect(t, receive(t, p.inbox).Result, object{"id": nil, "error.code": jsonrpc.CodeInvalidRequest})

	// Run returns when its context ends, even with a request blocked.
	p.begin("tasks/result", byID(p.start("parked")))
	p.next("elicitation/create")
	stop()
	if receive(t, returned) == nil {
		t.Error("Run did not report its context's error")
	}
}
