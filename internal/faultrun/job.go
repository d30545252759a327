package main

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/wire"
)

const users = 200

type clientKind string

const (
	withExtension clientKind = "2026-07-28 with tasks"
	withoutTasks  clientKind = "2026-07-28 without tasks"
	legacy        clientKind = "2025-11-25 with tasks"
	hostCode      clientKind = "the host's own code"
)

// A job is one tool call, and what its client does about it.
type job struct {
	Number    int
	Tool      toolName
	Client    clientKind
	Work      time.Duration // how long the tool takes
	Wait      time.Duration // how long it sleeps, awaits a signal, or waits between tries
	HookFails bool          // the event hook refuses its first event once

	Keyed       bool          // it has an idempotency key, and is sent until acknowledged
	Repeat      bool          // the call, each answer and the last read are sent twice
	Listen      bool          // it is followed by a request that stays open, not by polling
	StartAfter  time.Duration // for the host's own code: it is submitted for later
	Think       time.Duration // before each answer or signal
	CancelAfter time.Duration // zero for no cancel
	Probe       string        // the method that another user tries on the task, if any
	DeleteAfter time.Duration // if set, it has a user of its own, whose tasks are then all deleted
}

func (j job) user() string {
	if j.DeleteAfter > 0 {
		return "leaver" + strconv.Itoa(j.Number)
	}
	return "user" + strconv.Itoa(j.Number%users)
}

func (j job) stranger() string { return "user" + strconv.Itoa((j.Number+1)%users) }

// key is unique for one user, but every user has the same ones.
func (j job) key() string { return "key" + strconv.Itoa(j.Number/users) }

// readsAsModel reports whether its output is read through the fallback's wait tool.
func (j job) readsAsModel() bool { return j.Client == withExtension && j.Number%2 == 0 }

// mayNeedNoTask reports whether the call may run before it is stored, and so finish inline.
func (j job) mayNeedNoTask() bool {
	return j.Client == withoutTasks || j.Client == withExtension && j.Tool == toolLazy
}

func (j job) arguments() arguments {
	return arguments{Job: j.Number, Work: j.Work, Wait: j.Wait, HookFails: j.HookFails}
}

// A jobMix makes a job, all but its number.
type jobMix func(r *rand.Rand, lease time.Duration) job

// A job picks from each list at random, so what is listed more often gets a larger share.
var (
	toolShares = slices.Concat(
		slices.Repeat([]toolName{toolOnce}, 7), slices.Repeat([]toolName{toolRerunnable}, 4), []toolName{
			toolLazy, toolLazy, toolHandOff, toolHandOff, toolBlocking, toolBlockingRerunnable, toolParked, toolSteps, toolParkedSteps,
			toolNarrow, toolLimited, toolSleep, toolSleepInPlace, toolAwait, toolRetry,
		})
	// A client without tasks has no task ID to signal. Its calls mostly test that steps are not repeated.
	sharesWithoutTasks = []toolName{toolSteps, toolSteps, toolParkedSteps, toolParkedSteps, toolParked, toolBlocking, toolOnce, toolRetry}

	clientShares = append(slices.Repeat([]clientKind{withExtension}, 9), withoutTasks, legacy, hostCode)
)

func mixedJobs(r *rand.Rand, lease time.Duration) job {
	chance := func(p float64) bool { return r.Float64() < p }
	j := job{Tool: pick(r, toolShares), Client: pick(r, clientShares), Work: upTo(r, 4*lazyAfter), Listen: chance(0.5), HookFails: chance(0.01)}
	if chance(0.1) {
		j.Work = upTo(r, 2*lease) // some outlast a freeze
	}
	if chance(0.2) {
		j.Think = upTo(r, lease)
	}
	if j.Client == withoutTasks {
		j.Tool = pick(r, sharesWithoutTasks)
	}
	if j.Wait = upTo(r, lease/2); chance(0.25) { // which suspends a re-runnable tool
		j.Wait += runner.SuspendAfter + lease/4
	}
	if j.Client == withoutTasks {
		return j
	}

	if j.Tool == toolAwait && chance(0.5) {
		j.Think = upTo(r, min(2*j.Wait, j.Wait+lease/2)) // some signals are late
	}
	if j.Client == hostCode && chance(0.2) {
		j.StartAfter = upTo(r, lease)
	}
	// A question needs a client that is sure to learn of its task. A call of toolLazy
	// runs before it is stored, so no key makes it safe to repeat.
	j.Keyed = len(j.Tool.questions()) > 0 || j.Tool != toolLazy && chance(0.5)
	j.Repeat = j.Keyed && chance(0.1)
	if chance(0.05) {
		j.CancelAfter = 1 + upTo(r, j.Work+j.Think)
	}
	if chance(0.1) {
		j.Probe = pick(r, []string{wire.MethodGet, wire.MethodCancel, wire.MethodUpdate, wire.MethodListen, hostGet, hostCancel, hostOutput})
	}
	return j
}

// deletedJob is deleted before, during or after its work. It has no key, since a repeat of its call
// that came after the deletion would rightly make another task.
func deletedJob(r *rand.Rand, lease time.Duration) job {
	return job{
		Tool: pick(r, []toolName{toolOnce, toolSteps, toolSleep, toolAwait}), Client: hostCode,
		Work: upTo(r, lease/2), Wait: upTo(r, lease/2), DeleteAfter: 1 + upTo(r, lease),
	}
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Float64() * float64(limit))
}
