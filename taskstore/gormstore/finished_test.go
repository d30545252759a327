package gormstore_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
)

// The contract's check has too few tasks to leave the path for small scopes, and none that
// version 1 finished.
func TestFinishedOfLargeScopesAndOfVersion1(t *testing.T) {
	testdb.Each(t, testdb.Dialects, func(t *testing.T, d testdb.Database) {
		store, db := fresh(t, d)
		now := time.Now()
		var rows []map[string]any
		var tasks []*taskstore.Task
		for i := range 1200 {
			task := &taskstore.Task{
				ID: taskstore.NewID(), Service: service, Owner: taskstore.Local(), Tool: fmt.Sprint("tool", i%2), Revision: 2,
				Status: []taskstore.Status{taskstore.Completed, taskstore.Failed, taskstore.Completed, taskstore.Cancelled, taskstore.Completed}[i%5], ToolError: i%5 == 2,
				UpdatedAt: now.Add(-time.Duration(i*37%300) * time.Second), ExpiresAt: now.Add(time.Hour), Unindexed: i%3 == 0,
			}
			if i%7 == 0 {
				task.Owner = taskstore.Anonymous()
			}
			if i%11 == 0 {
				task.Service = "other"
			}
			h := taskstore.EncodeHeader(task)
			row := map[string]any{
				"id": h.ID, "service": h.Service, "owner": h.Owner, "tool": h.Tool, "status": h.Status, "revision": 2, "run_at": 0,
				"created_at": 1, "updated_at": h.UpdatedAt, "expires_at": h.ExpiresAt, "details": h.Details, "finished_at": nil, "ending": nil,
			}
			if !task.Unindexed {
				row["finished_at"], row["ending"] = h.UpdatedAt, string(task.Ending())
			}
			rows, tasks = append(rows, row), append(tasks, task)
		}
		must.Succeed(t, db.Table("mcp_tasks").Create(rows).Error)
		create(t, store)
		// More rows than are tried by the primary key, among the others, and past their retention.
		testdb.Exec(t, db, `INSERT INTO mcp_tasks (id, service, owner, tool, status, revision, run_at, created_at, updated_at, expires_at, details)
			SELECT concat('`+tasks[700].ID[:16]+`', substr(a.id, 27), substr(b.id, 27)), 'gone', 'user:gone', 'tool0', 'failed', 2, 0, 1, 1, 1, a.details
			FROM (SELECT id, details FROM mcp_tasks LIMIT 100) a, (SELECT id FROM mcp_tasks LIMIT 101) b`)
		middle := tasks[900].ID

		for _, scope := range []taskstore.Scope{taskstore.Everything(), all, mine, taskstore.AnyService(taskstore.Anonymous())} {
			for _, q := range []taskstore.Finished{
				{}, {Tool: "tool1"},
				{Endings: []taskstore.Ending{taskstore.EndedWell, taskstore.EndedCancelled}},
				{Endings: []taskstore.Ending{taskstore.EndedToolError, taskstore.EndedFailed}, Tool: "tool0"},
				{Since: now.Add(-200 * time.Second), Until: now.Add(-100 * time.Second), IDs: taskstore.IDRange{Before: middle}},
				{ByID: true, IDs: taskstore.IDRange{Before: middle}},
				{ByID: true, Endings: []taskstore.Ending{taskstore.EndedToolError, taskstore.EndedFailed}, Tool: "tool0", Until: now.Add(-100 * time.Second)},
			} {
				slices.SortFunc(tasks, q.Compare)
				var want, got []taskstore.Position
				for _, task := range tasks {
					if scope.Contains(task) && q.Selects(task) {
						want = append(want, task.Position())
					}
				}
				for range len(tasks) {
					page, err := store.List(t.Context(), scope, q, 150)
					must.Succeed(t, err)
					if len(page) == 0 {
						break
					}
					for _, task := range page {
						got, q = append(got, task.Position()), q.After(task)
					}
				}
				if !slices.Equal(got, want) {
					t.Errorf("%+v in %+v (-want +got):\n%s", q, scope, cmp.Diff(want, got))
				}
			}
		}
	})
}
