package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"text/tabwriter"
	"unicode"
)

// A filtered writer passes each write through a function.
type filtered struct {
	w      io.Writer
	filter func(string) string
}

func (f filtered) Write(p []byte) (int, error) {
	if _, err := io.WriteString(f.w, f.filter(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}

// plain spells out the characters that a terminal would act on, except line ends
// and tabs. It spells them as JSON does, so JSON keeps its meaning.
func plain(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for i, r := range s {
		layout := r == '\n' || r == '\t' || strings.HasPrefix(s[i:], "\r\n")
		reorders := '\u202a' <= r && r <= '\u202e' || '\u2066' <= r && r <= '\u2069'
		if reorders || unicode.IsControl(r) && !layout {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r) // a byte that is not UTF-8 becomes U+FFFD
		}
	}
	return b.String()
}

// oneLine keeps others' text from forging a row or a column.
func oneLine(s string) string { return plain(strings.Join(strings.Fields(s), " ")) }

func shorten(s string, length int) string {
	if runes := []rune(s); len(runes) > length {
		return string(runes[:length-1]) + "…"
	}
	return s
}

func indent(s string) string {
	return "  " + strings.ReplaceAll(strings.TrimRight(s, "\r\n"), "\n", "\n  ")
}

// A lineWriter passes on whole lines, and pieces of one that is very long.
type lineWriter struct {
	each func(line string)

	mu      sync.Mutex
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for piece := range bytes.Lines(p) {
		w.partial = append(w.partial, piece...)
		if bytes.HasSuffix(piece, []byte("\n")) || len(w.partial) > 64<<10 {
			w.passOn()
		}
	}
	return len(p), nil
}

// flush passes on a last line that has no end.
func (w *lineWriter) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.partial) > 0 {
		w.passOn()
	}
}

func (w *lineWriter) passOn() {
	w.each(strings.TrimRight(string(w.partial), "\r\n"))
	w.partial = w.partial[:0]
}

// A page is a command's result for people to read.
type page struct{ strings.Builder }

func (p *page) printf(format string, args ...any) { fmt.Fprintf(p, format, args...) }

func (p *page) table(rows [][]string) {
	w := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(cell)
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	_ = w.Flush() // into memory
}

// print writes a result: value under --json, and otherwise what describe makes.
func (a *app) print(value any, describe func(*page)) error {
	if a.json {
		encoder := json.NewEncoder(a.out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	var p page
	describe(&p)
	_, err := io.WriteString(a.out, p.String())
	return err
}

// notef tells the person something that is no part of the result.
func (a *app) notef(format string, args ...any) { fmt.Fprintf(a.log, format+"\n", args...) }
