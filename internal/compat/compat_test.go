package compat_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

var update = flag.String("update", "", "write this directory of testdata with today's code")

func TestMain(m *testing.M) { testenv.Main(m) }

func open(t *testing.T, db *gorm.DB, table string) taskstore.TaskStore {
	store, err := gormstore.New(db, &gormstore.Options{Table: table})
	must.Succeed(t, err)
	return store
}

// A record is a line of a fixture: what the version that wrote it knew of one task.
type record struct {
	State string
	Told  json.RawMessage
	Task  whole
}

// whole is every field and part of a task, under the names that the fixtures have. Times are
// milliseconds from the moment of the dump.
type whole struct {
	ID, Service, Owner, Tool, Key, Status, Message, Node, Outcome, UnknownFields string `json:",omitzero"`

	Hidden, Rerunnable, Promoted, Parked, HandedOff, Reported, ToolError, TooOld, Queued, OnProbation bool `json:",omitzero"`

	Revision, CreatedAt, UpdatedAt, ExpiresAt, RunAt, Retention                       int64          `json:",omitzero"`
	Attempt, Crashes, Asked, Rounds, RoundStart, Steps, ReadableFrom, Blamed, Strikes int            `json:",omitzero"`
	Progress, Total                                                                   float64        `json:",omitzero"`
	Open                                                                              []int          `json:",omitzero"`
	CompletedElicitations                                                             []string       `json:",omitzero"`
	Answered                                                                          map[int][]byte `json:",omitzero"`
	Parts                                                                             map[string]string

	Suspended, EndRaised                                        bool               `json:",omitzero"`
	Output, Limit, EventsRaised, EventsDelivered, EventFailures int                `json:",omitzero"`
	EventAt                                                     int64              `json:",omitzero"`
	LimitKey, Signals                                           string             `json:",omitzero"`
	Waits                                                       []taskstore.Wait   `json:",omitzero"`
	History                                                     []taskstore.Moment `json:",omitzero"`
	Keys                                                        []string           `json:",omitzero"`
	Sealed                                                      []byte             `json:",omitzero"`
}

func TestRecordsHaveEveryField(t *testing.T) {
	for field := range reflect.TypeFor[taskstore.Task]().Fields() {
		_, kept := reflect.TypeFor[whole]().FieldByName(strings.Replace(field.Name, "Entries", "Steps", 1))
		if !kept && field.Name != "ReadAt" && field.Name != "WentBack" && field.Name != "Locked" && field.Name != "Unindexed" {
			t.Errorf("add %s to whole and readWhole", field.Name)
		}
	}
}

// taskOf returns the one task of a state's user.
func taskOf(t *testing.T, store taskstore.TaskStore, name string) *taskstore.Task {
	owner, err := taskstore.User(name)
	must.Succeed(t, err)
	scope := taskstore.OwnedBy(service, owner)
	tasks, err := store.List(t.Context(), scope, taskstore.Newest{}, 2)
	if len(tasks) != 1 {
		t.Fatalf("%s has %d tasks (%v)", name, len(tasks), err)
	}
	task, err := store.Get(t.Context(), scope, tasks[0].ID)
	must.Succeed(t, err)
	return task
}

func readWhole(t *testing.T, store taskstore.TaskStore, name string, moment time.Time) whole {
	task := taskOf(t, store, name)
	since := func(at time.Time) int64 { return at.UnixMilli() - moment.UnixMilli() }
	w := whole{
		ID: task.ID, Service: task.Service, Owner: task.Owner.String(), Tool: task.Tool, Key: task.Key,
		Status: string(task.Status), Message: task.Message, Node: task.Node, Outcome: string(task.Outcome),
		Hidden: task.Hidden, Rerunnable: task.Rerunnable, Promoted: task.Promoted, Parked: task.Parked,
		HandedOff: task.HandedOff, ToolError: task.ToolError, Queued: task.Queued(),
		Revision: task.Revision, CreatedAt: since(task.CreatedAt), UpdatedAt: since(task.UpdatedAt),
		ExpiresAt: since(task.ExpiresAt), Retention: task.Retention.Milliseconds(),
		Attempt: task.Attempt, Crashes: task.Crashes, Asked: task.Asked, Rounds: task.Rounds, RoundStart: task.RoundStart,
		Steps: task.Entries, Progress: task.Progress, Total: task.Total, Open: task.Open, Parts: map[string]string{},
		Reported: task.Reported, TooOld: task.TooOld, CompletedElicitations: task.CompletedElicitations, Answered: task.Answered,
		ReadableFrom: task.ReadableFrom, UnknownFields: task.UnknownFields,
		Blamed: task.Blamed, Strikes: task.Strikes, OnProbation: task.OnProbation,
	}
	if !task.RunAt.IsZero() {
		w.RunAt = since(task.RunAt)
	}
	w.Suspended, w.EndRaised, w.Output, w.Limit, w.LimitKey, w.Signals = task.Suspended, task.EndRaised, task.Output, task.Limit, task.LimitKey, task.Signals
	w.EventsRaised, w.EventsDelivered, w.EventFailures = task.EventsRaised, task.EventsDelivered, task.EventFailures
	w.Keys, w.Sealed = task.Keys, task.Sealed
	if !task.EventAt.IsZero() {
		w.EventAt = since(task.EventAt)
	}
	for _, wait := range task.Waits {
		wait.Until -= moment.UnixMilli()
		w.Waits = append(w.Waits, wait)
	}
	for _, m := range task.History {
		m.At -= moment.UnixMilli()
		w.History = append(w.History, m)
	}
	names := []string{taskstore.CallPart, taskstore.StatePart, taskstore.ReportPart}
	for n := range max(task.Asked, task.Entries) {
		names = append(names, taskstore.QuestionPart(n+1), taskstore.AnswerPart(n+1), taskstore.EntryPart(n+1), taskstore.BodyPart(n+1))
	}
	parts, err := store.Parts(t.Context(), task, names...)
	must.Succeed(t, err)
	for name, data := range parts {
		w.Parts[name] = string(data)
	}
	return w
}

