package sqldb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/chans"
)

// busyLimit is how long a locked SQLite file is waited for.
const busyLimit = 30 * time.Second

var busyBackoff = backoff.Policy{First: 2 * time.Millisecond, Max: 5 * time.Millisecond}

// PrepareFile refuses a SQLite database that is not a file, and switches a file
// to write-ahead logging, a setting that stays with the file. Other dialects need nothing.
func (db *DB) PrepareFile(ctx context.Context) error {
	if db.Dialect != SQLite {
		return nil
	}
	return db.WhileBusy(ctx, func() error {
		var file, mode string
		if err := db.Pool.QueryRowContext(ctx, `SELECT file FROM pragma_database_list WHERE name = 'main'`).Scan(&file); err != nil {
			return err
		}
		if file == "" {
			return errors.New("an in-memory or temporary SQLite database is private to each connection and would lose tasks: name a file, or use memstore")
		}
		return db.Pool.QueryRowContext(ctx, `PRAGMA journal_mode = WAL`).Scan(&mode)
	})
}

// WhileBusy repeats try for as long as it fails because another connection has
// the SQLite file locked. SQLite's own busy timeout is the host's to set, and
// does not cover every case.
func (db *DB) WhileBusy(ctx context.Context, try func() error) error {
	start := time.Now()
	for tries := 0; ; tries++ {
		err := try()
		// By text, since the drivers' error types cannot be imported here.
		if err == nil || db.Dialect != SQLite || !strings.Contains(err.Error(), " is locked") {
			return err
		}
		if time.Since(start) > busyLimit {
			return err
		}
		if !chans.Sleep(ctx, busyBackoff.Jittered(tries)) {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
