//go:build unix && !linux

package child

import "syscall"

// endWithParent does nothing here. If its parent is killed, a program only sees its input end.
func endWithParent(*syscall.SysProcAttr) {}
