package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// napping sleeps between two steps, and says for how many whole seconds.
func napping(steps *ledger, d time.Duration) toolFunc {
	return saying(func(ctx context.Context) (string, error) {
		began, err := taskserver.Step(ctx, "before", func(context.Context, string) (time.Time, error) { return time.Now(), nil })
		if err == nil {
			err = taskserver.Sleep(ctx, "nap", d)
		}
		if err == nil {
			err = steps.step(ctx, "after", nil)
		}
		return time.Since(began).Truncate(time.Second).String(), err
	})
}

func awaitGo(ctx context.Context, timeout time.Duration) (string, error) {
	value, err := taskserver.Await[string](ctx, "go", timeout)
	if errors.Is(err, taskserver.ErrSignalTimeout) {
		return "timeout", nil
	}
	return value, err
}

// awaitingGo is a tool that returns the value of the signal "go", or "timeout".
func awaitingGo(timeout time.Duration) toolFunc {
	return saying(func(ctx context.Context) (string, error) { return awaitGo(ctx, timeout) })
}

var inPlaceAndSuspended = map[string]*taskserver.ToolOptions{"in place": nil, "suspended": safeToRerun}

func TestAWaitHoldsNoSlot(t *testing.T) {
	eachOnFakeClock(t, inPlaceAndSuspended, func(t *testing.T, tool *taskserver.ToolOptions) {
		s := newSite(t, tool, napping(new(ledger), time.Minute))
		s.opts.MaxRunning = 1
		began := time.Now()
		for _, id := range []string{s.submit(nil), s.submit(nil), s.submit(nil)} {
			s.expectText(id, "1m0s")
		}
		if took := time.Since(began); took > time.Minute+100*time.Millisecond {
			t.Errorf("three sleeps of a minute took %v", took)
		}
	})
}

func TestASleepKeepsItsDeadlineThroughACrashAtEachWrite(t *testing.T) {
	cases := map[string]int{}
	for n := 1; n <= 6; n++ { // a claim, a step, the deadline, the suspension, a claim, a step
		cases[fmt.Sprint("after write ", n)] = n
	}
	eachOnFakeClock(t, cases, func(t *testing.T, writes int) {
		steps := new(ledger)
		s := newSite(t, safeToRerun, napping(steps, 10*time.Minute))
		crashed := s.node().crashAfter(writes)
		id := s.enqueue()
		<-crashed
		s.node()
		s.wait(id)
		got := s.stored(id)
		// It sleeps from when it first records its deadline, and recovery takes under a minute.
		if took := got.UpdatedAt.Sub(got.CreatedAt); got.Status != taskstore.Completed || took < 10*time.Minute ||
			took > 11*time.Minute || (writes == 3 || writes == 4) && took > 10*time.Minute+100*time.Millisecond {
			t.Errorf("the task is %s after %v", got.Status, took)
		}
		steps.expect(t, "after")
	})
}

// crashAfter has the node crash once it has made that many changes to tasks.
func (n *siteNode) crashAfter(writes int) <-chan struct{} {
	crashed := make(chan struct{})
	var made atomic.Int32
	n.tap.inject(func(_ context.Context, name string, do func() error) error {
		if strings.Contains("Claim Record Suspend TimeOut AppendOutput", name) && int(made.Add(1)) == writes {
			defer close(crashed)
			defer n.crash()
			return errors.Join(do(), errUnplugged)
		}
		return do()
	})
	return crashed
}

