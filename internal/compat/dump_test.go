package compat_test

import (
	"cmp"
	"database/sql"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/migrations"
)

// momentWord stands for the time of a dump. A dump gives every time relative to it, as in
// MOMENT+500, so that its tasks have not expired whenever it is loaded.
const momentWord = "MOMENT"

// dump returns SQL that makes db again with none of this module's code.
func dump(t *testing.T, dialect sqldb.Dialect, db *gorm.DB, moment time.Time) string {
	var out strings.Builder
	scripts, err := migrations.Scripts(string(dialect), nil)
	must.Succeed(t, err)
	for _, script := range scripts {
		out.WriteString(script.Up + "\n")
	}
	if dialect == sqldb.MySQL {
		out.WriteString("SET sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES';\n")
	}
	for _, table := range []string{"mcp_tasks", "mcp_tasks_parts", "mcp_tasks_nodes"} {
		rows, err := db.Raw(`SELECT * FROM ` + table + ` ORDER BY 1, 2`).Rows()
		must.Succeed(t, err)
		columns, err := rows.Columns()
		must.Succeed(t, err)
		var tuples []string
		for rows.Next() {
			values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
			for i := range values {
				targets[i] = &values[i]
			}
			must.Succeed(t, rows.Scan(targets...))
			literals := make([]string, len(columns))
			for i, value := range values {
				literals[i] = literal(dialect, columns[i], value, moment)
			}
			tuples = append(tuples, "("+strings.Join(literals, ", ")+")")
		}
		must.Succeed(t, rows.Err())
		fmt.Fprintf(&out, "\nINSERT INTO %s (%s) VALUES\n%s;\n", table, strings.Join(columns, ", "), strings.Join(tuples, ",\n"))
	}
	return out.String()
}

var asBytes = map[sqldb.Dialect]string{sqldb.SQLite: "CAST(%s AS BLOB)", sqldb.Postgres: "convert_to(%s, 'UTF8')", sqldb.MySQL: "%s"}

func literal(dialect sqldb.Dialect, column string, value sql.NullString, moment time.Time) string {
	number, notNumber := strconv.ParseInt(value.String, 10, 64)
	quoted := "'" + strings.ReplaceAll(value.String, "'", "''") + "'"
	switch {
	case !value.Valid:
		return "NULL"
	case slices.Contains([]string{"outcome", "data"}, column):
		return fmt.Sprintf(asBytes[dialect], quoted)
	case notNumber != nil:
		return quoted
	case strings.HasSuffix(column, "_at") && number != 0:
		return fmt.Sprintf("%s%+d", momentWord, number-moment.UnixMilli())
	default:
		return value.String
	}
}

// isData matches the statements that load a dump's rows. The INSERTs of the migrations' scripts
// do not match, since they quote their tables' names.
var isData = regexp.MustCompile(`^\s*(SET|INSERT INTO) \w`)

// load runs a dump as though it had been taken at the given moment.
func load(t *testing.T, db *gorm.DB, file string, moment time.Time, h history) {
	if h.autoMigrate {
		autoMigrateTo(t, db, h.table, h.version)
	}
	script, err := os.ReadFile(file)
	must.Succeed(t, err)
	pool, err := db.DB()
	must.Succeed(t, err)
	conn, err := pool.Conn(t.Context())
	must.Succeed(t, err)
	defer sqldb.Discard(conn) // the dump may change its settings
	dated := strings.NewReplacer(momentWord, strconv.FormatInt(moment.UnixMilli(), 10), "\r\n", "\n",
		sqldb.DefaultTable, cmp.Or(h.table, sqldb.DefaultTable)).Replace(string(script))
	for statement := range strings.SplitSeq(strings.TrimSpace(dated), ";\n") {
		if h.autoMigrate && !isData.MatchString(statement) {
			continue
		}
		if _, err := conn.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%.200s: %v", statement, err)
		}
	}
}
