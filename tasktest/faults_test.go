package tasktest_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/tasktest"
)

func region(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
	return fmt.Sprint("in ", ctx.Value(regionKey{})), nil
}

func restoringNothing() *taskserver.Options {
	return &taskserver.Options{Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
		return ctx, nil
	}}
}

// faults are tools with one mistake each, and what EveryPath must say of them.
var faults = map[string]struct {
	start func(*tasktest.Server, *bank)
	says  []string
}{
	"RestoreForgetsAValue": {
		func(s *tasktest.Server, _ *bank) { serve(s, restoringNothing(), rerunnable, region) },
		[]string{"differs with a crash before the result is recorded", "eu", "<nil>", "Options.Restore"},
	},
	"RestoreForgetsAValueOfAToolThatRunsOnce": {
		func(s *tasktest.Server, _ *bank) { serve(s, restoringNothing(), nil, region) },
		[]string{"differs with a crash while the call is queued", "eu", "<nil>", "Options.Restore"},
	},
	"AStepNameRepeats": {
		func(s *tasktest.Server, b *bank) {
			serve(s, nil, rerunnable, func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
				for range 2 {
					if _, err := taskserver.Step(ctx, "pay", b.pay); err != nil {
						return "", err
					}
				}
				return "paid", nil
			})
		},
		[]string{`repeats a name: step "pay" has already run`},
	},
	"AWaitsNameRepeatsAndItsErrorIsIgnored": {
		func(s *tasktest.Server, _ *bank) {
			serve(s, nil, rerunnable, func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
				for range 2 {
					_ = taskserver.Sleep(ctx, "nap", 0)
				}
				return "rested", nil
			})
		},
		[]string{"repeats a name", "nap"},
	},
	"AStepIgnoresItsKey": {
		func(s *tasktest.Server, b *bank) {
			serve(s, nil, rerunnable, func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
				_, err := taskserver.Step(ctx, "pay", func(ctx context.Context, _ string) (int, error) { return b.pay(ctx, rand.Text()) })
				return "paid", err
			})
		},
		[]string{`differs with a crash before step "pay" is recorded`, "passes its key on"},
	},
	"ItNeedsATask": {
		func(s *tasktest.Server, _ *bank) {
			serve(s, nil, nil, func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
				return fmt.Sprint(taskserver.TaskID(ctx) != ""), nil
			})
		},
		[]string{"differs with a client without tasks"},
	},
	"ItAsksWhatTheTestDoesNotAnswer": {
		func(s *tasktest.Server, b *bank) {
			serve(s, &taskserver.Options{MaxAge: 1 << 60}, nil, b.refund)
		},
		[]string{`did not end: it is still running after 192h0m0s, and asks "Refund?"`},
	},
}

const faultVariable = "TASKTEST_FAULT"

// EveryPath fails the test that calls it, so each fault runs in a process of its own.
func TestEveryPathCatches(t *testing.T) {
	if fault, ok := faults[os.Getenv(faultVariable)]; ok {
		type outcome struct {
			tasktest.Result
			payments int
		}
		tasktest.EveryPath(t, func(_ *testing.T, s *tasktest.Server) outcome {
			b := new(bank)
			fault.start(s, b)
			return outcome{s.Call("alice", "tool", nil).Result(), b.payments()}
		})
		return
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestEveryPathCatches$")
			child.Env = append(os.Environ(), faultVariable+"="+name)
			output, err := child.CombinedOutput()
			t.Logf("%s", output)
			if child.ProcessState.ExitCode() != 1 {
				t.Fatalf("the test ended with %v, want a failure", err)
			}
			for _, want := range fault.says {
				if !strings.Contains(string(output), want) {
					t.Errorf("the failure does not say %q", want)
				}
			}
		})
	}
}
