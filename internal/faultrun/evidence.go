package main

import (
	"bytes"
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
)

// auditSchema makes Postgres itself record every version of every task, in the
// transaction that writes it.
const auditSchema = `
CREATE TABLE audit (
	serial bigserial, id text, revision bigint, status text, node text, details text,
	writer text DEFAULT current_setting('application_name'), at timestamptz DEFAULT clock_timestamp()
);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	INSERT INTO audit (id, revision, status, node, details) VALUES (NEW.id, NEW.revision, NEW.status, NEW.node, NEW.details);
	RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON mcp_tasks FOR EACH ROW EXECUTE FUNCTION audit();`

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

	tasks := map[string]*storedTask{}
	err = c.eachRow(ctx, `SELECT id, owner, status, details, outcome, p.data
		FROM mcp_tasks LEFT JOIN mcp_tasks_parts p ON p.task_id = id AND p.name = 'call'`, func(rows *sql.Rows) error {
		t := &storedTask{Answers: map[string]string{}}
		var details, outcome, call []byte
		if err := rows.Scan(&t.ID, &t.Owner, &t.Ending.Status, &details, &outcome, &call); err != nil {
			return err
		}
		t.Ending = endingOf(t.Ending.Status, gjson.ParseBytes(outcome), gjson.GetBytes(details, "message").Str)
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
	return errors.Join(err, c.readParts(ctx, tasks), c.readRevisions(ctx, tasks))
}

func (c *cluster) readParts(ctx context.Context, tasks map[string]*storedTask) error {
	return c.eachRow(ctx, `SELECT task_id, name, data FROM mcp_tasks_parts WHERE name ~ '^(answer|step)/' ORDER BY length(name), name`, func(rows *sql.Rows) error {
		var id, name, data string
		if err := rows.Scan(&id, &name, &data); err != nil || tasks[id] == nil {
			return err
		}
		number, isAnswer := strings.CutPrefix(name, "answer/")
		if !isAnswer {
			tasks[id].Steps = append(tasks[id].Steps, gjson.Get(data, "result").Str)
			return nil
		}
		n, err := strconv.Atoi(number)
		tasks[id].Answers[wire.QuestionKey(n)] = gjson.Get(data, "content.value").Str
		return err
	})
}

func (c *cluster) readRevisions(ctx context.Context, tasks map[string]*storedTask) error {
	return c.eachRow(ctx, `SELECT id, revision, status, coalesce(node, ''), writer, at, details FROM audit ORDER BY serial`, func(rows *sql.Rows) error {
		var (
			id      string
			r       revision
			details []byte
		)
		if err := rows.Scan(&id, &r.Number, &r.Status, &r.Node, &r.Writer, &r.At, &details); err != nil || tasks[id] == nil {
			return err
		}
		err := json.Unmarshal(details, &r)
		tasks[id].Revisions = append(tasks[id].Revisions, r)
		return err
	})
}

func (c *cluster) eachRow(ctx context.Context, query string, each func(*sql.Rows) error) error {
	rows, err := c.db.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func readToolLogs(dir string) (events []event, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), toolLogSuffix) {
			continue
		}
		log, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		// A kill can cut the last line short, but then what it announces never happened.
		for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
			var e event
			if err := json.Unmarshal(line, &e); err != nil {
				return nil, fmt.Errorf("%s: %w", entry.Name(), err)
			}
			events = append(events, e)
		}
	}
	return events, nil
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
