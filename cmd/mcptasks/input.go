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
)

const maxLine = 4 << 20

var errNoInput = errors.New("standard input has ended")

// An input reads lines in a way that a context can interrupt.
type input struct {
	terminal bool
	start    func()
	lines    chan string
	err      error // set before lines is closed
}

func newInput(f *os.File) *input {
	in := &input{terminal: isatty.IsTerminal(f.Fd()) || isatty.IsCygwinTerminal(f.Fd()), lines: make(chan string)}
	// Started late, so that a command that asks nothing leaves its input to others.
	// A read cannot be stopped, so the goroutine ends with the process.
	in.start = sync.OnceFunc(func() {
		go func() {
			scanner := bufio.NewScanner(f)
			scanner.Buffer(nil, maxLine)
			for scanner.Scan() {
				in.lines <- strings.TrimPrefix(scanner.Text(), "\ufeff")
			}
			in.err = cmp.Or(scanner.Err(), errNoInput)
			close(in.lines)
		}()
	})
	return in
}

// prompt shows text and returns the next line of input.
func (a *app) prompt(ctx context.Context, text string) (line string, err error) {
	fmt.Fprint(a.log, text)
	a.in.start()
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case read, ok := <-a.in.lines:
		if line = strings.TrimSpace(read); !ok {
			err = a.in.err
		}
	}
	if err != nil || !a.in.terminal {
		fmt.Fprintln(a.log) // no Enter was echoed
	}
	return line, err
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
