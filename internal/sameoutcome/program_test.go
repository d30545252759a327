package sameoutcome

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mcptasks/mcptasks/taskserver"
)

// A library is what a program calls: taskserver, or the reference.
type library interface {
	// step takes a step. id tells apart those of the same name.
	step(ctx context.Context, id, name string, fn func(ctx context.Context, key string) (string, error)) (string, error)
	// retry takes a step that the library tries again.
	retry(ctx context.Context, id string, s retried, fn func(ctx context.Context, key string) (string, error)) (string, error)
	// wait returns a signal's value, or "timeout". The task can move at during, unless that is zero.
	wait(ctx context.Context, w wait, during point) (string, error)
	// write writes a line of output. id tells apart those of the same text.
	write(ctx context.Context, id, line string)
	// ask blocks on a question. id tells apart those of the same message.
	ask(ctx context.Context, id, message string) (string, error)
	// handOff calls enqueue and, if that succeeds, has outside work complete the task with result.
	handOff(ctx context.Context, result string, enqueue func(ctx context.Context, key string) error) error
	// read returns the region that the request's values give.
	read(ctx context.Context) string
	// work takes some time.
	work(ctx context.Context)
	// reach marks a point. If the task moves there, ctx has ended when it returns.
	reach(ctx context.Context, p point)
}

// An op is one operation of a program. An error ends the run.
type op interface {
	fmt.Stringer
	run(ctx context.Context, f *frame) error
}

// A block is a sequence of operations. A program is one.
type block []op

