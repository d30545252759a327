package taskserver_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
)

func TestSubmitNeedsNoClaimWhileThereIsASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, nil, saying(func(context.Context) (string, error) {
			time.Sleep(time.Minute)
			return "done", nil
		}))
		s.opts.MaxRunning = 1
		var claims notebook[string]
		s.node().tap.inject(func(_ context.Context, name string, do func() error) error {
			if name == "Claim" {
				claims.note(name)
			}
			return do()
		})
		first, second := s.submit(nil), s.submit(nil)
		expectEqual(t, "attempts", []int{s.stored(first).Attempt, s.stored(second).Attempt}, []int{1, 0})
		expectEqual(t, "the second is queued for any node", s.stored(second).Queued(), true)
		s.expectText(first, "done")
		s.expectText(second, "done")
		expectEqual(t, "claims", len(claims.all()), 1)
	})
}

// Its tool never began, so it may run later even if it is not safe to run twice.
func TestSubmitWhoseRepliesAreLostRunsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs notebook[string]
		s := newSite(t, nil, saying(func(ctx context.Context) (string, error) {
			runs.note(taskserver.TaskID(ctx))
			return "done", nil
		}))
		s.opts.MaxRunning = 1
		n := s.node()
		n.tap.inject(func(_ context.Context, name string, do func() error) error {
			if name == "Create" {
				return errors.Join(do(), errUnplugged)
			}
			return do()
		})
		if _, err := n.tasks.As(alice).Submit(t.Context(), "work", nil, nil); err == nil {
			t.Fatal("the submit was acknowledged")
		}
		pass(time.Minute)
		if ran := runs.all(); len(ran) != 1 {
			t.Fatalf("it ran %d times", len(ran))
		}
		s.expectText(runs.all()[0], "done")
	})
}

func TestWaitReadsNothingForAQuickTaskOnItsNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, nil, saying(func(context.Context) (string, error) {
			time.Sleep(time.Millisecond)
			return "done", nil
		}))
		n := s.node()
		id := s.submit(nil)
		_, err := n.tasks.As(taskserver.Caller{UserID: "bob"}).Wait(t.Context(), id)
		expectIs(t, "a stranger's wait", err, taskserver.ErrNotFound)

		var early notebook[string]
		n.tap.inject(func(_ context.Context, name string, do func() error) error {
			if name == "Get" && !s.stored(id).Finished() { // memstore's result is read afterwards
				early.note(name)
			}
			return do()
		})
		task, err := n.tasks.As(alice).Wait(t.Context(), id)
		must.Succeed(t, err)
		expectEqual(t, "result", task.Result.Content, text("done").Content)
		expectEqual(t, "reads", early.all(), nil)
	})
}
