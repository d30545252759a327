//go:build cgo

package dburl

import (
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
)

// openSQLite uses SQLite's own C code where there is a compiler, as that is the faster.
func openSQLite(address string) gorm.Dialector { return sqlite.Open(address) }
