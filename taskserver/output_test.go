package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

func write(ctx context.Context, lines ...string) (err error) {
	for _, line := range lines {
		err = errors.Join(err, taskserver.AppendOutput(ctx, line))
	}
	return err
}

func numbered(n int) (lines []string) {
	for i := range n {
		lines = append(lines, fmt.Sprintf("line %d of a log that is long enough to fill some pages", i+1))
	}
	return lines
}

func (s *site) output(id string) (all []string) {
	s.t.Helper()
	for cursor := 0; ; {
		lines, next, err := s.mine.Output(s.t.Context(), id, cursor)
		if must.Succeed(s.t, err); len(lines) == 0 {
			expectEqual(s.t, "the cursor after no lines", next, cursor)
			return all
		}
		all, cursor = append(all, lines...), next
	}
}

// chatty writes lines, and one more after 3 s.
func chatty(lines []string) toolFunc {
	return saying(func(ctx context.Context) (string, error) {
		return "done", errors.Join(write(ctx, lines...), taskserver.Sleep(ctx, "nap", 3*time.Second), write(ctx, "last"))
	})
}

func TestOutputIsBatchedAndReadInPages(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		want := append(numbered(10_000), "", "", "two\nlines <&> é\x00", "bad \uFFFD")
		s := newSite(t, nil, chatty(append(want[:len(want)-1:len(want)-1], "bad \xff")))
		id := s.submit(nil)
		expectEqual(t, "the output while it runs", s.output(id), want)
		s.expectText(id, "done")
		expectEqual(t, "the output afterwards", s.output(id), append(want, "last"))
		if writes := s.first.tap.count("AppendOutput"); writes > 100 {
			t.Errorf("it took %d writes", writes)
		}
		for _, cursor := range []int{-1, 1000} {
			if _, _, err := s.mine.Output(t.Context(), id, cursor); !strings.Contains(fmt.Sprint(err), "cursor") {
				t.Errorf("cursor %d gave %v", cursor, err)
			}
		}
	})
}

func TestOutputIsNeitherLostNorRepeatedByACrashAtAnyWrite(t *testing.T) {
	cases := map[string]int{}
	for n := 1; n <= 11; n++ {
		cases[fmt.Sprint("after write ", n)] = n
	}
	eachOnFakeClock(t, cases, func(t *testing.T, writes int) {
		s := newSite(t, safeToRerun, saying(func(ctx context.Context) (string, error) {
			err := write(ctx, "tick", "tick")
			for _, name := range []string{"one", "two"} {
				_, stepErr := taskserver.Step(ctx, name, func(ctx context.Context, _ string) (bool, error) { return true, write(ctx, "tick", name) })
				err = errors.Join(err, stepErr, write(ctx, "tick"), taskserver.Sleep(ctx, name, time.Minute))
			}
			return "done", errors.Join(err, write(ctx, "end"))
		}))
		crashed := s.node().crashAfter(writes)
		id := s.enqueue()
		<-crashed
		s.node()
		s.expectText(id, "done")
		expectEqual(t, "the output", s.output(id), strings.Fields("tick tick tick one tick tick two tick end"))
	})
}

func TestEachTryWritesItsOwnOutput(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		service := newFlakyService(2)
		s := newSite(t, safeToRerun, saying(func(ctx context.Context) (string, error) {
			return taskserver.Step(ctx, "call", func(ctx context.Context, key string) (string, error) {
				_ = write(ctx, "trying")
				return service.call(ctx, key)
			}, taskserver.Retry{Tries: 3, Wait: time.Minute})
		}))
		id := s.submit(nil)
		s.expectText(id, "done")
		expectEqual(t, "the output", s.output(id), []string{"trying", "trying", "trying"})
	})
}

func TestTheLastLinesAreKeptHoweverARunEnds(t *testing.T) {
	type ending func(ctx context.Context, s *site, writeLast func()) (*mcp.CallToolResult, error)
	eachOnFakeClock(t, map[string]ending{
		"an error": func(_ context.Context, _ *site, writeLast func()) (*mcp.CallToolResult, error) {
			writeLast()
			return nil, errors.New("no")
		},
		"a panic": func(_ context.Context, _ *site, writeLast func()) (*mcp.CallToolResult, error) {
			writeLast()
			panic("no")
		},
		"a question": func(_ context.Context, _ *site, writeLast func()) (*mcp.CallToolResult, error) {
			writeLast()
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"mine": form("Well?")}}, nil
		},
		"a hand-off": func(ctx context.Context, _ *site, writeLast func()) (*mcp.CallToolResult, error) {
			return nil, taskserver.HandOff(ctx, func(context.Context, string, string) error { writeLast(); return nil })
		},
		"a shutdown": func(ctx context.Context, s *site, writeLast func()) (*mcp.CallToolResult, error) {
			writeLast()
			go func() { _ = s.first.stopNow() }()
			<-ctx.Done()
			return nil, ctx.Err()
		},
	}, func(t *testing.T, end ending) {
		var s *site
		s = newSite(t, nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_ = write(ctx, "first")
			time.Sleep(time.Millisecond) // so that the next line waits for its batch
			return end(ctx, s, func() { expectIs(t, "Output", write(ctx, "last"), nil) })
		})
		id := s.submit(nil)
		pass(time.Second)
		expectEqual(t, "the output", s.output(id), []string{"first", "last"})
	})
}

