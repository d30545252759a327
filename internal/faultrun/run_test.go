package main

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

const unfencedVariable = "FAULTRUN_TEST_UNFENCED"

// TestMain lets the test binary be a node.
func TestMain(m *testing.M) {
	if fleet.Name() == "" {
		_ = flag.Set("test.parallel", "4") // the runs mostly wait; the command line overrides this
		testenv.Main(m)
	}
	exit(serveNode(func(s *gormstore.Store) taskstore.TaskStore {
		if os.Getenv(unfencedVariable) != "" {
			return unfenced{s}
		}
		return s
	}))
}

// unfenced is the planted bug: any run's result is taken as the current attempt's.
type unfenced struct{ *gormstore.Store }

func (s unfenced) Update(ctx context.Context, scope taskstore.Scope, id string, c taskstore.Change) (*taskstore.Task, error) {
	if complete, ok := c.(taskstore.Complete); ok {
		t, err := s.Get(ctx, scope, id)
		if err != nil {
			return nil, err
		}
		complete.By = t.Holder()
		c = complete
	}
	return s.Store.Update(ctx, scope, id, c)
}

func runForTest(t *testing.T, c config) (*history, []violation) {
	t.Helper()
	switch c.databaseKind {
	case onPostgres:
		testenv.Need(t, "initdb", "install PostgreSQL")
	case onMariaDB:
		testenv.Need(t, "mariadbd", "install MariaDB")
	}
	if c.bus == byRedis {
		testenv.Need(t, "redis-server", "install Redis")
	}
	c.dir, c.progress = t.TempDir(), t.Output()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	h, err := run(ctx, c)
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(c.dir, "nodes.log"))
		t.Fatalf("%v\n%s", err, log)
	}
	violations := check(h)
	report(t.Output(), h, violations)
	return h, violations
}

// slowerJobs is mixedJobs for a short run. With few tasks, more of them must be slow, so that a
// fault finds some running, a limit is reached, and a sleep is suspended even on a busy machine.
func slowerJobs(r *rand.Rand, lease time.Duration) job {
	j := mixedJobs(r, lease)
	if r.IntN(2) == 0 {
		j.Work += lease
	}
	if j.Tool == toolOnce && j.Client != withoutTasks && r.IntN(2) == 0 {
		j.Tool, j.Work = toolLimited, lease
	}
	if j.Tool == toolSleep {
		j.Work, j.Wait = 0, runner.SuspendAfter+2*lease
	}
	return j
}

func TestShortRunKeepsEveryPromise(t *testing.T) {
	t.Parallel()
	for database, bus := range map[databaseKind]busKind{onPostgres: byPostgres, onMariaDB: byRedis, onSQLite: noBus} {
		t.Run(string(database), func(t *testing.T) {
			t.Parallel()
			c := config{databaseKind: database, bus: bus, encrypt: database != onSQLite, tasks: 250, rate: defaultRate, seed: 1, lease: time.Second, jobs: slowerJobs}
			c.kinds = faultKinds(database, bus)
			c.faults = len(c.kinds)
			h, violations := runForTest(t, c)
			for _, v := range violations {
				t.Errorf("%v\n%s", v, encode(h.Jobs[v.Job]))
			}
			checkThatAllHappened(t, c, count(h))
		})
	}
}

// checkThatAllHappened is there because a run in which nothing happened breaks no rule either.
func checkThatAllHappened(t *testing.T, c config, f figures) {
	t.Helper()
	if got := f.outcomes.total(); got != c.tasks+1 || f.outcomes["completed"] == 0 {
		t.Errorf("outcomes = %v, want %d tasks and the poison, some completed", f.outcomes, c.tasks)
	}
	for _, tool := range toolShares {
		if f.tools[string(tool)] == 0 {
			t.Errorf("no task of the tool %s", tool)
		}
	}
	for _, client := range clientShares {
		if f.clients[string(client)] == 0 {
			t.Errorf("no task from %s", client)
		}
	}
	for _, kind := range c.kinds {
		if f.faults[string(kind)] != 1 {
			t.Errorf("%d faults of the kind %q, want 1", f.faults[string(kind)], kind)
		}
	}
	want := []string{
		"tasks taken from a dead node", "nodes ended by a poison task", "tasks reserved for a node", "tasks suspended", "steps tried again",
		"answers acknowledged", "signals acknowledged", "events delivered", "lines of output read", "requests for another user's task",
		"tasks that took a limit's last place", "tasks deleted with their user", "lines of output read as a model",
	}
	if slices.Contains(c.kinds, loseCommitReplies) {
		want = append(want, "commit replies lost")
	}
	if !c.encrypt {
		want = append(want, "values stored plain")
	}
	for _, name := range want {
		if f.activity[name] == 0 {
			t.Errorf("no %s", name)
		}
	}
}

func TestCheckerCatchesFencingOff(t *testing.T) {
	t.Parallel()
	// Each tool outlasts a freeze, so the frozen run ends while its re-run goes on.
	slow := func(_ *rand.Rand, lease time.Duration) job {
		return job{Tool: toolRerunnable, Client: withExtension, Work: 3 * lease / 2, Keyed: true, Listen: true}
	}
	c := config{databaseKind: onPostgres, bus: byRedis, tasks: 120, faults: 2, rate: defaultRate, lease: time.Second, kinds: []faultKind{freeze}, jobs: slow, nodeEnv: []string{unfencedVariable + "=1"}}
	// The stale write must win a race with its node's noticing the loss. On a busy
	// machine a whole run can go by without that.
	for c.seed = 1; c.seed <= 5; c.seed++ {
		if _, violations := runForTest(t, c); slices.ContainsFunc(violations, func(v violation) bool { return v.Rule == ruleFenced }) {
			return
		}
	}
	t.Error("the checker missed the planted bug")
}
