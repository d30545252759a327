package localserver_test

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// The first failover is to a synchronous replica, and the second to one that is held back.
func TestFailoversKeepWhatReachedTheReplica(t *testing.T) {
	t.Parallel()
	ctx, first := t.Context(), testenv.OwnPostgres(t)
	proxy := testenv.Proxy(t, first.Addr)
	run := func(query string) []int {
		t.Helper()
		conn, err := pgx.Connect(ctx, proxy.Reroute(first.URL))
		must.Succeed(t, err)
		defer conn.Close(ctx)
		rows, _ := conn.Query(ctx, query) // CollectRows returns its error
		values, err := pgx.CollectRows(rows, pgx.RowTo[int])
		must.Succeed(t, err)
		return values
	}

	second := testenv.PostgresReplica(t, first)
	must.Succeed(t, second.MakeSynchronous(ctx))
	run("CREATE TABLE commits AS SELECT 1 AS n")
	first.Crash()
	must.Succeed(t, second.Promote(ctx))
	proxy.PointAt(second.Addr)

	third := testenv.PostgresReplica(t, second.Server)
	run("INSERT INTO commits VALUES (2)")
	must.Succeed(t, third.HoldBack(ctx))
	run("INSERT INTO commits VALUES (3)")
	second.Crash()
	must.Succeed(t, third.Promote(ctx))
	proxy.PointAt(third.Addr)

	run("INSERT INTO commits VALUES (4)")
	if got, want := run("SELECT n FROM commits ORDER BY n"), []int{1, 2, 4}; !slices.Equal(got, want) {
		t.Errorf("got commits %v, want %v", got, want)
	}
}
