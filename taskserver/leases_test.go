package taskserver_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// These tests run on synctest's clock, so they have the default lease and exact times.

const defaultLease = 30 * time.Second

// clockedNode starts a node with no HTTP, whose tool "work" is f.
func clockedNode(t *testing.T, store taskstore.TaskStore, opts *taskserver.ToolOptions, f toolFunc) (*host, *tappedStore) {
	t.Helper()
	tap := tapStore(t, store)
	h := newHost(t, tap, taskserver.Options{Logger: discardLogger}).tool("work", opts, f).start()
	synctest.Wait()
	return h, tap
}

// completesInOneRun lets the tool through, and checks the store's one task.
func (g *gatedTool) completesInOneRun(t *testing.T, store taskstore.TaskStore) {
	t.Helper()
	close(g.proceed)
	synctest.Wait()
	if task := allStored(t, store)[0]; task.Status != taskstore.Completed || g.runs.Load() != 1 {
		t.Errorf("after %d runs the task is %s: %s", g.runs.Load(), task.Status, task.Message)
	}
}

// awaitRenewal returns just as the node has renewed its lease.
func (s *tappedStore) awaitRenewal() {
	renewed := make(chan struct{})
	s.injectOnce("Renew", func(_ context.Context, do func() error) error { defer close(renewed); return do() })
	<-renewed
	synctest.Wait()
}

// slowDown makes each call take a round trip.
func (s *tappedStore) slowDown(roundTrip time.Duration) {
	s.inject(func(_ context.Context, _ string, do func() error) error {
		time.Sleep(roundTrip / 2)
		defer time.Sleep(roundTrip / 2)
		return do()
	})
	s.t.Cleanup(func() {
		s.inject(nil)
		time.Sleep(roundTrip) // the clock would stand still while Shutdown waits for a call
	})
}

func TestDeadNodesTasksAreRecoveredAsItsLeaseEnds(t *testing.T) {
	t.Parallel()
	// The last case is more than a page.
	for lived, tasks := range map[time.Duration]int{0: 1, time.Second: 1, 7 * time.Second: 1, 45 * time.Second: 600} {
		synctest.Test(t, func(t *testing.T) {
			store, tool := memstore.New(), newGatedTool()
			tool.started, tool.stopped = make(chan context.Context, tasks), make(chan error, tasks)
			for range tasks {
				queueTask(t, store, "alice", "work", "")
			}
			_, tap := clockedNode(t, store, safeToRerun, tool.run)
			time.Sleep(lived / 2)
			clockedNode(t, store, safeToRerun, saysDone)
			time.Sleep(lived / 2)
			tap.awaitRenewal()
			tap.die()
			time.Sleep(defaultLease / 2)
			if len(tool.stopped) > 0 {
				t.Error("tasks were taken while their lease held")
			}
			time.Sleep(defaultLease/2 + time.Millisecond)
			for _, task := range allStored(t, store) {
				if task.Status != taskstore.Completed || task.Crashes != 1 {
					t.Fatalf("a node that lived %v left %+v", lived, task)
				}
			}
		})
	}
}

func TestRecoveryTakesAFewRoundTripsHoweverManyTools(t *testing.T) {
	t.Parallel()
	const roundTrip, trips = 400 * time.Millisecond, 18 // under a quarter of a lease
	tools := strings.Fields("a b c d e f g h")
	// The lease ends at each point of the survivor's cycle, also in the middle of a renewal.
	for offset := time.Duration(0); offset < defaultLease/4; offset += roundTrip * 3 / 4 {
		synctest.Test(t, func(t *testing.T) {
			store := memstore.New()
			tap := tapStore(t, store)
			survivor := newHost(t, tap, taskserver.Options{Logger: discardLogger})
			for _, tool := range tools {
				survivor.tool(tool, safeToRerun, saysDone)
			}
			survivor.start()
			tap.slowDown(roundTrip)
			time.Sleep(defaultLease + offset)
			dieHolding(t, store, "dead", slices.Concat(tools, tools, tools)...)
			time.Sleep(defaultLease + trips*roundTrip)
			wantAllRunAgain(t, store)
		})
	}
}

// dieHolding stores a node that has just renewed its lease for the last time, with
// a re-runnable task of each tool.
func dieHolding(t *testing.T, store taskstore.TaskStore, node string, tools ...string) {
	t.Helper()
	err := store.Renew(t.Context(), taskstore.Node{ID: node, Service: "test"}, defaultLease)
	for i := 0; i < len(tools) && err == nil; i++ {
		claim := taskstore.Claim{By: taskstore.Holder{Node: node, Attempt: 1}, Rerunnable: true}
		_, err = store.Update(t.Context(), taskstore.Everything(), queueTask(t, store, "alice", tools[i], ""), claim)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func wantAllRunAgain(t *testing.T, store taskstore.TaskStore) {
	t.Helper()
	for _, task := range allStored(t, store) {
		if task.Attempt != 2 {
			t.Fatalf("not yet run again: %+v", task)
		}
	}
}

func TestNodesThatDieDuringARecoveryAreNext(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		_, tap := clockedNode(t, store, safeToRerun, saysDone)
		time.Sleep(defaultLease + time.Second)
		for _, node := range []string{"first", "second", "third"} {
			dieHolding(t, store, node, "work")
			time.Sleep(time.Second)
		}
		resume := make(chan struct{})
		tap.injectOnce("Recover", func(_ context.Context, do func() error) error { <-resume; return do() })
		time.Sleep(defaultLease)
		close(resume)
		synctest.Wait()
		wantAllRunAgain(t, store)
	})
}

