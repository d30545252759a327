package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mcptasks/mcptasks/internal/dburl/mysqlurl"
	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
)

const (
	postgresVariable = "MCPTASKS_TEST_POSTGRES"
	mysqlVariable    = "MCPTASKS_TEST_MYSQL"
	redisVariable    = "MCPTASKS_TEST_REDIS"
)

var (
	sharedPostgres = sharedServer(postgresVariable, localserver.Postgres)
	sharedMySQL    = sharedServer(mysqlVariable, localserver.MariaDB)
	sharedRedis    = sharedServer(redisVariable, localserver.Redis)
)

// sharedServer returns a function that gives the URL in the environment
// variable, or else that of a server which it starts on first use.
func sharedServer(variable string, start func(context.Context, ...string) (*localserver.Server, error)) func(testing.TB) string {
	startOnce := sync.OnceValues(func() (*localserver.Server, error) {
		server, err := start(context.Background())
		if err == nil {
			atExit(server.Stop)
		}
		return server, err
	})
	return func(t testing.TB) string {
		t.Helper()
		requireMain(t)
		if serverURL := os.Getenv(variable); serverURL != "" {
			return serverURL
		}
		server, err := startOnce()
		check(t, err)
		return server.URL
	}
}

// Postgres returns the URL of a new, empty database. It is on the server whose
// URL is in MCPTASKS_TEST_POSTGRES, or else on one that the test binary shares.
func Postgres(t testing.TB) string {
	t.Helper()
	serverURL := sharedPostgres(t)
	database, err := url.Parse(serverURL)
	if err != nil || !strings.HasPrefix(database.Scheme, "postgres") {
		t.Fatalf("%s must be a URL like postgres://user@host:port/database", postgresVariable)
	}
	name := newDatabaseName()
	check(t, execute(serverURL, "CREATE DATABASE "+name+" TEMPLATE template0"))
	// A drop forces a checkpoint, which a throwaway server can do without.
	if os.Getenv(postgresVariable) != "" {
		t.Cleanup(func() { check(t, execute(serverURL, "DROP DATABASE "+name+" WITH (FORCE)")) })
	}
	database.Path = "/" + name
	return database.String()
}

func newDatabaseName() string { return "mcptasks_test_" + strings.ToLower(rand.Text()) }

// MySQL returns the mysql:// URL of a new, empty database. It is on the server
// whose URL is in MCPTASKS_TEST_MYSQL, or else on a MariaDB that the test binary
// shares.
func MySQL(t testing.TB) string {
	t.Helper()
	serverURL := sharedMySQL(t)
	server, err := mysqlurl.Open(serverURL)
	if err != nil {
		t.Fatalf("%s: %v", mysqlVariable, err)
	}
	server.SetMaxIdleConns(0)
	name := newDatabaseName()
	t.Cleanup(func() { _ = server.Close() })
	_, err = server.Exec("CREATE DATABASE " + name)
	check(t, err)
	if os.Getenv(mysqlVariable) != "" {
		t.Cleanup(func() {
			_, err := server.Exec("DROP DATABASE " + name)
			check(t, err)
		})
	}
	database, _ := url.Parse(serverURL) // Open has parsed it
	database.Path = "/" + name
	return database.String()
}

func execute(serverURL, statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, serverURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if err := conn.Exec(ctx, statement).Close(); err != nil {
		return fmt.Errorf("%s: %w", statement, err)
	}
	return nil
}

// Redis returns the URL in MCPTASKS_TEST_REDIS, or else that of a server that
// the test binary shares. Tests keep apart by their key and channel names.
func Redis(t testing.TB) string {
	t.Helper()
	return sharedRedis(t)
}

// OwnPostgres starts a server that only this test uses, and so may crash.
func OwnPostgres(t testing.TB, settings ...string) *localserver.Server {
	t.Helper()
	return OwnServer(t, localserver.Postgres, settings...)
}

// PostgresReplica starts a streaming replica of primary for this test.
func PostgresReplica(t testing.TB, primary *localserver.Server, settings ...string) *localserver.Replica {
	t.Helper()
	replica, err := localserver.PostgresReplica(t.Context(), primary, settings...)
	return own(t, replica, err)
}

// OwnMariaDB starts a server that only this test uses, and so may crash.
func OwnMariaDB(t testing.TB, settings ...string) *localserver.Server {
	t.Helper()
	return OwnServer(t, localserver.MariaDB, settings...)
}

// OwnRedis starts a server that only this test uses, and so may crash.
func OwnRedis(t testing.TB, settings ...string) *localserver.Server {
	t.Helper()
	return OwnServer(t, localserver.Redis, settings...)
}

// RedisSentinel starts a Sentinel for this test.
func RedisSentinel(t testing.TB, settings ...string) *localserver.Server {
	t.Helper()
	return OwnServer(t, localserver.RedisSentinel, settings...)
}

// PgBouncer starts a transaction-mode pooler for this test in front of the
// database at postgresURL.
func PgBouncer(t testing.TB, postgresURL string) *localserver.Server {
	t.Helper()
	server, err := localserver.PgBouncer(t.Context(), postgresURL)
	return own(t, server, err)
}

// Proxy starts a fault proxy for this test in front of addr, which is a host
// and port or a server's URL.
func Proxy(t testing.TB, addr string) *localserver.Proxy {
	t.Helper()
	if u, err := url.Parse(addr); err == nil && u.Host != "" {
		addr = u.Host
	}
	proxy, err := localserver.NewProxy(addr)
	return own(t, proxy, err)
}

// Disk mounts a file system of so many bytes for this test. It skips the test if the process
// may not mount one.
func Disk(t testing.TB, size int64) *localserver.Disk {
	t.Helper()
	disk, err := localserver.NewDisk(size)
	if errors.Is(err, localserver.ErrCannotMount) {
		t.Skip(err)
	}
	return own(t, disk, err)
}

// OwnServer starts a server that only this test uses, such as one on a [Disk].
func OwnServer(t testing.TB, start func(context.Context, ...string) (*localserver.Server, error), settings ...string) *localserver.Server {
	t.Helper()
	server, err := start(t.Context(), settings...)
	return own(t, server, err)
}

// own ends the test if the server did not start, and otherwise stops it when the test ends.
func own[S interface{ Stop() }](t testing.TB, server S, err error) S {
	t.Helper()
	check(t, err)
	t.Cleanup(server.Stop)
	return server
}
