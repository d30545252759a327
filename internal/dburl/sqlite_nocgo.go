//go:build !cgo

package dburl

import (
	"net/url"
	"strings"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
)

// openSQLite uses SQLite as translated to Go, which reads and locks files as the C code does.
//
// This driver ignores the other's options. The store sets the journal mode and the syncing,
// and waits for locks, by itself. That leaves _query_only as one that changes an outcome.
func openSQLite(address string) gorm.Dialector {
	_, query, _ := strings.Cut(address, "?")
	options, _ := url.ParseQuery(query) // the driver reports a malformed one
	if value := options.Get("_query_only"); value != "" {
		address += "&_pragma=" + url.QueryEscape("query_only("+value+")")
	}
	return sqlite.Open(address)
}