func (b block) run(ctx context.Context, f *frame) error {
	for _, o := range b {
		if err := o.run(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

func (b block) String() string {
	var text strings.Builder
	for _, o := range b {
		text.WriteString("\n" + o.String())
	}
	return strings.ReplaceAll(text.String(), "\n", "\n    ")
}

// A frame is one run of a program, or of a step's body.
type frame struct {
	library
	world   *world
	state   *state
	scope   string   // names the enclosing steps and their tries
	prefix  string   // of the names of its steps
	learned []string // the result of each operation so far, from which the program's result is made
}

func (f *frame) learn(name, value string) { f.learned = append(f.learned, name+"="+value) }

// A state is what a program carries from round to round in RequestState.
type state struct {
	Answers map[string]string // to parked questions, by message
	Pauses  map[string]int    // how often each pause has been taken
	Rounds  int               // how many sets of parked questions have been answered
}

func newState() *state { return &state{Answers: map[string]string{}, Pauses: map[string]int{}} }

// An endOfRound ends a run with parked questions or, if it has none, a pause.
type endOfRound struct {
	name     string
	messages []string
}

func (*endOfRound) Error() string { return "end of round" }

// execute runs a program from the top, and returns all that it learned.
func execute(ctx context.Context, program block, lib library, w *world, s *state) (string, error) {
	f := &frame{library: lib, world: w, state: s}
	if err := program.run(ctx, f); err != nil {
		return "", err
	}
	f.reach(ctx, point{inHandler, "before the return"})
	return strings.Join(f.learned, "; "), nil
}

// A failure is a way for a step to fail.
type failure string

const (
	plain    failure = "plain"
	sentinel failure = "sentinel"
	typed    failure = "typed"
	final    failure = "final"
)

var (
	errDeclined = errors.New("no funds")
	errFinal    = errors.New("no such account")
)

type quotaError struct{ Left int }

// Error leaves out the field, so that only errors.As can give it back.
func (*quotaError) Error() string { return "over quota" }

func (kind failure) of(name string, execution int) error {
	switch kind {
	case sentinel:
		return fmt.Errorf("%s, execution %d: %w", name, execution, errDeclined)
	case final:
		return fmt.Errorf("%s, execution %d: %w", name, execution, taskserver.Final(errFinal))
	case typed:
		return fmt.Errorf("%s, execution %d: %w", name, execution, &quotaError{Left: 10 + execution})
	default:
		return fmt.Errorf("%s, execution %d: broken", name, execution)
	}
}

// describe says all that a handler can learn from a step's error.
func describe(err error) string {
	text := fmt.Sprintf("failed(%v)", err)
	if errors.Is(err, errDeclined) {
		text += " is-declined"
	}
	if quota, ok := errors.AsType[*quotaError](err); ok {
		text += fmt.Sprintf(" as-quota(%d)", quota.Left)
	}
	return text
}

// A step has a side effect, and then runs its body. Its first executions fail as
// listed and later ones succeed, so one that wrongly runs again changes the result.
type step struct {
	name    string
	fails   []failure
	retries int
	body    block
	// reuses gives the steps in its body the same names in each try, so that one that has
	// succeeded does not run again.
	reuses bool
}

func (s step) String() string {
	return fmt.Sprintf("step %s fails=%v retries=%d reuses=%t%v", s.name, s.fails, s.retries, s.reuses, s.body)
}

func (s step) run(ctx context.Context, f *frame) error {
	name := f.prefix + s.name
	for try := range s.retries + 1 {
		scope, prefix := fmt.Sprintf("%s%s.%d", f.scope, s.name, try+1), fmt.Sprintf("%s.%d/", name, try+1)
		if s.reuses {
			prefix = name + "/"
		}
		f.reach(ctx, point{inHandler, "before " + scope})
		value, err := f.step(ctx, scope, name, func(ctx context.Context, key string) (string, error) {
			execution := f.world.perform(name, key)
			inner := &frame{library: f.library, world: f.world, scope: scope + "/", prefix: prefix}
			if err := s.body.run(ctx, inner); err != nil {
				return "", err
			}
			f.reach(ctx, point{inHandler, "midway through " + scope})
			switch {
			case ctx.Err() != nil:
				return "", ctx.Err()
			case execution <= len(s.fails):
				return "", s.fails[execution-1].of(name, execution)
			}
			return fmt.Sprintf("done(execution %d)%v", execution, inner.learned), nil
		})
		if err == nil {
			f.learn(s.name, value)
			break
		}
		// Like most handlers, this one treats the error of a run that has been stopped as just
		// another failure, and goes on. The library must start no further step.
		f.learn(s.name, describe(err))
	}
	return nil
}

// Words in a question's message, which tell the person what it is.
const (
	ignoredWord = "ignored"
	parkedWord  = "parked"
)

// An ask is a blocking question. One whose message has ignoredWord times out.
type ask struct{ name, message string }

func (a ask) String() string { return fmt.Sprintf("ask %s %q", a.name, a.message) }

func (a ask) run(ctx context.Context, f *frame) error {
	f.reach(ctx, point{inHandler, "before " + f.scope + a.name})
	answer, err := f.ask(ctx, f.scope+a.name, a.message)
	if errors.Is(err, context.DeadlineExceeded) {
		answer = "timeout"
	} else if err != nil {
		answer = describe(err)
	}
	f.learn(a.name, answer)
	return nil
}

// A park returns questions in InputRequests, unless the state has their answers.
type park struct {
	name      string
	questions int
}

func (p park) String() string { return fmt.Sprintf("park %s questions=%d", p.name, p.questions) }

func (p park) run(ctx context.Context, f *frame) error {
	var messages, answers []string
	for i := range p.questions {
		message := fmt.Sprintf("%s %s, part %d", parkedWord, p.name, i+1)
		messages, answers = append(messages, message), append(answers, f.state.Answers[message])
	}
	if slices.Contains(answers, "") {
		f.reach(ctx, point{inHandler, "before " + p.name})
		return &endOfRound{p.name, messages}
	}
	f.learn(p.name, strings.Join(answers, ","))
	return nil
}

// A pause returns RequestState alone, a number of times.
type pause struct {
	name  string
	times int
}

func (p pause) String() string { return fmt.Sprintf("pause %s times=%d", p.name, p.times) }

func (p pause) run(ctx context.Context, f *frame) error {
	if f.state.Pauses[p.name] == p.times {
		return nil
	}
	f.reach(ctx, point{inHandler, "before " + p.name})
	f.state.Pauses[p.name]++
	return &endOfRound{name: p.name}
}

// A read learns the request's values.
type read struct{}

func (read) String() string { return "read" }

func (read) run(ctx context.Context, f *frame) error {
	f.learn("region", f.read(ctx))
	return nil
}

// A work takes longer than After and FallbackAfter.
type work struct{}

func (work) String() string { return "work" }

func (work) run(ctx context.Context, f *frame) error {
	f.work(ctx)
	return nil
}

// A branch looks for a word in the last thing that was learned.
type branch struct {
	word            string
	then, otherwise block
}

func (b branch) String() string { return fmt.Sprintf("if %q%v\nelse%v", b.word, b.then, b.otherwise) }

func (b branch) run(ctx context.Context, f *frame) error {
	if n := len(f.learned); n > 0 && strings.Contains(f.learned[n-1], b.word) {
		return b.then.run(ctx, f)
	}
	return b.otherwise.run(ctx, f)
}

// A handOff ends the program, and leaves outside work to report all that it learned.
type handOff struct{}

func (handOff) String() string { return "hand off" }

// A handedOff ends a run whose result is to come from outside work.
type handedOff struct{ result string }

func (*handedOff) Error() string { return "handed off" }

func (handOff) run(ctx context.Context, f *frame) error {
	f.reach(ctx, point{inHandler, "before the hand-off"})
	result := "outside: " + strings.Join(f.learned, "; ")
	err := f.handOff(ctx, result, func(ctx context.Context, key string) error {
		f.world.perform("hand-off", key)
		f.reach(ctx, point{inHandler, "midway through the hand-off"})
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return &handedOff{result}
}

// A giveUp ends the program with a tool error.
type giveUp struct{}

func (giveUp) String() string { return "give up" }

func (giveUp) run(_ context.Context, f *frame) error {
	return fmt.Errorf("gave up after %v", f.learned)
}
