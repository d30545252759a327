package taskserver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/taskserver"
)

// A flakyService fails a number of times, and notes the whole second of each try.
type flakyService struct {
	failures int
	began    time.Time
	tries    notebook[int]
	keys     notebook[string]
}

func newFlakyService(failures int) *flakyService {
	return &flakyService{failures: failures, began: time.Now()}
}

func (f *flakyService) call(_ context.Context, key string) (string, error) {
	f.keys.note(key)
	if n := f.tries.note(int(time.Since(f.began).Seconds())); n <= f.failures {
		return "", fmt.Errorf("failure %d", n)
	}
	return "done", nil
}

func (f *flakyService) expect(t *testing.T, seconds ...int) {
	t.Helper()
	expectEqual(t, "the times of the tries", f.tries.all(), seconds)
	for _, key := range f.keys.all() {
		expectEqual(t, "a try's key", key, f.keys.all()[0])
	}
}

func TestRetries(t *testing.T) {
	type retried struct {
		retry    taskserver.Retry
		failures int
		want     string
		at       []int
	}
	eachOnFakeClock(t, map[string]retried{
		"none by default":    {taskserver.Retry{}, 1, "failure 1", []int{0}},
		"until it succeeds":  {taskserver.Retry{Tries: 5}, 2, "done", []int{0, 1, 3}},
		"up to its limit":    {taskserver.Retry{Tries: 9}, 99, "failure 9", []int{0, 1, 3, 7, 15, 31, 63, 123, 183}},
		"up to MaxWait":      {taskserver.Retry{Tries: 4, Wait: 10 * time.Second, MaxWait: 15 * time.Second}, 3, "done", []int{0, 10, 25, 40}},
		"with a longer Wait": {taskserver.Retry{Tries: 3, Wait: 2 * time.Minute}, 2, "done", []int{0, 120, 240}},
	}, func(t *testing.T, c retried) {
		for _, tool := range inPlaceAndSuspended {
			service := newFlakyService(c.failures)
			s := newSite(t, tool, saying(func(ctx context.Context) (string, error) { return taskserver.Step(ctx, "call", service.call, c.retry) }))
			s.expectText(s.submit(nil), c.want)
			service.expect(t, c.at...)
		}
		service := newFlakyService(c.failures)
		_, _ = taskserver.Step(t.Context(), "outside a runtime", service.call, c.retry)
		service.expect(t, c.at...)
	})
}

func TestTriesAndTheirTimesSurviveACrash(t *testing.T) {
	// The writes are a claim, and then for each try a failure, a deadline, a suspension and a claim.
	eachOnFakeClock(t, map[string]int{"at the deadline": 3, "once suspended": 4, "at the next deadline": 7}, func(t *testing.T, writes int) {
		service := newFlakyService(99)
		s := newSite(t, safeToRerun, saying(func(ctx context.Context) (string, error) {
			return taskserver.Step(ctx, "call", service.call, taskserver.Retry{Tries: 3, Wait: 2 * time.Minute})
		}))
		crashed := s.node().crashAfter(writes)
		id := s.enqueue()
		<-crashed
		s.node()
		s.expectText(id, "failure 3")
		service.expect(t, 0, 120, 240)
	})
}

func TestAFinalErrorEndsTheTriesInAReplayToo(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var tries notebook[string]
		s := newSite(t, safeToRerun, saying(func(ctx context.Context) (string, error) {
			_, err := taskserver.Step(ctx, "order", func(ctx context.Context, _ string) (bool, error) {
				_, err := taskserver.Step(ctx, "card", func(context.Context, string) (bool, error) {
					tries.note("card")
					return false, taskserver.Final(errCardDeclined)
				}, taskserver.Retry{Tries: 3})
				_ = taskserver.Sleep(ctx, "crash here", time.Second)
				return false, fmt.Errorf("ordering: %w", err)
			}, taskserver.Retry{Tries: 3})
			return fmt.Sprint(err, " ", errors.Is(err, errCardDeclined)), taskserver.Sleep(ctx, "replay", time.Minute)
		}))
		id := s.submit(nil)
		s.first.crash()
		s.node()
		s.expectText(id, "ordering: "+errCardDeclined.Error()+" true")
		expectEqual(t, "tries", tries.all(), []string{"card"})
		expectEqual(t, "Final(nil)", taskserver.Final(nil), nil)
	})
}

type unreadable struct{}

func (*unreadable) UnmarshalJSON([]byte) error { return errors.New("no") }

func TestAStepThatHasSucceededIsNotTriedAgainForItsResult(t *testing.T) {
	eachOnFakeClock(t, map[string]func(context.Context, *notebook[bool]) error{
		"cannot be stored":      stepReturning[any](func() {}),
		"larger than the limit": stepReturning(strings.Repeat("a", 2000)),
		"does not fit":          stepReturning(unreadable{}),
	}, func(t *testing.T, step func(context.Context, *notebook[bool]) error) {
		var tries notebook[bool]
		says := strings.ReplaceAll(t.Name()[strings.LastIndex(t.Name(), "/")+1:], "_", " ")
		s := newSite(t, nil, saying(func(ctx context.Context) (string, error) {
			if err := step(ctx, &tries); !strings.Contains(fmt.Sprint(err), says) {
				return "", err
			}
			return "refused", nil
		}))
		s.opts.MaxResultBytes = 1000
		s.expectText(s.submit(nil), "refused")
		expectEqual(t, "tries", len(tries.all()), 1)
	})
}

func stepReturning[T any](result T) func(context.Context, *notebook[bool]) error {
	return func(ctx context.Context, tries *notebook[bool]) error {
		_, err := taskserver.Step(ctx, "charge", func(context.Context, string) (T, error) {
			tries.note(true)
			return result, nil
		}, taskserver.Retry{Tries: 3})
		return err
	}
}

func TestTriesEndAtTheMaximumAgeWithTheLastError(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		service := newFlakyService(99)
		s := newSite(t, &taskserver.ToolOptions{Rerunnable: true, MaxAge: 90 * time.Second}, saying(func(ctx context.Context) (string, error) {
			_, err := taskserver.Step(ctx, "call", service.call, taskserver.Retry{Tries: 9, Wait: time.Minute})
			last, rest, _ := strings.Cut(err.Error(), "\n")
			return fmt.Sprint(last, " ", strings.Contains(rest, "maximum age")), nil
		}))
		s.expectText(s.submit(nil), "failure 2 true")
	})
}