// fill brings a task to each state, and saves the database while they are in it.
func fill(t *testing.T, d testdb.Database, stem string) {
	db := d.Open(t, d.Create(t))
	must.Succeed(t, migrations.Up(t.Context(), db, nil))
	store := open(t, db, "")
	url := before.serve(t, store)
	var records []record
	for _, s := range states {
		told := s.reach(user{Client: testrig.Client{URL: url, Token: s.name}, t: t})
		awaitState(t, store, s)
		records = append(records, record{State: s.name, Told: json.RawMessage(told.Raw)})
	}
	moment := time.Now()
	var lines [][]byte
	for _, r := range records {
		r.Task = readWhole(t, store, r.State, moment)
		line, err := json.Marshal(r)
		must.Succeed(t, err)
		lines = append(lines, line)
	}
	must.Succeed(t, os.MkdirAll(filepath.Dir(stem), 0o755))
	must.Succeed(t, os.WriteFile(stem+".json", slices.Concat([]byte("[\n"), bytes.Join(lines, []byte(",\n")), []byte("\n]\n")), 0o644))
	must.Succeed(t, os.WriteFile(stem+".sql", []byte(dump(t, d.Dialect, db, moment)), 0o644))
}

func awaitState(t *testing.T, store taskstore.TaskStore, s state) {
	changed := make(chan struct{}, 100)
	defer store.Notifier().Watch(taskOf(t, store, s.name), func(*taskstore.Task) { changed <- struct{}{} })()
	for !s.reached(taskOf(t, store, s.name)) {
		select {
		case <-changed:
		case <-time.After(testrig.Patience):
			t.Fatalf("never %s: %+v", s.name, taskOf(t, store, s.name))
		}
	}
}

// A history is how a database came to be at the latest version.
type history struct {
	version     int    // that filled it
	table       string // "" for the default
	autoMigrate bool   // its tables were made by AutoMigrate, and not by SQL
	route       string
}

// upgrade loads a fixture, migrates it, checks that each task reads as it did, and finishes them all.
func upgrade(t *testing.T, d testdb.Database, stem string, h history) {
	var records []record
	encoded, err := os.ReadFile(stem + ".json")
	must.Succeed(t, err)
	must.Succeed(t, json.Unmarshal(encoded, &records))
	if len(records) == 0 {
		t.Fatal("no task is recorded")
	}
	// Long enough ago for the node's lease to have ended, but not for any task to have expired.
	moment := time.Now().Add(-10 * time.Minute)
	db := d.Open(t, d.Create(t))
	load(t, db, stem+".sql", moment, h)
	routes[h.route](t, db, h.table, h.version)

	store := open(t, db, h.table)
	for _, r := range records {
		if diff := cmp.Diff(r.Task, readWhole(t, store, r.State, moment)); diff != "" {
			t.Errorf("%s (-stored +read):\n%s", r.State, diff)
		}
	}
	url := after.serve(t, store)
	for _, r := range records {
		s := states[slices.IndexFunc(states, func(s state) bool { return s.name == r.State })]
		got := s.finish(user{testrig.Client{URL: url, Token: s.name}, t, store, r.Task.ID, gjson.ParseBytes(r.Told)})
		if got != s.want {
			t.Errorf("%s: got %s, want %s", s.name, got, s.want)
		}
	}
	if left, err := store.List(t.Context(), taskstore.Everything(), taskstore.Active{}, 1); len(left) > 0 || err != nil {
		t.Errorf("left unfinished: %v, %v", left, err)
	}
}

func TestStoredTasksOutliveUpgrades(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		stem := func(version string) string { return filepath.Join("testdata", version, string(d.Dialect)) }
		if *update != "" {
			t.Run("update", func(t *testing.T) { fill(t, d, stem(*update)) })
		}
		dumps, err := filepath.Glob(stem("*") + ".sql")
		if len(dumps) == 0 {
			t.Fatalf("no database is kept for this dialect (%v)", err)
		}
		for _, file := range dumps {
			dir := filepath.Base(filepath.Dir(file))
			version, err := strconv.Atoi(strings.TrimPrefix(dir, "v"))
			must.Succeed(t, err)
			var subtests sync.WaitGroup // they mostly wait for a lease
			for route := range routes {
				for name, h := range map[string]history{
					"from SQL":                       {version, "", false, route},
					"from AutoMigrate":               {version, "", true, route},
					"from SQL, custom names":         {version, "jobs", false, route},
					"from AutoMigrate, custom names": {version, "jobs", true, route},
				} {
					subtests.Go(func() { t.Run(dir+"/"+route+"/"+name, func(t *testing.T) { upgrade(t, d, stem(dir), h) }) })
				}
			}
			subtests.Wait()
		}
	})
}
