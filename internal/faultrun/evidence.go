package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

var jobInCall = regexp.MustCompile(`"job":(\d+)`)

// gather adds the logs and the database to the clients' history. It reads the
// tables itself, so that a fault in the store cannot hide.
func (c *cluster) gather(ctx context.Context, h *history) error {
	events, err := readToolLogs(c.dir)
	if err != nil {
		return err
	}
	c.worker.mu.Lock()
	events = append(events, c.worker.events...)
	c.worker.mu.Unlock()
	for _, e := range events {
		r := h.Jobs[e.Job]
		if r == nil {
			return fmt.Errorf("a tool ran job %d, which no client sent", e.Job)
		}
		r.Events = append(r.Events, e)
	}

	keys, err := taskstore.NewKeyring(c.settings.Keys...)
	if err != nil {
		return err
	}
	tasks := map[string]*storedTask{}
	err = c.db.eachRow(ctx, `SELECT id, owner, status, details, outcome, p.data
		FROM mcp_tasks LEFT JOIN mcp_tasks_parts p ON p.task_id = id AND p.name = 'call'`, func(rows *sql.Rows) error {
		t := &storedTask{Answers: map[string]string{}}
		var details, outcome, call []byte
		if err := rows.Scan(&t.ID, &t.Owner, &t.Ending.Status, &details, &outcome, &call); err != nil {
			return err
		}
		call, callErr := t.openPart(keys, taskstore.CallPart, call)
		outcome, message, err := t.openEnding(keys, details, outcome)
		if err := errors.Join(callErr, err); err != nil {
			return err
		}
		t.Ending = endingOf(t.Ending.Status, gjson.ParseBytes(outcome), message)
		var r *record
		if match := jobInCall.FindSubmatch(call); match != nil {
			r = h.Jobs[int(gjson.ParseBytes(match[1]).Int())]
		}
		if r == nil {
			return fmt.Errorf("task %s has a call that no client sent: %q", t.ID, call)
		}
		tasks[t.ID], r.Tasks = t, append(r.Tasks, t)
		return nil
	})
	var leasesErr, partsErr error
	h.Orphans, partsErr = c.db.readParts(ctx, keys, tasks)
	h.Leases, leasesErr = c.db.readLeases(ctx)
	return errors.Join(err, leasesErr, partsErr, c.db.readRevisions(ctx, tasks))
}

// readParts adds to each task its parts other than the call, and names those that have no task.
func (d *database) readParts(ctx context.Context, keys *taskstore.Keyring, tasks map[string]*storedTask) (orphans []string, err error) {
	err = d.eachRow(ctx, `SELECT task_id, name, data FROM mcp_tasks_parts ORDER BY length(name), name`, func(rows *sql.Rows) error {
		var id, name string
		var data []byte
		switch err := rows.Scan(&id, &name, &data); {
		case err == nil && tasks[id] == nil:
			orphans = append(orphans, id+" "+name)
			return nil
		case err != nil || name == taskstore.CallPart:
			return err
		}
		data, err := tasks[id].openPart(keys, name, data)
		tasks[id].addPart(name, gjson.ParseBytes(data))
		return err
	})
	return orphans, err
}

func (t *storedTask) addPart(name string, data gjson.Result) {
	kind, suffix, _ := strings.Cut(name, "/")
	number, _ := strconv.Atoi(suffix) // a signal has none
	switch kind {
	case "answer":
		t.Answers[wire.QuestionKey(number)] = data.Get("content.value").Str
	case "step":
		if name := data.Get("name").Str; name != "" && data.Get("failed").Bool() {
			t.FailedTries++
		} else if name != "" {
			t.Steps = append(t.Steps, storedStep{name, number, data.Get("result").Str})
		}
	case "signal":
		t.Signal = data.Str
	case "output":
		for _, line := range data.Get("#.lines|@flatten").Array() {
			t.Output = append(t.Output, line.Str)
		}
	}
}

// saveEvidence writes the faults, and all that is known of each job in violation.
func saveEvidence(dir string, h *history, violations []violation) error {
	kept := *h
	kept.Jobs = map[int]*record{}
	for _, v := range violations {
		if r := h.Jobs[v.Job]; r != nil {
			kept.Jobs[v.Job] = r
		}
	}
	data, err := json.MarshalIndent(kept, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "evidence.json"), data, 0o600)
}
