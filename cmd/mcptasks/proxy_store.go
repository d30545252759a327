package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/sqldb"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
)

// usesDatabaseServer reports whether --db names Postgres or MySQL.
func (d *database) usesDatabaseServer() bool {
	dialect, err := dburl.Dialect(d.address.value())
	return err == nil && dialect != sqldb.SQLite
}

// withOwnStore is withStore for the proxy, which has a file of its own by default. It creates
// and migrates a SQLite file. A database server is its operator's to migrate.
func (d *database) withOwnStore(ctx context.Context, use func(taskstore.TaskStore) error) (err error) {
	if d.address.value() == "" {
		if d.address.flag, err = defaultDatabase(); err != nil {
			return fmt.Errorf("there is no folder for the proxy's tasks, so name a file with --db: %w", err)
		}
	}
	return d.with(dburl.OpenPrivate, func(db *gorm.DB) error {
		if !d.usesDatabaseServer() {
			if err := migrations.Up(ctx, db, d.migrationOptions()); err != nil {
				return err
			}
		}
		return d.useStore(ctx, db, use)
	})
}

// proxyFolder returns the proxy's folder, which it makes for this user alone.
func proxyFolder() (string, error) {
	data, err := userDataDir()
	if err != nil {
		return "", err
	}
	folder := filepath.Join(data, folderName)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	return folder, os.Chmod(folder, 0o700) // it may have been there already
}

const folderName, fileName = "mcptasks", "proxy.db"

// proxyFileHint tells someone who has named no database of the proxy's file, if there is one.
func proxyFileHint() string {
	data, err := userDataDir()
	file := filepath.Join(data, folderName, fileName)
	if _, missing := os.Stat(file); err != nil || missing != nil {
		return ""
	}
	return "; the proxy keeps its tasks in " + file
}

// defaultDatabase returns the address of the proxy's file.
func defaultDatabase() (string, error) {
	folder, err := proxyFolder()
	if err != nil {
		return "", err
	}
	file := filepath.Join(folder, fileName)
	if strings.Contains(file, "?") { // which would start the driver's options
		return (&url.URL{Scheme: "file", Path: file}).String(), nil
	}
	return file, nil
}

func userDataDir() (string, error) {
	switch dir := os.Getenv("XDG_DATA_HOME"); {
	case filepath.IsAbs(dir):
		return dir, nil
	case runtime.GOOS == "windows":
		return os.UserCacheDir() // %LocalAppData%, which does not roam
	case runtime.GOOS == "darwin":
		return os.UserConfigDir() // ~/Library/Application Support
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share"), err
}
