package main

import (
	"os"

	"golang.org/x/sys/windows"
)

const terminalDevice = "CONIN$"

// movesCursor turns on the escape codes that an editor writes, and reports whether f takes them.
func movesCursor(f *os.File) bool {
	var mode uint32
	console := windows.Handle(f.Fd())
	return windows.GetConsoleMode(console, &mode) == nil &&
		windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
