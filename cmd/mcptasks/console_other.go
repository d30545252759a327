//go:build !windows

package main

import (
	"os"

	"golang.org/x/term"
)

const terminalDevice = "/dev/tty"

// movesCursor reports whether f takes the escape codes that an editor writes.
func movesCursor(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }
