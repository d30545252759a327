package runner_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskstore"
)

// commands is the script language. The values shown are the defaults. Every scenario has
// two tools: "safe" is re-runnable, and "once" is not. Leases last 20 s.
var commands = map[string]func(*scenario, arguments){
	"wait":   (*scenario).wait,   // for=DURATION: passes time, and says when things happen
	"settle": (*scenario).settle, // passes 2 s, for retries, whose times are random

	"tool":      (*scenario).addTool,   // NAME concurrency=0: adds or replaces a re-runnable tool, on every node
	"node":      (*scenario).startNode, // NAME slots=10 portable=no tools=ALL,OF,THEM
	"shutdown":  (*scenario).shutdown,  // NODE within=1h
	"kill":      (*scenario).kill,      // NODE
	"cut":       (*scenario).cut,       // NODE...: every call of the store fails
	"reconnect": (*scenario).reconnect, // NODE...
	"lose":      (*scenario).lose,      // request|reply CALL on=a times=1: CALL is Create, Parts or a change
	"replicate": (*scenario).replicate, // gives the database a replica, before it has any task
	"lag":       (*scenario).lag,       // the replica gets no more writes
	"failover":  (*scenario).failover,  // the replica takes over
	"load":      (*scenario).load,      // NODE: its slots in use, and its runs that wait
	"reads":     (*scenario).reads,     // NODE: the journal's parts that it has loaded since last asked
	"logged":    (*scenario).logged,    // NODE WORD...: how many lines of its log say that

	// Each of these takes tool=safe owner=alice max-age=1h retention=1h.
	"call":   (*scenario).call,   // TASK on=a: a call that is stored at once
	"inline": (*scenario).inline, // TASK on=a: a call that begins with no task
	"queue":  (*scenario).queue,  // TASK...: tasks that some other node has queued

	"answer": (*scenario).answer, // TASK on=a: answers its open questions, and lends the request
	"cancel": (*scenario).cancel, // TASK
	"signal": (*scenario).signal, // TASK NAME

	// These are for the task's latest handler, or with on=NODE for the latest there.
	"step":    (*scenario).step,    // TASK NAME fails=no size=0 held=no inside=STEP
	"release": (*scenario).release, // TASK NAME: lets a held step return
	"ask":     (*scenario).ask,     // TASK QUESTION timeout=1h inside=STEP
	"await":   (*scenario).await,   // TASK SIGNAL
	"promote": (*scenario).promote, // TASK
	"handoff": (*scenario).handOff, // TASK
	"again":   (*scenario).again,   // TASK: ends the round, and begins another in the same run
	"park":    (*scenario).park,    // TASK: ends the run with a question
	"pause":   (*scenario).pause,   // TASK for=DURATION: ends the run, to go on later
	"finish":  (*scenario).finish,  // TASK
}

func (s *scenario) wait(a arguments) { time.Sleep(a.duration("for", "")) }
func (s *scenario) settle(arguments) { time.Sleep(2 * time.Second) }

func (s *scenario) addTool(a arguments) {
	tool := runner.Tool{Name: a.words[0], Concurrency: a.number("concurrency", "0"), Rerunnable: true}
	s.tools[tool.Name] = tool
	s.eachNode(slices.Collect(maps.Keys(s.nodes)), func(n *node) { n.tools[tool.Name] = tool })
}

// newTask describes a task. Its call is its name, by which any node knows it.
func (s *scenario) newTask(a arguments) taskstore.NewTask {
	owner, err := taskstore.User(a.text("owner", "alice"))
	must.Succeed(s.t, err)
	return taskstore.NewTask{
		Service: service, Owner: owner, Tool: a.text("tool", "safe"), Call: []byte(a.words[0]),
		MaxAge: a.duration("max-age", "1h"), Retention: a.duration("retention", "1h"), MaxUnfinished: 1000,
	}
}

func (s *scenario) newRun(a arguments) (*node, *runner.Run) {
	n, task := s.node(a.text("on", "a")), s.newTask(a)
	return n, n.NewRun(n.tool(task.Tool), task.Owner, func() (taskstore.NewTask, error) { return task, nil })
}

