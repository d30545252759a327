package dburl

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// OpenPrivate is [Open], but a SQLite file that it creates is for this user alone. SQLite
// gives the -wal and -shm files the mode of that one.
func OpenPrivate(address string) (*gorm.DB, error) {
	parsed, dialect, err := parse(address)
	if err == nil && dialect == sqldb.SQLite && !strings.Contains(parsed, ":memory:") {
		var file *os.File
		if file, err = os.OpenFile(sqliteFile(parsed), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
			err = file.Close()
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return Open(address)
}
