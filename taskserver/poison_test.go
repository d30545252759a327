package taskserver_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A poison task is one whose tool ends its node's process. Here, on synctest's clock, the
// node is cut off from the store for good. The fault run does it with real processes.

// A supervisedCluster is a cluster whose nodes are replaced when they crash. Its re-runnable tools
// "a" and "b" both do as their arguments say.
type supervisedCluster struct {
	t       *testing.T
	store   taskstore.TaskStore
	finish  chan struct{} // lets the tools return
	crashes atomic.Int32
	crashOf sync.Map // by a node's index, a func() that crashes the present node with that index
}

// The arguments of its tools. "crashAfter" is in seconds, or is a list of them, one for each run.
const (
	works   = `{}`
	asks    = `{"asks":true}`
	crashes = `{"crashAfter":0}`
)

// supervise starts its nodes once the test has queued its tasks.
func (s *supervisedCluster) supervise(nodes int) {
	ctx, stop := context.WithCancel(context.Background())
	var supervisors sync.WaitGroup
	s.t.Cleanup(func() { stop(); supervisors.Wait() })
	for index := range nodes {
		supervisors.Go(func() {
			for up := true; up; up = chans.Sleep(ctx, time.Second) {
				s.runNode(ctx, index)
			}
		})
		synctest.Wait() // so the first node takes every task
	}
}

func newSupervisedCluster(t *testing.T) *supervisedCluster {
	return &supervisedCluster{t: t, store: memstore.New(), finish: make(chan struct{})}
}

// runNode returns once its node has crashed, or ctx has ended.
func (s *supervisedCluster) runNode(ctx context.Context, index int) {
	tap := tapStore(s.t, s.store)
	alive, end := context.WithCancel(ctx)
	defer end()
	crash := sync.OnceFunc(func() { tap.unplug(); s.crashes.Add(1); end() })
	s.crashOf.Store(index, crash)
	tool := func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return s.runTool(ctx, req, crash)
	}
	h := newHost(s.t, tap, taskserver.Options{Logger: discardLogger}).tool("a", safeToRerun, tool).tool("b", safeToRerun, tool)
	if err := h.tasks.Start(ctx); err != nil && alive.Err() == nil {
		s.t.Error(err)
	}
	<-alive.Done()
	tap.inject(func(context.Context, string, func() error) error { return taskstore.ErrLeaseLost }) // which is not tried again
	_ = h.stopNow()
}

func (s *supervisedCluster) runTool(ctx context.Context, req *mcp.CallToolRequest, crash func()) (*mcp.CallToolResult, error) {
	in := gjson.ParseBytes(req.Params.Arguments)
	task, err := s.store.Get(ctx, taskstore.Everything(), taskserver.TaskID(ctx))
	if err != nil {
		return nil, err
	}
	// A poison task that asks does so in its first run, and crashes its node in every later one.
	if seconds := in.Get("crashAfter").Array(); len(seconds) > 0 && (task.Asked > 0 || !in.Get("asks").Bool()) {
		if chans.Sleep(ctx, time.Duration(seconds[min(task.Crashes, len(seconds)-1)].Num*float64(time.Second))) {
			crash()
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if in.Get("asks").Bool() {
		return askBlocking(ctx, req)
	}
	if !chans.Await(ctx, s.finish) {
		return nil, ctx.Err()
	}
	return text("done"), nil
}

// queue stores n tasks, each with an owner of its own.
func (s *supervisedCluster) queue(n int, tool, arguments string) (ids []string) {
	for range n {
		id := taskstore.NewID()
		owner, err := taskstore.User(id)
		must.Succeed(s.t, err)
		_, err = s.store.Create(s.t.Context(), taskstore.NewTask{
			ID: id, Service: "test", Owner: owner, Tool: tool, Call: append(bytes.TrimSuffix(storedCall(s.t, ""), []byte(works)), arguments...),
			Retention: 24 * time.Hour, MaxAge: 24 * time.Hour, MaxUnfinished: 1,
		})
		must.Succeed(s.t, err)
		ids = append(ids, id)
	}
	return ids
}

func (s *supervisedCluster) task(id string) *taskstore.Task {
	return storedTask(s.t, s.store, id)
}

// crashAll crashes every node, through no fault of any task.
func (s *supervisedCluster) crashAll() {
	for _, crash := range s.crashOf.Range {
		crash.(func())()
	}
}

func (s *supervisedCluster) awaitEnd(id string) *taskstore.Task {
	s.t.Helper()
	for start := time.Now(); !s.task(id).Finished(); time.Sleep(defaultLease) {
		if time.Since(start) > 6*time.Hour {
			s.t.Fatalf("after %d crashes, a task is still %+v", s.crashes.Load(), s.task(id))
		}
	}
	return s.task(id)
}

// wantOnlyFailed waits for the poisons to fail, and then lets the other tasks complete.
func (s *supervisedCluster) wantOnlyFailed(poisons, sound []string) {
	s.t.Helper()
	for _, id := range poisons {
		if task := s.awaitEnd(id); task.Status != taskstore.Failed || !strings.Contains(task.Message, fmt.Sprintf("stopped %d times", task.Crashes)) {
			s.t.Errorf("the poison ended as %+v", task)
		}
	}
	close(s.finish)
	for _, id := range sound {
		task := s.task(id)
		if len(task.Open) > 0 {
			answer := taskstore.Answer{Answers: map[int][]byte{task.Open[0]: []byte(`{"action":"accept","content":{"answer":"yes"}}`)}}
			_, err := s.store.Update(s.t.Context(), taskstore.OwnedBy("test", task.Owner), id, answer)
			must.Succeed(s.t, err)
		}
	}
	for _, id := range sound {
		if task := s.awaitEnd(id); task.Status != taskstore.Completed || task.ToolError || task.Asked > 1 {
			s.t.Fatalf("after %d crashes, a sound task ended as %+v", s.crashes.Load(), task)
		}
	}
}

// onOneNodeAndThree runs test on a fake clock, for each size of cluster.
func onOneNodeAndThree(t *testing.T, test func(s *supervisedCluster, nodes int)) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(newSupervisedCluster(t), nodes) })
		})
	}
}

