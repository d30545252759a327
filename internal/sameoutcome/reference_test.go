package sameoutcome

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// A reference is the library as it should behave. It knows of no client, slot or
// node. It keeps entries by their position in the program. The real journal matches
// them by content and occurrence, so a mistake in that cannot be repeated here.
type reference struct {
	world     *world
	journal   map[string]entry
	successes map[string]string // the ID of the try that succeeded, by step name
	pending   map[string]entry  // failures and timeouts that are not yet in the journal, so a move forgets them
	open      map[string]bool   // ignored questions that have been shown and have not timed out
	written   map[string]bool   // by ID
	output    []string

	moveAt point
	points []point // in the order in which they were first reached
	stop   context.CancelFunc
}

type entry struct {
	value string
	err   error
}

// expect returns a program's outcome if it moves at the given point, which may be
// zero, and the points that it reaches.
func expect(program block, moveAt point) (outcome, []point) {
	r := &reference{world: newWorld(), journal: map[string]entry{}, successes: map[string]string{}, open: map[string]bool{}, written: map[string]bool{}, moveAt: moveAt}
	for saved := newState(); ; {
		ctx, stop := context.WithCancel(context.Background())
		r.stop, r.pending = stop, map[string]entry{}
		s := &state{Answers: maps.Clone(saved.Answers), Pauses: maps.Clone(saved.Pauses)}
		result, err := execute(ctx, program, r, r.world, s)
		moved := ctx.Err() != nil
		stop()
		end, ended := errors.AsType[*endOfRound](err)
		outside, handed := errors.AsType[*handedOff](err)
		switch {
		case moved:
		case handed:
			return r.outcome(outside.result), r.points
		case ended:
			r.endRound(end, s)
			saved = s
		case err != nil:
			return r.outcome(toolErrorPrefix + err.Error()), r.points
		default:
			return r.outcome(result), r.points
		}
	}
}

func (r *reference) outcome(result string) outcome {
	o := r.world.outcome(result)
	o.Output = r.output
	return o
}

// endRound only notes its points: between rounds there is no run for a move to stop.
func (r *reference) endRound(end *endOfRound, s *state) {
	r.commitFailures()
	if len(end.messages) == 0 {
		r.note(pausePoint(end.name))
	}
	for _, message := range end.messages {
		answer, open := r.world.show(message)
		s.Answers[message] = answer
		r.note(open)
	}
}

// commitFailures puts the failures so far in the journal, as the start of a step, wait or
// hand-off does.
func (r *reference) commitFailures() { maps.Copy(r.journal, r.pending) }

func (r *reference) note(p point) (first bool) {
	if first = !slices.Contains(r.points, p); first {
		r.points = append(r.points, p)
	}
	return first
}

func (r *reference) reach(ctx context.Context, p point) {
	if ctx.Err() == nil && r.note(p) && p == r.moveAt {
		r.stop()
	}
}

// once replays the entry with the given ID, or makes it.
func (r *reference) once(ctx context.Context, id string, do func() entry) (string, error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	e, replayed := r.journal[id]
	if !replayed {
		r.commitFailures()
		switch e = do(); {
		case e.err == nil:
			r.journal[id] = e
		case ctx.Err() == nil:
			r.pending[id] = e
		}
	}
	return e.value, e.err
}

func (r *reference) step(ctx context.Context, id, name string, fn func(context.Context, string) (string, error)) (string, error) {
	if _, tried := r.journal[id]; !tried && r.successes[name] != "" {
		id = r.successes[name]
	}
	return r.once(ctx, id, func() entry {
		value, err := fn(ctx, name)
		if err == nil {
			r.successes[name] = id
		}
		return entry{value, err}
	})
}

func (r *reference) handOff(ctx context.Context, _ string, enqueue func(context.Context, string) error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.commitFailures()
	return enqueue(ctx, "hand-off")
}

func (r *reference) ask(ctx context.Context, id, message string) (string, error) {
	return r.once(ctx, id, func() entry {
		if !r.open[id] {
			answer, open := r.world.show(message)
			if r.reach(ctx, open); answer != "" {
				return entry{value: answer} // kept even if the run has just stopped
			}
		}
		r.open[id] = ctx.Err() != nil
		return entry{err: context.DeadlineExceeded}
	})
}

func (*reference) read(context.Context) string { return region }

func (*reference) work(context.Context) {}
