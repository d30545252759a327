package sameoutcome

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// A world is all that is outside the server: what steps act on, and the person who
// answers. It lists the side effects of one call.
type world struct {
	mu      sync.Mutex
	effects []string
	keys    []string
	counts  map[string]int
	asked   int // sets of questions, of which a parked one may have several parts
}

func newWorld() *world { return &world{counts: map[string]int{}} }

// perform is a step's side effect. It returns how often the step has run. Keys are
// random, so they are listed by the order in which they first came.
func (w *world) perform(name, key string) (execution int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.keys, key) {
		w.keys = append(w.keys, key)
	}
	w.effects = append(w.effects, fmt.Sprintf("ran %s with key %d", name, slices.Index(w.keys, key)+1))
	w.counts[name]++
	return w.counts[name]
}

// show puts a question to the person, who never gives the same answer to it twice.
// The answer is empty if they ignore the question. open is the point at which it is open.
func (w *world) show(message string) (answer string, open point) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[message]++
	n := w.counts[message]
	subject, part, _ := strings.Cut(message, ", part ") // the parts come in any order
	if part == "" || part == "1" {
		w.asked++
	}
	w.effects = append(w.effects, "asked "+subject)
	open = point{atQuestion, fmt.Sprintf("while %s is open, time %d", subject, n)}
	if strings.Contains(message, ignoredWord) {
		return "", open
	}
	// A parked question ends with the number of its part, so the last byte makes their answers differ.
	return fmt.Sprint([]string{"no", "yes"}[(n+int(message[len(message)-1])+1)%2], n), open
}

func (w *world) timesAsked() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.asked
}

// complain fails the comparison with the reference, by adding an effect that the reference never
// has. It adds each text once.
func (w *world) complain(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if text := fmt.Sprintf(format, args...); !slices.Contains(w.effects, text) {
		w.effects = append(w.effects, text)
	}
}

// An outcome is what must be the same on every path.
type outcome struct {
	Result  string
	Effects []string
	Output  []string
	NoTask  bool // it has none that its owner can see, and so no output
}

const toolErrorPrefix = "tool error: "

func (w *world) outcome(result string) outcome {
	w.mu.Lock()
	defer w.mu.Unlock()
	return outcome{Result: result, Effects: slices.Clone(w.effects)}
}

func (o outcome) String() string {
	return fmt.Sprintf("\n    result:  %s\n    effects: %s\n    output:  %s", o.Result, strings.Join(o.Effects, "; "), o.Output)
}
