package migrations

import (
	"embed"
	"fmt"
	"strings"
	"text/template"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

//go:embed sql
var files embed.FS

// A Script is the SQL of one schema version. Each script also updates the table
// of versions, so it is complete whatever tool runs it.
type Script struct {
	Version int
	Up      string
	Down    string
}

// Scripts returns every version's SQL, oldest first, for a host that migrates
// with its own tool. dialect is a GORM dialect name: "postgres", "mysql" or
// "sqlite".
func Scripts(dialect string, opts *Options) ([]Script, error) {
	o := opts.orDefault()
	layout, err := sqldb.NewLayout(dialect, o.Schema, o.Table)
	if err != nil {
		return nil, wrap(err)
	}
	scripts := make([]Script, sqldb.SchemaVersion)
	for i := range scripts {
		scripts[i] = Script{Version: i + 1, Up: render(layout, i+1, "up"), Down: render(layout, i+1, "down")}
	}
	if layout.Schema != "" {
		scripts[0].Up = createSchema(layout) + ";\n\n" + scripts[0].Up
	}
	return scripts, nil
}

// createSchema returns SQL that creates the schema if it is missing. It does not use CREATE SCHEMA
// IF NOT EXISTS, which needs the right to create schemas even when the schema exists. It is one
// line, since some migration tools take a semicolon at the end of a line to end the statement.
func createSchema(l sqldb.Layout) string {
	return "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '" + l.Schema + "') THEN CREATE SCHEMA " + l.Quote(l.Schema) + "; END IF; END $$"
}

func render(l sqldb.Layout, version int, direction string) string {
	var script strings.Builder
	t := template.Must(template.ParseFS(files, fmt.Sprintf("sql/%s/%d.%s.sql", l.Dialect, version, direction)))
	if err := t.Execute(&script, l); err != nil {
		panic(err) // the templates are embedded, and tested
	}
	return script.String()
}
