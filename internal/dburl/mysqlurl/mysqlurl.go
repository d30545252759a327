// Package mysqlurl reads mysql:// URLs, which the MySQL driver does not.
package mysqlurl

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// Open returns a pool for mysql://user:password@host:port/database?options, where
// the options are the driver's. It does not connect. Its errors hold no password.
func Open(address string) (*sql.DB, error) {
	u, err := url.Parse(address)
	if err != nil || strings.Trim(u.Path, "/") == "" || strings.Contains(strings.ToLower("&"+u.RawQuery), "&password=") {
		return nil, errors.New("want a URL like mysql://user:password@host:port/database, with any punctuation in the password percent-encoded")
	}
	server := net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "3306"))
	config, err := mysql.ParseDSN("tcp(" + server + ")/?" + u.Query().Encode())
	if err != nil {
		return nil, fmt.Errorf("the options of the mysql:// URL: %w", err)
	}
	config.User, config.DBName = u.User.Username(), strings.Trim(u.Path, "/")
	config.Passwd, _ = u.User.Password()
	config.Logger = &mysql.NopLogger{} // it would write to standard error
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
