package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/mattn/go-isatty"
	"golang.org/x/term"
)

const maxLine = 4 << 20

var errNoInput = errors.New("standard input has ended")

// An input reads answers in a way that a context can interrupt.
type input struct {
	file     *os.File
	terminal bool
	edited   bool // it is read by the key, for an editor, and not by the line
	history  term.History
	secrets  map[string]string // those that were asked for

	start  func()
	pieces chan string
	err    error // set before pieces is closed
}

func newInput(f, screen *os.File) *input {
	in := &input{
		file:     f,
		terminal: term.IsTerminal(int(f.Fd())) || isatty.IsCygwinTerminal(f.Fd()),
		edited:   term.IsTerminal(int(f.Fd())) && movesCursor(screen),
		secrets:  map[string]string{},
		pieces:   make(chan string),
	}
	// Started late, so that a command that asks nothing leaves its input to others.
	// A read cannot be stopped, so the goroutine ends with the process.
	in.start = sync.OnceFunc(func() {
		go func() {
			scanner := bufio.NewScanner(f)
			scanner.Buffer(nil, maxLine)
			if in.edited {
				scanner.Split(bufio.ScanBytes)
			}
			for scanner.Scan() {
				in.pieces <- scanner.Text()
			}
			in.err = cmp.Or(scanner.Err(), errNoInput)
			close(in.pieces)
		}()
	})
	return in
}

// next returns the next line, or for an editor the next byte.
func (in *input) next(ctx context.Context) (string, error) {
	in.start()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case piece, ok := <-in.pieces:
		if !ok {
			return "", in.err
		}
		return piece, nil
	}
}

// useTerminal takes answers from the terminal, if there is one, once standard input is used up.
func (a *app) useTerminal() {
	if a.in.terminal || !movesCursor(a.screen.file) {
		return
	}
	if device, err := os.OpenFile(terminalDevice, os.O_RDWR, 0); err == nil { // or a question says that input has ended
		a.in = newInput(device, a.screen.file)
	}
}

// prompt shows text and returns the next line of input.
func (a *app) prompt(ctx context.Context, text string) (line string, err error) {
	if a.in.edited {
		line, err = a.editLine(ctx, text, false)
	} else {
		fmt.Fprint(a.log, text)
		line, err = a.in.next(ctx)
	}
	if err != nil || !a.in.terminal {
		fmt.Fprintln(a.log) // no Enter was echoed
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")), err
}

// askSecret asks at the terminal, once, for the value of a variable that is not set.
func (a *app) askSecret(ctx context.Context, name string) (string, error) {
	if !a.in.edited {
		return "", usagef("the variable %s is not set: set it, or run this in a terminal to be asked for its value", name)
	}
	for a.in.secrets[name] == "" {
		value, err := a.editLine(ctx, name+" (not shown): ", true)
		if err != nil {
			fmt.Fprintln(a.log)
			return "", fmt.Errorf("no value for %s: %w", name, err)
		}
		a.in.secrets[name] = strings.TrimSpace(value)
	}
	return a.in.secrets[name], nil
}

func parseYesNo(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "y", "yes", "true":
		return true, nil
	case "n", "no", "false":
		return false, nil
	}
	return false, errors.New("answer y or n")
}

// confirm says what is about to be destroyed, and fails unless the person agrees.
func (a *app) confirm(ctx context.Context, yes bool, warning string) error {
	a.notef("%s", warning)
	if yes {
		return nil
	}
	line, err := a.prompt(ctx, "Go ahead? [y/N] ")
	if agreed, _ := parseYesNo(line); err != nil || !agreed {
		return errors.New("nothing was changed: answer y, or pass --yes")
	}
	return nil
}
