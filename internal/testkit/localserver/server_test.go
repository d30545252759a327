package localserver_test

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestPostgresKeepsCommitsThroughACrash(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.OwnPostgres(t)
	conn, err := pgx.Connect(ctx, server.URL)
	must.Succeed(t, err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "CREATE TABLE logged AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1")
	must.Succeed(t, err)

	server.Crash()
	if listening(server.Addr) {
		t.Error("still listening after Crash")
	}
	must.Succeed(t, server.Restart(ctx))
	conn, err = pgx.Connect(ctx, server.URL)
	must.Succeed(t, err)
	defer conn.Close(ctx)
	var logged, unlogged int
	var fsync, dir string
	must.Succeed(t, conn.QueryRow(ctx, `SELECT (SELECT count(*) FROM logged), (SELECT count(*) FROM unlogged),
		current_setting('fsync'), current_setting('data_directory')`).Scan(&logged, &unlogged, &fsync, &dir))
	// Only crash recovery empties an unlogged table.
	if logged != 1 || unlogged != 0 || fsync != "on" {
		t.Errorf("got %d logged rows, %d unlogged and fsync %s; want 1, 0 and on", logged, unlogged, fsync)
	}

	server.Stop()
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the data after Stop: %v", err)
	}
	if server.Restart(ctx) == nil {
		t.Error("restarted after Stop")
	}
}

func TestTakenPortIsRetried(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer taken.Close()
	offer := func() { localserver.OfferPortOnce(t, taken.Addr().(*net.TCPAddr).Port) }

	offer()
	postgres := testenv.OwnPostgres(t)
	offer()
	pooler := testenv.PgBouncer(t, postgres.URL)
	offer()
	redis := testenv.OwnRedis(t)
	offer()
	mariadb := testenv.OwnMariaDB(t)
	for _, server := range []*localserver.Server{postgres, pooler, redis, mariadb} {
		if server.Addr == taken.Addr().String() || !listening(server.Addr) {
			t.Errorf("%s is not on a port of its own", server.URL)
		}
	}
}

func TestFailedStartShowsTheOutput(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "redis-server", "install Redis")
	if _, err := localserver.Redis(t.Context(), "no-such-setting 1"); err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Errorf("got %v, want Redis's complaint", err)
	}
}
