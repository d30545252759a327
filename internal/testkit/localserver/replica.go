package localserver

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// A Replica is a PostgreSQL server that streams its primary's commits. It serves
// reads, and takes writes once it is promoted.
type Replica struct {
	*Server
	primary *Server
	stream  *Proxy // carries the commits
}

// PostgresReplica starts a copy of a server that [Postgres] started, or of a promoted
// replica. The primary's commits do not wait for it until [Replica.MakeSynchronous].
// It does not inherit the primary's settings: give again any that it needs.
func PostgresReplica(ctx context.Context, primary *Server, settings ...string) (*Replica, error) {
	stream, err := NewProxy(primary.Addr)
	if err != nil {
		return nil, err
	}
	programs := filepath.Dir(primary.recipe.program)
	r := postgresRecipe(programs, settings)
	r.prepare = func(dir *workDir) error {
		err := dir.run(filepath.Join(programs, "pg_basebackup"), "--pgdata=data", "--dbname="+primary.URL, "--checkpoint=fast", "--no-sync")
		if err != nil {
			return err
		}
		// This overwrites the copy of the primary's file, which may ask for a synchronous replica.
		follow := fmt.Sprintf("primary_conninfo = '%s'\nwal_retrieve_retry_interval = 100ms\n", stream.Reroute(primary.URL))
		if err := dir.write("data/postgresql.auto.conf", follow); err != nil {
			return err
		}
		return dir.write("data/standby.signal", "")
	}
	server, err := start(ctx, r)
	if err != nil {
		stream.Stop()
		return nil, err
	}
	return &Replica{server, primary, stream}, nil
}

// MakeSynchronous has each commit on the primary wait until the replica has it on disk.
func (r *Replica) MakeSynchronous(ctx context.Context) error {
	for _, statement := range []string{`ALTER SYSTEM SET synchronous_standby_names = '*'`, `SELECT pg_reload_conf()`} {
		if _, err := r.primary.ask(ctx, statement); err != nil {
			return err
		}
	}
	return r.primary.await(ctx, `SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'`)
}

// CatchUp returns once the replica shows all that the primary has committed so far. It
// undoes [Replica.HoldBack].
func (r *Replica) CatchUp(ctx context.Context) error {
	r.stream.Restore()
	position, err := r.primary.ask(ctx, `SELECT pg_current_wal_flush_lsn()`)
	if err != nil {
		return err
	}
	return r.await(ctx, `SELECT pg_last_wal_replay_lsn() >= '`+position+`'`)
}

// HoldBack lets the replica catch up, and then keeps every later commit from it.
func (r *Replica) HoldBack(ctx context.Context) error {
	if err := r.CatchUp(ctx); err != nil {
		return err
	}
	r.stream.Cut()
	return nil
}

// Promote makes the replica a primary, with the commits that have reached it. It leaves
// the old primary as it is: crash that first, and then use [Proxy.PointAt].
func (r *Replica) Promote(ctx context.Context) error {
	r.stream.Cut()
	if _, err := r.ask(ctx, `SELECT pg_promote(wait => false)`); err != nil {
		return err
	}
	return r.await(ctx, `SELECT NOT pg_is_in_recovery()`)
}

// Stop ends the replica and deletes its data. It may be called more than once.
func (r *Replica) Stop() {
	r.Server.Stop()
	r.stream.Stop()
}

// ask runs a statement on a PostgreSQL server, and returns its first value, if it has one.
func (s *Server) ask(ctx context.Context, statement string) (string, error) {
	conn, err := pgconn.Connect(ctx, s.URL)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	result := conn.ExecParams(ctx, statement, nil, nil, nil, nil).Read()
	if result.Err != nil {
		return "", fmt.Errorf("%s: %w", statement, result.Err)
	}
	if len(result.Rows) == 0 {
		return "", nil
	}
	return string(result.Rows[0][0]), nil
}

// await returns once a query on a PostgreSQL server gives true.
func (s *Server) await(ctx context.Context, query string) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if answer, err := s.ask(ctx, query); err != nil || answer == "t" {
			return err
		}
		if !chans.Sleep(ctx, 20*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", query, ctx.Err())
		}
	}
}
