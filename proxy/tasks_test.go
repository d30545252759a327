package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

const (
	shortLease = "--lease=2s"
	inPart     = "may have run in part"
)

func TestALongCallGivesAHandle(t *testing.T) {
	eachCase(t, allVersions, func(r rig, version string) {
		h := r.stdio(version, r.child(soon)...)
		kept, dropped, asking := h.begin("write", "kept"), h.begin("write", "dropped"), h.begin("ask", "asking")
		if again := h.try("wait_for_task", kept); !strings.Contains(again, "still running") {
			r.Errorf("a wait gave %q", again)
		}
		r.sees("start dropped", 1)
		h.expect("cancel_task", dropped, "Cancelled")
		r.sees("stop dropped", 1)
		r.release("kept")
		h.expect("wait_for_task", kept, "did kept")
		r.release("asking")
		h.expect("wait_for_task", asking, "hello ada")
		h.quit()

		h = r.stdio(version, r.child(soon)...)
		h.expect("list_task_handles", nil, kept.Handle+": write")
		h.expect("list_task_handles", nil, `completed, called with {"job":"kept"}`)
		h.expect("wait_for_task", kept, "did kept")
	})
}

func TestARefusalReachesALongCall(t *testing.T) {
	r := newRig(t)
	h := r.stdio(legacy, r.child(soon)...)
	sampling := h.begin("sample", "a")
	r.release("a")
	h.expect("wait_for_task", sampling, "the user said no")
}

// An upstream on 2025-11-25 does not say which call a question is for.
func TestAQuestionAmongSeveralCalls(t *testing.T) {
	eachCase(t, []string{legacy, stateless}, func(r rig, version string) {
		h := r.stdio(version, append(r.child(soon), legacy)...)
		asking, later := h.begin("ask", "asking"), h.begin("write", "later")
		r.sees("start later", 1)
		r.release("asking")
		if version == stateless { // the question goes to the latest call, and moves when that ends
			r.awaitRows("mcp_tasks WHERE status = 'input_required'", 1)
			h.expect("cancel_task", later, "Cancelled")
		}
		h.expect("wait_for_task", asking, "hello ada")
	})
}

func TestALongCallGivesATask(t *testing.T) {
	eachCase(t, []string{legacy, stateless}, func(r rig, version string) {
		h, session := r.withTasks(version, r.child(soon)...)
		h.expect("ask", nil, "hello ada")
		task, err := session.Start(r.ctx, &mcp.CallToolParams{Name: "write", Arguments: job{"a"}})
		must.Succeed(r, err)
		for state, err := range session.Watch(r.ctx, task.Handle) {
			if must.Succeed(r, err); state.Message == "halfway" {
				r.release("a")
			}
		}
		h.quit()

		_, session = r.withTasks(version, r.child(soon)...)
		res, err := session.Wait(r.ctx, task.Handle, nil)
		if must.Succeed(r, err); agenttools.Text(res) != "did a" {
			r.Errorf("got %q", agenttools.Text(res))
		}
	})
}

func TestInterruptedCalls(t *testing.T) {
	eachCase(t, []string{"the host quits", "the proxy is killed", "the child is killed"}, func(r rig, how string) {
		args := r.child(soon, shortLease, "--rerun", "safe")
		h := r.stdio(legacy, args...)
		handles := map[string]handle{}
		for _, tool := range []string{"write", "read", "safe"} {
			handles[tool] = h.begin(tool, tool)
			r.sees("start "+tool, 1)
		}
		switch how {
		case "the host quits":
			h.quit()
			h = r.stdio(legacy, args...)
		case "the proxy is killed":
			h.proxy.kill()
			h = r.stdio(legacy, args...)
		case "the child is killed":
			child, err := os.FindProcess(h.childPID())
			must.Succeed(r, errors.Join(err, child.Kill()))
		}
		h.expect("wait_for_task", handles["write"], inPart)
		for _, tool := range []string{"read", "safe"} {
			r.sees("start "+tool, 2)
			r.release(tool)
			h.expect("wait_for_task", handles[tool], "did "+tool)
		}
		if n := r.count("start write"); n != 1 {
			r.Errorf("the tool that is not safe ran %d times", n)
		}
	})
}

