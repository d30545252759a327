package main

import (
	"math/rand/v2"
	"strconv"
	"time"
)

const users = 200

// A job is one tool call, and what its client does about it.
type job struct {
	Number int
	Tool   toolName
	Work   time.Duration // how long the tool takes

	Keyed       bool          // it has an idempotency key, and is sent until acknowledged
	Repeat      bool          // the call, each answer and the last read are sent twice
	Listen      bool          // it is followed by a listen, not by polling
	Think       time.Duration // before each answer
	CancelAfter time.Duration // zero for no cancel
	Probe       string        // the method that another user tries on the task, if any
}

func (j job) user() string     { return "user" + strconv.Itoa(j.Number%users) }
func (j job) stranger() string { return "user" + strconv.Itoa((j.Number+1)%users) }

// key is unique for one user, but every user has the same ones.
func (j job) key() string { return "key" + strconv.Itoa(j.Number/users) }

// A jobMix makes a job, all but its number.
type jobMix func(r *rand.Rand, lease time.Duration) job

var toolShares = []toolName{
	toolOnce, toolOnce, toolOnce, toolOnce, toolOnce, toolOnce, toolRerunnable, toolRerunnable, toolRerunnable, toolRerunnable,
	toolLazy, toolLazy, toolHandOff, toolHandOff, toolBlocking, toolBlockingRerunnable, toolParked, toolSteps,
}

func mixedJobs(r *rand.Rand, lease time.Duration) job {
	chance := func(p float64) bool { return r.Float64() < p }
	j := job{Tool: pick(r, toolShares), Work: upTo(r, 4*lazyAfter), Listen: chance(0.5)}
	if chance(0.1) {
		j.Work = upTo(r, 2*lease) // some outlast a freeze
	}
	if chance(0.2) {
		j.Think = upTo(r, lease)
	}
	// A question needs a client that is sure to learn of its task. A lazy call
	// runs before it is stored, so no key makes it safe to repeat.
	j.Keyed = len(j.Tool.questions()) > 0 || j.Tool != toolLazy && chance(0.5)
	j.Repeat = j.Keyed && chance(0.1)
	if chance(0.05) {
		j.CancelAfter = 1 + upTo(r, j.Work+j.Think)
	}
	if chance(0.1) {
		j.Probe = pick(r, []string{methodGet, methodCancel, methodUpdate, methodListen})
	}
	return j
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Float64() * float64(limit))
}
