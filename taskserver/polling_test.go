package taskserver_test

// Clients of 2025-11-25 that only poll, and call tasks/result once a task has completed.

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// requests takes the server's requests that have arrived, and drops its notifications.
func (p *peer) requests() (requests []testrig.Message) {
	for len(p.inbox) > 0 {
		if m := <-p.inbox; m.Get("id").Exists() && m.Get("method").Exists() {
			requests = append(requests, m)
		}
	}
	return requests
}

// untilAsked repeats a request until the server has sent n of its own.
func (p *peer) untilAsked(n int, method string, params object) (asked []testrig.Message) {
	p.t.Helper()
	pollUntil(p.t, "a question", func() bool {
		time.Sleep(10 * time.Millisecond) // as a client would, and to spare the machine
		p.result(method, params)
		asked = append(asked, p.requests()...)
		return len(asked) >= n
	})
	if len(asked) != n {
		p.t.Fatalf("asked %d questions, want %d", len(asked), n)
	}
	return asked
}

// expectUnasked repeats a request, and checks that it has led to no question.
func (p *peer) expectUnasked(method string, params object) {
	p.t.Helper()
	for range 10 {
		p.result(method, params)
	}
	p.expectNoRequests()
}

func (p *peer) expectNoRequests() {
	p.t.Helper()
	for _, m := range p.requests() {
		p.t.Errorf("asked again: %s", m.Raw)
	}
}

func TestAPollingClientIsAskedEachQuestionOnce(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		p.legacy()
		questions := map[string]int{p.start("blocking"): 1, p.start("parked"): 1, p.start("three_kinds"): 3}
		for id := range questions {
			p.poll(id, "input_required")
		}
		for id, n := range questions {
			asked := p.untilAsked(n, "tasks/get", byID(id))
			p.expectUnasked("tasks/get", byID(id))
			for _, m := range asked {
				expect(t, m.Get("params"), object{relatedTaskPath: id})
				p.reply(m, answersByMethod[m.Get("method").Str])
			}
			p.poll(id, "completed")
			expect(t, p.result("tasks/result", byID(id)), object{"isError": nil, "content.#": 1})
			p.expectNoRequests()
		}
	})
}

func TestPollsAndResultsShareOneQuestion(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		began, _ := s.traffic("tasks/result")
		byResult, byPoll := p.legacy().start("blocking"), p.start("blocking")
		first := p.begin("tasks/result", byID(byResult))
		receive(t, began)
		askedByResult := p.next("elicitation/create")
		p.get(byResult)
		askedByPoll := p.untilAsked(1, "tasks/get", byID(byPoll))[0] // by now a poll of the other task could be asked too

		second := p.begin("tasks/result", byID(byPoll))
		receive(t, began)
		p.expectUnasked("tasks/get", byID(byResult))
		p.reply(askedByResult, accepting("one"))
		p.reply(askedByPoll, accepting("two"))
		for want, e := range map[string]exchange{"one": first, "two": second} {
			if got := resultIn(t, e.wait()).Get("content.0.text").Str; !strings.HasPrefix(got, want) {
				t.Errorf("got %q, want the answer %q", got, want)
			}
		}
		p.expectNoRequests()
	})
}

func TestASecondResultAsksOnceTheFirstIsGivenUp(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		began, _ := s.traffic("tasks/result")
		id := p.legacy().start("blocking")
		first := p.begin("tasks/result", byID(id))
		p.next("elicitation/create")
		second := p.begin("tasks/result", byID(id))
		receive(t, began)
		receive(t, began)
		first.giveUp()
		p.reply(p.next("elicitation/create"), accepting("yes"))
		resultIn(t, second.wait())
	})
}

func TestAPollingClientThatCannotAnswerIsAskedThreeTimes(t *testing.T) {
	overEach(t, []link{overSSE, overStdio}, func(t *testing.T, _ *stage, p *peer) {
		id := p.legacy().start("blocking")
		for range 3 {
			p.reply(p.untilAsked(1, "tasks/get", byID(id))[0], accepting(7))
		}
		p.expectUnasked("tasks/get", byID(id))
		result := p.begin("tasks/result", byID(id))
		p.reply(p.next("elicitation/create"), accepting("yes"))
		resultIn(t, result.wait())
	})
}

func TestAPolledQuestionIsWithdrawnOnceItCloses(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		id := p.legacy().start("parked")
		asked := p.untilAsked(1, "tasks/get", byID(id))[0]
		p.result("tasks/cancel", byID(id))
		expect(t, p.next("notifications/cancelled").Result, object{"params.requestId": asked.Get("id").Value()})
	})
}

