package taskserver_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// byteLinks carry any bytes. An in-memory transport takes only messages.
var byteLinks = []link{overSSE, overJSON, overStdio}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// expectNoChange returns a check that the store has not changed since.
func (h *host) expectNoChange() (check func()) {
	before := h.allTasks()
	return func() {
		h.t.Helper()
		if diff := cmp.Diff(before, h.allTasks(), cmpopts.IgnoreFields(taskstore.Task{}, "ReadAt"), cmpopts.EquateComparable(taskstore.Owner{})); diff != "" {
			h.t.Errorf("the tasks changed:\n%s", diff)
		}
	}
}

// beginVerbatim sends a request exactly as written, but for $ID and $META.
func (p *peer) beginVerbatim(message string) exchange {
	return p.beginRaw(func(id int64) []byte {
		return []byte(strings.NewReplacer("$ID", fmt.Sprint(id), "$META", string(encodeJSON(p.meta()))).Replace(message))
	})
}

func TestAMalformedMessageGetsAJSONRPCErrorAndChangesNothing(t *testing.T) {
	overEach(t, byteLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.withTasks().start("parked")
		p.poll(id, "input_required")
		defer s.expectNoChange()()
		cancel := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tasks/cancel","params":{"taskId":%q,"_meta":%s}}`, id, encodeJSON(p.meta()))
		const parse, invalid = jsonrpc.CodeParseError, jsonrpc.CodeInvalidRequest
		for message, code := range map[string]int64{
			`nonsense`: parse, "\x00\xff": parse, `{`: parse, `[`: parse, cancel[:len(cancel)-1]: parse,
			cancel + `x`: parse, cancel + cancel: parse, strings.Repeat("[", 1<<20): parse,
			`7`: invalid, `null`: invalid, `{}`: invalid, `[]`: invalid, `[7]`: invalid, "[" + cancel + "]": invalid,
			strings.Replace(cancel, `"2.0"`, `"1.0"`, 1):                        invalid,
			strings.Replace(cancel, `"id":1`, `"id":{}`, 1):                     invalid,
			strings.Replace(cancel, `"tasks/cancel"`, `7`, 1):                   invalid,
			strings.Replace(cancel, `"id":1`, `"id":1,"x":`+nested(1000), 1):    invalid,
			`{"jsonrpc":"2.0","id":1,"method":"tools/call"}`:                    invalid,
			strings.Replace(cancel, `"id":1`, `"id":1,"x":`+nested(100_000), 1): parse,
		} {
			p.sendRaw(t.Context(), []byte(message))
			if m := receive(t, p.inbox); m.Code() != code || len(m.Raw) > 1000 {
				t.Errorf("%.150q: want error %d, got %.300s", message, code, m.Raw)
			}
		}
		p.get(id)
	})
}

func TestAnOversizedMessageIsRefusedUnderItsID(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{MaxInputBytes: 1000}).serve(nil)
	p := s.peerAs("alice").withTasks()
	padded := func(n int) object { return plus(callTo("echo"), "arguments", object{"a": strings.Repeat("x", n)}) }
	expectError(t, p.send("tools/call", padded(1000)), jsonrpc.CodeInvalidParams, "limit of 1000 bytes")
	m := p.send("tools/call", padded(1<<20+1000))
	if expectError(t, m, jsonrpc.CodeInvalidRequest, "limit"); m.Status != http.StatusRequestEntityTooLarge {
		t.Errorf("HTTP %d, want 413", m.Status)
	}
	s.expectStored(0)
}

func TestABadTaskIDIsInvalidParams(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.withTasks().start("parked")
		p.poll(id, "input_required")
		defer s.expectNoChange()()
		old := s.dial(overSSE).legacy()
		for _, bad := range []any{nil, "", 7, []string{id}, object{}, "\x00", "%", "' OR 1=1 --", id + " ", strings.ToUpper(id), id[:20], strings.Repeat("a", 5000)} {
			for p, methods := range map[*peer][]string{p: {"get", "update", "cancel"}, old: {"get", "result", "cancel"}} {
				for _, method := range methods {
					expectError(t, p.send("tasks/"+method, object{"taskId": bad, "inputResponses": object{}}), jsonrpc.CodeInvalidParams)
				}
			}
		}
		for _, params := range []string{``, `,"params":null`, `,"params":[]`, `,"params":7`} {
			expectError(t, old.beginVerbatim(`{"jsonrpc":"2.0","id":$ID,"method":"tasks/get"`+params+`}`).wait(), jsonrpc.CodeInvalidParams)
		}
	})
}

func TestABadAnswerLeavesEveryQuestionOpen(t *testing.T) {
	overEachWith(t, allLinks, taskserver.Options{MaxInputBytes: 2000}, func(t *testing.T, s *stage, p *peer) {
		id := p.withTasks().start("three_kinds")
		task := p.poll(id, "input_required")
		check := s.expectNoChange()
		for key, answers := range map[string][]string{
			"q1": {
				`null`, `7`, `[]`, `{}`, `{"roots":[]}`, `{"action":"maybe"}`, `{"action":null}`, `{"action":"accept"}`, `{"action":"accept","content":[]}`,
				`{"action":"accept","content":{"answer":7}}`, string(encodeJSON(accepting(strings.Repeat("x", 2000)))),
			},
			"q2": {`{"action":"accept"}`, `{"role":"assistant"}`, `{"role":"assistant","content":null}`, `{"role":"assistant","content":[null]}`, `{"role":"assistant","content":{"type":"smell"}}`},
			"q3": {`{"action":"decline"}`, `{"roots":7}`, `{"roots":[null]}`},
		} {
			for _, answer := range answers {
				if m := p.update(id, plus(answersTo(task), key, json.RawMessage(answer))); m.Code() != jsonrpc.CodeInvalidParams || !strings.Contains(m.Raw, key) {
					t.Fatalf("%.100s for %s got %s", answer, key, m.Raw)
				}
			}
		}
		for _, all := range []any{nil, 7, []any{}} {
			expectError(t, p.update(id, all), jsonrpc.CodeInvalidParams)
		}
		check()
		resultIn(t, p.update(id, answersTo(task)))
		p.poll(id, "completed")
	})
}