func TestNodeRecoversOthersOneLeaseAfterItsOutage(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		dieHolding(t, store, "dead", "work")
		time.Sleep(2 * defaultLease)
		_, tap := clockedNode(t, store, safeToRerun, saysDone)
		tap.unplug()
		time.Sleep(defaultLease)
		// A slow first renewal puts the later ones out of step with the wait.
		back := make(chan struct{})
		tap.injectOnce("Renew", func(_ context.Context, do func() error) error {
			time.Sleep(time.Second)
			defer close(back)
			return do()
		})
		<-back
		time.Sleep(defaultLease + time.Millisecond)
		wantAllRunAgain(t, store)
	})
}

func TestHealthyNodesRenewFourTimesInALease(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		_, tap := clockedNode(t, store, nil, saysDone)
		time.Sleep(time.Second)
		clockedNode(t, store, nil, saysDone)
		hasty := newHost(t, store, taskserver.Options{Lease: time.Second})
		hasty.start()
		if time.Sleep(10 * defaultLease); tap.count("Renew") != 1+40 {
			t.Errorf("%d renewals in ten leases", tap.count("Renew"))
		}
	})
}

func TestHealthyToolOutlastsLeasesAndAFailedRenewal(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store, tool := memstore.New(), newGatedTool()
		queueTask(t, store, "alice", "work", "")
		_, worker := clockedNode(t, store, safeToRerun, tool.run)
		clockedNode(t, store, safeToRerun, tool.run)
		for _, fault := range []func(context.Context, func() error) error{loseRequest, loseReply, neverReply} {
			time.Sleep(2 * defaultLease)
			worker.injectOnce("Renew", fault)
		}
		time.Sleep(2 * defaultLease)
		tool.completesInOneRun(t, store)
	})
}

func TestNodeThatIsBackFirstWaitsALeaseForTheOthers(t *testing.T) {
	t.Parallel()
	for name, away := range map[string]func(t *testing.T, store taskstore.TaskStore) (comeBack func()){
		"a start": func(t *testing.T, store taskstore.TaskStore) func() {
			return func() { clockedNode(t, store, nil, saysDone) }
		},
		"an outage": func(t *testing.T, store taskstore.TaskStore) func() {
			_, tap := clockedNode(t, store, nil, saysDone)
			tap.unplug()
			return func() { tap.inject(nil) }
		},
		"a sleep": func(t *testing.T, store taskstore.TaskStore) func() {
			_, tap := clockedNode(t, store, nil, saysDone)
			awake := make(chan struct{})
			tap.injectOnce("Renew", func(_ context.Context, do func() error) error { <-awake; return do() })
			return func() { close(awake) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, tool := memstore.New(), newGatedTool()
				queueTask(t, store, "alice", "work", "")
				_, worker := clockedNode(t, store, nil, tool.run)
				comeBack := away(t, store)
				worker.unplug()
				time.Sleep(3 * defaultLease)
				comeBack()
				time.Sleep(defaultLease * 9 / 10)
				worker.inject(nil)
				time.Sleep(2 * defaultLease)
				tool.completesInOneRun(t, store)
			})
		})
	}
}

// A slowClockStore is a store as a node sees it whose own clock is ten minutes fast.
type slowClockStore struct{ taskstore.TaskStore }

const clockSkew = 10 * time.Minute

func (s slowClockStore) Nodes(ctx context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	nodes, err := s.TaskStore.Nodes(ctx, scope)
	for i, n := range nodes {
		nodes[i].RenewedAt, nodes[i].ExpiresAt = n.RenewedAt.Add(-clockSkew), n.ExpiresAt.Add(-clockSkew)
	}
	return nodes, err
}

func (s slowClockStore) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	if abandoned, ok := q.(taskstore.Abandoned); ok {
		q = taskstore.Abandoned{AsOf: abandoned.AsOf.Add(clockSkew)}
	}
	tasks, err := s.TaskStore.List(ctx, scope, q, limit)
	for i, task := range tasks {
		tasks[i] = new(*task)
		tasks[i].ExpiresAt, tasks[i].ReadAt = task.ExpiresAt.Add(-clockSkew), task.ReadAt.Add(-clockSkew)
	}
	return tasks, err
}

func TestNodeWithAFastClockTakesNothing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store, tool := memstore.New(), newGatedTool()
		queueTask(t, store, "alice", "work", "") // whose maximum age is under the skew
		clockedNode(t, store, safeToRerun, tool.run)
		_, fast := clockedNode(t, slowClockStore{store}, safeToRerun, tool.run)
		time.Sleep(3 * defaultLease)
		if fast.count("Abandoned") == 0 || fast.count("Expired") == 0 {
			t.Error("the node never looked")
		}
		tool.completesInOneRun(t, store)
	})
}

func TestOneSilentQueryDoesNotStallTheNode(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		queueTask(t, store, "alice", "work", "")
		_, dying := clockedNode(t, store, safeToRerun, newGatedTool().run)
		dying.die()
		_, tap := clockedNode(t, store, safeToRerun, saysDone)
		tap.mu.Lock()
		clear(tap.calls)
		tap.mu.Unlock()
		tap.inject(func(ctx context.Context, name string, do func() error) error {
			if strings.Contains("Abandoned Leased Queued Parts Expired", name) && tap.count(name) == 1 {
				return neverReply(ctx, do)
			}
			return do()
		})
		time.Sleep(4 * defaultLease)
		if task := allStored(t, store)[0]; task.Status != taskstore.Completed || tap.count("Expired") < 2 {
			t.Errorf("after %d sweeps the task is %+v", tap.count("Expired"), task)
		}
	})
}