func TestASessionClosesWithAPolledQuestionOpen(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, s *stage, p *peer) {
		id := p.legacy().start("parked")
		p.untilAsked(1, "tasks/get", byID(id))
		if p.leave != nil {
			p.leave()
		} else if status := p.status(http.MethodDelete); status != http.StatusNoContent {
			t.Errorf("DELETE gave HTTP %d", status)
		}
		s.awaitNoSessions()

		p = s.dial(s.link).legacy()
		p.reply(p.untilAsked(1, "tasks/get", byID(id))[0], accepting("yes"))
		p.poll(id, "completed")
	})
}

func TestAPolledQuestionWaitsForAStream(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{}).serve(&mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)})
	streamless, other := s.peerAs("alice"), s.peerAs("alice").legacy()
	streamless.initialize(legacyVersion)
	id := streamless.start("parked")
	streamless.poll(id, "input_required")
	other.untilAsked(1, "tasks/get", byID(other.start("parked"))) // by now a poll of the first task could be asked too
	streamless.expectUnasked("tasks/get", byID(id))

	result := streamless.begin("tasks/result", byID(id))
	streamless.reply(streamless.next("elicitation/create"), accepting("yes"))
	resultIn(t, result.wait())
}

func TestAParkedTaskResumesWithTheLatestPoll(t *testing.T) {
	t.Parallel()
	h := newHost(t, nil, taskserver.Options{}).tool("token", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if req.Params.InputResponses == nil {
			return askParked(ctx, req)
		}
		return text(tokenOf(req.Extra.TokenInfo)), nil
	}).serve(nil)
	p := h.peerAs("alice~old").legacy()
	id := p.start("token")
	asked := p.untilAsked(1, "tasks/get", byID(id))[0]
	p.web.Token = "alice~new"
	p.get(id)
	p.reply(asked, accepting("yes"))
	p.poll(id, "completed")
	expect(t, p.result("tasks/result", byID(id)), object{"content.0.text": "alice~new"})
}

func tokenOf(info *auth.TokenInfo) string { return info.Extra["token"].(string) }

func TestAFailedLegacyTaskHasItsErrorsTextWhereverItIsShown(t *testing.T) {
	overEach(t, allLinks, func(t *testing.T, _ *stage, p *peer) {
		p.legacy()
		for tool, want := range map[string]string{"tool_error": "no luck", "rpc_error": "no way"} {
			id := p.start(tool)
			failed := object{"taskId": id, "status": "failed", "statusMessage": want}
			expect(t, p.next("notifications/tasks/status").Get("params"), failed)
			expect(t, p.get(id), failed)
			expect(t, p.result("tasks/list", nil).Get(`tasks.#(taskId=="`+id+`")`), failed)
		}
	})
}

func TestAToolErrorOfAnyShapeGivesAStatusMessage(t *testing.T) {
	t.Parallel()
	image := &mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")}
	contents := map[string][]mcp.Content{
		"several": {&mcp.TextContent{Text: "one"}, image, &mcp.TextContent{Text: "two"}},
		"none":    {image},
		"long":    text(strings.Repeat("é", 100_000)).Content,
	}
	h := newHost(t, nil, taskserver.Options{})
	for name, content := range contents {
		h.tool(name, nil, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{IsError: true, Content: content}, nil
		})
	}
	p := h.serve(nil).peerAs("alice").legacy()
	message := func(tool string) string { return p.poll(p.start(tool), "failed").Get("statusMessage").Str }
	if got := message("several"); got != "one\ntwo" {
		t.Errorf("got %q", got)
	}
	if got := message("none"); !strings.Contains(got, "tasks/result") {
		t.Errorf("got %q", got)
	}
	if got := message("long"); len(got) > taskstore.MaxMessage || !strings.HasSuffix(got, "é…") || strings.ContainsRune(got, utf8.RuneError) {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}

func TestTheFirstLegacyPollIntervalIsFitToKeep(t *testing.T) {
	overEach(t, []link{overMemory}, func(t *testing.T, _ *stage, p *peer) {
		if task := p.legacy().result("tools/call", taskCall("held")).Get("task"); task.Get("pollInterval").Int() < 500 {
			t.Errorf("more than 2 polls a second: %s", task.Raw)
		}
	})
}

func TestALegacyClientIsNotAskedWhatItHasNotDeclared(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil, taskserver.Options{}).serve(nil)
	id, unable := s.peerAs("alice").legacy().start("three_kinds"), s.peerAs("alice")
	unable.result("initialize", object{"protocolVersion": legacyVersion, "capabilities": object{}, "clientInfo": object{"name": "peer", "version": "1"}})
	unable.version = legacyVersion
	unable.notify("notifications/initialized", object{})
	expectError(t, unable.send("tasks/result", byID(id)), jsonrpc.CodeInvalidParams, "stays open", "not declared")
	unable.expectNoRequests()
}
