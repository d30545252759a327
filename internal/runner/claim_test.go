package runner_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

const queueReadTime = 10 * time.Millisecond

// A slowQueue takes queueReadTime for each read of the queue.
type slowQueue struct{ taskstore.TaskStore }

func (s slowQueue) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	if _, queue := q.(taskstore.Queued); queue {
		time.Sleep(queueReadTime)
	}
	return s.TaskStore.List(ctx, scope, q, limit)
}

// countedTools counts the tasks that come to be prepared, and runs none. So the node never learns
// a tool's concurrency, and prepares one task of each.
type countedTools struct{ prepared atomic.Int64 }

func (*countedTools) Names() []string     { return []string{runner.AnyTool} }
func (*countedTools) MayHave(string) bool { return true }

func (c *countedTools) Prepare(ctx context.Context, _ *taskstore.Task, _ []byte) *runner.Work {
	c.prepared.Add(1)
	<-ctx.Done()
	return nil
}

// A dead node leaves a few tasks of each of many tools.
func TestAQueueOfManyToolsTakesFewReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tools, each, reads = 40, 5, 4
		store := memstore.New()
		for i := range tools * each {
			_, err := store.Create(t.Context(), taskstore.NewTask{
				ID: taskstore.NewID(), Service: service, Owner: taskstore.Anonymous(), Tool: fmt.Sprint("tool", i%tools),
				Call: []byte("{}"), MaxAge: time.Hour, Retention: time.Hour, MaxUnfinished: tools * each,
			})
			must.Succeed(t, err)
		}
		counted := new(countedTools)
		r := runner.New(runner.Config{
			Service: service, Store: slowQueue{store}, Tools: counted, Lease: lease, MaxRunning: 1000, Logger: slog.New(slog.DiscardHandler),
		})
		must.Succeed(t, r.Start(t.Context()))
		time.Sleep(reads*queueReadTime + time.Millisecond)
		if got := counted.prepared.Load(); got != tools {
			t.Errorf("after %d reads of the queue, %d of %d tools have a task in a slot", reads, got, tools)
		}
		must.Succeed(t, r.Shutdown(t.Context()))
	})
}
