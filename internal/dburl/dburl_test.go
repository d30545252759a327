package dburl_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/dburl"
)

// hangUp returns the address of a server that closes every connection.
func hangUp(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}

func TestErrorsHoldNoPassword(t *testing.T) {
	t.Chdir(t.TempDir())
	host := hangUp(t)
	addresses := []string{
		"host=" + host + " password=secret", "app:secret@tcp(" + host + ")/app", "app:secret@" + host + "/app",
		"postgres:/app:secret@" + host, "postgres//app:secret@" + host, "app:secret://x",
	}
	for _, scheme := range []string{"postgres", " POSTGRESQL", "mysql", "sqlserver"} {
		for _, password := range []string{"secret", "secret%zz", "secret secret", "1/secret", "1?secret", "1#secret", "secret@secret", "secret\x7f"} {
			url := scheme + "://app:" + password + "@" + host + "/app"
			addresses = append(addresses, url, url+"?sslmode=wrong&tls=wrong", scheme+"://"+host+"/app?password="+password)
		}
	}
	for _, address := range addresses {
		if _, err := dburl.Open(address); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", address, err)
		}
		if _, err := dburl.Dialect(address); err == nil && strings.Contains(dburl.Redact(address), "secret") {
			t.Errorf("%q is redacted as %q", address, dburl.Redact(address))
		}
	}
	if files, _ := os.ReadDir("."); len(files) > 0 {
		t.Errorf("a mistyped URL made the file %s", files[0].Name())
	}
	if _, err := dburl.OpenBus("redis://:secret%zz@"+host, "", "", nil); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("the bus: got %v", err)
	}
}

func TestOpenExisting(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, address := range []string{"a.db", "me@b.db?_busy_timeout=1", "file:c%20d.db?mode=rwc", "file://" + filepath.Join(dir, "e.db")} {
		if _, err := dburl.OpenExisting(address); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v, want fs.ErrNotExist", address, err)
		}
		for _, open := range []func(string) (*gorm.DB, error){dburl.Open, dburl.OpenExisting} {
			db, err := open(address)
			if err != nil {
				t.Fatalf("%s: %v", address, err)
			}
			pool, _ := db.DB()
			_ = pool.Close()
		}
	}
}
