package sqldb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
)

// A Reserve is disk space that is set aside, in a file beside a SQLite database, so that
// tasks can still be deleted once the disk is full.
//
// A delete is a write to the write-ahead log. The log can start over only after a
// checkpoint, and a checkpoint needs room for the pages by which the database has grown.
// With no room for those, no write would ever succeed again. So the reserve is as large as
// those pages, plus a margin for the log. A write that would grow the database is refused if
// the reserve cannot grow with it.
type Reserve struct {
	pool     *sql.DB
	database string // the file's path
	pageSize int64
	spare    int // bytes that may be written before the reserve is measured again
}

const (
	reserveSuffix = "-reserve"
	reserveUnit   = 256 << 10
	// The margin is a quarter of the database's size, within these bounds. The upper one is
	// enough for the log to take any result while the database reuses the pages of deleted tasks.
	minMargin, maxMargin = 2 * reserveUnit, 32 << 20
	// deleteRoom is the part of the margin that only deletes may use.
	deleteRoom = 128 << 10
	// Measuring the reserve takes a tenth of a small commit. So once the margin is known to be
	// there, a small share of it may be used before the next look.
	maxUnmeasured = minMargin / 16
)

var errNoReserve = errors.New("the disk is full, but for the room that is kept for deleting tasks")

// NewReserve returns the reserve of a SQLite database. It writes nothing.
func (db *DB) NewReserve(ctx context.Context) (*Reserve, error) {
	r := &Reserve{pool: db.Pool}
	return r, db.WhileBusy(ctx, func() error {
		return db.Pool.QueryRowContext(ctx, `SELECT file, page_size FROM pragma_database_list, pragma_page_size WHERE name = 'main'`).Scan(&r.database, &r.pageSize)
	})
}

// DiskFull reports whether err says that SQLite or its reserve has run out of room. It goes
// by text, since the drivers' error types cannot be imported here.
func DiskFull(err error) bool {
	if err == nil {
		return false
	}
	// SQLite reports only an I/O error when a quota is reached, or when the log's index cannot grow.
	for _, sign := range []string{"disk is full", "disk I/O error", "no space left", "not enough space", "quota exceeded"} {
		if strings.Contains(err.Error(), sign) {
			return true
		}
	}
	return false
}

func margin(databaseSize int64) int64 { return min(max(databaseSize/4, minMargin), maxMargin) }

// Cover enlarges the reserve for the pages that tx has added by writing about that many bytes.
// With mayUseMargin, tx need leave only deleteRoom of the margin. If [DiskFull] is true of the
// error, tx must not commit. Calls must not overlap.
func (r *Reserve) Cover(tx *sql.Tx, written int, mayUseMargin bool) error {
	if r.spare -= written; r.spare > 0 {
		return nil
	}
	r.spare = 0
	var pages int64
	if err := tx.QueryRow(`PRAGMA page_count`).Scan(&pages); err != nil {
		return err
	}
	// Never open the database's own file: closing it would drop SQLite's locks.
	database, err := os.Stat(r.database)
	if err != nil {
		return err
	}
	size, err := r.size()
	if err != nil {
		return err
	}
	growth := pages*r.pageSize - database.Size()
	whole := growth + margin(database.Size())
	var needed int64
	switch {
	case growth <= 0: // it reuses free pages, which it may do even with no reserve
		whole = minMargin
	case mayUseMargin:
		needed = growth + deleteRoom
	default:
		needed = (whole/reserveUnit + 1) * reserveUnit // rounded up, so that few commits have to enlarge it
	}
	if size < needed {
		if err = r.growTo(needed, database.Mode().Perm()); DiskFull(err) {
			return fmt.Errorf("%w: %w", errNoReserve, err)
		}
	}
	if max(size, needed) >= whole {
		r.spare = maxUnmeasured
	}
	return err
}

func (r *Reserve) size() (int64, error) {
	info, err := os.Stat(r.database + reserveSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// growTo keeps what room it got, even if it fails.
func (r *Reserve) growTo(wanted int64, mode fs.FileMode) error {
	size, err := r.size()
	if err != nil || size >= wanted {
		return err
	}
	file, err := os.OpenFile(r.database+reserveSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, mode)
	if err != nil {
		return err
	}
	// Random, since zeros take no room on a file system that compresses.
	_, err = io.CopyN(file, rand.Reader, wanted-size)
	return errors.Join(err, file.Close())
}

func (r *Reserve) shrinkTo(wanted int64) error {
	if size, err := r.size(); err != nil || size <= wanted {
		return err
	}
	return os.Truncate(r.database+reserveSuffix, wanted)
}

// WhileFull runs the transaction try, and repeats it while it finds the disk full. Before each
// repeat it frees more of the reserve and makes a checkpoint. At the end it grows the reserve
// back as far as it can, before another program takes that space. Calls must not overlap.
func (r *Reserve) WhileFull(ctx context.Context, try func() error) error {
	err := try()
	if !DiskFull(err) {
		return err
	}
	r.spare = 0
	size, sizeErr := r.size()
	database, statErr := os.Stat(r.database)
	if sizeErr != nil || statErr != nil {
		return errors.Join(err, sizeErr, statErr)
	}
	defer r.growTo(margin(database.Size()), database.Mode().Perm()) //nolint:errcheck // it is expected to run out of room
	keep := min(size, margin(database.Size()))
	for release := int64(reserveUnit); ; keep, release = max(keep-release, 0), release*4 {
		if shrinkErr := r.shrinkTo(keep); shrinkErr != nil {
			return errors.Join(err, shrinkErr)
		}
		// RESTART lets the log reuse its file. If it was the reserve that lacked space, TRUNCATE
		// frees the file's space for it, and if that is not enough, nothing more will help.
		mode := "RESTART"
		if errors.Is(err, errNoReserve) {
			mode = "TRUNCATE"
		}
		if _, checkpointErr := r.pool.ExecContext(ctx, `PRAGMA wal_checkpoint(`+mode+`)`); checkpointErr == nil {
			err = try()
			if !DiskFull(err) || errors.Is(err, errNoReserve) && mode == "TRUNCATE" {
				return err
			}
		} else if !DiskFull(checkpointErr) {
			return errors.Join(err, checkpointErr)
		}
		if keep == 0 {
			return err
		}
	}
}
