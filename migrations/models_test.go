package migrations_test

import (
	"log"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"

	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

var catalogs = map[sqldb.Dialect]string{
	sqldb.Postgres: `
		SELECT concat_ws(' ', table_schema, table_name, ordinal_position, column_name, data_type, collation_name, is_nullable, column_default)
		FROM information_schema.columns WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
		UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname <> 'pg_catalog'`,
	sqldb.MySQL: `
		SELECT concat_ws(' ', table_name, ordinal_position, column_name, column_type, is_nullable, column_default, extra)
		FROM information_schema.columns WHERE table_schema = DATABASE()
		UNION ALL SELECT concat_ws(' ', table_name, index_name, non_unique, seq_in_index, column_name, sub_part)
		FROM information_schema.statistics WHERE table_schema = DATABASE()`,
	sqldb.SQLite: `
		SELECT printf('%s %d %s %s %d %s %d', m.name, c.cid, c.name, lower(c.type), c."notnull", c.dflt_value, c.pk)
		FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'
		UNION ALL SELECT printf('%s %s %d %d %s %s', m.name, i.name, i."unique", c.seqno, c.name, c.coll)
		FROM sqlite_master m, pragma_index_list(m.name) i, pragma_index_xinfo(i.name) c
		UNION ALL SELECT name || substr(sql, instr(sql, ' WHERE ')) FROM sqlite_master WHERE sql LIKE '% WHERE %'
		UNION ALL SELECT sql FROM sqlite_master WHERE sql LIKE '%COLLATE%'`,
}

// describe lists every column and index in db.
func describe(t *testing.T, d testdb.Database, db *gorm.DB) []string {
	return slices.Sorted(slices.Values(testdb.Column[string](t, db, catalogs[d.Dialect])))
}

var changesSchema = regexp.MustCompile(`\] (ALTER|CREATE|DROP) .*`)

func TestModelsEqualTheSQL(t *testing.T) {
	testdb.Each(t, []testdb.Database{testdb.SQLite, testdb.Glebarez, testdb.Postgres, testdb.MySQL}, func(t *testing.T, d testdb.Database) {
		for _, table := range []string{"", "jobs"} {
			var logged strings.Builder
			open := func() *gorm.DB {
				return d.Open(t, d.Create(t), &gorm.Config{
					NamingStrategy: schema.NamingStrategy{TablePrefix: "app_", NoLowerCase: true},
					Logger:         logger.New(log.New(&logged, "", 0), logger.Config{LogLevel: logger.Info}),
				})
			}
			bySQL, byModels, opts := open(), open(), &migrations.Options{Table: table}
			must.Succeed(t, migrations.Up(t.Context(), bySQL, opts))
			testdb.AutoMigrate(t, byModels, table, gormstore.Models())
			want := describe(t, d, bySQL)
			if len(want) < 30 || !changesSchema.MatchString(logged.String()) {
				t.Fatalf("the test would miss a difference: it saw %q and logged %s", want, &logged)
			}
			for _, db := range []*gorm.DB{byModels, bySQL} {
				logged.Reset()
				testdb.AutoMigrate(t, db, table, gormstore.Models())
				must.Succeed(t, migrations.Up(t.Context(), db, opts))
				if changes := changesSchema.FindAllString(logged.String(), -1); changes != nil {
					t.Errorf("table %q: AutoMigrate changed a current schema: %q", table, changes)
				}
				if diff := cmp.Diff(want, describe(t, d, db)); diff != "" {
					t.Errorf("table %q (-SQL +models):\n%s", table, diff)
				}
				_, err := gormstore.New(db, &gormstore.Options{Table: table})
				must.Succeed(t, err)
			}
		}
	})
}