func TestOutputAtItsLimit(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, safeToRerun, saying(func(ctx context.Context) (string, error) {
			errs := fmt.Sprint(write(ctx, "aaaaaaaa", "bbbbbbbb"), ", ", write(ctx, ""))
			return errs, taskserver.Sleep(ctx, "replay", time.Minute)
		}))
		s.opts.MaxOutputBytes = 2 * (8 + 32)
		id := s.submit(nil)
		s.expectText(id, "<nil>, the task's output is at its limit of 80 bytes")
		expectEqual(t, "the output", s.output(id), []string{"aaaaaaaa", "bbbbbbbb"})
	})
}

func TestOutputOverTasksGet(t *testing.T) {
	const outputPath, cursorKey = `_meta.io\.github\.mcptasks/output`, "io.github.mcptasks/outputCursor"
	eachOnFakeClock(t, map[string]func(*peer) *peer{"extension": (*peer).withTasks, "legacy": (*peer).legacy}, func(t *testing.T, generation func(*peer) *peer) {
		want := numbered(6000)
		p := generation(newSite(t, nil, chatty(want)).node().dial(overMemory))
		id := p.start("work")
		from := func(cursor any) object { return plus(byID(id), "_meta", object{cursorKey: cursor}) }
		var got []string
		cursor, pages := int64(0), 0
		read := func() {
			for more := true; more; pages++ {
				page := p.result("tasks/get", from(cursor)).Get(outputPath)
				for _, line := range page.Get("lines").Array() {
					got = append(got, line.Str)
				}
				cursor = page.Get("next").Int()
				more = cursor < page.Get("end").Int()
			}
		}
		pass(time.Second)
		read()
		expectEqual(t, "the output while it runs", got, want)
		expectEqual(t, "pages", pages, 2)
		expect(t, p.get(id), object{outputPath + ".end": cursor, outputPath + ".lines": nil})
		p.poll(id, "completed")
		read()
		expectEqual(t, "the output afterwards", got, append(want, "last"))
		expect(t, p.result("tasks/get", from(0)), object{"status": "completed", "result": nil})
		for _, bad := range []any{-1, 0.5, "0", cursor + 1, 1e300} {
			expectError(t, p.send("tasks/get", from(bad)), jsonrpc.CodeInvalidParams, "ursor")
		}
	})
}

func TestAModelReadsOutputThroughWaitForTask(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		want := append(numbered(500), strings.Repeat("x", 8<<10)+"… (the rest of this line is left out)")
		s := newSite(t, nil, chatty(append(numbered(500), strings.Repeat("x", 1<<20))))
		s.opts.FallbackAfter = time.Second
		p := s.node().dial(overMemory).withoutTasks()
		result := p.result("tools/call", callTo("work"))
		handle := regexp.MustCompile(`handle is (\w+)`).FindStringSubmatch(result.Raw)[1]
		var got []string
		for {
			advice, lines, has := strings.Cut(result.Get("content.1.text").Str, "Its output:\n")
			if len(lines) > 20<<10 {
				t.Fatalf("a page has %d bytes", len(lines))
			} else if has {
				got = append(got, strings.Split(lines, "\n")...)
			}
			match := regexp.MustCompile(`pass cursor (\d+)`).FindStringSubmatch(advice)
			if match == nil {
				break
			}
			cursor, _ := strconv.Atoi(match[1])
			result = p.result("tools/call", object{"name": "wait_for_task", "arguments": object{"handle": handle, "cursor": cursor}})
		}
		expect(t, result, object{"content.0.text": "done"})
		expectEqual(t, "the output", got, append(want, "last"))
		expect(t, p.waitOut(handle), object{"content.#": 1})
	})
}

func TestAModelsPageWithALargeLineWaitsForRoom(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, nil, chatty([]string{strings.Repeat("x", 1<<20)}))
		s.opts.FallbackAfter = time.Second
		node := s.node()
		p := node.dial(overMemory).withoutTasks()
		handle := p.handleOf("work")

		others := budget.Hold{Stage: node.tasks.Budget().Replies, Owner: taskstore.Local()}
		others.Charge(budget.Default)
		reply := p.begin("tools/call", object{"name": "wait_for_task", "arguments": object{"handle": handle, "cursor": 0}})
		pass(time.Second)
		_, waiting := others.Stage.Load()
		expectEqual(t, "replies that wait for room", waiting, 1)

		others.Release()
		if page := resultIn(t, reply.wait()).Get("content.1.text").Str; !strings.Contains(page, "the rest of this line is left out") {
			t.Errorf("the page is %.200q", page)
		}
		awaitEmptyBudget(node.host)
	})
}
