package compat_test

import (
	"fmt"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A user owns one task.
type user struct {
	testrig.Client
	t     *testing.T
	store taskstore.TaskStore
	id    string       // of the task; set only after the upgrade
	told  gjson.Result // the last reply that the client got before the upgrade; set only after it
}

// A state is one that a task may be in when its database is upgraded.
type state struct {
	name    string                         // also the ID of the task's user
	reach   func(user) (told gjson.Result) // starts a task that will come to the state
	reached func(*taskstore.Task) bool
	finish  func(user) string // sees the task to its end after the upgrade, and describes that
	want    string
}

type object = testrig.Object

var states = []state{
	{
		"running", call("work_alone", object{"n": 1}), running,
		user.outcome, `completed: {"n":1} for running [scope] before`,
	},
	{
		"queued", call("work_alone", object{"path": `C:\é's`}), waiting, // behind the one above
		user.outcome, `completed: {"path":"C:\\é's"} for queued [scope] before`,
	},
	{
		"running-once", call("work_once", object{}), running,
		user.outcome, "failed: -32603",
	},
	{
		"blocked", func(u user) gjson.Result {
			id := u.Start(u.t, "interview", nil)
			u.Answer(u.t, id, object{"answer": before})
			return u.Until(u.t, id, func(task gjson.Result) bool { return task.Get("inputRequests.*.params.message").Str == "second" })
		},
		func(t *taskstore.Task) bool { return t.Node != "" && t.Entries == 2 && t.Asked == 2 },
		user.answer, "completed: first ran before, answered before; second ran before, answered after",
	},
	{
		"parked", func(u user) gjson.Result { return u.Await(u.t, u.Start(u.t, "park", nil), "input_required") },
		func(t *taskstore.Task) bool { return t.Parked },
		user.answer, "completed: parked before, answered after",
	},
	{
		"handed-off", call("hand_off", object{}), func(t *taskstore.Task) bool { return t.HandedOff && t.Node == "" },
		func(u user) string {
			must.Succeed(u.t, taskserver.Outside(u.store, service, u.id).Complete(u.t.Context(), text("from outside")))
			return u.outcome()
		},
		"completed: from outside",
	},
	{
		"legacy", func(u user) gjson.Result {
			return legacySession(u.t, u.Client)("tools/call", `{"name":"work","arguments":{"n":2},"task":{"ttl":7200000},"_meta":{"progressToken":1}}`)
		},
		running,
		func(u user) string {
			return legacySession(u.t, u.Client)("tasks/result", `{"taskId":`+u.told.Get("task.taskId").Raw+`}`).Get("content.0.text").Str
		},
		`{"n":2} for legacy [scope] before`,
	},
	{
		"hidden", func(u user) gjson.Result { return u.withoutTasks(object{"name": "ask"}) },
		func(t *taskstore.Task) bool { return t.Hidden && len(t.Open) == 1 },
		func(u user) string {
			return u.withoutTasks(object{"name": "ask", "requestState": u.told.Get("requestState").Str, "inputResponses": u.answers()}).Get("content.0.text").Str
		},
		"answered after",
	},
	{
		"keyed", user.callWithKey, (*taskstore.Task).Finished,
		func(u user) string {
			u.id = u.callWithKey().Get("taskId").Str
			return u.outcome()
		},
		"completed: ended before",
	},
	{"completed", call("end", object{}), (*taskstore.Task).Finished, user.outcome, "completed: ended before"},
	{"tool-error", call("end", object{"how": "error"}), (*taskstore.Task).Finished, user.outcome, "completed with an error: ended before"},
	{"failed", call("end", object{"how": "failure"}), (*taskstore.Task).Finished, user.outcome, "failed: 4242"},
	{
		"cancelled", func(u user) gjson.Result {
			id := u.Start(u.t, "work", nil)
			u.Cancel(u.t, id)
			return u.Get(u.t, id)
		},
		(*taskstore.Task).Finished, user.outcome, "cancelled",
	},
}

func waiting(t *taskstore.Task) bool { return t.Queued() || t.Reserved() }

func running(t *taskstore.Task) bool { return t.Node != "" && t.Message == underWay }

func call(tool string, arguments object) func(user) gjson.Result {
	return func(u user) gjson.Result {
		return u.Result(u.t, "tools/call", object{"name": tool, "arguments": arguments, "_meta": object{"progressToken": 1}})
	}
}

func (u user) callWithKey() gjson.Result {
	return u.Result(u.t, "tools/call", object{"name": "end", "arguments": object{"n": 3}, "_meta": object{"io.github.mcptasks/idempotencyKey": "order 1"}})
}

func (u user) withoutTasks(call object) gjson.Result {
	u.Capabilities = object{"elicitation": object{}}
	return u.Result(u.t, "tools/call", call)
}

// answers returns answers to the questions that were asked before the upgrade, under the keys
// that the client was given then.
func (u user) answers() object {
	answers := object{}
	for key := range u.told.Get("inputRequests").Map() {
		answers[key] = object{"action": "accept", "content": object{"answer": after}}
	}
	return answers
}

func (u user) answer() string {
	u.Result(u.t, "tasks/update", object{"taskId": u.id, "inputResponses": u.answers()})
	return u.outcome()
}

// outcome waits for the task to end, and says how it did.
func (u user) outcome() string {
	task := u.Until(u.t, u.id, func(task gjson.Result) bool {
		return (&taskstore.Task{Status: taskstore.Status(task.Get("status").Str)}).Finished()
	})
	switch status := task.Get("status").Str; {
	case task.Get("error").Exists():
		return fmt.Sprint(status, ": ", task.Get("error.code").Int())
	case task.Get("result.isError").Bool():
		return status + " with an error: " + task.Get("result.content.0.text").Str
	case task.Get("result").Exists():
		return status + ": " + task.Get("result.content.0.text").Str
	default:
		return status
	}
}