func (s *scenario) call(a arguments) {
	n, run := s.newRun(a)
	go func() {
		if err := run.Create(n.preparer(withRequest)); err != nil {
			n.note(a.words[0], "is refused: %v", err)
		} else if run.Writer() != nil {
			n.handle(a.words[0], run, withRequest)
			return
		}
		run.Finish(nil, nil)
	}()
}

func (s *scenario) inline(a arguments) {
	n, run := s.newRun(a)
	go func() {
		if run.AwaitSlot(s.t.Context()) == nil {
			n.handle(a.words[0], run, withRequest)
		}
	}()
}

func (s *scenario) queue(a arguments) {
	task := s.newTask(a)
	for _, name := range a.words {
		task.ID, task.Call = taskstore.NewID(), []byte(name)
		created, err := s.store.Create(s.t.Context(), task)
		must.Succeed(s.t, err)
		s.created(name, created)
		time.Sleep(time.Millisecond)
	}
}

func (s *scenario) created(name string, t *taskstore.Task) {
	s.mu.Lock()
	s.ids[name] = t.ID
	s.mu.Unlock()
	s.announce(t)
}

func (s *scenario) stored(name string) (*taskstore.Task, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.store.Get(s.t.Context(), taskstore.Everything(), s.ids[name])
}

func (s *scenario) answer(a arguments) {
	n, answers := s.node(a.text("on", "a")), map[int][]byte{}
	t, err := s.stored(a.words[0])
	must.Succeed(s.t, err)
	for _, number := range t.Open {
		answers[number] = fmt.Appendf(nil, `"answer %d"`, number)
	}
	if err := n.Answer(s.t.Context(), t, answers, s.tools[t.Tool], n.preparer(withAnswer)); err != nil {
		n.note(a.words[0], "the answer is refused: %v", err)
	}
}

func (s *scenario) cancel(a arguments) { s.change(a.words[0], taskstore.Cancel{}) }

func (s *scenario) signal(a arguments) {
	s.change(a.words[0], taskstore.Signal{Name: a.words[1], Value: []byte(`"sent"`)})
}

func (s *scenario) change(task string, c taskstore.Change) {
	t, err := s.stored(task)
	must.Succeed(s.t, err)
	t, err = s.store.Update(s.t.Context(), taskstore.Everything(), t.ID, c)
	must.Succeed(s.t, err)
	s.announce(t)
}

func (s *scenario) changedStates() (lines []string) {
	// Unlike Get, this finds a task that is past its retention until it is swept.
	all, err := s.store.List(context.Background(), taskstore.Everything(), taskstore.Newest{PastRetention: true}, 1000)
	must.Succeed(s.t, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.ids)) {
		state := "deleted"
		if i := slices.IndexFunc(all, func(t *taskstore.Task) bool { return t.ID == s.ids[name] }); i >= 0 {
			state = s.describeLocked(all[i])
		}
		if state != s.states[name] {
			s.states[name], lines = state, append(lines, name+" is "+state)
		}
	}
	return lines
}

func (s *scenario) describeLocked(t *taskstore.Task) string {
	nodeName := ""
	for name, n := range s.nodes {
		if n.id == t.Node {
			nodeName = name
		}
	}
	var state string
	switch {
	case t.Status == taskstore.Failed:
		reason, _, _ := strings.Cut(t.Message, ". ")
		return "failed: " + strings.TrimSuffix(reason, ".")
	case t.Finished():
		return string(t.Status)
	case t.Reserved():
		state = "reserved for " + nodeName
	case t.Queued():
		state = "queued"
	case t.Parked:
		state = "parked"
	case t.HandedOff && t.Node == "":
		state = "handed off"
	default:
		state = "running on " + nodeName
	}
	if t.Crashes > 0 {
		state += fmt.Sprint(", crashes ", t.Crashes)
	}
	if t.Entries > 0 {
		state += fmt.Sprint(", entries ", t.Entries)
	}
	if len(t.Open) > 0 {
		state += fmt.Sprint(", open ", t.Open)
	}
	return state
}

// outcomeOf is how a step or question came out, in short.
func outcomeOf(value []byte, err error) string {
	switch {
	case errors.Is(err, runner.ErrStopped), errors.Is(err, context.Canceled):
		return "is cut off"
	case err != nil:
		return "fails: " + err.Error()
	case len(value) > 40:
		return fmt.Sprintf("gives %d bytes", len(value))
	}
	return "gives " + string(value)
}
