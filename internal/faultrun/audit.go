package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
	"time"
)

// The database itself records every version of every task and lease, with who wrote it and
// when, in the transaction that writes it.

// audited lists the tables, and the columns of each that are recorded.
var audited = map[string][]string{
	"mcp_tasks":       {"id", "revision", "status", "node", "run_at", "updated_at", "details", "outcome"},
	"mcp_tasks_nodes": {"id", "expires_at"},
}

// auditSQL is each database's SQL for the type of a serial column, for the name of the process
// that is writing, and for the time.
var auditSQL = map[databaseKind]struct{ serial, writer, microseconds string }{
	onPostgres: {`bigserial`, `current_setting('application_name')`, `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint`},
	onMariaDB:  {`bigint AUTO_INCREMENT PRIMARY KEY`, `SUBSTRING_INDEX(USER(), '@', 1)`, `UNIX_TIMESTAMP(SYSDATE(6)) * 1000000`},
	onSQLite:   {`integer PRIMARY KEY`, `writer()`, `microseconds()`},
}

func (d *database) startAudit(ctx context.Context) error {
	var statements []string
	for table, columns := range audited {
		dialect, audit, list := auditSQL[d.kind], "audit_"+table, strings.Join(columns, ", ")
		own := `serial ` + dialect.serial + `, writer text, written_at bigint`
		for _, column := range columns {
			own += `, ` + column + ` ` + d.typeOf(column)
		}
		insert := fmt.Sprintf(`INSERT INTO %s (writer, written_at, %s) VALUES (%s, %s, NEW.%s);`,
			audit, list, dialect.writer, dialect.microseconds, strings.Join(columns, ", NEW."))
		statements = append(statements, `CREATE TABLE `+audit+` (`+own+`)`)

		action := `BEGIN ` + insert + ` END`
		if d.kind == onPostgres {
			statements = append(statements, `CREATE FUNCTION `+audit+`() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN `+insert+` RETURN NULL; END $$`)
			action = `EXECUTE FUNCTION ` + audit + `()`
		}
		for _, write := range []string{"insert", "update"} {
			statements = append(statements, fmt.Sprintf(`CREATE TRIGGER %s_%s AFTER %[2]s ON %s FOR EACH ROW %s`, audit, write, table, action))
		}
	}
	for _, statement := range statements {
		if _, err := d.own.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func (d *database) typeOf(column string) string {
	switch {
	case column == "revision" || strings.HasSuffix(column, "_at"):
		return "bigint"
	case column == "outcome" && d.kind == onPostgres:
		return "bytea"
	case column == "outcome":
		return "blob"
	}
	return "text"
}

// deliveryFields are the details that change as events are delivered.
var deliveryFields = regexp.MustCompile(`,"(eventsDelivered|eventAt|eventFailures)":\d+`)

func (d *database) readRevisions(ctx context.Context, tasks map[string]*storedTask) error {
	const query = `SELECT writer, written_at, id, revision, status, coalesce(node, ''), run_at, updated_at, details, outcome FROM audit_mcp_tasks ORDER BY serial`
	return d.eachRow(ctx, query, func(rows *sql.Rows) error {
		var (
			r                    revision
			id                   string
			at, runAt, updatedAt int64
			details, outcome     []byte
		)
		if err := rows.Scan(&r.Writer, &at, &id, &r.Number, &r.Status, &r.Node, &runAt, &updatedAt, &details, &outcome); err != nil || tasks[id] == nil {
			return err
		}
		r.At, r.Reserved = time.UnixMicro(at), r.Node != "" && runAt != 0
		r.Content = crc32.ChecksumIEEE(fmt.Appendf(nil, "%s %s %d %d %s %s", r.Status, r.Node, runAt, updatedAt, deliveryFields.ReplaceAll(details, nil), outcome))
		r.PlainText = bytes.Contains(details, []byte(`"message":`)) || bytes.Contains(details, []byte(`"answered":`))
		err := json.Unmarshal(details, &r)
		tasks[id].Revisions = append(tasks[id].Revisions, r)
		return err
	})
}

func (d *database) readLeases(ctx context.Context) (map[string][]renewal, error) {
	leases := map[string][]renewal{}
	return leases, d.eachRow(ctx, `SELECT writer, written_at, id, expires_at FROM audit_mcp_tasks_nodes ORDER BY serial`, func(rows *sql.Rows) error {
		var writer, node string
		var at, until int64
		err := rows.Scan(&writer, &at, &node, &until)
		leases[node] = append(leases[node], renewal{writer, time.UnixMicro(at), time.UnixMilli(until)})
		return err
	})
}
