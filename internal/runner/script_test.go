package runner_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

var update = flag.Bool("update", false, "rewrite the output in testdata; read the difference before you commit it")

// TestScripts runs the scenarios in testdata, on a fake clock. A scenario starts with
// "== its name" and has its own store and nodes. Its other lines are comments (#),
// commands, and their output, which is indented. The commands are listed in
// commands_test.go.
//
// A handler does nothing by itself: the script takes each of its steps, and takes them
// again in a replay. After each command every goroutine runs until it blocks. The output
// is what handlers saw meanwhile, and then each task whose stored state has changed.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatal("no scripts: ", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(file)
			must.Succeed(t, err)
			// The first part is the file's opening comment.
			parts := strings.Split(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n== ")
			for i := 1; i < len(parts); i++ {
				name, want, _ := strings.Cut(parts[i], "\n")
				t.Run(name, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						got := newScenario(t).play(want)
						if parts[i] = name + "\n" + got; !*update && got != want {
							t.Errorf("%s (-want +got):\n%s", file, gocmp.Diff(strings.Split(want, "\n"), strings.Split(got, "\n")))
						}
					})
				})
			}
			if *update {
				must.Succeed(t, os.WriteFile(file, []byte(strings.Join(parts, "\n== ")), 0o644))
			}
		})
	}
}

// A scenario is a store, its nodes, and the handlers that run on them.
type scenario struct {
	t     *testing.T
	began time.Time
	store *database
	tools map[string]runner.Tool

	mu       sync.Mutex
	nodes    map[string]*node
	ids      map[string]string     // of tasks, by their names in the script
	handlers map[string][]*handler // by task name, oldest first
	events   []event
	states   map[string]string // as last printed, by task name
}

// An event is one line of output.
type event struct {
	at                  time.Duration
	subject, node, text string
}

func newScenario(t *testing.T) *scenario {
	return &scenario{
		t: t, began: time.Now(), store: &database{Store: memstore.New()},
		tools: map[string]runner.Tool{"once": {Name: "once"}, "safe": {Name: "safe", Rerunnable: true}},
		nodes: map[string]*node{}, ids: map[string]string{}, handlers: map[string][]*handler{}, states: map[string]string{},
	}
}

// play returns the script with the output that it has now.
func (s *scenario) play(script string) string {
	const indent = "    "
	var played strings.Builder
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, indent) {
			continue
		}
		played.WriteString(line)
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		run := commands[words[0]]
		if run == nil {
			s.t.Fatalf("unknown command %q", line)
		}
		args := parseArguments(s.t, words[1:])
		run(s, args)
		if len(args.options) > 0 {
			s.t.Fatalf("unknown options %v in %q", args.options, line)
		}
		// A millisecond gives tasks their order, and keeps different nodes' timers apart.
		time.Sleep(time.Millisecond)
		synctest.Wait()
		for _, output := range append(s.takeEvents(words[0] == "wait"), s.changedStates()...) {
			played.WriteString(indent + output + "\n")
		}
	}
	return played.String()
}

func (s *scenario) note(subject, node, format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event{time.Since(s.began).Truncate(100 * time.Millisecond), subject, node, fmt.Sprintf(format, args...)})
}

// takeEvents sorts what happened at one time, since the scheduler decides its order.
func (s *scenario) takeEvents(timed bool) (lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.SortStableFunc(s.events, func(a, b event) int {
		if timed && a.at != b.at {
			return cmp.Compare(a.at, b.at)
		}
		return cmp.Or(cmp.Compare(a.subject, b.subject), cmp.Compare(a.node, b.node))
	})
	for _, e := range s.events {
		line := e.subject
		if e.node != "" {
			line += " on " + e.node
		}
		if timed {
			line = fmt.Sprintf("at %v, %s", e.at, line)
		}
		lines = append(lines, line+": "+e.text)
	}
	s.events = nil
	return lines
}

// arguments are a command's words, and its options, which are written name=value.
type arguments struct {
	t       *testing.T
	words   []string
	options map[string]string // those not read yet
}

func parseArguments(t *testing.T, words []string) arguments {
	a := arguments{t: t, options: map[string]string{}}
	for _, word := range words {
		if name, value, ok := strings.Cut(word, "="); ok {
			a.options[name] = value
		} else {
			a.words = append(a.words, word)
		}
	}
	return a
}

func (a arguments) text(name, byDefault string) string {
	defer delete(a.options, name)
	return cmp.Or(a.options[name], byDefault)
}

func (a arguments) flag(name string) bool { return a.text(name, "no") == "yes" }

func (a arguments) number(name, byDefault string) int {
	n, err := strconv.Atoi(a.text(name, byDefault))
	must.Succeed(a.t, err)
	return n
}

func (a arguments) duration(name, byDefault string) time.Duration {
	d, err := time.ParseDuration(a.text(name, byDefault))
	must.Succeed(a.t, err)
	return d
}