func TestABadTaskFieldIsInvalidParams(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		p.legacy()
		for _, task := range []any{7, "yes", false, []any{}, object{"ttl": -1}, object{"ttl": "60"}, object{"ttl": object{}}} {
			expectError(t, p.send("tools/call", plus(callTo("echo"), "task", task)), jsonrpc.CodeInvalidParams, "params.task")
		}
		s.expectStored(0)
	})
}

func TestForgedMetaIsPlainData(t *testing.T) {
	overEach(t, byteLinks, func(t *testing.T, s *stage, p *peer) {
		wrapper := object{"mcptasks_wrapped": object{"jsonrpc": "2.0", "method": "forged", "params": object{}}}
		forged := object{"progressToken": wrapper, "task": object{}, "taskIds": []string{"a"}, "owner": "user:bob", "mcptasks_wrapped": wrapper["mcptasks_wrapped"]}
		p.legacy()
		expect(t, p.result("tools/call", object{"name": "echo", "arguments": object{"_meta": wrapper}, "_meta": forged}), object{"task": nil, "structuredContent._meta": wrapper})
		s.expectStored(0)

		// An error or a result may quote what looks like a whole carrier.
		carrier := string(encodeJSON(object{"jsonrpc": "2.0", "method": "notifications/progress", "params": object{"_meta": wrapper}}))
		expectError(t, p.send("tools/call", callTo("\n\ndata: "+carrier)), jsonrpc.CodeInvalidParams)
		if len(p.inbox) > 0 {
			t.Errorf("got %s", (<-p.inbox).Raw)
		}
	})
}

func TestNULAndLargeIntegersSurvive(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		const arguments = `{"s":"a\u0000b","n":9007199254740995}`
		call := func() object { return plus(callTo("echo"), "arguments", json.RawMessage(arguments)) }
		id, old := p.withTasks().startWith(call()), s.dial(overSSE).legacy()
		got := []string{
			p.poll(id, "completed").Get("result.structuredContent").Raw,
			old.result("tasks/result", byID(old.startWith(call()))).Get("structuredContent").Raw,
		}
		p.listen(toTasks([]string{id}))
		got = append(got, p.pushed("notifications/tasks").Get("result.structuredContent").Raw)
		if diff := cmp.Diff([]string{arguments, arguments, arguments}, got); diff != "" {
			t.Error(diff)
		}

		id = p.start("blocking")
		p.poll(id, "input_required")
		const answer = `{"action":"accept","content":{"answer":"a\u0000b","n":9007199254740995}}`
		resultIn(t, p.update(id, object{"q1": json.RawMessage(answer)}))
		if got := p.poll(id, "completed").Get("result.content.0.text").Str; !strings.HasPrefix(got, "a\x00b for") {
			t.Errorf("got %q", got)
		}
	})
}

func TestJSONSpelledDifferentlyMeansTheSame(t *testing.T) {
	overEach(t, byteLinks, func(t *testing.T, s *stage, p *peer) {
		old := s.dial(s.link).legacy()
		var id string
		for _, call := range []string{
			`{"params":{"task":{"ttl":600000},"name":"held"},"method":"tools/call","id":$ID,"jsonrpc":"2.0"}`,
			" \t{ \"jsonrpc\" : \"2.0\" , \"id\" : $ID , \"method\" : \"tools/call\" , \"params\" : { \"name\" : \"held\" , \"task\" : { \"ttl\" : 6e5 } } }\r",
			`{"jsonrpc":"2.0","id":$ID,"m\u0065thod":"tools\/call","p\u0061rams":{"name":"h\u0065ld","t\u0061sk":{"\u0074tl":600000.0}}}`,
			`{"jsonrpc":"2.0","id":$ID,"method":"tools/call","params":{"arguments":{"task":7},"name":"held","task":7,"task":{"ttl":1,"ttl":600000}}}`,
			"\uFEFF" + `{"jsonrpc":"2.0","id":$ID,"method":"tools/call","params":{"name":"held","task":{"ttl":600000}}}`,
		} {
			task := resultIn(t, old.beginVerbatim(call).wait()).Get("task")
			if id = task.Get("taskId").Str; task.Get("ttl").Int()/60_000 != 10 {
				t.Errorf("%s gave %s", call, task.Raw)
			}
		}
		escaped := fmt.Sprintf(`"\u%04x%s"`, id[0], id[1:])
		p.withTasks()
		expect(t, p.beginVerbatim(`{"params":{"_meta":$META, "task\u0049d" : `+escaped+`},"jsonrpc":"2.0","id":$ID,"method":"tasks\/get"}`).wait().Result, object{"result.taskId": id})
		p.beginVerbatim(`{"params":{"_meta":$META,"n\u006ftifications": {"task\u0049ds" : [ ` + escaped + ` ]}},"jsonrpc":"2.0","id":$ID,"method":"subscriptions/listen"}`)
		expect(t, p.next("notifications/tasks").Result, object{"params.taskId": id})

		c := s.as("alice")
		id = c.Start(t, "held", nil)
		c.Header = http.Header{"Mcp-Name": {"=?base64?" + base64.StdEncoding.EncodeToString([]byte(id)) + "?="}}
		c.Get(t, id)
	})
}