func TestOnlyThePoisonTaskFails(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		poison, soundTool, sound string
		poisons, mostCrashes     int
	}{
		"beside another tool":               {`{"crashAfter":0.001}`, "b", works, 1, 5},
		"beside its own tool":               {`{"crashAfter":0.001}`, "a", works, 1, 5},
		"before the others have all begun":  {crashes, "a", works, 1, 5},
		"beside tasks that wait for people": {`{"crashAfter":0.001}`, "a", asks, 1, 5},
		"before those get back to waiting":  {crashes, "a", asks, 1, 5},
		"three poisons":                     {`{"crashAfter":1}`, "a", works, 3, 15},
		"slower than one probation":         {`{"crashAfter":15}`, "a", works, 1, 6},
		"slower than three probations":      {`{"crashAfter":75}`, "a", works, 1, 8},
		"quick at first, and then slow":     {`{"crashAfter":[5,5,5,15]}`, "a", works, 1, 8},
		"three slow poisons":                {`{"crashAfter":15}`, "a", works, 3, 18},
	} {
		t.Run(name, func(t *testing.T) {
			onOneNodeAndThree(t, func(s *supervisedCluster, nodes int) {
				sound := s.queue(20, test.soundTool, test.sound)
				poisons := s.queue(test.poisons, "a", test.poison)
				sound = append(sound, s.queue(20, test.soundTool, test.sound)...)
				s.supervise(nodes)
				s.wantOnlyFailed(poisons, sound)
				if got := int(s.crashes.Load()); got > test.mostCrashes {
					s.t.Errorf("it took %d crashes, want at most %d", got, test.mostCrashes)
				}
			})
		})
	}
}

func TestPoisonTaskIsFoundThoughItsQuestionIsOpen(t *testing.T) {
	onOneNodeAndThree(t, func(s *supervisedCluster, nodes int) {
		poisons := s.queue(1, "a", `{"asks":true,"crashAfter":0.001}`)
		sound := append(s.queue(20, "a", works), s.queue(20, "a", asks)...)
		s.supervise(nodes)
		if task := s.task(poisons[0]); task.Status != taskstore.InputRequired {
			s.t.Fatalf("the poison did not ask: %+v", task)
		}
		s.crashAll()
		s.wantOnlyFailed(poisons, sound)
		if got := s.task(poisons[0]).Crashes; got > 6 {
			s.t.Errorf("it took %d crashes", got)
		}
	})
}

func TestTaskThatOnlyWaitsSurvivesManyCrashes(t *testing.T) {
	onOneNodeAndThree(t, func(s *supervisedCluster, nodes int) {
		const many = 30
		waiting := s.queue(1, "a", asks)
		s.supervise(nodes)
		for range many {
			s.crashAll()
			time.Sleep(2 * defaultLease)
		}
		if task := s.task(waiting[0]); task.Crashes != many || task.Blamed != 0 {
			s.t.Errorf("after %d crashes the task is %+v", many, task)
		}
		s.wantOnlyFailed(nil, waiting)
	})
}
