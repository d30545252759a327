package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
)

// secondRounds are the ways in which a handler comes to be called again. Each returns nil
// in the round after.
var secondRounds = map[string]func(*mcp.CallToolRequest) *mcp.CallToolResult{
	"question": func(req *mcp.CallToolRequest) *mcp.CallToolResult {
		if req.Params.InputResponses["mine"] != nil {
			return nil
		}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"mine": form("Well?")}}
	},
	"pause": func(req *mcp.CallToolRequest) *mcp.CallToolResult {
		if req.Params.RequestState != "" {
			return nil
		}
		return &mcp.CallToolResult{RequestState: "paused"}
	},
}

// expectInSecondRound has every kind of client call a tool that does work in each of two
// rounds, and returns what work says in the second.
func expectInSecondRound(t *testing.T, work func(context.Context, *ledger) string, check func(*testing.T, gjson.Result, *ledger)) {
	t.Parallel()
	for name, again := range secondRounds {
		t.Run(name, func(t *testing.T) {
			forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
				steps := new(ledger)
				h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					said := work(ctx, steps)
					if res := again(req); res != nil {
						return res, nil
					}
					return text(said), nil
				})
				check(t, call(h, nil), steps)
			})
		})
	}
}

func TestAStepBeforeASecondRoundRunsOnce(t *testing.T) {
	expectInSecondRound(t, func(ctx context.Context, steps *ledger) string {
		return fmt.Sprint(steps.step(ctx, "charge", nil))
	}, func(t *testing.T, outcome gjson.Result, steps *ledger) {
		expectText(t, outcome, "<nil>")
		steps.expect(t, "charge")
	})
}

var errCardDeclined = errors.New("declined")

// payOrInvoice falls back to an invoice if the card's error is as wanted.
func payOrInvoice(cardErr error, wanted func(error) bool) func(context.Context, *ledger) string {
	return func(ctx context.Context, steps *ledger) string {
		err := steps.step(ctx, "card", cardErr)
		if wanted(err) {
			return fmt.Sprint("invoiced after ", errors.Join(err, steps.step(ctx, "invoice", nil)))
		}
		return fmt.Sprint("gave up after ", errors.Join(err, steps.step(ctx, "close account", nil)))
	}
}

type limitError struct{ Left int }

func (*limitError) Error() string { return "over the limit" }

func TestAReplayFallsBackAsTheFirstRunDid(t *testing.T) {
	expectInSecondRound(t, payOrInvoice(fmt.Errorf("%w: %w", errCardDeclined, &limitError{7}), func(err error) bool {
		limit, ok := errors.AsType[*limitError](err)
		return errors.Is(err, errCardDeclined) && ok && limit.Left == 7
	}), func(t *testing.T, outcome gjson.Result, steps *ledger) {
		expectText(t, outcome, "invoiced after declined: over the limit")
		steps.expect(t, "card", "invoice")
	})
}

type opaqueError struct{ code int }

func (e *opaqueError) Error() string { return "code " + strconv.Itoa(e.code) }

func expectFailureNamingTheCard(t *testing.T, outcome gjson.Result, steps *ledger) {
	t.Helper()
	if !strings.Contains(outcome.Get("error.message").Str, `step "card"`) {
		t.Errorf("want an error that names the step, got %s", outcome.Raw)
	}
	steps.expect(t, "card", "invoice")
}

func TestAnErrorThatAsCannotRebuildFailsTheTask(t *testing.T) {
	expectInSecondRound(t, payOrInvoice(&opaqueError{402}, func(err error) bool {
		return errors.As(err, new(*opaqueError))
	}), expectFailureNamingTheCard)
}

// An aliasError matches an error that it does not wrap.
type aliasError struct{}

func (aliasError) Error() string        { return "no funds" }
func (aliasError) Is(target error) bool { return target == errCardDeclined }

func TestAnIsMethodThatCannotBeReplayedFailsTheTask(t *testing.T) {
	expectInSecondRound(t, payOrInvoice(aliasError{}, func(err error) bool {
		return errors.Is(err, errCardDeclined)
	}), expectFailureNamingTheCard)
}

