// Package gormstore keeps tasks in SQLite, Postgres, MySQL or MariaDB, through the
// host's *gorm.DB.
//
// The store borrows connections from the host's primary pool, and never migrates,
// closes or resizes it. It borrows a bounded number, however many callers it has.
// On Postgres it keeps up to three while it is busy. It needs no closing itself.
//
// Writes are committed in groups: those that arrive while a commit is under way
// share a later one, and each caller is answered once its own is durable. A lone
// write waits for nothing. Reads are grouped likewise, and a read of a task that this
// store is updating waits briefly for that commit.
package gormstore

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/fair"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/taskstore"
)

// Options configures a [Store].
type Options struct {
	// Table and Schema are those given to package migrations.
	Table  string
	Schema string

	// Bus tells other processes of changes at once. With none, they notice at
	// their next poll.
	Bus signalbus.Bus

	// PollInterval is how often a process that waits for tasks looks at the
	// database, in one query for every 10,000 if none has changed. Default 1 s.
	PollInterval time.Duration

	// Keys, of 32 random bytes each, encrypt what users and tools wrote. The first seals what is
	// written, and all of them open. Every process that uses the tasks needs them: without its
	// key a task can be listed, cancelled and deleted, and all else gets [taskstore.ErrNoKey].
	Keys [][]byte

	// Logger is told of signals that could not be sent, of rows that cannot be read, and
	// of a MySQL server that does not commit durably. Default [slog.Default].
	Logger *slog.Logger

	// MeterProvider measures batches and signals. Default: the global one.
	MeterProvider metric.MeterProvider
}

// A Store is a [taskstore.TaskStore] in a SQL database.
type Store struct {
	db        *sqldb.DB
	engine    engine
	keys      *taskstore.Keyring // nil with none
	skips     *skipLog
	notifier  *taskstore.Notifier
	writes    batcher[*writeOp]
	updates   batcher[*writeOp] // used only under load; see [Store.batcherFor]
	updating  updatesInFlight
	writers   atomic.Int32 // how many calls are waiting for a write
	cache     headerCache
	clock     clockEstimate
	reads     batcher[*readOp]
	moreReads batcher[*readOp]            // used only under load; see [Store.readerFor]
	readers   atomic.Int32                // how many calls are waiting to read a task
	loads     *fair.Pool[taskstore.Owner] // of large payloads
	queries   *fair.Pool[taskstore.Scope] // lists, counts and deletes
}

var _ taskstore.TaskStore = (*Store)(nil)

// queryTimeout bounds work done for several callers, so that one dead connection
// cannot hold them all for ever.
const queryTimeout = 15 * time.Second

// New returns a store on db, having checked its schema. It switches a SQLite
// file to write-ahead logging.
func New(db *gorm.DB, opts *Options) (*Store, error) {
	if opts == nil {
		opts = new(Options)
	}
	pool, err := sqldb.From(db, opts.Schema, opts.Table)
	if err != nil {
		return nil, wrap(err)
	}
	keys, err := taskstore.NewKeyring(opts.Keys...)
	if err != nil {
		return nil, wrap(err)
	}
	s := &Store{db: pool, keys: keys, skips: newSkipLog(opts), loads: newTurns[taskstore.Owner](), queries: newTurns[taskstore.Scope]()}
	s.writes = batcher[*writeOp]{run: measured(opts.MeterProvider, "write", s.commitBatch)}
	s.updating = updatesInFlight{maxWait: maxJoinWait, byID: map[string]*writeOp{}}
	s.cache.byID = map[string]*taskstore.Task{}
	s.updates = batcher[*writeOp]{run: s.writes.run}
	s.reads = batcher[*readOp]{run: measured(opts.MeterProvider, "read", s.readBatch)}
	s.moreReads = batcher[*readOp]{run: s.reads.run}
	s.notifier = taskstore.NewNotifier(s.changes,
		&taskstore.NotifierOptions{Bus: opts.Bus, PollInterval: opts.PollInterval, Logger: opts.Logger, MeterProvider: opts.MeterProvider})

	ctx, cancel := context.WithTimeout(context.Background(), 2*queryTimeout)
	defer cancel()
	if err := pool.PrepareFile(ctx); err != nil {
		return nil, wrap(err)
	}
	if err := pool.WhileBusy(ctx, func() error { return s.checkSchema(ctx) }); err != nil {
		return nil, wrap(err)
	}
	if s.engine, err = newEngine(ctx, pool, cmp.Or(opts.Logger, slog.Default())); err != nil {
		return nil, wrap(err)
	}
	return s, nil
}

// Notifier implements [taskstore.TaskStore].
func (s *Store) Notifier() *taskstore.Notifier { return s.notifier }

// Encrypts implements [taskstore.Encrypter].
func (s *Store) Encrypts() bool { return s.keys != nil }

func (s *Store) checkSchema(ctx context.Context) error {
	const fix = "call migrations.Up with the same table and schema, run `mcptasks migrate up`, or AutoMigrate gormstore.Models"
	v, err := s.db.Version(ctx, s.db.Pool)
	if err != nil {
		return fmt.Errorf("reading the schema version: %w", err)
	}
	if v.Number < sqldb.SchemaVersion {
		return fmt.Errorf("the schema of %s is missing or out of date (version %d, need %d): %s", s.db.Tasks(), v.Number, sqldb.SchemaVersion, fix)
	}
	if err := s.db.CheckReadable(v); err != nil {
		return err
	}
	// The tables may have been altered since their version was recorded.
	_, err = s.db.Pool.ExecContext(ctx, `SELECT `+headerColumns+`, t.dedupe_key, t.active_owner, t.queued_tool, t.outcome,
		t.due_at, t.finished_at, t.event_at, t.limit_key, t.limit_slot, t.ending,
		p.task_id, p.name, p.data, n.id, n.service, n.tools, n.renewed_at, n.expires_at
		FROM `+s.db.Tasks()+` t, `+s.db.Parts()+` p, `+s.db.Nodes()+` n WHERE 1 = 0`)
	if err != nil {
		return fmt.Errorf("the tables of %s do not match schema version %d: %w", s.db.Tasks(), v.Number, err)
	}
	return nil
}

// wrap adds the package's name to the database's errors. Refusals are left alone, so
// that they read the same from every store.
func wrap(err error) error {
	if err == nil || taskstore.Refused(err) {
		return err
	}
	return fmt.Errorf("gormstore: %w", err)
}
