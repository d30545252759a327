package localserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// ErrCannotMount reports that this process may not make a [Disk].
var ErrCannotMount = errors.New("a small disk needs Linux, and the right to mount a tmpfs")

// A Disk is a small file system of its own, in memory, which can really be filled.
type Disk struct {
	// Dir is its root.
	Dir string
}

// NewDisk mounts a disk of so many bytes.
func NewDisk(size int64) (*Disk, error) {
	dir, err := os.MkdirTemp("", "mcptasks-disk-")
	if err != nil {
		return nil, err
	}
	if err := mount(dir, size); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w", ErrCannotMount, err), os.Remove(dir))
	}
	return &Disk{dir}, nil
}

// Fill fills the disk, as another program might, until only so many bytes are free.
func (d *Disk) Fill(leaveFree int64) error {
	file, err := os.OpenFile(filepath.Join(d.Dir, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return file.Truncate(max(info.Size()-leaveFree, 0))
}

// Free gives back what [Disk.Fill] took.
func (d *Disk) Free() error { return os.Remove(filepath.Join(d.Dir, "filler")) }

// Postgres is [Postgres] with all of the server's files on the disk.
func (d *Disk) Postgres(ctx context.Context, settings ...string) (*Server, error) {
	return postgresIn(ctx, d.Dir, settings)
}

// MariaDB is [MariaDB] with all of the server's files on the disk.
func (d *Disk) MariaDB(ctx context.Context, settings ...string) (*Server, error) {
	return mariaDBIn(ctx, d.Dir, settings)
}

// Stop unmounts the disk, and so deletes its files.
func (d *Disk) Stop() {
	if unmount(d.Dir) == nil {
		_ = os.Remove(d.Dir)
	}
}
