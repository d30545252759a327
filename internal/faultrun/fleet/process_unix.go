//go:build unix

package fleet

import (
	"os/exec"
	"syscall"
)

// ownGroup keeps Ctrl-C from the node. It also makes the kernel hang up on a
// frozen node whose parent has gone.
func ownGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

// Freeze suspends the node.
func (n *Node) Freeze() error { return n.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (n *Node) Thaw() error { return n.Signal(syscall.SIGCONT) }
