package main

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"unicode/utf8"

	"golang.org/x/term"
)

// A screen is standard error. While a line is being edited, what is written goes above it.
type screen struct {
	file *os.File

	mu     sync.Mutex
	editor *term.Terminal
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.editor != nil {
		return s.editor.Write(p)
	}
	return s.file.Write(p)
}

func (s *screen) setEditor(editor *term.Terminal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.editor = editor
}

// maxEditedLine is the length, in characters, past which the editor ignores keys.
const maxEditedLine = 4096

// editLine reads a line with the terminal in raw mode. It does not show a secret.
func (a *app) editLine(ctx context.Context, prompt string, secret bool) (line string, err error) {
	fd := int(a.in.file.Fd())
	cooked, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	// A new editor, so that nothing typed for a question that was withdrawn is left in it.
	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{&keyboard{ctx: ctx, app: a}, a.screen.file}, plain(prompt))
	if a.in.history == nil {
		a.in.history = editor.History
	}
	editor.History = a.in.history
	if width, height, err := term.GetSize(int(a.screen.file.Fd())); err == nil && width > 0 {
		_ = editor.SetSize(width, height) // it has nothing to draw yet
	}
	a.screen.setEditor(editor)
	if secret {
		line, err = editor.ReadPassword(plain(prompt))
	} else {
		line, err = editor.ReadLine()
	}
	restoreErr := term.Restore(fd, cooked)
	a.screen.setEditor(nil)
	if errors.Is(err, io.EOF) {
		err = errNoInput
	} else if err == nil && utf8.RuneCountInString(line) >= maxEditedLine {
		a.notef("  That is too long for a terminal, which takes %d characters. Pipe in a longer answer.", maxEditedLine-1)
		return a.editLine(ctx, prompt, secret)
	} else if errors.Is(err, term.ErrPasteIndicator) {
		err = nil
	}
	return line, errors.Join(err, restoreErr)
}

// A keyboard gives an editor one byte at a time, so that what is typed ahead stays for the next.
type keyboard struct {
	*app
	ctx  context.Context
	last byte
}

func (k *keyboard) Read(p []byte) (int, error) {
	const ctrlC, escape = 3, 27
	typed, err := k.in.next(k.ctx)
	if err != nil {
		return 0, err
	}
	key := typed[0]
	switch {
	case key == ctrlC: // raw mode sends no signal, and the editor would take it for the end of input
		k.interrupt()
		<-k.ctx.Done()
		return 0, k.ctx.Err()
	case key == 'O' && k.last == escape: // how some terminals start the arrow keys, Home and End
		key = '['
	}
	k.last = key
	return copy(p, []byte{key}), nil
}
