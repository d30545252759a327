package taskserver_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/taskserver"
)

func keyedCall(tool string, key any, arguments string) object {
	return object{"name": tool, "arguments": json.RawMessage(arguments), "_meta": object{"io.github.mcptasks/idempotencyKey": key}}
}

func TestARepeatedKeyGivesTheSameTaskOnAnyNode(t *testing.T) {
	t.Parallel()
	opts := taskserver.Options{MaxUnfinished: 1} // a repeat takes no more of it
	a := newStage(t, nil, opts).serve(nil)
	b := newStage(t, a.store, opts).serve(nil)
	var calls []exchange
	for range 5 {
		for _, node := range []*stage{a, b} {
			calls = append(calls, node.peerAs("alice").withTasks().begin("tools/call", keyedCall("held", "k\x00", `{"n":1}`)))
		}
	}
	id := resultIn(t, calls[0].wait()).Get("taskId").Str
	for _, call := range calls[1:] {
		expect(t, resultIn(t, call.wait()), object{"taskId": id})
	}
	a.release()
	b.release()
	a.as("alice").Await(t, id, "completed")
	if again := b.peerAs("alice").legacy().startWith(keyedCall("held", "k\x00", `{"n":1}`)); again != id {
		t.Errorf("a legacy repeat got %s, want %s", again, id)
	}
	if runs := a.runs.Load() + b.runs.Load(); runs != 1 {
		t.Errorf("the tool ran %d times", runs)
	}
	if b.peerAs("bob").withTasks().startWith(keyedCall("held", "k\x00", `{"n":1}`)) == id {
		t.Error("another owner got the same task")
	}
}

func TestARepeatMustMeanTheSameCall(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		const first = `{"a":1,"b":["é",null],"n":9007199254740993}`
		id := p.withTasks().startWith(keyedCall("echo", "k", first))
		expect(t, p.result("tools/call", keyedCall("echo", "k", `{"n":9007199254740993.0,"\u0062":["\u00e9",null],"a":10e-1}`)), object{"taskId": id})
		for _, other := range []object{
			keyedCall("held", "k", first), keyedCall("echo", "k", `{}`),
			keyedCall("echo", "k", strings.Replace(first, "993", "992", 1)), keyedCall("echo", "k", strings.Replace(first, `:1,`, `:"1",`, 1)),
		} {
			expectError(t, p.send("tools/call", other), jsonrpc.CodeInvalidParams, "idempotency key")
		}
		p.poll(id, "completed")
		s.expectRuns(1)
	})
}

func TestABadIdempotencyKeyIsRefused(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{Anonymous: true}).serve(nil)
	alice, anonymous := s.peerAs("alice").withTasks(), s.peerAs("~nobody").withTasks()
	for _, key := range []any{"", 7, true, object{}, strings.Repeat("k", 257)} {
		expectError(t, alice.send("tools/call", keyedCall("echo", key, `{}`)), jsonrpc.CodeInvalidParams, "1 to 256 bytes")
	}
	expectError(t, anonymous.send("tools/call", keyedCall("echo", "guessable", `{}`)), jsonrpc.CodeInvalidParams, "at least 22")
	s.expectStored(0)
	alice.startWith(keyedCall("echo", strings.Repeat("k", 256), `{}`))
	anonymous.startWith(keyedCall("echo", strings.Repeat("k", 22), `{}`))
}

func TestOnlyAToolThatIsStoredBeforeItRunsIsMarkedDeduplicated(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{})
	s.tool("lazy", &taskserver.ToolOptions{After: time.Second}, askParked)
	const mark = `._meta.io\.github\.mcptasks/deduplicated`
	expect(t, s.serve(nil).peerAs("alice").withTasks().result("tools/list", nil), object{
		`tools.#(name=="echo")` + mark: true, `tools.#(name=="lazy")` + mark: nil, `tools.#(name=="plain")` + mark: nil,
	})
}
