// Package logtest lets a test wait for a bus's log lines.
package logtest

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"
)

// The messages that a bus logs.
const (
	Outage   = "not receiving signals"
	Recovery = "receiving signals again"
)

// A Log is the lines that a logger has written and the test has not yet read.
type Log chan string

// New returns a logger and its lines.
func New() (*slog.Logger, Log) {
	log := make(Log, 1000)
	return slog.New(slog.NewTextHandler(log, nil)), log
}

func (l Log) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// Next waits for the next line, checks that it has every part, and returns it.
func (l Log) Next(t testing.TB, parts ...string) string {
	t.Helper()
	select {
	case line := <-l:
		for _, part := range parts {
			if !strings.Contains(line, part) {
				t.Fatalf("logged %q, want a line with %q", line, part)
			}
		}
		return line
	case <-time.After(time.Minute):
		t.Fatalf("nothing was logged, want a line with %q", parts)
		return ""
	}
}

var causesFaults = regexp.MustCompile(`Recovers|Outage|DeadNetwork|GivesUp|Failover`)

// ForSuite returns a logger that fails the test if the bus logs an outage, unless the
// test's name shows that it causes one. Reconnecting wakes every topic, so a bus that
// kept reconnecting could otherwise pass the suite while it delivered nothing.
func ForSuite(t testing.TB) *slog.Logger {
	logger, log := New()
	t.Cleanup(func() {
		if len(log) > 0 && !causesFaults.MatchString(t.Name()) {
			t.Errorf("with no fault, the bus logged %s", <-log)
		}
	})
	return logger
}
