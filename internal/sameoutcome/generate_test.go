package sameoutcome

import (
	"fmt"
	"math/rand/v2"
)

// generate returns the program for a seed.
func generate(seed uint64) block {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	program := g.block(3+g.IntN(3), 0, false)
	switch g.IntN(8) {
	case 0:
		program = append(program, giveUp{})
	case 1, 2:
		program = append(program, handOff{})
	}
	return program
}

type generator struct {
	*rand.Rand
	names int
}

func (g *generator) name(prefix string) string {
	g.names++
	return fmt.Sprint(prefix, g.names)
}

func oneOf[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// maxDepth bounds the nesting of steps and branches.
const maxDepth = 2

// block returns n operations, some of them followed by a branch on what they learn.
func (g *generator) block(n, depth int, inStep bool) (b block) {
	for range n {
		if g.IntN(3) == 0 {
			b = append(b, output{g.name("line"), oneOf(g, 1, 1, 2)})
		}
		o, words := g.op(depth, inStep)
		if b = append(b, o); len(words) > 0 && depth < maxDepth && g.IntN(2) == 0 {
			b = append(b, branch{oneOf(g, words...), g.block(1, depth+1, inStep), g.block(g.IntN(2), depth+1, inStep)})
		}
	}
	return b
}

// op returns an operation, and words that may occur in what it learns, for a branch to look for.
func (g *generator) op(depth int, inStep bool) (_ op, words []string) {
	kinds := []string{"step", "step", "step", "step", "ask", "ask", "timeout", "read", "read", "work", "wait", "wait", "wait", "retry", "retry"}
	if !inStep { // only the handler itself can end a round
		kinds = append(kinds, "park", "park", "park", "pause")
	}
	switch oneOf(g, kinds...) {
	case "step":
		return g.step(depth), []string{"failed", "failed", "is-declined", "as-quota"}
	case "retry":
		s := retried{name: g.name("r"), tries: oneOf(g, 2, 3), long: g.IntN(2) == 0}
		for range oneOf(g, 1, 2, 3) {
			s.fails = append(s.fails, oneOf(g, plain, sentinel, typed, final))
		}
		return s, []string{"failed", "is-declined", "as-quota"}
	case "wait":
		return wait{g.name("t"), oneOf(g, sleeping, sleeping, signalled, timingOut), g.IntN(3) > 0}, nil
	case "ask":
		// Few messages, so that the same question comes up more than once.
		return ask{g.name("q"), oneOf(g, "go on?", "go on?", "sure?")}, []string{"yes"}
	case "timeout":
		return ask{g.name("q"), ignoredWord + " question"}, []string{"timeout"}
	case "read":
		return read{}, []string{"=" + region}
	case "park":
		return park{g.name("p"), oneOf(g, 1, 1, 2)}, []string{"yes"}
	case "pause":
		return pause{g.name("w"), oneOf(g, 1, 2)}, nil
	default:
		return work{}, nil
	}
}

func (g *generator) step(depth int) step {
	s := step{name: g.name("s")}
	for range oneOf(g, 0, 0, 1, 1, 2) {
		s.fails = append(s.fails, oneOf(g, plain, sentinel, typed))
	}
	s.retries = g.IntN(len(s.fails) + 1)
	if depth < maxDepth && g.IntN(3) == 0 {
		s.body = g.block(1+g.IntN(2), depth+1, true)
		s.reuses = g.IntN(2) == 0
	}
	return s
}