func TestAChildThatDiesIsStartedAgain(t *testing.T) {
	r := newRig(t)
	h := r.stdio(legacy, r.child(never, "--rerun=crash")...)
	must.Succeed(t, h.Subscribe(r.ctx, &mcp.SubscribeParams{URI: r.uri("/doc")}))
	if got := h.call("crash", nil); !strings.Contains(got, inPart) || !strings.Contains(got, "out of cheese") || strings.Contains(got, "check that") {
		t.Errorf("got %q", got)
	}
	r.sees("subscribe "+r.uri("/doc"), 4) // by each of three children that crashed, and one more with no request
	r.awaitIn(h.proxy.stderr, `(?s)((^|\n)out of cheese\n.*){3}`)
	h.expect("echo", nil, "{}")
	h.hears("tools changed")
}

// taskUpstream serves tools that are tasks of the upstream's own, and returns their URL.
func (r rig) taskUpstream() string {
	server := mcp.NewServer(&mcp.Implementation{Name: "with-tasks"}, nil)
	tasks := taskserver.New("upstream", memstore.New(), &taskserver.Options{
		Identify: func(*http.Request) taskserver.Caller { return taskserver.Caller{UserID: "the proxy"} },
	})
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "write"}, r.work, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "twice"}, func(ctx context.Context, req *mcp.CallToolRequest, in job) (*mcp.CallToolResult, any, error) {
		var names []any
		for _, turn := range []string{"first", "second"} {
			r.await(ctx, "release "+turn, 1)
			answer, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Who?", RequestedSchema: nameForm})
			if err != nil {
				return nil, nil, err
			}
			names = append(names, answer.Content["name"])
			r.note("answered " + turn)
		}
		return say("hello %v", names), nil, taskserver.AppendOutput(ctx, "a line")
	}, nil)
	must.Succeed(r, tasks.Start(r.ctx))
	web := httptest.NewServer(tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil))
	r.Cleanup(func() {
		must.Succeed(r, tasks.Shutdown(r.ctx)) // r.ctx has ended, so the tools are stopped at once
		web.CloseClientConnections()
		web.Close()
	})
	return web.URL
}

// awaitRows waits until the proxy's file has that many rows in a table.
func (r rig) awaitRows(tableAndCondition string, n int) {
	r.Helper()
	db := testdb.SQLite.Open(r, r.database())
	r.until(fmt.Sprintf("%d rows in %s", n, tableAndCondition), func() bool {
		return testdb.Column[int](r, db, "SELECT count(*) FROM "+tableAndCondition)[0] >= n
	})
}

func TestAnUpstreamsOwnTaskIsFollowedAfterARestart(t *testing.T) {
	eachCase(t, []string{legacy, stateless}, func(r rig, version string) {
		url := r.taskUpstream()
		r.release("quick")
		h := r.stdio(version, never, url)
		h.expect("write", job{"quick"}, "did quick")
		h.expect("list_task_handles", nil, "no long calls")
		h.quit()

		h = r.stdio(version, soon, shortLease, url)
		kept, dropped, asking := h.begin("write", "kept"), h.begin("write", "dropped"), h.begin("twice", "")
		const handleSteps = `mcp_tasks_parts WHERE CAST(data AS TEXT) LIKE '%"taskId"%'`
		r.awaitRows(handleSteps, 3)
		r.release("first")
		r.until("the first answer", func() bool {
			h.try("wait_for_task", asking) // during which the host is asked
			return r.count("answered first") > 0
		})
		h.proxy.kill()

		// The second question is in the same words as the first, and must not get its answer.
		h = r.newHost("bo")
		h.proxy = r.start(soon, shortLease, url)
		must.Succeed(r, h.connect(h.proxy.transport(), version))
		r.release("kept")
		r.release("second")
		h.expect("wait_for_task", kept, "did kept")
		h.expect("wait_for_task", asking, "hello [ada bo]")
		h.expect("wait_for_task", map[string]any{"handle": asking.Handle, "cursor": 0}, "a line")
		r.awaitRows(handleSteps, 6) // each call takes one more as it resumes, and until then a cancel would not go upstream
		h.expect("cancel_task", dropped, "Cancelled")
		r.sees("stop dropped", 1)
		if n := r.count("start kept"); n != 1 {
			r.Errorf("the tool ran %d times", n)
		}
	})
}

