package main

import (
	"database/sql"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/taskstore"
)

// seedTasks is how many of a large table's tasks go through the store.
const seedTasks = 10_000

// fillLarge adds about n tasks. It calls add for the first few, and has the database copy those,
// which is several times quicker. The copies are older, and unfinished ones have other owners.
func (s *ourStore) fillLarge(n int, add operation) error {
	time.Sleep(2 * time.Millisecond) // so that no earlier task's ID is among the seeds'
	first := taskstore.IDAt(time.Now())
	if err := repeat(min(n, seedTasks), fillers, add); err != nil {
		return err
	}
	_, pool, err := s.open(gorm.Config{})
	if err != nil {
		return err
	}
	defer pool.Close()
	for left := n/seedTasks - 1; left > 0; left-- {
		s.copies++
		newID := func(column string) string { return fmt.Sprintf(`'%05d' || substr(%s, 6)`, s.copies, column) }
		newOwner := fmt.Sprintf(`active_owner || 'x%d'`, s.copies)
		changed := map[string]string{"id": newID("id"), "active_owner": newOwner, "owner": `coalesce(` + newOwner + `, owner)`}
		for _, column := range []string{"created_at", "updated_at", "finished_at", "expires_at", "run_at", "due_at"} {
			changed[column] = fmt.Sprintf(`CASE WHEN %[1]s = 0 THEN 0 ELSE %[1]s - %d END`, column, left*seedTasks)
		}
		if err := copyRows(pool, "mcp_tasks", "id", first, changed); err != nil {
			return err
		}
		if err := copyRows(pool, "mcp_tasks_parts", "task_id", first, map[string]string{"task_id": newID("task_id")}); err != nil {
			return err
		}
	}
	if s.Dialect == onPostgres { // as it would have been by the time that so many had built up
		_, err = pool.Exec(`VACUUM ANALYZE`)
	}
	return err
}

// copyRows copies the rows whose key is at least first. changed has SQL for the columns that differ.
func copyRows(pool *sql.DB, table, key, first string, changed map[string]string) error {
	none, err := pool.Query(`SELECT * FROM ` + table + ` LIMIT 0`)
	if err != nil {
		return err
	}
	columns, err := none.Columns()
	if _ = none.Close(); err != nil {
		return err
	}
	for i, column := range columns {
		if value, ok := changed[column]; ok {
			columns[i] = value
		}
	}
	_, err = pool.Exec(fmt.Sprintf(`INSERT INTO %[1]s SELECT %[2]s FROM %[1]s WHERE %[3]s >= '%[4]s' ORDER BY %[3]s`, table, strings.Join(columns, ", "), key, first))
	return err
}
