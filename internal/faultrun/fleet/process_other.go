//go:build !unix

package fleet

import (
	"errors"
	"os/exec"
)

func ownGroup(*exec.Cmd) {}

// Freeze needs Unix.
func (n *Node) Freeze() error { return errors.ErrUnsupported }

// Thaw needs Unix.
func (n *Node) Thaw() error { return errors.ErrUnsupported }
