// Package testlog keeps what is logged, for a test to read.
package testlog

import (
	"log/slog"
	"strings"
	"sync"
)

// A Buffer is text that goroutines may write while others read it. The zero value is empty.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

// Write adds to the text.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// Logger returns a logger that writes text to b, from level Info up.
func (b *Buffer) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

// String returns the text so far.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Count returns how often s is in the text so far.
func (b *Buffer) Count(s string) int { return strings.Count(b.String(), s) }

// Has reports whether s is in the text so far.
func (b *Buffer) Has(s string) bool { return strings.Contains(b.String(), s) }