func TestCancellingAQuickCallCancelsTheUpstreamsTask(t *testing.T) {
	r := newRig(t)
	h := r.stdio(legacy, never, r.taskUpstream())
	ctx, cancel := context.WithCancel(r.ctx)
	go h.CallTool(ctx, &mcp.CallToolParams{Name: "write", Arguments: job{"a"}, Meta: mcp.Meta{"progressToken": "mine"}}) //nolint:errcheck // it is cancelled
	r.sees("start a", 1)
	cancel()
	r.sees("stop a", 1)
}

func TestAddingAServerToAConfigurationKeepsTheOthersTasks(t *testing.T) {
	r := newRig(t)
	second, changed := folder(t.TempDir()), folder(t.TempDir())
	start := func(servers map[string]folder) *host { return r.stdio(legacy, soon, "--config", r.configure(servers)) }
	h := start(map[string]folder{"a": r.folder})
	first := h.begin("a_write", "a")
	r.release("a")
	h.expect("wait_for_task", first, "did a")
	h.quit()

	h = start(map[string]folder{"a": r.folder, "b": second})
	h.expect("wait_for_task", first, "did a")
	later := h.begin("b_read", "b")
	h.quit()

	h = start(map[string]folder{"a": r.folder, "b": changed})
	h.expect("wait_for_task", later, "not found")
	h.expect("list_task_handles", nil, "--service")
	h.quit()
	start(map[string]folder{"b": second}).expect("list_task_handles", nil, later.Handle)
}

func TestProxiesShareAFileAndOnlyTheirOwnTasks(t *testing.T) {
	r := newRig(t).with("API_KEY=one", "TERM_SESSION_ID=1")
	elsewhere := r
	elsewhere.dir = t.TempDir()
	url := r.taskUpstream()
	others := []struct {
		rig
		args []string
	}{
		{r, r.child(soon)},
		{r, append(r.child(soon), legacy)},
		{r.with("API_KEY=two"), r.child(soon)},
		{elsewhere, r.child(soon)},
		{r, []string{soon, url}},
		{r.with("MCPTASKS_TOKEN=one"), []string{soon, url}},
		{r, []string{soon, "--header", "X-Key: one", url}},
	}
	// A host starts all its servers at once, and here there is no file yet.
	hosts := make([]*host, len(others))
	for i, other := range others {
		hosts[i] = r.newHost("ada")
		hosts[i].proxy = other.start(other.args...)
	}
	var connecting sync.WaitGroup
	for _, h := range hosts {
		connecting.Go(func() {
			if err := h.connect(h.proxy.transport(), legacy); err != nil {
				t.Error(err)
			}
		})
	}
	if connecting.Wait(); t.Failed() {
		return
	}
	handles := make([]handle, len(hosts))
	for i, h := range hosts {
		handles[i] = h.begin("write", fmt.Sprint(i))
	}
	for i, h := range hosts {
		if list := h.call("list_task_handles", nil); strings.Count(list, ": write") != 1 || !strings.Contains(list, handles[i].Handle) {
			t.Errorf("proxy %d lists %q", i, list)
		}
		h.expect("wait_for_task", handles[(i+1)%len(hosts)], "not found")
	}

	// The same server, from another terminal.
	same := r.with("TERM_SESSION_ID=2").stdio(legacy, r.child(soon)...)
	r.sees("start 0", 1)
	same.expect("cancel_task", handles[0], "Cancelled")
	r.sees("stop 0", 1)

	list := exec.Command(command(t), "list")
	list.Env = []string{"XDG_DATA_HOME=" + r.home}
	if said, _ := list.CombinedOutput(); !strings.Contains(string(said), r.database()) {
		t.Errorf("with no --db, list said %q", said)
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		info, err := os.Stat(r.database() + suffix)
		if must.Succeed(t, err); info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has the mode %v", info.Name(), info.Mode())
		}
	}
}
