package sameoutcome

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// TestOnDatabases gives each kind of client a program of its own on each database: on a
// busy node and, if it can move, with a shutdown. Half of the cases are encrypted.
func TestOnDatabases(t *testing.T) {
	seed := *firstSeed
	for _, dialect := range testdb.Dialects {
		for _, kind := range clientKinds {
			if kind.fallback && kind.hasSession() {
				continue // in real time its wait can end just as a question is sent, which is then sent again
			}
			seed++
			for _, p := range realTimePaths(kind, seed) {
				t.Run(fmt.Sprint(dialect.Name, "/seed=", seed, "/", p), checkOn(dialect, p, seed))
			}
		}
	}
}

func realTimePaths(kind clientKind, seed uint64) []path {
	paths := []path{{
		client: kind, queued: true, elsewhere: kind.tasks || !kind.hasSession(), restore: kind.host,
		limited: seed%3 == 0, events: true, encrypted: seed%2 == 0,
	}}
	shutdowns := slices.DeleteFunc(pathsFor(generate(seed), seed), func(p path) bool {
		// A pause or an ignored question may be over before a move in real time.
		brief := p.moveAt.place == inPause || strings.Contains(p.moveAt.label, ignoredWord)
		return p.client.name != kind.name || !p.moves() || p.crash || brief
	})
	if len(shutdowns) > 0 {
		p := shutdowns[len(shutdowns)/2]
		p.encrypted = seed%2 == 1
		paths = append(paths, p)
	}
	return paths
}

func checkOn(dialect testdb.Database, p path, seed uint64) func(*testing.T) {
	return func(t *testing.T) {
		t.Parallel()
		dsn := dialect.Create(t)
		db := dialect.Open(t, dsn)
		must.Succeed(t, migrations.Up(t.Context(), db, nil))
		opts := &gormstore.Options{PollInterval: realPace.poll}
		if p.encrypted {
			opts.Keys = [][]byte{bytes.Repeat([]byte{7}, taskstore.KeySize)}
		}

		openStore := func() *gormstore.Store {
			store, err := gormstore.New(dialect.Open(t, dsn), opts)
			must.Succeed(t, err)
			return store
		}

		program := generate(seed)
		got := runOnCluster(t, program, p, realPace, database{
			openStore: func() taskstore.TaskStore { return openStore() },
			transact: func(do func(taskstore.Transaction) error) error {
				store := openStore()
				return db.Transaction(func(tx *gorm.DB) error { return do(store.In(tx)) })
			},
			inspect: func(hasTask bool) {
				// In the cases without encryption the words must be found, which shows that the search works.
				if readable := readableIn(t, db); p.encrypted && len(readable) > 0 || !p.encrypted && hasTask && len(readable) == 0 {
					t.Errorf("readable in the database: %q", readable)
				}
			},
		})
		want, _ := expect(program, p.moveAt)
		compare(t, program, seed, withoutIgnored(got), withoutIgnored(want))
		if left := testdb.Column[string](t, db, "SELECT name FROM mcp_tasks_parts WHERE task_id NOT IN (SELECT id FROM mcp_tasks)"); len(left) > 0 {
			t.Errorf("the deleted task has left the parts %q", left)
		}
	}
}

// readableIn returns what the database shows of the words that the call's user and tool wrote.
func readableIn(t *testing.T, db *gorm.DB) []string {
	stored := strings.Join(slices.Concat(
		testdb.Column[string](t, db, "SELECT data FROM mcp_tasks_parts"),
		testdb.Column[string](t, db, "SELECT details FROM mcp_tasks"),
		testdb.Column[string](t, db, "SELECT outcome FROM mcp_tasks WHERE outcome IS NOT NULL"),
	), "\n")
	words := []string{"plain words", "secret of", "done(execution", "signal for", "go on?", parkedWord + " p", `"answer"`, `"content"`}
	return slices.DeleteFunc(words, func(word string) bool { return !strings.Contains(stored, word) })
}

// withoutIgnored leaves out the questions that, in real time, can time out unseen.
func withoutIgnored(o outcome) outcome {
	o.Effects = slices.DeleteFunc(o.Effects, func(effect string) bool { return strings.Contains(effect, ignoredWord) })
	return o
}