func TestOnlyALongWaitOfARerunnableToolIsSuspended(t *testing.T) {
	sleep := func(ctx context.Context, _ *mcp.CallToolRequest) error {
		return taskserver.Sleep(ctx, "nap", time.Minute)
	}
	beside := func(other func(context.Context, *mcp.CallToolRequest)) func(context.Context, *mcp.CallToolRequest) error {
		return func(ctx context.Context, req *mcp.CallToolRequest) error {
			var wg sync.WaitGroup
			defer wg.Wait()
			wg.Go(func() { other(ctx, req) })
			return sleep(ctx, req)
		}
	}
	var cutOff atomic.Bool
	stepOf := func(d time.Duration) func(context.Context, *mcp.CallToolRequest) {
		return func(ctx context.Context, _ *mcp.CallToolRequest) {
			_, _ = taskserver.Step(ctx, "slow", func(ctx context.Context, _ string) (bool, error) {
				if time.Sleep(d); ctx.Err() != nil {
					cutOff.Store(true)
				}
				return true, nil
			})
		}
	}
	type waiter struct {
		tool *taskserver.ToolOptions
		wait func(context.Context, *mcp.CallToolRequest) error
		runs int
	}
	eachOnFakeClock(t, map[string]waiter{
		"rerunnable":     {safeToRerun, sleep, 2},
		"not rerunnable": {nil, sleep, 1},
		"short": {safeToRerun, func(ctx context.Context, _ *mcp.CallToolRequest) error {
			return taskserver.Sleep(ctx, "nap", 5*time.Second)
		}, 1},
		"inside a step": {safeToRerun, func(ctx context.Context, req *mcp.CallToolRequest) error {
			_, err := taskserver.Step(ctx, "outer", func(ctx context.Context, _ string) (bool, error) { return true, sleep(ctx, req) })
			return err
		}, 1},
		"beside a longer step":  {safeToRerun, beside(stepOf(2 * time.Minute)), 1},
		"beside a shorter step": {safeToRerun, beside(stepOf(10 * time.Second)), 2},
		"beside a question": {safeToRerun, beside(func(ctx context.Context, req *mcp.CallToolRequest) {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
			defer cancel()
			_, _ = req.Session.Elicit(ctx, form("Well?"))
		}), 1},
		"beside a longer wait": {safeToRerun, beside(func(ctx context.Context, _ *mcp.CallToolRequest) {
			_, _ = awaitGo(ctx, 2*time.Minute)
		}), 3},
	}, func(t *testing.T, c waiter) {
		var runs atomic.Int32
		s := newSite(t, c.tool, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			runs.Add(1)
			return text("done"), c.wait(ctx, req)
		})
		id := s.submit(nil)
		pass(3 * time.Minute)
		s.expectText(id, "done")
		expectEqual(t, "runs", int(runs.Load()), c.runs)
		expectEqual(t, "a step was cut off", cutOff.Load(), false)
	})
}

func TestTheReadOnlyHintDoesNotAllowSuspension(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		h := newHost(t, nil, taskserver.Options{})
		readOnly := &mcp.Tool{Name: "work", InputSchema: object{"type": "object"}, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
		taskserver.AddRawTool(h.tasks, h.server, readOnly, mcp.ToolHandler(napping(new(ledger), time.Minute)), nil)
		id := h.start().localClient().start("work")
		pass(61 * time.Second)
		if task := h.stored(id); task.Status != taskstore.Completed || task.Attempt != 1 {
			t.Errorf("the task is %s after %d attempts", task.Status, task.Attempt)
		}
	})
}

func TestASuspendedRunIsOver(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		steps := new(ledger)
		s := newSite(t, safeToRerun, saying(func(ctx context.Context) (string, error) {
			err := taskserver.Sleep(ctx, "nap", time.Minute)
			if err == nil {
				return "done", steps.step(ctx, "after", nil)
			}
			expectIs(t, "the wait", err, taskserver.ErrSuspended)
			expectIs(t, "the wait", err, taskserver.ErrStopped)
			expectIs(t, "the context's cause", context.Cause(ctx), taskserver.ErrSuspended)
			if ctx := context.WithoutCancel(ctx); steps.step(ctx, "clean-up", nil) == nil || taskserver.AppendOutput(ctx, "late") == nil {
				t.Error("a suspended run took a step or wrote output")
			}
			return "discarded", nil
		}))
		id := s.submit(nil)
		pass(time.Second)
		if task := s.stored(id); task.Node != "" || task.Status != taskstore.Working {
			t.Errorf("the task is %s on node %q", task.Status, task.Node)
		}
		must.Succeed(t, s.first.stopNow())
		s.node()
		s.expectText(id, "done")
		steps.expect(t, "after")
	})
}