func TestAnOpaqueErrorThatNobodyLooksIntoIsReplayed(t *testing.T) {
	expectInSecondRound(t, payOrInvoice(&opaqueError{402}, func(err error) bool { return err != nil }),
		func(t *testing.T, outcome gjson.Result, steps *ledger) {
			expectText(t, outcome, "invoiced after code 402")
			steps.expect(t, "card", "invoice")
		})
}

func TestATimeoutThatWasActedOnStandsAfterADeploy(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		gate := newGatedTool()
		deploy := func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			asking, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			region := "default"
			if answer, err := req.Session.Elicit(asking, form("Where?")); !errors.Is(err, context.DeadlineExceeded) {
				region = fmt.Sprint(answer, err)
			}
			built, err := taskserver.Step(ctx, "build", func(context.Context, string) (string, error) { return region, nil })
			_, _ = gate.run(ctx, req)
			return text("built for " + built + ", deployed to " + region), err
		}
		old := newHost(t, nil, taskserver.Options{}).tool("work", safeToRerun, deploy).start()
		id := old.localClient().start("work")
		<-gate.started
		must.Succeed(t, old.stopNow())
		close(gate.proceed)
		h := newHost(t, old.store, taskserver.Options{}).tool("work", safeToRerun, deploy).start()
		expectText(t, h.localClient().poll(id, "completed"), "built for default, deployed to default")
		if asked := h.stored(id).Asked; asked != 1 {
			t.Errorf("%d questions were asked", asked)
		}
	})
}

func TestAHandlerThatPollsIsPausedForLongerEachTime(t *testing.T) {
	forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
		var runs []time.Time
		h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if runs = append(runs, time.Now()); time.Since(runs[0]) < 2*time.Second {
				return &mcp.CallToolResult{RequestState: "polling"}, nil
			}
			return text("ready"), nil
		})
		expectText(t, call(h, nil), "ready")
		var pauses []int64
		for i := 1; i < len(runs); i++ {
			pauses = append(pauses, runs[i].Sub(runs[i-1]).Milliseconds())
		}
		if diff := cmp.Diff([]int64{50, 100, 200, 400, 800, 1600}, pauses); diff != "" {
			t.Errorf("pauses in ms (-want +got):\n%s", diff)
		}
	})
}

func TestEachRoundGetsItsInputAfresh(t *testing.T) {
	type order struct {
		Items  []string       `json:"items"`
		Counts map[string]int `json:"counts"`
	}
	t.Parallel()
	for name, again := range secondRounds {
		t.Run(name, func(t *testing.T) {
			forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
				h := newHost(t, nil, taskserver.Options{})
				taskserver.AddTool(h.tasks, h.server, &mcp.Tool{Name: "work"}, func(_ context.Context, req *mcp.CallToolRequest, in *order) (*mcp.CallToolResult, any, error) {
					seen := fmt.Sprint(*in)
					in.Items[0], in.Counts["tea"] = "changed", 0
					in.Items = append(in.Items, "added")
					if res := again(req); res != nil {
						return res, nil, nil
					}
					return text(seen), nil, nil
				}, nil)
				expectText(t, call(h, object{"items": []string{"tea"}, "counts": object{"tea": 2}}), "{[tea] map[tea:2]}")
			})
		})
	}
}

func TestEachRoundGetsItsRequestAfresh(t *testing.T) {
	t.Parallel()
	for name, again := range secondRounds {
		t.Run(name, func(t *testing.T) {
			forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
				h := newHost(t, nil, taskserver.Options{}).tool("work", nil, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					seen := string(req.Params.Arguments)
					req.Params.Arguments = []byte(`{"n":2}`)
					if res := again(req); res != nil {
						return res, nil
					}
					return text(seen), nil
				})
				expectText(t, call(h, object{"n": 1}), `{"n":1}`)
			})
		})
	}
}

