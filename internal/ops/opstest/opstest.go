// Package opstest fills stores for the tests of the command and the admin page.
package opstest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// The service and node that a [Task] has unless it says otherwise.
const (
	Service  = "deployer"
	LiveNode = "node-a"
)

// Secret is in every payload that this package stores, and nowhere else.
const Secret = "s3cret"

// Open returns a store on a new, migrated database, and its address.
func Open(t testing.TB, d testdb.Database) (*gormstore.Store, string) {
	t.Helper()
	address := d.Create(t)
	db := d.Open(t, address)
	must(t, migrations.Up(t.Context(), db, nil))
	store, err := gormstore.New(db, nil)
	must(t, err)
	return store, address
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Task is one to store. By default it is alice's deploy, running on [LiveNode].
type Task struct {
	Service, User, Tool, Node string
	Queued                    bool
	Age                       time.Duration // by its ID
	Retention, MaxAge         time.Duration
	Changes                   []Change
}

// A Change is made by the run that holds a task.
type Change func(by taskstore.Holder) taskstore.Change

// Add stores a task, and returns its ID.
func Add(t testing.TB, store taskstore.TaskStore, task Task) string {
	t.Helper()
	id, err := add(t, store, task)
	must(t, err)
	return id
}

func add(t testing.TB, store taskstore.TaskStore, task Task) (string, error) {
	owner, err := taskstore.User(cmp.Or(task.User, "alice"))
	if err != nil {
		return "", err
	}
	const timeDigits = 10
	n := taskstore.NewTask{
		ID:      taskstore.IDAt(time.Now().Add(-task.Age))[:timeDigits] + taskstore.NewID()[timeDigits:],
		Service: cmp.Or(task.Service, Service), Owner: owner, Tool: cmp.Or(task.Tool, "deploy"),
		Call:      []byte("{}\n" + `{"argument":"` + Secret + `"}`),
		Retention: cmp.Or(task.Retention, 24*time.Hour), MaxAge: cmp.Or(task.MaxAge, 7*24*time.Hour), MaxUnfinished: math.MaxInt32,
	}
	if !task.Queued {
		n.Node = cmp.Or(task.Node, LiveNode)
	}
	stored, err := store.Create(t.Context(), n)
	for _, change := range task.Changes {
		if err == nil {
			stored, err = store.Update(t.Context(), taskstore.OwnedBy(n.Service, owner), n.ID, change(stored.Holder()))
		}
	}
	return n.ID, err
}

// Fill stores n tasks at once.
func Fill(t testing.TB, store taskstore.TaskStore, n int, task func(i int) Task) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(512)
	for i := range n {
		group.Go(func() error {
			_, err := add(t, store, task(i))
			return err
		})
	}
	must(t, group.Wait())
}

// Renew makes a node of [Service] live for an hour.
func Renew(t testing.TB, store taskstore.TaskStore, node string, tools ...string) {
	t.Helper()
	must(t, store.Renew(t.Context(), taskstore.Node{ID: node, Service: Service, Tools: tools}, time.Hour))
}

// Do lists changes.
func Do(changes ...Change) []Change { return changes }

func sprintJSON(format string, texts ...string) []byte {
	quoted := make([]any, len(texts))
	for i, text := range texts {
		quoted[i], _ = json.Marshal(text) // cannot fail
	}
	return fmt.Appendf(nil, format, quoted...)
}

// Complete ends a task well.
func Complete(by taskstore.Holder) taskstore.Change {
	return taskstore.Complete{By: by, Result: sprintJSON(`{"content":[{"type":"text","text":%s}]}`, "result "+Secret)}
}

// ToolError ends a task with a result that reports an error.
func ToolError(text string) Change {
	return func(by taskstore.Holder) taskstore.Change {
		result := sprintJSON(`{"isError":true,"content":[{"type":"text","text":%s}],"structuredContent":%s}`, text, Secret)
		return taskstore.Complete{By: by, ToolError: true, ErrorText: text, Result: result}
	}
}

// Fail ends a task with a protocol error.
func Fail(message string) Change {
	return func(by taskstore.Holder) taskstore.Change {
		return taskstore.Fail{By: by, Reason: message, Error: sprintJSON(`{"code":-32603,"message":%s,"data":%s}`, message, "data "+Secret)}
	}
}

// Progress reports that a task is 40% done.
func Progress(message string) Change {
	return func(by taskstore.Holder) taskstore.Change {
		return taskstore.Progress{By: by, Message: message, Progress: 2, Total: 5}
	}
}

func question(message string) []byte {
	return sprintJSON(`{"method":"elicitation/create","params":{"message":%s,"requestedSchema":{"type":"object","title":%s}}}`, message, Secret)
}

// Ask opens question n while the task runs.
func Ask(n int, message string) Change {
	return func(by taskstore.Holder) taskstore.Change {
		return taskstore.Ask{By: by, Number: n, Question: question(message)}
	}
}

// Answer answers question n.
func Answer(n int) Change {
	return Just(taskstore.Answer{Answers: map[int][]byte{n: sprintJSON(`{"action":"accept","content":{"word":%s}}`, "answer "+Secret)}})
}

// Park leaves a task waiting for one answer, on no node.
func Park(message string) Change {
	return func(by taskstore.Holder) taskstore.Change {
		return taskstore.Park{By: by, Questions: [][]byte{question(message)}}
	}
}

// Step records step n.
func Step(n int, name string) Change {
	return func(by taskstore.Holder) taskstore.Change {
		return taskstore.Record{By: by, First: n, Entries: []taskstore.Entry{{Head: sprintJSON(`{"name":%s,"result":%s}`, name, "step "+Secret)}}}
	}
}

// HandOff leaves a task to outside work.
var HandOff = Do(
	func(by taskstore.Holder) taskstore.Change { return taskstore.HandOff{By: by} },
	func(by taskstore.Holder) taskstore.Change { return taskstore.Detach{By: by} },
)

// Just is a change that needs no lease.
func Just(c taskstore.Change) Change { return func(taskstore.Holder) taskstore.Change { return c } }