func TestCancellingAWaitingTask(t *testing.T) {
	eachOnFakeClock(t, inPlaceAndSuspended, func(t *testing.T, tool *taskserver.ToolOptions) {
		steps := new(ledger)
		s := newSite(t, tool, napping(steps, time.Minute))
		id := s.submit(nil)
		pass(time.Second)
		must.Succeed(t, s.mine.Cancel(t.Context(), id))
		pass(2 * time.Minute)
		expectEqual(t, "status", s.wait(id).Status, taskstore.Cancelled)
		steps.expect(t)
	})
}

func TestWaitsThatAreRefusedAtOnce(t *testing.T) {
	type refusal struct {
		wait func(context.Context) error
		says string
	}
	eachOnFakeClock(t, map[string]refusal{
		"a repeated name": {func(ctx context.Context) error {
			return errors.Join(taskserver.Sleep(ctx, "nap", 0), taskserver.Sleep(ctx, "nap", time.Hour))
		}, `already had a wait named "nap"`},
		"a sleep's name for a signal": {func(ctx context.Context) error {
			err := taskserver.Sleep(ctx, "go", -time.Hour)
			_, again := awaitGo(ctx, time.Hour)
			return errors.Join(err, again)
		}, `already had a wait named "go"`},
		"past the maximum age": {func(ctx context.Context) error { return taskserver.Sleep(ctx, "nap", 8*24*time.Hour) }, "maximum age"},
		"for ever":             {func(ctx context.Context) error { _, err := awaitGo(ctx, 1<<63-1); return err }, "maximum age"},
		"no name":              {func(ctx context.Context) error { return taskserver.Sleep(ctx, "", time.Hour) }, "must be 1 to 255 bytes"},
	}, func(t *testing.T, c refusal) {
		s := newSite(t, safeToRerun, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return nil, c.wait(ctx)
		})
		if task := s.wait(s.submit(nil)); !strings.Contains(fmt.Sprint(task.Err), c.says) || task.UpdatedAt.Sub(task.CreatedAt) > time.Second {
			t.Errorf("got %+v", task)
		}
	})
}

func TestASignalAtEachMoment(t *testing.T) {
	type moment struct {
		tool      *taskserver.ToolOptions
		at        time.Duration // the wait is from 1 min to 2 min
		noNode    bool          // from 90 s until the signal is sent
		refusal   error
		want      string
		learnedAt time.Duration
	}
	cases := map[string]moment{}
	for name, tool := range inPlaceAndSuspended {
		cases[name+", before"] = moment{tool: tool, at: time.Second, want: "value", learnedAt: time.Minute}
		cases[name+", during"] = moment{tool: tool, at: 100 * time.Second, want: "value", learnedAt: 100 * time.Second}
		cases[name+", at the timeout"] = moment{tool: tool, at: 2 * time.Minute, want: "value", learnedAt: 2 * time.Minute}
		cases[name+", after"] = moment{tool: tool, at: 121 * time.Second, refusal: taskserver.ErrSignalLate, want: "timeout", learnedAt: 2 * time.Minute}
	}
	cases["during, with no node"] = moment{safeToRerun, 100 * time.Second, true, nil, "value", 100 * time.Second}
	cases["after, with no node"] = moment{safeToRerun, 150 * time.Second, true, taskserver.ErrSignalLate, "timeout", 150 * time.Second}
	eachOnFakeClock(t, cases, func(t *testing.T, c moment) {
		began := time.Now()
		s := newSite(t, c.tool, saying(func(ctx context.Context) (string, error) {
			_ = taskserver.Sleep(ctx, "first", time.Minute)
			value, err := awaitGo(ctx, time.Minute)
			at, _ := taskserver.Step(ctx, "note", func(context.Context, string) (time.Duration, error) { return time.Since(began), nil })
			return fmt.Sprint(value, " at ", at.Truncate(100*time.Millisecond)), errors.Join(err, taskserver.Sleep(ctx, "last", time.Minute))
		}))
		id := s.submit(nil)
		if c.noNode {
			pass(90 * time.Second)
			s.first.crash()
		}
		pass(c.at - time.Since(began))
		if expectIs(t, "the signal", s.signal(id, "go", "value"), c.refusal); c.noNode {
			s.node()
		}
		s.expectText(id, fmt.Sprint(c.want, " at ", c.learnedAt))
	})
}