func TestACallerWithNoIdentityIsNotChargedByASecondRound(t *testing.T) {
	t.Parallel()
	steps := new(ledger)
	h := newHost(t, nil, taskserver.Options{}).tool("no steps", nil, askParked)
	for name, again := range secondRounds {
		h.tool(name, nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if err := steps.step(ctx, name, nil); err != nil || again(req) != nil {
				return again(req), err
			}
			return text("done"), nil
		})
	}
	h.serveHandler(h.handler(nil))

	// Its retry would be a new call, since it can have no task to rejoin.
	refused := clientKinds["no tasks"](h.peerAs(""), callTo("question"))
	if !strings.Contains(refused.Get("error.message").Str, "Anonymous") {
		t.Errorf("want an error that says how to give it tasks, got %s", refused.Raw)
	}
	steps.expect(t, "question")

	// These rounds need no task.
	expectText(t, clientKinds["no tasks"](h.peerAs(""), callTo("no steps")), "yes for ")
	expectText(t, clientKinds["no tasks"](h.peerAs(""), callTo("pause")), "done")
	expectText(t, clientKinds["session with no tasks"](h.peerAs(""), callTo("question")), "done")
	steps.expect(t, "question", "pause", "question")
	h.expectStored(0)
}

func TestAReplayThatPassesOverAStepIsLogged(t *testing.T) {
	forEachClient(t, func(t *testing.T, call func(*host, object) gjson.Result) {
		steps := new(ledger)
		h, log := loggedHost(t, nil, taskserver.Options{})
		h.tool("work", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if res := secondRounds["question"](req); res != nil {
				return res, errors.Join(steps.step(ctx, "kept", nil), steps.step(ctx, "dropped", nil))
			}
			return text("done"), steps.step(ctx, "kept", nil)
		})
		expectText(t, call(h, nil), "done")
		if log.Count("passed over") != 1 || !log.Has("tool=work step=dropped") {
			t.Errorf("the log is:\n%s", log)
		}
	})
}

func TestInvalidArgumentsAreAToolErrorForEveryClient(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		h := newHost(t, nil, taskserver.Options{})
		taskserver.AddTool(h.tasks, h.server, &mcp.Tool{Name: "work"}, func(context.Context, *mcp.CallToolRequest, struct{ Count int }) (*mcp.CallToolResult, any, error) {
			return nil, nil, &jsonrpc.Error{Code: 1, Message: "the handler was called"}
		}, nil)
		h.start()
		call := func() object { return plus(callTo("work"), "arguments", object{"Count": "many"}) }
		outcomes := []gjson.Result{h.localClient().send("tools/call", call()).Result} // which gets no task for it
		for _, kind := range []string{"legacy task", "no tasks", "session with no tasks"} {
			outcomes = append(outcomes, clientKinds[kind](h.dial(overMemory), call()))
		}
		for _, outcome := range outcomes {
			if !outcome.Get("result.isError").Bool() || !strings.Contains(outcome.Get("result.content.0.text").Str, "Count") {
				t.Errorf("want a tool error that names the argument, got %s", outcome.Raw)
			}
		}
	})
}

func TestAHandlerCanTellWhyItWasStopped(t *testing.T) {
	t.Parallel()
	causes := []error{taskserver.ErrCancelled, taskserver.ErrShutdown, taskserver.ErrMaxAge}
	for name, c := range map[string]struct {
		stop func(*host, *peer)
		want error
	}{
		"cancel": {func(_ *host, p *peer) {
			id := p.start("work")
			synctest.Wait()
			p.result("tasks/cancel", byID(id))
		}, taskserver.ErrCancelled},
		"a client without tasks gives up": {func(_ *host, p *peer) {
			e := p.withoutTasks().begin("tools/call", callTo("work"))
			synctest.Wait()
			e.giveUp()
		}, taskserver.ErrCancelled},
		"shutdown": {func(h *host, p *peer) {
			p.start("work")
			synctest.Wait()
			must.Succeed(h.t, h.stopNow())
		}, taskserver.ErrShutdown},
		"maximum age": {func(_ *host, p *peer) { p.start("work") }, taskserver.ErrMaxAge},
	} {
		for _, rerunnable := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", rerunnable ", rerunnable), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					gate := newGatedTool()
					h := newHost(t, nil, taskserver.Options{MaxAge: 10 * time.Second})
					c.stop(h, h.tool("work", &taskserver.ToolOptions{Rerunnable: rerunnable}, gate.run).start().localClient())
					got := receive(t, gate.stopped)
					for _, cause := range causes {
						if !errors.Is(got, taskserver.ErrStopped) || errors.Is(got, cause) != errors.Is(c.want, cause) {
							t.Fatalf("the cause is %q, want only %q", got, c.want)
						}
					}
				})
			})
		}
	}
}