func TestASignalIsAcknowledgedOnlyIfItIsTaken(t *testing.T) {
	eachOnFakeClock(t, inPlaceAndSuspended, func(t *testing.T, tool *taskserver.ToolOptions) {
		s := newSite(t, tool, awaitingGo(10*time.Second))
		for ms := range 5 {
			id := s.submit(nil)
			time.Sleep(10*time.Second + time.Duration(ms)*time.Millisecond)
			s.expectText(id, map[bool]string{true: "value", false: "timeout"}[s.signal(id, "go", "value") == nil])
		}
	})
}

func TestSignalsThatAreRefused(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, nil, awaitingGo(time.Hour))
		id := s.submit(nil)
		must.Succeed(t, s.signal(id, "other", 1))
		expectIs(t, "a second of one name", s.signal(id, "other", 1), taskserver.ErrDuplicateSignal)
		expectIs(t, "an unknown task", s.signal(taskstore.NewID(), "go", 1), taskserver.ErrNotFound)
		expectIs(t, "no ID", s.signal("", "go", 1), taskserver.ErrNotFound)
		expectIs(t, "another service's task", taskserver.New("other", s.store, nil).Signal(t.Context(), id, "go", 1), taskserver.ErrNotFound)
		for says, err := range map[string]error{
			"larger than the limit":    s.signal(id, "go", strings.Repeat("a", 4<<20)),
			"cannot be stored as JSON": s.signal(id, "go", func() {}),
			"name must be":             s.signal(id, "a\nb", 1),
		} {
			if !strings.Contains(fmt.Sprint(err), says) {
				t.Errorf("got %v, want an error that says %q", err, says)
			}
		}
		must.Succeed(t, s.signal(id, "go", 1))
		s.expectText(id, `the signal "go" does not fit string: json: cannot unmarshal number into Go value of type string`)
		expectIs(t, "a finished task", s.signal(id, "third", 1), taskserver.ErrFinished)
	})
}

func TestEveryClientCanWait(t *testing.T) {
	for name, tool := range inPlaceAndSuspended {
		t.Run(name, func(t *testing.T) {
			forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
				h, steps := newHost(t, nil, taskserver.Options{}), new(ledger)
				h.tool("work", tool, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					if req.Params.RequestState == "" {
						return &mcp.CallToolResult{RequestState: "asked", InputRequests: mcp.InputRequestMap{"mine": form("Well?")}}, nil
					}
					_, err := taskserver.Step(ctx, "ask the manager", func(ctx context.Context, _ string) (bool, error) {
						id, err := taskserver.EnsureTask(ctx)
						time.AfterFunc(time.Second, func() { expectIs(t, "the signal", h.tasks.Signal(t.Context(), id, "go", "approved"), nil) })
						return true, err
					})
					if err := errors.Join(err, taskserver.Sleep(ctx, "nap", 200*time.Millisecond), steps.step(ctx, "between", nil)); err != nil {
						return nil, err
					}
					value, err := awaitGo(ctx, 48*time.Hour)
					return text(answerOf(req.Params.InputResponses["mine"]) + ", " + value), err
				})
				expectText(t, call(h, nil), "yes, approved")
				steps.expect(t, "between")
			})
		})
	}
}

func TestWaitsOutsideARuntime(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		began := time.Now()
		must.Succeed(t, taskserver.Sleep(t.Context(), "nap", time.Hour))
		expectEqual(t, "the sleep", time.Since(began), time.Hour)
		if _, err := awaitGo(t.Context(), time.Hour); !strings.Contains(fmt.Sprint(err), "Await needs the context of a tool") {
			t.Errorf("Await gave %v", err)
		}
	})
}

func TestWaitsThatAreGivenUpDoNotPileUp(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := newSite(t, nil, saying(func(ctx context.Context) (string, error) {
			for i := range 300 {
				impatient, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
				_, err := taskserver.Await[string](impatient, fmt.Sprint("signal ", i), 20*time.Millisecond)
				if cancel(); !errors.Is(err, context.DeadlineExceeded) {
					return "", err
				}
			}
			return "done", nil
		}))
		s.expectText(s.submit(nil), "done")
	})
}
